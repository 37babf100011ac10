//! What any cluster with a podward Node must do. These tests have a kubeconfig and nothing else.

use std::process::Command;

use serde_json::json;

use crate::harness::*;

const ORDER: [&str; 6] = ["web exit", "otel signal", "otel exit", "logs signal", "logs exit", "mesh signal"];

fn five_containers(name: &str) -> Manifest {
    let slow = |name| workload(name).lingers(0.5);
    let pod = manifest(name).grace(300).sidecar(slow("mesh")).sidecar(slow("logs")).sidecar(slow("otel"));
    pod.app(slow("web").pre_stop(exec_hook("down").taking(0.5))).app(slow("redis"))
}

#[test]
fn workloads_roll_out_update_and_complete() {
    on_any_cluster(|kube| {
        let pod = |name| kube.pinned(manifest(name).app(workload("app")));
        let job = manifest("batch").restart("Never").sidecar(workload("proxy").option("--signal-code", 1));
        kube.apply(&[
            pod("web").template_of("Deployment", json!({"replicas": 2})),
            pod("db").template_of("StatefulSet", json!({"replicas": 2, "serviceName": "db"})),
            pod("daemon").template_of("DaemonSet", json!({})),
            kube.pinned(job.app(workload("app").exits_after(0.5, 0))).template_of("Job", json!({})),
        ]);
        let first = kube.wait_for_replicas("web", 2);
        kube.ask("set env deployment/web VERSION=2");
        kube.ask("rollout status deployment/web --timeout=60s");
        for new in kube.wait_for_replicas("web", 2) {
            assert_eq!(kube.sh(new.name(), "echo $VERSION"), "2\n");
        }
        first.iter().for_each(|old| kube.pod(old.name()).assert_order(&["app signal SIGTERM", "app exit 0"]));

        kube.wait_for_replicas("db", 2);
        assert!(kube.pod("db-0").time("app start") < kube.pod("db-1").wait_for("app start"));
        assert_contains(
            kube.sh("db-1", "hostname; cat /etc/hosts"),
            &["db-1\n", &format!("db-1.db.{}.svc.", kube.namespace)],
        );
        assert_eq!(kube.wait_for_replicas("daemon", 1)[0].0["spec"]["nodeName"], kube.node);

        kube.ask("wait job/batch --for=condition=Complete --timeout=60s");
        let done = Status(kube.get("pods -l app=batch")["items"][0].take());
        assert_eq!((done.phase(), done.container("proxy").state().as_str()), ("Succeeded", "terminated Error 1"));
    });
}

#[test]
fn delete_and_drain_keep_the_termination_order() {
    on_any_cluster(|kube| {
        let labelled = five_containers("drained").metadata(json!({"labels": {"drained-in": kube.namespace}}));
        let (deleted, drained) = (kube.start(five_containers("deleted")), kube.start(labelled));
        kube.ask("delete pod deleted --timeout=60s");
        let selector = format!("--pod-selector drained-in={}", kube.namespace);
        let drain = kube.attempt(&format!("drain {} --force --timeout=60s {selector}", kube.node));
        kube.ask(&format!("uncordon {}", kube.node));
        drain.expect("the drain ends");
        // kubectl has returned, so all of it must have happened by now.
        for pod in [deleted, drained] {
            pod.assert_order(&["web hook-done down", "web signal SIGTERM"]);
            pod.assert_order(&["redis exit", "otel signal"]);
            pod.assert_order(&ORDER);
            pod.assert_count("mesh exit 0", 1);
            assert!(!pod.is_listed());
        }
    });
}

#[test]
fn a_failing_readiness_probe_takes_the_pod_out_of_its_service() {
    on_any_cluster(|kube| {
        let proxy = workload("proxy").readiness(exec_probe("ready").failures(1));
        let app = workload("app").listening().readiness(http("ready").failures(1));
        let pod = kube.start(manifest("served").metadata(json!({"labels": {"app": "served"}})).sidecar(proxy).app(app));
        kube.ask("expose pod served --port 8080");
        let address = pod.status().ip().to_owned();
        let wait_for_endpoint = |is_ready: bool| {
            kube.wait_for_items("endpointslices -l kubernetes.io/service-name=served", |slices| {
                let endpoint = &slices.first()?["endpoints"][0];
                (endpoint["addresses"][0] == address && endpoint["conditions"]["ready"] == is_ready).then_some(())
            });
        };
        wait_for_endpoint(true);
        for container in ["app", "proxy"] {
            pod.set(container, "ready", "fail");
            wait_for_endpoint(false);
            pod.set(container, "ready", "pass");
            wait_for_endpoint(true);
        }
        assert_contains(kube.ask("describe pod served"), &["Started", "Unhealthy", "HTTP 500", "Ready", &address]);
    });
}

#[test]
fn kubectl_logs_follows_and_selects() {
    on_any_cluster(|kube| {
        let pod = kube.start(manifest("talker").app(workload("app")));
        let mut follower = kube.spawn("logs talker -f");
        follower.wait_for("start\n");
        assert_contains(kube.attempt("logs talker --previous").unwrap_err(), &["has not been restarted"]);
        pod.exit("app", 5);
        assert_eq!((follower.exit_code(), follower.output().as_str()), (Some(0), "start\nexit 5\n"));

        pod.wait_for_restart("app", 1);
        assert_eq!(kube.ask("logs talker --previous --tail 1"), "exit 5\n");
        assert_eq!(kube.ask("logs talker --previous --limit-bytes 3"), "sta");
        assert_eq!(kube.ask("logs talker --previous --since-time 2999-01-01T00:00:00Z"), "");
        let stamped = kube.ask("logs talker --previous --timestamps --since 1h");
        let (time, rest) = stamped.split_once(' ').expect("a line has a time");
        assert!(time.parse::<jiff::Timestamp>().is_ok() && rest.starts_with("start\n"), "{stamped}");

        kube.add(manifest("never").app(never_starting("app"))).wait_for_state("app", "waiting ErrImageNeverPull");
        assert_contains(kube.attempt("logs never").unwrap_err(), &["waiting to start", "imagePullPolicy is Never"]);
    });
}

/// kubectl asks for a terminal only if it has one itself.
fn in_terminal(kubectl: &Command) -> Background {
    let words = [kubectl.get_program()].into_iter().chain(kubectl.get_args());
    let line: Vec<String> = words.map(|word| format!("'{}'", word.display())).collect();
    let mut script = Command::new("script");
    script.args([
        "--quiet",
        "--return",
        "--command",
        &format!("stty rows 30 cols 97; {}", line.join(" ")),
        "/dev/null",
    ]);
    Background::spawn(script)
}

#[test]
fn kubectl_reaches_into_a_pod() {
    on_any_cluster(|kube| {
        let echo = shell("echo", "while read line; do echo \"heard $line\"; done").with(json!({"stdin": true}));
        let pod = kube.start(manifest("open").grace(1).app(workload("app").listening()).app(echo));

        assert_eq!(kube.feed("exec -i open -c app -- wc -c", "12345").as_deref(), Ok("5\n"));
        assert_contains(kube.attempt("exec open -c app -- ls /absent").unwrap_err(), &["No such file", "exit code 1"]);
        let mut terminal = in_terminal(&kube.command("exec -it open -c app -- sh"));
        terminal.wait_for("# ");
        terminal.type_in("tty; until stty size | grep 97; do sleep 0.1; done; exit 7\n");
        assert_eq!(terminal.exit_code(), Some(7), "{}", terminal.output());
        assert_contains(terminal.output(), &["/dev/pts/"]);

        let mut attached = kube.spawn("attach -i open -c echo");
        wait_until("an answer", || {
            attached.type_in("hello\n");
            attached.output().contains("heard hello")
        });

        let folder = tempfile::tempdir().unwrap();
        let (there, back) = (folder.path().join("there"), folder.path().join("back"));
        let bytes: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(3 << 20).collect();
        std::fs::write(&there, &bytes).unwrap();
        kube.ask(&format!("cp -c app {} open:/tmp/copy", there.display()));
        kube.ask(&format!("cp -c app open:/tmp/copy {}", back.display()));
        assert!(std::fs::read(back).unwrap() == bytes, "the copy differs");

        pod.wait_for("app listen");
        let forward = kube.spawn("port-forward pod/open --address 127.0.0.1 :8080");
        forward.wait_for(" -> 8080");
        let address = forward.output().split(' ').nth(2).expect("it names its address").to_owned();
        assert_eq!(http_get(&address, "/forwarded").map(|answer| answer.body).as_deref(), Some("ok"));
        pod.assert_count("app http forwarded", 1);
    });
}

#[test]
fn kubectl_debug_adds_a_container_that_sees_its_target_and_runs_once() {
    on_any_cluster(|kube| {
        let pod = kube.start(manifest("sick").app(workload("app")));
        let words = format!("debug sick -it --profile=general --image={WORKLOAD_IMAGE} --target=app -c helper -- sh");
        let mut terminal = in_terminal(&kube.command(&words));
        pod.wait_for_state("helper", "running");
        wait_until("the target's process", || {
            terminal.type_in("ps\n");
            terminal.output().contains("/workload run")
        });
        terminal.type_in("exit 3\n");
        pod.wait_for_state("helper", "terminated Error 3");
        holds_for(2.0, "the pod is untouched", || {
            let status = pod.status();
            status.is_ready() && status.container("helper").state() == "terminated Error 3"
        });
        assert_contains(kube.ask("logs sick -c helper"), &["/workload run"]);
        pod.assert_count("app start", 1);
    });
}
