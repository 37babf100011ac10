//! With no endpoint configured: the system's containerd if it will do, or else one of podward's own.

use std::path::Path;

use nix::sys::signal::Signal;

use crate::harness::*;

fn import_workload(node: &Node) -> Output {
    let tar = paths::write("workload.tar", Image::docker_tar(&[Image::workload()]));
    node.podward(&["image", "import", &tar]).finish().assert_code(0)
}

fn private_containerd_runs() -> bool {
    let pid = paths::read(format!("{}/containerd/containerd.pid", paths::ROOT_DIR));
    !pid.is_empty() && Path::new(&format!("/proc/{}/exe", pid.trim())).exists()
}

fn job(script: &str) -> Manifest {
    manifest("job").restart("Never").app(shell("app", script))
}

#[test]
fn it_is_announced_stops_after_its_last_user_and_keeps_its_images() {
    on_bare_node(|node| {
        assert_contains(import_workload(node).stderr, &["private"]);
        let mut long = node.run(plain_manifest("long"));
        long.wait_for_stdout("[app] start");
        assert_eq!(node.run(job("echo short")).finish().assert_code(0).stdout, "[app] short\n");
        assert!(private_containerd_runs());

        long.signal(Signal::SIGINT);
        assert_contains(long.finish().assert_code(0).stdout, &["[app] signal SIGTERM"]);
        wait_until("the private containerd stops", || !private_containerd_runs());
        node.assert_nothing_left();
        assert_eq!(node.run(job("echo again")).finish().assert_code(0).stdout, "[app] again\n");
    });
}

#[test]
fn a_pod_reaches_a_neighbour_under_the_nodes_address() {
    on_bare_node(|node| {
        let neighbour = start_neighbour();
        import_workload(node);
        let output = node.run(job(&format!("wget -qO- {NEIGHBOUR_URL}"))).finish().assert_code(0);
        assert_eq!(output.stdout, "[app] ok\n");
        assert_eq!(neighbour.details("server tcp"), [NODE_ADDRESS]);
    });
}

#[test]
fn without_local_services_a_loopback_resolver_is_replaced_by_its_upstream() {
    on_bare_node(|node| {
        std::fs::write("/etc/resolv.conf", "nameserver 127.0.0.53\n").unwrap();
        paths::write("/run/systemd/resolve/resolv.conf", "nameserver 192.0.2.53\n");
        import_workload(node);
        let config = paths::write("config.yaml", "enableLocalServices: false");
        let mut run = node.podward(&["run", "--config", &config, &job("grep nameserver /etc/resolv.conf").save()]);
        let output = run.finish().assert_code(0);
        assert_eq!(output.stdout, "[app] nameserver 192.0.2.53\n");
    });
}

#[test]
fn an_agent_probes_its_pods_there_and_leaves_them_running() {
    on_bare_node(|node| {
        let mut agent = node.agent();
        import_workload(node);
        let pod = agent.start(manifest("served").app(workload("app").listening().readiness(http("ready"))));
        agent.signal(Signal::SIGTERM);
        agent.finish().assert_code(0);
        holds_for(1.0, "the pod and its containerd run on", || {
            private_containerd_runs() && pod.count("app signal") == 0
        });
    });
}

#[test]
fn the_systems_containerd_is_used_only_if_it_has_a_pod_network() {
    on_bare_node(|node| {
        // This view of the node knows of no containerd, so its commands name no endpoint.
        let unconfigured = Node::default();
        node.start_containerd(PodNetwork::Absent);
        assert_contains(import_workload(&unconfigured).stderr, &["private"]);

        PodNetwork::Ipv4.configure();
        node.containerd().restart();
        unconfigured.run(plain_manifest("guest")).wait_for_stdout("[app] start");
        assert_eq!(node.containerd().sandboxes("guest").len(), 1);
        assert!(!private_containerd_runs());
    });
}

#[test]
fn a_ctrl_c_during_its_boot_leaves_nothing() {
    on_bare_node(|node| {
        let (pod, tar) =
            (plain_manifest("late").save(), paths::write("workload.tar", Image::docker_tar(&[Image::workload()])));
        for command in [&["run", &pod][..], &["agent"], &["image", "import", &tar]] {
            let mut podward = node.podward(command);
            wait_until("the boot begins", private_containerd_runs);
            podward.signal(Signal::SIGINT);
            podward.finish();
            assert!(!private_containerd_runs(), "after {command:?}");
        }
        assert_eq!(pod_files(), [""; 0].map(std::path::PathBuf::from));
    });
}
