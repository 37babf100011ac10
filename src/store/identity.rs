//! What makes a pod the same pod. None of it depends on how this version decodes a manifest.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Source;
use crate::spec::{Kind, Object, ObjectKey, PodFailurePolicy, is_default};
use crate::text::fingerprint;

/// A digest of the part of an object that its pods are made from, as it was submitted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision(Arc<str>);

impl Revision {
    /// Records hold the result, so what goes into it can never change.
    pub(super) fn of(object: &Object, json: &RawValue) -> Option<Self> {
        #[derive(Deserialize)]
        struct Whole<T> {
            spec: T,
        }
        #[derive(Serialize, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Templated<'a> {
            #[serde(borrow)]
            template: &'a RawValue,
            service_name: Option<&'a RawValue>,
            volume_claim_templates: Option<&'a RawValue>,
            completion_mode: Option<&'a RawValue>,
        }
        const APP_ARMOR: &str = "container.apparmor.security.beta.kubernetes.io/";
        object.pod_spec().filter(|_| !matches!(object, Object::CronJob(_)))?;
        let text = match object {
            // Of a Pod's metadata, only these bear on its containers.
            Object::Pod(pod) => {
                let profiles: Vec<_> =
                    pod.metadata.annotations.iter().filter(|it| it.0.starts_with(APP_ARMOR)).collect();
                serde_json::to_vec(&(serde_json::from_str::<Whole<&RawValue>>(json.get()).ok()?.spec, profiles))
            }
            _ => serde_json::to_vec(&serde_json::from_str::<Whole<Templated>>(json.get()).ok()?.spec),
        };
        Some(Self(fingerprint(text.ok()?, 32).into()))
    }
}

/// Which of its owner's pods one is: a replica or a Job's completion, and the Job's attempt at that.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slot {
    pub index: u32,
    pub retry: u32,
}

impl Slot {
    pub fn at(index: u32) -> Self {
        Self { index, retry: 0 }
    }
}

/// As in a pod's name.
impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.retry == 0 { self.index.fmt(f) } else { write!(f, "{}-{}", self.index, self.retry) }
    }
}

/// What asked for a pod. It is part of the pod's record.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    pub source: Source,
    pub owner: ObjectKey,
    /// A record of format 1 has neither of these, and a cluster's pod needs neither.
    #[serde(default, skip_serializing_if = "is_default")]
    pub slot: Option<Slot>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: Option<Revision>,
    /// How many `rollout restart`s its owner had had.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restarts: u32,
    /// Its Job's, as it was when the pod was made, so that no edit or upgrade changes a verdict.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure_policy: PodFailurePolicy,
    /// The kubelet's pod that it was taken over from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inherited: Option<Box<KubeletCopy>>,
}

/// What the kubelet called a pod. For a static one, that is not what podward does.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KubeletCopy {
    pub uid: String,
    pub name: String,
}

impl Origin {
    pub fn new(source: Source, owner: ObjectKey) -> Self {
        let failure_policy = PodFailurePolicy::default();
        Self { source, owner, slot: None, revision: None, restarts: 0, failure_policy, inherited: None }
    }

    /// The UID under which a kubelet may have run the pod that has this one.
    pub fn kubelet_uid<'a>(&'a self, uid: &'a str) -> Option<&'a str> {
        self.inherited.as_ref().map(|copy| copy.uid.as_str()).or(self.is_bound().then_some(uid))
    }

    /// Its owner, and that one's.
    pub fn owners(&self) -> impl Iterator<Item = &ObjectKey> {
        [&self.owner].into_iter().chain(if let Source::CronJob(cron) = &self.source { Some(cron) } else { None })
    }

    /// Whether an API server has bound the pod to this node, and so decides when it goes.
    pub fn is_bound(&self) -> bool {
        self.source == Source::Cluster
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.owner.kind {
            Kind::Pod => self.source.fmt(f),
            _ => write!(f, "{} in {}", self.owner.short(), self.source),
        }
    }
}

/// Text in the form of a UUID.
pub fn derive_uid(identity: &impl Serialize) -> String {
    let hex = fingerprint(serde_json::to_vec(identity).expect("an identity is plain data"), 32);
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
