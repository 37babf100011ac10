//! A daemon goes away again and again while a pod starts.

use crate::harness::*;

const FORGOTTEN_NAMESPACE: &str = "mount /run/netns/cni-";

/// The pauses grow, so the faults fall on ever different steps, and the pod gets through on a machine of any speed.
fn start_under(outage: Outage) {
    on_node(|node| {
        let mut agent = node.agent();
        // Under `Never`, a start that was cut off and then taken for the container's failure would end the pod.
        let pod = manifest("harried").restart("Never").init(workload("setup").exits(0));
        let pod = agent.add(pod.sidecar(workload("proxy").post_start(exec_hook("up"))).app(workload("app")));
        let mut pause = 0.01;
        while pod.count("app start") == 0 && pause < 5.0 {
            let_pass(pause);
            node.suffer(outage, &mut agent, || let_pass(0.1));
            pause *= 1.25;
        }

        let status = pod.wait_until("Ready or Failed", |status| status.is_ready() || status.phase() == "Failed");
        assert_eq!(status.phase(), "Running");
        pod.assert_order(&["setup exit 0", "proxy start"]);
        pod.assert_order(&["proxy hook-done up", "app start"]);
        ["setup start", "proxy start", "app start"].into_iter().for_each(|start| pod.assert_count(start, 1));
        assert_eq!(["setup", "proxy", "app"].map(|name| status.container(name).restarts()), [0; 3]);
        wait_until("one of each", || live_workloads() == 2 && node.containerd().sandboxes("harried").len() == 1);

        pod.delete_and_wait();
        // Killed while it makes a sandbox, containerd can forget the network namespace, and 1.7 the address.
        let forgotten: &[&str] = match outage {
            Outage::ContainerdKilled if output_of("containerd", &["--version"]).contains(" 1.7.") => {
                &[FORGOTTEN_NAMESPACE, "address"]
            }
            Outage::ContainerdKilled => &[FORGOTTEN_NAMESPACE],
            _ => &[],
        };
        node.assert_nothing_left_but(forgotten);
    });
}

#[test]
fn kills_of_the_agent_double_and_leak_nothing() {
    start_under(Outage::AgentKilled);
}

#[test]
fn kills_of_containerd_double_and_leak_nothing() {
    start_under(Outage::ContainerdKilled);
}

#[test]
fn freezes_of_containerd_double_and_leak_nothing() {
    start_under(Outage::ContainerdFrozen);
}
