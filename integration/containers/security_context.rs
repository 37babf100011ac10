//! Users, capabilities, profiles, namespaces and sysctls. Containers with access to the node only read.

use serde_json::{Value, json};

use crate::harness::*;

fn once(name: &str, spec: Value) -> Manifest {
    manifest(name).restart("Never").with(spec)
}

fn secured(container: Container, context: Value) -> Container {
    container.with(json!({"securityContext": context}))
}

const FLAGS: &str = "grep -E '^(NoNewPrivs|Seccomp):' /proc/self/status";
const MASKS: &str = "grep -cE ' /(proc/sys|sys/firmware) ' /proc/mounts";

#[test]
fn a_containers_context_overrides_its_pods() {
    on_node(|node| {
        let deny = json!([{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"}]);
        let profile = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": deny});
        paths::write(format!("{}/seccomp/own/no-mkdir.json", paths::ROOT_DIR), profile.to_string());
        let ids = "id -u; id -g; grep Groups /proc/self/status | tr -s '\\t ' '\\n' | grep -E '^[345]000'";
        let inherits = checking("inherits", &[(ids, "1000 2000 3000 4000 5000"), (FLAGS, "NoNewPrivs: 0 Seccomp: 2")]);
        let checks = [
            (ids, "0 7 3000 4000 5000"),
            (FLAGS, "NoNewPrivs: 1 Seccomp: 2"),
            ("grep CapEff /proc/self/status", "CapEff: 0000000000001400"),
            ("touch /tmp/new", "*Read-only file system"),
            ("mkdir /shared/new", "*Operation not permitted"),
        ];
        let overrides = json!({
            "runAsUser": 0, "runAsGroup": 7, "runAsNonRoot": false,
            "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["all"], "add": ["NET_BIND_SERVICE", "cap_net_admin"]},
            "seccompProfile": {"type": "Localhost", "localhostProfile": "own/no-mkdir.json"},
        });
        let context = json!({
            "runAsUser": 1000, "runAsGroup": 2000, "runAsNonRoot": true, "fsGroup": 3000,
            "supplementalGroups": [4000, 5000], "seccompProfile": {"type": "RuntimeDefault"},
        });
        let strict = once("strict", json!({"securityContext": context}))
            .app(inherits)
            .app(secured(checking("overrides", &checks), overrides));

        let own = |field: &str| {
            let status = paths::read("/proc/self/status");
            status.lines().find(|line| line.starts_with(field)).expect("a known field").replace('\t', " ")
        };
        let (all, unconfined) = (own("CapEff:"), format!("NoNewPrivs: 0 {}", own("Seccomp:")));
        let plain =
            [(FLAGS, &*unconfined), (MASKS, "2"), ("grep CapEff /proc/self/status", "CapEff: 00000000a80425fb")];
        let privileged = [(MASKS, "0"), ("grep CapEff /proc/self/status", &all)];
        let loose = once("loose", json!({}))
            .app(checking("plain", &plain))
            .app(secured(checking("unmasked", &[(MASKS, "0")]), json!({"procMount": "Unmasked"})))
            .app(secured(checking("group", &[("id -u; id -g", "0 9")]), json!({"runAsGroup": 9})))
            .app(secured(checking("privileged", &privileged), json!({"privileged": true})));
        node.assert_all_succeed(&[strict.object(), loose.object()]);
    });
}

#[test]
fn what_cannot_be_honoured_keeps_the_container_from_starting() {
    on_node(|node| {
        let user = |name: &str| Image::named(&format!("podward.test/{name}:1")).with(json!({"User": name}));
        node.containerd().import(&[user("nobody"), user("1234")]);
        let non_root = json!({"runAsNonRoot": true});
        let absent = json!({"seccompProfile": {"type": "Localhost", "localhostProfile": "absent.json"}});
        let mut refused = vec![
            ("root", WORKLOAD_IMAGE, non_root.clone(), "would run as root"),
            ("named", "podward.test/nobody:1", non_root.clone(), "\"nobody\" is a name"),
            ("seccomp", WORKLOAD_IMAGE, absent, "seccomp/absent.json does not exist"),
        ];
        if !paths::read("/sys/module/apparmor/parameters/enabled").starts_with('Y') {
            let context = json!({"appArmorProfile": {"type": "RuntimeDefault"}});
            refused.push(("apparmor", WORKLOAD_IMAGE, context, "AppArmor is off"));
        }
        let pod = refused.iter().fold(manifest("refused"), |pod, (name, image, context, _)| {
            pod.app(secured(workload(name).image(image), context.clone()))
        });
        let agent = node.agent_with(json!({"seccompDefault": true}));
        let pod = agent.add(pod.app(secured(workload("numbered").image("podward.test/1234:1"), non_root)));
        let handler = agent.add(plain_manifest("handler").with(json!({"runtimeClassName": "absent"})));
        let status = pod.wait_for_state("numbered", "running");
        assert_eq!(pod.inside("numbered", "id -u; grep Seccomp: /proc/1/status"), "1234\nSeccomp:\t2");
        for (name, _, _, cause) in refused {
            assert_eq!(status.container(name).state(), "waiting CreateContainerConfigError");
            assert_contains(status.container(name).waiting_message(), &[cause]);
        }
        handler
            .wait_until("the cause", |status| status.container("app").waiting_message().contains("runtimeClassName"));
    });
}

#[test]
fn what_the_kubelet_ignores_keeps_no_container_from_starting() {
    on_node(|node| {
        let level = json!({"seLinuxOptions": {"level": "s0"}});
        let absent = json!({"type": "Localhost", "localhostProfile": "absent.json"});
        let own = once("own", json!({}))
            .app(secured(shell("labelled", "true"), level.clone()))
            .app(secured(shell("privileged", "true"), json!({"privileged": true, "seccompProfile": absent})));
        let inherited = once("inherited", json!({"securityContext": level})).app(shell("heir", "true"));
        let output = node.run_all(&[own.object(), inherited.object()]).finish().assert_code(0);
        let notices = output.events("manifest_notice").into_iter();
        let notices = notices.filter(|notice| notice["message"].to_string().contains("SELinux is off"));
        let mut noticed: Vec<String> = notices.map(|notice| notice["container"].as_str().unwrap().into()).collect();
        noticed.sort();
        let is_off = paths::read("/sys/fs/selinux/enforce").is_empty();
        assert_eq!(noticed, if is_off { vec!["heir", "labelled"] } else { vec![] });
    });
}

#[test]
fn the_hosts_file_and_the_termination_message_are_writable_on_a_read_only_root() {
    on_node(|node| {
        let checks = [
            ("touch /tmp/new", "*Read-only file system"),
            ("echo x >> /etc/hosts && tail -n 1 /etc/hosts", "x"),
            ("echo x > /dev/termination-log", ""),
        ];
        let app = secured(checking("app", &checks), json!({"readOnlyRootFilesystem": true}));
        node.assert_all_succeed(&[once("frozen", json!({})).app(app).object()]);
    });
}

#[test]
fn namespaces_are_the_nodes_the_pods_or_the_containers_own() {
    on_node(|node| {
        let links = ["net", "ipc", "pid"].map(|kind| std::fs::read_link(format!("/proc/self/ns/{kind}")).unwrap());
        let nodes = links.map(|link| format!("-e '{}'", link.display())).join(" ");
        let shared = format!("for n in net ipc pid; do readlink /proc/self/ns/$n; done | grep -F {nodes} | cut -c-3");
        let sharing =
            |name, field: &str, kind| once(name, json!({field: true})).app(checking("app", &[(&shared, kind)]));
        let checks = [(&*shared, ""), ("ps -o args | grep -c '^/workload run'", "1"), ("cat /proc/1/comm", "sleep")];
        let together = once("together", json!({"shareProcessNamespace": true, "runtimeClassName": "runc"}))
            .sidecar(workload("peer"))
            .app(checking("app", &checks));
        let pods = [
            sharing("net", "hostNetwork", "net"),
            sharing("ipc", "hostIPC", "ipc"),
            sharing("pid", "hostPID", "pid"),
            together,
        ];
        node.assert_all_succeed(&pods.map(|pod| pod.object()));
    });
}

#[test]
fn a_sysctl_is_set_in_the_pod_alone_if_it_is_safe_or_allowed() {
    on_node(|node| {
        let agent = node.agent_with(json!({"allowedUnsafeSysctls": ["net.core.somax*", "kernel.msgmax"]}));
        let tuned = |name, settings: &[(&str, &str)]| {
            let sysctls: Vec<_> = settings.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
            plain_manifest(name).with(json!({"securityContext": {"sysctls": sysctls}}))
        };
        let settings = [("net/ipv4/tcp_fin_timeout", "17"), ("net.core.somaxconn", "777"), ("kernel.msgmax", "4321")];
        let pod = agent.start(tuned("tuned", &settings));
        for (name, value) in settings {
            let file = format!("/proc/sys/{}", name.replace('.', "/"));
            assert_eq!(pod.inside("app", &format!("cat {file}")), value);
            assert_ne!(paths::read(&file).trim(), value);
        }
        let status = agent.add(tuned("forbidden", &[("kernel.msgmnb", "4321")])).wait_for_phase("Failed");
        assert_eq!(status.field("reason"), "SysctlForbidden");
        assert_contains(status.field("message"), &["kernel.msgmnb", "allowedUnsafeSysctls"]);
    });
}
