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
    /// It selects the pods of the workloads.
    Service,
}

/// Those that a user draws from. The Service comes on top.
pub const APPS: [App; 7] =
    [App::Pod, App::Deployment, App::StatefulSet, App::Job, App::JobWithoutRetries, App::ConfigMap, App::Bound];

impl App {
    pub fn backoff_limit(self) -> Option<u32> {
        match self {
            Self::Job => Some(2),
            Self::JobWithoutRetries => Some(0),
            _ => None,
        }
    }

    pub fn is_job(self) -> bool {
        self.backoff_limit().is_some()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version {
    pub app: App,
    /// No template ever comes back, so a Job's process has no reason to run twice.
    pub template: u32,
    /// Replicas or completions.
    pub count: u32,
    /// A field that podward ignores.
    pub zone: u32,
}

/// Whose a pod is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub app: App,
    pub template: u32,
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
        let Self { app, template, count, zone } = self;
        let (policy, more) = match app {
            App::Job | App::JobWithoutRetries => ("Never", ""),
            App::Pod => ("Always", ", ports: [{containerPort: 80, hostPort: 80}]"),
            App::StatefulSet => ("Always", ", envFrom: [{configMapRef: {name: settings, optional: true}}]"),
            _ => ("Always", ""),
        };
        let container = format!("{{name: c, image: 'a{}:{template}'{more}}}", app as u8);
        let pod = format!(
            "{{restartPolicy: {policy}, terminationGracePeriodSeconds: 2, nodeSelector: {{zone: z{zone}}}, containers: [{container}]}}"
        );
        let template = format!("template: {{metadata: {{labels: {{a: b}}}}, spec: {pod}}}");
        let replicas = format!("spec: {{replicas: {count}, selector: {{matchLabels: {{a: b}}}}, {template}}}");
        let limit = app.backoff_limit().unwrap_or(0);
        let job = format!("spec: {{completions: {count}, parallelism: 2, backoffLimit: {limit}, {template}}}");
        let (version, kind, name, body) = match app {
            App::Pod => ("v1", "Pod", "solo", format!("spec: {pod}")),
            App::Bound => ("v1", "Pod", "bound", format!("spec: {pod}")),
            App::Deployment => ("apps/v1", "Deployment", "shop", replicas),
            App::StatefulSet => ("apps/v1", "StatefulSet", "db", replicas),
            App::Job => ("batch/v1", "Job", "shop", job),
            App::JobWithoutRetries => ("batch/v1", "Job", "once", job),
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
