//! Real programs and resolvers, in images that `scripts/test` makes from Debian's packages.

use super::names::serve_outside;
use super::*;

#[test]
fn nginx_an_api_and_redis_serve_another_machine() {
    on_node(|node| {
        start_neighbour();
        let images = ["nginx", "python", "redis"].map(Image::of_packages);
        node.containerd().import(
            &images
                .map(|image| image.with_file("etc/passwd", "root:x:0:0::/:\n").with_file("etc/group", "root:x:0:\n")),
        );
        let (agent, shop) = (node.agent(), paths::repository("integration/services/shop.yaml"));
        node.ask(&format!("check --strict {shop}"));
        node.ask(&format!("apply -f {shop}"));
        let visit = || on_neighbour(|| http_get(&format!("{NODE_ADDRESS}:30080"), "/")).unwrap().body;
        let wait_for_all =
            || [("redis", 1), ("api", 2), ("nginx", 1)].map(|(it, count)| wait_for_endpoints(node, it, count));
        wait_for_all();
        let mut servers = BTreeSet::new();
        for count in 1..=40 {
            let answer = visit();
            servers.insert(answer.strip_prefix(&format!("{count} {NEIGHBOUR_ADDRESS} ")).expect(&answer).to_owned());
        }
        assert_eq!(Vec::from_iter(servers), ["api-0", "api-1"]);

        // The store comes back at another address, with its data.
        let (redis, before) = (Pod::named("redis-0"), Pod::named("redis-0").status().ip().to_owned());
        node.ask("delete redis-0");
        redis.wait_until("another pod", |status| status.is_ready() && status.ip() != before);
        wait_for_all();
        assert!(visit().starts_with("41 "));
        assert_eq!(agent.events("container_started").len(), 5);
    });
}

#[test]
fn glibc_musl_and_busybox_resolve_short_names_srv_records_and_outside_names() {
    on_node(|node| {
        serve_outside("127.0.0.1", [203, 0, 113, 1]);
        std::fs::write("/etc/resolv.conf", "nameserver 127.0.0.1\nsearch lan.test\n").unwrap();
        let image = Image::workload().over_packages("glibc").with_program("lookup-glibc").with_program("lookup-musl");
        node.containerd().import(std::slice::from_ref(&image));
        let agent = node.agent();
        let [server] = start_web(node, &agent, json!({}));
        agent.put("peers", &[web_service("peers", json!({"clusterIP": "None"}))]);
        wait_for_endpoints(node, "peers", 1);
        let client = agent.start(manifest("client").app(workload("app").image(&image.name)));
        let (ip, peer) = (cluster_ip(node, "web"), server.status().ip().to_owned());
        let srv = ("_tcp._tcp.web.default.svc.cluster.local", "80 web.default.svc.cluster.local");
        for (name, address) in [("web", &*ip), ("web.default", &ip), ("peers", &peer), ("outside.test", "203.0.113.1")]
        {
            for library in ["glibc", "musl"] {
                assert_eq!(client.inside("app", &format!("/lookup-{library} a {name}")), address, "{library}");
            }
        }
        for library in ["glibc", "musl"] {
            assert_eq!(client.inside("app", &format!("/lookup-{library} srv {}", srv.0)), srv.1, "{library}");
        }
        // busybox has a resolver of its own, which searches only for a name without a dot.
        let found = client.inside("app", &format!("nslookup web; nslookup outside.test; nslookup -type=srv {}", srv.0));
        assert_contains(found, &[&format!("Address: {ip}"), "Address: 203.0.113.1", srv.1]);
    });
}
