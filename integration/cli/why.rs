//! For each common trouble, `describe` or `timeline` names the cause, and so does the JSON log alone.

use serde_json::{Value, json};

use crate::harness::*;

/// The first line of `describe` comes to hold all of `sentence`, and an entry of the log all of `entry`.
#[track_caller]
fn assert_explained(node: &Node, agent: &Agent, pod: &str, sentence: &[&str], event: &str, entry: &[&str]) {
    let has_all = |text: &str, parts: &[&str]| parts.iter().all(|part| text.contains(part));
    wait_until(&format!("{pod} is listed"), || Pod::named(pod).is_listed());
    wait_until(&format!("describe {pod} opens with {sentence:?}"), || {
        has_all(node.ask(&format!("describe {pod}")).lines().next().unwrap_or_default(), sentence)
    });
    wait_until(&format!("{event} with {entry:?}"), || {
        agent
            .events(event)
            .iter()
            .any(|found| found.get("pod").is_none_or(|name| name == pod) && has_all(&found.to_string(), entry))
    });
}

#[test]
fn what_keeps_a_container_from_starting() {
    on_node(|node| {
        let (_registry, agent) = (Registry::start(), node.agent());
        let typo = Registry::reference("typo:1");
        let needs_secret = workload("app").with(json!({"envFrom": [{"secretRef": {"name": "login"}}]}));
        let absent = json!({"hostPath": {"path": "/run/node/absent", "type": "Directory"}});
        agent.add(manifest("image").app(workload("app").image(&typo)));
        agent.add(manifest("command").app(container("app", WORKLOAD_IMAGE).with(json!({"command": ["nope"]}))));
        agent.add(manifest("path").volume("data", absent).app(workload("app").mounting(&["data"])));
        agent.add(manifest("secret").app(needs_secret));

        let image = [typo.as_str(), "not found", "podward image import"];
        assert_explained(node, &agent, "image", &[&image[..], &["the next try is in"]].concat(), "pull_failed", &image);
        let command = ["nope", "executable file", "not found in $PATH"];
        assert_explained(node, &agent, "command", &command, "container_exited", &command);
        let path = ["hostPath /run/node/absent does not exist", "DirectoryOrCreate"];
        assert_explained(node, &agent, "path", &path, "pod_blocked", &path);
        let secret = ["Secret default/login does not exist"];
        assert_explained(node, &agent, "secret", &secret, "container_failed", &secret);
        let table = node.ask("get");
        wait_until("the pull backs off", || node.ask("get image").contains("ImagePullBackOff"));
        assert_contains(table, &["CreateContainerConfigError", "ContainerCreating"]);
    });
}

#[test]
fn what_keeps_a_container_from_staying_up() {
    on_node(|node| {
        let agent = node.agent();
        agent.add(manifest("crash").app(shell("app", "echo no database; exit 3")));
        let limit = json!({"resources": {"limits": {"memory": "32Mi"}}});
        agent.add(manifest("greedy").app(workload("app").option("--allocate", 200).with(limit)));

        assert_explained(
            node,
            &agent,
            "crash",
            &["exited with code 3", "crash loop", "it restarts in"],
            "back_off",
            &["code 3"],
        );
        assert_contains(node.ask("describe crash"), &["Last exit:", "| no database"]);
        assert_explained(node, &agent, "greedy", &["ran out of memory", "OOMKilled"], "oom_killed", &["32Mi"]);
    });
}

#[test]
fn what_keeps_a_running_container_from_being_ready() {
    on_node(|node| {
        let agent = node.agent();
        for (pod, answer, timeout) in [("sick", "status 503", 20), ("slow", "hang", 1)] {
            Pod::named(pod).set("app", "ready", answer);
            agent.add(manifest(pod).app(workload("app").listening().readiness(http("ready").timeout(timeout))));
        }
        agent.add(manifest("stuck").app(workload("app").post_start(exec_hook("up").taking(1000.0))));

        assert_explained(
            node,
            &agent,
            "sick",
            &["readiness probe of container app fails", "HTTP 503"],
            "probe_failed",
            &["HTTP 503"],
        );
        assert_explained(node, &agent, "slow", &["timed out after 1s"], "probe_failed", &["timed out after 1s"]);
        assert_explained(
            node,
            &agent,
            "stuck",
            &["postStart hook of container app has been running for"],
            "hook_started",
            &["postStart"],
        );
        assert_contains(node.ask("timeline stuck"), &["postStart still running after"]);
        assert!(agent.events("hook_finished").is_empty());
        wait_until("repeats are counted", || node.ask("describe sick").contains("times in a row: HTTP 503"));
    });
}

#[test]
fn who_spent_the_grace_period_is_known_after_the_pod_and_the_agent_are_gone() {
    on_node(|node| {
        let mut agent = node.agent();
        let eater =
            agent.start(manifest("eater").grace(8).app(workload("app").pre_stop(exec_hook("down").taking(1000.0))));
        let deaf =
            agent.start(manifest("deaf").grace(8).sidecar(workload("proxy")).app(workload("app").ignores_signals()));
        eater.delete();
        deaf.delete();
        let waiting = ["is not gone yet", "has not exited in the", "since SIGTERM", "it is killed in"];
        assert_explained(node, &agent, "deaf", &waiting, "signal_sent", &["SIGTERM"]);
        assert_explained(
            node,
            &agent,
            "eater",
            &["preStop hook of container app"],
            "hook_abandoned",
            &["used up the grace period"],
        );
        assert_contains(agent.wait_for_event("container_killed"), &["deaf", "ignored SIGTERM"]);
        eater.wait_until_gone();
        deaf.wait_until_gone();

        agent.restart();
        assert_contains(node.ask("timeline eater"), &["The 8s grace period ran out: app spent", "on its preStop hook"]);
        assert_contains(node.ask("timeline deaf"), &["grace ends at 8s", "on ignoring SIGTERM until it was killed"]);
        let timeline: Value = serde_json::from_str(&node.ask("timeline deaf -o json")).unwrap();
        let stop = &timeline["stops"][0];
        assert_eq!(stop["deadline_ms"].as_u64().unwrap() - stop["start_ms"].as_u64().unwrap(), 8000);
        assert_eq!([&timeline["rows"][1]["container"], &stop["spent_by"][0]["container"]], ["proxy", "app"]);
        assert_contains(node.ask("timeline deaf -o svg"), &["<svg xmlns", "SIGKILL", "</svg>"]);
        assert_contains(node.podward(&["describe", "deaf"]).finish().assert_code(1).stdout, &["is gone"]);
    });
}

#[test]
fn containerd_being_away() {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.start(plain_manifest("adrift"));
        node.containerd().kill();
        pod.wait_for_phase("Unknown");
        assert_explained(
            node,
            &agent,
            "adrift",
            &["containerd has not answered for"],
            "runtime_unavailable",
            &["containerd.sock"],
        );
        assert_contains(node.ask("get"), &["Unknown"]);
        assert_contains(node.refused("restart adrift"), &["containerd is not answering"]);
    });
}

#[test]
fn a_hooks_output_is_shown_but_not_the_secret_or_the_escape_codes_in_it() {
    on_node(|node| {
        let agent = node.agent();
        let hook = exec(&["sh", "-c", r"printf 'logged in with %s \033[2J' $PASSWORD"]);
        let app = workload("app").post_start(hook).with(json!({"envFrom": [{"secretRef": {"name": "login"}}]}));
        agent.put("all", &[manifest("chatty").app(app).object(), secret("login", json!({"PASSWORD": "open-sesame"}))]);
        node.ask("wait chatty --for ready --timeout 60s");
        assert_contains(node.ask("describe chatty"), &["is Ready", r"exit code 0: logged in with [secret] \u{1b}[2J"]);
        assert_nowhere(&agent, "open-sesame");
    });
}
