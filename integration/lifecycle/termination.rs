//! The order of a stop. `grace_period` has what happens when time runs out.

use crate::harness::*;

/// A pod whose grace period outlasts every wait, so that only the order can move its stop along.
fn patient(name: &str) -> Manifest {
    manifest(name).grace(300)
}

#[test]
fn apps_are_signalled_together_and_then_sidecars_from_last_to_first() {
    on_node(|node| {
        let stubborn = |name| workload(name).ignores_signals();
        let pod = patient("shop").sidecar(stubborn("mesh")).sidecar(stubborn("logs")).sidecar(stubborn("otel"));
        let pod = node.agent().start(pod.app(stubborn("web")).app(stubborn("redis")));
        pod.delete();
        pod.wait_for("web signal SIGTERM");
        pod.wait_for("redis signal SIGTERM");

        for name in ["web", "redis", "otel", "logs", "mesh"] {
            pod.wait_for(&format!("{name} signal SIGTERM"));
            // Room for a signal that comes too early to show.
            let_pass(0.7);
            pod.exit(name, 0);
        }
        pod.wait_until_gone();
        pod.assert_order(&["redis exit", "otel signal", "otel exit", "logs signal", "logs exit", "mesh signal"]);
        for name in ["web", "redis", "otel", "logs", "mesh"] {
            pod.assert_count(&format!("{name} signal"), 1);
            pod.assert_count(&format!("{name} start"), 1);
        }
        node.assert_nothing_left();
    });
}

#[test]
fn every_pre_stop_begins_at_once_and_only_the_signals_wait() {
    on_node(|node| {
        let hooked = |name| workload(name).ignores_signals().pre_stop(exec_hook("down"));
        let pod =
            node.agent().start(patient("mesh").sidecar(hooked("first")).sidecar(hooked("last")).app(hooked("app")));
        pod.delete();
        for name in ["first", "last", "app"] {
            pod.wait_for(&format!("{name} hook-done"));
        }
        pod.wait_for("app signal");
        holds_for(1.0, "sidecars wait for the app", || pod.count("first signal") + pod.count("last signal") == 0);

        pod.exit("app", 0);
        pod.wait_for("last signal");
        pod.assert_count("last hook", 1);
    });
}

#[test]
fn each_container_is_signalled_after_its_own_hook() {
    on_node(|node| {
        let pod = patient("hooks")
            .sidecar(workload("proxy").pre_stop(exec_hook("down").taking(9.0)))
            .app(workload("slow").pre_stop(exec_hook("down").taking(6.0)))
            .app(workload("quick"));
        let pod = node.agent().start(pod);
        pod.delete_and_wait();
        pod.assert_order(&["quick signal", "slow hook-done", "slow signal", "slow exit", "proxy signal"]);
        pod.assert_order(&["proxy hook-done", "proxy signal"]);
    });
}

#[test]
fn a_pod_whose_apps_have_finished_stops_its_sidecars_in_order() {
    on_node(|node| {
        let last = workload("last").ignores_signals().pre_stop(exec_hook("down"));
        let pod = patient("job").restart("OnFailure").sidecar(workload("first")).sidecar(last);
        let pod = node.agent().start(pod.app(workload("early")).app(workload("late")));
        pod.exit("early", 0);
        pod.wait_for_state("early", "terminated Completed 0");
        pod.exit("late", 0);
        pod.wait_for("last signal");
        holds_for(1.0, "Running while a sidecar runs", || pod.status().phase() == "Running");

        pod.exit("last", 1);
        pod.wait_for_phase("Succeeded");
        pod.assert_order(&["late exit", "last hook", "last signal", "last exit", "first signal"]);
        node.assert_nothing_left();
    });
}

#[test]
fn a_dead_sidecar_does_not_break_the_order() {
    on_node(|node| {
        let pod = patient("gap").sidecar(workload("first")).sidecar(workload("middle").exits("stay,1"));
        let pod = node.agent().start(pod.sidecar(workload("last").lingers(2.0)).app(workload("app")));
        pod.exit("middle", 1);
        pod.wait_for_nth(2, "middle exit");
        pod.wait_for_state("middle", "waiting CrashLoopBackOff");

        pod.delete_and_wait();
        pod.assert_order(&["app exit", "last signal", "last exit", "first signal"]);
    });
}

#[test]
fn sidecars_wait_for_a_running_init_and_nothing_starts_after_it() {
    on_node(|node| {
        let pod = patient("early").sidecar(workload("proxy").lingers(1.0)).init(workload("setup").lingers(2.0));
        let pod = node.agent().add(pod.app(workload("app")));
        pod.wait_for("setup start");
        pod.delete_and_wait();
        pod.assert_order(&["setup signal", "setup exit 0", "proxy signal"]);
        pod.assert_never("app start");
        node.assert_nothing_left();
    });
}

#[test]
fn a_sidecar_that_dies_while_an_app_drains_is_restarted_until_its_turn() {
    on_node(|node| {
        let agent = node.agent_with_short_back_off();
        let pod = agent.start(patient("drain").sidecar(workload("proxy")).app(workload("app").ignores_signals()));
        pod.delete();
        pod.wait_for("app signal");
        for run in [2, 3] {
            pod.exit("proxy", 1);
            pod.wait_for_nth(run, "proxy start");
        }

        pod.exit("app", 0);
        pod.wait_until_gone();
        pod.assert_order(&["app exit", "proxy signal"]);
        pod.assert_count("proxy start", 3);
        assert_between("the back-off", pod.times("proxy start")[2] - pod.times("proxy exit")[1], 1.0..);
    });
}

#[test]
fn status_stays_live_during_a_stop() {
    on_node(|node| {
        let pod = patient("live").app(workload("quick").option("--signal-code", 5));
        let pod = node.agent().start(pod.app(workload("slow").ignores_signals()));
        let before = pod.status();
        assert!(!before.is_being_deleted());

        pod.delete();
        let status = pod.wait_for_state("quick", "terminated Error 5");
        assert!(status.is_being_deleted());
        assert_eq!(status.container("slow").state(), "running");
        assert_eq!((status.phase(), status.ip()), ("Running", before.ip()));
        holds_for(1.0, "no app restarts in a stopping pod", || pod.count("quick start") == 1);
    });
}
