//! A stopping pod and its Services.

use super::*;

const HOOKED: &str = "containers: [{@a, lifecycle: {preStop: {HTTP}}}]";

#[test]
fn it_leaves_them_before_its_hook_and_only_if_it_has_any() {
    for (names, expected) in [(vec!["web".to_owned()], "leave hook signal"), (Vec::new(), "hook signal")] {
        let mut run = simulate(HOOKED, &[]);
        run.until(1.0).give(Input::Services(names));
        run.delete().until(160.0);
        let steps = run.faults.calls.iter().filter_map(|call| match call {
            Call::LeaveServices => Some("leave"),
            Call::Hook { .. } => Some("hook"),
            Call::Signal { .. } => Some("signal"),
            _ => None,
        });
        assert_eq!(steps.collect::<Vec<_>>().join(" "), expected);
    }
}

#[test]
fn rules_that_hang_hold_the_stop_up_for_a_second() {
    let mut run = simulate(HOOKED, &[]);
    run.model.are_rules_stuck = true;
    run.until(1.0).give(Input::Services(vec!["web".into()]));
    let is_hook = |call: &Call| matches!(call, Call::Hook { .. });
    assert_eq!(run.delete().until(100.9).count_calls(is_hook), 0);
    assert_eq!(run.until(101.1).count_calls(is_hook), 1);
    assert_eq!(run.events_of(EventKind::ServicesLeft).len(), 1);
}
