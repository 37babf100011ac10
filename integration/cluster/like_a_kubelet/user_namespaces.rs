//! `hostUsers: false` on a Node.

use serde_json::json;

use super::{bound, join};
use crate::harness::*;

#[test]
fn each_pod_has_ids_of_its_own_and_its_volumes_keep_their_owners() {
    on_bare_node(|node| {
        install_user_namespace_runtime();
        node.start_containerd(PodNetwork::Ipv4);
        let plane = ControlPlane::start_api_server("");
        let (kube, mut restart_agent) = (&plane.kube, join(&plane, NODE_ADDRESS, &[]).restart);
        assert_eq!(kube.get("node node")["status"]["runtimeHandlers"][0]["features"]["userNamespaces"], true);

        kube.apply(&[object("Secret", "key", json!({"stringData": {"key": "open"}}))]);
        let start = |name| {
            let pod = bound(name, json!({"hostUsers": false, "securityContext": {"fsGroup": 9}}))
                .volume("key", json!({"secret": {"secretName": "key", "defaultMode": 0o400}}))
                .volume("work", json!({"emptyDir": {}}));
            kube.start(pod.app(workload("app").mounting(&["key", "work"])))
        };
        let first_id = |pod: &Pod| {
            let maps = pod.inside("app", "echo $(cat /proc/self/uid_map /proc/self/gid_map)");
            let first: u64 = maps.split(' ').nth(1).unwrap().parse().unwrap();
            assert_eq!(maps, format!("0 {first} 65536 0 {first} 65536"));
            assert!(first > 0 && first.is_multiple_of(65536), "{maps}");
            first
        };
        let one = start("one");
        let script = "cat /key/key; touch /work/made; stat -Lc ' %u:%g' /key/key /work/made /etc/hosts /workload";
        assert_eq!(one.inside("app", &format!("echo $({script})")), "open 0:9 0:9 0:0 0:0");
        let ids = first_id(&one);

        restart_agent();
        assert_ne!(first_id(&start("two")), ids);
        one.exit("app", 1);
        one.wait_for_restart("app", 1);
        one.wait_until_ready();
        assert_eq!(first_id(&one), ids);
    });
}
