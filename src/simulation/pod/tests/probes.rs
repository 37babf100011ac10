//! Probes: schedules, counts and verdicts.

use super::*;

fn sick_from(age: f64) -> Script {
    answers(move |now| if now < age { Response::PASS } else { Response::FAIL })
}

fn well_from(age: f64) -> Script {
    answers(move |now| if now < age { Response::FAIL } else { Response::PASS })
}

#[test]
fn a_liveness_failure_restarts_that_container_alone_with_the_probes_grace() {
    let spec = "restartPolicy: OnFailure, initContainers: [{@s, SIDECAR}], containers: [{@b}, {@a, lifecycle: {preStop: {EXEC}}, \
                livenessProbe: {HTTP, terminationGracePeriodSeconds: 4}}]";
    let mut run = simulate(spec, &[("a", Script { on_signal: None, ..sick_from(15.0) })]);
    let address = run.until(1.0).status().pod_ip;
    assert_eq!(
        run.until(50.0).trace("SIG|a preStop|a start"),
        "0 a start, 40 a preStop, 40 a SIGTERM, 44 a SIGKILL, 44 a start"
    );
    assert_eq!(run.status().pod_ip, address);
}

#[test]
fn the_probes_grace_is_used_even_if_the_kill_ends_the_pod() {
    let spec = "restartPolicy: Never, containers: [{@a, livenessProbe: {HTTP, failureThreshold: 1, terminationGracePeriodSeconds: 3}}]";
    let mut run = simulate(spec, &[("a", Script { on_signal: None, ..sick_from(0.0) })]);
    assert_eq!(run.until(99.0).trace("SIG"), "10 a SIGTERM, 13 a SIGKILL");
    assert_eq!(run.status().phase, Phase::Failed);
}

#[test]
fn a_probe_kill_is_restarted_under_on_failure_even_after_a_clean_exit() {
    let mut run = simulate(
        "restartPolicy: OnFailure, containers: [{@a, livenessProbe: {HTTP, failureThreshold: 1}}]",
        &[("a", sick_from(0.0))],
    );
    assert_eq!(run.until(45.0).times("start"), [0.0, 10.0, 30.0]);
}

#[test]
fn readiness_moves_ready_both_ways_and_kills_nothing() {
    let script = answers(|age| if (5.0..25.0).contains(&age) { Response::FAIL } else { Response::PASS });
    let mut run =
        simulate("containers: [{@a, readinessProbe: {HTTP, periodSeconds: 2, successThreshold: 2}}]", &[("a", script)]);
    let ready = [1.9, 2.0, 9.9, 10.0, 27.9, 28.0].map(|time| run.until(time).container("a").ready);
    assert_eq!(ready, [false, true, true, false, false, true]);
    assert_eq!(run.trace("SIG"), "");
}

#[test]
fn a_startup_probe_holds_the_others_back_and_runs_once_for_each_instance() {
    let spec = "containers: [{@a, startupProbe: {EXEC}, livenessProbe: {EXEC}, readinessProbe: {EXEC, initialDelaySeconds: 25}}]";
    let mut run = simulate(spec, &[("a", Script { exits: vec![Some((secs(41.0), 1)), None], ..well_from(15.0) })]);
    run.until(45.0);
    assert_eq!(run.times("startup"), [0.0, 10.0, 20.0, 41.0]);
    assert_eq!((run.times("liveness"), run.times("readiness")), (vec![20.0, 30.0, 40.0], vec![25.0, 35.0]));
    assert!(!run.container("a").started);
}

#[test]
fn an_init_with_a_startup_probe_must_still_exit_and_fails_if_its_tries_run_out() {
    let spec =
        "restartPolicy: Never, initContainers: [{@i, startupProbe: {EXEC, periodSeconds: 1}}], containers: [{@a}]";
    assert_eq!(
        simulate(spec, &[("i", exits(9.0, &[0]))]).until(99.0).trace("probe|a start"),
        "0 i probe startup Passed, 9 a start"
    );
    assert_eq!(
        simulate(spec, &[("i", Script { exits: vec![Some((secs(1.5), 0))], ..sick_from(0.0) })])
            .until(99.0)
            .times("a start"),
        [1.5]
    );
    let mut run = simulate(spec, &[("i", sick_from(0.0))]);
    assert_eq!((run.until(99.0).trace("exit|a start").as_str(), run.status().phase), ("3 i exit 0", Phase::Failed));
}

#[test]
fn early_tries_find_a_server_within_a_tenth_of_a_second_and_say_nothing() {
    for kind in ["startup", "readiness"] {
        let mut run = simulate(
            &format!("containers: [{{@a, {kind}Probe: {{HTTP, failureThreshold: 1}}}}]"),
            &[("a", well_from(4.55))],
        );
        assert!(!run.until(4.5).container("a").ready && run.until(4.6).container("a").ready);
        assert_eq!((run.events_of(EventKind::ProbeFailed).len(), run.trace("SIG").as_str()), (1, ""));
    }
}

#[test]
fn early_tries_thin_out_and_are_only_for_a_first_pass_over_the_network() {
    let tries = |probe: &str, script| {
        simulate(&format!("containers: [{{@a, {probe}}}]"), &[("a", script)]).until(3600.0).times("probe").len()
    };
    assert!((600..1000).contains(&tries("readinessProbe: {HTTP}", sick_from(0.0))));
    assert_eq!(tries("readinessProbe: {EXEC}", sick_from(0.0)), 361);
    assert_eq!(tries("readinessProbe: {HTTP, successThreshold: 2}", sick_from(0.0)), 361);
    assert_eq!(tries("readinessProbe: {HTTP}", sick_from(1.0)), 361);
}

#[test]
fn an_error_is_no_failure_and_repeats_are_counted_instead_of_logged() {
    let mut run = simulate(
        "containers: [{@a, livenessProbe: {EXEC}}]",
        &[("a", answers(|_| Response(Verdict::Error, Duration::ZERO)))],
    );
    assert_eq!(run.until(995.0).trace("SIG"), "");
    assert_eq!(run.events_of(EventKind::ProbeError).len(), 1);
    assert_eq!(run.machine().probe_report(0, ProbeKind::Liveness).unwrap().repeats, 100);
}

#[test]
fn in_a_stop_readiness_goes_on_and_liveness_ends() {
    let probes = "livenessProbe: {HTTP, periodSeconds: 1}, readinessProbe: {HTTP, periodSeconds: 1}";
    let script = Script { on_signal: None, ..sick_from(101.0) };
    let mut run = simulate(
        &format!("initContainers: [{{@s, SIDECAR, {probes}}}], containers: [{{@a, {probes}}}]"),
        &[("s", script.clone()), ("a", script)],
    );
    assert!(run.delete().until(102.0).container("a").ready, "a delete alone does not clear it");
    assert!(!run.until(103.0).container("a").ready && !run.container("s").ready);
    assert_eq!(run.until(200.0).times("liveness").last(), Some(&100.0));
}

#[test]
fn failures_do_not_count_while_containerd_is_away_and_start_afresh_after() {
    let mut run = simulate("containers: [{@a, livenessProbe: {HTTP}}]", &[("a", sick_from(5.0))]);
    run.until(25.0).stop_containerd().until(95.0).start_containerd();
    assert_eq!(run.until(125.0).trace("SIG"), "120 a SIGTERM");
}

#[test]
fn after_a_stall_missed_probes_are_not_made_up_for() {
    let mut run = simulate("containers: [{@a, livenessProbe: {HTTP, periodSeconds: 2}}]", &[]);
    run.until(3.0).elapsed = secs(61.5);
    assert_eq!(run.until(66.0).times("probe"), [0.0, 2.0, 61.5, 63.5, 65.5]);
}

struct Timings {
    delay: u32,
    period: u32,
    timeout: u32,
    threshold: u32,
}

/// Simulates one probe for each of 500 seeded timings. `script` also gets the seed's generator.
fn for_generated_timings(
    kind: &str,
    script: impl Fn(&mut fastrand::Rng) -> Script,
    check: impl Fn(&Timings, &Run, Option<f64>),
) {
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let timings = Timings {
            delay: random.u32(..20),
            period: random.u32(1..12),
            timeout: random.u32(1..12),
            threshold: random.u32(1..6),
        };
        let Timings { delay, period, timeout, threshold } = timings;
        let handler = if random.bool() { "HTTP" } else { "EXEC" };
        let probe = format!(
            "{handler}, initialDelaySeconds: {delay}, periodSeconds: {period}, timeoutSeconds: {timeout}, failureThreshold: {threshold}"
        );
        let mut run = simulate(
            &format!("restartPolicy: Never, containers: [{{@a, {kind}Probe: {{{probe}}}}}]"),
            &[("a", script(&mut random))],
        );
        let killed = run.until(200.0).times("SIGTERM").first().copied();
        // Shown only if the check fails.
        println!("seed {seed}: {probe}");
        check(&timings, &run, killed);
    }
}

#[test]
fn nothing_is_killed_before_its_threshold_of_failures_in_a_row() {
    let erratic = |random: &mut fastrand::Rng| {
        let random = std::cell::RefCell::new(random.fork());
        let choices = [
            Response::PASS,
            takes(0.7),
            Response::FAIL,
            Response::FAIL,
            Response::HANG,
            Response(Verdict::Error, Duration::ZERO),
        ];
        answers(move |_| choices[random.borrow_mut().usize(..choices.len())])
    };
    let kills = std::cell::Cell::new(0);
    for_generated_timings("liveness", erratic, |timings, run, killed| {
        let tries =
            run.lines().filter(|(_, line)| line.contains("probe")).skip(1).filter(|(_, line)| !line.ends_with("Error"));
        let streaks: Vec<u32> = tries
            .scan(0, |streak, (_, line)| {
                *streak = if line.ends_with("Failed") { *streak + 1 } else { 0 };
                Some(*streak)
            })
            .collect();
        let (last, earlier) = streaks.split_last().unwrap();
        assert!(earlier.iter().all(|&streak| streak < timings.threshold), "a kill is overdue");
        assert!(killed.is_none() || *last == timings.threshold, "a kill is early");
        kills.set(kills.get() + u32::from(killed.is_some()));
    });
    assert!(kills.get() > 200);
}

#[test]
fn a_hang_is_detected_within_period_times_threshold_plus_timeout() {
    let onset = Rc::new(std::cell::Cell::new(0.0));
    let hangs = |random: &mut fastrand::Rng| {
        let from = 20.0 + f64::from(random.u32(..30_000)) / 1000.0;
        onset.set(from);
        answers(move |age| if age < from { Response::PASS } else { Response::HANG })
    };
    for_generated_timings("liveness", hangs, |&Timings { period, timeout, threshold, .. }, _, killed| {
        let took = killed.expect("it is detected") - onset.get();
        assert!(timeout > period || took <= f64::from(period * threshold + timeout), "it took {took}");
    });
}

#[test]
fn a_starter_is_allowed_at_least_delay_plus_period_times_threshold() {
    let never_up = |random: &mut fastrand::Rng| {
        let response = [Response::FAIL, Response::HANG, Response(Verdict::Failed, secs(0.3))][random.usize(..3)];
        answers(move |_| response)
    };
    for_generated_timings("startup", never_up, |&Timings { delay, period, threshold, .. }, _, killed| {
        assert!(killed.expect("its tries run out") >= f64::from(delay + period * threshold), "killed at {killed:?}");
    });
}
