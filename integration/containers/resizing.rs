//! Resizing a local pod by an edit of its manifest. `cluster::like_a_kubelet::resizing` has the rest.

use crate::harness::*;

fn sized(requests: &str, limits: &str) -> Manifest {
    let app = |name| workload(name).sized(requests, limits).resize_policy("cpu", "NotRequired");
    manifest("web").app(app("app")).app(app("other"))
}

fn wait_for_size(pod: &Pod, requests: &str, limits: &str) -> Status {
    pod.wait_until(limits, |status| {
        status.container("app").0["resources"] == size(requests, limits)
            && ["PodResizePending", "PodResizeInProgress"].map(|kind| status.condition(kind)) == [""; 2]
    })
}

#[test]
fn a_resize_ends_right_whenever_the_agent_is_killed_and_another_edit_replaces_the_pod() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = agent.start(sized("10m 16Mi", "100m 32Mi"));
        let uid = pod.status().uid().to_owned();
        let limits = |cpu: u32, memory: u32| format!("{cpu}m {memory}Mi");
        let (mut cpu, mut memory) = (100, 32);
        for round in 1..=8 {
            // Every other round goes back to the size before the one that was cut off.
            agent.add(sized("10m 16Mi", &limits(fastrand::u32(10..1000), fastrand::u32(32..200))));
            let_pass(fastrand::f64() * 0.3);
            agent.kill();
            if round % 2 == 0 {
                (cpu, memory) = (fastrand::u32(10..1000), fastrand::u32(32..200));
            }
            let requests = format!("{round}m 16Mi");
            agent.add(sized(&requests, &limits(cpu, memory)));
            agent.restart();
            wait_for_size(&pod, &requests, &limits(cpu, memory));
            assert_eq!(
                ["app", "other"].map(|name| pod.inside(name, &limits_script(""))),
                [0; 2].map(|_| limits(cpu, memory))
            );
            let of_pod = output_of("sh", &["-c", &limits_script(&format!("kubepods/burstable/pod{uid}"))]);
            assert_eq!(of_pod.trim(), limits(2 * cpu, 2 * memory));
        }

        agent.add(sized("1k 16Mi", "1k 32Mi"));
        pod.wait_until("a refusal", |status| status.condition("PodResizePending") == "True Infeasible");
        assert_contains(node.ask("describe web"), &["is not resized", "2000000m of cpu"]);
        agent.add(sized("10m 16Mi", "100m 32Mi"));
        assert_eq!(wait_for_size(&pod, "10m 16Mi", "100m 32Mi").uid(), uid);
        pod.assert_count("app start", 1);

        // It would be of another QoS class.
        agent.add(sized("100m 32Mi", "100m 32Mi"));
        assert_ne!(wait_for_size(&pod, "100m 32Mi", "100m 32Mi").uid(), uid);
        pod.delete_and_wait();
        node.assert_nothing_left();
    });
}
