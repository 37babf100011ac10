//! `hostUsers: false` on one machine.

use std::os::unix::fs::MetadataExt;

use serde_json::json;

use crate::harness::*;

const CLAIMS: &str = "/run/podward-userns";

fn apart(name: &str) -> Manifest {
    plain_manifest(name).with(json!({"hostUsers": false}))
}

/// The host's id of the pod's root.
fn root_of(pod: &Pod) -> u32 {
    pod.inside("app", "awk '{ print $2 }' /proc/self/uid_map").parse().unwrap()
}

#[test]
fn no_two_pods_have_the_same_ids_through_crashes_and_all_are_given_back() {
    on_bare_node(|node| {
        install_user_namespace_runtime();
        node.start_containerd(PodNetwork::Ipv4);
        bind(paths::write("subuid", "ann:65536:65537\n"), "/etc/subuid");
        let mut agent = node.agent();
        let names = ["a", "b", "c", "d"];
        for name in names {
            agent.add(apart(name));
            let_pass(fastrand::f64() * 0.3);
            agent.restart();
        }
        let pods = names.map(|name| agent.start(apart(name)));
        let mut roots = pods.each_ref().map(root_of).to_vec();
        let guest = manifest("guest").with(json!({"hostUsers": false})).restart("Never");
        let output = node.run(guest.app(shell("app", "awk '{ print $2 }' /proc/self/uid_map"))).finish().assert_code(0);
        roots.push(output.stdout.trim_start_matches("[app] ").trim().parse().unwrap());
        let blocks = std::collections::BTreeSet::from_iter(roots.iter().map(|root| root >> 16));
        assert!(blocks.len() == 5 && blocks.first() > Some(&2), "{roots:?}");

        // A new sandbox has the same.
        let sandbox = node.containerd().sandboxes("a").remove(0);
        node.containerd().kill_task(&sandbox);
        pods[0].wait_for_restart("app", 1);
        pods[0].wait_until_ready();
        assert_eq!(root_of(&pods[0]), roots[0]);

        // `cp` and `exec` act as the pod's root, who is nobody on the host.
        node.ask(&format!("cp {} b:/copied", paths::write("file", "text")));
        node.ask(&format!("cp {} b:/shared/copied", paths::write("file", "text")));
        assert_eq!(node.ask("exec b -- stat -c %u:%g /copied /shared/copied"), "0:0\n0:0\n");
        assert_eq!(std::fs::metadata(format!("{}/copied", paths::SHARED)).unwrap().uid(), 0);

        pods.iter().for_each(|pod| _ = pod.delete_and_wait());
        node.assert_nothing_left();
        assert_eq!(paths::entries(CLAIMS).len(), 0);
    });
}

#[test]
fn the_private_containerd_gives_them_too() {
    on_bare_node(|node| {
        install_user_namespace_runtime();
        let tar = paths::write("workload.tar", Image::docker_tar(&[Image::workload()]));
        node.ask(&format!("image import {tar}"));
        let app = checking("app", &[("cat /proc/self/uid_map", "0 [1-9]* 65536"), ("id -u", "0")]);
        let pod = manifest("job").with(json!({"hostUsers": false})).restart("Never").app(app);
        node.assert_all_succeed(&[pod.object()]);
    });
}

#[test]
fn a_runtime_without_them_never_runs_the_pod_and_the_cause_is_named() {
    on_bare_node(|node| {
        // Whatever the machine's runc can do, this one tells of no features.
        let runc = paths::write("runc-copy", std::fs::read(paths::program("runc")).unwrap());
        let wrapper = paths::write("runc", format!("#!/bin/sh\n[ \"$1\" != features ] && exec {runc} \"$@\"\n"));
        output_of("chmod", &["+x", &runc, &wrapper]);
        bind(wrapper, paths::program("runc"));
        node.start_containerd(PodNetwork::Ipv4);
        let agent = node.agent();
        let pod = agent.add(apart("apart"));
        let is_version_2 =
            output_of("containerd", &["--version"]).split(' ').nth(2).unwrap().trim_start_matches('v').starts_with('2');
        let fix = if is_version_2 { "install runc 1.2" } else { "install containerd 2" };
        let status = pod.wait_until("the cause", |status| status.container("app").waiting_message().contains(fix));
        assert_eq!((status.phase(), node.containerd().sandboxes("apart").len()), ("Pending", 0));
        assert_contains(node.ask("describe apart"), &["hostUsers is false", fix]);
        pod.delete_and_wait();
        assert_eq!(paths::entries(CLAIMS).len(), 0);
    });
}
