//! Startup probes on apps, sidecars and ordinary init containers.

use crate::harness::*;

fn patient_startup() -> Handler {
    exec_probe("up").failures(999)
}

#[test]
fn it_holds_the_other_probes_back_and_runs_again_only_for_a_new_instance() {
    on_node(|node| {
        Pod::named("slow").set("app", "up", "fail");
        let app =
            workload("app").startup(patient_startup()).liveness(exec_probe("live")).readiness(exec_probe("ready"));
        let pod = node.agent().add(manifest("slow").app(app));
        pod.wait_for_nth(3, "app probe up fail");
        assert_eq!(pod.status().phase(), "Running");
        assert!(!pod.container("app").is_started());

        pod.set("app", "up", "pass");
        assert!(pod.wait_until_ready().container("app").is_started());
        pod.wait_for_nth(3, "app probe live");
        pod.assert_order(&["app probe up pass", "app probe live"]);
        pod.assert_order(&["app probe up pass", "app probe ready"]);
        pod.assert_count("app probe up pass", 1);

        pod.exit("app", 1);
        let probed_again = pod.wait_for_nth(2, "app probe up pass");
        assert!(probed_again > pod.time("app exit"));
    });
}

#[test]
fn it_kills_when_its_tries_run_out_and_no_sooner_however_many_early_tries_failed() {
    on_node(|node| {
        let agent = node.agent();
        let app = workload("app").startup(tcp(1).delay(2).period(2).failures(3)).pre_stop(exec_hook("down"));
        let added = now();
        let pod = agent.add(manifest("hopeless").app(app));
        pod.wait_for_nth(2, "app start");
        pod.assert_order(&["app hook", "app signal"]);
        assert_between("the allowance", pod.time("app hook") - added, 8.0..);
    });
}

#[test]
fn a_sidecars_gates_the_init_sequence() {
    on_node(|node| {
        Pod::named("gated").set("proxy", "up", "fail");
        let pod = manifest("gated").sidecar(workload("proxy").startup(patient_startup()));
        let pod = node.agent().add(pod.init(workload("setup").exits(0)).app(workload("app")));
        pod.wait_for_nth(3, "proxy probe up fail");
        assert_eq!(pod.status().phase(), "Pending");

        pod.set("proxy", "up", "pass");
        pod.wait_for("app start");
        pod.assert_order(&["proxy probe up pass", "setup start", "app start"]);
    });
}

#[test]
fn a_sidecar_that_fails_it_is_retried_even_under_never() {
    on_node(|node| {
        Pod::named("retried").set("proxy", "up", "fail");
        let pod = manifest("retried").restart("Never").sidecar(workload("proxy").startup(exec_probe("up").failures(1)));
        let pod = node.agent_with_short_back_off().add(pod.app(workload("app")));
        pod.wait_for_nth(3, "proxy start");
        pod.assert_never("app start");
        pod.set("proxy", "up", "pass");
        pod.wait_for("app start");
    });
}

#[test]
fn on_an_ordinary_init_a_pass_starts_nothing_and_exit_zero_does_even_without_one() {
    on_node(|node| {
        Pod::named("inits").set("unproven", "up", "fail");
        let probed = |name| workload(name).startup(patient_startup());
        let pod =
            node.agent().add(manifest("inits").init(probed("proven")).init(probed("unproven")).app(workload("app")));
        pod.wait_for("proven probe up pass");
        holds_for(2.0, "the next init waits", || pod.count("unproven start") == 0);
        pod.exit("proven", 0);
        pod.wait_for("unproven probe up fail");
        pod.exit("unproven", 0);
        pod.wait_until_ready();
        pod.assert_count("unproven start", 1);
    });
}

#[test]
fn an_ordinary_init_that_runs_out_of_tries_has_failed_even_if_it_exits_zero() {
    on_node(|node| {
        let agent = node.agent();
        let [once, again] = [("once", "Never"), ("again", "OnFailure")].map(|(name, policy)| {
            let setup = workload("setup").startup(tcp(1).failures(2));
            agent.add(manifest(name).restart(policy).init(setup).app(workload("app")))
        });
        once.wait_for_phase("Failed");
        again.wait_for_nth(2, "setup start");
        for pod in [once, again] {
            pod.assert_order(&["setup signal", "setup exit 0"]);
            pod.assert_never("app start");
        }
    });
}

#[test]
fn it_ends_when_the_pod_begins_to_stop() {
    on_node(|node| {
        Pod::named("leaving").set("proxy", "up", "fail");
        let proxy = workload("proxy").ignores_signals().startup(patient_startup());
        let pod = node.agent().add(manifest("leaving").grace(300).sidecar(proxy).app(workload("app")));
        pod.wait_for("proxy probe up");
        pod.delete();
        pod.wait_for("proxy signal");
        // One attempt may have been under way.
        let most = pod.count("proxy probe") + 1;
        holds_for(4.0, "no further try", || pod.count("proxy probe") <= most);
    });
}
