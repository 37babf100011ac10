//! Crashes, outages and power cuts, one at a time. The simulation mixes them.

use super::*;

const DRAINING: &str = "terminationGracePeriodSeconds: 30, initContainers: [{@s, SIDECAR, lifecycle: {preStop: {EXEC}}}], \
                        containers: [{@a, lifecycle: {preStop: {EXEC}}}]";

#[test]
fn verdicts_and_back_off_outlive_the_agent() {
    let spec = "containers: [{@a, startupProbe: {EXEC}, readinessProbe: {EXEC}}, {@b}]";
    let mut run = simulate(spec, &[("b", exits(1.0, &[1]))]);
    let before = run.until(15.0).status();
    assert_eq!(run.crash().until(20.0).restart_agent().status(), before);
    assert_eq!(
        run.until(80.0).trace("start"),
        "0 a start, 0 a probe startup Passed, 0 b start, 1 b start, 12 b start, 33 b start, 74 b start"
    );
}

#[test]
fn a_stop_keeps_its_deadline_and_repeats_only_the_hook_that_was_cut_off() {
    let mut run = simulate(DRAINING, &[("s", Script { pre_stop: takes(8.0), ..Script::default() }), ("a", deaf())]);
    run.until(100.0).remove_manifest().until(105.0).crash().until(110.0).restart_agent();
    assert_eq!(
        run.until(200.0).trace("s preStop|a preStop|SIG"),
        "100 a preStop, 100 s preStop, 100 a SIGTERM, 110 s preStop, 130 a SIGKILL, 130 s SIGTERM"
    );
}

#[test]
fn a_deadline_that_passed_during_an_outage_skips_no_hook_and_no_signal() {
    let mut run = simulate(DRAINING, &[("a", Script { pre_stop: takes(0.5), ..Script::default() })]);
    run.until(100.0).remove_manifest().until(100.2).stop_containerd().until(150.0).start_containerd();
    assert_eq!(
        run.until(200.0).trace("a preStop|SIG"),
        "100 a preStop, 150 a preStop, 150.5 a SIGTERM, 150.5 s SIGTERM"
    );
}

#[test]
fn a_manifest_removed_during_an_outage_gets_a_full_stop() {
    for lose_agent in [true, false] {
        let mut run = simulate(DRAINING, &[("a", lingers(25.0))]);
        if lose_agent { run.until(50.0).crash() } else { run.until(50.0).stop_containerd() }
            .remove_manifest()
            .until(100.0);
        if lose_agent {
            run.restart_agent()
        } else {
            run.start_containerd()
        };
        assert_eq!(run.until(200.0).trace("a preStop|SIG"), "100 a preStop, 100 a SIGTERM, 125 s SIGTERM");
    }
}

/// The start goes through after the agent's successor has listed the pod.
#[test]
fn a_start_that_outlives_its_agent_still_gets_its_signal() {
    let mut run = simulate("containers: [{@a}]", &[]);
    while !matches!(run.faults.calls.last(), Some(Call::Start { .. })) {
        assert!(run.advance(Duration::ZERO));
    }
    run.agenda.clear();
    run.crash().remove_manifest().restart_agent().until(0.5);
    let id = run.model.containers[0].seen.id.clone();
    run.start(&id, true).unwrap();
    assert_eq!((run.until(9.0).times("SIGTERM").len(), run.times("SIGKILL").len()), (1, 0));
    assert_eq!(run.machine().stage(), Stage::Gone);
}

#[test]
fn a_finished_init_or_app_does_not_run_again_though_its_container_was_pruned() {
    let spec = "restartPolicy: OnFailure, initContainers: [{@i}], containers: [{@a}, {@b}]";
    let mut run = simulate(spec, &[("i", exits(1.0, &[0])), ("a", exits(1.0, &[0]))]);
    run.until(10.0).crash().prune().restart_agent();
    assert_eq!(run.until(99.0).trace("start"), "0 i start, 1 a start, 1 b start");
}

#[test]
fn a_late_event_brings_the_lost_exit_code_and_without_one_the_exit_is_a_failure() {
    for (is_resent, starts, state) in [(true, vec![0.0], "Completed 0"), (false, vec![0.0, 26.0], "running")] {
        let mut run = simulate("restartPolicy: OnFailure, containers: [{@a}]", &[("a", exits(15.0, &[0]))]);
        let id = run.until(10.0).running_id(0).unwrap();
        assert_eq!(run.stop_containerd().until(20.0).start_containerd().until(24.0).state("a"), "Unknown 255");
        if is_resent {
            run.give(Input::Exited { id, code: 0, at: run.now().wall });
        }
        assert_eq!((run.until(30.0).times("start"), run.state("a").as_str()), (starts, state));
    }
}

#[test]
fn after_a_power_cut_every_init_runs_again_in_a_new_sandbox() {
    for keeps_latest_record in [true, false] {
        let spec = "initContainers: [{@i}, {@s, SIDECAR}, {@j}], containers: [{@a}]";
        let mut run = simulate(spec, &[("i", exits(1.0, &[0])), ("j", exits(1.0, &[0]))]);
        run.until(50.0).cut_power(keeps_latest_record).model.journal.clear();
        assert_eq!(
            run.until(100.0).restart_agent().until(200.0).trace("start"),
            "100 i start, 101 s start, 101 j start, 102 a start"
        );
        assert_eq!((run.model.sandboxes.len(), run.container("a").restart_count), (1, 1));
    }
}

#[test]
fn the_active_deadline_counts_the_time_that_the_power_was_off() {
    let mut run = simulate("activeDeadlineSeconds: 120, containers: [{@a}]", &[]);
    run.until(50.0).cut_power(true).until(100.0).restart_agent();
    assert_eq!(run.until(200.0).trace("SIG"), "120 a SIGTERM");
}

#[test]
fn a_wall_clock_that_jumps_moves_no_deadline() {
    for jump in [-86_400, 86_400] {
        let spec = "activeDeadlineSeconds: 50, terminationGracePeriodSeconds: 10, containers: [{@a}, {@b}]";
        let mut run = simulate(spec, &[("a", deaf()), ("b", exits(1.0, &[1]))]);
        run.until(5.0)
            .set_wall_clock(jump)
            .crash()
            .restart_agent()
            .until(55.0)
            .set_wall_clock(jump)
            .crash()
            .restart_agent();
        assert_eq!(
            run.until(99.0).trace("b start|SIG"),
            "0 b start, 1 b start, 12 b start, 33 b start, 50 a SIGTERM, 60 a SIGKILL"
        );
    }
}
