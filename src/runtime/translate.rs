//! From a spec, and what the host has made ready for it, to CRI's configurations.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;

use super::cri;
use crate::config::RuntimeParts;
use crate::devices::DeviceNode;
use crate::host::{CgroupLimits, ContainerInputs, Dns, IdRange, log_file_name};
use crate::pod::{Failure, Id, Image, Sandbox};
use crate::spec::{Container, Pod, Propagation, Protocol, QosClass, Resource, Role};
use crate::text::fingerprint;

/// podward touches nothing that lacks this label with its own id.
pub const OWNER_LABEL: &str = "podward.io/owner";
pub const UID_LABEL: &str = "io.kubernetes.pod.uid";
/// The image's stop signal, for a container that is found without a record.
pub const STOP_SIGNAL_ANNOTATION: &str = "podward.io/stop-signal";

/// All that a pod's sandbox and containers are made from.
#[derive(Clone)]
pub struct PodPlan {
    pub pod: Arc<Pod>,
    pub uid: String,
    pub owner: String,
    pub runtime_handler: Option<String>,
    pub runtime_parts: RuntimeParts,
    pub hostname: String,
    pub dns: Dns,
    pub log_dir: PathBuf,
    pub cgroup_parent: String,
    pub user_ids: Option<IdRange>,
    pub node_memory: u64,
    /// Whether the kernel can limit swap, and can kill a container's processes together.
    pub can_limit_swap: bool,
    pub kill_together: bool,
    pub seccomp_dir: PathBuf,
    pub seccomp_default: bool,
}

pub struct ContainerPlan {
    pub index: usize,
    pub attempt: u32,
    pub sandbox: Sandbox,
    pub image: Image,
    /// The container whose processes this one sees.
    pub target: Option<Id>,
    pub inputs: ContainerInputs,
}

fn signed(value: u64) -> i64 {
    i64::try_from(value).unwrap_or(i64::MAX)
}

fn cri_resources(limits: CgroupLimits) -> cri::LinuxContainerResources {
    cri::LinuxContainerResources {
        cpu_period: signed(CgroupLimits::PERIOD),
        cpu_quota: limits.quota.map_or(0, signed),
        cpu_shares: signed(limits.shares),
        memory_limit_in_bytes: limits.memory.map_or(0, signed),
        ..Default::default()
    }
}

impl PodPlan {
    fn labels(&self) -> impl Iterator<Item = (String, String)> {
        let meta = &self.pod.metadata;
        let labels = [
            ("io.kubernetes.pod.name", &meta.name),
            ("io.kubernetes.pod.namespace", &meta.namespace),
            (UID_LABEL, &self.uid),
            (OWNER_LABEL, &self.owner),
        ];
        labels.into_iter().map(|(key, value)| (key.to_owned(), value.clone()))
    }

    pub(super) fn sandbox_config(&self, attempt: u32) -> cri::PodSandboxConfig {
        let Pod { metadata: meta, spec } = &*self.pod;
        let port_mappings = spec.lasting_ports().map(|port| cri::PortMapping {
            protocol: match port.protocol {
                Protocol::Tcp => cri::Protocol::Tcp,
                Protocol::Udp => cri::Protocol::Udp,
                Protocol::Sctp => cri::Protocol::Sctp,
            } as i32,
            container_port: port.container_port.into(),
            host_port: port.host_port.unwrap_or(0).into(),
            host_ip: port.host_ip.map(|ip| ip.to_string()).unwrap_or_default(),
        });
        let Dns { servers, searches, options } = self.dns.clone();
        let sysctls = spec.security_context.sysctls.iter().map(|sysctl| (sysctl.name.clone(), sysctl.value.clone()));
        cri::PodSandboxConfig {
            metadata: Some(cri::PodSandboxMetadata {
                name: meta.name.clone(),
                uid: self.uid.clone(),
                namespace: meta.namespace.clone(),
                attempt,
            }),
            hostname: if spec.host_network { String::new() } else { self.hostname.clone() },
            log_directory: self.log_dir.display().to_string(),
            dns_config: Some(cri::DnsConfig { servers, searches, options }),
            port_mappings: port_mappings.collect(),
            // Ours come last, so that a pod's own labels cannot stand in for them.
            labels: meta.labels.clone().into_iter().chain(self.labels()).collect(),
            annotations: meta.annotations.clone().into_iter().collect(),
            linux: Some(cri::LinuxPodSandboxConfig {
                cgroup_parent: self.cgroup_parent.clone(),
                security_context: Some(self.sandbox_security()),
                sysctls: sysctls.collect(),
                resources: Some(cri_resources(CgroupLimits::of_pod(spec))),
            }),
        }
    }

    /// Reads files.
    pub(super) fn container_config(&self, plan: ContainerPlan) -> Result<cri::ContainerConfig, Failure> {
        let spec = self.pod.spec.container(plan.index);
        let security_context = Some(self.container_security(spec, &plan)?);
        let annotations = self.annotations(spec, &plan);
        let ContainerInputs { command, args, env, mounts, grant, huge_pages, .. } = plan.inputs;
        let mut resources = self.resources(plan.index);
        resources.hugepage_limits =
            huge_pages.into_iter().map(|(page_size, limit)| cri::HugepageLimit { page_size, limit }).collect();
        let devices = grant.nodes.into_iter().map(|DeviceNode { host_path, container_path, permissions }| {
            cri::Device { host_path, container_path, permissions }
        });
        let mounts = mounts.into_iter().map(|mount| cri::Mount {
            container_path: mount.inside,
            host_path: mount.source.display().to_string(),
            readonly: mount.read_only,
            selinux_relabel: mount.is_ours,
            uid_mappings: self.id_mappings(),
            gid_mappings: self.id_mappings(),
            propagation: match mount.propagation {
                Propagation::None => cri::MountPropagation::PropagationPrivate,
                Propagation::HostToContainer => cri::MountPropagation::PropagationHostToContainer,
                Propagation::Bidirectional => cri::MountPropagation::PropagationBidirectional,
            } as i32,
        });
        Ok(cri::ContainerConfig {
            metadata: Some(cri::ContainerMetadata { name: spec.name.clone(), attempt: plan.attempt }),
            image: Some(cri::ImageSpec { image: plan.image.id, user_specified_image: spec.image.to_string() }),
            command,
            args,
            working_dir: spec.working_dir.clone().unwrap_or_default(),
            envs: env.into_iter().map(|(key, value)| cri::KeyValue { key, value }).collect(),
            mounts: mounts.collect(),
            labels: self.labels().chain([("io.kubernetes.container.name".to_owned(), spec.name.clone())]).collect(),
            annotations: grant.annotations.into_iter().chain(annotations).collect(),
            devices: devices.collect(),
            cdi_devices: grant.cdi_devices.into_iter().map(|name| cri::CdiDevice { name }).collect(),
            log_path: log_file_name(&spec.name, plan.attempt),
            stdin: spec.stdin,
            stdin_once: spec.stdin_once,
            tty: spec.tty,
            linux: Some(cri::LinuxContainerConfig { resources: Some(resources), security_context }),
        })
    }

    fn annotations(&self, spec: &Container, plan: &ContainerPlan) -> HashMap<String, String> {
        let kubelets = [
            ("container.hash", fingerprint(format!("{} {}", spec.name, spec.image), 8)),
            ("container.restartCount", plan.attempt.to_string()),
            ("container.terminationMessagePath", spec.termination_message_path.clone()),
            ("container.terminationMessagePolicy", format!("{:?}", spec.termination_message_policy)),
            ("pod.terminationGracePeriod", self.pod.spec.termination_grace_period_seconds.to_string()),
        ];
        let pre_stop =
            spec.lifecycle.pre_stop.as_ref().map(|hook| ("container.preStopHandler", json!(hook).to_string()));
        let ports = (!spec.ports.is_empty()).then(|| ("container.ports", json!(spec.ports).to_string()));
        let kubelets = kubelets.into_iter().chain(pre_stop).chain(ports);
        let ours = plan.image.stop_signal.map(|signal| (STOP_SIGNAL_ANNOTATION.to_owned(), signal.to_string()));
        kubelets.map(|(key, value)| (format!("io.kubernetes.{key}"), value)).chain(ours).collect()
    }

    pub(super) fn resources(&self, index: usize) -> cri::LinuxContainerResources {
        let mut resources = cri_resources(CgroupLimits::of_container(&self.pod.spec, self.pod.spec.container(index)));
        resources.oom_score_adj = self.oom_score(index);
        if self.can_limit_swap {
            resources.memory_swap_limit_in_bytes = resources.memory_limit_in_bytes;
        }
        if self.kill_together {
            resources.unified.insert("memory.oom.group".into(), "1".into());
        }
        resources
    }

    fn oom_score(&self, index: usize) -> i64 {
        let spec = &self.pod.spec;
        let request = |container: &Container| container.resources.requests.amount(Resource::Memory).unwrap_or(0);
        match spec.qos_class() {
            _ if spec.priority_class_name.as_deref() == Some("system-node-critical") => -997,
            QosClass::Guaranteed => -997,
            QosClass::BestEffort => 1000,
            QosClass::Burstable => {
                // A sidecar must not be killed ahead of the apps that it serves.
                let apps = spec.containers.iter().map(request).min().filter(|_| spec.role(index) == Role::Sidecar);
                // What the pod requests beyond its containers is spread evenly.
                let of_pod = spec.resources.requests.amount(Resource::Memory).unwrap_or(0);
                let spare = of_pod.saturating_sub(spec.containers_request(Resource::Memory));
                let share = spare / spec.own_containers().count().max(1) as u64;
                let request = request(spec.container(index)).max(apps.unwrap_or(0)).saturating_add(share);
                (1000 - signed(request.saturating_mul(1000) / self.node_memory.max(1))).clamp(3, 999)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pod::ImageUser;
    use crate::spec::Object;

    /// The arguments are more entries for the flow mappings of a pod's spec and of its one container.
    fn config(spec: &str, container: &str) -> cri::ContainerConfig {
        let spec = format!("{{containers: [{{name: c, image: i, {container}}}], {spec}}}");
        let text = format!("{{apiVersion: v1, kind: Pod, metadata: {{name: p}}, spec: {spec}}}");
        let Some(Object::Pod(pod)) = crate::manifest::load("f", text.as_bytes()).objects.pop() else {
            panic!("{text}")
        };
        let plan = PodPlan {
            pod: Arc::new(pod),
            uid: String::new(),
            owner: String::new(),
            runtime_handler: None,
            runtime_parts: RuntimeParts::Light,
            hostname: String::new(),
            dns: Dns::default(),
            log_dir: PathBuf::new(),
            cgroup_parent: String::new(),
            user_ids: None,
            node_memory: 1000 << 20,
            can_limit_swap: true,
            kill_together: true,
            seccomp_dir: PathBuf::new(),
            seccomp_default: false,
        };
        let container = ContainerPlan {
            index: 0,
            attempt: 2,
            sandbox: Sandbox { id: "s".into(), attempt: 0, ips: vec![] },
            image: Image { id: String::new(), reference: String::new(), stop_signal: None, user: ImageUser::Uid(0) },
            target: None,
            inputs: ContainerInputs {
                command: vec![],
                args: vec![],
                env: vec![],
                mounts: vec![],
                grant: Default::default(),
                huge_pages: vec![],
                turn: None,
            },
        };
        plan.container_config(container).unwrap()
    }

    /// A real container shows these only where containerd has `CAP_SYS_RESOURCE` and cgroup v2.
    #[test]
    fn oom_scores_swap_and_group_kills_are_the_kubelets() {
        let resources = |spec, container| config(spec, container).linux.unwrap().resources.unwrap();
        let guaranteed = resources("", "resources: {limits: {cpu: 1, memory: 1Mi}}");
        assert_eq!((guaranteed.oom_score_adj, guaranteed.memory_swap_limit_in_bytes), (-997, 1 << 20));
        assert_eq!(guaranteed.unified["memory.oom.group"], "1");
        assert_eq!(resources("priorityClassName: system-node-critical", "").oom_score_adj, -997);
        assert_eq!(resources("", "resources: {requests: {memory: 1000Mi}}").oom_score_adj, 3);
        assert_eq!(resources("", "resources: {requests: {cpu: 1}}").oom_score_adj, 999);
    }

    #[test]
    fn a_container_has_the_kubelets_annotations() {
        let annotations =
            config("", "ports: [{containerPort: 80}], lifecycle: {preStop: {sleep: {seconds: 1}}}").annotations;
        let of = |name| &annotations[&format!("io.kubernetes.container.{name}")];
        assert_eq!(of("restartCount"), "2");
        assert_eq!(of("ports"), r#"[{"containerPort":80,"protocol":"TCP"}]"#);
        assert_eq!(of("preStopHandler"), r#"{"sleep":{"seconds":1}}"#);
    }
}
