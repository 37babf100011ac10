//! The ConfigMaps and Secrets that pods refer to. Each has one watch, for as long as any pod needs it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::watch;

use super::Cluster;
use super::api::{Change, Watched};
use crate::spec::{Object, ObjectKey};

/// The object, or that there is none, or why that is not known yet. Once known, it stays so through any outage.
pub type Lookup = Result<Option<Arc<Object>>, String>;

#[derive(Default)]
pub struct Objects(RefCell<BTreeMap<ObjectKey, watch::Sender<Lookup>>>);

impl Cluster {
    pub(super) fn follow_object(self: &Rc<Self>, key: &ObjectKey) -> watch::Receiver<Lookup> {
        let mut followed = self.objects.0.borrow_mut();
        let start = || {
            let sender = watch::Sender::new(Err(format!("{key} has not come from the API server yet")));
            tokio::task::spawn_local(self.clone().watch_object(key.clone(), sender.clone()));
            sender
        };
        followed.entry(key.clone()).or_insert_with(start).subscribe()
    }

    async fn watch_object(self: Rc<Self>, key: ObjectKey, sender: watch::Sender<Lookup>) {
        let read = |mut object: Value| {
            object["metadata"] = json!({"name": key.name, "namespace": key.namespace});
            object["kind"] = json!(key.kind);
            // The parser's own message may quote a Secret.
            serde_json::from_value(object).map(Arc::new).map_err(|_| format!("{key} cannot be understood"))
        };
        let tell = |change| {
            let lookup: Lookup = match change {
                Change::Listed(mut found) => found.pop().transpose(),
                Change::Applied(object) => Some(object).transpose(),
                Change::Deleted(_) => Ok(None),
                Change::Trouble(error) => Err(format!("cannot get {key}: {error}")),
            };
            if *sender.borrow() != lookup && (lookup.is_ok() || sender.borrow().is_err()) {
                drop(sender.send_replace(lookup));
            }
        };
        let plural = key.kind.lower_case() + "s";
        tokio::select! {
            never = self.api.watch(Watched::one("v1", &plural, Some(&key.namespace), &key.name), read, tell) => never,
            () = sender.closed() => drop(self.objects.0.borrow_mut().remove(&key)),
        }
    }
}
