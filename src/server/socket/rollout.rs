//! `rollout` and `create job` on the local socket.

use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use axum::Router;
use serde::{Deserialize, Serialize};

use super::exchange::{Answers, route};
use super::protocol::Request;
use super::routes::carry_through;
use crate::agent::Agent;
use crate::blocking::blocking;
use crate::manifest::Document;
use crate::spec::ObjectKey;
use crate::store::Source;

#[derive(Serialize, Deserialize)]
pub struct RolloutRestart(pub ObjectKey);

impl Request for RolloutRestart {
    const PATH: &str = "/rollout/restart";
    type Answer = String;
}

#[derive(Serialize, Deserialize)]
pub struct RolloutUndo {
    pub key: ObjectKey,
    /// `None` for the one before the present.
    pub revision: Option<u64>,
}

impl Request for RolloutUndo {
    const PATH: &str = "/rollout/undo";
    type Answer = String;
}

#[derive(Serialize, Deserialize)]
pub struct CreateJob {
    pub cron_job: ObjectKey,
    pub name: Option<String>,
}

impl Request for CreateJob {
    const PATH: &str = "/create-job";
    type Answer = String;
}

pub(super) fn routes(agent: &Rc<Agent>) -> Router {
    Router::new()
        .route(RolloutRestart::PATH, route(agent, restart))
        .route(RolloutUndo::PATH, route(agent, undo))
        .route(CreateJob::PATH, route(agent, create_job))
}

async fn restart(
    agent: Rc<Agent>,
    RolloutRestart(key): RolloutRestart,
    answers: Answers<RolloutRestart>,
) -> Result<()> {
    agent.catch_up().await;
    agent.update(|core, _| core.restart(&key))?;
    agent.until_status_written(&key).await?;
    answers.send(&format!("{} restarted", key.short())).await
}

async fn create_job(
    agent: Rc<Agent>,
    CreateJob { cron_job, name }: CreateJob,
    answers: Answers<CreateJob>,
) -> Result<()> {
    agent.catch_up().await;
    let job = agent.update(|core, now| core.controller.run_cron_job(&core.store, &cron_job, name, now))?;
    agent.until_status_written(&cron_job).await?;
    answers.send(&format!("{} created", job.short())).await
}

async fn undo(
    agent: Rc<Agent>,
    RolloutUndo { key, revision }: RolloutUndo,
    answers: Answers<RolloutUndo>,
) -> Result<()> {
    agent.catch_up().await;
    let (number, json) = {
        let core = agent.core();
        let stored = core.store.get(&key).with_context(|| key.not_found())?;
        if let Source::File(file) = &stored.source {
            let hint = format!("`podward rollout history {} --revision N` prints an earlier template", key.short());
            bail!("{key} comes from {}, which podward never edits; undo the change there. {hint}", file.display());
        }
        let is_paused = stored.object().and_then(|it| it.workload()).is_some_and(|it| it.spec.paused);
        ensure!(!is_paused, "{key} is paused; unset paused in its manifest first");
        // kubectl would keep the template here, and its users would not expect the release before it.
        let was_restarted = core.store.history(&key).is_some_and(|history| history.was_restarted);
        let fix = "for an earlier template, give --to-revision";
        ensure!(
            revision.is_some() || !was_restarted,
            "the last rollout of {key} was a restart, which cannot be undone; {fix}"
        );
        let mut versions = core.store.history(&key).into_iter().flat_map(|history| &history.versions).rev();
        let version = match revision {
            Some(number) => versions.find(|it| it.number == number).with_context(|| {
                format!("{key} has no revision {number}; `podward rollout history {}` lists them", key.short())
            }),
            None => versions
                .find(|it| Some(&it.revision) != stored.revision.as_ref())
                .with_context(|| format!("{key} has no earlier revision")),
        }?;
        (version.number, stored.document_at(version).with_context(|| format!("{key} has no earlier revision"))?)
    };
    let applier = agent.clone();
    let apply = async move {
        let document = blocking(move || Document::read(&json)).await;
        applier
            .apply(vec![document.map_err(|why| {
                anyhow::anyhow!("revision {number} does not fit the rest of the object any more: {why}")
            })?])
            .await
    };
    carry_through(&agent, apply).await?;
    answers.send(&format!("{} rolled back to revision {number}", key.short())).await
}
