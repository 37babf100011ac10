//! Phases, container states and conditions.

use super::*;
use crate::pod::{ConditionKind, Truth};

fn cell(letter: char) -> Script {
    match letter {
        'W' => Script { has_image: false, pull: Response::FAIL, ..Script::default() },
        'R' => Script::default(),
        code => exits(1.0, &[code.to_digit(10).unwrap() as i32]),
    }
}

#[test]
fn every_cell_of_the_phase_table() {
    use Phase::*;
    let rows = [
        (&["WW", "WR", "W1", "W0"][..], [Pending, Pending, Pending]),
        (&["RR", "R1", "R0"], [Running, Running, Running]),
        (&["11", "10"], [Failed, Running, Running]),
        (&["00"], [Succeeded, Running, Succeeded]),
    ];
    let mut cells = 0;
    for (pairs, phases) in rows {
        for (pair, (policy, phase)) in pairs
            .iter()
            .flat_map(|pair| ["Never", "Always", "OnFailure"].into_iter().zip(phases).map(move |column| (pair, column)))
        {
            let scripts: Vec<_> = ["a", "b"].into_iter().zip(pair.chars().map(cell)).collect();
            let mut run = simulate(
                &format!("restartPolicy: {policy}, containers: [{{@a}}, {{name: b, image: 'j:1'}}]"),
                &scripts,
            );
            for time in [1.5, 5.0, 60.0] {
                assert_eq!(run.until(time).status().phase, phase, "{pair} under {policy} at {time}");
            }
            cells += 1;
        }
    }
    assert_eq!(cells, 30);
}

#[test]
fn conditions_follow_the_start_sequence() {
    let mut run = simulate(
        "restartPolicy: Never, initContainers: [{@i}], containers: [{@a}]",
        &[("i", exits(5.0, &[0])), ("a", exits(5.0, &[0]))],
    );
    let mut conditions = |time| {
        let conditions = run.until(time).status().conditions.into_iter();
        conditions
            .map(|it| format!("{}{}", u8::from(it.status == Truth::True), it.reason.unwrap_or_default()))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(conditions(1.0), "1 0ContainersNotInitialized 0ContainersNotReady 0ContainersNotReady 1");
    assert_eq!(conditions(6.0), "1 1 1 1 1");
    assert_eq!(conditions(11.0), "0 1PodCompleted 0PodCompleted 0PodCompleted 1");
    assert!(run.container("i").ready && run.holds_nothing());
}

#[test]
fn a_failed_init_fails_the_pod_at_once_and_its_sidecars_stop_afterwards() {
    let spec = "restartPolicy: Never, initContainers: [{@s, SIDECAR}, {@i}], containers: [{@a}]";
    let mut run = simulate(spec, &[("s", lingers(5.0)), ("i", exits(1.0, &[3]))]);
    assert_eq!(run.until(2.0).status().phase, Phase::Failed);
    assert_eq!([run.state("s"), run.state("i"), run.state("a")], ["running", "Error 3", "PodInitializing"]);
    assert_eq!(run.until(20.0).trace("SIG|a start"), "1 s SIGTERM");
    assert_eq!(run.machine().exit_code(), Some(3));
}

#[test]
fn the_deadline_fails_the_pod_first_and_then_stops_it_with_grace() {
    let mut run = simulate(
        "activeDeadlineSeconds: 7, initContainers: [{@i}], containers: [{@a}]",
        &[("i", exits(5.0, &[0])), ("a", lingers(3.0))],
    );
    let status = run.until(8.0).status();
    assert_eq!(
        (status.phase, status.reason.as_deref(), run.state("a").as_str()),
        (Phase::Failed, Some("DeadlineExceeded"), "running")
    );
    assert_eq!(run.until(60.0).trace("a "), "5 a start, 7 a SIGTERM, 10 a exit 0");
}

#[test]
fn the_phase_is_unknown_after_five_silent_seconds_unless_the_pod_has_ended() {
    let mut run = simulate("containers: [{@a}]", &[]);
    assert_eq!(run.until(10.0).stop_containerd().until(14.9).status().phase, Phase::Running);
    assert_eq!(run.until(15.0).status().phase, Phase::Unknown);
    assert_eq!(run.start_containerd().until(15.0).status().phase, Phase::Running);
    assert!(run.status().holds(ConditionKind::Ready));

    let mut ended = simulate("restartPolicy: Never, containers: [{@a}]", &[("a", exits(1.0, &[0]))]);
    assert_eq!(ended.until(10.0).stop_containerd().until(60.0).status().phase, Phase::Succeeded);
}

#[test]
fn a_command_that_cannot_start_is_a_start_error() {
    let mut run = simulate(
        "restartPolicy: Never, containers: [{@a}]",
        &[("a", Script { can_start: false, ..Script::default() })],
    );
    let phases: Vec<_> = run.until(1.0).events_of(EventKind::PhaseChanged).iter().map(|event| event.phase).collect();
    assert_eq!(phases, [Some(Phase::Failed)]);
    assert_eq!(run.until(1.0).state("a"), "StartError 128");
    // Its sandbox has gone by now.
    assert!(run.until(10.0).status().pod_ip.is_some());
    assert_eq!(
        run.why(),
        "has failed: container a could not be started: no such file, and its restart policy allows no retry."
    );
}
