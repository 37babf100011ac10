//! The stages of a pod's way out, and the pod that was never let in.

use super::*;

fn refused() -> Run {
    let mut run = simulate("activeDeadlineSeconds: 5, containers: [{@a}]", &[]);
    run.machine = run.machine.take().map(|machine| machine.refused("OutOfpods", "no room".into()));
    run
}

#[test]
fn a_deleted_pod_passes_the_stages_in_order() {
    let mut run = simulate("containers: [{@a}]", &[("a", lingers(1.0))]);
    let mut stages = vec![run.until(1.0).machine().stage()];
    run.delete();
    while run.advance(secs(200.0)) {
        stages.push(run.machine().stage());
    }
    stages.dedup();
    use Stage::*;
    assert_eq!(stages, [Active, Terminating, Stopped, Releasing, Released, Gone]);
}

#[test]
fn a_refused_pod_makes_no_call_and_has_no_deadline_whatever_happens() {
    let mut run = refused();
    for input in [
        Input::Tick,
        Input::RuntimeLost { silent_for: Duration::ZERO },
        Input::RuntimeBack,
        Input::ListingDiffers,
        Input::Restart(None),
        Input::Shutdown(secs(1.0)),
        Input::EndedElsewhere,
    ] {
        run.give(input);
        let machine = run.machine();
        assert_eq!((machine.stage(), machine.is_current(), machine.deadline()), (Stage::Released, true, None));
    }
    run.stop_containerd().give(Input::Delete(Grace::FromSpec));
    assert_eq!((run.machine().stage(), run.faults.calls.len()), (Stage::Gone, 0));
    let events: Vec<_> = run.events.iter().map(|(_, event)| event.event.to_string()).collect();
    assert_eq!(events, ["pod_added", "pod_refused", "phase_changed", "pod_removed"]);
    assert_eq!(run.causes_of(EventKind::PhaseChanged), ["no room"]);
}

#[test]
fn a_refused_pod_stays_while_a_status_is_owed() {
    let mut run = refused();
    run.give(Input::StatusOwed(true));
    assert_eq!(run.delete().machine().stage(), Stage::Released);
    run.give(Input::StatusOwed(false));
    assert_eq!(run.machine().stage(), Stage::Gone);
}

#[test]
fn failing_a_pod_again_or_after_its_end_changes_nothing() {
    for (script, reason) in [(deaf(), Some("First")), (exits(1.0, &[0]), None)] {
        let mut run = simulate("restartPolicy: Never, containers: [{@a}]", &[("a", script)]);
        run.until(10.0).give(Input::Fail { reason: "First", message: String::new() });
        for time in [20.0, 90.0] {
            let before = (run.until(time).machine().state().clone(), run.events.len());
            run.give(Input::Fail { reason: "Second", message: String::new() });
            assert_eq!((run.machine().state().clone(), run.events.len()), before);
        }
        assert_eq!(run.machine().state().outcome().unwrap().reason.as_deref(), reason);
    }
}
