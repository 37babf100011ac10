//! What a user sees of a plugin that works, of one that does not, and of two agents on one machine.

use std::process::Command;

use serde_json::json;

use crate::harness::*;

fn user(name: &str, count: usize) -> Manifest {
    manifest(name).grace(1).app(with_gpus(name, "app", count))
}

#[track_caller]
fn wait_for_description(node: &Node, pod: &str, text: &str) {
    let describe = || node.podward(&["describe", pod]).finish().stdout;
    wait_until(&format!("{text:?} in the description of {pod}"), || describe().contains(text));
    assert!(!describe().contains('\x1b'));
}

#[test]
fn a_plugin_in_a_pod_serves_a_rollout_and_the_next_boot() {
    on_node(|node| {
        let mut agent = node.agent();
        let version = |number: u8| {
            let app =
                with_gpus("web", "app", 1).with(json!({"env": [{"name": "SET_BY", "value": format!("v{number}")}]}));
            paths::write("web.json", manifest("web").grace(1).app(app).template_of("Deployment", json!({})).to_string())
        };
        node.ask(&format!("apply -f {}", version(1)));
        wait_for_description(node, "web-0", "example.com/gpu, which no device plugin has registered");
        assert_contains(node.run(user("run", 1)).finish().assert_code(1).stderr, &["beside `podward agent`"]);

        let folder = DevicePlugin::furnish("gpu", 1, "");
        std::fs::copy(paths::workload_program("device-plugin"), format!("{}/device-plugin", paths::SHARED)).unwrap();
        let mounts = [("sockets", "/var/lib/kubelet/device-plugins"), ("files", &folder)];
        let program = shell("plugin", &format!("exec /shared/device-plugin serve gpu {folder}"))
            .with(json!({"volumeMounts": mounts.map(|(name, path)| json!({"name": name, "mountPath": path}))}));
        let volumes = mounts.map(|(name, path)| json!({"name": name, "hostPath": {"path": path, "type": "Directory"}}));
        agent.add(manifest("plugin").grace(0).with(json!({"volumes": volumes})).app(program));
        assert_eq!(devices_seen("web", "app", 1), "gpu0 v1");
        wait_for_description(node, "web-0", "example.com/gpu: gpu0");

        // There is no device for a second pod, so the old one stops first.
        node.ask(&format!("apply -f {}", version(2)));
        node.ask("rollout status deploy/web");
        assert_eq!(devices_seen("web", "app", 2), "gpu0 v2");

        // The plugin's pod starts beside the one that needs it, which asks for its device anew.
        let allocations = || paths::read(format!("{folder}/calls")).matches("Allocate gpu0").count();
        assert_eq!(allocations(), 2);
        node.cut_power(&mut agent);
        node.containerd().restart();
        agent.restart();
        assert_eq!((devices_seen("web", "app", 3).as_str(), allocations()), ("gpu0 v2", 3));
        node.ask("delete deploy/web");
        Pod::named("plugin").delete_and_wait();
        node.assert_nothing_left();
        assert_eq!(pod_files(), Vec::<std::path::PathBuf>::new());
    });
}

#[test]
fn a_bad_plugin_holds_up_only_its_own_pods_and_is_named() {
    on_node(|node| {
        let mut agent = node.agent_with_short_back_off();
        let (mut plugin, _other) = (DevicePlugin::start("gpu", 3, "pre-start"), DevicePlugin::start("nic", 1, ""));
        let first = agent.start(user("first", 1));
        plugin.set_mode("pre-start hang-Allocate");
        let second = agent.add(user("second", 1));
        wait_for_description(node, "second", "the device plugin of example.com/gpu has not answered Allocate yet");
        agent
            .start(manifest("nic").app(workload("app").with(json!({"resources": {"limits": {"example.com/nic": 1}}}))));
        agent.start(plain_manifest("plain"));
        let third = agent.add(user("third", 1));
        wait_for_description(node, "third", "the device plugin of example.com/gpu has yet to answer for another pod");
        third.delete_and_wait();
        for (mode, said) in [
            ("fail-Allocate", "the device plugin of example.com/gpu has failed Allocate: the "),
            ("nonsense", r#"has answered Allocate with nonsense: "zero" cannot be put at "/dev/gpu1""#),
            ("empty", "its answer is for no container"),
            ("hang-PreStartContainer", "their device plugin has not answered PreStartContainer yet"),
        ] {
            plugin.set_mode(&format!("pre-start {mode}"));
            wait_for_description(node, "second", said);
        }
        second.assert_never("app start");
        second.delete_and_wait();

        plugin.set_mode("pre-start");
        plugin.set_health("gpu2", "Unhealthy");
        wait_for_description(node, "first", "example.com/gpu: gpu2 (unhealthy)");
        plugin.process.kill();
        agent.add(user("fourth", 1));
        wait_for_description(node, "fourth", "the device plugin of example.com/gpu is gone");
        agent.restart();
        first.exit("app", 1);
        let waiting = first.wait_for_state("app", "waiting CreateContainerConfigError");
        assert_contains(waiting.container("app").waiting_message(), &["example.com/gpu has not registered since"]);
        plugin.process.respawn();
        assert_eq!([devices_seen("first", "app", 2), devices_seen("fourth", "app", 1)], ["gpu2 plugin", "gpu1 plugin"]);

        // Another root dir gets the socket neither from an agent that runs, nor from one whose pods have devices.
        let refusal_of_rival = || {
            let mut rival = Command::new(paths::podward());
            rival.args([
                "agent",
                "--root-dir=/run/node/rival",
                "--container-runtime-endpoint",
                paths::CONTAINERD_ENDPOINT,
            ]);
            let mut rival = Process::spawn("podward-rival", rival);
            let cause = rival.wait_for_event("device_plugins_off")["cause"].to_string();
            rival.kill();
            cause
        };
        assert_contains(refusal_of_rival(), &["another podward agent has /var/lib/kubelet/device-plugins"]);
        agent.kill();
        assert_contains(refusal_of_rival(), &["the pods of another root dir have devices"]);
    });
}
