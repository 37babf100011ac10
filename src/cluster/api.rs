//! Requests to the API server and watches on it, in plain JSON. Typed objects would double the program's size.

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::header::{CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Method, Request};
use kube::Client;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Event};
use serde_json::{Value, json};
use tokio::sync::{Notify, Semaphore, watch};

use crate::pod::doubled;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Each request in flight is a connection.
const MAX_REQUESTS: usize = 8;
const JSON: &str = "application/json";

#[derive(Clone)]
pub struct Api {
    client: watch::Sender<Option<Client>>,
    places: Rc<Semaphore>,
    /// Asks whoever has the credentials for a new client.
    pub wants_reconnect: Rc<Notify>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Error {
    /// `None` if there was no answer.
    pub code: Option<u16>,
    message: String,
}

impl Error {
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
            kube::Error::SerdeError(_) => Self { code: None, message: "the answer is not the JSON expected".into() },
            error => Self { code: None, message: anyhow::Error::from(error).root_cause().to_string() },
        }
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

/// The pauses between failures, spread so that a cluster's nodes do not all come back in one instant.
#[derive(Default)]
pub struct Retry(u32);

impl Retry {
    pub fn next_pause(&mut self) -> Duration {
        self.0 = self.0.saturating_add(1);
        doubled(Duration::from_millis(50), self.0, Duration::from_secs(8)).mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next_pause()).await;
    }

    /// How long to wait before the next try, if that is called for.
    pub fn after<T, E>(&mut self, outcome: &Result<T, E>) -> Option<Duration> {
        if outcome.is_ok() {
            self.0 = 0;
        }
        outcome.is_err().then(|| self.next_pause())
    }
}

/// Sleeps for ever without a length.
pub async fn sleep_for(length: Option<Duration>) {
    crate::clock::sleep_until(length.map(|length| crate::clock::now().boot + length)).await;
}

pub struct Watched<'a> {
    /// Such as `v1` or `certificates.k8s.io/v1`.
    pub api_version: &'a str,
    pub plural: &'a str,
    pub namespace: Option<&'a str>,
    pub selector: String,
}

pub enum Change<T> {
    /// All that there is. A listing that breaks off is never passed on.
    Listed(Vec<T>),
    Applied(T),
    Deleted(T),
    /// The watch goes on trying, and lists anew after any refusal.
    Trouble(Error),
}

impl Api {
    pub fn new() -> Self {
        let places = Rc::new(Semaphore::new(MAX_REQUESTS));
        Self { client: watch::Sender::new(None), places, wants_reconnect: Rc::default() }
    }

    /// The same connection for requests that must not queue behind the others.
    pub fn own_lane(&self) -> Self {
        Self { places: Rc::new(Semaphore::new(MAX_REQUESTS)), ..self.clone() }
    }

    /// Replaces every connection, those of the watches too.
    pub fn connect(&self, mut config: kube::Config) -> Result<(), Error> {
        config.headers.push((USER_AGENT, HeaderValue::from_static(concat!("podward/", env!("CARGO_PKG_VERSION")))));
        (config.connect_timeout, config.default_retry) = (Some(REQUEST_TIMEOUT), false);
        self.client.send_replace(Some(Client::try_from(config)?));
        Ok(())
    }

    /// Waits until there are credentials.
    pub async fn client(&self) -> Client {
        match self.client.subscribe().wait_for(Option::is_some).await.ok().and_then(|client| client.clone()) {
            Some(client) => client,
            None => unreachable!("the sender lives as long as `self`"),
        }
    }

    async fn request(&self, method: Method, path: &str, content_type: &str, body: Vec<u8>) -> Result<Value, Error> {
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type).body(body);
        let exchange = async {
            let _place = self.places.acquire().await;
            self.client().await.request(request.map_err(kube::Error::HttpError)?).await
        };
        let silence = || Error { code: None, message: format!("no answer within {REQUEST_TIMEOUT:?}") };
        Ok(tokio::time::timeout(REQUEST_TIMEOUT, exchange).await.map_err(|_| silence())??)
    }

    pub async fn get(&self, path: &str) -> Result<Value, Error> {
        self.request(Method::GET, path, JSON, Vec::new()).await
    }

    pub async fn create(&self, path: &str, object: &Value) -> Result<Value, Error> {
        self.request(Method::POST, path, JSON, object.to_string().into()).await
    }

    pub async fn patch(&self, path: &str, patch: &Value) -> Result<Value, Error> {
        self.request(Method::PATCH, path, "application/strategic-merge-patch+json", patch.to_string().into()).await
    }

    /// Removes the object at once, but never a later one of its name.
    pub async fn delete(&self, path: &str, uid: &str) -> Result<(), Error> {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
        self.request(Method::DELETE, path, JSON, options.to_string().into()).await.unless(404).unless(409).map(drop)
    }

    /// Tells of every change, for ever. `read` keeps what is needed of an object, so that a long list stays small.
    pub async fn watch<T>(
        &self,
        watched: Watched<'_>,
        read: impl Fn(Value) -> T,
        mut tell: impl FnMut(Change<T>),
    ) -> ! {
        let (mut retry, mut reconnects) = (Retry::default(), self.client.subscribe());
        loop {
            let (mut events, mut listed) = (watched.open(self.client().await), Vec::new());
            reconnects.mark_unchanged();
            while let Some(event) = tokio::select! { event = events.next() => event, _ = reconnects.changed() => None }
            {
                match event {
                    Ok(Event::Init) => listed.clear(),
                    Ok(Event::InitApply(object)) => listed.push(read(plain(object))),
                    Ok(Event::InitDone) => tell(Change::Listed(std::mem::take(&mut listed))),
                    Ok(Event::Apply(object)) => {
                        retry = Retry::default();
                        tell(Change::Applied(read(plain(object))));
                    }
                    Ok(Event::Delete(object)) => tell(Change::Deleted(read(plain(object)))),
                    Err(error) => {
                        let error = of_watch(error);
                        let is_refusal = error.code.is_some();
                        // 410 only says that the watch has fallen behind.
                        if error.code != Some(410) {
                            tell(Change::Trouble(error));
                        }
                        retry.pause().await;
                        if is_refusal {
                            break;
                        }
                    }
                }
            }
        }
    }
}

impl Watched<'_> {
    pub fn one<'a>(api_version: &'a str, plural: &'a str, namespace: Option<&'a str>, name: &str) -> Watched<'a> {
        Watched { api_version, plural, namespace, selector: format!("metadata.name={name}") }
    }

    fn open(&self, client: Client) -> BoxStream<'static, Result<Event<DynamicObject>, watcher::Error>> {
        let (group, version) = self.api_version.split_once('/').unwrap_or(("", self.api_version));
        let kind = kube::api::GroupVersionKind::gvk(group, version, "");
        let resource = ApiResource::from_gvk_with_plural(&kind, self.plural);
        let api = match self.namespace {
            Some(namespace) => kube::Api::namespaced_with(client, namespace, &resource),
            None => kube::Api::all_with(client, &resource),
        };
        watcher::watcher(api, watcher::Config::default().fields(&self.selector)).boxed()
    }
}

fn plain(DynamicObject { mut metadata, mut data, .. }: DynamicObject) -> Value {
    metadata.managed_fields = None;
    data["metadata"] = json!(metadata);
    data
}

fn of_watch(error: watcher::Error) -> Error {
    use watcher::Error::*;
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
        WatchError(status) => kube::Error::Api(status).into(),
        error @ NoResourceVersion => Error { code: None, message: error.to_string() },
    }
}

/// A string of an object. One that is absent is empty.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The entry of that type in a status's conditions, or null.
pub fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    items(&status["conditions"]).iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// Versions of one object only ever grow.
pub fn version_of(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap_or(0)
}

pub fn path_in(namespace: &str, plural: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/{plural}")
}
