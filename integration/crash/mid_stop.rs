//! A daemon goes away while a pod stops.

use crate::harness::*;

/// The log follows the record, so what it tells of is on record.
fn wait_until_recorded(agent: &Agent, event: &str, container: &str) {
    wait_until(&format!("{event} for {container}"), || {
        agent.events(event).iter().any(|entry| entry["container"] == container)
    });
}

fn wait_for_last_death() -> f64 {
    wait_until("the end of every workload", || live_workloads() == 0);
    now()
}

/// Each step of the stop lasts until the test ends it, and has an outage of its own.
fn stop_under(outage: Outage) {
    on_node(|node| {
        let mut agent = node.agent();
        let held = |name| workload(name).ignores_signals();
        let drain = "/workload hook drain; until [ -e /shared/drained ]; do sleep 0.1; done; /workload hook drained";
        let pod = manifest("drawn-out").grace(300).sidecar(held("logs"));
        let pod = pod.sidecar(held("proxy").pre_stop(exec_hook("down")));
        let pod = agent.start(pod.app(held("app").pre_stop(exec(&["sh", "-c", drain]))));
        let briefly = || let_pass(0.3);

        pod.delete();
        pod.wait_for("app hook drain");
        wait_until_recorded(&agent, "hook_finished", "proxy");
        node.suffer(outage, &mut agent, briefly);
        holds_for(1.0, "the signal waits for the hook", || pod.count("app signal") == 0);
        paths::write("shared/drained", "");

        wait_until_recorded(&agent, "signal_sent", "app");
        let drains = pod.count("app hook drain");
        node.suffer(outage, &mut agent, briefly);
        holds_for(1.0, "the sidecar waits for the app", || pod.count("proxy signal") == 0);

        node.suffer(outage, &mut agent, || {
            pod.exit("app", 0);
            pod.wait_for("app exit");
            if outage != Outage::AgentKilled {
                pod.wait_for_phase("Unknown");
            }
        });
        wait_until_recorded(&agent, "signal_sent", "proxy");
        node.suffer(outage, &mut agent, briefly);
        pod.exit("proxy", 0);

        pod.wait_for("logs signal");
        pod.exit("logs", 0);
        pod.wait_for("logs exit");
        node.suffer(outage, &mut agent, briefly);
        pod.wait_until_gone();

        pod.assert_order(&["app hook drained", "app signal", "app exit", "proxy signal", "proxy exit", "logs signal"]);
        for once in ["app start", "app signal", "proxy start", "proxy hook down", "proxy signal", "logs signal"] {
            pod.assert_count(once, 1);
        }
        pod.assert_count("app hook drain", drains);
        node.assert_nothing_left();
    });
}

#[test]
fn a_kill_of_the_agent_at_each_step_skips_and_repeats_nothing() {
    stop_under(Outage::AgentKilled);
}

#[test]
fn a_kill_of_containerd_at_each_step_skips_and_repeats_nothing() {
    stop_under(Outage::ContainerdKilled);
}

#[test]
fn a_freeze_of_containerd_at_each_step_skips_and_repeats_nothing() {
    stop_under(Outage::ContainerdFrozen);
}

#[test]
fn the_first_deadline_holds_through_kills_of_both_daemons() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = agent.start(manifest("stubborn").grace(16).app(workload("app").ignores_signals()));
        let deleted = pod.delete();
        wait_until_recorded(&agent, "signal_sent", "app");
        node.suffer(Outage::AgentKilled, &mut agent, || let_pass(10.0));
        node.containerd().restart();
        // A grace period that began anew would end after 26 s.
        assert_between("the time to SIGKILL", wait_for_last_death() - deleted, 16.0..26.0);
        pod.assert_count("app signal", 1);
    });
}

#[test]
fn a_deadline_that_passes_during_an_outage_skips_no_signal() {
    on_node(|node| {
        let mut agent = node.agent();
        for outage in [Outage::AgentKilled, Outage::ContainerdKilled] {
            let pod = manifest(&format!("{outage:?}").to_lowercase()).grace(5);
            let app = workload("app").ignores_signals().pre_stop(exec_hook("down").taking(300.0));
            let pod = agent.start(pod.sidecar(workload("proxy").ignores_signals()).app(app));
            pod.delete();
            pod.wait_for("app hook down");
            let back = node.suffer(outage, &mut agent, || {
                let_pass(5.5);
                now()
            });
            // The hook gets 1 s more, and a signalled container 2 s.
            assert_between("the time to SIGKILL", wait_for_last_death() - back, 3.0..);
            pod.assert_count("app signal", 1);
            pod.assert_count("proxy signal", 1);
        }
    });
}

#[test]
fn a_delete_while_containerd_is_away_gets_its_whole_grace_afterwards() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = agent.start(manifest("patient").grace(4).app(workload("app").ignores_signals()));
        let back = node.suffer(Outage::ContainerdKilled, &mut agent, || {
            pod.delete();
            pod.wait_for_phase("Unknown");
            now()
        });
        assert_between("the time to SIGKILL", wait_for_last_death() - back, 4.0..);
        // Waiting for the next regular listing would take 30 s.
        assert_between("the time to the signal", pod.time("app signal") - back, ..15.0);
    });
}
