//! An object as kubectl's `-o json` has it: as it was submitted, with what an API server and its controllers would add.

use serde_json::{Value, json};

use crate::controller::{JobVerdict, Report, Rollout, RolloutStage};
use crate::pod::Wall;
use crate::server::protocol::ObjectReport;
use crate::spec::{Kind, Object};

pub fn document(it: &ObjectReport) -> Value {
    let (key, mut document) = (it.object.key(), it.document.clone().unwrap_or_default());
    document["apiVersion"] = key.kind.api_version().into();
    let metadata = &mut document["metadata"];
    (metadata["uid"], metadata["generation"]) = (json!(it.uid), json!(it.generation));
    metadata["creationTimestamp"] = json!(it.created.map(Wall::whole_seconds));
    if let Some(owner) = &it.owner {
        let reference = json!({"apiVersion": owner.kind.api_version(), "kind": owner.kind, "name": owner.name});
        metadata["ownerReferences"] = json!([reference]);
    }
    let mut status = match (&it.report, &it.object) {
        (Some(Report::Rollout(rollout)), _) => {
            if key.kind != Kind::DaemonSet {
                document["spec"]["replicas"] = rollout.desired.into();
            }
            of_workload(key.kind, rollout, it)
        }
        (Some(Report::Job(job)), Object::Job(spec)) => {
            let time = |at: &Wall| at.whole_seconds();
            let (conditions, completed) = match &job.verdict {
                Some((JobVerdict::Complete, at)) => {
                    (vec![condition("Complete", true, "CompletionsReached", &it.why)], Some(at))
                }
                Some((JobVerdict::Failed { reason, message }, _)) => {
                    (vec![condition("Failed", true, reason.name(), message)], None)
                }
                None => (
                    Vec::from_iter(spec.spec.suspend.then(|| condition("Suspended", true, "JobSuspended", &it.why))),
                    None,
                ),
            };
            json!({
                "active": job.active, "succeeded": job.succeeded, "failed": job.failed, "conditions": conditions,
                "startTime": job.started.as_ref().map(time), "completionTime": completed.map(time),
            })
        }
        (Some(Report::CronJob(cron)), _) => {
            let job = |name| json!({"apiVersion": "batch/v1", "kind": "Job", "namespace": key.namespace, "name": name});
            json!({
                "active": cron.active.iter().map(job).collect::<Vec<_>>(),
                "lastScheduleTime": cron.last_schedule_time,
                "lastSuccessfulTime": cron.last_successful_time.map(Wall::whole_seconds),
            })
        }
        _ => return document,
    };
    status.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    document["status"] = status;
    document
}

fn condition(kind: &str, holds: bool, reason: &str, message: &str) -> Value {
    json!({"type": kind, "status": if holds { "True" } else { "False" }, "reason": reason, "message": message})
}

fn of_workload(kind: Kind, rollout: &Rollout, it: &ObjectReport) -> Value {
    let Rollout { stage, desired, pods, updated, ready, available, .. } = *rollout;
    let (observed, unavailable) = (it.generation, desired.saturating_sub(available));
    if kind == Kind::DaemonSet {
        return json!({
            "observedGeneration": observed, "desiredNumberScheduled": desired, "currentNumberScheduled": pods.min(desired),
            "updatedNumberScheduled": updated, "numberReady": ready.min(desired), "numberAvailable": available.min(desired),
            "numberUnavailable": unavailable, "numberMisscheduled": 0,
        });
    }
    let conditions = it.object.workload().filter(|_| kind == Kind::Deployment).map(|workload| {
        let is_recreated = workload.spec.strategy == crate::spec::Strategy::Recreate;
        let is_available =
            unavailable <= if is_recreated { 0 } else { crate::controller::limits(kind, &workload.spec).1 };
        let availability = if is_available { "MinimumReplicasAvailable" } else { "MinimumReplicasUnavailable" };
        let reason = match stage {
            RolloutStage::Complete => "NewReplicaSetAvailable",
            RolloutStage::Progressing => "ReplicaSetUpdated",
            RolloutStage::Stalled => "ProgressDeadlineExceeded",
            RolloutStage::Paused => "DeploymentPaused",
        };
        let mut progressing = condition("Progressing", stage != RolloutStage::Stalled, reason, &it.why);
        if stage == RolloutStage::Paused {
            progressing["status"] = "Unknown".into();
        }
        [
            condition(
                "Available",
                is_available,
                availability,
                &format!("{available} of {desired} replicas are available"),
            ),
            progressing,
        ]
    });
    json!({
        "observedGeneration": observed, "replicas": pods, "updatedReplicas": updated, "readyReplicas": ready,
        "availableReplicas": available, "unavailableReplicas": (kind == Kind::Deployment).then_some(unavailable),
        "conditions": conditions,
    })
}
