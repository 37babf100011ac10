//! What pods and the machine use, on the local socket.

use std::rc::Rc;

use axum::Router;

use crate::agent::Agent;

pub(super) fn routes(_: &Rc<Agent>) -> Router {
    Router::new()
}
