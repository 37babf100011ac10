//! A pod's limits on huge pages. containerd sets none on containers by default, and systemd knows of none.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};

use super::PodCgroup;
use crate::host::Host;
use crate::spec::{PodSpec, huge_page_name};

impl Host {
    /// Bytes by the kernel's name for the size, such as `2MB`, for a pod or container that asks for `asked`.
    ///
    /// A Node's pods get no pages that they do not ask for. Alone, a pod that asks for none is not limited, as before
    /// podward counted them.
    pub fn huge_page_limits(&self, spec: &PodSpec, asked: &BTreeMap<u64, u64>) -> Vec<(String, u64)> {
        let are_guarded = self.succeeds_kubelet() && self.huge_pages.values().any(|&bytes| bytes > 0);
        let sizes = self.huge_pages.keys().filter(|_| are_guarded || !spec.huge_pages().is_empty());
        let name = |size| huge_page_name(size).replace("hugepages-", "").replace('i', "B");
        sizes.map(|size| (name(*size), asked.get(size).copied().unwrap_or(0))).collect()
    }
}

impl PodCgroup {
    /// Like the kubelet, it does without if the kernel has no such controller.
    pub fn limit_huge_pages(&self, limits: &[(String, u64)]) -> Result<()> {
        let controllers = || fs::read_to_string(self.mount.join("cgroup.controllers")).unwrap_or_default();
        let (depth, hierarchy) = (self.names.len(), self.mount.join("hugetlb"));
        let (folder, file) = match self.is_unified() {
            _ if limits.is_empty() => return Ok(()),
            true if controllers().contains("hugetlb") => {
                for ancestor in (0..depth).map(|depth| self.mount.join(self.path(depth))) {
                    fs::write(ancestor.join("cgroup.subtree_control"), "+hugetlb")
                        .with_context(|| format!("cannot enable the hugetlb controller in {}", ancestor.display()))?;
                }
                (self.mount.join(self.path(depth)), "max")
            }
            false if hierarchy.is_dir() => (hierarchy.join(self.path(depth)), "limit_in_bytes"),
            _ => return Ok(()),
        };
        fs::create_dir_all(&folder).context("cannot create the pod's cgroup")?;
        for (size, bytes) in limits {
            let [used, reserved] = ["", "rsvd."].map(|kind| folder.join(format!("hugetlb.{size}.{kind}{file}")));
            // With the second, from Linux 5.7 on, mmap fails and the process is spared a SIGBUS.
            for file in [Some(used), reserved.exists().then_some(reserved)].into_iter().flatten() {
                fs::write(&file, bytes.to_string()).with_context(|| format!("cannot set {}", file.display()))?;
            }
        }
        Ok(())
    }
}
