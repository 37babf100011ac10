//! What pods go through when logind announces a shutdown. `vm.rs` has a real one.

use serde_json::{Value, json};

use crate::harness::*;

fn shutdown_groups() -> Value {
    let groups = [(0, 2), (100, 300), (1000, 300)];
    let groups = groups.map(|(priority, seconds)| json!({"priority": priority, "shutdownGracePeriodSeconds": seconds}));
    json!({"shutdownGracePeriodByPodPriority": groups})
}

#[test]
fn groups_stop_in_turn_and_pods_stay_down_until_the_shutdown_is_called_off() {
    on_node(|node| {
        let logind = Logind::start();
        let mut agent = node.agent_with(shutdown_groups());
        let stubborn = |name, priority: i32| {
            manifest(name).grace(300).with(json!({"priority": priority})).app(workload("app").ignores_signals())
        };
        let low = agent.start(stubborn("low", -1));
        let middle = agent.start(stubborn("middle", 500).sidecar(workload("proxy")).restart("Never"));
        let high = agent.start(plain_manifest("high").with(json!({"priorityClassName": "system-node-critical"})));
        wait_until("the lock", || logind.is_delayed());

        logind.announce_shutdown(true);
        let began = low.wait_for("app signal");
        assert_between("the first group's time", middle.wait_for("app signal") - began, 1.0..);
        low.wait_until("its end", |status| status.container("app").last_state() == "terminated Error 137");
        let late = agent.add(plain_manifest("late"));
        holds_for(1.5, "the last group waits", || high.count("app signal") == 0 && logind.is_delayed());
        middle.exit("app", 0);
        wait_until("the lock's release", || !logind.is_delayed());
        assert!(middle.time("proxy exit 0") < high.time("app signal") && high.count("app exit 0") == 1);
        assert_eq!(live_workloads(), 0);

        agent.restart();
        holds_for(1.5, "nothing starts", || live_workloads() == 0);
        assert_contains(node.ask("describe middle"), &["the host is shutting down", "after the next boot"]);
        logind.announce_shutdown(false);
        [low, middle, high].iter().for_each(|pod| _ = pod.wait_for_restart("app", 1));
        late.wait_until_ready();
        wait_until("a new lock", || logind.is_delayed());
    });
}

#[test]
fn a_hook_is_not_skipped_because_containerd_was_away_for_all_of_the_pods_time() {
    on_node(|node| {
        let logind = Logind::start();
        let agent = node.agent_with(shutdown_groups());
        let pod = agent.start(manifest("web").grace(300).app(workload("app").pre_stop(sleep_hook(300))));
        wait_until("the lock", || logind.is_delayed());
        node.containerd().kill();
        agent.wait_for_event("runtime_unavailable");
        logind.announce_shutdown(true);
        wait_until("the lock's release", || !logind.is_delayed());

        let returned = now();
        node.containerd().restart();
        assert_between("the hook's second", pod.wait_for("app signal") - returned, 1.0..);
        assert_eq!(agent.wait_for_event("hook_abandoned")["hook"], "preStop");
    });
}

#[test]
fn without_logind_the_agent_says_so_and_runs_on() {
    on_node(|node| {
        let agent = node.agent_with(json!({"shutdownGracePeriod": "30s"}));
        assert_contains(agent.wait_for_event("shutdown_unwatched"), &["D-Bus", "shutdownGracePeriod"]);
        agent.start(plain_manifest("web"));
        let logind = Logind::start();
        wait_until("the lock", || logind.is_delayed());
    });
}
