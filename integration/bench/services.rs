//! Services and names: podward beside the kubelet, a control plane, kube-proxy and CoreDNS.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use nix::sys::socket::{setsockopt, sockopt};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::agent::{self, cpu_seconds_of, memory_of};
use crate::cluster::{bound, with_plane};
use crate::crowd::SETTLING;
use crate::figures::{Figure, Results, Side};
use crate::harness::*;
use crate::options::{Contender, Options};
use crate::turn::{Turn, quiet, write_objects};

pub const FEW_SERVICES: usize = 10;
const ECHO_PORT: u16 = 7000;
const SINK_PORT: u16 = 7001;
const COREDNS_PORT: u16 = 5300;
/// So many answers in a row from one of two pods are no chance.
const STREAK: usize = 30;

/// The plugins are kubeadm's.
const COREFILE: &str = ".:PORT {
    errors
    health
    ready
    kubernetes cluster.local in-addr.arpa ip6.arpa {
        kubeconfig KUBECONFIG
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
        ttl 30
    }
    prometheus :9153
    forward . /etc/resolv.conf
    cache 30
    reload
    loadbalance
}";

/// What differs between the contenders.
struct Stack<'a> {
    contender: Contender,
    add: &'a dyn Fn(&str, &[Value]),
    cluster_ip: &'a dyn Fn(&str) -> Option<String>,
    /// Its address and port.
    name_server: &'a dyn Fn() -> (String, u16),
    /// The one that answers names comes first.
    processes: &'a dyn Fn() -> Vec<Pid>,
}

/// `changing` turns ready and unready. Every other Service leads to `steady` alone.
fn pods() -> [Manifest; 2] {
    let labelled = |name| manifest(name).metadata(json!({"labels": {"app": "web", "name": name}}));
    let changing = workload("app").listening().option("--echo", ECHO_PORT).readiness(http("ready").failures(1));
    let steady = quiet("app").option("--echo", ECHO_PORT).option("--sink", SINK_PORT);
    [labelled("changing").app(changing), labelled("steady").app(steady)]
}

fn service_of(name: &str, selector: Value, port: u16) -> Value {
    object("Service", name, json!({"spec": {"selector": selector, "ports": [{"port": port}]}}))
}

fn answer_of(address: &str) -> Option<String> {
    let target = format!("{address}:{ECHO_PORT}").parse().ok()?;
    let mut stream = TcpStream::connect_timeout(&target, std::time::Duration::from_secs(1)).ok()?;
    // A reset leaves no port waiting.
    setsockopt(&stream, sockopt::Linger, &nix::libc::linger { l_onoff: 1, l_linger: 0 }).ok()?;
    let mut greeting = [0; 64];
    let length = stream.read(&mut greeting).ok()?;
    String::from_utf8_lossy(&greeting[..length]).split(' ').next().map(str::to_owned)
}

/// From the pod's answer to its probe, to the first or the last connection that reaches it.
fn time_change(address: &str, is_ready: bool) -> f64 {
    let (pod, answer) = (Pod::named("changing"), if is_ready { "pass" } else { "fail" });
    let (began, mut reached, mut streak) = (now(), 0.0, 0);
    pod.set("app", "ready", answer);
    while if is_ready { reached == 0.0 } else { streak < STREAK } {
        assert!(now() - began < 60.0, "the traffic does not move");
        let asked = now();
        (reached, streak) =
            if answer_of(address).is_some_and(|it| it == "changing") { (asked, 0) } else { (reached, streak + 1) };
        let_pass(0.0002);
    }
    let journal = paths::read(paths::JOURNAL);
    let answers = journal.lines().filter_map(|line| line.strip_suffix(&format!(" changing app http ready {answer}")));
    let answered = answers.filter_map(|time| time.parse::<f64>().ok()).find(|time| *time > began);
    reached - answered.expect("the pod has answered its probe")
}

fn bytes_a_second(address: &str) -> f64 {
    let mut stream = TcpStream::connect((address, SINK_PORT)).expect("the sink listens");
    let (began, piece, mut sent) = (now(), vec![0; 128 << 10], 0);
    while now() - began < 0.25 {
        sent += stream.write(&piece).expect("the sink reads");
    }
    sent as f64 / (now() - began)
}

/// Both ends run on one core, or else the figure would follow where the scheduler puts them.
fn throughput_shares(service: &str, pod: &str) -> Vec<f64> {
    let pin = |flags: &str, id: i32| output_of("taskset", &[flags, "0", &id.to_string()]);
    let sink = processes().into_iter().find(|(_, line)| line.contains("--sink")).expect("the sink runs");
    pin("-apc", sink.0);
    let share = |_| {
        let [first, direct, again, last] = [service, pod, pod, service].map(bytes_a_second);
        (first + last) / (direct + again)
    };
    let send = || {
        pin("-pc", nix::unistd::gettid().as_raw());
        (0..21).map(share).collect()
    };
    std::thread::scope(|scope| scope.spawn(send).join().expect("the client ends"))
}

fn lookups_a_second((server, port): (String, u16), services: usize) -> f64 {
    let names: String = (2..services).map(|it| format!("other-{it}.default.svc.cluster.local A\n")).collect();
    let flags = ["-s", &server, "-p", &port.to_string(), "-d", &paths::write("names", names), "-l", "2"];
    let report = output_of("dnsperf", &flags);
    let value = |label| report.lines().find_map(|line| line.trim().strip_prefix(label)).unwrap_or_default().trim();
    assert!(value("Response codes:").starts_with("NOERROR") && !value("Response codes:").contains(','), "{report}");
    value("Queries per second:").parse().expect("dnsperf prints a rate")
}

fn measure(stack: &Stack, options: &Options, results: &mut Results) {
    let (contender, many, steady) = (stack.contender, options.services.get(), json!({"name": "steady"}));
    let address_of = |name: &str| wait_for("a cluster IP", || (stack.cluster_ip)(name));
    let own = [service_of("web", json!({"app": "web"}), ECHO_PORT), service_of("sink", steady.clone(), SINK_PORT)];
    (stack.add)("own", &own);
    let web = address_of("web");
    for (side, numbers) in [(Side::Base, own.len()..FEW_SERVICES), (Side::Loaded, FEW_SERVICES..many)] {
        let names = Vec::from_iter(numbers.map(|number| format!("other-{number}")));
        (stack.add)(&names[0], &Vec::from_iter(names.iter().map(|name| service_of(name, steady.clone(), ECHO_PORT))));
        let last = address_of(&names[names.len() - 1]);
        wait_until("the last Service", || answer_of(&last).is_some());
        wait_until("both pods", || answer_of(&web).is_some_and(|pod| pod == "changing"));
        let_pass(SETTLING);
        for number in 0..2 * options.repetitions(Contender::Podward) {
            // kube-proxy holds back a change that follows another within a second.
            let_pass(1.5);
            results.add(Figure::TrafficMoved(side), contender, [time_change(&web, number % 2 == 1)]);
        }
    }
    let (sink, pod) = (address_of("sink"), Pod::named("steady").status().ip().to_owned());
    results.add(Figure::ServiceThroughput, contender, throughput_shares(&sink, &pod));
    results.add(Figure::Lookups, contender, (0..5).map(|_| lookups_a_second((stack.name_server)(), many)));
    let processes = (stack.processes)();
    // podward's helper keeps an `nft` waiting.
    let waiting = crate::harness::processes().into_iter().filter(|(_, line)| line.starts_with("nft -f"));
    let family = Vec::from_iter(waiting.map(|(id, _)| Pid::from_raw(id)).chain([processes[0]]));
    let own = family.iter().flat_map(|it| ["Private_Clean:", "Private_Dirty:"].map(|label| memory_of(*it, label)));
    results.add(Figure::NameServerOwnMemory, contender, [own.sum()]);
    results.add(Figure::NameServerMemory, contender, [memory_of(processes[0], "Rss:")]);
    let_pass(SETTLING);
    let used = || processes.iter().copied().map(cpu_seconds_of).sum::<f64>();
    let (before, window) = (used(), options.window.get() as f64);
    let_pass(window);
    results.add(Figure::NetworkCpu, contender, [(used() - before) / window]);
}

pub fn alone(contender: Contender, options: &Options, results: &mut Results) {
    let mut turn = Turn::begin(contender);
    turn.start(&pods(), 1);
    let ask = |words: &[&str]| {
        let output = Command::new(paths::podward()).args(["--root-dir", paths::ROOT_DIR]).args(words).output();
        String::from_utf8_lossy(&output.expect("podward starts").stdout).into_owned()
    };
    let cluster_ip = |name: &str| {
        let service: Value = serde_json::from_str(&ask(&["get", "service", name, "-o", "json"])).ok()?;
        service["spec"]["clusterIP"].as_str().map(str::to_owned)
    };
    let server = "sed -n 's/nameserver //p' /etc/resolv.conf";
    let name_server = || (Pod::named("steady").inside("app", server), 53);
    let processes = || network_helpers().into_iter().map(Pid::from_raw).collect();
    let stack = Stack {
        contender,
        add: &write_objects,
        cluster_ip: &cluster_ip,
        name_server: &name_server,
        processes: &processes,
    };
    measure(&stack, options, results);
}

/// It leaves its Services in the control plane, and so comes last.
pub fn in_a_cluster(contender: Contender, options: &Options, results: &mut Results) {
    with_plane(|plane| {
        let (kube, kubeconfig) = (&plane.kube, plane.kube.kubeconfig().display().to_string());
        let flags = ["--kubeconfig".to_owned(), plane.kubeconfig_of_node(NODE_NAME)];
        let _turn =
            Turn::of(Some(agent::as_node(contender, plane.node_settings(NODE_NAME, NODE_ADDRESS, json!({})), &flags)));
        kube.wait_for_node(NODE_NAME);
        let start = |program, flags: &str| {
            let mut command = Command::new(paths::program(program));
            command.args(flags.split_whitespace());
            Process::spawn(program, command)
        };
        // The zeros keep it from the settings of the machine around the node.
        let flags = format!(
            "--kubeconfig={kubeconfig} --proxy-mode=nftables --oom-score-adj=0 --conntrack-max-per-core=0
             --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0"
        );
        let corefile = COREFILE.replace("PORT", &COREDNS_PORT.to_string()).replace("KUBECONFIG", &kubeconfig);
        let running =
            [start("coredns", &format!("-conf {}", paths::write("Corefile", corefile))), start("kube-proxy", &flags)];
        kube.apply(&pods().map(bound));
        let stack = Stack {
            contender,
            add: &|_, objects| kube.apply(objects),
            cluster_ip: &|name| kube.get(&format!("service {name}"))["spec"]["clusterIP"].as_str().map(str::to_owned),
            name_server: &|| (NODE_ADDRESS.to_owned(), COREDNS_PORT),
            processes: &|| running.iter().map(Process::pid).collect(),
        };
        measure(&stack, options, results);
        kube.ask("delete pods --all --timeout=5m");
    });
}
