//! What a container writes, prints and leaves running.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::{Mode, mkdirat};
use serde_json::json;

use super::trial;
use crate::harness::*;

const UNTIL_GO: &str = "until [ -e /shared/go ]; do sleep 0.2; done";

fn first_log(pod: &Pod, container: &str) -> PathBuf {
    pod.folder_in(paths::POD_LOGS).expect("the pod has logs").join(container).join("0.log")
}

fn with_last_words(container: Container) -> Container {
    container.with(json!({"terminationMessagePolicy": "FallbackToLogsOnError"}))
}

fn last_words(status: &Status, container: &str) -> String {
    status.container(container).0["state"]["terminated"]["message"].as_str().unwrap_or_default().to_owned()
}

fn count_of(command: &str) -> usize {
    processes().iter().filter(|(_, line)| line.trim_end() == command).count()
}

#[test]
fn a_hosts_file_and_a_termination_message_of_40_gib_are_not_read() {
    trial(|trial| {
        let script = "grep -q localhost /etc/hosts && echo >> /shared/whole
                      truncate -s 40G /etc/hosts /dev/termination-log; printf END >> /dev/termination-log; exit 1";
        let pod = trial.agent.add(manifest("giant").app(shell("app", script)));
        let runs = || paths::read(format!("{}/whole", paths::SHARED)).len();
        wait_until("three runs with a sound hosts file", || runs() >= 3);
        let message = |status: &Status| status.container("app").0["lastState"]["terminated"]["message"].clone();
        let status = pod.wait_until("its message", |status| message(status).is_string());
        assert_eq!(message(&status), "\0".repeat(4093) + "END");
        trial.restart_agent();
        let before = runs();
        wait_until("two more runs", || runs() >= before + 2);
    });
}

#[test]
fn a_log_of_1800_mib_without_a_newline_is_read_only_at_its_end() {
    trial(|trial| {
        let script = format!("{UNTIL_GO}; head -c 2000000 /dev/zero | tr '\\0' x; printf END; exit 1");
        let pod = trial.agent.start(manifest("endless").restart("Never").app(with_last_words(shell("app", &script))));
        // As if it had printed zeros for a long time. Holes take no room.
        let log = File::options().write(true).open(first_log(&pod, "app")).unwrap();
        for mib in 0..1800 {
            log.write_all_at(b"2026-01-02T03:04:05.123456789Z stdout P ", mib << 20).unwrap();
            log.write_all_at(b"\n", ((mib + 1) << 20) - 1).unwrap();
        }
        paths::write("shared/go", "");
        assert_eq!(last_words(&pod.wait_for_phase("Failed"), "app"), "x".repeat(2045) + "END");
        let page = trial.capped(&["describe", "endless"]).assert_code(0).stdout;
        assert_contains(&page, &["Output:", "| xxxx"]);
        assert!(page.len() < 8 << 10, "{page}");
    });
}

#[test]
fn a_log_that_is_swapped_for_a_pipe_a_device_or_40_gib_of_nothing_holds_nothing_up() {
    trial(|trial| {
        let swaps = [("pipe", "mkfifo $log"), ("device", "ln -s /dev/zero $log"), ("holes", "truncate -s 40G $log")];
        let pod = manifest("swapper").restart("Never").volume("logs", json!({"hostPath": {"path": paths::POD_LOGS}}));
        let pod = swaps.iter().fold(pod, |pod, (name, swap)| {
            let script = format!("log=`echo /logs/default_swapper_*/{name}`/0.log; rm $log && {swap} && exit 3");
            pod.app(with_last_words(shell(name, &script)).mounting(&["logs"]))
        });
        let status = trial.agent.add(pod).wait_for_phase("Failed");
        for (name, _) in swaps {
            assert_eq!(status.container(name).state(), "terminated Error 3");
            assert_eq!(last_words(&status, name), "");
        }
        trial.capped(&["describe", "swapper"]).assert_code(0);
        trial.capped(&["logs", "swapper", "-c", "pipe"]).assert_code(0);
        trial.restart_agent();
        Pod::named("swapper").delete_and_wait();
    });
}

#[test]
fn a_volume_whose_folders_are_nested_40000_deep_is_deleted() {
    trial(|trial| {
        let pod = manifest("deep").volume("data", json!({"emptyDir": {}})).app(workload("app").mounting(&["data"]));
        let pod = trial.agent.start(pod);
        let folder = pod.folder().unwrap();
        let top = open(&folder.join("files/volumes/data"), OFlag::O_DIRECTORY, Mode::empty()).unwrap();
        drop((0..40_000).fold(top, |parent: OwnedFd, _| {
            mkdirat(&parent, "d", Mode::S_IRWXU).unwrap();
            openat(&parent, "d", OFlag::O_DIRECTORY, Mode::empty()).unwrap()
        }));
        pod.delete_and_wait();
        assert!(!fs::exists(folder).unwrap());
    });
}

#[test]
fn a_container_that_calls_itself_a_kubelet_keeps_no_agent_from_starting() {
    trial(|trial| {
        let script =
            "mkfifo /pipe; truncate -s 40G /huge; printf '#!/bin/sh\\nsleep 600; true' > /kubelet; chmod +x /kubelet
                      mkdir -p /run/containerd; ln -s /run/containerd/containerd.sock /run/containerd/link
                      /kubelet --config /pipe & /kubelet --config /huge & /kubelet --config /dev/zero &
                      /kubelet --container-runtime-endpoint unix:///run/containerd/link";
        trial.agent.start(manifest("impostor").app(shell("app", script)));
        wait_until("all four run", || count_of("sleep 600") == 4);
        trial.restart_agent();
    });
}

#[test]
fn probes_that_time_out_leave_no_process_and_a_daemon_is_spared() {
    trial(|trial| {
        let hangs = [
            ("plain", "sleep 600 && true"),
            ("quiet", "sleep 601 >/dev/null 2>&1 && true"),
            ("background", "sleep 602 &"),
            ("family", "sh -c 'setsid sleep 603; true' | cat"),
        ];
        let pod = hangs.iter().fold(manifest("hanging"), |pod, (name, hang)| {
            let script = format!("[ -e /shared/go ] && exit; echo >> /shared/{name}; {hang}");
            let daemon = exec(&["sh", "-c", "sleep 700 >/dev/null 2>&1 &"]);
            pod.app(workload(name).post_start(daemon).readiness(exec(&["sh", "-c", &script]).timeout(1)))
        });
        let pod = trial.agent.add(pod);
        for (name, _) in hangs {
            wait_until("ten timeouts", || paths::read(format!("{}/{name}", paths::SHARED)).len() > 10);
        }
        paths::write("shared/go", "");
        pod.wait_until_ready();
        for seconds in 600..=603 {
            wait_until(&format!("no `sleep {seconds}` is left"), || count_of(&format!("sleep {seconds}")) == 0);
        }
        assert_eq!(count_of("sleep 700"), hangs.len());
    });
}

#[test]
fn a_hook_that_is_cut_off_leaves_no_process_in_a_container_that_lives_on() {
    trial(|trial| {
        let app = workload("app").ignores_signals().post_start(exec(&["sh", "-c", "sleep 600 && true"]));
        let pod = trial.agent.add(manifest("hooked").grace(300).app(app));
        pod.wait_for("app start");
        wait_until("the hook runs", || count_of("sleep 600") == 1);
        pod.delete();
        pod.wait_for("app signal");
        wait_until("the hook's child ends", || count_of("sleep 600") == 0);
        pod.assert_never("app exit");
        assert!(pod.is_listed());
    });
}

#[test]
fn ten_probes_that_each_print_15_mb_are_judged_by_their_exit_codes() {
    trial(|trial| {
        let flood = exec(&["sh", "-c", &format!("echo >> /shared/waiting; {UNTIL_GO}; head -c 15000000 /dev/zero")]);
        let app = |number| workload(&format!("app{number}")).startup(flood.clone().timeout(200));
        let pod = trial.agent.add((0..10).map(app).fold(manifest("loud"), Manifest::app));
        wait_until("all probes run", || paths::read(format!("{}/waiting", paths::SHARED)).len() == 10);
        paths::write("shared/go", "");
        pod.wait_until_ready();
        assert_eq!(trial.agent.events("probe_error").len(), 0);
    });
}
