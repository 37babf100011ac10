//! Requests to the API server. Each takes a typed object, and answers with a [`Document`] for the caller to parse.

mod error;
mod pace;
mod watch;

use std::rc::Rc;
use std::time::Duration;

use http::header::{CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Method, Request, StatusCode};
use kube::Client;
use serde::Serialize;
use tokio::sync::watch::Sender;
use tokio::sync::{Notify, Semaphore};

use super::objects::{DeleteOptions, Document, Preconditions};
use crate::blocking::blocking;
pub use error::{Error, Outcome};
use pace::Holds;
pub use watch::{Change, Watched};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Each request in flight is a connection.
const MAX_REQUESTS: usize = 8;
const JSON: &str = "application/json";

#[derive(Clone)]
pub struct Api {
    client: Sender<Option<Client>>,
    permits: Rc<Semaphore>,
    holds: Holds,
    /// Asks whoever has the credentials for a new client.
    pub wants_reconnect: Rc<Notify>,
}

impl Api {
    pub fn new() -> Self {
        let permits = Rc::new(Semaphore::new(MAX_REQUESTS));
        Self { client: Sender::new(None), permits, holds: Holds::default(), wants_reconnect: Rc::default() }
    }

    /// The same connection for requests that must not queue behind the others.
    pub fn with_own_queue(&self) -> Self {
        Self { permits: Rc::new(Semaphore::new(MAX_REQUESTS)), ..self.clone() }
    }

    /// Replaces every connection, those of the watches too.
    pub async fn connect(&self, mut config: kube::Config) -> Result<(), Error> {
        config.headers.push((USER_AGENT, HeaderValue::from_static(concat!("podward/", env!("CARGO_PKG_VERSION")))));
        (config.connect_timeout, config.default_retry) = (Some(REQUEST_TIMEOUT), false);
        // This reads the certificate and the key.
        let client = blocking(move || Client::try_from(config).map_err(Error::from)).await?;
        self.client.send_replace(Some(client));
        Ok(())
    }

    /// Waits until there are credentials.
    pub async fn client(&self) -> Client {
        match self.client.subscribe().wait_for(Option::is_some).await.ok().and_then(|client| client.clone()) {
            Some(client) => client,
            None => unreachable!("the sender lives as long as `self`"),
        }
    }

    async fn request(&self, method: Method, path: &str, content_type: &str, body: Vec<u8>) -> Result<Document, Error> {
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type).body(body);
        let exchange = async {
            let request = request.map_err(kube::Error::HttpError)?.map(Into::into);
            let response = self.holds.send(&self.client().await, request).await?;
            let status = response.status();
            Ok::<_, Error>((status, response.into_body().collect_bytes().await?))
        };
        let silence = || Error { code: None, message: format!("no answer within {REQUEST_TIMEOUT:?}") };
        self.holds.wait(path).await;
        let in_turn = async {
            let _permit = self.permits.acquire().await;
            // An answer may have closed the path while this one queued.
            if self.holds.is_held(path) {
                return Err(Error::of_status(StatusCode::TOO_MANY_REQUESTS, None));
            }
            exchange.await
        };
        let (status, body) = tokio::time::timeout(REQUEST_TIMEOUT, in_turn).await.map_err(|_| silence())??;
        let document = Document::from_text(&String::from_utf8_lossy(&body));
        if status.is_success() { Ok(document?) } else { Err(Error::of_status(status, document.ok())) }
    }

    pub fn get(&self, path: &str) -> impl Future<Output = Result<Document, Error>> {
        self.request(Method::GET, path, JSON, Vec::new())
    }

    pub fn create(&self, path: &str, object: &impl Serialize) -> impl Future<Output = Result<Document, Error>> {
        self.request(Method::POST, path, JSON, to_body(object))
    }

    pub fn patch(&self, path: &str, patch: &impl Serialize) -> impl Future<Output = Result<Document, Error>> {
        self.request(Method::PATCH, path, "application/strategic-merge-patch+json", to_body(patch))
    }

    /// Removes the object at once, but never a later one of its name.
    pub async fn delete(&self, path: &str, uid: &str) -> Result<(), Error> {
        let options = DeleteOptions { grace_period_seconds: 0, preconditions: Preconditions { uid } };
        self.request(Method::DELETE, path, JSON, to_body(&options)).await.unless(404).unless(409).map(drop)
    }
}

pub fn to_body(object: &impl Serialize) -> Vec<u8> {
    // Only a map whose keys are not strings could fail.
    serde_json::to_vec(object).unwrap_or_default()
}

pub fn path_in(namespace: &str, plural: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/{plural}")
}
