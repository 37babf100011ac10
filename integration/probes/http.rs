//! The httpGet handler.

use serde_json::json;

use crate::harness::*;

/// One pod in which each case is a container with a readiness probe. All of them ask the container `server`, each at
/// the switch of its own name. Checks which become ready.
#[track_caller]
fn assert_verdicts(node: &Node, cases: &[(&str, &str, bool)]) -> Agent {
    let agent = node.agent();
    let pod = Pod::named("cases");
    let mut cases_pod = manifest("cases").app(workload("server").listening());
    for (name, answer, _) in cases {
        pod.set("server", name, answer);
        cases_pod = cases_pod.app(workload(name).readiness(http(name)));
    }
    agent.add(cases_pod);
    for &(name, _, passes) in cases {
        if passes {
            pod.wait_until(&format!("{name} is ready"), |status| status.container(name).is_ready());
        } else {
            wait_until(&format!("{name} fails"), || {
                agent.events("probe_failed").iter().any(|it| it["container"] == name)
            });
            assert!(!pod.container(name).is_ready(), "{name} is ready");
        }
    }
    agent
}

#[test]
fn statuses_from_200_to_399_pass() {
    on_node(|node| {
        let cases = [("s204", "status 204", true), ("s399", "status 399", true), ("s400", "status 400", false)];
        assert_verdicts(node, &cases);
    });
}

#[test]
fn redirects_are_followed_on_the_same_host_but_not_for_ever() {
    on_node(|node| {
        Pod::named("cases").set("server", "broken", "fail");
        let cases =
            [("good", "redirect /fine", true), ("bad", "redirect /broken", false), ("loop", "redirect /loop", false)];
        assert_verdicts(node, &cases);
        assert!(Pod::named("cases").count("server http fine") > 0);
    });
}

#[test]
fn a_redirect_to_another_host_is_not_followed_and_passes_with_a_warning() {
    on_node(|node| {
        let neighbour = start_neighbour();
        let agent = assert_verdicts(node, &[("away", &format!("redirect {NEIGHBOUR_URL}/"), true)]);
        assert_eq!(agent.wait_for_event("probe_warning")["container"], "away");
        neighbour.assert_never("server tcp");
    });
}

#[test]
fn an_endless_body_is_cut_off_and_passes() {
    on_node(|node| drop(assert_verdicts(node, &[("endless", "endless", true)])));
}

#[test]
fn the_request_has_the_kubelets_headers_unless_the_probe_sets_its_own() {
    on_node(|node| {
        let headers = [("Host", "shop.test"), ("User-Agent", "mine"), ("Accept", ""), ("X-Tag", "a"), ("X-Tag", "b")];
        let headers = headers.map(|(name, value)| json!({"name": name, "value": value}));
        let custom = http("custom").request(json!({"path": "/custom?full=1", "httpHeaders": headers}));
        let app = workload("app").listening().startup(http("plain").failures(60)).readiness(custom);
        ["plain", "custom"].iter().for_each(|switch| Pod::named("headers").set("app", switch, "headers"));
        let pod = node.agent().start(manifest("headers").app(app));
        let head = |switch| pod.details(&format!("app head {switch}")).join("\n").to_lowercase();

        let host = format!("host: {}:{HTTP_PORT}", pod.status().ip());
        assert_contains(head("plain"), &[&host, "user-agent: kube-probe/", "accept: */*", "connection: close"]);
        let custom = head("custom");
        assert_contains(
            &custom,
            &["get /custom?full=1 ", "host: shop.test", "user-agent: mine", "x-tag: a", "x-tag: b"],
        );
        assert!(!custom.contains("accept") && !custom.contains("kube-probe"), "{custom}");
    });
}

#[test]
fn a_named_port_is_looked_up_in_the_same_container_only() {
    on_node(|node| {
        let agent = node.agent();
        let by_name = |switch| http(switch).request(json!({"port": "web"}));
        let ports = json!({"ports": [{"name": "web", "containerPort": HTTP_PORT}]});
        let owner = workload("owner").listening().with(ports).readiness(by_name("owner"));
        let pod = agent.add(manifest("names").app(owner).app(workload("other").liveness(by_name("other").failures(1))));
        pod.wait_until_ready();

        assert_contains(agent.wait_for_event("probe_error"), &["other", "web"]);
        holds_for(3.0, "no request and no kill", || pod.count("owner http other") + pod.count("other signal") == 0);
    });
}

#[test]
fn host_sends_the_request_elsewhere_from_the_nodes_network() {
    on_node(|node| {
        let neighbour = start_neighbour();
        let probe = http("remote").request(json!({"host": NEIGHBOUR_ADDRESS}));
        node.agent().start(manifest("remote").app(workload("app").readiness(probe)));
        assert_eq!(neighbour.details("server tcp")[0], NODE_ADDRESS);
    });
}

#[test]
fn https_accepts_any_certificate_but_needs_tls() {
    on_node(|node| {
        node.containerd().import(&[Image::gateway()]);
        let https = |port: u16| http("secure").request(json!({"scheme": "HTTPS", "port": port})).failures(1);
        let pod = manifest("tls").app(workload("plain").listening().readiness(https(HTTP_PORT).timeout(1)));
        let pod = node.agent().add(pod.app(gateway("front").readiness(https(8443))));
        let status = pod.wait_until("front is ready", |status| status.container("front").is_ready());
        assert!(!status.container("plain").is_ready());

        pod.set("plain", "secure", "fail");
        pod.wait_until("front is not ready", |status| !status.container("front").is_ready());
    });
}
