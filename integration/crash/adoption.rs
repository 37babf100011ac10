//! What an agent knows of its pods after `kill -9`.

use crate::harness::Outage::AgentKilled;
use crate::harness::*;

#[test]
fn containers_are_adopted_untouched_with_their_verdicts() {
    on_node(|node| {
        let mut agent = node.agent();
        let good = workload("good").post_start(exec_hook("up")).startup(exec_probe("startup"));
        let good = good.readiness(exec_probe("ready").failures(300));
        let pod = agent.start(manifest("kept").app(good).app(workload("bad").listening().readiness(http("ready"))));
        pod.set("bad", "ready", "fail");
        let before = pod.wait_until_not_ready();
        let startup_probes = pod.count("good probe startup");

        node.suffer(AgentKilled, &mut agent, || {
            // No probe passes from here on, so only memory can keep `good` started and ready.
            pod.set("good", "startup", "fail");
            pod.set("good", "ready", "fail");
        });
        wait_until("three more probes", || {
            let status = pod.status();
            assert_eq!(status.0["status"], before.0["status"]);
            pod.count("good probe ready fail") >= 3
        });
        pod.assert_count("good probe startup", startup_probes);
        pod.assert_count("good hook up", 1);
        pod.assert_never("good signal");
        pod.assert_never("bad signal");

        pod.set("bad", "ready", "pass");
        pod.wait_until_ready();
    });
}

#[test]
fn restart_counts_and_back_off_carry_on() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = agent.add(manifest("looping").app(workload("app").exits("1,stay")));
        pod.wait_for_nth(2, "app start");
        pod.wait_for_restart("app", 1);

        // A second crash earns 10 s, if the first is remembered.
        node.suffer(AgentKilled, &mut agent, || {
            pod.exit("app", 2);
            pod.wait_for("app exit 2");
        });
        pod.wait_for_state("app", "waiting CrashLoopBackOff");
        agent.restart();
        assert_between("the back-off", pod.wait_for_nth(3, "app start") - pod.time("app exit 2"), 9.9..);
        assert_eq!(pod.wait_for_restart("app", 2).container("app").last_state(), "terminated Error 2");
    });
}

#[test]
fn a_finished_pod_or_init_is_not_run_again_though_its_container_was_pruned() {
    on_node(|node| {
        let mut agent = node.agent();
        let job = agent.add(manifest("job").restart("OnFailure").app(workload("app").exits(0)));
        let pod = agent.start(manifest("server").init(workload("setup").exits(0)).app(workload("app")));
        job.wait_for_phase("Succeeded");
        wait_until("the job's sandbox goes", || node.containerd().sandboxes("job").is_empty());
        let init = pod.container("setup");

        agent.kill();
        node.containerd().prune_container(init.id());
        agent.restart();
        pod.exit("app", 1);
        pod.wait_for_nth(2, "app start");
        assert_eq!(pod.container("setup").state(), "terminated Completed 0");
        assert_eq!(job.status().phase(), "Succeeded");
        pod.assert_count("setup start", 1);
        job.assert_count("app start", 1);
    });
}

#[test]
fn an_init_that_ended_meanwhile_counts_and_a_post_start_that_was_cut_off_runs_again() {
    on_node(|node| {
        let mut agent = node.agent();
        // It hangs as long as its switch says.
        let hooked = workload("hooked").post_start(exec_probe("up"));
        let pod = manifest("halfway").restart("Never").init(workload("setup")).app(hooked).app(workload("last"));
        Pod::named("halfway").set("hooked", "up", "hang");
        let pod = agent.add(pod);
        pod.wait_for("setup start");
        pod.wait_for_state("setup", "running");
        node.suffer(AgentKilled, &mut agent, || {
            pod.exit("setup", 0);
            pod.wait_for("setup exit");
        });

        pod.wait_for("hooked probe up hang");
        node.suffer(AgentKilled, &mut agent, || pod.set("hooked", "up", "pass"));
        pod.wait_for("last start");
        pod.assert_order(&["hooked probe up pass", "last start"]);
        pod.assert_count("setup start", 1);
        pod.assert_count("hooked start", 1);
    });
}

#[test]
fn a_manifest_removed_meanwhile_gets_a_full_ordered_stop() {
    on_node(|node| {
        let mut agent = node.agent();
        let app = workload("app").lingers(3.0).pre_stop(exec_hook("down"));
        let pod = agent.start(manifest("dropped").grace(300).sidecar(workload("proxy")).app(app));
        node.suffer(AgentKilled, &mut agent, || pod.delete());

        pod.wait_until_gone();
        pod.assert_order(&["app hook-done down", "app signal", "app exit", "proxy signal", "proxy exit"]);
        node.assert_nothing_left();
    });
}

#[test]
fn a_manifest_broken_meanwhile_runs_on_in_its_last_good_version() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = agent.start(plain_manifest("sturdy"));
        node.suffer(AgentKilled, &mut agent, || paths::write(pod.manifest_path(), "{ \"kind\": ["));
        assert_contains(agent.wait_for_event("manifest_refused"), &["sturdy.json", "last good version"]);

        pod.exit("app", 1);
        assert!(!pod.wait_for_restart("app", 1).is_being_deleted());
        pod.assert_never("app signal");
    });
}

#[test]
fn a_manifest_edited_meanwhile_replaces_its_pod_in_order() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = agent.start(manifest("edited").app(workload("old").lingers(1.0)));
        let edited = manifest("edited").app(workload("new")).to_string();
        node.suffer(AgentKilled, &mut agent, || paths::write(pod.manifest_path(), edited));
        pod.wait_for("new start");
        pod.assert_order(&["old signal", "old exit", "new start"]);
    });
}
