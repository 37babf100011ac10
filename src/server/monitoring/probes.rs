//! `/metrics/probes`: the scheduled tries of each container's probes.

use std::rc::Rc;

use axum::response::Response;

use super::{Monitor, in_pieces};
use crate::metrics::{Kind, ProbeCounts, labels};
use crate::server::clients::Place;
use crate::spec::ProbeKind;

/// A histogram is 14 lines.
const PROBES_A_PIECE: usize = 32;

impl Monitor {
    pub async fn probes(self: Rc<Self>, place: Place) -> Response {
        let list = || {
            let mut all = Vec::new();
            for pod in self.agent.pods() {
                let (key, spec) = (pod.listed_key(), pod.host.pod());
                for counts in pod.counts.probes() {
                    let kind = match counts.kind {
                        ProbeKind::Startup => "Startup",
                        ProbeKind::Liveness => "Liveness",
                        ProbeKind::Readiness => "Readiness",
                    };
                    let own = labels(&[
                        ("container", &spec.spec.container(counts.container).name),
                        ("namespace", &key.namespace),
                        ("pod", &key.name),
                        ("probe_type", kind),
                    ]);
                    all.push((own, pod.host.uid.clone(), counts));
                }
            }
            all
        };
        let all = place.paced(list).await;
        in_pieces(place, 1 + all.len().div_ceil(PROBES_A_PIECE), move |number, page| {
            const DURATIONS: &str = "prober_probe_duration_seconds";
            if let Some(number) = number.checked_sub(1) {
                page.resume(DURATIONS);
                let piece = all.iter().skip(number * PROBES_A_PIECE).take(PROBES_A_PIECE);
                return piece.for_each(|(own, _, counts)| page.histogram(own, &counts.durations));
            }
            page.family("prober_probe_total", Kind::Counter, "Scheduled tries of a probe");
            for (own, uid, counts) in &all {
                for (result, count) in ProbeCounts::RESULTS.into_iter().zip(counts.results) {
                    page.sample(&[own, &labels(&[("pod_uid", uid), ("result", result)])], count as f64);
                }
            }
            page.family(DURATIONS, Kind::Histogram, "Length of scheduled tries of a probe");
        })
    }
}
