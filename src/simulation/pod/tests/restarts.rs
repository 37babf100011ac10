//! Restart policies, back-off, a lost sandbox, and restarts on request.

use super::*;

#[test]
fn back_off_doubles_on_time_and_shows_at_once() {
    let mut run = simulate("containers: [{@a}]", &[("a", exits(1.0, &[1]))]);
    let container = run.until(2.0).container("a");
    let message = "back-off 10s restarting failed container=a pod=p_default(uid)";
    assert_eq!(
        container.state,
        ContainerPhase::Waiting { reason: "CrashLoopBackOff".into(), message: Some(message.into()) }
    );
    assert_eq!((container.restart_count, container.last_state.terminated.unwrap().exit_code), (1, 1));
    assert_eq!(run.until(1000.0).times("start"), [0.0, 1.0, 12.0, 33.0, 74.0, 155.0, 316.0, 617.0, 918.0]);
    assert_eq!(run.model.containers.len(), 1, "one dead instance is kept");
}

#[test]
fn back_off_has_a_configurable_cap_and_ends_after_ten_steady_minutes() {
    let settings = Settings { max_restart_delay: secs(3.0), ..Settings::default() };
    let mut capped = simulate_with(settings, "containers: [{@a}]", &[("a", exits(1.0, &[0]))]);
    assert_eq!(capped.until(10.0).times("start"), [0.0, 1.0, 5.0, 9.0]);

    let exits = [1.0, 1.0, 601.0, 1.0, 99.0].map(|after| Some((secs(after), 1))).into();
    let mut steady = simulate("containers: [{@a}]", &[("a", Script { exits, ..Script::default() })]);
    assert_eq!(steady.until(700.0).times("start"), [0.0, 1.0, 12.0, 613.0, 624.0]);
}

#[test]
fn a_containers_own_policy_and_rules_beat_the_pods() {
    let spec = "restartPolicy: Always, containers: [{@never, restartPolicy: Never}, {@failing, restartPolicy: OnFailure}, \
                {@in, restartPolicy: Never, restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [42]}}]}, \
                {@out, restartPolicy: Never, restartPolicyRules: [{action: Restart, exitCodes: {operator: NotIn, values: [0, 7]}}]}]";
    let scripts = [
        ("never", exits(1.0, &[1])),
        ("failing", exits(1.0, &[1, 0])),
        ("in", exits(1.0, &[42, 42, 1])),
        ("out", exits(1.0, &[3, 7])),
    ];
    let mut run = simulate(spec, &scripts);
    assert_eq!(run.until(5.0).status().phase, Phase::Running);
    assert_eq!(run.until(99.0).status().phase, Phase::Failed);
    assert_eq!(scripts.map(|(name, _)| run.container(name).restart_count), [0, 1, 2, 1]);
    assert_eq!(run.times("in start"), [0.0, 1.0, 12.0]);
}

#[test]
fn a_failed_init_is_retried_while_the_pod_stays_pending() {
    let mut run = simulate("initContainers: [{@i}], containers: [{@a}]", &[("i", exits(1.0, &[1, 1, 0]))]);
    assert_eq!((run.until(5.0).status().phase, run.state("i").as_str()), (Phase::Pending, "CrashLoopBackOff"));
    assert_eq!(run.until(99.0).trace("start"), "0 i start, 1 i start, 12 i start, 13 a start");
}

#[test]
fn a_dead_sandbox_is_replaced_after_an_ordered_stop_and_the_inits_run_again() {
    let spec = "restartPolicy: OnFailure, initContainers: [{@i}, {@s, SIDECAR}], containers: [{@a}, {@done}]";
    let mut run = simulate(spec, &[("i", exits(1.0, &[0])), ("a", lingers(2.0)), ("done", exits(1.0, &[0]))]);
    let first = run.until(100.0).status().pod_ip;
    run.model.journal.clear();
    assert_eq!(run.kill_pause().until(102.5).status().phase, Phase::Pending);
    assert_eq!(
        run.until(200.0).trace("SIG|start"),
        "100 a SIGTERM, 102 s SIGTERM, 102 i start, 103 s start, 103 a start"
    );
    assert!(run.status().pod_ip.is_some_and(|second| Some(second) != first));
    assert_eq!((run.model.sandboxes.len(), run.container("i").restart_count), (1, 1));
}

#[test]
fn under_never_a_dead_sandbox_ends_the_pod_by_its_exit_codes() {
    for (code, phase) in [(0, Phase::Succeeded), (143, Phase::Failed)] {
        let mut run = simulate(
            "restartPolicy: Never, containers: [{@a}]",
            &[("a", Script { on_signal: Some((secs(1.0), code)), ..Script::default() })],
        );
        assert_eq!(run.until(9.0).kill_pause().until(99.0).status().phase, phase);
        assert!(run.holds_nothing() && run.times("start").len() == 1);
    }
}

#[test]
fn a_restart_on_request_keeps_the_sandbox_and_the_order_and_needs_no_back_off() {
    let spec = "restartPolicy: Never, initContainers: [{@i}, {@s, SIDECAR}], containers: [{@a}, {@b}]";
    let mut run = simulate(spec, &[("i", exits(1.0, &[0])), ("a", lingers(1.0))]);
    let address = run.until(10.0).status().pod_ip;
    run.model.journal.clear();
    for (time, container) in [(10.0, Some(2)), (12.0, Some(2)), (20.0, None)] {
        run.until(time).give(Input::Restart(container));
    }
    assert_eq!(
        run.until(99.0).trace("SIG|start"),
        "10 a SIGTERM, 11 a start, 12 a SIGTERM, 13 a start, 20 a SIGTERM, 20 b SIGTERM, 21 s SIGTERM, 21 s start, 21 a start, 21 b start"
    );
    assert_eq!(run.status().pod_ip, address);
    assert!(run.machine().restart_refusal(Some(0)).is_some());
}

#[test]
fn an_oom_kill_is_the_reason_once_however_early_or_late_it_is_heard_of() {
    for steps_after_start in 0..20 {
        let mut run = simulate("restartPolicy: Never, containers: [{@a}]", &[("a", exits(0.0, &[137]))]);
        while run.journal().is_empty() {
            assert!(run.advance(secs(1.0)));
        }
        let id = run.model.containers[0].seen.id.clone();
        for _ in 0..steps_after_start {
            run.advance(secs(1.0));
        }
        for _ in ["containerd", "the kernel"] {
            run.give(Input::OutOfMemory { id: id.clone() });
        }
        let outcome = (run.until(10.0).state("a"), run.events_of(EventKind::OomKilled).len());
        assert_eq!(outcome, ("OOMKilled 137".into(), 1), "after {steps_after_start} steps");
    }
}
