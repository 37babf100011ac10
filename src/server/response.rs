//! Responses that several routes have in common.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::HeaderValue;
use http::header::{CONNECTION, CONTENT_TYPE};
use serde::Serialize;

use super::clients::Place;
use crate::cluster::Refusal;
use crate::text::printable_json;

pub fn with_type(content_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn json(place: &Place, value: &impl Serialize) -> Response {
    let text = printable_json(serde_json::to_string(value).unwrap_or_default());
    with_type("application/json", Bytes::from(place.hold(text.into())))
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.0, self.1).into_response();
        // A caller who is turned away keeps none of the few places for connections.
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        response
    }
}
