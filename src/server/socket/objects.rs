//! Objects with their state, for `get` and `describe`.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::exchange::{Answers, line, route};
use super::protocol::{FIRST_ANSWER_TIMEOUT, Request, Scope};
use crate::agent::Agent;
use crate::controller::Report;
use crate::pod::Wall;
use crate::problem::Problem;
use crate::spec::{Kind, Object, ObjectKey, Selector};
use crate::store::{Source, Stored};

const WATCH_GAP: Duration = Duration::from_millis(100);
/// In place of each value of a Secret.
const HIDDEN: &str = "<hidden>";

/// When watching, each change brings all of them again.
#[derive(Serialize, Deserialize)]
pub struct Inspect {
    pub kind: Kind,
    pub scope: Scope,
    pub selector: Option<Selector>,
    pub with_documents: bool,
    pub watch: bool,
}

impl Request for Inspect {
    const PATH: &str = "/inspect";
    type Answer = Inspection;

    fn is_lasting(&self) -> bool {
        self.watch
    }

    fn first_answer_timeout(&self) -> Option<Duration> {
        Some(FIRST_ANSWER_TIMEOUT)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Inspection {
    pub objects: Vec<ObjectReport>,
    pub problems: Vec<Problem>,
}

#[derive(Serialize, Deserialize)]
pub struct ObjectReport {
    /// A ConfigMap or Secret has no data here.
    pub object: Object,
    /// Their keys, with the size of each value.
    pub data: Vec<(String, usize)>,
    /// As it was submitted, but for a Secret's values.
    pub document: Option<Value>,
    pub source: String,
    pub owner: Option<ObjectKey>,
    pub uid: String,
    pub generation: u64,
    pub created: Option<Wall>,
    pub report: Option<Report>,
    /// A sentence, for what has pods.
    pub why: String,
    /// Oldest first.
    pub versions: Vec<VersionRow>,
}

#[derive(Serialize, Deserialize)]
pub struct VersionRow {
    pub number: u64,
    pub cause: Option<String>,
    pub template: Value,
}

pub(super) fn routes(agent: &Rc<Agent>) -> Router {
    Router::new().route(Inspect::PATH, route(agent, inspect))
}

async fn inspect(agent: Rc<Agent>, request: Inspect, answers: Answers<Inspect>) -> Result<()> {
    let is_meant = |stored: &&std::sync::Arc<Stored>| {
        let is_selected =
            |object: &Object| request.selector.as_ref().is_none_or(|it| it.matches(&object.metadata().labels));
        request.scope.covers(stored.key.namespace(), stored.key.name())
            && stored.object().is_some_and(|it| is_selected(it))
    };
    let mut told = None;
    loop {
        let mut changes = agent.changes();
        let look = || {
            let core = agent.core();
            let objects =
                core.store.of_kind(request.kind).filter(is_meant).filter_map(|it| report(&agent, it, &request));
            line(&answers.place, Ok(&Inspection { objects: objects.collect(), problems: agent.problems() }))
        };
        let news = answers.place.paced(look).await;
        let digest = Some(crate::text::fingerprint(&news, 16));
        if std::mem::replace(&mut told, digest) != told {
            answers.send_line(news).await?;
        }
        if !request.watch {
            return Ok(());
        }
        let _ = changes.changed().await;
        sleep(WATCH_GAP).await;
    }
}

fn report(agent: &Agent, stored: &Stored, request: &Inspect) -> Option<ObjectReport> {
    let (core, key, whole) = (agent.core(), stored.key.known()?, stored.object()?);
    let (mut object, mut data) = (Object::clone(whole), Vec::new());
    match &mut object {
        Object::ConfigMap(map) => {
            data.extend(std::mem::take(&mut map.data).into_iter().map(|(key, text)| (key, text.len())));
            data.extend(std::mem::take(&mut map.binary_data).into_iter().map(|(key, blob)| (key, blob.0.len())));
        }
        Object::Secret(secret) => {
            data.extend(std::mem::take(&mut secret.data).into_iter().map(|(key, blob)| (key, blob.0.len())))
        }
        _ => {}
    }
    let document = request.with_documents.then(|| match stored.json() {
        // It is built anew, so that no value gets through in a field of its own, such as a copy in an annotation.
        _ if key.kind == Kind::Secret => {
            let mut document = json!(object);
            document["data"] = data.iter().map(|(key, _)| (key.clone(), HIDDEN)).collect();
            document
        }
        Some(json) => serde_json::from_str(json.get()).unwrap_or_default(),
        None => json!(whole),
    });
    let versions = core.store.history(key).into_iter().flat_map(|history| &history.versions);
    let versions = versions.filter(|_| request.scope.name.is_some()).map(|version| VersionRow {
        number: version.number,
        cause: version.cause.clone(),
        template: serde_json::from_str(version.template.0.get()).unwrap_or_default(),
    });
    Some(ObjectReport {
        object,
        data,
        document,
        source: stored.source.to_string(),
        owner: if let Source::CronJob(cron) = &stored.source { Some(cron.clone()) } else { None },
        uid: agent.uid_of(stored),
        generation: stored.generation,
        created: stored.created,
        report: core.controller.report(key).cloned(),
        why: if request.watch { String::new() } else { agent.why(key).unwrap_or_default() },
        versions: versions.collect(),
    })
}
