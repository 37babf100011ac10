//! The machine loses power, and boots again.

use serde_json::json;

use crate::harness::*;

#[test]
fn every_init_runs_again_in_order_in_a_new_sandbox_from_local_state_alone() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = manifest("server").with(json!({"volumes": [{"name": "fast", "emptyDir": {"medium": "Memory"}}]}));
        let pod = pod.init(workload("first").exits(0)).sidecar(workload("proxy").post_start(exec_hook("up")));
        let app = workload("app").with(json!({"volumeMounts": [{"name": "fast", "mountPath": "/fast"}]}));
        let pod = agent.start(pod.init(workload("second").exits(0)).app(app));
        let old_sandboxes = node.containerd().sandboxes("server");

        node.cut_power(&mut agent);
        // As if the folder were on a disk that has not come back, and containerd slow to boot.
        let away = format!("{}/away", paths::SCRATCH);
        std::fs::rename(paths::MANIFESTS, &away).unwrap();
        agent.restart();
        assert!(!pod.wait_for_phase("Unknown").container("app").is_ready());
        node.containerd().restart();

        let steps = ["first start", "first exit", "proxy hook-done up", "second start", "second exit", "app start"];
        let times = steps.map(|step| pod.wait_for_nth(2, step));
        assert!(times.is_sorted(), "{times:?}");
        pod.wait_for_restart("app", 1);
        wait_until("only a new sandbox", || {
            let sandboxes = node.containerd().sandboxes("server");
            sandboxes.len() == 1 && sandboxes != old_sandboxes
        });
        assert_contains(leftovers().join("\n"), &["volumes/fast"]);

        std::fs::rename(away, paths::MANIFESTS).unwrap();
        pod.delete_and_wait();
        pod.assert_count("app start", 2);
        node.assert_nothing_left();
    });
}

#[test]
fn pods_that_had_finished_or_were_stopping_or_may_not_restart_stay_down() {
    on_node(|node| {
        let mut agent = node.agent();
        let finished = agent.add(manifest("finished").restart("OnFailure").app(workload("app").exits(0)));
        let once = agent.start(plain_manifest("once").restart("Never"));
        let stopping = agent.start(manifest("stopping").grace(300).app(workload("app").ignores_signals()));
        finished.wait_for_phase("Succeeded");
        stopping.delete();
        stopping.wait_for("app signal");

        node.cut_power(&mut agent);
        node.containerd().restart();
        agent.restart();
        stopping.wait_until_gone();
        once.wait_for_phase("Failed");
        assert_eq!(finished.status().phase(), "Succeeded");
        node.assert_nothing_left();
        [finished, once, stopping].iter().for_each(|pod| pod.assert_count("app start", 1));
    });
}

#[test]
fn records_that_the_cut_tore_neither_skip_an_init_nor_repeat_a_finished_pod() {
    on_node(|node| {
        let mut agent = node.agent();
        let finished = agent.add(manifest("finished").restart("OnFailure").app(workload("app").exits(0)));
        let pod = agent.start(manifest("server").init(workload("setup").exits(0)).app(workload("app")));
        finished.wait_for_phase("Succeeded");
        wait_until("the finished pod's sandbox goes", || node.containerd().sandboxes("finished").is_empty());

        node.cut_power(&mut agent);
        // A rename can reach the disk before the data.
        [&finished, &pod].iter().for_each(|pod| drop(paths::write(pod.folder().unwrap().join("record.json"), "")));
        node.containerd().restart();
        agent.restart();
        let started_again = pod.wait_for_nth(2, "app start");
        assert_eq!(pod.times("setup exit").iter().filter(|exit| **exit < started_again).count(), 2);
        assert_eq!(finished.status().phase(), "Succeeded");
        finished.assert_count("app start", 1);
    });
}

#[test]
fn a_note_of_cni_that_the_power_cut_has_emptied_holds_no_pod_up() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = agent.start(plain_manifest("web"));
        node.cut_power(&mut agent);
        let notes = paths::entries("/var/lib/cni/results");
        assert!(!notes.is_empty());
        notes.iter().for_each(|note| std::fs::write(note, "").unwrap());
        node.containerd().restart();
        agent.restart();
        pod.wait_for_restart("app", 1);
        pod.delete_and_wait();
        node.assert_nothing_left();
    });
}
