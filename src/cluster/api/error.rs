//! How a request fails.

use std::fmt;

use http::StatusCode;
use serde::Deserialize;

use crate::cluster::objects::{Document, ParseError};

#[derive(Debug, Clone, PartialEq)]
pub struct Error {
    /// `None` if there was no answer.
    pub code: Option<u16>,
    pub(super) message: String,
}

impl Error {
    /// A proxy's answer has no `Status` in it.
    pub(super) fn of_status(status: StatusCode, body: Option<Document>) -> Self {
        #[derive(Deserialize)]
        struct Status {
            message: String,
        }
        let told = body.and_then(|body| body.parse::<Status>().ok());
        Self { code: Some(status.as_u16()), message: told.map_or_else(|| status.to_string(), |told| told.message) }
    }

    /// Whether it is the same for any request.
    pub fn is_outage(&self) -> bool {
        matches!(self.code, None | Some(401 | 429 | 502..=504))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self { code: Some(status.code), message: status.message },
            // The parser's own message may quote a Secret.
            kube::Error::SerdeError(_) => ParseError.into(),
            error => Self { code: None, message: anyhow::Error::from(error).root_cause().to_string() },
        }
    }
}

impl From<ParseError> for Error {
    fn from(error: ParseError) -> Self {
        Self { code: None, message: error.to_string() }
    }
}

pub trait Outcome<T> {
    /// Takes an answer with that code for none at all.
    fn unless(self, code: u16) -> Result<Option<T>, Error>;
}

impl<T> Outcome<T> for Result<T, Error> {
    fn unless(self, code: u16) -> Result<Option<T>, Error> {
        self.map(Some).or_else(|error| if error.code == Some(code) { Ok(None) } else { Err(error) })
    }
}
