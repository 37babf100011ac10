//! The kinds that keep a template running.

use std::collections::HashSet;

use super::{claim, meta, pod, selector};
use crate::manifest::field::Field;
use crate::manifest::fields::Fields;
use crate::manifest::yaml::Value;
use crate::manifest::{limits, names};
use crate::spec::{Claim, Kind, Meta, PodManagementPolicy, RestartPolicy, Template, Workload, WorkloadSpec};

const ONE_AT_A_TIME: &str = "an edit always replaces the pods, one at a time";

pub fn workload(field: &Field, kind: Kind, metadata: Meta) -> Option<Workload> {
    let fields = field.fields()?;
    let replicas = if kind == Kind::DaemonSet { None } else { fields.get("replicas").and_then(pod_count) };
    let min_ready_seconds = fields.count("minReadySeconds").unwrap_or(0);
    check_rollout(&fields, kind);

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

fn check_rollout(fields: &Fields, kind: Kind) {
    let strategy = match kind {
        Kind::Deployment => {
            fields.count("progressDeadlineSeconds");
            if let Some(paused) = fields.get("paused").filter(|paused| paused.boolean() == Some(true)) {
                paused.skip(ONE_AT_A_TIME);
            }
            fields.given("strategy")
        }
        Kind::StatefulSet | Kind::DaemonSet => fields.given("updateStrategy"),
        _ => return,
    };
    fields.count("revisionHistoryLimit");
    if let Some(strategy) = strategy.filter(|strategy| asks_for_another_pace(strategy, kind) == Some(true)) {
        strategy.skip(ONE_AT_A_TIME);
    }
}

/// Kubernetes' defaults, which `kubectl get` spells out, ask for nothing.
fn asks_for_another_pace(strategy: &Field, kind: Kind) -> Option<bool> {
    let fields = strategy.fields()?;
    let other_type = if kind == Kind::Deployment { "Recreate" } else { "OnDelete" };
    let mut differs = fields.read("type", |field| field.keyword(&["RollingUpdate", other_type])) == Some(other_type);
    if let Some(rolling) = fields.read("rollingUpdate", Field::fields) {
        let second = if kind == Kind::StatefulSet { "partition" } else { "maxSurge" };
        for (name, one_at_a_time) in [("maxUnavailable", 1), (second, 0)] {
            differs |= rolling.given(name).is_some_and(|field| match field.value {
                Value::Text(text) if text.strip_suffix('%').is_some_and(|percent| percent.parse::<u32>().is_ok()) => {
                    !(kind == Kind::Deployment && **text == *"25%")
                }
                _ => field.count().is_some_and(|count| count != one_at_a_time),
            });
        }
    }
    Some(differs)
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
