//! `/metrics`, which on a Node has the kubelet's series after podward's own, and `/metrics/slis`.

use std::rc::Rc;

use axum::response::Response;
use bytes::Bytes;
use futures_util::future::join_all;

use super::{Look, Monitor, TEXT};
use crate::blocking::blocking;
use crate::clock;
use crate::config::KUBELET_VERSION;
use crate::host::{Filesystem, Folders, OwnUse};
use crate::metrics::{self, Kind, Page, labels};
use crate::server::clients::Place;
use crate::server::response::with_type;

type Figure = fn(&Filesystem) -> u64;

const VOLUME_FAMILIES: [(&str, &str, Figure); 6] = [
    ("kubelet_volume_stats_capacity_bytes", "Size of the claim's file system", |it| it.all),
    ("kubelet_volume_stats_available_bytes", "What is left of it for users", |it| it.available),
    ("kubelet_volume_stats_used_bytes", "What is used of it", |it| it.used),
    ("kubelet_volume_stats_inodes", "Its inodes", |it| it.inodes),
    ("kubelet_volume_stats_inodes_free", "Its free inodes", |it| it.inodes_free),
    ("kubelet_volume_stats_inodes_used", "Its used inodes", |it| it.inodes_used),
];

impl Monitor {
    pub async fn metrics(self: Rc<Self>, place: Place) -> Response {
        let (agent, mut page) = (&self.agent, Page::default());
        if agent.host.config.cluster.kubeconfig.is_some() {
            self.write_volumes(&mut page).await;
            write_process(&mut page, blocking(OwnUse::now).await);
            self.write_node(&mut page);
            metrics::write_kubelets(&mut page, clock::now().wall);
        }
        let phases: Vec<_> = agent.pods().iter().map(|pod| pod.machine().phase()).collect();
        let text = metrics::render(&phases, agent.problems().len(), agent.is_runtime_up()) + &page.into_text();
        with_type(TEXT, Bytes::from(place.hold(text.into())))
    }

    /// `/healthz` has one check, which passes whenever the main thread answers.
    pub async fn slis(self: Rc<Self>, _: Place) -> Response {
        let (mut page, check) = (Page::default(), labels(&[("name", "ping"), ("type", "healthz")]));
        page.family("kubernetes_healthcheck", Kind::Gauge, "Whether the check passes").sample(&[&check], 1.0);
        page.family("kubernetes_healthchecks_total", Kind::Counter, "Answers to /healthz on this port");
        page.sample(&[&check, "status=\"success\""], self.health_checks.get() as f64);
        with_type(TEXT, page.into_text())
    }

    fn write_node(&self, page: &mut Page) {
        let (pods, node) = (self.agent.pods(), labels(&[("node", &self.agent.host.name)]));
        page.family("kubelet_node_name", Kind::Gauge, "The Node's name").sample(&[&node], 1.0);
        page.family("kubernetes_build_info", Kind::Gauge, "The version that the Node reports");
        page.sample(&[&labels(&[("git_version", KUBELET_VERSION)])], 1.0);
        let running = pods.iter().filter(|pod| pod.machine().has_sandbox()).count();
        page.family("kubelet_running_pods", Kind::Gauge, "Pods whose sandbox runs").sample(&[], running as f64);
        let running: usize = pods.iter().map(|pod| pod.machine().running().count()).sum();
        page.family("kubelet_running_containers", Kind::Gauge, "Containers that run");
        page.sample(&["container_state=\"running\""], running as f64);
    }

    async fn write_volumes(&self, page: &mut Page) {
        let (mut namespaces, mut looks) = (Vec::new(), Vec::new());
        let mut pods = self.agent.pods();
        let has_claim = |pod: &crate::spec::Pod| pod.spec.volumes.iter().any(|volume| pod.claim_of(volume).is_some());
        pods.retain(|pod| pod.machine().has_sandbox() && has_claim(&pod.host.pod()));
        let of_drivers = join_all(pods.iter().map(|pod| self.agent.csi_use(&pod.host))).await;
        for pod in &pods {
            let host = pod.host.clone();
            let look: Look = Box::new(move || Folders { volumes: host.claim_use(), logs: Vec::new() });
            looks.push((pod.host.uid.clone(), look));
            namespaces.push(pod.key.namespace.clone());
        }
        let mut claims: Vec<(String, Filesystem)> = Vec::new();
        for ((namespace, found), of_drivers) in namespaces.iter().zip(self.claims.take(looks).await).zip(&of_drivers) {
            for volume in found.iter().flat_map(|found| &found.volumes).chain(of_drivers) {
                let Some(claim) = &volume.claim else { continue };
                let own = labels(&[("namespace", namespace), ("persistentvolumeclaim", claim)]);
                // Pods can share a claim.
                if claims.iter().all(|(other, _)| *other != own) {
                    claims.push((own, volume.space));
                }
            }
        }
        for (name, help, figure) in VOLUME_FAMILIES {
            page.family(name, Kind::Gauge, help);
            claims.iter().for_each(|(own, space)| page.sample(&[own], figure(space) as f64));
        }
    }
}

fn write_process(page: &mut Page, own: Option<OwnUse>) {
    let Some(own) = own else { return };
    page.family("process_cpu_seconds_total", Kind::Counter, "The agent's processor time").sample(&[], own.cpu_seconds);
    page.family("process_resident_memory_bytes", Kind::Gauge, "The agent's memory").sample(&[], own.resident as f64);
    let now = clock::now();
    let started = (now.wall.0 - now.boot.0 + own.started.0) / 1000;
    page.family("process_start_time_seconds", Kind::Gauge, "When the agent started").sample(&[], started as f64);
}
