//! A pod that is evicted or preempted.

use super::*;
use crate::pod::{ConditionKind, Eviction, EvictionKind};

const SHOP: &str = "initContainers: [{@mesh, SIDECAR}], containers: [{@web}]";

fn evict(kind: EvictionKind, max_grace: Option<f64>) -> Input {
    Input::Evict(Eviction { kind, message: "the figures".into(), max_grace: max_grace.map(secs) })
}

#[test]
fn it_stops_in_order_through_a_crash_and_stays_failed_with_the_figures() {
    let mut run = simulate(SHOP, &[("web", lingers(3.0))]);
    run.until(100.0).give(evict(EvictionKind::Pressure, Some(10.0)));
    run.until(101.0).crash().restart_agent().until(500.0);
    assert_eq!(run.trace("SIG|web start"), "0 web start, 100 web SIGTERM, 103 mesh SIGTERM");
    let status = run.status();
    assert_eq!((status.phase, status.reason.as_deref()), (Phase::Failed, Some("Evicted")));
    assert!(status.holds(ConditionKind::DisruptionTarget) && run.machine().stage() == Stage::Released);
    assert_eq!(run.why(), "has failed: the figures.");
}

#[test]
fn it_has_the_shorter_of_its_own_grace_and_what_it_is_given_and_two_seconds_after_the_signal() {
    for (given, killed) in [(Some(0.0), 102.0), (Some(10.0), 110.0), (Some(45.0), 130.0), (None, 130.0)] {
        let mut run = simulate("containers: [{@app}]", &[("app", deaf())]);
        run.until(100.0).give(evict(EvictionKind::Preemption, given));
        assert_eq!(run.until(200.0).times("exit 137"), [killed]);
    }
}

#[test]
fn a_pod_that_is_ending_only_loses_time() {
    let mut run = simulate("containers: [{@app}]", &[("app", deaf())]);
    run.delete().give(evict(EvictionKind::Pressure, Some(5.0)));
    assert_eq!(run.until(200.0).times("exit 137"), [105.0]);
    assert!(run.events_of(EventKind::PodEvicted).is_empty());

    let mut run = simulate("restartPolicy: Never, containers: [{@app}]", &[("app", exits(1.0, &[0]))]);
    run.until(100.0).give(evict(EvictionKind::Pressure, Some(1.0)));
    assert_eq!(run.until(200.0).status().phase, Phase::Succeeded);
}

#[test]
fn being_over_its_own_limit_is_no_disruption() {
    let mut run = simulate(SHOP, &[]);
    run.until(100.0).give(evict(EvictionKind::StorageLimit, Some(1.0)));
    let status = run.until(200.0).status();
    assert!(status.reason.as_deref() == Some("Evicted") && !status.holds(ConditionKind::DisruptionTarget));
}
