//! Why a caller of the kubelet's API is turned away.

use http::StatusCode;

/// An answer other than the one that was asked for. Its text reaches kubectl's user.
pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn bad_request(why: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, why.into())
    }

    pub fn of_runtime(error: impl std::fmt::Display) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}
