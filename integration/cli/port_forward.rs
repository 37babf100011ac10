//! `port-forward`.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use nix::sys::signal::SIGINT;
use serde_json::json;

use crate::harness::*;

fn mirror(name: &str, address: &str) -> Container {
    workload(name).option("--mirror", address)
}

/// Starts the command, and waits until it has said that it listens for its `last` port.
fn forward(node: &Node, words: &str, last: &str) -> Process {
    let process = node.podward(&format!("port-forward {words}").split(' ').collect::<Vec<_>>());
    process.wait_for_stdout(last);
    process
}

/// Half-closes, and returns the pod that answers with what it was sent.
fn finish(mut stream: TcpStream, text: &str) -> io::Result<String> {
    let mut answer = String::new();
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    stream.write_all(text.as_bytes())?;
    stream.shutdown(Shutdown::Write)?;
    stream.read_to_string(&mut answer)?;
    let (greeting, rest) = answer.split_once('\n').ok_or(io::ErrorKind::UnexpectedEof)?;
    assert!(rest == text, "{} bytes came back for {}", rest.len(), text.len());
    Ok(greeting.split(' ').next().unwrap().to_owned())
}

fn reach(address: &str) -> io::Result<String> {
    finish(TcpStream::connect(address)?, "hello")
}

#[test]
fn a_pods_loopback_is_reached_and_a_refusal_ends_nothing() {
    on_node(|node| {
        let mut agent = node.agent();
        let named = mirror("app", "127.0.0.1:80").with(json!({"ports": [{"name": "http", "containerPort": 80}]}));
        let pod = agent.start(manifest("web").app(named).app(mirror("six", "[::1]:86")));
        pod.wait_for("app mirror 80");
        pod.wait_for("six mirror 86");
        let mut command = forward(node, "web 8080:80 http 86 8099:99 :80", "[::1]:8099 -> 99\nForwarding");
        let drawn = wait_for("the last line", || {
            let line = command.output().stdout.lines().nth(9)?.to_owned();
            Some(line.strip_prefix("Forwarding from [::1]:")?.strip_suffix(" -> 80")?.to_owned())
        });
        let first = "Forwarding from 127.0.0.1:8080 -> 80\nForwarding from [::1]:8080 -> 80\n";
        assert!(command.output().stdout.starts_with(first));

        assert!(reach("127.0.0.1:8099").is_err());
        assert_contains(command.output().stderr, &["localhost:99 in pod web", "Connection refused"]);
        for address in ["127.0.0.1:8080", "[::1]:8080", "127.0.0.1:80", "127.0.0.1:86", &format!("127.0.0.1:{drawn}")] {
            assert_eq!(reach(address).unwrap(), "web", "{address}");
        }
        assert!(reach(&format!("{NODE_ADDRESS}:8080")).is_err());

        // An open connection needs no agent, and waits for no other.
        let open = TcpStream::connect("127.0.0.1:8080").unwrap();
        let burst: Vec<_> = (0..30).map(|_| TcpStream::connect("127.0.0.1:8080").unwrap()).collect();
        burst.into_iter().for_each(|stream| assert_eq!(finish(stream, "hello").unwrap(), "web"));
        agent.kill();
        assert_eq!(finish(open, &"0123456789".repeat(500_000)).unwrap(), "web");
        agent.restart();
        pod.wait_until_ready();
        assert_eq!(reach("127.0.0.1:8080").unwrap(), "web");

        assert_contains(node.refused("port-forward web 8080:80"), &["127.0.0.1:8080 is in use"]);
        assert_contains(node.refused("port-forward web https"), &["no TCP port https", "http 80/TCP"]);
        assert_contains(node.refused("port-forward absent 1"), &["absent"]);
        node.podward(&["port-forward", "web", "70000"]).finish().assert_code(2);
        let _crowd: Vec<_> = (0..=400).map(|_| TcpStream::connect("127.0.0.1:8080")).collect();
        wait_until("a refusal", || command.output().stderr.contains("400 are open already"));
        command.signal(SIGINT);
        assert_contains(command.finish().assert_code(0).stdout, &["Handling connection for 8080\n"]);
    });
}

#[test]
fn a_pod_on_the_hosts_network_is_reached_and_the_command_never_calls_itself() {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.start(manifest("web").with(json!({"hostNetwork": true})).app(mirror("app", "127.0.0.1:80")));
        pod.wait_for("app mirror 80");
        let _outer = forward(node, &format!("pod/web 80 --address {NODE_ADDRESS}"), "-> 80");
        assert_eq!(reach(&format!("{NODE_ADDRESS}:80")).unwrap(), "web");
        let circle = forward(node, "web 81 --address 0.0.0.0,::", "[::]:81 -> 81");
        assert!(reach("127.0.0.1:81").is_err());
        assert_contains(circle.output().stderr, &["this command's"]);
        assert_eq!(circle.output().stdout.matches("Handling").count(), 1);
    });
}

#[test]
fn a_services_port_leads_to_its_target_port_in_whichever_pod_is_ready() {
    on_node(|node| {
        let agent = node.agent();
        let version = |name: &str, port: u16| {
            let app = mirror("app", &format!("127.0.0.1:{port}")).readiness(exec_probe("ready").failures(1));
            let app = app.with(json!({"ports": [{"name": "inner", "containerPort": port}]}));
            let pod = agent.start(manifest(name).metadata(json!({"labels": {"app": "web"}})).app(app));
            pod.wait_for(&format!("app mirror {port}"));
            pod
        };
        let ports = json!([
            {"name": "dns", "port": 53, "protocol": "UDP"},
            {"name": "http", "port": 80, "targetPort": "inner"},
        ]);
        agent
            .put("service", &[object("Service", "web", json!({"spec": {"selector": {"app": "web"}, "ports": ports}}))]);
        let old = version("old", 8001);
        let command = forward(node, "svc/web http 9000:80", "127.0.0.1:9000 -> 8001");
        assert_eq!([reach("127.0.0.1:80").unwrap(), reach("127.0.0.1:9000").unwrap()], ["old", "old"]);
        assert_contains(node.refused("port-forward service/web 53"), &["no TCP port 53", "dns 53/UDP, http 80/TCP"]);

        old.delete_and_wait();
        assert!(reach("127.0.0.1:80").is_err());
        assert_contains(command.output().stderr, &["Service web has no endpoint"]);
        let new = version("new", 8002);
        assert_eq!(reach("127.0.0.1:80").unwrap(), "new");
        version("newer", 8003);
        assert_eq!(reach("127.0.0.1:80").unwrap(), "new");
        new.set("app", "ready", "fail");
        new.wait_until_not_ready();
        assert_eq!(reach("127.0.0.1:80").unwrap(), "newer");
    });
}
