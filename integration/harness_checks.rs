//! The harness itself, without podward: the other tests prove nothing if these fail.

use crate::harness::*;

#[test]
fn a_node_shares_no_process_or_interface_with_the_machine() {
    on_bare_node(|_| {
        assert!(std::process::id() < 10);
        let links = output_of("ip", &["-brief", "link", "show", "up"]);
        let names: Vec<&str> = links.lines().filter_map(|line| line.split([' ', '@']).next()).collect();
        assert_eq!(names, ["lo", "uplink", "eth0"]);
    });
}

#[test]
fn a_container_writes_to_the_journal_and_counts_as_a_leftover() {
    on_node(|node| {
        node.assert_nothing_left();
        let mount = format!("--mount=type=bind,src={},dst=/shared,options=rbind:rw", paths::SHARED);
        let options = ["run", "--detach", "--env=WORKLOAD_NAME=bare app", "--cgroup=/kubepods/pod1/app", &mount];
        node.containerd().ctr(&[&options[..], &[WORKLOAD_IMAGE, "bare", "/workload", "run"]].concat());
        let pod = Pod::named("bare");
        pod.wait_for("app start");
        let found = leftovers().join("\n");
        assert_contains(found, &["container bare", "task bare", "shim ", "mount /run/containerd", "kubepods/pod1"]);

        node.containerd().ctr(&["tasks", "kill", "--signal", "SIGUSR1", "bare"]);
        pod.wait_for("app exit");
        pod.assert_order(&["app start", "app signal SIGUSR1", "app exit 0"]);
    });
}

#[test]
fn the_guarded_registry_serves_only_those_who_know_the_password() {
    on_node(|node| {
        let registry = Registry::start_with_password();
        let image = Image::named(&Registry::reference("guarded:1"));
        registry.push(&image);
        assert_eq!(http_get("127.0.0.1:5000", "/v2/guarded/manifests/1").map(|answer| answer.status), Some(401));

        let user = format!("--user={}:{}", Registry::USER, Registry::PASSWORD);
        node.containerd().ctr(&["images", "pull", "--plain-http", &user, &image.name]);
        assert!(registry.pulls("guarded:1") > 0);
    });
}

#[test]
fn the_neighbour_sees_who_calls() {
    on_bare_node(|_| {
        let neighbour = start_neighbour();
        assert_eq!(output_of("busybox", &["wget", "-qO-", NEIGHBOUR_URL]), "ok");
        assert_eq!(neighbour.details("server tcp"), [NODE_ADDRESS]);
    });
}
