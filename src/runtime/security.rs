//! From security contexts to CRI's. What cannot be honoured keeps the container from starting, unless the kubelet
//! would start it too.

use std::path::Path;
use std::sync::LazyLock;

use super::cri::security_profile::ProfileType;
use super::cri::{self, NamespaceMode};
use super::{ContainerPlan, PodPlan};
use crate::pod::{Failure, FailureKind, Id, ImageUser};
use crate::spec::{Container, ProcMount, Profile, SeLinuxOptions, SharedSecurity};

const READ_ONLY_PATHS: [&str; 5] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

static MASKED_PATHS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let in_proc = [
        "asound",
        "acpi",
        "interrupts",
        "kcore",
        "keys",
        "latency_stats",
        "timer_list",
        "timer_stats",
        "sched_debug",
        "scsi",
    ];
    let cpus = std::fs::read_dir("/sys/devices/system/cpu").into_iter().flatten().flatten();
    let throttles = cpus.map(|cpu| cpu.path().join("thermal_throttle")).filter(|path| path.exists());
    (in_proc.map(|name| format!("/proc/{name}")).into_iter())
        .chain(["/sys/firmware", "/sys/devices/virtual/powercap"].map(str::to_owned))
        .chain(throttles.map(|path| path.display().to_string()))
        .collect()
});

fn number(value: impl Into<i64>) -> cri::Int64Value {
    cri::Int64Value { value: value.into() }
}

fn selinux(options: &SeLinuxOptions) -> cri::SeLinuxOption {
    let SeLinuxOptions { user, role, r#type, level } = options.clone();
    cri::SeLinuxOption { user, role, r#type, level }
}

fn profile(profile: &Profile, reference: impl FnOnce(&str) -> String) -> cri::SecurityProfile {
    let (kind, localhost_ref) = match profile {
        Profile::RuntimeDefault => (ProfileType::RuntimeDefault, String::new()),
        Profile::Unconfined => (ProfileType::Unconfined, String::new()),
        Profile::Localhost(name) => (ProfileType::Localhost, reference(name)),
    };
    cri::SecurityProfile { profile_type: kind as i32, localhost_ref }
}

impl PodPlan {
    fn namespaces(&self, target: Option<&Id>) -> cri::NamespaceOption {
        let spec = &self.pod.spec;
        let mode =
            |of_node: bool, otherwise: NamespaceMode| if of_node { NamespaceMode::Node } else { otherwise } as i32;
        let own_pids = if spec.share_process_namespace { NamespaceMode::Pod } else { NamespaceMode::Container };
        cri::NamespaceOption {
            network: mode(spec.host_network, NamespaceMode::Pod),
            pid: target.map_or(mode(spec.host_pid, own_pids), |_| NamespaceMode::Target as i32),
            target_id: target.map(Id::to_string).unwrap_or_default(),
            ipc: mode(spec.host_ipc, NamespaceMode::Pod),
            userns_options: self.user_namespace(),
        }
    }

    fn groups(&self) -> Vec<i64> {
        let security = &self.pod.spec.security_context;
        security.fs_group.iter().chain(&security.supplemental_groups).map(|&group| group.into()).collect()
    }

    pub(super) fn sandbox_security(&self) -> cri::LinuxSandboxSecurityContext {
        let shared = &self.pod.spec.security_context.shared;
        cri::LinuxSandboxSecurityContext {
            namespace_options: Some(self.namespaces(None)),
            selinux_options: shared.se_linux_options.as_deref().map(selinux),
            run_as_user: shared.run_as_user.map(number),
            // containerd refuses a group without a user.
            run_as_group: shared.run_as_user.and(shared.run_as_group).map(number),
            supplemental_groups: self.groups(),
            privileged: self.pod.spec.all_containers().any(|container| container.security_context.privileged),
            seccomp: Some(profile(&Profile::RuntimeDefault, str::to_owned)),
        }
    }

    pub(super) fn container_security(
        &self,
        container: &Container,
        ContainerPlan { image, target, attempt, .. }: &ContainerPlan,
    ) -> Result<cri::LinuxContainerSecurityContext, Failure> {
        let own = &container.security_context;
        let shared = own.shared.over(&self.pod.spec.security_context.shared);
        let user = shared.run_as_user.map_or_else(|| image.user.clone(), |uid| ImageUser::Uid(uid.into()));
        if let Some(refusal) = self.refusal(&shared, &user, own.privileged) {
            return Err(Failure::new(FailureKind::Config, refusal));
        }
        if *attempt == 0 && shared.se_linux_options.is_some() && !Path::new("/sys/fs/selinux/enforce").exists() {
            let (namespace, pod, container) = (&self.pod.metadata.namespace, &self.pod.metadata.name, &container.name);
            let message = "seLinuxOptions has no effect, since SELinux is off on this machine";
            tracing::info!(event = "manifest_notice", namespace, pod, uid = self.uid, container, message);
        }
        let (run_as_user, run_as_username) = match user {
            ImageUser::Uid(uid) => (Some(number(uid)), String::new()),
            ImageUser::Name(name) => (None, name),
        };
        let default_seccomp = if self.seccomp_default { Profile::RuntimeDefault } else { Profile::Unconfined };
        let seccomp = shared.seccomp_profile.unwrap_or(default_seccomp);
        let is_masked = own.proc_mount == ProcMount::Default;
        Ok(cri::LinuxContainerSecurityContext {
            capabilities: Some(cri::Capability {
                add_capabilities: own.capabilities.add.clone(),
                drop_capabilities: own.capabilities.drop.clone(),
            }),
            privileged: own.privileged,
            namespace_options: Some(self.namespaces(target.as_ref())),
            selinux_options: shared.se_linux_options.as_deref().map(selinux),
            run_as_user,
            run_as_username,
            run_as_group: shared.run_as_group.map(number),
            readonly_rootfs: own.read_only_root_filesystem,
            supplemental_groups: self.groups(),
            no_new_privs: own.allow_privilege_escalation == Some(false),
            masked_paths: if is_masked { MASKED_PATHS.clone() } else { Vec::new() },
            readonly_paths: if is_masked { READ_ONLY_PATHS.map(str::to_owned).into() } else { Vec::new() },
            seccomp: Some(profile(&seccomp, |name| self.seccomp_dir.join(name).display().to_string())),
            apparmor: shared.app_armor_profile.map(|wanted| profile(&wanted, str::to_owned)),
        })
    }

    fn refusal(&self, security: &SharedSecurity, user: &ImageUser, is_privileged: bool) -> Option<String> {
        let has_apparmor =
            || std::fs::read("/sys/module/apparmor/parameters/enabled").is_ok_and(|flag| flag.starts_with(b"Y"));
        let non_root = security.run_as_non_root == Some(true);
        Some(match (user, &security.seccomp_profile) {
            (ImageUser::Uid(0), _) if non_root => {
                "runAsNonRoot is set, but the container would run as root; set runAsUser to another UID".into()
            }
            (ImageUser::Name(name), _) if non_root => {
                format!(
                    "runAsNonRoot is set, but the image's user {name:?} is a name, which may be root; set runAsUser"
                )
            }
            // containerd gives a privileged container no seccomp profile.
            (_, Some(Profile::Localhost(name))) if !is_privileged && !self.seccomp_dir.join(name).is_file() => {
                format!("the seccomp profile {} does not exist; put it there", self.seccomp_dir.join(name).display())
            }
            _ if security.app_armor_profile.as_ref().is_some_and(|wanted| *wanted != Profile::Unconfined)
                && !has_apparmor() =>
            {
                "appArmorProfile is set, but AppArmor is off on this machine; turn it on or remove the field".into()
            }
            _ => return None,
        })
    }
}
