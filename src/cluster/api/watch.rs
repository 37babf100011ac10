//! Lists and watches, resumed after any failure.

use std::time::Instant;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use kube::Client;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Event};

use super::pace::HEALTHY_WATCH;
use super::{Api, Error};
use crate::cluster::objects::Document;
use crate::cluster::retry::Retry;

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
    Failed(Error),
}

impl Api {
    /// Tells of every change, for ever. `read` keeps what is needed of an object, so that a long list stays small.
    /// It cannot fail, so one object that is not understood holds up no other.
    pub async fn watch<T>(
        &self,
        watched: Watched<'_>,
        read: impl Fn(Document) -> T,
        mut on_change: impl FnMut(Change<T>),
    ) -> ! {
        let mut listed = Vec::new();
        let mut on_event = |event: Result<Event<DynamicObject>, Error>| match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(object)) => listed.push(read(object.into())),
            Ok(Event::InitDone) => on_change(Change::Listed(std::mem::take(&mut listed))),
            Ok(Event::Apply(object)) => on_change(Change::Applied(read(object.into()))),
            Ok(Event::Delete(object)) => on_change(Change::Deleted(read(object.into()))),
            Err(error) => on_change(Change::Failed(error)),
        };
        self.run_watcher(watched, &mut on_event).await
    }

    /// Not generic, so that it is compiled once.
    async fn run_watcher(
        &self,
        watched: Watched<'_>,
        on_event: &mut dyn FnMut(Result<Event<DynamicObject>, Error>),
    ) -> ! {
        let (mut retry, mut reconnects) = (Retry::default(), self.client.subscribe());
        let (mut when_busy, mut last_failure) = (Retry::patient(), Instant::now());
        loop {
            let mut events = watched.open(self.holds.for_watcher(self.client().await));
            reconnects.mark_unchanged();
            while let Some(event) = tokio::select! { event = events.next() => event, _ = reconnects.changed() => None }
            {
                match event.map_err(of_watch) {
                    Ok(event) => on_event(Ok(event)),
                    Err(error) => {
                        // Not at an event: a watch may bring one and fail, again and again.
                        if std::mem::replace(&mut last_failure, Instant::now()).elapsed() >= HEALTHY_WATCH {
                            retry.reset();
                            when_busy.reset();
                        }
                        let (is_refusal, is_busy) = (error.code.is_some(), matches!(error.code, Some(429 | 500..)));
                        // 410 only says that the watch has fallen behind.
                        if error.code != Some(410) {
                            on_event(Err(error));
                        }
                        if is_busy {
                            when_busy.pause().await
                        } else {
                            retry.pause().await
                        }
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

fn of_watch(error: watcher::Error) -> Error {
    use watcher::Error::*;
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
        WatchError(status) => kube::Error::Api(status).into(),
        error @ NoResourceVersion => Error { code: None, message: error.to_string() },
    }
}
