//! CPU and memory, as a manifest gives them and as a cgroup has them.

use serde_json::{Value, json};

use super::manifest::Container;

/// A script that prints a cgroup's CPU limit in millicores and its memory limit in MiB, on either version of cgroups.
/// A container's own is the empty path.
pub fn limits_script(cgroup: &str) -> String {
    format!(
        "cd /sys/fs/cgroup; if [ -e cgroup.controllers ]; then set -- ./{cgroup}/cpu.max ./{cgroup}/memory.max; \
         else set -- cpu/{cgroup}/cpu.cfs_quota_us memory/{cgroup}/memory.limit_in_bytes; fi; \
         read -r cpu _ < $1; read -r memory < $2; echo $((cpu / 100))m $((memory >> 20))Mi"
    )
}

/// Requests and limits, each such as `100m 64Mi`.
pub fn size(requests: &str, limits: &str) -> Value {
    let list = |text: &str| text.split_once(' ').map(|(cpu, memory)| json!({"cpu": cpu, "memory": memory}));
    json!({"requests": list(requests), "limits": list(limits)})
}

impl Container {
    pub fn sized(self, requests: &str, limits: &str) -> Self {
        self.with(json!({"resources": size(requests, limits)}))
    }

    pub fn resize_policy(self, resource: &str, policy: &str) -> Self {
        self.with(json!({"resizePolicy": [{"resourceName": resource, "restartPolicy": policy}]}))
    }
}
