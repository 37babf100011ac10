//! The bridge between axum, which wants everything `Send`, and the agent's state, which lives on one thread.
//!
//! Connections are served on that thread, so `SendWrapper`'s check never fails.

use std::convert::Infallible;
use std::rc::Rc;

use axum::body::Body;
use axum::extract::Request;
use axum::handler::Handler;
use axum::response::{IntoResponse, Response};
use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, Stream, StreamExt};
use send_wrapper::SendWrapper;

use super::clients::Held;

type Answer = dyn Fn(Request) -> LocalBoxFuture<'static, Response>;

/// Every route has this one type, so the binary holds axum's code for a handler once.
#[derive(Clone)]
pub struct LocalHandler(SendWrapper<Rc<Answer>>);

impl Handler<(), ()> for LocalHandler {
    type Future = SendWrapper<LocalBoxFuture<'static, Response>>;

    fn call(self, request: Request, (): ()) -> Self::Future {
        SendWrapper::new((self.0)(request))
    }
}

/// Each call of `answer` gets a clone of `state`.
pub fn handler<S: Clone + 'static, F: Future<Output: IntoResponse> + 'static>(
    state: &S,
    answer: impl Fn(S, Request) -> F + 'static,
) -> LocalHandler {
    let state = state.clone();
    let answer = move |request| answer(state.clone(), request).map(IntoResponse::into_response).boxed_local();
    LocalHandler(SendWrapper::new(Rc::new(answer)))
}

pub fn body(chunks: impl Stream<Item = Held> + 'static) -> Body {
    Body::from_stream(SendWrapper::new(chunks.map(Ok::<_, Infallible>).boxed_local()))
}
