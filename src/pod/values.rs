//! Whether a container was started with other values of a ConfigMap or Secret than those that there are now.

use serde::{Deserialize, Serialize};

use super::{EventKind, Machine};
use crate::spec::{Delivery, Role, is_default};

/// What a container sees of one object in one way.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Values {
    /// Such as `secret/db`.
    pub source: String,
    pub delivery: Delivery,
    pub digest: String,
    /// A new container gets these, but a running one may have later ones.
    #[serde(skip)]
    pub is_in_doubt: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Given {
    #[serde(flatten)]
    values: Values,
    /// Recorded, so that a new agent knows before it has read the objects, and does not tell it again.
    #[serde(default, skip_serializing_if = "is_default")]
    is_outdated: bool,
}

impl Machine {
    /// Before the call, since the values may change during it: better to call them old than to miss that.
    pub(super) fn give_values(&mut self, index: usize) {
        let given =
            |values: &Values| Given { values: Values { is_in_doubt: false, ..values.clone() }, is_outdated: false };
        self.state.containers[index].given = self.values.get(index).into_iter().flatten().map(given).collect();
    }

    /// For each container. An object that is missing is left out, since its pods keep what they have.
    pub(super) fn take_values(&mut self, all: Vec<Vec<Values>>) {
        for (index, current) in self.indexes().zip(&all) {
            let (state, mut stale) = (&self.state.containers[index], Vec::new());
            // Without one, it gets the values that there are when it starts.
            let has_instance = state.live.is_some() || state.ended.is_some() || self.is_being_created(index);
            let state = &mut self.state.containers[index];
            for values in current.iter().filter(|values| !values.is_in_doubt) {
                let is_same_use =
                    |it: &&mut Given| (&it.values.source, it.values.delivery) == (&values.source, values.delivery);
                match state.given.iter_mut().find(is_same_use).filter(|_| has_instance) {
                    Some(given) => {
                        let was_outdated =
                            std::mem::replace(&mut given.is_outdated, given.values.digest != values.digest);
                        let is_news = given.is_outdated && !was_outdated && values.delivery != Delivery::Volume;
                        stale.extend(is_news.then(|| values.source.clone()));
                    }
                    // It was started by a podward that kept no note.
                    None if has_instance => state.given.push(Given { values: values.clone(), is_outdated: false }),
                    None => {}
                }
            }
            stale.dedup();
            if !stale.is_empty() && state.live.is_some() && self.state.stop.is_none() {
                let message = format!("has older values of {} until it is restarted", stale.join(" and "));
                self.emit_for(index, EventKind::ValuesChanged, message).warn();
            }
        }
        self.values = all;
    }

    /// The objects of which a running container has older values than they hold now.
    pub fn older_values(&self, index: usize) -> Vec<String> {
        let state = &self.state.containers[index];
        let is_stale = |it: &&Given| it.is_outdated && it.values.delivery != Delivery::Volume && state.live.is_some();
        let mut sources: Vec<_> = state.given.iter().filter(is_stale).map(|it| it.values.source.clone()).collect();
        sources.dedup();
        sources
    }

    /// Whether any container has begun with other values. What an init made of them may still be in a volume.
    pub(super) fn has_changed_values(&self) -> bool {
        let own = self.indexes().filter(|&index| self.role(index) != Role::Ephemeral);
        own.flat_map(|index| &self.state.containers[index].given).any(|given| given.is_outdated)
    }
}
