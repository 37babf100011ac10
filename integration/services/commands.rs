//! What the commands say of Services, and the example.

use super::*;

#[test]
fn describe_says_why_there_is_no_endpoint_and_get_has_kubectls_columns() {
    on_node(|node| {
        let agent = node.agent();
        let [pod] = start_web(node, &agent, json!({"type": "NodePort"}));
        let misnamed = json!({"spec": {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": "htp"}]}});
        agent.put(
            "more",
            &[web_service("typo", json!({"selector": {"app": "wbe"}})), object("Service", "port", misnamed)],
        );
        wait_for_endpoints(node, "port", 0);
        let words = |command: &str| node.ask(command).split_whitespace().collect::<Vec<_>>().join(" ");
        let why = |name| words(&format!("describe svc/{name}"));
        assert_contains(why("typo"), &["no pod has the labels app=wbe; the nearest is web-0, which has app=web."]);
        assert_contains(why("port"), &["no container of pod web-0 has a TCP port named \"htp\"."]);

        let (service, ip) = (get(node, "web"), pod.status().ip().to_owned());
        let [address, port] = [&service["spec"]["clusterIP"], &service["spec"]["ports"][0]["nodePort"]];
        let row = format!("NAME TYPE CLUSTER-IP EXTERNAL-IP PORT(S) AGE web NodePort {address} <none> 80:{port}/TCP,");
        assert_contains(words("get svc web"), &[&row.replace('"', "")]);
        assert_contains(
            words("get endpoints"),
            &["NAME ENDPOINTS AGE port <none>", &format!("web {ip}:7000,{ip}:7000 ")],
        );
        assert_eq!([&service["kind"], &service["spec"]["sessionAffinity"]], ["Service", "None"]);
        assert_contains(node.ask("doctor"), &["ok    services"]);

        // The last good version stays.
        agent.put("web", &[servers("web", 1), web_service("web", json!({"type": "Nodeport"}))]);
        assert_contains(agent.wait_for_event("manifest_refused"), &["spec.type", "NodePort"]);
        assert_eq!(reached(address.as_str().unwrap(), 80), ["web-0"]);

        pod.set("app", "ready", "fail");
        wait_for_endpoints(node, "web", 0);
        assert_contains(
            why("web"),
            &["Service default/web has no endpoint: pod web-0 is not Ready", "readiness probe"],
        );
    });
}

#[test]
fn the_example_of_three_tiers_serves_another_machine() {
    on_bare_node(|node| {
        start_neighbour();
        let (example, tar) = (paths::repository("examples/three-tiers.yaml"), format!("{}/demo.tar", paths::SCRATCH));
        node.ask(&format!("check --strict {example}"));
        assert_contains(node.ask(&format!("explain {example}")), &["the pod leaves its Services (api)"]);
        output_of(&paths::repository("examples/demo-image"), &[&tar]);
        node.ask(&format!("image import {tar}"));
        let visit = || on_neighbour(|| http_get(&format!("{NODE_ADDRESS}:8080"), "/")).map(|answer| answer.body);
        for expected in ["visit 1,", "visit 2,"] {
            let mut run = node.podward(&["run", &example]);
            assert_contains(
                wait_for("an answer", || visit().filter(|body| body.contains("visit"))),
                &[expected, "api-"],
            );
            run.signal(nix::sys::signal::Signal::SIGTERM);
            run.finish().assert_code(0);
        }
        wait_until("no trace", || traces().is_empty());
    });
}
