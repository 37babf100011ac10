//! From a pod's status to the patch that makes the API server's copy say the same.

use super::objects::{self, Condition, ConditionType, Conditions, Edit, Ip, PodStatusPatch, Replace};
use crate::pod::{self, ConditionKind, ContainerStatus, Phase, PodIp, PodStatus, SHUTDOWN_REASON, Truth};

/// `is_over` is whether nothing of the pod runs any more, and `theirs` is the API server's status.
pub fn of_local(ours: PodStatus, is_over: bool, generation: i64, theirs: &objects::PodStatus) -> PodStatusPatch {
    // A controller replaces a pod that has ended, so that must wait until it has really stopped. And no phase follows
    // a final one.
    let keeps_phase = (ours.phase.is_terminal() && !is_over) || ours.phase == Phase::Unknown || theirs.has_ended();
    let host_ip = ours.host_ip.map(|ip| ip.to_string());
    let replacing = |ips: &[PodIp]| Edit::Set(Replace(ips.iter().map(|it| Ip { ip: it.ip.to_string() }).collect()));
    let (pod_ip, pod_ips) = match ours.pod_ip {
        Some(ip) => (Edit::Set(ip.to_string()), replacing(&ours.pod_ips)),
        None if is_over => (Edit::Keep, Edit::Keep),
        // The address of a sandbox that is gone may be another pod's by now.
        None => (Edit::Remove, Edit::Remove),
    };
    let (disruption, is_scheduled) = (disruption(&ours), theirs.conditions.is_true(&ConditionType::PodScheduled));
    let removals = super::resize::removals(&ours, theirs);
    let conditions = ours.conditions.into_iter().map(|it| match condition(it, generation) {
        // The scheduler knows better when that was.
        it if is_scheduled && it.r#type == ConditionType::PodScheduled => {
            Condition { last_transition_time: None, ..it }
        }
        it => it,
    });
    let if_any = |containers: Vec<ContainerStatus>| (!containers.is_empty()).then_some(containers);
    PodStatusPatch {
        phase: (!keeps_phase).then_some(ours.phase),
        reason: Edit::set_or_remove(ours.reason),
        message: Edit::set_or_remove(ours.message),
        observed_generation: Some(generation),
        conditions: conditions.chain(disruption).chain(removals).collect(),
        host_ips: replacing(&ours.host_ips),
        host_ip,
        pod_ip,
        pod_ips,
        start_time: theirs.start_time.is_none().then_some(ours.start_time),
        init_container_statuses: if_any(ours.init_container_statuses),
        container_statuses: Some(ours.container_statuses),
        ephemeral_container_statuses: if_any(ours.ephemeral_container_statuses),
    }
}

fn condition(ours: pod::Condition, generation: i64) -> Condition {
    let kind = match ours.r#type {
        ConditionKind::PodReadyToStartContainers => ConditionType::PodReadyToStartContainers,
        ConditionKind::Initialized => ConditionType::Initialized,
        ConditionKind::Ready => ConditionType::Ready,
        ConditionKind::ContainersReady => ConditionType::ContainersReady,
        ConditionKind::PodScheduled => ConditionType::PodScheduled,
        ConditionKind::DisruptionTarget => ConditionType::DisruptionTarget,
        ConditionKind::PodResizePending => ConditionType::PodResizePending,
        ConditionKind::PodResizeInProgress => ConditionType::PodResizeInProgress,
    };
    Condition {
        last_transition_time: Some(ours.last_transition_time),
        observed_generation: Some(generation),
        ..Condition::new(kind, ours.status == Truth::True, ours.reason, ours.message)
    }
}

/// With this a Job can tell a shutdown from a failure of its own.
fn disruption(ours: &PodStatus) -> Option<Condition> {
    (ours.reason.as_deref() == Some(SHUTDOWN_REASON)).then(|| {
        Condition::new(ConditionType::DisruptionTarget, true, Some("TerminationByKubelet".into()), ours.message.clone())
    })
}

/// For a pod that has no machine yet.
pub fn of_waiting(why: &str) -> PodStatusPatch {
    PodStatusPatch { message: Edit::Set(why.into()), ..Default::default() }
}

/// It stays Pending. Failed, its controller would make the next such pod at once, and so on without end.
pub fn of_unsupported(why: &str, generation: i64) -> PodStatusPatch {
    PodStatusPatch { reason: Edit::Set("Unsupported".into()), observed_generation: Some(generation), ..of_waiting(why) }
}

/// For a pod that is deleted, and of which there is nothing here.
pub fn of_absent(theirs: &objects::PodStatus) -> PodStatusPatch {
    if theirs.has_ended() {
        return PodStatusPatch::default();
    }
    let unready = |kind| Condition::new(kind, false, Some("PodFailed".into()), None);
    let conditions = [ConditionType::Ready, ConditionType::ContainersReady].map(unready).into();
    PodStatusPatch { phase: Some(Phase::Failed), conditions, ..Default::default() }
}

/// The API server refuses a finished container that runs again, as an init does in a new sandbox. The rest of the
/// status must not wait for that to pass. So these are tried in turn: all of it, all but the inits, no container.
pub fn fallbacks(patch: &PodStatusPatch) -> impl Iterator<Item = PodStatusPatch> {
    [(true, true), (false, true), (false, false)].into_iter().map(|(with_inits, with_others)| {
        let mut patch = patch.clone();
        if !with_inits {
            patch.init_container_statuses = None;
        }
        if !with_others {
            (patch.container_statuses, patch.ephemeral_container_statuses) = (None, None);
        }
        patch
    })
}

/// Whether the patch would change nothing.
pub fn is_applied(patch: &PodStatusPatch, theirs: &objects::PodStatus) -> bool {
    let has_ips = |ours: &Edit<Replace<Ip>>, theirs: &[Ip]| match ours {
        Edit::Keep => true,
        Edit::Remove => theirs.is_empty(),
        Edit::Set(Replace(ours)) => ours == theirs,
    };
    let has_containers = |ours: &Option<Vec<ContainerStatus>>, theirs: &[ContainerStatus]| {
        ours.as_ref().is_none_or(|ours| ours == theirs)
    };
    is_kept_or_same(&patch.phase, &theirs.phase)
        && patch.reason.is_applied_to(&theirs.reason)
        && patch.message.is_applied_to(&theirs.message)
        && is_kept_or_same(&patch.observed_generation, &theirs.observed_generation)
        && patch.conditions.iter().all(|ours| is_merged(ours, &theirs.conditions))
        && is_kept_or_same(&patch.host_ip, &theirs.host_ip)
        && has_ips(&patch.host_ips, &theirs.host_ips)
        && patch.pod_ip.is_applied_to(&theirs.pod_ip)
        && has_ips(&patch.pod_ips, &theirs.pod_ips)
        && is_kept_or_same(&patch.start_time, &theirs.start_time)
        && has_containers(&patch.init_container_statuses, &theirs.init_container_statuses)
        && has_containers(&patch.container_statuses, &theirs.container_statuses)
        && has_containers(&patch.ephemeral_container_statuses, &theirs.ephemeral_container_statuses)
}

fn is_merged(ours: &Condition, theirs: &Conditions) -> bool {
    theirs.get(&ours.r#type).map_or(ours.directive.is_some(), |theirs| {
        ours.directive.is_none()
            && (ours.status, &ours.reason, &ours.message) == (theirs.status, &theirs.reason, &theirs.message)
            && is_kept_or_same(&ours.last_transition_time, &theirs.last_transition_time)
            && is_kept_or_same(&ours.observed_generation, &theirs.observed_generation)
    })
}

fn is_kept_or_same<T: PartialEq>(ours: &Option<T>, theirs: &Option<T>) -> bool {
    ours.is_none() || ours == theirs
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::{Value, json};

    use super::*;

    fn parsed(status: &Value) -> objects::PodStatus {
        objects::PodStatus::deserialize(status).unwrap()
    }

    fn status(phase: &str, ip: Option<&str>) -> PodStatus {
        let time = "2027-01-01T00:00:00Z";
        let conditions =
            ["Ready", "PodScheduled"].map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": time}));
        let ips: Vec<_> = ip.iter().map(|ip| json!({"ip": ip})).collect();
        let status = json!({
            "phase": phase, "conditions": conditions, "hostIP": "192.0.2.1", "podIP": ip, "podIPs": ips,
            "hostIPs": [{"ip": "192.0.2.1"}],
            "startTime": time, "containerStatuses": [], "qosClass": "BestEffort",
        });
        serde_json::from_value(status).unwrap()
    }

    #[test]
    fn a_final_phase_waits_for_the_last_container_and_unknown_is_never_sent() {
        let phase = |phase, is_over, theirs| {
            json!(of_local(status(phase, None), is_over, 1, &parsed(&json!({"phase": theirs}))))["phase"].take()
        };
        assert_eq!(phase("Failed", false, "Running"), Value::Null);
        assert_eq!(phase("Failed", true, "Running"), "Failed");
        assert_eq!(phase("Unknown", false, "Running"), Value::Null);
        assert_eq!(phase("Running", false, "Failed"), Value::Null);
    }

    #[test]
    fn an_address_is_replaced_cleared_with_its_sandbox_and_kept_at_the_end() {
        let patch = |ip, is_over| json!(of_local(status("Running", ip), is_over, 1, &Default::default()));
        assert_eq!(patch(Some("10.0.0.2"), false)["podIPs"], json!([{"ip": "10.0.0.2"}, {"$patch": "replace"}]));
        assert_eq!(patch(None, false).get("podIP"), Some(&Value::Null));
        assert_eq!(patch(None, true).get("podIP"), None);
    }

    #[test]
    fn a_patch_removes_with_null_and_leaves_out_what_is_to_stay() {
        let time = "2027-01-01T00:00:00Z";
        let theirs = parsed(&json!({"startTime": time, "conditions": [{"type": "PodScheduled", "status": "True"}]}));
        let expected = json!({
            "phase": "Running", "reason": null, "message": null, "observedGeneration": 2,
            "conditions": [{
                "type": "Ready", "status": "True", "reason": null, "message": null,
                "lastTransitionTime": time, "observedGeneration": 2,
            }, {
                "type": "PodScheduled", "status": "True", "reason": null, "message": null, "observedGeneration": 2,
            }],
            "hostIP": "192.0.2.1", "hostIPs": [{"ip": "192.0.2.1"}, {"$patch": "replace"}],
            "podIP": null, "podIPs": null, "containerStatuses": [],
        });
        assert_eq!(json!(of_local(status("Running", None), false, 2, &theirs)), expected);
        assert_eq!(json!(of_absent(&parsed(&json!({"phase": "Succeeded"})))), json!({}));
    }

    #[test]
    fn only_a_difference_in_our_own_fields_calls_for_a_patch() {
        let ours = status("Running", Some("10.0.0.2"));
        let mut theirs = json!(ours);
        theirs["observedGeneration"] = json!(1);
        (0..2).for_each(|index| theirs["conditions"][index]["observedGeneration"] = json!(1));
        theirs["conditions"].as_array_mut().unwrap().insert(0, json!({"type": "example.com/gate", "status": "False"}));
        let patch = of_local(ours, false, 1, &parsed(&theirs));
        assert!(is_applied(&patch, &parsed(&theirs)));
        for (field, value) in [("status", "False"), ("reason", "NodeNotReady")] {
            let mut changed = theirs.clone();
            changed["conditions"][1][field] = json!(value);
            assert!(!is_applied(&patch, &parsed(&changed)), "{field}");
        }
    }
}
