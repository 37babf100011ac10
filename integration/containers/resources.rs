//! Requests and limits: QoS classes, cgroups, OOM scores and OOM kills.

use std::path::Path;

use serde_json::{Value, json};

use crate::harness::*;

fn sized(name: &str, resources: Value) -> Container {
    workload(name).with(json!({"resources": resources}))
}

/// A script that prints the CPU quota and memory limit of a cgroup.
fn limits_of(cgroup: &str) -> String {
    if is_cgroup_v2() {
        format!("cd /sys/fs/cgroup/{cgroup}; cut -d' ' -f1 cpu.max memory.max")
    } else {
        format!("cd /sys/fs/cgroup; cat cpu/{cgroup}/cpu.cfs_quota_us memory/{cgroup}/memory.limit_in_bytes")
    }
}

fn is_cgroup_v2() -> bool {
    Path::new("/sys/fs/cgroup/cgroup.controllers").exists()
}

#[test]
fn each_qos_class_has_its_cgroup_limits_and_oom_score() {
    on_node(|node| {
        let agent = node.agent();
        let limits = |cpu, memory| json!({"limits": {"cpu": cpu, "memory": memory}});
        let guaranteed = manifest("guaranteed")
            .init(sized("init", limits("900m", "32Mi")).exits(0))
            .app(sized("app", limits("500m", "64Mi")))
            .app(sized("other", limits("250m", "48Mi")));
        let memory = nix::sys::sysinfo::sysinfo().unwrap().ram_total();
        let burstable = manifest("burstable")
            .sidecar(workload("proxy"))
            .app(sized("app", json!({"requests": {"cpu": "100m", "memory": memory / 4 + 1}})));
        let pods = [guaranteed, burstable, plain_manifest("besteffort")].map(|pod| agent.add(pod));
        // The test's containerd grants no score below its own.
        let lowest = paths::read("/proc/self/oom_score_adj").trim().parse::<i32>().unwrap().max(-997);
        let expected = [
            ("Guaranteed", "kubepods", lowest, [921, 36]),
            ("Burstable", "kubepods/burstable", 750, [102, 4]),
            ("BestEffort", "kubepods/besteffort", 1000, [2, 1]),
        ];
        for (pod, (class, parent, score, [shares, weight])) in pods.iter().zip(expected) {
            let status = pod.wait_until_ready();
            let cgroup = format!("{parent}/pod{}", status.uid());
            assert_eq!(status.field("qosClass"), class);
            assert_eq!(pod.inside("app", "cat /proc/1/oom_score_adj"), score.to_string());
            let (hierarchy, file, value) =
                if is_cgroup_v2() { ("", "cpu.weight", weight) } else { ("cpu", "cpu.shares", shares) };
            let folder = Path::new("/sys/fs/cgroup").join(hierarchy).join(cgroup);
            assert_eq!(paths::read(folder.join(file)).trim(), value.to_string());
            assert!(folder.join(status.container("app").id()).is_dir());
        }
        assert_eq!(pods[1].inside("proxy", "cat /proc/1/oom_score_adj"), "750");
        assert_eq!(pods[0].inside("app", &limits_of("")), format!("50000\n{}", 64 << 20));
        let of_pod = limits_of(&format!("kubepods/pod{}", pods[0].status().uid()));
        assert_eq!(output_of("sh", &["-c", &of_pod]), format!("90000\n{}\n", 112 << 20));
    });
}

#[test]
fn a_container_over_its_memory_limit_is_reported_as_oom_killed() {
    on_node(|node| {
        let agent = node.agent();
        let greedy = sized("app", json!({"limits": {"memory": "32Mi"}})).option("--allocate", 128);
        let pod = agent.add(manifest("greedy").restart("Never").app(greedy));
        assert_eq!(pod.wait_for_state("app", "terminated OOMKilled 137").phase(), "Failed");
        assert_eq!(agent.wait_for_event("oom_killed")["container"], "app");
    });
}

#[test]
fn an_oom_kill_that_containerd_missed_is_found_in_the_kernels_log() {
    on_node(|node| {
        let mut agent = node.agent();
        let names = ["starved", "shot", "unwatched"];
        let pod = agent.start(names.map(workload).into_iter().fold(manifest("trio").restart("Never"), Manifest::app));
        let [starved, shot, unwatched] = names.map(|name| pod.container(name).id().to_owned());
        let record = |victim| {
            format!(
                "6,1,1,-;oom-kill:constraint=CONSTRAINT_MEMCG,cpuset={shot},task_memcg=/kubepods/{victim},task=workload\n"
            )
        };
        bind(paths::write("kmsg", record(&starved) + &record(&unwatched)), "/dev/kmsg");
        node.containerd().kill_task(&starved);
        node.containerd().kill_task(&shot);
        assert_eq!(agent.wait_for_event("oom_killed")["container"], "starved");
        pod.wait_for_state("starved", "terminated OOMKilled 137");
        pod.wait_for_state("shot", "terminated Error 137");

        // No exit event tells of this one.
        agent.kill();
        node.containerd().kill_task(&unwatched);
        wait_until("its task is gone", || !node.containerd().ctr(&["tasks", "list", "--quiet"]).contains(&unwatched));
        agent.restart();
        let status = pod.wait_for_phase("Failed");
        let states = names.map(|name| status.container(name).state());
        assert_eq!(states, ["terminated OOMKilled 137", "terminated Error 137", "terminated OOMKilled 137"]);
    });
}

#[test]
fn kubepods_and_burstable_weigh_what_their_pods_may_use() {
    on_node(|node| {
        let cores = nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN).unwrap().unwrap();
        let mut agent = node.agent_with(json!({"systemReserved": {"cpu": (cores - 2).to_string()}}));
        let weigh = |cgroup: &str| {
            let (hierarchy, file) = if is_cgroup_v2() { ("", "cpu.weight") } else { ("cpu", "cpu.shares") };
            paths::read(format!("/sys/fs/cgroup/{hierarchy}/{cgroup}/{file}")).trim().parse::<u64>().unwrap()
        };
        let weight = |shares: u64, weight| if is_cgroup_v2() { weight } else { shares };
        let asking = |name, cpu| manifest(name).app(sized("app", json!({"requests": {"cpu": cpu}})));
        let large = agent.start(asking("large", "1"));
        agent.restart();
        agent.start(asking("small", "700m"));
        assert_eq!(["kubepods/burstable", "kubepods"].map(weigh), [weight(1740, 67), weight(2048, 79)]);

        // Another owner's pod counts too, and its want of a config file undoes nothing.
        node.run(asking("guest", "300m")).wait_for_stdout("[app] start");
        large.delete_and_wait();
        assert_eq!(weigh("kubepods/burstable"), weight(1024, 39));
        assert_eq!(weigh("kubepods"), weight(2048, 79));
    });
}
