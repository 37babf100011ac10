//! Which cluster a root dir's pods came from. `kubeadm reset` empties /var/lib/kubelet, but no other root dir.

use std::fs;

use anyhow::Result;
use kube::config::Kubeconfig;

use crate::host::{Host, Resolved, replace_durably};
use crate::text::fingerprint;

/// Under another certificate authority, the pods on record start nothing until the API server lists them, as after
/// a reboot. What runs is left alone, since a cluster may also have replaced its authority.
pub fn note_cluster(host: &Host) -> Result<()> {
    let (config, layout) = (&host.config.cluster, &host.layout);
    let authority = |file| kube::Config::try_from(Kubeconfig::read_from(file).ok()?).ok()?.root_cert;
    let Some(authority) = config.kubeconfig.iter().chain(&config.bootstrap_kubeconfig).find_map(authority) else {
        return Ok(());
    };
    let present = fingerprint(authority.concat(), 32);
    match fs::read_to_string(layout.cluster()) {
        Ok(known) if known == present => return Ok(()),
        Ok(_) => layout.pod_folders().iter().try_for_each(|name| Resolved::forget(&layout.pods().join(name)))?,
        Err(_) => {}
    }
    replace_durably(&layout.cluster(), present.as_bytes())
}
