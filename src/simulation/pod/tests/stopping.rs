//! Termination. Each pod is deleted at 100 s.

use super::*;
use crate::spec::Signal;

const HOOK: &str = "lifecycle: {preStop: {EXEC}}";

fn hooked(seconds: f64, script: Script) -> Script {
    Script { pre_stop: takes(seconds), ..script }
}

/// Sidecars `s1` and `s2` and apps `a` and `b`, each with these fields.
fn four(grace: u32, fields: &str) -> String {
    format!(
        "terminationGracePeriodSeconds: {grace}, initContainers: [{{@s1, SIDECAR, {fields}}}, {{@s2, SIDECAR, {fields}}}], \
         containers: [{{@a, {fields}}}, {{@b, {fields}}}]"
    )
}

#[test]
fn hooks_begin_together_and_signals_wait_their_turn() {
    let scripts = [
        ("s1", hooked(9.0, lingers(1.0))),
        ("s2", hooked(0.5, lingers(1.0))),
        ("a", hooked(2.0, lingers(3.0))),
        ("b", hooked(1.0, lingers(1.0))),
    ];
    let mut run = simulate(&four(30, HOOK), &scripts);
    run.delete().until(200.0);
    assert_eq!(run.lines().filter(|(at, line)| *at == 100.0 && line.ends_with(" preStop")).count(), 4);
    assert_eq!(run.trace("SIG"), "101 b SIGTERM, 102 a SIGTERM, 105 s2 SIGTERM, 109 s1 SIGTERM");
    assert!(run.machine().stage() == Stage::Gone && run.holds_nothing());
}

#[test]
fn when_the_grace_runs_out_apps_are_killed_and_sidecars_get_two_seconds() {
    let scripts = [("s1", hooked(0.5, deaf())), ("s2", hooked(0.5, deaf())), ("a", hooked(1.5, deaf()))];
    let mut run = simulate(&four(6, HOOK), &scripts);
    assert_eq!(
        run.delete().until(200.0).trace("SIG"),
        "100 b SIGTERM, 101.5 a SIGTERM, 106 a SIGKILL, 106 s2 SIGTERM, 106 s1 SIGTERM, 108 s2 SIGKILL, 108 s1 SIGKILL"
    );
}

#[test]
fn a_hook_that_overruns_is_abandoned_and_the_signal_still_has_two_seconds() {
    let mut run = simulate(
        &format!("terminationGracePeriodSeconds: 3, containers: [{{@a, {HOOK}}}]"),
        &[("a", hooked(10.0, deaf()))],
    );
    assert_eq!(run.delete().until(200.0).trace("SIG"), "103 a SIGTERM, 105 a SIGKILL");
    assert_eq!(run.events_of(EventKind::HookAbandoned)[0].cause.as_deref(), Some("it used up the grace period"));
}

#[test]
fn a_delete_with_no_grace_has_one_second() {
    let mut run = simulate(&four(0, HOOK), &[("a", deaf())]);
    assert_eq!(
        run.delete().until(200.0).trace("a preStop|a SIG|s1 SIG"),
        "100 a preStop, 100 a SIGTERM, 101 s1 SIGTERM, 102 a SIGKILL"
    );
}

#[test]
fn a_second_delete_shortens_the_grace_and_never_lengthens_it() {
    let mut run = simulate("terminationGracePeriodSeconds: 14, containers: [{@a}]", &[("a", deaf())]);
    run.delete().until(101.0).give(Input::Delete(Grace::Seconds(60)));
    run.until(102.25).give(Input::Delete(Grace::Seconds(2)));
    assert_eq!(run.until(200.0).trace("SIG"), "100 a SIGTERM, 104.25 a SIGKILL");
}

#[test]
fn a_forced_delete_kills_at_once() {
    let mut run = simulate(&four(30, HOOK), &[("a", hooked(20.0, deaf()))]);
    run.delete().until(101.0).give(Input::Delete(Grace::Kill));
    assert_eq!(run.until(200.0).trace("KILL"), "101 a SIGKILL, 101 s2 SIGKILL, 101 s1 SIGKILL");
}

#[test]
fn a_finished_pod_stops_its_sidecars_in_order_whatever_their_codes() {
    let spec = format!("restartPolicy: Never, {}", four(5, HOOK));
    let mut run =
        simulate(&spec, &[("s2", lingers(1.0)), ("s1", deaf()), ("a", exits(10.0, &[0])), ("b", exits(20.0, &[0]))]);
    assert_eq!(run.until(24.0).status().phase, Phase::Running);
    assert_eq!(run.until(99.0).trace("SIG|a preStop|b preStop"), "20 s2 SIGTERM, 21 s1 SIGTERM, 25 s1 SIGKILL");
    assert_eq!((run.status().phase, run.state("s1").as_str()), (Phase::Succeeded, "Error 137"));
    assert!(run.holds_nothing() && run.machine().stage() != Stage::Gone);
}

#[test]
fn a_completion_with_no_grace_skips_hooks_and_order() {
    let spec = format!("restartPolicy: Never, {}", four(0, HOOK));
    let mut run = simulate(&spec, &[("s2", deaf()), ("a", exits(1.0, &[0])), ("b", exits(1.0, &[0]))]);
    assert_eq!(run.until(9.0).trace("SIG|preStop"), "1 s2 SIGTERM, 1 s1 SIGTERM, 3 s2 SIGKILL");
}

#[test]
fn a_pre_stop_ends_with_its_container() {
    let spec = "initContainers: [{@s, SIDECAR}], containers: [{@a, lifecycle: {preStop: {sleep: {seconds: 20}}}}]";
    let mut run = simulate(spec, &[("a", exits(103.0, &[0]))]);
    assert_eq!(run.delete().until(103.0).trace("SIG"), "103 s SIGTERM");
    assert!(run.machine().stage() == Stage::Gone);
}

#[test]
fn sidecars_wait_for_a_running_init_and_past_a_dead_sidecar() {
    let mut run = simulate("initContainers: [{@s, SIDECAR}, {@i}], containers: [{@a}]", &[("i", lingers(4.0))]);
    assert_eq!(run.delete().until(200.0).trace("SIG|a start"), "100 i SIGTERM, 104 s SIGTERM");

    let spec = "initContainers: [{@s1, SIDECAR}, {@dead, SIDECAR}, {@s3, SIDECAR}], containers: [{@a}]";
    let mut run = simulate(spec, &[("dead", exits(1.0, &[1])), ("s3", lingers(4.0))]);
    assert_eq!(run.delete().until(200.0).trace("SIG"), "100 a SIGTERM, 100 s3 SIGTERM, 104 s1 SIGTERM");
}

#[test]
fn a_sidecar_that_dies_while_an_app_drains_is_restarted_until_its_turn() {
    let exits = [Some((secs(101.0), 1)), Some((secs(1.0), 1)), None].into();
    let mut run = simulate(
        "initContainers: [{@s, SIDECAR}], containers: [{@a}]",
        &[("s", Script { exits, ..Script::default() }), ("a", lingers(20.0))],
    );
    assert_eq!(run.delete().until(200.0).trace("s start|s SIG"), "0 s start, 101 s start, 112 s start, 120 s SIGTERM");
}

#[test]
fn the_status_is_live_during_a_stop() {
    let mut run = simulate(&four(30, ""), &[("a", lingers(10.0))]);
    run.delete().until(105.0);
    assert_eq!(["s1", "a", "b"].map(|name| run.state(name)), ["running", "running", "Completed 0"]);
    assert_eq!(
        run.why(),
        "is not gone yet: the pod was deleted, and container a has not exited in the 5s since SIGTERM; it is killed in 25s."
    );
}

#[test]
fn the_stop_signal_is_the_specs_then_the_images_then_sigterm() {
    let of_image = Script { image_signal: "SIGQUIT".parse::<Signal>().ok(), ..Script::default() };
    let mut run = simulate(
        "containers: [{@a, lifecycle: {stopSignal: SIGUSR1}}, {@b}, {@c}]",
        &[("a", of_image.clone()), ("b", of_image)],
    );
    assert_eq!(run.delete().until(200.0).trace("SIG"), "100 a SIGUSR1, 100 b SIGQUIT, 100 c SIGTERM");
}
