//! Clients and log readers that are slow, gone or not root.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::fcntl::{FcntlArg, fcntl};

use crate::harness::*;

fn socket() -> String {
    format!("{}/podward.sock", paths::ROOT_DIR)
}

#[test]
fn slow_garbled_and_vanished_clients_harm_nothing() {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.start(plain_manifest("web"));
        let descriptors = agent.open_descriptors();
        let commands: [&[&str]; 4] = [
            &["get", "-w"],
            &["events", "-f"],
            &["logs", "web", "-f"],
            &["wait", "absent", "--for", "ready", "--timeout", "1h"],
        ];
        let mut clients = commands.map(|command| node.podward(command));
        clients[..3].iter().zip(["Running", "ready", "start"]).for_each(|(client, text)| client.wait_for_stdout(text));
        clients.iter().for_each(Process::freeze);
        let silent: Vec<_> = (0..20)
            .map(|_| (UnixStream::connect(socket()).unwrap(), TcpStream::connect(("127.0.0.1", API_PORT)).unwrap()))
            .collect();
        let mut garbled = UnixStream::connect(socket()).unwrap();
        garbled.write_all(b"{\"Apply\": [\xff\n").unwrap();
        assert_contains(BufReader::new(garbled).lines().next().unwrap().unwrap(), &["does not understand"]);

        pod.exit("app", 1);
        pod.wait_for_restart("app", 1);
        assert_contains(node.ask("get"), &["Running"]);
        clients.iter_mut().for_each(Process::kill);
        drop(silent);
        wait_until("the agent lets go of their connections", || agent.open_descriptors() <= descriptors);
    });
}

#[test]
fn a_user_who_is_not_root_cannot_reach_the_socket() {
    on_node(|node| {
        let _agent = node.agent();
        let mode = |path: &str| std::fs::metadata(path).unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(paths::ROOT_DIR), mode(&socket())), (0o700, 0o600));
        let program = format!("{}/podward-copy", paths::SCRATCH);
        std::fs::copy(paths::podward(), &program).unwrap();
        let as_nobody = || {
            let output = Command::new(&program)
                .args(["get", "--root-dir", paths::ROOT_DIR])
                .uid(65534)
                .gid(65534)
                .output()
                .unwrap();
            assert_eq!(output.status.code(), Some(1));
            String::from_utf8(output.stderr).unwrap()
        };
        assert_contains(as_nobody(), &["only root may use", "sudo"]);
        // Even if someone opens both up.
        output_of("chmod", &["777", paths::ROOT_DIR, &socket()]);
        assert_contains(as_nobody(), &["only root may use"]);
    });
}

#[test]
fn a_log_that_nobody_reads_stalls_no_pod() {
    on_node(|node| {
        let (_unread, mut log) = std::io::pipe().unwrap();
        let capacity = fcntl(&log, FcntlArg::F_GETPIPE_SZ).unwrap();
        log.write_all(&vec![b'\n'; capacity as usize]).unwrap();
        let mut agent = node.podward_command(&["agent"]).stdout(Stdio::null()).stderr(log).spawn().unwrap();
        wait_until("the agent answers", || UnixStream::connect(socket()).is_ok());
        node.ask(&format!("apply -f {}", manifest("web").sidecar(workload("proxy")).app(workload("app")).save()));
        let pod = Pod::named("web");
        pod.wait_for("app start");
        pod.wait_for("proxy start");
        node.ask("delete web");
        pod.assert_order(&["app exit", "proxy signal"]);
        agent.kill().and_then(|()| agent.wait()).unwrap();
    });
}

#[test]
fn an_idle_node_writes_nothing() {
    on_node(|node| {
        let agent = node.agent();
        let app = workload("app").listening().liveness(exec_probe("live")).readiness(http("ready"));
        let pod = agent.start(manifest("idle").app(app));
        pod.wait_for_more(2, "app http ready");
        let written = || {
            let files = paths::descendants(paths::ROOT_DIR)
                .into_iter()
                .map(|file| (file.metadata().and_then(|it| it.modified()).ok(), file));
            (agent.output().stderr, files.collect::<Vec<_>>())
        };
        let before = written();
        pod.wait_for_more(5, "app http ready");
        assert_eq!(written(), before);
    });
}
