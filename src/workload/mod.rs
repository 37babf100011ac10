//! Which pods a Deployment, Job and the like call for on one machine. Pure, like `pod/`.
//!
//! Nothing is stored: each plan follows from the object and its pods as they are, and their records outlive a crash.

mod job;
mod replicas;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::pod::Progress;
use crate::spec::{Claim, Meta, Object, Pod, Template};

/// An object's existing pods, by name.
pub type Members = BTreeMap<String, (Arc<Pod>, Progress)>;

#[derive(Debug, Default)]
pub struct Plan {
    /// A pod that differs from the one of its name replaces it, and one that is not here is deleted.
    pub pods: Vec<Arc<Pod>>,
    pub claims: Vec<Claim>,
    pub verdict: Option<JobVerdict>,
    /// The plan may be another by then, even if no pod changes.
    pub review_in: Option<Duration>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum JobVerdict {
    Complete,
    /// The pods that still run are to be failed with this reason.
    Failed {
        reason: &'static str,
        message: String,
    },
}

impl Plan {
    fn review_within(&mut self, wait: Duration) {
        self.review_in = Some(self.review_in.map_or(wait, |sooner| sooner.min(wait)));
    }
}

/// `max_delay` caps the wait before a Job's failed pod is tried again.
pub fn plan(object: &Object, members: &Members, max_delay: Duration) -> Plan {
    match (object, object.workload()) {
        (Object::Pod(pod), _) => Plan { pods: vec![Arc::new(pod.clone())], ..Plan::default() },
        (Object::Job(job), _) => job::plan(job, members, max_delay),
        (_, Some(workload)) => replicas::plan(workload, members),
        _ => Plan::default(),
    }
}

fn from_template(owner: &Meta, template: &Template, name: String) -> Pod {
    let (labels, annotations) = (template.metadata.labels.clone(), template.metadata.annotations.clone());
    Pod {
        metadata: Meta { name, namespace: owner.namespace.clone(), labels, annotations },
        spec: template.spec.clone(),
    }
}
