//! The ConfigMaps and Secrets that pods refer to. Each has one watch, for as long as any pod needs it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::watch;

use super::Cluster;
use super::api::{Change, Watched};
use super::objects::{Document, ParseError};
use crate::spec::{ConfigMap, Kind, Meta, Object, ObjectKey, Secret};

/// The object, or that there is none, or why that is not known yet. Once known, it stays so through any outage.
pub type Lookup = Result<Option<Arc<Object>>, String>;

pub struct ObjectCache {
    followed: RefCell<BTreeMap<ObjectKey, watch::Sender<Lookup>>>,
    absent: watch::Sender<Lookup>,
}

impl Default for ObjectCache {
    fn default() -> Self {
        Self { followed: RefCell::default(), absent: watch::Sender::new(Ok(None)) }
    }
}

impl Cluster {
    pub(super) fn follow_object(self: &Rc<Self>, key: &ObjectKey) -> watch::Receiver<Lookup> {
        // A pod may name what cannot exist, and such a name must not become part of a request.
        if !crate::manifest::is_object_name(&key.name) {
            return self.objects.absent.subscribe();
        }
        let mut followed = self.objects.followed.borrow_mut();
        let start = || {
            let sender = watch::Sender::new(Err(format!("{key} has not come from the API server yet")));
            tokio::task::spawn_local(self.clone().watch_object(key.clone(), sender.clone()));
            sender
        };
        followed.entry(key.clone()).or_insert_with(start).subscribe()
    }

    async fn watch_object(self: Rc<Self>, key: ObjectKey, sender: watch::Sender<Lookup>) {
        let read = |document| read(&key, &document).map(Arc::new).map_err(|_| format!("{key} cannot be understood"));
        let on_change = |change| {
            let lookup: Lookup = match change {
                Change::Listed(mut found) => found.pop().transpose(),
                Change::Applied(object) => Some(object).transpose(),
                Change::Deleted(_) => Ok(None),
                Change::Failed(error) => Err(format!("cannot get {key}: {error}")),
            };
            if *sender.borrow() != lookup && (lookup.is_ok() || sender.borrow().is_err()) {
                drop(sender.send_replace(lookup));
            }
        };
        let plural = key.kind.lower_case() + "s";
        let watched = Watched::one("v1", &plural, Some(&key.namespace), &key.name);
        tokio::select! {
            never = self.api.watch(watched, read, on_change) => never,
            () = sender.closed() => drop(self.objects.followed.borrow_mut().remove(&key)),
        }
    }
}

fn read(key: &ObjectKey, document: &Document) -> Result<Object, ParseError> {
    // An annotation may hold a copy of the values, and a change of labels is none to a pod.
    let metadata = Meta { name: key.name.clone(), namespace: key.namespace.clone(), ..Meta::default() };
    match key.kind {
        Kind::Secret => Ok(Object::Secret(Secret { metadata, ..document.parse()? })),
        _ => Ok(Object::ConfigMap(ConfigMap { metadata, ..document.parse()? })),
    }
}
