//! A sandbox that is started only to see that one can be. It is on the host's network, and so changes none.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use super::client::within;
use super::light_parts::{Parts, plain_handler};
use super::translate::OWNER_LABEL;
use super::{Facts, Runtime, blocking, cri};
use crate::config::{CgroupDriver, RuntimeParts};
use crate::host::{CgroupLimits, PodCgroup};

/// No root dir has this id, so no agent touches the sandbox.
const OWNER: &str = "doctor";
/// containerd may have to pull its pause image.
const TIMEOUT: Duration = Duration::from_secs(60);

fn cgroup(driver: CgroupDriver, uid: &str) -> PodCgroup {
    PodCgroup::apart(driver, &format!("podward-doctor-{uid}"))
}

impl Runtime {
    /// [`Self::clear_trials`] must follow, also if this is dropped.
    pub async fn start_trial(&self, facts: &Facts, parts: RuntimeParts) -> Result<()> {
        let uid = std::process::id().to_string();
        let cgroup = cgroup(facts.cgroup_driver, &uid);
        let cgroup_parent = cgroup.parent();
        blocking(move || cgroup.create(CgroupLimits::new(100, None, None))).await?;
        let network = cri::NamespaceMode::Node as i32;
        let namespace_options = Some(cri::NamespaceOption { network, ..Default::default() });
        let security_context = Some(cri::LinuxSandboxSecurityContext { namespace_options, ..Default::default() });
        let config = cri::PodSandboxConfig {
            metadata: Some(cri::PodSandboxMetadata {
                name: OWNER.into(),
                namespace: "podward".into(),
                uid,
                attempt: 0,
            }),
            labels: [(OWNER_LABEL.to_owned(), OWNER.to_owned())].into(),
            linux: Some(cri::LinuxPodSandboxConfig { cgroup_parent, security_context, ..Default::default() }),
            ..Default::default()
        };
        let runtime_handler = plain_handler(parts, facts.light_parts.as_ref().is_some_and(Parts::exist)).to_owned();
        let request = cri::RunPodSandboxRequest { config: Some(config), runtime_handler };
        let reply = within(TIMEOUT, "RunPodSandbox", self.cri().run_pod_sandbox(request)).await;
        reply.map(drop).context("a sandbox does not start")
    }

    /// Removes this process's sandbox, and that of any `doctor` which was killed. Returns whether no other is there.
    pub async fn clear_trials(&self, facts: &Facts) -> Result<bool> {
        let (own, driver) = (std::process::id().to_string(), facts.cgroup_driver);
        let mut over = vec![own.clone()];
        for (uid, pod) in self.inventory(OWNER).await?.pods {
            if uid == own || !Path::new("/proc").join(&uid).exists() {
                for (id, _) in &pod.sandboxes {
                    self.remove_sandbox(id).await?;
                }
                over.extend((uid != own).then_some(uid));
            }
        }
        blocking(move || over.iter().try_for_each(|uid| cgroup(driver, uid).remove())).await?;
        Ok(self.inventory(OWNER).await?.sandbox_count == 0)
    }
}
