//! `wait` and `rollout status` on the local socket. Both judge the version that is in the manifest now.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use axum::Router;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::exchange::{Answers, route};
use super::protocol::{FIRST_ANSWER_TIMEOUT, Request};
use crate::agent::Agent;
use crate::clock;
use crate::controller::{JobVerdict, Report, Rollout, RolloutStage};
use crate::pod::{Phase, human};
use crate::spec::{Kind, ObjectKey, PodKey};

#[derive(Serialize, Deserialize)]
pub struct Wait {
    pub key: ObjectKey,
    pub until: Condition,
    pub timeout: Duration,
}

impl Request for Wait {
    const PATH: &str = "/wait";
    type Answer = String;

    fn first_answer_timeout(&self) -> Option<Duration> {
        self.timeout.checked_add(FIRST_ANSWER_TIMEOUT)
    }

    fn is_lasting(&self) -> bool {
        true
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Condition {
    #[value(alias = "condition=Ready", alias = "condition=Available")]
    Ready,
    #[value(alias = "condition=Complete")]
    Succeeded,
    #[value(alias = "delete")]
    Deleted,
}

/// Answered by a line for each step, the last of which says that it is complete.
#[derive(Serialize, Deserialize)]
pub struct RolloutStatus {
    pub key: ObjectKey,
    pub timeout: Option<Duration>,
}

impl Request for RolloutStatus {
    const PATH: &str = "/rollout/status";
    /// With whether it is the last.
    type Answer = (String, bool);

    fn first_answer_timeout(&self) -> Option<Duration> {
        Some(FIRST_ANSWER_TIMEOUT)
    }

    fn is_lasting(&self) -> bool {
        true
    }
}

pub(super) fn routes(agent: &Rc<Agent>) -> Router {
    Router::new().route(Wait::PATH, route(agent, wait)).route(RolloutStatus::PATH, route(agent, rollout_status))
}

/// `None` to go on waiting.
type Verdict = Option<Result<(), String>>;

async fn wait(agent: Rc<Agent>, Wait { key, until, timeout: limit }: Wait, answers: Answers<Wait>) -> Result<()> {
    agent.catch_up().await;
    let judge = if key.kind == Kind::Pod { judge_pod } else { judge_object };
    match timeout(limit, agent.until(|| agent.is_up_to_date(&key).then(|| judge(&agent, &key, until))?)).await {
        Ok(Ok(())) => {
            agent.until_recorded(&agent.pods_of(&key)).await;
            answers.send(&format!("{} condition met", key.short())).await
        }
        Ok(Err(why)) => bail!(why),
        Err(_) => bail!("timed out after {}: {}", human(limit), why(&agent, &key)),
    }
}

fn why(agent: &Agent, key: &ObjectKey) -> String {
    let name = PodKey::named(key);
    match agent.pod(&name).filter(|_| key.kind == Kind::Pod) {
        Some(pod) if agent.core().controller.rollout_of(&name).is_some() => {
            agent.why(&pod.origin().owner).unwrap_or_default()
        }
        Some(pod) if agent.core().store.is_refused(&pod.origin().source) => {
            format!(
                "pod {name} is of the last good version of {}, which is refused now; `podward get` says why",
                pod.origin().source
            )
        }
        Some(pod) => format!("pod {name} {}", pod.machine().why(clock::now())),
        None if key.kind == Kind::Pod => name.not_found(),
        None if agent.core().store.get(key).is_some() => agent.why(key).unwrap_or_else(|| format!("{key} exists")),
        None => agent
            .pods_of(key)
            .first()
            .and_then(|pod| agent.why_pod(&pod.listed_key()))
            .unwrap_or_else(|| key.not_found()),
    }
}

fn judge_pod(agent: &Agent, key: &ObjectKey, until: Condition) -> Verdict {
    let name = PodKey::named(key);
    let Some(pod) = agent.pod(&name) else { return (until == Condition::Deleted).then_some(Ok(())) };
    let (phase, is_ready) = (pod.machine().phase(), pod.machine().progress().ready_since.is_some());
    let is_replaced = agent.core().controller.rollout_of(&name).is_some();
    match until {
        // One that is leaving, or waits for room, may have a successor.
        _ if until == Condition::Deleted || pod.is_deleted() || pod.is_refused() || is_replaced => None,
        _ if agent.core().store.is_refused(&pod.origin().source) => Some(Err(why(agent, key))),
        Condition::Ready if is_ready => Some(Ok(())),
        Condition::Succeeded if phase == Phase::Succeeded => Some(Ok(())),
        _ => phase.is_terminal().then(|| Err(why(agent, key))),
    }
}

fn judge_object(agent: &Agent, key: &ObjectKey, until: Condition) -> Verdict {
    let (core, pods, fail) = (agent.core(), agent.pods_of(key), || Some(Err(why(agent, key))));
    if until == Condition::Deleted {
        return (core.store.get(key).is_none() && pods.is_empty()).then_some(Ok(()));
    }
    if core.store.is_refused(&core.store.get(key)?.source) {
        return fail();
    }
    match (core.controller.report(key)?, until) {
        (Report::Rollout(Rollout { stage: RolloutStage::Complete, .. }), _) => Some(Ok(())),
        (Report::Rollout(Rollout { stage: RolloutStage::Stalled, .. }), _) => fail(),
        (Report::Job(job), _) => match &job.verdict {
            Some((JobVerdict::Complete, _)) if until == Condition::Succeeded => Some(Ok(())),
            Some(_) => fail(),
            None => {
                let ready = pods.iter().filter(|it| !it.is_deleted() && it.machine().progress().ready_since.is_some());
                (until == Condition::Ready && job.active > 0 && ready.count() >= job.active as usize).then_some(Ok(()))
            }
        },
        _ => None,
    }
}

async fn rollout_status(agent: Rc<Agent>, request: RolloutStatus, answers: Answers<RolloutStatus>) -> Result<()> {
    let key = &request.key;
    agent.catch_up().await;
    let step = || {
        let core = agent.core();
        match (core.store.get(key), core.controller.report(key), judge_object(&agent, key, Condition::Ready)) {
            (None, ..) => Some(Err(key.not_found())),
            (.., Some(Err(why))) => Some(Err(why)),
            (.., Some(Ok(()))) => Some(Ok((format!("{} successfully rolled out", key.short()), true))),
            (_, Some(Report::Rollout(rollout)), None) => {
                Some(Ok((format!("Waiting for {}: {}", key.short(), progress(rollout)), false)))
            }
            _ => Some(Err(format!("{key} is not in use; `podward get` lists what is wrong"))),
        }
    };
    let follow = async {
        let mut told = None;
        loop {
            let news = agent.until(|| {
                agent.is_up_to_date(key).then(step)?.filter(|it| it.is_err() || it.as_ref().ok() != told.as_ref())
            });
            let news = news.await.map_err(anyhow::Error::msg)?;
            agent.until_recorded(&agent.pods_of(key)).await;
            answers.send(&news).await?;
            if told.insert(news).1 {
                return Ok(());
            }
        }
    };
    let limit = request.timeout.unwrap_or(Duration::MAX);
    timeout(limit, follow).await.unwrap_or_else(|_| bail!("timed out after {}: {}", human(limit), why(&agent, key)))
}

fn progress(Rollout { stage, desired, available, outdated, .. }: &Rollout) -> String {
    let updated = desired.saturating_sub(outdated.len() as u32);
    match stage {
        RolloutStage::Paused => "it is paused".into(),
        _ if outdated.is_empty() => format!("{available} of {desired} replicas are available"),
        _ => format!("{updated} of {desired} replicas are updated"),
    }
}
