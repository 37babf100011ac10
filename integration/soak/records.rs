//! How far the pods' records say that each call has come. docs/guarantees.md describes their format.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::harness::paths;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Call {
    Start,
    PostStart,
    PreStop,
    Signal,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Progress {
    NotDue,
    Open,
    Done,
}

/// Each container's state, by the name of its pod and its own.
#[derive(Default)]
pub struct Records(BTreeMap<(String, String), Value>);

impl Records {
    pub fn read() -> Self {
        let folders = paths::entries(format!("{}/pods", paths::ROOT_DIR)).into_iter();
        // A folder that is being made or removed has none.
        let texts = folders.map(|folder| paths::read(folder.join("record.json"))).filter(|text| !text.is_empty());
        Self::of(texts.map(|text| serde_json::from_str(&text).expect("a record is JSON")))
    }

    pub fn of(records: impl IntoIterator<Item = Value>) -> Self {
        let name = |object: &Value| object["name"].as_str().expect("it has a name").to_owned();
        let mut states = BTreeMap::new();
        for record in records {
            let (pod, spec) = (name(&record["pod"]["metadata"]), &record["pod"]["spec"]);
            let specs = ["initContainers", "containers"].into_iter().filter_map(|list| spec[list].as_array()).flatten();
            for (spec, state) in specs.zip(record["state"]["containers"].as_array().expect("a record has states")) {
                states.insert((pod.clone(), name(spec)), state.clone());
            }
        }
        Self(states)
    }

    /// Of the container's live or next instance. In the soak, one that has exited with 0 has no next.
    pub fn progress(&self, pod: &str, container: &str, call: Call) -> Progress {
        let Some(state) = self.0.get(&(pod.into(), container.into())) else { return Progress::NotDue };
        // Indexing a map panics on a missing key, so a change of format cannot come to excuse everything.
        let get = |object: &Value, key: &str| object.as_object().map_or(Value::Null, |fields| fields[key].clone());
        let live = get(state, "live");
        let running = get(&live, "running");
        let stopping = get(&running, "stopping");
        let hook = |state: Value| match state.as_str() {
            Some("done" | "givenUp") => Progress::Done,
            _ if state.get("begun").is_some() => Progress::Open,
            _ => Progress::NotDue,
        };
        match call {
            _ if live.is_null() && get(&get(state, "ended"), "code") == 0 => Progress::Done,
            _ if live.is_null() => Progress::NotDue,
            Call::Start if running.is_null() => Progress::Open,
            Call::Start => Progress::Done,
            Call::PostStart => hook(get(&running, "postStart")),
            Call::PreStop => hook(get(&stopping, "preStop")),
            Call::Signal if !get(&stopping, "signalled").is_null() => Progress::Done,
            Call::Signal if hook(get(&stopping, "preStop")) == Progress::Done => Progress::Open,
            Call::Signal => Progress::NotDue,
        }
    }
}
