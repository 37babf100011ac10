//! The kinds whose pods run to an end.

use serde::{Deserialize, Serialize};

use super::{ExitCodes, Meta, Schedule, Template, TemplateMeta, TimeZone, is_default};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    pub metadata: Meta,
    pub spec: JobSpec,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobSpec {
    /// Unset with `parallelism` given, the Job is a work queue: it is done once any pod has succeeded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub completions: Option<u32>,
    pub parallelism: u32,
    pub backoff_limit: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub active_deadline_seconds: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub completion_mode: CompletionMode,
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ttl_seconds_after_finished: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_failure_policy: PodFailurePolicy,
    pub template: Template,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CompletionMode {
    #[default]
    NonIndexed,
    Indexed,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PodFailurePolicy {
    pub rules: Vec<FailureRule>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FailureRule {
    pub action: FailureAction,
    #[serde(flatten)]
    pub on: FailureMatch,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FailureMatch {
    OnExitCodes(OnExitCodes),
    OnPodConditions(Vec<OnPodCondition>),
}

/// The one condition that podward gives a pod for how it has failed.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum OnPodCondition {
    DisruptionTarget,
}

/// What of a failed pod a rule has matched.
pub enum Matched<'a> {
    Exit { container: &'a str, code: i32 },
    Disruption,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum FailureAction {
    FailJob,
    Ignore,
    Count,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OnExitCodes {
    #[serde(default, skip_serializing_if = "is_default")]
    pub container_name: Option<String>,
    #[serde(flatten)]
    pub codes: ExitCodes,
}

impl PodFailurePolicy {
    /// The action of the first rule that matches. `failed` has containers with their exit codes.
    pub fn action_for<'a>(
        &self,
        failed: &'a [(String, i32)],
        is_disrupted: bool,
    ) -> Option<(FailureAction, Matched<'a>)> {
        self.rules.iter().find_map(|FailureRule { action, on }| match on {
            FailureMatch::OnExitCodes(on) => {
                let matches = |(name, code): &&(String, i32)| {
                    on.container_name.as_ref().is_none_or(|wanted| wanted == name) && on.codes.matches(*code)
                };
                failed.iter().find(matches).map(|(container, code)| (*action, Matched::Exit { container, code: *code }))
            }
            FailureMatch::OnPodConditions(_) => is_disrupted.then_some((*action, Matched::Disruption)),
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CronJob {
    pub metadata: Meta,
    pub spec: CronJobSpec,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CronJobSpec {
    pub schedule: Schedule,
    /// Unset, it is the machine's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_zone: Option<TimeZone>,
    pub concurrency_policy: ConcurrencyPolicy,
    #[serde(default, skip_serializing_if = "is_default")]
    pub starting_deadline_seconds: Option<u32>,
    pub suspend: bool,
    pub successful_jobs_history_limit: u32,
    pub failed_jobs_history_limit: u32,
    pub job_template: JobTemplate,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum ConcurrencyPolicy {
    #[default]
    Allow,
    Forbid,
    Replace,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobTemplate {
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: TemplateMeta,
    pub spec: JobSpec,
}
