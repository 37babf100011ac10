//! Port 10250.

use serde_json::{Value, json};

use crate::harness::*;

const ROUTES: [(&str, &str); 14] = [
    ("GET", "/healthz"),
    ("GET", "/pods"),
    ("GET", "/metrics"),
    ("GET", "/metrics/resource"),
    ("GET", "/stats/summary"),
    ("GET", "/containerLogs/default/open/app"),
    ("GET", "/exec/default/open/app?command=id&output=1"),
    ("POST", "/exec/default/open/app?command=id&output=1"),
    ("GET", "/attach/default/open/app?output=1"),
    ("POST", "/attach/default/open/app?output=1"),
    ("GET", "/portForward/default/open"),
    ("POST", "/portForward/default/open"),
    ("POST", "//healthz/../exec/default/open/app"),
    ("GET", "/unknown"),
];

/// The status code, which is 0 if the handshake is refused.
fn code_of(credentials: &[String], (method, path): (&str, &str)) -> u16 {
    let mut curl = std::process::Command::new(paths::program("curl"));
    curl.args(["--silent", "--noproxy", "*", "--insecure", "--path-as-is", "-o", "/dev/null", "-w", "%{http_code}"]);
    curl.args(credentials).args(["-X", method, &format!("https://{NODE_ADDRESS}:10250{path}")]);
    String::from_utf8_lossy(&curl.output().expect("curl starts").stdout).parse().expect("curl prints a code")
}

fn certificate(KeyFiles { certificate, key }: KeyFiles) -> Vec<String> {
    vec!["--cert".into(), certificate, "--key".into(), key]
}

fn bearer(token: &str) -> Vec<String> {
    vec!["-H".into(), format!("Authorization: Bearer {}", token.trim())]
}

#[test]
fn every_route_is_closed_to_callers_without_a_credential_or_without_rights() {
    on_cluster(|_, plane, agent| {
        let kube = plane.kube.clone();
        kube.start(plain_manifest("open"));
        let token_of = |account: &str| {
            kube.ask(&format!("create serviceaccount {account}"));
            kube.ask(&format!("create token {account}"))
        };
        let (idle, admin, late) = (token_of("idle"), token_of("admin"), token_of("late"));
        kube.grant("system:kubelet-api-admin", "--serviceaccount=default:admin --serviceaccount=default:late");
        kube.ask("create clusterrole reading --verb=get --resource=nodes/proxy,nodes/metrics,nodes/stats");
        kube.grant("reading", "--group=monitors");
        let as_user = |name, group| certificate(plane.authority.issue(name, group, &[]));
        let (nobody, monitor, master) =
            (as_user("nobody", "none"), as_user("monitor", "monitors"), as_user("root", "system:masters"));
        let forged = certificate(Authority::new("other").issue("forged", "system:masters", &[]));

        let codes = |credentials: &[String]| ROUTES.map(|route| code_of(credentials, route));
        let rules = json!([{"apiGroups": [""], "resources": ["nodes/configz"], "verbs": ["get"]}]);
        let version = "rbac.authorization.k8s.io/v1";
        kube.apply(&[
            json!({"apiVersion": version, "kind": "ClusterRole", "metadata": {"name": "settings"}, "rules": rules}),
        ]);
        kube.grant("settings", "--group=auditors");
        let auditor = as_user("auditor", "auditors");
        let pages = ["/configz", "/metrics/cadvisor", "/metrics/probes", "/metrics/slis"];
        let codes_of_pages = |credentials| pages.map(|page| code_of(credentials, ("GET", page)));
        assert_eq!(codes_of_pages(&nobody), [403; 4]);
        assert_eq!(codes_of_pages(&auditor), [200, 403, 403, 403]);
        assert_eq!(codes_of_pages(&monitor), [200; 4]);
        assert_eq!(codes(&[]), [401; 14]);
        assert_eq!(codes(&bearer("made-up")), [401; 14]);
        assert_eq!(codes(&forged), [0; 14]);
        assert_eq!(codes(&nobody), [403; 14]);
        assert_eq!(codes(&bearer(&idle)), [403; 14]);
        // 400 is for a stream that asks for no upgrade. One who may only read runs nothing, not even by GET.
        assert_eq!(codes(&bearer(&admin)), [200, 200, 200, 200, 200, 200, 400, 400, 400, 400, 400, 400, 404, 404]);
        assert_eq!(codes(&monitor), [200, 200, 200, 200, 200, 200, 403, 403, 403, 403, 403, 403, 403, 404]);
        // Empty segments are dropped, and rights are judged by what is then routed.
        let odd = [
            ("GET", "/pods/"),
            ("GET", "//stats//summary/"),
            ("GET", "//exec/default/open/app?command=id&output=1"),
            ("GET", "/%65xec/default/open/app?command=id&output=1"),
            ("POST", "/pods"),
            ("POST", "/stats/summary"),
        ];
        assert_eq!(odd.map(|route| code_of(&bearer(&admin), route)), [200, 200, 400, 404, 405, 404]);
        assert_eq!(odd.map(|route| code_of(&monitor, route)), [200, 200, 403, 404, 403, 403]);

        plane.api_server.kill();
        assert_eq!(codes(&master), [500; 14]);
        assert_eq!(codes(&bearer(&late)), [401; 14]);
        assert!(![idle, admin, late].iter().any(|token| agent.output().stderr.contains(token.trim())));
    });
}

#[test]
fn three_thousand_silent_connections_from_the_api_servers_own_address_do_not_shut_it_out() {
    on_cluster(|_, plane, agent| {
        let cap = MemoryCap::of_mib(128);
        cap.add(agent);
        let pod = plane.kube.start(manifest("open").app(workload("app").listening().readiness(http("ready"))));
        allow_many_descriptors();
        let descriptors = agent.open_descriptors();
        let silent: Vec<_> = (0..3000).map(|_| std::net::TcpStream::connect((NODE_ADDRESS, 10250)).unwrap()).collect();
        assert_contains(plane.kube.ask("logs open"), &["start"]);
        assert!(agent.open_descriptors() < descriptors + 128 + 20);
        pod.wait_for_more(2, "app http ready");
        pod.exit("app", 1);
        pod.wait_for_restart("app", 1);
        assert!(agent.is_running());
        drop(silent);
    });
}

#[test]
fn usage_is_served_on_request() {
    on_cluster(|_, plane, _| {
        let kube = &plane.kube;
        kube.start(manifest("heavy").app(workload("app").option("--allocate", 64)));
        let get = |route| kube.ask(&format!("get --raw /api/v1/nodes/node/proxy/{route}"));
        let summary = wait_for("the container's memory, and a rate", || {
            let summary: Value = serde_json::from_str(&get("stats/summary")).expect("the summary is JSON");
            let app = &summary["pods"][0]["containers"][0];
            (app["memory"]["workingSetBytes"].as_u64()? > 64 << 20 && app["cpu"]["usageNanoCores"].is_u64())
                .then_some(summary)
        });
        assert_eq!(summary["pods"][0]["podRef"]["name"], json!("heavy"));
        assert!(summary["pods"][0]["memory"]["workingSetBytes"].as_u64() < Some(128 << 20), "{summary}");
        assert!(summary["node"]["memory"]["workingSetBytes"].as_u64() > Some(128 << 20), "{summary}");

        let metrics = get("metrics/resource");
        let series = r#"container_memory_working_set_bytes{container="app",namespace="default",pod="heavy"} "#;
        assert_contains(&metrics, &[series, "\nnode_cpu_usage_seconds_total ", "\npod_cpu_usage_seconds_total{"]);
        output_of("sh", &["-c", &format!("promtool check metrics < {}", paths::write("metrics", metrics))]);
        assert_contains(get("metrics") + &get("pods") + &get("healthz"), &["podward_pods", "\"heavy\"", "ok"]);
    });
}
