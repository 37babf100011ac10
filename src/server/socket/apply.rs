//! `apply` on the local socket.

use std::rc::Rc;

use anyhow::{Result, anyhow};
use axum::Router;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::Mutex;

use super::exchange::{Answers, route};
use super::protocol::Request;
use super::routes::carry_through;
use crate::agent::Agent;
use crate::blocking::blocking;
use crate::heap;
use crate::manifest::Document;

/// The objects as they were written. The agent validates them itself.
#[derive(Serialize, Deserialize)]
pub struct Apply(pub Vec<Box<RawValue>>);

impl Request for Apply {
    const PATH: &str = "/apply";
    type Answer = String;
}

pub(super) fn routes(agent: &Rc<Agent>) -> Router {
    Router::new().route(Apply::PATH, route(agent, apply))
}

async fn apply(agent: Rc<Agent>, Apply(objects): Apply, answers: Answers<Apply>) -> Result<()> {
    // Decoded, objects take a few times their size.
    static DECODED: Mutex<()> = Mutex::const_new(());
    let turn = DECODED.lock().await;
    let applier = agent.clone();
    let apply = async move {
        let _turn = turn;
        let documents = blocking(move || Document::read_all(objects, heap::quota())).await;
        applier.apply(documents.map_err(|faults| anyhow!("nothing was applied: {faults}"))?).await
    };
    answers.send(&carry_through(&agent, apply).await?.join("\n")).await
}
