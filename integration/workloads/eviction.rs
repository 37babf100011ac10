//! Eviction with no cluster.

use serde_json::{Value, json};

use crate::harness::*;

fn wait_for_eviction(agent: &Agent, pod: &Pod) -> String {
    let is_its = |event: &Value| event["pod"] == *pod.name;
    let event = wait_for("an eviction", || agent.events("pod_evicted").into_iter().find(is_its));
    event["message"].as_str().unwrap().to_owned()
}

#[test]
fn a_pod_that_eats_the_machines_memory_stops_in_order_says_why_and_returns_when_that_has_passed() {
    on_node(|node| {
        let mut agent = node.agent();
        let hog = manifest("hog").sidecar(workload("proxy")).app(workload("app").pre_stop(exec_hook("bye")));
        let (hog, quiet) = (agent.start(hog), agent.start(plain_manifest("quiet")));
        assert!(agent.events("eviction_on").is_empty());
        agent.kill();
        let threshold = format!("{}Mi", (available_memory() >> 20) - 130);
        let settings =
            json!({"evictionHard": {"memory.available": threshold}, "evictionPressureTransitionPeriod": "15s"});
        let agent = node.agent_with(settings);
        assert_contains(agent.wait_for_event("eviction_on").to_string(), &[&format!("memory.available<{threshold}")]);

        hog.set("app", "allocate", "200");
        let status = hog.wait_for_phase("Failed");
        assert_eq!(
            (status.field("reason"), &*status.condition("DisruptionTarget")),
            ("Evicted", "True TerminationByKubelet")
        );
        let late = agent.add(plain_manifest("late"));
        let refusal = late.wait_for_phase("Failed");
        assert_contains(refusal.field("message"), &["[MemoryPressure]"]);
        let described = node.ask("describe hog").split_whitespace().collect::<Vec<_>>().join(" ");
        let figures = [&format!("below the hard threshold of {threshold}"), "with a request of 0", "was default/quiet"];
        assert_contains(described, &figures);

        let back = hog.wait_for_nth(2, "app start");
        assert!(back > hog.time("app signal") + 10.0);
        hog.assert_order(&["app signal SIGTERM", "app exit 0", "proxy signal"]);
        late.wait_until_ready();
        agent.wait_for_event("pressure_passed");
        quiet.assert_never("app signal");
    });
}

#[test]
fn pods_together_get_what_is_not_reserved_and_a_crash_in_mid_eviction_costs_no_second_pod() {
    on_node(|node| {
        let settings = json!({"systemReserved": all_memory_but(400), "evictionHard": {"memory.available": "250Mi"}});
        let mut agent = node.agent_with(settings);
        let other = agent.start(manifest("other").app(workload("app").option("--allocate", 30)));
        let hog = agent.start(manifest("hog").app(workload("app").ignores_signals()));
        assert_eq!(limit_of_all_pods(), 400 << 20);
        hog.set("app", "allocate", "150");
        hog.wait_for("app signal");
        assert_contains(wait_for_eviction(&agent, &hog), &["allocatableMemory.available was"]);
        agent.restart();
        assert_eq!(hog.wait_for_state("app", "terminated Error 137").field("reason"), "Evicted");
        holds_for(2.0, "one pod is enough", || other.count("app signal") == 0);
    });
}

#[test]
fn a_full_disk_costs_nothing_by_default_and_else_images_then_old_logs_and_only_then_a_pod() {
    on_bare_node(|node| {
        let disk = format!("{}/disk", paths::SCRATCH);
        mount("tmpfs", &disk, "size=200m");
        for (name, folder) in
            [("root", paths::ROOT_DIR), ("logs", paths::POD_LOGS), ("images", "/run/node/containerd/root")]
        {
            [&format!("{disk}/{name}"), folder].iter().try_for_each(std::fs::create_dir_all).unwrap();
            bind(format!("{disk}/{name}"), folder);
        }
        node.start_containerd(PodNetwork::Ipv4);
        let (registry, image) = (Registry::start(), Image::named(&Registry::reference("unused:1")));
        let image = image.with_file("bulk", "unused".repeat(1 << 20));
        registry.push(&image);
        let mut agent = node.agent_with(json!({"imageGCHighThresholdPercent": 100}));
        agent.start(manifest("puller").app(workload("app").image(&image.name).pull("Always"))).delete_and_wait();
        let chatty = shell("app", "dd if=/dev/zero bs=1M count=8 | tr '\\0' x");
        let ended = agent.add(manifest("ended").restart("Never").app(chatty));
        let script = "dd if=/dev/zero of=/in-its-layer bs=1M count=20; exec /workload run";
        let (writer, quiet) =
            (agent.add(manifest("writer").app(shell("app", script))), agent.start(plain_manifest("quiet")));
        writer.wait_for("app start");
        ended.wait_for_phase("Succeeded");
        let leave_free = |mib: u64| {
            let space = nix::sys::statvfs::statvfs(disk.as_str()).unwrap();
            let surplus = space.blocks_available() * space.fragment_size() - (mib << 20);
            std::fs::write(format!("{disk}/ballast-{}", now()), vec![1; surplus as usize]).unwrap();
        };
        leave_free(7);
        agent.restart();
        holds_for(2.0, "the default config evicts nothing", || writer.count("app signal") == 0);
        agent.kill();

        let settings = json!({"evictionHard": {"nodefs.available": "10Mi"}, "imageMinimumGCAge": "1ms", "imageGCHighThresholdPercent": 100});
        let mut agent = node.agent_with(settings);
        agent.wait_for_event("image_removed");
        holds_for(2.0, "the image was enough", || agent.events("logs_removed").is_empty());
        leave_free(7);
        agent.restart();
        assert_contains(agent.wait_for_event("logs_removed"), &["ended"]);
        holds_for(2.0, "the log was enough", || writer.count("app signal") == 0);
        assert_eq!(ended.status().phase(), "Succeeded");
        leave_free(7);
        agent.restart();
        assert_contains(wait_for_eviction(&agent, &writer), &["nodefs.available was", "This pod used 20"]);
        writer.wait_for("app exit");
        holds_for(6.0, "one pod is enough", || quiet.count("app signal") == 0);
    });
}

#[test]
fn a_pod_that_uses_up_inodes_goes() {
    on_node(|node| {
        let _disk = LoopDisk::mount(paths::ROOT_DIR);
        let mut agent = node.agent_with(json!({"evictionHard": {"nodefs.inodesFree": "80%"}}));
        let writing = |name, script: &str| {
            let app = shell("app", &format!("cd /data; {script}; exec /workload run")).mounting(&["data"]);
            manifest(name).volume("data", json!({"emptyDir": {}})).app(app)
        };
        let large = agent.add(writing("large", "dd if=/dev/zero of=one bs=1M count=30"));
        large.wait_for("app start");
        let many = agent.add(writing("many", "touch $(seq 1500)"));
        wait_until("the files", || many.count("app start") + agent.events("pod_evicted").len() > 0);
        // Its start brings a look at the disk.
        agent.restart();
        assert_contains(many.wait_for_phase("Failed").field("message"), &["resource: inodes", "nodefs.inodesFree was"]);
        holds_for(5.0, "one pod is enough", || large.count("app signal") == 0);
    });
}

#[test]
fn short_of_process_ids_past_a_soft_threshold_pods_go_in_turn_with_their_grace() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod =
            |name, script: &str| manifest(name).app(shell("app", &format!("{script} exec /workload run --linger 2")));
        let few = agent.start(pod("few", ""));
        let many = agent.start(pod("many", "for i in $(seq 20); do sleep 999 & done;"));
        let critical =
            agent.start(plain_manifest("critical").with(json!({"priorityClassName": "system-node-critical"})));
        for pod in [&few, &many] {
            pod.wait_for("app start");
        }
        agent.kill();
        let began = now();
        // No machine has that many free.
        let agent = node.agent_with(json!({
            "evictionHard": {}, "evictionSoft": {"pid.available": "5M"}, "evictionSoftGracePeriod": {"pid.available": "3s"},
            "evictionMaxPodGracePeriod": 300,
        }));
        assert_contains(wait_for_eviction(&agent, &many), &["resource: pids", "soft threshold"]);
        assert!(many.wait_for("app signal") > began + 3.0);
        assert!(few.wait_for("app signal") > many.wait_for("app exit 0"));
        few.wait_for("app exit 0");
        holds_for(2.0, "a critical pod is spared", || critical.count("app signal") == 0);
    });
}
