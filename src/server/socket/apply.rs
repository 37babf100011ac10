//! `apply` and `diff` on the local socket.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use axum::Router;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::{Mutex, MutexGuard};

use super::exchange::{Answers, route};
use super::protocol::{FIRST_ANSWER_TIMEOUT, Request};
use super::routes::carry_through;
use crate::agent::Agent;
use crate::blocking::blocking;
use crate::heap;
use crate::manifest::{Document, Release};
use crate::store::Preview;

/// The objects as they were written. The agent validates them itself.
#[derive(Serialize, Deserialize)]
pub struct Apply(pub Vec<Box<RawValue>>);

impl Request for Apply {
    const PATH: &str = "/apply";
    type Answer = String;
}

/// An [`Apply`] that also removes what the release has dropped.
#[derive(Serialize, Deserialize)]
pub struct Prune(pub Apply, pub Release);

impl Request for Prune {
    const PATH: &str = "/prune";
    type Answer = String;
}

/// It has a path of its own, so that an agent which knows no dry run cannot take it for the real thing.
#[derive(Serialize, Deserialize)]
pub struct DryRun(pub Apply, pub Option<Release>);

impl Request for DryRun {
    const PATH: &str = "/dry-run";
    /// One for each object.
    type Answer = Preview;

    fn first_answer_timeout(&self) -> Option<Duration> {
        Some(FIRST_ANSWER_TIMEOUT)
    }
}

pub(super) fn routes(agent: &Rc<Agent>) -> Router {
    Router::new()
        .route(Apply::PATH, route(agent, apply))
        .route(Prune::PATH, route(agent, prune))
        .route(DryRun::PATH, route(agent, dry_run))
}

/// Decoded, objects take a few times their size, so one request at a time has them so.
async fn turn_to_decode() -> MutexGuard<'static, ()> {
    static DECODED: Mutex<()> = Mutex::const_new(());
    DECODED.lock().await
}

async fn decode(Apply(objects): Apply) -> Result<Vec<Document>> {
    let documents = blocking(move || Document::read_all(objects, heap::quota())).await;
    documents.map_err(|faults| anyhow!("nothing was applied: {faults}"))
}

async fn apply(agent: Rc<Agent>, objects: Apply, answers: Answers<Apply>) -> Result<()> {
    let (turn, applier) = (turn_to_decode().await, agent.clone());
    let apply = async move {
        let _turn = turn;
        applier.apply(decode(objects).await?).await
    };
    answers.send(&carry_through(&agent, apply).await?.join("\n")).await
}

async fn prune(agent: Rc<Agent>, Prune(objects, release): Prune, answers: Answers<Prune>) -> Result<()> {
    let (turn, applier) = (turn_to_decode().await, agent.clone());
    let apply = async move {
        let _turn = turn;
        applier.apply_and_prune(decode(objects).await?, Some(release)).await
    };
    answers.send(&carry_through(&agent, apply).await?.join("\n")).await
}

async fn dry_run(agent: Rc<Agent>, DryRun(objects, release): DryRun, answers: Answers<DryRun>) -> Result<()> {
    let turn = turn_to_decode().await;
    let previews = agent.preview(decode(objects).await?, release).await?;
    drop(turn);
    for preview in previews {
        answers.send(&preview).await?;
    }
    Ok(())
}
