//! A pod's host name, hosts file and resolv.conf. Nothing here sends a query.

use serde_json::{Value, json};

use crate::harness::*;

/// The lines' order differs between containerd's versions.
const RESOLVER: &str = "sort -s -k1,1 /etc/resolv.conf";

fn pod(name: &str, spec: Value, checks: &[(&str, &str)]) -> Manifest {
    manifest(name).restart("Never").with(spec).app(checking("app", checks))
}

#[test]
fn without_a_cluster_a_pod_has_its_own_names_and_the_local_name_server() {
    on_node(|node| {
        let nodes = format!("nameserver {NEIGHBOUR_ADDRESS} options timeout:1 attempts:1");
        let aliases = json!([{"ip": "192.0.2.7", "hostnames": ["one", "two"]}]);
        let fixed = "# Kubernetes-managed hosts file. 127.0.0.1 localhost ::1 localhost ip6-localhost ip6-loopback \
                     fe00::0 ip6-localnet fe00::0 ip6-mcastprefix fe00::1 ip6-allnodes fe00::2 ip6-allrouters";
        let added = "# Entries added by HostAliases. 192.0.2.7 one two";
        let full = "box.shelf.default.svc.cluster.local";
        let named = pod(
            "named",
            json!({"hostname": "box", "subdomain": "shelf", "setHostnameAsFQDN": true, "hostAliases": aliases}),
            &[
                ("hostname", full),
                ("cat /etc/hosts", &format!("{fixed} 10.244.0.* {full} box {added}")),
                (
                    RESOLVER,
                    "nameserver 10.*.10 options ndots:5 search default.svc.cluster.local svc.cluster.local cluster.local",
                ),
            ],
        );
        let hosts =
            format!("# Kubernetes-managed hosts file (host network). 127.0.0.1 localhost {NODE_ADDRESS} node {added}");
        let host = pod(
            "host",
            json!({"hostNetwork": true, "hostAliases": aliases}),
            &[("hostname", "node"), ("cat /etc/hosts", &hosts), (RESOLVER, &nodes)],
        );
        let short = "x".repeat(62);
        let long = pod(&format!("{short}-cut"), json!({}), &[("hostname", &short)])
            .volume("hosts", json!({"hostPath": {"path": paths::write("hosts", "its own")}}))
            .app(checking("own", &[("cat /etc/hosts", "its own")]).mount("hosts", "/etc/hosts", json!({})));
        node.assert_all_succeed(&[named, host, long].map(|pod| pod.object()));
    });
}

#[test]
fn the_dns_policy_chooses_the_base_and_dns_config_adds_to_it() {
    on_node(|node| {
        let file = paths::write("resolv.conf", "nameserver 192.0.2.8\nsearch lan.test\noptions rotate\n");
        let agent =
            node.agent_with(json!({"resolvConf": file, "clusterDNS": ["192.0.2.10"], "clusterDomain": "k.test"}));
        let searches = "search default.svc.k.test svc.k.test k.test lan.test";
        let config = json!({
            "nameservers": ["192.0.2.10", "192.0.2.11"],
            "searches": ["more.test", "lan.test"],
            "options": [{"name": "ndots", "value": "2"}, {"name": "edns0"}],
        });
        let added = "nameserver 192.0.2.10 nameserver 192.0.2.11 options ndots:2 edns0";
        let of_node = "nameserver 192.0.2.8 options rotate search lan.test".to_owned();
        let cases = [
            ("first", json!({"dnsConfig": config}), format!("{added} {searches} more.test")),
            ("none", json!({"dnsPolicy": "None", "dnsConfig": config}), format!("{added} search more.test lan.test")),
            ("default", json!({"dnsPolicy": "Default"}), of_node.clone()),
            ("host", json!({"hostNetwork": true}), of_node),
            (
                "host-first",
                json!({"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet"}),
                format!("nameserver 192.0.2.10 options ndots:5 {searches}"),
            ),
        ];
        for pod in cases.map(|(name, spec, expected)| agent.add(pod(name, spec, &[(RESOLVER, &expected)]))) {
            let status = pod.wait_until("its end", |status| status.container("app").state().starts_with("terminated"));
            assert_eq!(status.container("app").state(), "terminated Completed 0", "{status:?}");
        }
    });
}
