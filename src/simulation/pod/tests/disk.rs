//! What waits for the record, and what must not.

use super::*;
use crate::pod::Durability::{Flushed, FlushedOnce, Written};

const JOB: &str = "restartPolicy: Never, containers: [{@a}]";

#[test]
fn a_pod_that_never_had_a_record_waits_for_one() {
    let mut run = simulate("containers: [{@a}]", &[]);
    run.model.disk = Response::FAIL;
    assert!(run.until(60.0).holds_nothing());
    assert_eq!(run.causes_of(EventKind::PodBlocked), ["the disk is full"]);
    assert!(run.why().contains("cannot prepare the pod: the disk is full"), "{}", run.why());
    run.model.disk = Response::PASS;
    run.give(Input::Retry);
    assert_eq!(run.until(61.0).times("start"), [60.0]);
}

#[test]
fn a_pod_that_waits_for_its_first_record_can_be_deleted() {
    let mut run = simulate("containers: [{@a}]", &[]);
    run.model.disk = Response::HANG;
    assert_eq!(run.delete().until(100.0).machine().stage(), Stage::Gone);
}

#[test]
fn a_pod_with_a_record_restarts_on_a_full_disk_even_after_a_crash() {
    let mut run = simulate("containers: [{@a}]", &[("a", exits(10.0, &[1]))]);
    run.until(5.0).model.disk = Response::FAIL;
    assert_eq!(run.crash().restart_agent().until(15.0).times("start"), [0.0, 10.0]);
    assert_eq!(run.count_calls(|call| *call == Call::Record(Written)), 1);
}

#[test]
fn a_sandbox_is_removed_only_after_a_flush_unless_a_pod_that_cannot_finish_is_deleted() {
    let mut run = simulate(JOB, &[("a", exits(1.0, &[0]))]);
    run.until(0.5).model.disk = takes(5.0);
    assert_eq!(run.until(5.5).model.sandboxes.len(), 1);
    assert!(run.until(6.0).holds_nothing());

    for (spec, is_flushed) in [(JOB, true), ("containers: [{@a}]", false)] {
        let mut run = simulate(spec, &[]);
        assert_eq!(run.until(1.0).delete().until(100.0).machine().stage(), Stage::Gone);
        assert_eq!(run.faults.calls.contains(&Call::Record(Flushed)), is_flushed);
    }
}

#[test]
fn only_a_pod_that_can_finish_waits_for_a_flush_before_it_starts() {
    for (spec, durability) in [(JOB, FlushedOnce), ("containers: [{@a}]", Written)] {
        assert_eq!(simulate(spec, &[]).until(1.0).count_calls(|call| *call == Call::Record(durability)), 1);
    }
}

#[test]
fn a_failed_flush_keeps_the_sandbox_only_of_a_pod_with_an_outcome() {
    let mut run = simulate(JOB, &[("a", exits(1.0, &[0]))]);
    run.until(0.5).model.disk = Response::FAIL;
    assert_eq!((run.until(60.0).model.sandboxes.len(), run.model.is_prepared), (1, false));
    assert_eq!(run.machine().stage(), Stage::Releasing);
    run.model.disk = Response::PASS;
    assert!(run.until(70.0).holds_nothing());

    let mut run = simulate("containers: [{@a}]", &[]);
    run.until(1.0).model.disk = Response::FAIL;
    assert_eq!(run.kill_pause().until(1.0).model.sandboxes.len(), 1);
    assert!(run.model.sandboxes[0].ready && run.events_of(EventKind::CleanupFailed).is_empty());
}

#[test]
fn a_flush_that_hangs_holds_up_no_restart_signal_or_other_removal() {
    let mut run = simulate("containers: [{@a}]", &[("a", exits(5.0, &[1]))]);
    run.until(1.0).model.disk = Response::HANG;
    run.kill_pause().until(90.0);
    assert_eq!(run.times("start"), [0.0, 1.0, 16.0, 41.0, 86.0]);
    assert_eq!((run.model.sandboxes.len(), run.model.containers.len()), (2, 2));
    assert_eq!(run.remove_manifest().until(90.0).times("SIGTERM"), [1.0, 90.0]);
    assert!(run.machine().stage() == Stage::Gone && run.holds_nothing());
}

#[test]
fn a_deleted_job_whose_record_cannot_be_flushed_loses_that_before_its_sandbox() {
    let mut run = simulate(JOB, &[]);
    run.until(1.0).model.disk = Response::FAIL;
    assert!(run.delete().until(100.0).machine().stage() == Stage::Gone && run.holds_nothing());
    let first = |is_it: fn(&Call) -> bool| run.faults.calls.iter().position(is_it).unwrap();
    assert!(first(|call| *call == Call::Purge) < first(|call| matches!(call, Call::RemoveSandbox { .. })));
}
