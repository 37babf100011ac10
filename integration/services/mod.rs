//! Services and names on one machine. Servers answer with their pod's name and the client's address.

mod commands;
mod debian;
mod forwarding;
mod names;
mod outages;
mod rollouts;

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::*;

const ECHO_PORT: u16 = 7000;
const PATIENCE: Duration = Duration::from_secs(10);

fn server() -> Container {
    let ports = json!({"ports": [{"name": "echo", "containerPort": ECHO_PORT}]});
    workload("app").listening().option("--echo", ECHO_PORT).with(ports).readiness(http("ready").failures(1))
}

/// A Deployment whose pods have the label `app: NAME`.
fn servers(name: &str, replicas: usize) -> Value {
    manifest(name).app(server()).template_of("Deployment", json!({"replicas": replicas}))
}

/// Port 80, for TCP and UDP, to the pods with the label `app: web`.
fn web_service(name: &str, more: Value) -> Value {
    let ports = json!([
        {"name": "tcp", "port": 80, "targetPort": "echo"},
        {"name": "udp", "port": 80, "protocol": "UDP", "targetPort": ECHO_PORT},
    ]);
    let mut spec = json!({"selector": {"app": "web"}, "ports": ports});
    merge(&mut spec, more);
    object("Service", name, json!({"spec": spec}))
}

/// Starts `web-0` and so on, and returns when all are endpoints of the Service `web`.
fn start_web<const COUNT: usize>(node: &Node, agent: &Agent, more: Value) -> [Pod; COUNT] {
    agent.put("web", &[servers("web", COUNT), web_service("web", more)]);
    wait_for_endpoints(node, "web", COUNT);
    pods_of("web")
}

#[track_caller]
fn wait_for_endpoints(node: &Node, service: &str, count: usize) {
    let wanted = if count == 0 { "has no endpoint".into() } else { format!("has {count} endpoint") };
    wait_until(&wanted, || node.podward(&["describe", "service", service]).finish().stdout.contains(&wanted));
}

fn get(node: &Node, service: &str) -> Value {
    serde_json::from_str(&node.ask(&format!("get service {service} -o json"))).unwrap()
}

fn cluster_ip(node: &Node, service: &str) -> String {
    get(node, service)["spec"]["clusterIP"].as_str().unwrap().to_owned()
}

/// The pod that answers, and the address that it sees.
fn parse(greeting: &str) -> (String, String) {
    greeting.trim().split_once(' ').map(|(pod, client)| (pod.into(), client.into())).unwrap_or_default()
}

fn connect(host: &str, port: u16) -> io::Result<BufReader<TcpStream>> {
    let stream = TcpStream::connect_timeout(&SocketAddr::new(host.parse().unwrap(), port), PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE)).map(|()| BufReader::new(stream))
}

fn greeting(stream: &mut BufReader<TcpStream>) -> io::Result<(String, String)> {
    stream.lines().next().ok_or(io::ErrorKind::UnexpectedEof)?.map(|line| parse(&line))
}

fn ask(host: &str, port: u16) -> io::Result<(String, String)> {
    greeting(&mut connect(host, port)?)
}

fn udp_to(host: &str, port: u16) -> UdpSocket {
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    socket.connect((host, port)).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(2))).map(|()| socket).unwrap()
}

fn ask_over(socket: &UdpSocket) -> io::Result<(String, String)> {
    let mut answer = [0; 100];
    let length = socket.send(b"?").and_then(|_| socket.recv(&mut answer))?;
    Ok(parse(&String::from_utf8_lossy(&answer[..length])))
}

/// The pods that sixty connections reach. Each must succeed.
#[track_caller]
fn reached(host: &str, port: u16) -> Vec<String> {
    Vec::from_iter((0..60).map(|_| ask(host, port).unwrap().0).collect::<BTreeSet<_>>())
}

/// What is done in the network of the other machine.
fn on_neighbour<T: Send>(act: impl FnOnce() -> T + Send) -> T {
    let enter = || {
        let network = std::fs::File::open("/run/netns/neighbour").unwrap();
        // SAFETY: it takes no pointer.
        #[allow(unsafe_code)]
        let result = unsafe { nix::libc::setns(std::os::fd::AsRawFd::as_raw_fd(&network), nix::libc::CLONE_NEWNET) };
        assert_eq!(result, 0);
        act()
    };
    std::thread::scope(|scope| scope.spawn(enter).join().unwrap())
}

fn ask_from(pod: &Pod, host: &str, port: u16) -> (String, String) {
    parse(&pod.inside("app", &format!("nc {host} {port} </dev/null")))
}

/// Of podward's table, address range, firewall rules and helper.
fn traces() -> String {
    let script = "nft list tables | grep podward-; ip address | grep lo:pw; iptables -S | grep podward-; true";
    output_of("sh", &["-c", script]) + &"helper ".repeat(network_helpers().len())
}
