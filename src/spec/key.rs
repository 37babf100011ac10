//! What tells one object, or one pod, from another.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Kind, Meta, Pod};

const PREDECESSOR: &str = "-old-";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectKey {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl ObjectKey {
    /// Such as `deployment/web`.
    pub fn short(&self) -> String {
        format!("{}/{}", self.kind.lower_case(), self.name)
    }

    pub fn not_found(&self) -> String {
        let Self { kind, namespace, name } = self;
        format!("there is no {kind:?} {name:?} in namespace {namespace}; `podward get all -A` lists what there is")
    }

    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// The key of an object of any kind. Both have one JSON form, so a version that learns a kind finds what was stored.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum AnyKey {
    Known(ObjectKey),
    /// Its kind ends in its API group, if that has a dot. Its name is any text.
    Skipped {
        kind: String,
        namespace: String,
        name: String,
    },
}

impl AnyKey {
    pub fn known(&self) -> Option<&ObjectKey> {
        if let Self::Known(key) = self { Some(key) } else { None }
    }

    pub fn namespace(&self) -> &str {
        let (Self::Known(ObjectKey { namespace, .. }) | Self::Skipped { namespace, .. }) = self;
        namespace
    }

    pub fn name(&self) -> &str {
        let (Self::Known(ObjectKey { name, .. }) | Self::Skipped { name, .. }) = self;
        name
    }

    pub fn short(&self) -> String {
        match self {
            Self::Known(key) => key.short(),
            Self::Skipped { kind, name, .. } => format!("{}/{name}", kind.to_lowercase()),
        }
    }
}

impl fmt::Display for AnyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(key) => key.fmt(f),
            Self::Skipped { kind, namespace, name } => write!(f, "{kind} {namespace}/{name}"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PodKey {
    pub namespace: String,
    pub name: String,
}

impl PodKey {
    pub fn of(pod: &Pod) -> Self {
        Self::of_meta(&pod.metadata)
    }

    pub fn of_meta(meta: &Meta) -> Self {
        Self { namespace: meta.namespace.clone(), name: meta.name.clone() }
    }

    pub fn named(key: &ObjectKey) -> Self {
        Self { namespace: key.namespace.clone(), name: key.name.clone() }
    }

    /// What the pod of this name and UID is listed as while another has its name.
    pub fn as_predecessor(&self, uid: &str) -> Self {
        Self { namespace: self.namespace.clone(), name: format!("{}{PREDECESSOR}{uid:.5}", self.name) }
    }

    /// If this looks like a predecessor's name: its own, and the start of its UID.
    pub fn of_predecessor(&self) -> Option<(Self, &str)> {
        let (name, uid) = self.name.rsplit_once(PREDECESSOR).filter(|(_, uid)| uid.len() == 5)?;
        Some((Self { namespace: self.namespace.clone(), name: name.to_owned() }, uid))
    }

    /// `<namespace>_<name>_<uid>` as with the kubelet, with the name cut to fit a file name.
    pub fn folder_name(&self, uid: &str) -> String {
        format!("{}_{:.150}_{uid}", self.namespace, self.name)
    }

    /// The key, whose name may be cut short, and the UID. Any other folder is someone else's: a kubelet's root dir
    /// has a `pods` too.
    pub fn of_folder(folder: &str) -> Option<(Self, &str)> {
        const UID_LENGTH: usize = 36;
        let [namespace, name, uid] = folder.split('_').collect::<Vec<_>>()[..] else { return None };
        (uid.len() == UID_LENGTH).then(|| (Self { namespace: namespace.into(), name: name.into() }, uid))
    }

    pub fn not_found(&self) -> String {
        format!("there is no pod {:?} in namespace {}; `podward get -A` lists the pods", self.name, self.namespace)
    }
}

impl fmt::Display for PodKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
