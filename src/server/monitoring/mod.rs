//! The pages that Prometheus scrapes. All is read when it is asked for, off the main thread, and sent piece by piece.

mod cadvisor;
mod kubelet;
mod looks;
mod probes;

use std::cell::Cell;
use std::rc::Rc;

use axum::response::Response;
use futures_util::{StreamExt, stream};
pub use looks::{Look, Looks};

use super::clients::Place;
use super::local::body;
use super::response::with_type;
use crate::agent::Agent;
use crate::metrics::Page;

const TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// What one port remembers between scrapes.
pub struct Monitor {
    agent: Rc<Agent>,
    cgroups: cadvisor::Memory,
    disks: Looks,
    claims: Looks,
    pub health_checks: Cell<u64>,
}

impl Monitor {
    pub fn new(agent: &Rc<Agent>) -> Rc<Self> {
        let (cgroups, disks, claims, health_checks) = Default::default();
        Rc::new(Self { agent: agent.clone(), cgroups, disks, claims, health_checks })
    }
}

/// A page of megabytes is never whole in memory: a piece is written only when the client has taken the one before.
fn in_pieces(place: Place, count: usize, write: impl Fn(usize, &mut Page) + 'static) -> Response {
    let write = Rc::new(write);
    let pieces = stream::iter(0..count).then(move |number| {
        let (place, write, mut page) = (place.clone(), write.clone(), Page::default());
        async move {
            tokio::task::yield_now().await;
            place.paced(|| write(number, &mut page)).await;
            place.hold(page.into_text().into())
        }
    });
    with_type(TEXT, body(pieces))
}
