//! What is counted under the kubelet's names. The buckets are the kubelet's, so that a query can add up Nodes of both.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use http::{Method, StatusCode};

use super::page::{Histogram, Kind, Page, labels};
use crate::pod::Wall;

#[derive(Clone, Copy, PartialEq)]
pub enum Timed {
    PodStart,
    PodWorker,
    RuntimeOperation,
    Cgroup,
    Listing,
    ListingGap,
    Request,
}

const POD_STARTS: &[f64] = &[
    0.5, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0, 20.0, 30.0, 45.0, 60.0, 120.0, 180.0, 240.0, 300.0, 360.0, 480.0,
    600.0, 900.0, 1200.0, 1800.0, 2700.0, 3600.0,
];
#[rustfmt::skip]
const OPERATIONS: &[f64] = &[
    0.005, 0.0125, 0.03125, 0.078125, 0.1953125, 0.48828125, 1.220703125, 3.0517578125, 7.62939453125, 19.073486328125,
    47.6837158203125, 119.20928955078125, 298.0232238769531, 745.0580596923828,
];

const REQUESTS: &[f64] = &[0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0];

const TIMED: [(Timed, &str, &str); 7] = [
    (Timed::PodStart, "kubelet_pod_start_duration_seconds", "From a pod's acceptance to the phase Running"),
    (Timed::PodWorker, "kubelet_pod_worker_duration_seconds", "From a pod's acceptance to its first container's start"),
    (Timed::RuntimeOperation, "kubelet_runtime_operations_duration_seconds", "Length of calls to containerd"),
    (Timed::Cgroup, "kubelet_cgroup_manager_duration_seconds", "Time to make or remove a pod's cgroup"),
    (Timed::Listing, "kubelet_pleg_relist_duration_seconds", "Length of listings of the runtime"),
    (Timed::ListingGap, "kubelet_pleg_relist_interval_seconds", "Time between listings of the runtime"),
    (Timed::Request, "rest_client_request_duration_seconds", "Time until the API server begins to answer"),
];

#[derive(Clone, Copy)]
pub enum Certificate {
    Client,
    Server,
}

/// The names of each one's time to live and of its failed renewals.
const CERTIFICATES: [[&str; 2]; 2] = [
    ["kubelet_certificate_manager_client_ttl_seconds", "kubelet_certificate_manager_client_expiration_renew_errors"],
    ["kubelet_certificate_manager_server_ttl_seconds", "kubelet_server_expiration_renew_errors"],
];

struct Series {
    timed: Timed,
    /// Empty if there is only one.
    operation: &'static str,
    durations: Histogram,
    errors: u64,
}

struct Counts {
    series: Vec<Series>,
    /// By method and answer.
    requests: Vec<(&'static str, Option<StatusCode>, u64)>,
    /// By signal.
    evictions: BTreeMap<&'static str, u64>,
    last_listing: Option<Instant>,
    expiries: [Option<Wall>; 2],
    renewal_errors: [u64; 2],
}

fn counts() -> MutexGuard<'static, Counts> {
    static COUNTS: Mutex<Counts> = Mutex::new(Counts {
        series: Vec::new(),
        requests: Vec::new(),
        evictions: BTreeMap::new(),
        last_listing: None,
        expiries: [None; 2],
        renewal_errors: [0; 2],
    });
    COUNTS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn count_timed(timed: Timed, operation: &'static str, succeeded: bool, took: Duration) {
    let all = &mut counts().series;
    let position = all.iter().position(|it| it.timed == timed && it.operation == operation).unwrap_or_else(|| {
        let bounds = match timed {
            Timed::PodStart => POD_STARTS,
            Timed::RuntimeOperation => OPERATIONS,
            Timed::Request => REQUESTS,
            _ => Histogram::USUAL,
        };
        all.push(Series { timed, operation, durations: Histogram::new(bounds), errors: 0 });
        all.len() - 1
    });
    all[position].durations.observe(took);
    all[position].errors += u64::from(!succeeded);
}

pub fn count_listing(began: Instant) {
    count_timed(Timed::Listing, "", true, began.elapsed());
    let last = counts().last_listing.replace(began);
    last.inspect(|&last| count_timed(Timed::ListingGap, "", true, began.saturating_duration_since(last)));
}

pub fn count_request(method: &Method, status: Option<StatusCode>, took: Duration) {
    let method = ["GET", "POST", "PUT", "PATCH", "DELETE"].into_iter().find(|name| method == name).unwrap_or("other");
    count_timed(Timed::Request, method, true, took);
    let all = &mut counts().requests;
    match all.iter_mut().find(|it| (it.0, it.1) == (method, status)) {
        Some((.., count)) => *count += 1,
        None => all.push((method, status, 1)),
    }
}

pub fn count_eviction(signal: &'static str) {
    *counts().evictions.entry(signal).or_default() += 1;
}

pub fn note_expiry(certificate: Certificate, until: Wall) {
    counts().expiries[certificate as usize] = Some(until);
}

pub fn count_failed_renewal(certificate: Certificate) {
    counts().renewal_errors[certificate as usize] += 1;
}

/// The kubelet calls `RunPodSandbox` `run_podsandbox`.
fn operation_label(operation: &str) -> String {
    let mut name = String::new();
    for c in operation.replace("PodSandbox", "Podsandbox").chars() {
        name.extend((c.is_ascii_uppercase() && !name.is_empty()).then_some('_'));
        name.push(c.to_ascii_lowercase());
    }
    if name.is_empty() { name } else { labels(&[("operation_type", &name)]) }
}

pub fn write_kubelets(page: &mut Page, now: Wall) {
    let counts = counts();
    let of = |timed| counts.series.iter().filter(move |it| it.timed == timed);
    for (timed, name, help) in TIMED {
        page.family(name, Kind::Histogram, help);
        let label = |name| if timed == Timed::Request { labels(&[("verb", name)]) } else { operation_label(name) };
        of(timed).for_each(|it| page.histogram(&label(it.operation), &it.durations));
    }
    page.family("rest_client_requests_total", Kind::Counter, "Requests to the API server");
    for (method, status, count) in &counts.requests {
        let code = status.as_ref().map_or("<error>", StatusCode::as_str);
        page.sample(&[&labels(&[("code", code), ("method", method)])], *count as f64);
    }
    page.family("kubelet_runtime_operations_total", Kind::Counter, "Calls to containerd");
    of(Timed::RuntimeOperation)
        .for_each(|it| page.sample(&[&operation_label(it.operation)], it.durations.count() as f64));
    page.family("kubelet_runtime_operations_errors_total", Kind::Counter, "Calls to containerd that failed");
    of(Timed::RuntimeOperation).for_each(|it| page.sample(&[&operation_label(it.operation)], it.errors as f64));
    page.family("kubelet_evictions", Kind::Untyped, "Pods that were evicted under pressure");
    for (signal, count) in &counts.evictions {
        page.sample(&[&labels(&[("eviction_signal", signal)])], *count as f64);
    }
    for (position, [ttl, errors]) in CERTIFICATES.into_iter().enumerate() {
        if let Some(until) = counts.expiries[position] {
            let seconds = (until.0 - now.0) / 1000;
            page.family(ttl, Kind::Gauge, "Time until the certificate expires").sample(&[], seconds as f64);
        }
        page.family(errors, Kind::Untyped, "Failed requests for a certificate");
        page.sample(&[], counts.renewal_errors[position] as f64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_have_the_kubelets_names() {
        let names = ["RunPodSandbox", "PodSandboxStatus", "ImageFsInfo", "create"].map(operation_label);
        let expected = ["run_podsandbox", "podsandbox_status", "image_fs_info", "create"];
        assert_eq!(names, expected.map(|name| format!("operation_type=\"{name}\"")));
    }
}
