//! Shorthands for reading a `v1.Pod`.

use std::fmt;

use serde_json::Value;

/// A whole `v1.Pod`.
pub struct Status(pub Value);

/// A `v1.ContainerStatus`, or null if the pod lists none by that name.
#[derive(Debug)]
pub struct ContainerStatus(pub Value);

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn element_with(list: &Value, key: &str, wanted: &str) -> Option<Value> {
    list.as_array()?.iter().find(|element| element[key] == wanted).cloned()
}

impl Status {
    pub fn name(&self) -> &str {
        text(&self.0["metadata"]["name"])
    }

    pub fn uid(&self) -> &str {
        text(&self.0["metadata"]["uid"])
    }

    pub fn is_being_deleted(&self) -> bool {
        self.0["metadata"]["deletionTimestamp"].is_string()
    }

    /// A text field of `status`, empty if absent.
    pub fn field(&self, name: &str) -> &str {
        text(&self.0["status"][name])
    }

    pub fn phase(&self) -> &str {
        self.field("phase")
    }

    pub fn ip(&self) -> &str {
        self.field("podIP")
    }

    /// `True`, `False`, or either followed by the reason.
    pub fn condition(&self, kind: &str) -> String {
        let condition = element_with(&self.0["status"]["conditions"], "type", kind).unwrap_or_default();
        format!("{} {}", text(&condition["status"]), text(&condition["reason"])).trim_end().into()
    }

    pub fn is_ready(&self) -> bool {
        self.condition("Ready") == "True"
    }

    pub fn container(&self, name: &str) -> ContainerStatus {
        let lists = ["containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"];
        ContainerStatus(lists.iter().find_map(|list| element_with(&self.0["status"][list], "name", name)).into())
    }
}

impl fmt::Debug for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}: {}", self.name(), self.0["status"])
    }
}

impl ContainerStatus {
    /// `running`, `waiting <reason>` or `terminated <reason> <exit code>`.
    pub fn state(&self) -> String {
        describe(&self.0["state"])
    }

    /// Worded like [`Self::state`], and empty if there is none.
    pub fn last_state(&self) -> String {
        describe(&self.0["lastState"])
    }

    pub fn waiting_message(&self) -> &str {
        text(&self.0["state"]["waiting"]["message"])
    }

    pub fn restarts(&self) -> u64 {
        self.0["restartCount"].as_u64().unwrap_or_default()
    }

    pub fn is_ready(&self) -> bool {
        self.0["ready"] == true
    }

    pub fn is_started(&self) -> bool {
        self.0["started"] == true
    }

    /// The id that containerd knows it by.
    pub fn id(&self) -> &str {
        text(&self.0["containerID"]).strip_prefix("containerd://").expect("the container has an id")
    }
}

fn describe(state: &Value) -> String {
    let Some((kind, details)) = state.as_object().and_then(|state| state.iter().next()) else { return String::new() };
    let code = details.get("exitCode").map(Value::to_string).unwrap_or_default();
    format!("{kind} {} {code}", text(&details["reason"])).trim_end().into()
}
