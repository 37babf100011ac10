//! A volume of a CSI driver, as a PersistentVolume or a pod describes it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct VolumeId {
    pub driver: String,
    pub handle: String,
}

impl VolumeId {
    pub const PREFIX: &str = "kubernetes.io/csi/";

    /// As in a Node's `volumesInUse`.
    pub fn unique_name(&self) -> String {
        format!("{}{}^{}", Self::PREFIX, self.driver, self.handle)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CsiKind {
    #[default]
    Filesystem,
    Block,
    /// Written in the pod. It is neither attached nor staged, and ends with the pod.
    Inline,
}

/// All that is needed to find a volume on the node, and to take it down.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CsiIdentity {
    pub id: VolumeId,
    /// The PersistentVolume's, or that of an inline volume in its pod.
    pub name: String,
    pub kind: CsiKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[allow(clippy::enum_variant_names, reason = "the names are Kubernetes'")]
pub enum AccessMode {
    ReadWriteOncePod,
    ReadOnlyMany,
    ReadWriteMany,
    #[serde(other)]
    ReadWriteOnce,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SecretReference {
    pub namespace: String,
    pub name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CsiVolume {
    pub identity: CsiIdentity,
    pub claim: Option<String>,
    pub read_only: bool,
    pub fs_type: String,
    pub attributes: BTreeMap<String, String>,
    pub mount_options: Vec<String>,
    pub access_modes: Vec<AccessMode>,
    pub stage_secret: Option<SecretReference>,
    pub publish_secret: Option<SecretReference>,
    pub expand_secret: Option<SecretReference>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum FsGroupPolicy {
    File,
    None,
    #[default]
    #[serde(other)]
    ReadWriteOnceWithFSType,
}

impl CsiVolume {
    /// Whether the node gives its files to the pod's `fsGroup`.
    pub fn takes_fs_group(&self, policy: FsGroupPolicy) -> bool {
        let is_of_one_node = self.identity.kind == CsiKind::Inline
            || self
                .access_modes
                .iter()
                .any(|it| matches!(it, AccessMode::ReadWriteOnce | AccessMode::ReadWriteOncePod));
        match policy {
            _ if self.read_only || self.identity.kind == CsiKind::Block => false,
            FsGroupPolicy::None => false,
            FsGroupPolicy::File => true,
            FsGroupPolicy::ReadWriteOnceWithFSType => is_of_one_node && !self.fs_type.is_empty(),
        }
    }
}

/// It becomes the name of a folder.
pub fn is_driver_name(name: &str) -> bool {
    let is_end = |byte: Option<u8>| byte.is_some_and(|byte| byte.is_ascii_alphanumeric());
    name.len() <= 63
        && is_end(name.bytes().next())
        && is_end(name.bytes().last())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn by_default_only_a_writable_file_system_of_one_node_takes_the_fs_group() {
        let disk = CsiVolume { fs_type: "xfs".into(), access_modes: vec![AccessMode::ReadWriteOnce], ..<_>::default() };
        let shared = CsiVolume { access_modes: vec![AccessMode::ReadWriteMany], ..disk.clone() };
        let untyped = CsiVolume { fs_type: String::new(), ..disk.clone() };
        let read_only = CsiVolume { read_only: true, ..disk.clone() };
        let taken = |policy| [&disk, &shared, &untyped, &read_only].map(|it| it.takes_fs_group(policy));
        assert_eq!(taken(FsGroupPolicy::default()), [true, false, false, false]);
        assert_eq!(taken(FsGroupPolicy::File), [true, true, true, false]);
        assert_eq!(taken(FsGroupPolicy::None), [false; 4]);
    }

    #[test]
    fn a_drivers_name_cannot_leave_its_folder() {
        assert!(is_driver_name("ebs.csi.aws.com") && is_driver_name("X"));
        assert_eq!(["", "..", "a/b", "a^b", "a\n", &"a".repeat(64)].map(is_driver_name), [false; 6]);
    }
}
