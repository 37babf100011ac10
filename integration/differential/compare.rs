//! Holds podward's record of a case against the kubelet's.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::case::{Case, Mode, Step};
use super::play::Record;
use super::{inside, statuses};
use crate::harness::NODE_ADDRESS;

/// By `<where>: <topic>`.
pub type Facts = BTreeMap<String, String>;

pub struct Difference<'a> {
    pub case: &'a Case,
    /// A container's run, a checkpoint, a route or the node.
    pub place: String,
    pub topic: String,
    pub kubelet: Option<String>,
    pub podward: Option<String>,
    /// All of podward's.
    pub beside: &'a Facts,
    /// All of the kubelet's.
    pub theirs: &'a Facts,
}

impl fmt::Display for Difference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [kubelet, podward] = [&self.kubelet, &self.podward].map(|value| value.as_deref().unwrap_or("(none)"));
        let Case { seed, mode, .. } = self.case;
        write!(
            f,
            "seed {seed} ({mode:?}), {}: {}\n    kubelet: {kubelet:.600}\n    podward: {podward:.600}",
            self.place, self.topic
        )
    }
}

pub fn facts(case: &Case, record: &Record) -> Facts {
    // A local pod that is removed has no last status, under either agent.
    let is_removed = case.mode == Mode::Alone && matches!(case.steps.last(), Some(Step::Delete));
    let mut facts = statuses::facts(record, &case.pod["spec"], case.checkpoints() - usize::from(is_removed));
    facts.extend(inside::facts(record));
    let addresses = record.statuses.iter().filter_map(|status| status["podIP"].as_str());
    let addresses: BTreeSet<&str> = addresses.filter(|address| *address != NODE_ADDRESS).collect();
    for value in facts.values_mut() {
        *value = addresses
            .iter()
            .fold(value.replace(&record.uid, "<uid>"), |value, address| value.replace(address, "<address>"));
        *value = without_container_ids(value);
    }
    facts
}

/// An image's digest stays.
fn without_container_ids(text: &str) -> String {
    let is_id = |part: &str| part.get(..64).is_some_and(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()));
    let parts = text.split('/').map(|part| if is_id(part) { format!("<id>{}", &part[64..]) } else { part.to_owned() });
    parts.collect::<Vec<_>>().join("/")
}

pub fn differences<'a>(case: &'a Case, kubelet: &'a Facts, podward: &'a Facts) -> Vec<Difference<'a>> {
    let keys: BTreeSet<&String> = kubelet.keys().chain(podward.keys()).collect();
    let difference = |key: &String| {
        let (place, topic) = key.split_once(": ").expect("a fact has a place");
        let (beside, theirs) = (podward, kubelet);
        let (kubelet, podward) = (kubelet.get(key).cloned(), podward.get(key).cloned());
        Difference { case, place: place.into(), topic: topic.into(), kubelet, podward, beside, theirs }
    };
    keys.into_iter().filter(|key| kubelet.get(*key) != podward.get(*key)).map(difference).collect()
}
