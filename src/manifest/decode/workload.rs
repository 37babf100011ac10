//! The kinds that keep a template running.

use std::collections::HashSet;

use super::{claim, meta, pod, selector, strategy};
use crate::manifest::field::Field;
use crate::manifest::{limits, names};
use crate::spec::{Claim, Kind, Meta, PodManagementPolicy, RestartPolicy, Template, Workload, WorkloadSpec};

pub fn workload(field: &Field, kind: Kind, metadata: Meta) -> Option<Workload> {
    let fields = field.fields()?;
    let replicas = if kind == Kind::DaemonSet { None } else { fields.get("replicas").and_then(pod_count) };
    let min_ready_seconds = fields.count("minReadySeconds").unwrap_or(0);
    let (mut paused, mut progress_deadline_seconds) = (false, None);
    if kind == Kind::Deployment {
        (paused, progress_deadline_seconds) = (fields.flag("paused"), fields.count("progressDeadlineSeconds"));
        if progress_deadline_seconds.is_some_and(|deadline| deadline <= min_ready_seconds) {
            let cause = "no pod could be available by then";
            field.child("progressDeadlineSeconds").error(cause, "make it greater than minReadySeconds");
        }
    }
    let strategy_name = match kind {
        Kind::Deployment => Some("strategy"),
        Kind::StatefulSet | Kind::DaemonSet => Some("updateStrategy"),
        _ => None,
    };
    let strategy = strategy_name.and_then(|name| fields.read(name, |field| strategy::strategy(field, kind)));
    let revision_history_limit = strategy_name.and_then(|_| fields.count("revisionHistoryLimit"));

    let (mut service_name, mut pod_management_policy, mut claims) = (None, None, Vec::new());
    if kind == Kind::StatefulSet {
        service_name = fields.name("serviceName", &names::DNS_LABEL);
        pod_management_policy =
            fields.read("podManagementPolicy", Field::choice).or(Some(PodManagementPolicy::OrderedReady));
        let mut taken = HashSet::new();
        claims = fields.list("volumeClaimTemplates", |field| claim::template(field, &metadata.namespace, &mut taken));
        fields.read("ordinals", check_ordinals);
        fields.read("persistentVolumeClaimRetentionPolicy", check_retention);
    }

    let template = fields.require("template", |field| template(field, &claims));
    let labels = template.as_ref().map(|template| &template.metadata.labels);
    if kind != Kind::ReplicationController {
        fields.required("selector").inspect(|field| selector::check(field, labels));
    } else if let Some(field) = fields.given("selector") {
        selector::check_exact(&field, labels);
    } else if labels.is_some_and(|labels| labels.is_empty()) {
        field.child("selector").error("there is neither a selector nor a label to make one of", "label the template");
    }

    let template = template?;
    check_runs_for_ever(&template, &field.child("template").child("spec"), kind);
    let spec = WorkloadSpec {
        replicas: replicas.unwrap_or(1),
        template,
        min_ready_seconds,
        strategy: strategy.unwrap_or_default(),
        paused,
        progress_deadline_seconds: progress_deadline_seconds.unwrap_or(WorkloadSpec::PROGRESS_DEADLINE_SECONDS),
        revision_history_limit: revision_history_limit.unwrap_or(WorkloadSpec::REVISION_HISTORY_LIMIT),
        service_name,
        pod_management_policy,
        volume_claim_templates: claims,
    };
    Some(Workload { metadata, spec })
}

/// A number of pods that run at once.
pub fn pod_count(field: Field) -> Option<u32> {
    field.integer(0..=limits::REPLICAS)
}

pub fn template(field: &Field, claims: &[Claim]) -> Option<Template> {
    let fields = field.fields()?;
    let metadata = fields.read("metadata", meta::template_meta).unwrap_or_default();
    let spec = fields.require("spec", |spec| pod::spec(spec, &field.child("metadata"), claims))?;
    Some(Template { metadata, spec })
}

fn check_runs_for_ever(template: &Template, spec: &Field, kind: Kind) {
    const FIX: &str = "remove the field, or use a Job for pods that end";
    if template.spec.restart_policy != RestartPolicy::Always {
        spec.child("restartPolicy").error(format!("a {kind:?}'s pods always restart"), FIX);
    }
    if template.spec.active_deadline_seconds.is_some() {
        spec.child("activeDeadlineSeconds").error(format!("a {kind:?}'s pods cannot have a deadline"), FIX);
    }
}

fn check_ordinals(field: &Field) -> Option<()> {
    if field.fields()?.count("start")? != 0 {
        field.child("start").error("podward numbers a StatefulSet's pods from 0", "remove ordinals");
    }
    Some(())
}

fn check_retention(field: &Field) -> Option<()> {
    let fields = field.fields()?;
    for name in ["whenDeleted", "whenScaled"] {
        if fields.read(name, |policy| policy.keyword(&["Retain", "Delete"])) == Some("Delete") {
            field.skip("a claim's data stays until the claim itself is deleted");
        }
    }
    Some(())
}
