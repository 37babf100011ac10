//! The process's metrics. Their names are a promise to users.

mod kubelet;
mod page;
mod pod;

use std::sync::LazyLock;
use std::time::Duration;

pub use kubelet::{
    Certificate, Timed, count_eviction, count_failed_renewal, count_listing, count_request, count_timed, note_expiry,
    write_kubelets,
};
pub use page::{Kind, Page, labels};
pub use pod::{PodCounts, ProbeCounts};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::pod::{Event, EventKind, Phase, Verdict};
use crate::spec::ProbeKind;

/// Label values come from fixed sets, never from a pod, so the number of series is bounded.
type Labels<const N: usize> = [(&'static str, &'static str); N];
type Histograms = Family<Labels<1>, Histogram, fn() -> Histogram>;

struct Metrics {
    registry: Registry,
    pods: Family<[(&'static str, String); 1], Gauge>,
    problems: Gauge,
    runtime_up: Gauge,
    restarts: Counter,
    forced_kills: Counter,
    probe_results: Family<Labels<2>, Counter>,
    probe_durations: Histograms,
    start_durations: Histogram,
    stop_durations: Histogram,
    calls: Family<Labels<2>, Counter>,
    call_durations: Histograms,
    event_lag: Histogram,
}

/// From 1 ms to 16 s.
fn short() -> Histogram {
    Histogram::new(exponential_buckets(0.001, 4.0, 8))
}

/// From 125 ms to 256 s.
fn long() -> Histogram {
    Histogram::new(exponential_buckets(0.125, 2.0, 12))
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
        registry.register(name, help, metric.clone());
        metric
    }
    let family = || Histograms::new_with_constructor(short);
    let mut registry = Registry::with_prefix("podward");
    let r = &mut registry;
    Metrics {
        pods: add(r, "pods", "Pods by phase", Family::default()),
        problems: add(r, "problems", "What podward get shows as a problem", Gauge::default()),
        runtime_up: add(r, "runtime_up", "Whether containerd answers", Gauge::default()),
        restarts: add(r, "container_restarts", "Containers started again", Counter::default()),
        forced_kills: add(r, "forced_kills", "Containers ended by SIGKILL", Counter::default()),
        probe_results: add(r, "probe_results", "Scheduled probe tries by kind and result", Family::default()),
        probe_durations: add(r, "probe_duration_seconds", "Length of scheduled probe tries", family()),
        start_durations: add(r, "pod_start_duration_seconds", "From acceptance to first Ready", long()),
        stop_durations: add(r, "pod_stop_duration_seconds", "From the start of a stop to the last exit", long()),
        calls: add(r, "cri_calls", "Calls to containerd by method and result", Family::default()),
        call_durations: add(r, "cri_call_duration_seconds", "Length of calls to containerd", family()),
        event_lag: add(r, "event_lag_seconds", "From a container's exit to the news of it", short()),
        registry,
    }
});

pub fn count_call(method: &'static str, succeeded: bool, took: Duration) {
    count_timed(Timed::RuntimeOperation, method, succeeded, took);
    METRICS.calls.get_or_create(&[("method", method), ("result", if succeeded { "ok" } else { "error" })]).inc();
    METRICS.call_durations.get_or_create(&[("method", method)]).observe(took.as_secs_f64());
}

fn count_probe(kind: ProbeKind, verdict: Verdict, took: Duration) {
    let result = match verdict {
        Verdict::Passed | Verdict::Warning => "passed",
        Verdict::Failed => "failed",
        Verdict::Error => "error",
    };
    METRICS.probe_results.get_or_create(&[("probe", kind.name()), ("result", result)]).inc();
    METRICS.probe_durations.get_or_create(&[("probe", kind.name())]).observe(took.as_secs_f64());
}

pub fn count_event_lag(lag: Duration) {
    METRICS.event_lag.observe(lag.as_secs_f64());
}

pub fn count_event(event: &Event) {
    let seconds = event.elapsed_ms.map(|millis| Duration::from_millis(millis).as_secs_f64());
    match (event.event, seconds) {
        (EventKind::ContainerStarted, _) if event.restart_count > Some(0) => drop(METRICS.restarts.inc()),
        (EventKind::ContainerKilled, _) => drop(METRICS.forced_kills.inc()),
        (EventKind::PodReady, Some(seconds)) => METRICS.start_durations.observe(seconds),
        (EventKind::PodStopped, Some(seconds)) => METRICS.stop_durations.observe(seconds),
        _ => {}
    }
}

/// Prometheus' text format.
pub fn render(phases: &[Phase], problems: usize, runtime_up: bool) -> String {
    let gauge = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
    for phase in Phase::ALL {
        let count = phases.iter().filter(|&&other| other == phase).count();
        METRICS.pods.get_or_create(&[("phase", phase.to_string())]).set(gauge(count));
    }
    METRICS.problems.set(gauge(problems));
    METRICS.runtime_up.set(runtime_up.into());
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_client::encoding::text::encode_registry(&mut text, &METRICS.registry);
    // The crate writes OpenMetrics, where a counter's heading lacks the `_total` that Prometheus' format wants.
    let counters = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
    counters.fold(text.clone(), |text, name| text.replace(&format!(" {name} "), &format!(" {name}_total ")))
}
