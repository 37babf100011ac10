//! `/metrics/resource`, which metrics-server reads.

use std::fmt::Write;

use super::{PodSample, Sample};
use crate::runtime::Usage;

impl Sample {
    /// Prometheus' text format, with the time of each reading. DNS names need no escaping as label values.
    pub fn metrics(&self) -> String {
        let labels = |pod: &PodSample| format!(r#"namespace="{}",pod="{}""#, pod.key.namespace, pod.key.name);
        let pods: Vec<_> = self.pods.iter().map(|pod| (format!("{{{}}}", labels(pod)), pod.total())).collect();
        let containers = self.pods.iter().flat_map(|pod| {
            let labelled = move |name| format!(r#"{{container="{name}",{}}}"#, labels(pod));
            pod.containers.iter().map(move |(name, start, usage)| (labelled(name), *start, *usage))
        });
        let (mut text, containers) = (String::new(), containers.collect::<Vec<_>>());
        let mut family = |name: &str, kind, help, samples: &mut dyn Iterator<Item = (&String, String)>| {
            let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
            samples.for_each(|(labels, value)| text += &format!("{name}{labels} {value}\n"));
        };
        let starts = &mut containers.iter().map(|(labels, start, _)| (labels, (start.0 / 1000).to_string()));
        family("container_start_time_seconds", "gauge", "When the container started", starts);
        let containers = containers.into_iter().map(|(labels, _, usage)| (labels, usage)).collect();
        for (scope, usages) in [("container", containers), ("pod", pods), ("node", vec![(String::new(), self.node)])] {
            let cpu = |usage: &Usage| format!("{} {}", usage.cpu_nanoseconds as f64 / 1e9, usage.at.0);
            let cpu = &mut usages.iter().map(|(labels, usage)| (labels, cpu(usage)));
            family(&format!("{scope}_cpu_usage_seconds_total"), "counter", "Processor time used", cpu);
            let memory = &mut usages.iter().map(|(labels, it)| (labels, format!("{} {}", it.working_set, it.at.0)));
            family(&format!("{scope}_memory_working_set_bytes"), "gauge", "Memory that cannot be reclaimed", memory);
        }
        text
    }
}
