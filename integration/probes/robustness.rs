//! Probes against hostile targets, and on a node in trouble.

use serde_json::json;

use crate::harness::*;

#[test]
fn targets_that_hang_drip_or_never_end_cost_little_and_delay_no_other_probe() {
    on_node(|node| {
        let agent = node.agent();
        let hostile = ["hang", "drip", "drip-body", "endless"];
        let mut pod = manifest("hostile").app(workload("server").listening().readiness(http("calm")));
        pod = pod.app(workload("stuck").readiness(http("stuck").timeout(600)));
        for name in hostile {
            pod = pod.app(workload(name).readiness(http(name).timeout(1)));
        }
        let pod = agent.start(pod);
        let (memory, descriptors) = (agent.peak_memory_kib(), agent.open_descriptors());

        pod.set("server", "stuck", "hang");
        hostile.iter().for_each(|name| pod.set("server", name, name));
        for name in hostile {
            pod.wait_for_nth(10, &format!("server http {name} {name}"));
        }
        pod.wait_for_more(2, "server http calm");
        pod.assert_count("server http stuck hang", 1);
        assert!(!pod.container("hang").is_ready() && !pod.container("drip").is_ready());
        assert!(agent.peak_memory_kib() < memory + 16 * 1024);
        // Six probes may be under way, but of the forty that ended none has kept its socket.
        assert!(agent.open_descriptors() < descriptors + 10);
    });
}

#[test]
fn probes_leave_no_time_wait_socket_on_the_node() {
    on_node(|node| {
        node.containerd().import(&[Image::gateway()]);
        let https = http("secure").request(json!({"scheme": "HTTPS", "port": 8443}));
        let app = workload("app").listening().readiness(http("ready")).liveness(tcp(HTTP_PORT).failures(60));
        let front = gateway("front").readiness(grpc("")).liveness(https.failures(60));
        let pod = node.agent().start(manifest("tidy").app(app).app(front));
        pod.wait_for_nth(4, "app http secure");
        assert_eq!(output_of("ss", &["-Htn", "state", "time-wait", "dst", pod.status().ip()]), "");
    });
}

#[test]
fn an_agent_out_of_descriptors_kills_nothing() {
    on_node(|node| {
        let agent = node.agent();
        let app = workload("app").listening().startup(tcp(HTTP_PORT).failures(60)).liveness(http("live").failures(1));
        let pod = agent.start(manifest("starved").app(app));
        let limit_descriptors = |soft: u32| {
            output_of("prlimit", &[&format!("--pid={}", agent.pid()), &format!("--nofile={soft}:")]);
        };
        limit_descriptors(3);
        assert_contains(agent.wait_for_event("probe_error"), &["open files"]);
        let_pass(4.0);

        limit_descriptors(1024);
        pod.wait_for_more(2, "app http live");
        pod.assert_never("app signal");
    });
}

#[test]
fn exec_probes_that_cannot_reach_containerd_are_no_failures() {
    on_node(|node| {
        let app = workload("app").liveness(exec_probe("live").failures(2)).readiness(exec_probe("ready").failures(2));
        let agent = node.agent();
        let pod = agent.start(manifest("cut-off").app(app));
        node.containerd().kill();
        pod.wait_for_phase("Unknown");
        node.containerd().restart();

        pod.wait_for_more(3, "app probe live");
        pod.assert_never("app signal");
        assert_eq!(agent.events("probe_failed").len(), 0);
    });
}

#[test]
fn a_container_that_blocks_on_its_output_while_containerd_is_frozen_is_not_killed() {
    on_node(|node| {
        let app = workload("app").listening().option("--chatter", 5).startup(tcp(HTTP_PORT).failures(60));
        let pod =
            node.agent().start(manifest("chatty").app(app.liveness(http("live").period(3).timeout(3).failures(4))));
        node.containerd().freeze();
        pod.wait_for_phase("Unknown");
        let_pass(16.0);
        // The server prints each connection, so with its output blocked it answers none.
        assert_between("the server's silence", now() - pod.times("app http live").last().unwrap_or(&0.0), 12.0..);
        node.containerd().thaw();

        pod.wait_for_phase("Running");
        let_pass(4.0);
        pod.wait_for_more(1, "app http live");
        pod.assert_never("app signal");
    });
}

#[test]
fn failures_are_counted_afresh_after_an_outage() {
    on_node(|node| {
        let app = workload("app").listening().ignores_signals().startup(tcp(HTTP_PORT).failures(60));
        let pod = node.agent().start(manifest("afresh").app(app.liveness(http("live").failures(4))));
        node.containerd().freeze();
        pod.wait_for_phase("Unknown");
        pod.set("app", "live", "fail");
        let_pass(6.0);
        let thawed = now();
        node.containerd().thaw();
        // Four failures span three periods, less the time that the first was under way.
        assert_between("the kill", pod.wait_for("app signal") - thawed, 2.5..);
    });
}
