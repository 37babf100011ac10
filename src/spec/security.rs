//! Security contexts.

use serde::{Deserialize, Serialize};

use super::is_default;

/// The settings that a pod and a container both have; the container's win, field by field.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SharedSecurity {
    #[serde(default, skip_serializing_if = "is_default")]
    pub run_as_user: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub run_as_group: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub run_as_non_root: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub se_linux_options: Option<Box<SeLinuxOptions>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub seccomp_profile: Option<Profile>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub app_armor_profile: Option<Profile>,
}

impl SharedSecurity {
    pub fn over(&self, pod: &Self) -> Self {
        Self {
            run_as_user: self.run_as_user.or(pod.run_as_user),
            run_as_group: self.run_as_group.or(pod.run_as_group),
            run_as_non_root: self.run_as_non_root.or(pod.run_as_non_root),
            se_linux_options: self.se_linux_options.as_ref().or(pod.se_linux_options.as_ref()).cloned(),
            seccomp_profile: self.seccomp_profile.as_ref().or(pod.seccomp_profile.as_ref()).cloned(),
            app_armor_profile: self.app_armor_profile.as_ref().or(pod.app_armor_profile.as_ref()).cloned(),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSecurity {
    #[serde(flatten)]
    pub shared: SharedSecurity,
    #[serde(default, skip_serializing_if = "is_default")]
    pub supplemental_groups: Vec<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fs_group: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fs_group_change_policy: FsGroupChangePolicy,
    /// Names in the dotted form.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sysctls: Vec<Sysctl>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerSecurity {
    #[serde(flatten)]
    pub shared: SharedSecurity,
    #[serde(default, skip_serializing_if = "is_default")]
    pub privileged: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_privilege_escalation: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only_root_filesystem: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub capabilities: Capabilities,
    #[serde(default, skip_serializing_if = "is_default")]
    pub proc_mount: ProcMount,
}

/// Names in upper case without `CAP_`, or `ALL`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Capabilities {
    #[serde(default, skip_serializing_if = "is_default")]
    pub add: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub drop: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProcMount {
    #[default]
    Default,
    Unmasked,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum FsGroupChangePolicy {
    #[default]
    Always,
    OnRootMismatch,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SeLinuxOptions {
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub r#type: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub level: String,
}

/// A seccomp or AppArmor profile.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", content = "localhostProfile")]
pub enum Profile {
    RuntimeDefault,
    Unconfined,
    Localhost(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sysctl {
    pub name: String,
    pub value: String,
}
