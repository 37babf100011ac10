//! The figures of a Node that Prometheus scrapes.

use crate::agent::{cpu_seconds, resident_bytes};
use crate::cluster::{join, leave, start_crowd, with_plane};
use crate::figures::{Figure, Results};
use crate::harness::*;
use crate::options::{Contender, Options};

const INTERVAL: u64 = 15;

pub fn node(contender: Contender, options: &Options, results: &mut Results) {
    with_plane(|plane| {
        let (mut turn, size) = (join(plane, contender), options.pods.get());
        start_crowd(&plane.kube, size);
        let prometheus = Prometheus::start(plane, INTERVAL);
        let pods_with = |series| prometheus.value(&format!(r#"count(count by (pod) ({series}pod=~"crowd-.*"}}))"#));
        let has_all = || {
            let series =
                [r#"container_cpu_usage_seconds_total{container="app","#, "container_network_receive_bytes_total{"];
            prometheus.has_scraped_every_page() && series.map(pods_with) == [Some(size as f64); 2]
        };
        wait_until("every pod's series", || has_all() || (let_pass(1.0), false).1);

        // Each slice holds one scrape of each page. Memory is sampled throughout, so in the midst of scrapes too.
        let slices = (2 * options.window.get() as u64).div_ceil(INTERVAL);
        for _ in 0..slices {
            let (began, used) = (now(), cpu_seconds(turn.agent()));
            while now() - began < INTERVAL as f64 {
                let_pass(0.1);
                results.add(Figure::ScrapedMemory, contender, [resident_bytes(turn.agent())]);
            }
            results.add(Figure::ScrapedCpu, contender, [(cpu_seconds(turn.agent()) - used) / (now() - began)]);
        }
        let window = slices * INTERVAL;
        assert!(has_all(), "series have gone");
        assert_eq!(prometheus.value(&format!("min(min_over_time(up[{window}s]))")), Some(1.0), "a scrape has failed");
        let samples = prometheus.value("sum(scrape_samples_scraped)").unwrap_or_default();
        results.notes.push(format!("In each round of scrapes, {contender} served {samples} samples."));
        drop(prometheus);
        leave(&plane.kube, turn);
    });
}
