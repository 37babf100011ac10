//! What calls carry to the edges, and what the machine makes of their observations.

use super::*;
use crate::pod::ExitReason;

#[test]
fn a_sandbox_that_died_is_stopped_and_removed_as_such() {
    let mut run = simulate("containers: [{@a}]", &[]);
    run.until(1.0).kill_pause().delete().until(200.0);
    let flags = run.faults.calls.iter().filter_map(|call| match call {
        Call::StopSandbox { has_died, .. } => Some(("has died", *has_died)),
        Call::RemoveSandbox { stopped_cleanly, .. } => Some(("clean", *stopped_cleanly)),
        _ => None,
    });
    assert_eq!(flags.collect::<Vec<_>>(), [("has died", true), ("clean", false), ("has died", false), ("clean", true)]);
}

#[test]
fn preparing_again_under_a_sandbox_says_so() {
    let mut run = simulate("containers: [{@a}]", &[("a", exits(10.0, &[1]))]);
    run.until(5.0).crash().restart_agent().until(15.0);
    run.faults.calls.retain(|call| matches!(call, Call::Prepare { .. }));
    assert_eq!(run.faults.calls, [false, true].map(|is_running| Call::Prepare { is_running }));
}

#[test]
fn hooks_and_probes_carry_the_pods_address() {
    let mut run = simulate("containers: [{@a, lifecycle: {postStart: {HTTP}}, readinessProbe: {HTTP}}]", &[]);
    let ip = run.until(1.0).status().pod_ip;
    let has_it =
        |call: &Call| matches!(call, Call::Hook { address, .. } | Call::Probe { address, .. } if *address == ip);
    assert_eq!((ip.is_some(), run.count_calls(has_it)), (true, 2));
}

#[test]
fn the_kernels_log_is_asked_after_an_exit_with_137_and_only_then() {
    const JOB: &str = "restartPolicy: Never, containers: [{@a}]";
    let mut run = simulate(JOB, &[]);
    assert_eq!(run.until(1.0).oom_kill(0).until(9.0).state("a"), "OOMKilled 137");
    assert_eq!(run.events_of(EventKind::OomKilled).len(), 1);
    for (code, asked) in [(137, 1), (1, 0)] {
        let mut run = simulate(JOB, &[("a", exits(1.0, &[code]))]);
        assert_eq!(run.until(9.0).state("a"), format!("Error {code}"));
        assert_eq!(run.count_calls(|call| matches!(call, Call::FindOomKill(_))), asked);
    }
}

#[test]
fn a_probe_that_fails_while_the_runtime_stalls_starts_the_count_afresh() {
    let mut run = simulate("containers: [{@a, livenessProbe: {HTTP}}]", &[("a", answers(|_| Response::FAIL))]);
    run.until(25.0).model.is_stalled = true;
    run.until(45.0).model.is_stalled = false;
    assert_eq!(run.until(75.0).times("SIGTERM"), [70.0]);
    assert_eq!(run.causes_of(EventKind::ProbeError), ["containerd was not answering, which can block a container"]);
}

#[test]
fn the_ids_are_those_of_the_sandbox_and_of_each_live_and_last_instance() {
    let mut run = simulate("containers: [{@a}]", &[("a", exits(1.0, &[1]))]);
    let ids: Vec<_> = run.until(1.5).machine().ids().map(Id::to_string).collect();
    assert_eq!(ids, ["1", "3", "2"]);
}

#[test]
fn exit_reasons_are_stored_as_the_runtime_words_them() {
    for text in ["Completed", "Error", "OOMKilled", "StartError", "Unknown", "ContainerStatusUnknown", "Novel"] {
        let reason: ExitReason = serde_json::from_value(text.into()).unwrap();
        assert_eq!(matches!(reason, ExitReason::Other(_)), text == "Novel");
        assert_eq!(serde_json::to_value(reason).unwrap(), text);
    }
}
