//! Clients and log readers that are slow, gone, of another version or not root.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::fcntl::{FcntlArg, fcntl};
use serde_json::json;

use crate::harness::*;

fn socket() -> String {
    format!("{}/podward.sock", paths::ROOT_DIR)
}

fn post(path: &str, body: &str) -> UnixStream {
    let mut stream = UnixStream::connect(socket()).unwrap();
    write!(stream, "POST {path} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    stream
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
fn what_comes_through_the_socket_is_validated_like_a_file() {
    on_node(|node| {
        let _agent = node.agent();
        let map = |name| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
        let answer = post("/apply", &json!([map("good"), map("../../escape")]).to_string());
        let mut lines = BufReader::new(answer).lines().map_while(Result::ok);
        assert_contains(lines.find(|line| line.starts_with('{')).unwrap(), &["nothing was applied", "metadata.name"]);
        assert!(!node.ask("get all").contains("good"));
    });
}

#[test]
fn a_request_that_is_not_understood_is_refused_without_being_quoted() {
    on_node(|node| {
        let agent = node.agent();
        for path in ["/apply", "/of-another-version"] {
            let mut answer = Vec::new();
            // The agent may hang up on a body that it has not read.
            let _ = post(path, r#""open-sesame""#).read_to_end(&mut answer);
            let answer = String::from_utf8(answer).unwrap();
            assert_contains(&answer, &["400 Bad Request", "does not understand"]);
            assert!(!(answer + &agent.output().stderr).contains("open-sesame"));
        }
    });
}

#[test]
fn a_change_is_carried_through_when_its_client_has_left() {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.start(plain_manifest("web"));
        agent.freeze();
        drop(post("/restart", &json!({"pod": {"namespace": "default", "name": "web"}}).to_string()));
        agent.thaw();
        pod.wait_for_restart("app", 1);
    });
}

#[test]
fn a_command_says_when_the_agent_is_another_version_or_goes_away() {
    on_bare_node(|node| {
        std::fs::create_dir_all(paths::ROOT_DIR).unwrap();
        let listener = UnixListener::bind(socket()).unwrap();
        // More than the socket holds, so the agent hangs up while the command still writes.
        let large = secret("large", json!({"KEY": "x".repeat(600_000)}));
        let apply = format!("apply -f {}", paths::write("large.json", large.to_string()));
        let cases = [
            ("{\"Err\":\"the agent does not understand the request\"}\n", "another version"),
            ("HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\n[]\n", "another version"),
            ("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n", "has gone away"),
            ("", "has gone away"),
        ];
        for (answer, complaint) in cases {
            for command in ["get", &apply] {
                let mut client = node.podward(&command.split(' ').collect::<Vec<_>>());
                let (mut stream, _) = listener.accept().unwrap();
                BufReader::new(&stream).read_line(&mut String::new()).unwrap();
                stream.write_all(answer.as_bytes()).unwrap();
                drop(stream);
                assert_contains(client.finish().assert_code(1).stderr, &[complaint]);
            }
        }
    });
}

#[test]
fn the_read_only_port_takes_only_get_and_head() {
    on_node(|node| {
        let _agent = node.agent();
        let cases = [
            ("GET /healthz", "200 OK", "text/plain; charset=utf-8"),
            ("HEAD /pods", "200 OK", "application/json"),
            ("GET /pods/", "200 OK", "application/json"),
            ("GET /metrics", "200 OK", "text/plain; version=0.0.4; charset=utf-8"),
            ("GET /stats/summary", "404 Not Found", "text/plain; charset=utf-8"),
            ("POST /pods", "405 Method Not Allowed", "text/plain; charset=utf-8"),
            ("POST /unknown", "405 Method Not Allowed", "text/plain; charset=utf-8"),
        ];
        for (request, status, content_type) in cases {
            let mut stream = TcpStream::connect(("127.0.0.1", API_PORT)).unwrap();
            write!(stream, "{request} HTTP/1.1\r\n\r\n").unwrap();
            let answer = std::io::read_to_string(stream).unwrap();
            assert_contains(answer, &[&format!("HTTP/1.1 {status}\r"), &format!("content-type: {content_type}\r")]);
        }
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
