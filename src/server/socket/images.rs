//! Images on the local socket. The commands talk to containerd themselves, so that they work without an agent too.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use serde::{Deserialize, Serialize};

use super::exchange::{Answers, route};
use super::protocol::{FIRST_ANSWER_TIMEOUT, Request};
use crate::agent::{Agent, ImageDemand};

#[derive(Serialize, Deserialize)]
pub struct WantedImages;

impl Request for WantedImages {
    const PATH: &str = "/images/wanted";
    type Answer = ImageDemand;

    fn first_answer_timeout(&self) -> Option<Duration> {
        Some(FIRST_ANSWER_TIMEOUT)
    }
}

/// Tells the agent of an import.
#[derive(Serialize, Deserialize)]
pub struct ImagesImported;

impl Request for ImagesImported {
    const PATH: &str = "/images/imported";
    type Answer = ();

    /// The import has succeeded whatever the agent says.
    fn first_answer_timeout(&self) -> Option<Duration> {
        Some(Duration::from_secs(2))
    }
}

pub(super) fn routes(agent: &Rc<Agent>) -> Router {
    Router::new().route(WantedImages::PATH, route(agent, wanted)).route(ImagesImported::PATH, route(agent, imported))
}

async fn wanted(agent: Rc<Agent>, _: WantedImages, answers: Answers<WantedImages>) -> Result<()> {
    // A manifest that has just gone counts as unreadable for a moment, in case it comes back.
    let is_whole = agent.until(|| agent.core().store.is_whole().then_some(()));
    let _ = tokio::time::timeout(Duration::from_millis(500), is_whole).await;
    answers.send(&agent.image_demand()).await
}

async fn imported(agent: Rc<Agent>, _: ImagesImported, answers: Answers<ImagesImported>) -> Result<()> {
    agent.take_imported_images().await;
    answers.send(&()).await
}
