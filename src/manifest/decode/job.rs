//! A Job's `spec`.

use super::{selector, workload};
use crate::manifest::field::Field;
use crate::manifest::fields::Fields;
use crate::spec::{CompletionMode, Job, JobSpec, Meta, RestartPolicy};

pub fn job(field: &Field, metadata: Meta) -> Option<Job> {
    let fields = field.fields()?;
    let parallelism = fields.get("parallelism").and_then(workload::pod_count);
    let completions = fields.count("completions").or(parallelism.is_none().then_some(1));
    let completion_mode = fields.read("completionMode", Field::choice).unwrap_or_default();
    if completion_mode == CompletionMode::Indexed && completions.is_none() {
        field.child("completionMode").error("an Indexed Job must know how many indexes it has", "set completions");
    }
    let backoff_limit = fields.count("backoffLimit").unwrap_or(6);
    let active_deadline_seconds = fields.count("activeDeadlineSeconds");
    let suspend = fields.flag("suspend");
    skip_controller_fields(&fields);

    let template = fields.require("template", |field| workload::template(field, &[]));
    if let Some(field) = fields.given("selector") {
        selector::check(&field, template.as_ref().map(|template| &template.metadata.labels));
    }
    let template = template?;
    let policy = field.child("template").child("spec").child("restartPolicy");
    // A misspelt policy has its error already.
    if template.spec.restart_policy == RestartPolicy::Always && matches!(policy.as_text(), None | Some("" | "Always")) {
        policy.error("a Job's pods must be able to end, and Always is the default", "set it to Never or OnFailure");
    }
    let parallelism = parallelism.unwrap_or(1);
    let spec = JobSpec {
        completions,
        parallelism,
        backoff_limit,
        active_deadline_seconds,
        completion_mode,
        suspend,
        template,
    };
    Some(Job { metadata, spec })
}

fn skip_controller_fields(fields: &Fields) {
    fields.boolean("manualSelector");
    fields.read("podReplacementPolicy", |policy| policy.keyword(&["TerminatingOrFailed", "Failed"]));
    fields.skip(&["ttlSecondsAfterFinished"], "a finished Job stays until it is removed");
    fields.skip(&["managedBy"], "podward runs every Job itself");
    for name in ["podFailurePolicy", "successPolicy", "backoffLimitPerIndex", "maxFailedIndexes"] {
        let cause = "only completions and backoffLimit decide a Job's outcome, so this is dropped";
        fields.drop_with_warning(name, cause, "remove it, and set backoffLimit to suit");
    }
}
