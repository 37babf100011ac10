//! Resizing in place: the order of the cgroups, restarts by policy, and what the status says meanwhile.

use super::cluster::{bound_pod, simulate_bound};
use super::*;
use crate::pod::ConditionKind::{PodResizeInProgress, PodResizePending};
use crate::pod::{PendingReason, PendingResize, ResizeStep};
use crate::simulation::pod::resize::Size;
use crate::simulation::seeds::for_each_seed;

const RESTARTS: &str = "resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]";

/// The limits of the sidecar, the app and the one that restarts for memory, in millicores and MiB.
fn spec(sizes: [(u32, u32); 3]) -> String {
    let [proxy, app, jvm] =
        sizes.map(|(cpu, memory)| format!("resources: {{limits: {{cpu: {cpu}m, memory: {memory}Mi}}}}"));
    format!(
        "initContainers: [{{@proxy, SIDECAR, {proxy}}}], containers: [{{@app, {app}}}, {{@jvm, {jvm}, {RESTARTS}}}]"
    )
}

const SMALL: [(u32, u32); 3] = [(100, 64); 3];

impl Run {
    fn resize(&mut self, sizes: [(u32, u32); 3]) -> &mut Self {
        self.model.pod = bound_pod(&spec(sizes));
        let now = self.now();
        self.machine.as_mut().expect("the agent is up").edit(self.model.pod.clone(), now);
        // The spec and the state are in one record.
        let crashes = std::mem::take(&mut self.faults.crashes);
        self.give(Input::Tick);
        self.faults.crashes = crashes;
        self
    }

    fn steps(&self) -> String {
        let steps = self.faults.calls.iter().filter_map(|call| match call {
            Call::Resize { step: ResizeStep::Container { container, .. }, pod } => {
                Some(pod.spec.container(*container).name.clone())
            }
            Call::Resize { step, .. } => Some(format!("{step:?}")),
            _ => None,
        });
        steps.collect::<Vec<_>>().join(" ")
    }

    /// The memory that it is shown to have been allocated, and to have.
    fn shown_memory(&self, name: &str) -> String {
        let status = self.container(name);
        let [allocated, limit] = [status.allocated_resources.unwrap().memory, status.resources.unwrap().limits.memory];
        format!("{} {}", allocated.unwrap(), limit.unwrap())
    }

    fn running_sizes(&self) -> impl Iterator<Item = (usize, Size)> {
        self.model.containers.iter().filter(|it| it.running_since.is_some()).map(|it| (it.index, it.size))
    }

    #[track_caller]
    fn assert_resized(&self) {
        let (spec, mut sizes) = (&self.model.pod.spec, self.running_sizes().collect::<Vec<_>>());
        sizes.sort_by_key(|(index, _)| *index);
        assert_eq!(sizes, [0, 1, 2].map(|index| (index, Size::of_container(spec, index))));
        assert_eq!(self.model.size, Size::of_pod(spec));
        assert!(!self.status().holds(PodResizeInProgress) && self.machine().deadline().is_none());
    }
}

#[test]
fn the_pod_grows_first_and_shrinks_last_and_memory_is_freed_before_it_is_handed_out() {
    let mut run = simulate_bound(&spec(SMALL), &[]);
    run.until(10.0).resize([(100, 96), (50, 32), (200, 64)]).until(11.0);
    assert_eq!(run.steps(), "GrowPod app proxy jvm FitPod");
    assert_eq!(run.events_of(EventKind::ResizeCompleted)[0].elapsed_ms, Some(0));
    assert_eq!((run.trace("SIG"), run.events_of(EventKind::ResizeCompleted).len()), (String::new(), 1));
    run.assert_resized();
}

#[test]
fn a_restart_by_policy_has_its_grace_and_no_back_off_and_the_old_size_shows_until_then() {
    let mut run = simulate_bound(&spec(SMALL), &[("jvm", lingers(5.0))]);
    for (at, memory) in [(10.0, 128), (20.0, 32), (30.0, 48)] {
        run.until(at).resize([(100, 64), (100, 64), (100, memory)]);
    }
    assert_eq!(run.until(34.0).shown_memory("jvm"), "48Mi 32Mi");
    assert!(run.status().holds(PodResizeInProgress));
    assert_eq!(run.until(40.0).times("jvm start"), [0.0, 15.0, 25.0, 35.0]);
    assert_eq!((run.shown_memory("jvm").as_str(), run.trace("app SIG|proxy SIG").as_str()), ("48Mi 48Mi", ""));
    run.assert_resized();
}

#[test]
fn a_limit_below_what_is_in_use_waits_with_one_warning_and_keeps_that_memory_from_the_others() {
    let mut run = simulate_bound(&spec(SMALL), &[]);
    run.model.memory_used = 40 << 20;
    run.until(10.0).resize([(100, 96), (100, 32), (100, 64)]).until(100.0);
    assert_eq!([run.shown_memory("proxy"), run.shown_memory("app")], ["96Mi 64Mi", "32Mi 64Mi"]);
    assert_eq!(run.causes_of(EventKind::ResizeFailed), ["it uses more memory than that"]);
    assert!(run.why().contains("its resize is held up: it uses more"), "{}", run.why());
    run.model.memory_used = 0;
    run.until(110.0).assert_resized();
}

#[test]
fn a_pending_resize_outlasts_the_agent_is_told_once_and_ends_with_the_pod() {
    let mut run = simulate_bound(&spec(SMALL), &[]);
    let pending = Input::ResizePending(Some(PendingResize { reason: PendingReason::Deferred, message: "full".into() }));
    run.until(10.0).give(pending.clone());
    assert!(run.crash().restart_agent().until(20.0).status().holds(PodResizePending));
    run.give(pending);
    assert_eq!((run.causes_of(EventKind::ResizeDeferred), run.machine().deadline()), (vec!["full"], None));
    assert!(!run.delete().until(100.0).status().holds(PodResizePending));
}

#[test]
fn through_any_crash_no_container_is_above_its_pod_and_all_end_with_the_last_size() {
    for_each_seed("no_container_is_above", "0..300", |seed, _| {
        let (mut run, mut random) =
            (simulate_bound(&spec(SMALL), &[("jvm", lingers(0.2))]), fastrand::Rng::with_seed(seed));
        let faults = &mut run.faults;
        (faults.random, faults.max_delay_millis) = (random.fork(), 40);
        (faults.call_faults, faults.crashes) = (random.u32(..100), random.u32(..40));
        let pass = |run: &mut Run, time: Duration| {
            let end = run.elapsed + time;
            while run.advance(end) {
                let pod = run.model.size;
                assert!(run.running_sizes().all(|(_, size)| size.grown_to(pod) == pod), "one is above {pod:?}");
            }
            run.elapsed = end;
        };
        for _ in 0..8 {
            pass(&mut run, Duration::from_millis(random.u64(..1500)));
            if run.machine.is_none() {
                pass(&mut run, secs(0.1));
                run.restart_agent();
            }
            if run.machine.is_some() {
                // Few sizes, so that an edit often undoes the one before.
                run.resize([0; 3].map(|_| (100 << (3 * random.u32(..2)), 64 << (3 * random.u32(..2)))));
            }
            if let Some(id) = run.running_id(1).filter(|_| random.u8(..8) == 0) {
                run.exit(&id, 1);
            }
        }
        (run.faults.call_faults, run.faults.crashes) = (0, 0);
        if run.machine.is_none() {
            pass(&mut run, secs(0.1));
            run.restart_agent();
        }
        for _ in 0..10 {
            pass(&mut run, Duration::from_secs(60));
            run.relist();
        }
        run.assert_resized();
    });
}
