//! Updates, judged by a client on another machine that never pauses.

use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

const NODE_PORT: u16 = 30080;
const RATE: f64 = 200.0;
const CLIENTS: u32 = 8;

/// It answers with its version, and has no preStop hook.
fn app(version: &str) -> Container {
    let ports = json!({"ports": [{"name": "echo", "containerPort": ECHO_PORT}]});
    workload("app").option("--graceful", ECHO_PORT).option("--note", version).with(ports).readiness(tcp(ECHO_PORT))
}

fn application(app: Container, spec: Value) -> [Value; 2] {
    let ports = json!([{"port": 80, "targetPort": "echo", "nodePort": NODE_PORT}]);
    let service = json!({"spec": {"type": "NodePort", "selector": {"app": "web"}, "ports": ports}});
    [manifest("web").app(app).template_of("Deployment", spec), object("Service", "web", service)]
}

fn version() -> io::Result<String> {
    connect(NODE_ADDRESS, NODE_PORT)?.lines().next().ok_or(io::ErrorKind::UnexpectedEof)?
}

/// Returns the versions that have answered meanwhile. Every request must succeed.
fn under_load(act: impl FnOnce()) -> BTreeSet<String> {
    struct Over<'a>(&'a AtomicBool);
    impl Drop for Over<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    wait_until("the first answer", || on_neighbour(version).is_ok());
    let (is_over, began) = (AtomicBool::new(false), now());
    let client = || {
        let mut answers = Vec::new();
        while !is_over.load(Ordering::Relaxed) {
            answers.push(version().map_err(|error| format!("{error} at {:.3}", now())));
            let_pass((began + answers.len() as f64 * f64::from(CLIENTS) / RATE - now()).max(0.0));
        }
        answers
    };
    let answers: Vec<_> = std::thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(|| on_neighbour(client))).collect();
        // It ends the clients after a panic too.
        let over = Over(&is_over);
        act();
        drop(over);
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    let failures: Vec<_> = answers.iter().filter_map(|answer| answer.as_ref().err()).collect();
    println!("{} requests in {:.0} s, and {} failed", answers.len(), now() - began, failures.len());
    assert_eq!(failures, [""; 0]);
    answers.into_iter().flatten().collect()
}

/// `PODWARD_TEST_UPDATES` sets how many.
fn update_again_and_again(replicas: usize) {
    let updates = std::env::var("PODWARD_TEST_UPDATES").map_or(6, |text| text.parse().unwrap());
    on_bare_node_for(Duration::from_secs(120 + 15 * updates), |node| {
        node.start_containerd(PodNetwork::Ipv4);
        start_neighbour();
        let (mut agent, mut random) = (node.agent(), fastrand::Rng::with_seed(replicas as u64));
        let spec = json!({"replicas": replicas});
        agent.put("web", &application(app("0"), spec.clone()));
        node.ask("rollout status deploy/web");
        let (mut kills, mut pace) = (0, 1.0);
        let seen = under_load(|| {
            for number in 1..=updates {
                let began = now();
                agent.put("web", &application(app(&number.to_string()), spec.clone()));
                // Every third is left alone, and tells how long one takes.
                for _ in 0..(number + 2) % 3 {
                    let_pass(random.f64() * pace);
                    agent.restart();
                    kills += 1;
                }
                node.ask("rollout status deploy/web");
                pace = if number % 3 == 1 { now() - began } else { pace };
                wait_until("the new version", || on_neighbour(version).is_ok_and(|it| it == number.to_string()));
            }
        });
        println!("{updates} updates of {replicas} replicas, with {kills} kills of the agent");
        assert!(seen.len() > 1);
        let names: Vec<_> = (0..replicas).map(|index| format!("web-{index}")).collect();
        wait_until("no predecessor", || agent.pod_names() == names);
        // No crash has made a pod twice.
        names.iter().for_each(|name| Pod::named(name).assert_count("app start", updates as usize + 1));
    });
}

#[test]
fn updates_of_one_replica_fail_no_request() {
    update_again_and_again(1);
}

#[test]
fn updates_of_three_replicas_fail_no_request() {
    update_again_and_again(3);
}

#[test]
fn a_bad_version_fails_no_request_and_names_its_cause() {
    on_node(|node| {
        start_neighbour();
        let (mut agent, spec) = (node.agent(), json!({"progressDeadlineSeconds": 3}));
        node.apply(&application(app("good"), json!({})));
        node.ask("rollout status deploy/web");
        let first = Pod::named("web-0").status();
        let crashing = workload("app").exits(3).readiness(tcp(ECHO_PORT));
        let unready = workload("app").listening().readiness(http("ready"));
        Pod::named("web-0").set("app", "ready", "status 503");
        let bad = [
            (crashing, "exited with code 3"),
            (unready, "HTTP 503"),
            (app("bad").image("podward.test/missing:1").pull("Never"), "image podward.test/missing:1 is not on"),
            (app("bad").with(json!({"envFrom": [{"secretRef": {"name": "keys"}}]})), "Secret default/keys does not"),
        ];
        let seen = under_load(|| {
            for (app, cause) in bad {
                node.apply(&application(app, spec.clone()));
                assert_contains(node.refused("rollout status deploy/web"), &["progress deadline of 3s"]);
                agent.restart();
                let names = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ").contains(cause);
                wait_until(cause, || names(node.refused("rollout status deploy/web")));
                wait_until(cause, || names(node.ask("describe deploy/web").split("\n\n").next().unwrap().into()));
            }
            assert_contains(node.ask("rollout undo deploy/web --to-revision 1"), &["rolled back to revision 1"]);
            node.ask("rollout status deploy/web");
        });
        assert_eq!(Vec::from_iter(seen), ["good"]);
        let last = Pod::named("web-0").status();
        assert_eq!((last.uid(), last.container("app").id()), (first.uid(), first.container("app").id()));
    });
}
