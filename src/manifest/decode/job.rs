//! A Job's `spec`.

use super::{container, selector, workload};
use crate::manifest::field::Field;
use crate::manifest::fields::Fields;
use crate::spec::{
    CompletionMode, ExitCodes, FailureAction, FailureMatch, FailureRule, JobSpec, OnExitCodes, OnPodCondition,
    PodFailurePolicy, PodSpec, RestartPolicy,
};

pub fn spec(field: &Field) -> Option<JobSpec> {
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
    let ttl_seconds_after_finished = fields.count("ttlSecondsAfterFinished");
    skip_controller_fields(&fields);

    let template = fields.require("template", |field| workload::template(field, &[]));
    if let Some(field) = fields.given("selector") {
        selector::check(&field, template.as_ref().map(|template| &template.metadata.labels));
    }
    let pod = template.as_ref().map(|template| &template.spec);
    let pod_failure_policy = fields.read("podFailurePolicy", |field| failure_policy(field, pod)).unwrap_or_default();
    let template = template?;
    let policy = field.child("template").child("spec").child("restartPolicy");
    // A misspelt policy has its error already.
    if template.spec.restart_policy == RestartPolicy::Always && matches!(policy.as_text(), None | Some("" | "Always")) {
        policy.error("a Job's pods must be able to end, and Always is the default", "set it to Never or OnFailure");
    }
    let parallelism = parallelism.unwrap_or(1);
    Some(JobSpec {
        completions,
        parallelism,
        backoff_limit,
        active_deadline_seconds,
        completion_mode,
        suspend,
        ttl_seconds_after_finished,
        pod_failure_policy,
        template,
    })
}

/// `pod` is the template's, unless it could not be read.
fn failure_policy(field: &Field, pod: Option<&PodSpec>) -> Option<PodFailurePolicy> {
    const MAX_RULES: usize = 20;
    let rules = field.fields()?.list("rules", |rule| failure_rule(rule, pod));
    if rules.len() > MAX_RULES {
        field.child("rules").error("too many rules", format!("keep at most {MAX_RULES}"));
    }
    if pod.is_some_and(|pod| pod.restart_policy == RestartPolicy::OnFailure) {
        field.error("under restartPolicy OnFailure no pod fails, so no rule applies", "set restartPolicy to Never");
    }
    Some(PodFailurePolicy { rules })
}

fn failure_rule(field: &Field, pod: Option<&PodSpec>) -> Option<FailureRule> {
    let fields = field.fields()?;
    let action = fields.require("action", |action| match action.as_text() {
        Some("FailIndex") => {
            action.warn("podward has no backoffLimitPerIndex, so this acts as Count", "use FailJob, Ignore or Count");
            Some(FailureAction::Count)
        }
        _ => action.choice(),
    });
    // An export has an empty list of conditions beside the codes.
    let (codes, conditions) = (fields.given("onExitCodes"), fields.given("onPodConditions"));
    let on = match (codes, conditions) {
        (Some(codes), None) => FailureMatch::OnExitCodes(on_exit_codes(&codes, pod)?),
        (None, Some(conditions)) => {
            FailureMatch::OnPodConditions(Some(conditions.list(on_pod_condition)).filter(|it| !it.is_empty())?)
        }
        _ => return field.fail("a rule needs onExitCodes or onPodConditions, and not both", "set one of the two"),
    };
    Some(FailureRule { action: action?, on })
}

fn on_pod_condition(field: &Field) -> Option<OnPodCondition> {
    let fields = field.fields()?;
    let status = fields.read("status", |status| status.keyword(&["True", "False", "Unknown"]));
    if fields.require("type", Field::text)? == "DisruptionTarget" && status.is_none_or(|status| status == "True") {
        return Some(OnPodCondition::DisruptionTarget);
    }
    field.child("type").skip("only DisruptionTarget with the status True is matched");
    None
}

fn on_exit_codes(field: &Field, pod: Option<&PodSpec>) -> Option<OnExitCodes> {
    let fields = field.fields()?;
    let container_name = fields.read("containerName", |name| match pod?.find_container(name.text()?) {
        Ok(_) => name.string(),
        Err(why) => name.fail(why, "name one of them, or remove the field"),
    });
    let codes = container::exit_codes(field, &fields)?;
    let (ExitCodes::In(values) | ExitCodes::NotIn(values)) = &codes;
    if values.is_empty() || (values.contains(&0) && codes.matches(0)) {
        field.child("values").error("the rule needs exit codes, and 0 is no failure", "list the codes of failures");
    }
    Some(OnExitCodes { container_name, codes })
}

fn skip_controller_fields(fields: &Fields) {
    fields.boolean("manualSelector");
    fields.read("podReplacementPolicy", |policy| policy.keyword(&["TerminatingOrFailed", "Failed"]));
    fields.skip(&["managedBy"], "podward runs every Job itself");
    for name in ["successPolicy", "backoffLimitPerIndex", "maxFailedIndexes"] {
        let cause = "only completions, backoffLimit and podFailurePolicy decide a Job's outcome, so this is dropped";
        fields.drop_with_warning(name, cause, "remove it, and set backoffLimit to suit");
    }
}
