//! The parts of one status never contradict each other.

use super::*;
use crate::pod::ConditionKind::{ContainersReady, Initialized, Ready};
use crate::spec::{PodSpec, Role};

/// Looks at nothing but the status and the spec, as a client would.
pub fn contradiction(spec: &PodSpec, status: &PodStatus) -> Option<&'static str> {
    let shown: Vec<&ContainerStatus> =
        spec.own_containers().map(|own| status.container(&own.name).expect("every container is listed")).collect();
    let runs = |it: &ContainerStatus| matches!(it.state, ContainerPhase::Running { .. });
    let with_role = |wanted: fn(Role) -> bool| {
        shown.iter().enumerate().filter(move |(index, _)| wanted(spec.role(*index))).map(|(index, it)| (index, *it))
    };
    let running_init = with_role(|role| role == Role::Init).find(|(_, it)| runs(it)).map(|(index, _)| index);
    let all_ready = with_role(Role::is_lasting).all(|(_, it)| it.ready);
    let has_app_run = with_role(|role| role == Role::App).any(|(_, it)| it.container_id.is_some());
    let rules = [
        (running_init.is_some() && status.phase == Phase::Running, "the pod is Running while an init is"),
        (running_init.is_some_and(|init| shown[init + 1..].iter().any(|it| runs(it))), "one runs ahead of an init"),
        (running_init.is_some() && status.holds(Ready), "the pod is Ready while an init runs"),
        (status.phase == Phase::Running && !(has_app_run && status.holds(Initialized)), "Running comes too early"),
        (status.phase == Phase::Succeeded && shown.iter().any(|it| runs(it)), "one runs in a pod that has succeeded"),
        (!status.phase.is_terminal() && status.holds(ContainersReady) != all_ready, "ContainersReady is not theirs"),
        (status.holds(Ready) && !status.holds(ContainersReady), "the pod is Ready, and its containers are not"),
        (shown.iter().any(|it| it.started && !runs(it)), "one is started, and does not run"),
        (with_role(Role::is_lasting).any(|(_, it)| it.ready && !it.started), "one is ready, and not started"),
    ];
    rules.into_iter().find(|(is_broken, _)| *is_broken).map(|(_, rule)| rule)
}

/// Every status of the first minute, with calls and events that take a while.
fn statuses(seed: u64, spec: &str, scripts: &[(&str, Script)]) -> Vec<PodStatus> {
    let mut run = simulate(spec, scripts);
    (run.faults.max_delay_millis, run.faults.random) = (300, fastrand::Rng::with_seed(seed));
    let mut statuses = Vec::new();
    while run.advance(secs(60.0)) {
        let status = run.status();
        assert_eq!(contradiction(&run.model.pod.spec, &status), None, "seed {seed}: {status:#?}");
        statuses.push(status);
    }
    statuses
}

#[test]
fn nothing_is_shown_ahead_of_two_inits_that_exit_at_once() {
    for seed in 0..200 {
        let at_once = [("i", exits(0.0, &[0])), ("j", exits(0.0, &[0]))];
        let statuses = statuses(seed, "initContainers: [{@i}, {@j}], containers: [{@a}]", &at_once);
        for status in &statuses {
            let are_done = status.init_container_statuses.iter().all(|init| init.ready);
            assert!(are_done || !status.holds(Initialized), "seed {seed}: {status:#?}");
        }
        assert!(statuses.last().unwrap().holds(Ready));
    }
}

#[test]
fn a_restart_is_shown_only_with_the_exit_before_it() {
    for seed in 0..200 {
        let statuses = statuses(seed, "containers: [{@a}]", &[("a", exits(5.0, &[3]))]);
        let shown: Vec<_> = statuses.iter().map(|status| &status.container_statuses[0]).collect();
        assert!(shown.iter().all(|it| it.restart_count == 0 || it.last_state.terminated.is_some()), "seed {seed}");
        assert!(shown.is_sorted_by_key(|it| it.restart_count) && shown.last().unwrap().restart_count > 1);
    }
}
