//! What a plugin says a container needs in order to use its devices. This is stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::text::excerpt;

/// One container's devices of one resource.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    pub container: String,
    pub resource: String,
    pub ids: Vec<String>,
    /// Kept, so that no container starts without that call while the plugin is away.
    pub needs_pre_start: bool,
    pub grant: Grant,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Grant {
    pub env: BTreeMap<String, String>,
    pub mounts: Vec<HostMount>,
    pub nodes: Vec<DeviceNode>,
    pub annotations: BTreeMap<String, String>,
    pub cdi_devices: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostMount {
    pub host_path: String,
    pub container_path: String,
    pub read_only: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceNode {
    pub host_path: String,
    pub container_path: String,
    pub permissions: String,
}

impl Grant {
    /// What no container could be made with. Once it is kept, the plugin is not asked again.
    pub(super) fn fault(&self) -> Option<String> {
        let quoted = |text: &str| format!("\"{}\"", excerpt(text.as_bytes()));
        let mounts = self.mounts.iter().map(|it| (&it.host_path, &it.container_path));
        let mut paths = mounts.chain(self.nodes.iter().map(|it| (&it.host_path, &it.container_path)));
        if let Some((host, inside)) = paths.find(|(host, inside)| {
            !host.starts_with('/') || inside.is_empty() || host.contains('\0') || inside.contains('\0')
        }) {
            return Some(format!("{} cannot be put at {}", quoted(host), quoted(inside)));
        }
        if let Some(node) = self.nodes.iter().find(|node| node.permissions.contains(|it| !"rwm".contains(it))) {
            return Some(format!("{} are no permissions of a device", quoted(&node.permissions)));
        }
        // A value may be a credential, so it is never quoted.
        let is_bad = |name: &str, value: &str| name.is_empty() || name.contains(['=', '\0']) || value.contains('\0');
        if let Some((name, _)) = self.env.iter().find(|(name, value)| is_bad(name, value)) {
            return Some(format!("the variable {} cannot be set", quoted(name)));
        }
        let is_qualified = |name: &str| name.split_once('=').is_some_and(|(kind, _)| kind.contains('/'));
        let name = self.cdi_devices.iter().find(|name| !is_qualified(name))?;
        Some(format!("{} is no name of a CDI device", quoted(name)))
    }

    /// For a container with devices of several plugins. Where they clash, the first wins.
    pub fn merged<'a>(grants: impl Iterator<Item = &'a Self>) -> Self {
        fn add<T: Clone>(all: &mut Vec<T>, more: &[T], key: impl Fn(&T) -> &String) {
            let mut taken: std::collections::BTreeSet<String> = all.iter().map(|it| key(it).clone()).collect();
            all.extend(more.iter().filter(|it| taken.insert(key(it).clone())).cloned());
        }
        grants.fold(Self::default(), |mut all, grant| {
            for (all, more) in [(&mut all.env, &grant.env), (&mut all.annotations, &grant.annotations)] {
                more.iter().for_each(|(name, value)| _ = all.entry(name.clone()).or_insert_with(|| value.clone()));
            }
            add(&mut all.mounts, &grant.mounts, |it| &it.container_path);
            add(&mut all.nodes, &grant.nodes, |it| &it.container_path);
            add(&mut all.cdi_devices, &grant.cdi_devices, |it| it);
            all
        })
    }
}
