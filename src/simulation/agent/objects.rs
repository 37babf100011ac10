//! The objects that the simulated user writes. Each container's image says whose it is, and of which template.

use std::cell::RefCell;
use std::collections::HashMap;

use crate::manifest::{self, Document};

/// The Deployment and the first Job are both named `shop`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum App {
    Pod,
    Deployment,
    StatefulSet,
    Job,
    JobWithoutRetries,
    ConfigMap,
    /// A pod that a cluster has bound to the node.
    Bound,
    CronJob,
    /// It selects the pods of the workloads.
    Service,
}

/// Those that a user draws from. The Service comes on top.
pub const APPS: [App; 8] = [
    App::Pod,
    App::Deployment,
    App::StatefulSet,
    App::Job,
    App::JobWithoutRetries,
    App::ConfigMap,
    App::Bound,
    App::CronJob,
];

impl App {
    pub fn backoff_limit(self) -> Option<u32> {
        match self {
            Self::Job => Some(2),
            Self::JobWithoutRetries => Some(0),
            _ => None,
        }
    }

    pub fn is_workload(self) -> bool {
        matches!(self, Self::Deployment | Self::StatefulSet)
    }

    pub fn is_job(self) -> bool {
        self.backoff_limit().is_some()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version {
    pub app: App,
    /// Only a workload's template ever comes back, so a Job's process has no reason to run twice.
    pub template: u32,
    /// Replicas or completions.
    pub count: u32,
    /// A field that podward ignores.
    pub zone: u32,
    pub variant: Variant,
}

/// The settings that stay for a seed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Variant {
    pub strategy: Strategy,
    pub restarts_on_change: bool,
    pub concurrency: &'static str,
    pub schedule: &'static str,
    pub jobs_expire: bool,
    pub has_devices: bool,
}

/// The Deployment's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Strategy {
    Default,
    /// It surges, and stops one pod first as well.
    Both,
    Recreate,
    /// The default, with a claim that its pods write to.
    Writer,
}

pub const EACH_MINUTE: &str = "* * * * *";
/// The hour that daylight saving skips or repeats.
pub const EACH_NIGHT: &str = "0 2 * * *";

/// Whose a pod is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub app: App,
    pub template: u32,
    /// For a CronJob, the minute of its tick.
    pub index: u32,
}

impl Place {
    pub fn of(pod: &crate::spec::Pod) -> Self {
        let (app, template) = pod.spec.containers[0].image.as_str().split_once(':').expect("an image has a tag");
        let index = pod.metadata.name.split('-').find_map(|part| part.parse().ok()).unwrap_or(0);
        Self { app: APPS[app[1..].parse::<usize>().unwrap()], template: template.parse().unwrap(), index }
    }
}

impl Version {
    fn text(self) -> String {
        let Self { app, template, count, zone, variant } = self;
        let (policy, more) = match app {
            App::Job | App::JobWithoutRetries | App::CronJob => ("Never", ""),
            App::Deployment if variant.strategy == Strategy::Writer => {
                ("Always", ", volumeMounts: [{name: d, mountPath: /d}]")
            }
            App::Pod => ("Always", ", ports: [{containerPort: 80, hostPort: 80}]"),
            App::Deployment | App::StatefulSet => {
                ("Always", ", envFrom: [{configMapRef: {name: settings, optional: true}}]")
            }
            _ => ("Always", ""),
        };
        let limits = format!("{{{}: {}}}", super::devices::RESOURCE, u8::from(variant.has_devices));
        let container =
            format!("{{name: c, image: 'a{}:{template}', resources: {{limits: {limits}}}{more}}}", app as u8);
        let volumes =
            if more.contains("volumeMounts") { "{name: d, persistentVolumeClaim: {claimName: c}}" } else { "" };
        let pod = format!(
            "{{restartPolicy: {policy}, terminationGracePeriodSeconds: 2, nodeSelector: {{zone: z{zone}}}, containers: [{container}], volumes: [{volumes}]}}"
        );
        let Variant { strategy, restarts_on_change, concurrency, schedule, jobs_expire, .. } = variant;
        let cron = format!(
            "spec: {{schedule: '{schedule}', timeZone: Europe/Berlin, concurrencyPolicy: {concurrency}, successfulJobsHistoryLimit: 1, \
             jobTemplate: {{spec: {{backoffLimit: 0, template: {{spec: {pod}}}}}}}}}"
        );
        let annotations = format!("{{podward.io/restart-on-change: '{restarts_on_change}'}}");
        let template = format!("template: {{metadata: {{labels: {{a: b}}, annotations: {annotations}}}, spec: {pod}}}");
        let strategy = match (app, strategy) {
            (App::Deployment, Strategy::Both) => "strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 1}}",
            (App::Deployment, Strategy::Recreate) => "strategy: {type: Recreate}",
            _ => "",
        };
        let replicas =
            format!("spec: {{replicas: {count}, selector: {{matchLabels: {{a: b}}}}, {template}, {strategy}}}");
        let ttl = if jobs_expire { "ttlSecondsAfterFinished: 1" } else { "" };
        let limit = app.backoff_limit().unwrap_or(0);
        let job = format!("spec: {{completions: {count}, parallelism: 2, backoffLimit: {limit}, {template}, {ttl}}}");
        let (version, kind, name, body) = match app {
            App::Pod => ("v1", "Pod", "solo", format!("spec: {pod}")),
            App::Bound => ("v1", "Pod", "bound", format!("spec: {pod}")),
            App::Deployment => ("apps/v1", "Deployment", "shop", replicas),
            App::StatefulSet => ("apps/v1", "StatefulSet", "db", replicas),
            App::Job => ("batch/v1", "Job", "shop", job),
            App::JobWithoutRetries => ("batch/v1", "Job", "once", job),
            App::CronJob => ("batch/v1", "CronJob", "cron", cron),
            App::Service => (
                "v1",
                "Service",
                "shop",
                format!("spec: {{selector: {{a: b}}, ports: [{{port: {}}}]}}", self.template + 1),
            ),
            App::ConfigMap => ("v1", "ConfigMap", "settings", format!("data: {{template: '{}'}}", self.template)),
        };
        format!("{{apiVersion: {version}, kind: {kind}, metadata: {{name: {name}}}, {body}}}")
    }

    pub fn document(self) -> Document {
        thread_local!(static PARSED: RefCell<HashMap<Version, Document>> = RefCell::default());
        let parse = || manifest::load("test", self.text().as_bytes()).into_documents().pop().expect("it is valid");
        PARSED.with_borrow_mut(|parsed| parsed.entry(self).or_insert_with(parse).clone())
    }
}
