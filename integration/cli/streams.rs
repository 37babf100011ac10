//! `logs` and `exec`.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Stdio;

use nix::sys::signal::{SIGWINCH, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::harness::*;

#[test]
fn logs_are_chosen_by_container_run_length_and_time() {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.start(manifest("web").sidecar(workload("proxy")).app(workload("app")));
        assert_contains(node.refused("logs web --previous"), &["no previous log"]);
        let mut follower = node.podward(&["logs", "web", "-f"]);
        follower.wait_for_stdout("start");
        let all = node.podward(&["logs", "web", "-f", "--all-containers"]);
        all.wait_for_stdout("[app] start");
        pod.exit("app", 5);
        let followed = follower.finish().assert_code(0);
        assert_eq!(followed.stdout, "start\nexit 5\n");
        assert_contains(followed.stderr, &["Defaulted container \"app\""]);
        all.wait_for_stdout("[app] exit 5\n[app] start\n");
        assert_contains(all.output().stdout, &["[proxy] start\n"]);

        pod.wait_for_restart("app", 1);
        assert_eq!(node.ask("logs web -c app"), "start\n");
        assert_eq!(node.ask("logs web -c app --previous --tail 1"), "exit 5\n");
        assert_eq!(node.ask("logs web --all-containers --previous"), "[app] start\n[app] exit 5\n");
        let stamped = node.ask("logs web -c proxy --timestamps --since 1h");
        assert!(
            stamped
                .split_once(' ')
                .is_some_and(|(time, text)| time.parse::<jiff::Timestamp>().is_ok() && text == "start\n")
        );
        let_pass(1.0);
        assert_eq!(node.ask("logs web -c proxy --since 500ms"), "");
        agent.add(manifest("never").app(never_starting("app"))).wait_for_state("app", "waiting ErrImageNeverPull");
        assert_contains(node.refused("logs never"), &["no output yet", "imagePullPolicy is Never"]);
    });
}

#[test]
fn logs_go_across_rotations_and_long_lines() {
    on_node(|node| {
        let agent = node.agent_with(
            json!({"containerLogMaxSize": "10Ki", "containerLogMaxFiles": 50, "containerLogMonitorInterval": "100ms"}),
        );
        let script = "for round in 1 2 3 4; do
                head -c 40000 /dev/zero | tr '\\0' $round; echo
                until [ -e /shared/round$round ]; do sleep 0.1; done
            done";
        let pod = agent.add(manifest("flood").restart("Never").app(shell("app", script)));
        let folder = format!("{}/default_flood_{}/app", paths::POD_LOGS, pod.wait_until_ready().uid());
        let mut follower = node.podward(&["logs", "flood", "-f"]);
        for round in 1..=4 {
            wait_until("a rotation", || paths::entries(&folder).len() > round);
            follower.wait_for_stdout(&format!("{round}\n"));
            paths::write(format!("shared/round{round}"), "");
        }
        let expected = ["1", "2", "3", "4"].map(|digit| digit.repeat(40000) + "\n");
        assert!(follower.finish().assert_code(0).stdout == expected.concat());
        assert!(node.ask("logs flood") == expected.concat());
        assert!(node.ask("logs flood --tail 2") == expected[2..].concat());
    });
}

#[test]
fn exec_passes_on_the_streams_the_exit_code_and_the_containers_identity() {
    on_node(|node| {
        let app = workload("app").with(json!({"env": [{"name": "WHO", "value": "inside"}], "workingDir": "/shared"}));
        let agent = node.agent();
        agent.start(manifest("box").app(app));
        let script = "echo $WHO $PWD; echo trouble >&2; exit 7";
        let output = node.podward(&["exec", "box", "--", "sh", "-c", script]).finish().assert_code(7);
        assert_eq!((output.stdout.as_str(), output.stderr.as_str()), ("inside /shared\n", "trouble\n"));

        let bytes: Vec<u8> = (0..3_000_000u32).map(|number| (number % 251) as u8).collect();
        let input = File::open(paths::write("input", &bytes)).unwrap();
        let echoed = node.podward_command(&["exec", "-i", "box", "--", "cat"]).stdin(input).output().unwrap();
        assert!(echoed.status.success() && echoed.stdout == bytes, "{} bytes came back", echoed.stdout.len());
        let empty =
            node.podward_command(&["exec", "-i", "box", "--", "wc", "-c"]).stdin(Stdio::null()).output().unwrap();
        assert_eq!(empty.stdout, b"0\n");
        assert_contains(node.refused("exec box -- nope"), &["cannot run \"nope\"", "not found"]);
        assert_eq!(paths::entries(paths::entries(paths::RUN_DIRS)[0].join("exec")).len(), 0);
        Pod::named("box").assert_count("app start", 1);
    });
}

#[test]
fn exec_gives_a_terminal_that_follows_the_window() {
    on_node(|node| {
        let agent = node.agent();
        agent.start(plain_manifest("box"));
        let terminal = nix::pty::openpty(None, None).unwrap();
        let device = nix::unistd::ttyname(&terminal.slave).unwrap().display().to_string();
        let resize = |columns| output_of("stty", &["-F", &device, "rows", "24", "cols", columns]);
        resize("80");
        let script = "for size in '24 80' '24 132'; do
                until [ \"$(stty size)\" = \"$size\" ]; do sleep 0.1; done; echo is $size
            done; read answer; exit $answer";
        let mut command = node.podward_command(&["exec", "-it", "box", "--", "sh", "-c", script]);
        let end = || terminal.slave.try_clone().unwrap();
        let mut exec = command.stdin(end()).stdout(end()).spawn().unwrap();
        let mut screen = File::from(terminal.master);
        let mut expect = |text: &str| {
            let mut shown = Vec::new();
            while !String::from_utf8_lossy(&shown).contains(text) {
                let mut byte = [0];
                screen.read_exact(&mut byte).unwrap();
                shown.extend(byte);
            }
        };
        expect("is 24 80");
        resize("132");
        kill(Pid::from_raw(exec.id().cast_signed()), SIGWINCH).unwrap();
        expect("is 24 132");
        screen.write_all(b"9\r").unwrap();
        assert_eq!(exec.wait().unwrap().code(), Some(9));
        assert!(!output_of("stty", &["-F", &device, "-a"]).contains("-icanon"), "the terminal is left raw");
    });
}
