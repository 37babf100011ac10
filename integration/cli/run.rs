//! `podward run`.

use std::io::Read;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::*;

fn job(name: &str) -> Manifest {
    manifest(name).restart("Never")
}

#[test]
fn output_goes_to_stdout_under_the_containers_name_and_the_lifecycle_to_stderr() {
    on_node(|node| {
        let pod = job("hello").init(shell("setup", "echo before")).app(shell("app", "echo after >&2"));
        let output = node.run(pod).finish().assert_code(0);
        assert_eq!(output.stdout, "[setup] before\n[app] after\n");
        assert_eq!(output.events("container_exited").len(), 2);
        node.assert_nothing_left();
    });
}

#[test]
fn no_output_is_lost_or_split_however_fast_or_long() {
    on_node(|node| {
        // containerd's shim drops what is still in a dead container's pipe after two seconds, so the app stays.
        let script = "seq 20000; head -c 40000 /dev/zero | tr '\\0' x; echo
            until [ -e /shared/seen ]; do sleep 0.1; done; printf unfinished";
        let mut run = node.run(job("flood").app(shell("app", script)));
        run.wait_for_stdout("x\n");
        paths::write("shared/seen", "");
        let output = run.finish().assert_code(0);
        let lines = (1..=20000).map(|number| number.to_string()).chain(["x".repeat(40000), "unfinished".into()]);
        assert!(output.stdout.lines().eq(lines.map(|line| format!("[app] {line}"))));
    });
}

#[test]
fn with_several_pods_the_prefix_names_the_pod_and_each_has_one_timeline() {
    on_node(|node| {
        let [one, two] = ["one", "two"].map(|name| job(name).app(shell("app", &format!("echo from {name}"))).save());
        let output = node.podward(&["--log-format", "text", "run", &one, &two]).finish().assert_code(0);
        assert_eq!(output.stderr.matches("Timeline of").count(), 2, "{}", output.stderr);
        assert_contains(output.stdout, &["[one/app] from one\n", "[two/app] from two\n"]);
    });
}

#[test]
fn the_output_of_a_restarted_container_is_followed_too() {
    on_node(|node| {
        let pod = manifest("retry").restart("OnFailure").app(workload("app").exits("1,0"));
        let output = node.run(pod).finish().assert_code(0);
        assert_eq!(output.stdout, "[app] start\n[app] exit 1\n[app] start\n[app] exit 0\n");
    });
}

#[test]
fn the_lifecycle_is_text_on_a_terminal_or_on_request() {
    on_node(|node| {
        let file = job("readable").app(shell("app", "true")).save();
        let requested = node.podward(&["--log-format", "text", "run", &file]).finish().assert_code(0).stderr;

        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut run = node.podward_command(&["run", &file]).stderr(terminal.slave).spawn().unwrap();
        let mut shown = Vec::new();
        // A terminal reports its closing as an error.
        std::fs::File::from(terminal.master).read_to_end(&mut shown).unwrap_err();
        assert!(run.wait().unwrap().success());

        for text in [requested, String::from_utf8(shown).unwrap()] {
            assert!(text.contains("app") && !text.contains("\"event\""), "{text}");
        }
    });
}

#[test]
fn the_exit_code_is_that_of_the_first_app_to_fail() {
    on_node(|node| {
        let mut run = node.run(job("failing").app(workload("later")).app(workload("sooner").exits(7)));
        run.wait_for_event("container_exited");
        Pod::named("failing").exit("later", 9);
        run.finish().assert_code(7);
        node.assert_nothing_left();
    });
}

#[test]
fn the_exit_code_is_that_of_a_failed_init_and_never_a_sidecars() {
    on_node(|node| {
        let proxy = workload("proxy").option("--signal-code", 9);
        let failing = job("init").sidecar(proxy.clone()).init(workload("setup").exits(5)).app(workload("app"));
        node.run(failing).finish().assert_code(5);
        node.run(job("sidecar").sidecar(proxy).app(workload("app").exits(0))).finish().assert_code(0);
    });
}

#[test]
fn ctrl_c_or_sigterm_stops_the_pod_in_order_and_is_a_success() {
    on_node(|node| {
        for (name, signal) in [("interrupted", Signal::SIGINT), ("terminated", Signal::SIGTERM)] {
            let app = workload("app").lingers(1.0).option("--signal-code", 143).pre_stop(exec_hook("down"));
            let mut run = node.run(manifest(name).sidecar(workload("proxy")).app(app));
            run.wait_for_stdout("[app] start");
            run.signal(signal);
            assert_contains(run.finish().assert_code(0).stdout, &["[proxy] exit 0"]);
            Pod::named(name).assert_order(&["app hook", "app signal", "app exit", "proxy signal"]);
            node.assert_nothing_left();
        }
    });
}

#[test]
fn a_second_ctrl_c_kills() {
    on_node(|node| {
        let pod = manifest("deaf").grace(300).sidecar(workload("proxy").ignores_signals().pre_stop(sleep_hook(200)));
        let mut run = node.run(pod.app(workload("app").ignores_signals()));
        run.wait_for_stdout("[app] start");
        run.signal(Signal::SIGINT);
        run.wait_for_stdout("[app] signal SIGTERM");
        holds_for(1.0, "the first waits for the grace period", || run.is_running());
        run.signal(Signal::SIGINT);
        run.finish().assert_code(137);
        node.assert_nothing_left();
    });
}

#[test]
fn stop_after_counts_from_when_all_pods_are_ready() {
    on_node(|node| {
        let quick = plain_manifest("quick").save();
        let slow = manifest("slow").init(workload("setup").exits_after(3.0, 0)).app(workload("app")).save();
        node.podward(&["run", "--stop-after", "2s", &quick, &slow]).finish().assert_code(0);
        let waited = Pod::named("quick").time("app signal") - Pod::named("slow").time("setup exit");
        assert_between("the time to the stop", waited, 2.0..);
        node.assert_nothing_left();
    });
}

#[test]
fn a_requested_stop_that_needs_sigkill_is_a_failure() {
    on_node(|node| {
        let file = manifest("deaf").grace(1).app(workload("app").ignores_signals()).save();
        node.podward(&["run", "--stop-after", "1s", &file]).finish().assert_code(137);
    });
}

#[test]
fn two_runs_and_an_agent_keep_to_their_own_pods_even_of_one_name() {
    on_node(|node| {
        let pod = node.agent().start(plain_manifest("same"));
        let runs = [(); 2].map(|()| node.run(plain_manifest("same")));
        runs.iter().for_each(|run| run.wait_for_stdout("[app] start"));

        for (stopped_before, mut run) in runs.into_iter().enumerate() {
            assert!(run.is_running());
            run.signal(Signal::SIGINT);
            assert_eq!(run.finish().assert_code(0).stdout, "[app] start\n[app] signal SIGTERM\n[app] exit 0\n");
            pod.assert_count("app signal", stopped_before + 1);
        }
        pod.assert_count("app start", 3);
        assert!(pod.status().is_ready());
    });
}

#[test]
fn the_next_run_or_agent_collects_the_pods_of_a_killed_run() {
    on_node(|node| {
        let abandon = |name| {
            let mut run = node.run(plain_manifest(name));
            run.wait_for_stdout("[app] start");
            run.kill();
        };
        abandon("first");
        node.run(job("next").app(shell("app", "true"))).finish().assert_code(0);
        node.assert_nothing_left();

        abandon("second");
        node.agent();
        node.assert_nothing_left();
    });
}

#[test]
fn namesakes_in_two_namespaces_both_get_their_output_printed() {
    on_node(|node| {
        let pods = ["east", "west"].map(|namespace| {
            let script = format!("touch /shared/{namespace}; until [ -e /shared/east -a -e /shared/west ]; do sleep 0.1; done; sleep 0.5; echo {namespace}");
            job("twin").metadata(json!({"namespace": namespace})).app(shell("app", &script)).object()
        });
        let output = node.run_all(&pods).finish().assert_code(0);
        assert_contains(output.stdout, &["[east/twin/app] east\n", "[west/twin/app] west\n"]);
    });
}

#[test]
fn output_that_cannot_be_written_fails_the_run() {
    on_node(|node| {
        let full = std::fs::File::create("/dev/full").unwrap();
        let output = node
            .podward_command(&["run", &job("lost").app(shell("app", "echo hello")).save()])
            .stdout(full)
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert_contains(String::from_utf8_lossy(&output.stderr), &["output is lost", "No space left"]);
    });
}

fn run_with(node: &Node, flags: &str, objects: &[Value]) -> Process {
    let file = paths::write("objects.json", json!({"kind": "List", "items": objects}).to_string());
    node.podward(&["run", &file].into_iter().chain(flags.split(' ')).collect::<Vec<_>>())
}

#[test]
fn until_stops_the_rest_in_order_and_only_its_job_decides_the_code() {
    on_node(|node| {
        let database = manifest("db").grace(1).sidecar(workload("proxy")).app(workload("app").ignores_signals());
        let tests = job("tests").app(workload("app")).template_of("Job", json!({}));
        let other = job("other").app(workload("app")).template_of("Job", json!({}));
        let failing = job("failing").app(workload("app").exits(5));
        let mut run = run_with(node, "--until job/tests", &[database.object(), tests, other, failing.object()]);
        let (database, [tests]) = (Pod::named("db"), pods_of("tests"));
        database.wait_for("app start");
        Pod::named("failing").wait_for("app exit");
        tests.exit("app", 0);
        assert!(!run.finish().assert_code(0).events("container_killed").is_empty());
        assert!(tests.time("app exit") < database.time("app signal"));
        database.assert_order(&["app signal", "proxy signal"]);
        node.assert_nothing_left();
    });
}

#[test]
fn until_exits_with_the_code_of_a_failed_job_under_either_restart_policy() {
    on_node(|node| {
        for (policy, code) in [("Never", 7), ("OnFailure", 9)] {
            let tests = manifest("tests").restart(policy).app(workload("app").exits(code));
            let objects =
                [plain_manifest("db").grace(1).object(), tests.template_of("Job", json!({"backoffLimit": 0}))];
            run_with(node, "--until job/tests", &objects).finish().assert_code(code);
        }
    });
}

#[test]
fn a_timeout_says_why_each_pod_was_not_done_and_fails() {
    on_node(|node| {
        let tests = job("tests").app(never_starting("app")).template_of("Job", json!({}));
        let objects = [plain_manifest("db").grace(1).object(), tests];
        // A busy machine may not get as far as the image in the shorter times.
        let attempt = |limit: &str| {
            let output = run_with(node, &format!("--timeout {limit}"), &objects).finish().assert_code(1);
            let said = output.events("run_cut_off");
            let last = format!("the timeout of {limit} ran out before the end of job/tests");
            assert_eq!(said.last().unwrap()["message"], last);
            json!(said).to_string().contains("absent:1").then_some(said)
        };
        let said = ["2s", "10s", "40s"].into_iter().find_map(attempt).expect("the missing image is named");
        assert_eq!([&said[0]["pod"], &said[1]["pod"]], ["db", "tests-0"]);
        assert_contains(&said[1]["message"], &["is not Ready", "absent:1"]);
        node.assert_nothing_left();
    });
}

#[test]
fn a_signal_is_no_success_while_a_job_runs_or_waits_to_start() {
    on_node(|node| {
        let _agent = node.agent();
        let keys = secret("keys", json!({"KEY": "x"}));
        node.apply(std::slice::from_ref(&keys));
        let needy = job("tests").app(workload("app").with(json!({"envFrom": [{"secretRef": {"name": "keys"}}]})));
        let tests = needy.template_of("Job", json!({}));
        let interrupt = |mut run: Process| {
            run.signal(Signal::SIGTERM);
            let said = run.finish().assert_code(1).events("run_cut_off");
            assert_eq!(said[0]["message"], "interrupted before the end of job/tests");
        };

        let waiting = node.run_all(std::slice::from_ref(&tests));
        let advice = waiting.wait_for_event("container_failed");
        assert_contains(advice, &["Secret default/keys does not exist", "sees only its own files"]);
        interrupt(waiting);

        let running = node.run_all(&[tests.clone(), keys]);
        running.wait_for_stdout("[tests-0/app] start");
        interrupt(running);

        let mut killed = node.run(manifest("abandoned").grace(300).app(workload("app").ignores_signals()));
        killed.wait_for_stdout("[app] start");
        killed.kill();
        let collecting = node.run_all(&[tests]);
        collecting.wait_for_event("run_collected");
        interrupt(collecting);
    });
}
