//! From a pod's status to the patch that makes the API server's copy say the same.
//!
//! In such a patch what is left out stays, null removes, conditions merge by type, and so do the lists of addresses.

use serde_json::{Value, json};

use super::api::{condition, items, text};
use crate::pod::{Phase, PodStatus, SHUTDOWN_REASON};

pub fn has_ended(status: &Value) -> bool {
    matches!(text(&status["phase"]), "Succeeded" | "Failed")
}

fn replacing(addresses: impl IntoIterator<Item = Value>) -> Value {
    addresses.into_iter().chain([json!({"$patch": "replace"})]).collect()
}

/// `is_over` is whether nothing of the pod runs any more, and `theirs` is the API server's status.
pub fn of_local(ours: &PodStatus, is_over: bool, generation: i64, theirs: &Value) -> Value {
    let mut status = json!(ours);
    let Value::Object(fields) = &mut status else { return status };
    // It is set when the pod is created, and cannot change.
    fields.remove("qosClass");
    // A controller replaces a pod that has ended, so that must wait until it has really stopped. And no phase follows
    // a final one.
    if (ours.phase.is_terminal() && !is_over) || ours.phase == Phase::Unknown || has_ended(theirs) {
        fields.remove("phase");
    }
    if !theirs["startTime"].is_null() {
        fields.remove("startTime");
    }
    for name in ["reason", "message"] {
        fields.entry(name).or_insert(Value::Null);
    }
    fields.insert("observedGeneration".into(), json!(generation));
    fields.insert("hostIPs".into(), replacing(ours.host_ip.map(|ip| json!({"ip": ip}))));
    if ours.pod_ip.is_some() {
        fields.insert("podIPs".into(), replacing(ours.pod_ips.iter().map(|ip| json!(ip))));
    } else if !is_over {
        // The address of a sandbox that is gone may be another pod's by now.
        fields.extend(["podIP", "podIPs"].map(|name| (name.to_owned(), Value::Null)));
    }
    let is_scheduled = condition(theirs, "PodScheduled")["status"] == "True";
    let conditions = items(&status["conditions"]).iter().filter(|it| !(is_scheduled && it["type"] == "PodScheduled"));
    status["conditions"] = (conditions.cloned())
        .map(|mut it| {
            (it["reason"], it["message"]) = (it["reason"].clone(), it["message"].clone());
            it["observedGeneration"] = json!(generation);
            it
        })
        .chain(disruption(ours))
        .collect();
    status
}

/// With this a Job can tell a shutdown from a failure of its own.
fn disruption(ours: &PodStatus) -> Option<Value> {
    let condition = json!({"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet", "message": ours.message});
    (ours.reason.as_deref() == Some(SHUTDOWN_REASON)).then_some(condition)
}

/// It stays Pending. Failed, its controller would make the next such pod at once, and so on without end.
pub fn of_unsupported(why: &str, generation: i64) -> Value {
    json!({"reason": "Unsupported", "message": why, "observedGeneration": generation})
}

/// For a pod that is deleted, and of which there is nothing here.
pub fn of_absent(theirs: &Value) -> Value {
    let unready = |kind| json!({"type": kind, "status": "False", "reason": "PodFailed", "message": null});
    let failed = json!({"phase": "Failed", "conditions": (["Ready", "ContainersReady"].map(unready))});
    if has_ended(theirs) { json!({}) } else { failed }
}

/// The API server refuses a finished container that runs again, as an init does in a new sandbox. The rest of the
/// status must not wait for that to pass. So these are tried in turn: all of it, all but the inits, no container.
pub fn fallbacks(status: &Value) -> [Value; 3] {
    let without = |lists: &[&str]| {
        let mut status = status.clone();
        status.as_object_mut().into_iter().for_each(|fields| fields.retain(|name, _| !lists.contains(&name.as_str())));
        status
    };
    let lists = ["initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"];
    [0, 1, 3].map(|count| without(&lists[..count]))
}

/// Whether the patch would change nothing.
pub fn is_applied(patch: &Value, theirs: &Value) -> bool {
    match patch {
        Value::Object(fields) => fields.iter().all(|(name, value)| match name.as_str() {
            "conditions" => items(value).iter().all(|it| is_applied(it, condition(theirs, text(&it["type"])))),
            // These two are replaced whole, so a member too many is a difference.
            "state" | "lastState"
                if value.as_object().map(|it| it.len()) != theirs[name].as_object().map(|it| it.len()) =>
            {
                false
            }
            _ => is_applied(value, &theirs[name]),
        }),
        Value::Array(ours) => {
            let ours = ours.iter().filter(|item| item["$patch"].is_null());
            ours.clone().count() == items(theirs).len() && ours.zip(items(theirs)).all(|(a, b)| is_applied(a, b))
        }
        _ => patch == theirs,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(phase: &str, ip: Option<&str>) -> PodStatus {
        let time = "2027-01-01T00:00:00Z";
        let conditions =
            ["Ready", "PodScheduled"].map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": time}));
        let ips: Vec<_> = ip.iter().map(|ip| json!({"ip": ip})).collect();
        let status = json!({
            "phase": phase, "conditions": conditions, "hostIP": "192.0.2.1", "podIP": ip, "podIPs": ips,
            "startTime": time, "containerStatuses": [], "qosClass": "BestEffort",
        });
        serde_json::from_value(status).unwrap()
    }

    #[test]
    fn a_final_phase_waits_for_the_last_container_and_unknown_is_never_sent() {
        let phase = |phase, is_over, theirs| {
            of_local(&status(phase, None), is_over, 1, &json!({"phase": theirs}))["phase"].take()
        };
        assert_eq!(phase("Failed", false, "Running"), Value::Null);
        assert_eq!(phase("Failed", true, "Running"), "Failed");
        assert_eq!(phase("Unknown", false, "Running"), Value::Null);
        assert_eq!(phase("Running", false, "Failed"), Value::Null);
    }

    #[test]
    fn an_address_is_replaced_cleared_with_its_sandbox_and_kept_at_the_end() {
        let patch = |ip, is_over| of_local(&status("Running", ip), is_over, 1, &Value::Null);
        assert_eq!(patch(Some("10.0.0.2"), false)["podIPs"], json!([{"ip": "10.0.0.2"}, {"$patch": "replace"}]));
        assert_eq!(patch(None, false).get("podIP"), Some(&Value::Null));
        assert_eq!(patch(None, true).get("podIP"), None);
    }

    #[test]
    fn only_a_difference_in_our_own_fields_calls_for_a_patch() {
        let ours = status("Running", Some("10.0.0.2"));
        let mut theirs = json!(ours);
        (theirs["observedGeneration"], theirs["hostIPs"]) = (json!(1), json!([{"ip": "192.0.2.1"}]));
        theirs["conditions"][0]["observedGeneration"] = json!(1);
        theirs["conditions"].as_array_mut().unwrap().insert(0, json!({"type": "example.com/gate", "status": "False"}));
        let patch = of_local(&ours, false, 1, &theirs);
        assert!(is_applied(&patch, &theirs));
        for (field, value) in [("status", "False"), ("reason", "NodeNotReady")] {
            let mut changed = theirs.clone();
            changed["conditions"][1][field] = json!(value);
            assert!(!is_applied(&patch, &changed), "{field}");
        }
    }
}
