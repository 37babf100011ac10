//! The start sequence, postStart and images.

use super::*;

#[test]
fn inits_run_in_turn_and_a_sidecar_gates_by_its_hook_and_startup_probe() {
    let spec = "initContainers: [{@i}, {@s, SIDECAR, lifecycle: {postStart: {EXEC}}, startupProbe: {EXEC, periodSeconds: 1, failureThreshold: 9}, \
                readinessProbe: {EXEC}}, {@j}], containers: [{@a}]";
    let probe = Rc::new(
        |kind, age| if kind == ProbeKind::Startup && age >= secs(4.0) { Response::PASS } else { Response::FAIL },
    );
    let sidecar = Script { post_start: takes(2.0), probe, ..Script::default() };
    let mut run = simulate(spec, &[("i", exits(1.0, &[0])), ("s", sidecar), ("j", exits(1.0, &[0]))]);
    assert_eq!(run.until(20.0).trace(" start,|i start|j start|a start"), "0 i start, 5 j start, 6 a start");
    assert_eq!(run.times("s probe startup")[0], 3.0);
    // The sidecar's readiness gates nothing, but counts toward the pod's.
    assert!(run.why().starts_with("is not Ready: the readiness probe of sidecar s fails"), "{}", run.why());
}

#[test]
fn an_apps_pull_and_post_start_hold_back_the_next_app_but_its_failure_does_not() {
    let spec = "containers: [{@a}, {@b, lifecycle: {postStart: {sleep: {seconds: 3}}}}, {name: c, image: 'gone:1'}, {@d}, {@e}]";
    let absent = |pull| Script { has_image: false, pull, ..Script::default() };
    let mut run = simulate(
        spec,
        &[
            ("a", absent(takes(2.0))),
            ("c", absent(Response::FAIL)),
            ("d", Script { can_start: false, ..Script::default() }),
        ],
    );
    assert_eq!(run.until(9.0).trace("start"), "2 a start, 2 b start, 5 e start");
}

#[test]
fn during_post_start_the_status_is_live_but_nothing_is_probed() {
    let spec = "containers: [{@a, lifecycle: {postStart: {EXEC}}, readinessProbe: {HTTP}}]";
    let mut run = simulate(spec, &[("a", Script { post_start: takes(20.0), ..Script::default() })]);
    let container = run.until(10.0).container("a");
    assert_eq!((run.state("a").as_str(), container.started, container.ready), ("running", false, false));
    assert!(run.status().pod_ip.is_some());
    assert!(run.why().contains("the postStart hook of container a has been running for 10s"));
    assert_eq!(run.until(21.0).times("probe"), [20.0]);
}

#[test]
fn a_failed_post_start_stops_the_container_with_its_pre_stop() {
    let spec = "restartPolicy: Never, containers: [{@a, lifecycle: {postStart: {EXEC}, preStop: {EXEC}}}]";
    let script = Script {
        post_start: Response::FAIL,
        pre_stop: takes(1.0),
        on_signal: Some((secs(0.0), 143)),
        ..Script::default()
    };
    let mut run = simulate(spec, &[("a", script)]);
    assert_eq!(run.until(9.0).trace("a preStop|SIG"), "0 a preStop, 1 a SIGTERM");
    assert_eq!(run.status().phase, Phase::Failed);
}

#[test]
fn a_hook_that_is_answered_with_an_error_is_a_warning_and_no_failure() {
    let script = Script { post_start: Response(Verdict::Warning, Duration::ZERO), ..Script::default() };
    let mut run = simulate("containers: [{@a, lifecycle: {postStart: {HTTP}}}]", &[("a", script)]);
    assert!(run.until(9.0).container("a").ready);
    assert_eq!(run.events_of(EventKind::HookWarning).len(), 1);
}

#[test]
fn a_delete_cancels_a_pull_and_a_post_start() {
    let mut pulling = simulate(
        "containers: [{@a}]",
        &[("a", Script { has_image: false, pull: Response::HANG, ..Script::default() })],
    );
    assert!(pulling.delete().until(100.0).machine().stage() == Stage::Gone);

    let script = Script { post_start: Response::HANG, ..deaf() };
    let mut hooked = simulate(
        "terminationGracePeriodSeconds: 5, containers: [{@a, lifecycle: {postStart: {EXEC}}}, {@b}]",
        &[("a", script)],
    );
    assert_eq!(hooked.delete().until(200.0).trace("SIG|b "), "100 a SIGTERM, 105 a SIGKILL");
}

#[test]
fn a_failing_pull_backs_off() {
    let mut run = simulate(
        "containers: [{@a}]",
        &[("a", Script { has_image: false, pull: Response::FAIL, ..Script::default() })],
    );
    assert_eq!(run.until(1.0).state("a"), "ErrImagePull");
    assert_eq!(run.until(5.0).state("a"), "ImagePullBackOff");
    assert_eq!(run.until(1000.0).times("pull"), [0.0, 10.0, 30.0, 70.0, 150.0, 310.0, 610.0, 910.0]);
    // An import is noticed long before the next pull.
    run.model.scripts[0].has_image = true;
    assert_eq!(run.until(1005.0).state("a"), "running");
}

#[test]
fn the_pull_policy_applies_at_every_start() {
    let pulls = |policy: &str, has_image| {
        let mut run = simulate(
            &format!("containers: [{{@a, imagePullPolicy: {policy}}}]"),
            &[("a", Script { has_image, ..exits(1.0, &[1]) })],
        );
        (run.until(5.0).times("pull").len(), run.state("a"))
    };
    assert_eq!(pulls("Always", true), (2, "CrashLoopBackOff".into()));
    assert_eq!(pulls("IfNotPresent", true), (0, "CrashLoopBackOff".into()));
    assert_eq!(pulls("Never", false), (0, "ErrImageNeverPull".into()));
}

#[test]
fn a_sidecar_that_dies_after_its_turn_does_not_hold_up_the_sequence() {
    let spec = "restartPolicy: Never, initContainers: [{@s, SIDECAR}, {@i}], containers: [{@a}]";
    let mut run = simulate(spec, &[("s", exits(1.0, &[1])), ("i", exits(5.0, &[0]))]);
    assert_eq!(run.until(12.5).trace("start"), "0 s start, 0 i start, 1 s start, 5 a start, 12 s start");
}
