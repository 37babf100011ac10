//! What a running pod's volumes need now and then: to be published again, and to grow.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use crate::cluster::Cluster;
use crate::csi::{Csi, Published, Request};
use crate::pod::Stage;
use crate::worker::io::PodHandle;

/// A Node may not watch claims, so it asks, as often as the kubelet does. An edit of the pod has it ask at once.
const INTERVAL: Duration = Duration::from_secs(60);

impl Cluster {
    /// Ends at once for a pod that has none.
    pub(in crate::cluster) async fn keep_csi_volumes(&self, pod: &PodHandle) {
        let is_ending = || pod.machine().stage() >= Stage::Terminating;
        pod.until(|| is_ending() || (pod.machine().has_sandbox() && pod.host.resolved().is_ok())).await;
        let (Some(csi), Ok(resolved)) = (self.agent.csi(), pod.host.resolved()) else { return };
        let requests = resolved.csi.values().map(|volume| Request { pod: pod.host.clone(), volume: volume.clone() });
        let tasks: Vec<_> = requests.map(|request| Box::pin(self.keep_csi_volume(csi, pod, request))).collect();
        drop(resolved);
        join_all(tasks).await;
    }

    async fn keep_csi_volume(&self, csi: &Rc<Csi>, handle: &PodHandle, request: Request) {
        let (mut spec, mut seen_size, mut last_cause) = (handle.host.pod(), None, None);
        let is_ending = || handle.machine().stage() >= Stage::Stopped;
        loop {
            let _ = timeout(INTERVAL, handle.until(|| is_ending() || !Arc::ptr_eq(&spec, &handle.host.pod()))).await;
            if is_ending() {
                return;
            }
            spec = handle.host.pod();
            // Without one, as after a reboot, the volume may not be there.
            if !(handle.machine().is_current() && handle.machine().has_sandbox()) {
                continue;
            }
            // An outage is told of elsewhere.
            let Ok(driver) = self.driver_spec(&request.volume.identity.id.driver).await else { continue };
            let work = async |volume: &Published| {
                self.expand_volume(volume, &mut seen_size).await;
                if driver.requires_republish { volume.republish().await } else { Ok(()) }
            };
            let outcome = csi.with_published(&request, work).await;
            let cause = outcome.err().filter(|_| driver.requires_republish).map(|error| format!("{error:#}"));
            if let Some(cause) = cause.as_ref().filter(|_| cause != last_cause) {
                let (namespace, pod) = (&handle.key.namespace, &handle.key.name);
                tracing::warn!(event = "volume_stale", namespace, pod, cause, "a volume keeps its last contents");
            }
            last_cause = cause;
        }
    }
}
