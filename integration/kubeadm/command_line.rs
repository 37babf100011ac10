//! podward's command line under the name `kubelet`, beside the real one's.

use std::process::Command;

use serde_json::{Value, json};

use super::machine::{Machine, Shell, install};
use crate::harness::*;

fn kubelet(args: &[impl AsRef<std::ffi::OsStr>]) -> Process {
    let mut command = Command::new("/usr/bin/kubelet");
    command.current_dir(paths::SCRATCH).args(args);
    Process::spawn("podward", command)
}

fn wait_until_healthy() {
    wait_until("port 10248", || Machine::First.attempt("curl -sf 127.0.0.1:10248/healthz").is_ok());
}

/// Each flag in the real kubelet's help, with a value that it takes.
fn real_flags() -> Vec<(String, String)> {
    let flag = |line: &str| {
        let (usage, help) = line.trim_start().trim_start_matches("-v, ").strip_prefix("--")?.split_once("  ")?;
        let (name, kind) = usage.split_once(' ').unwrap_or((usage, ""));
        let default = help.rsplit_once("(default ").and_then(|(_, rest)| rest.split(')').next());
        let value = match (default, kind) {
            (Some(default), _) => default.trim_matches(['"', '[', ']']),
            (None, "" | "RuntimeDefault" | "version[=true]") => "false",
            (None, "int" | "int32" | "Level" | "duration") => "0",
            (None, _) => "",
        };
        Some((format!("--{name}"), value.to_owned()))
    };
    output_of("kubelet", &["--help"]).lines().filter_map(flag).collect()
}

#[test]
fn every_flag_of_the_real_kubelet_is_taken_and_one_warning_names_those_without_effect() {
    on_bare_node(|node| {
        let (flags, version) = (real_flags(), output_of("kubelet", &["--version"]));
        assert!(flags.len() > 140, "{flags:?}");
        install();
        node.start_containerd(PodNetwork::Ipv4);
        assert!(kubelet(&["--version"]).finish().assert_code(0).stdout.starts_with(&format!("{}+", version.trim())));

        let config = paths::write("empty.yaml", "");
        let word = |(name, value): &(String, String)| match name.as_str() {
            "--config" => format!("--config={config}"),
            "--logging-format" => "--logging-format=json".into(),
            _ => format!("{name}={value}"),
        };
        let words: Vec<String> = flags.iter().map(word).collect();
        let mut process = kubelet(&words);
        wait_until_healthy();
        let [warning] = &process.output().events("config_ignored")[..] else { panic!("not one warning") };
        let named: Vec<&str> = warning["message"].as_str().unwrap().split([' ', ',']).collect();
        // The manual lists those that are honoured. This agent is no Node, so it names some of them too.
        let manual = paths::read(paths::repository("docs/kubeadm.md"));
        let honoured = manual.split("### Honoured").nth(1).unwrap().split("###").next().unwrap();
        for (flag, _) in &flags {
            assert!(named.contains(&flag.as_str()) || honoured.contains(&format!("`{flag}`")), "{flag} is lost");
        }
        assert!(named.contains(&"--pod-infra-container-image") && !named.contains(&"--max-pods"));
        assert!(std::path::Path::new("/var/lib/kubelet/plugins_registry").is_dir());
        process.kill();

        let mut agent = Command::new(paths::podward());
        agent.arg("agent").args(&words);
        Process::spawn("podward", agent).wait_for_event("agent_started");
    });
}

#[test]
fn the_kubelet_does_not_start_beside_the_records_of_a_node_that_podward_agent_was() {
    on_bare_node(|node| {
        install();
        node.start_containerd(PodNetwork::Ipv4);
        std::fs::create_dir_all("/var/lib/podward/pods/default_web_39031039-bc17-d54f-db9d-c2ca0893cdf3").unwrap();
        std::fs::write("/var/lib/podward/cluster", "an authority's fingerprint").unwrap();
        assert_contains(kubelet(&["--v=0"]).finish().assert_code(1).stderr, &["--root-dir=/var/lib/podward"]);
        let _process = kubelet(&["--root-dir=/var/lib/podward"]);
        wait_until_healthy();
    });
}

#[test]
fn files_and_flags_add_up_as_for_the_real_kubelet() {
    on_bare_node(|node| {
        node.start_containerd(PodNetwork::Ipv4);
        let file = |name: &str, mut fields: Value| {
            merge(&mut fields, json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}));
            paths::write(name, fields.to_string())
        };
        file("d/10-a.conf", json!({"clusterDNS": ["10.0.0.2"], "clusterDomain": "a.test", "resolvConf": "/none"}));
        file("d/20/b.conf", json!({"clusterDNS": ["10.0.0.3"], "clusterDomain": "b.test"}));
        file("d/9-c.conf", json!({"clusterDomain": "c.test"}));
        file("d/99.yaml", json!({"clusterDomain": "not.read"}));
        let resolv_conf = paths::write("resolv.conf", "nameserver 10.0.0.9\nsearch flag.test\n");
        let flags = ["--config-dir", "/run/node/d", "--resolv-conf=/none", "--resolv_conf", &resolv_conf];
        let settings = json!({"clusterDNS": ["10.0.0.1"], "staticPodPath": paths::MANIFESTS, "enableServer": false});
        let seen_by = |name: &str| {
            let script = format!("cp /etc/resolv.conf /shared/new; mv /shared/new /shared/{name}; exec sleep 1000");
            paths::write("manifests/pod.json", manifest(name).app(shell("app", &script)).object().to_string());
            let seen = || Some(paths::read(format!("{}/{name}", paths::SHARED))).filter(|text| !text.is_empty());
            let mut lines: Vec<String> = wait_for("the pod's resolv.conf", seen).lines().map(String::from).collect();
            lines.sort();
            lines
        };
        let mut alone = settings.clone();
        let webhooks =
            json!({"authentication": {"webhook": {"enabled": false}}, "authorization": {"mode": "AlwaysAllow"}});
        merge(&mut alone, webhooks);
        let mut real = spawn_kubelet(alone, &flags);
        let expected = seen_by("real");
        assert_contains(expected.join("\n"), &["nameserver 10.0.0.3", "svc.c.test", "flag.test"]);
        real.kill();

        install();
        std::fs::remove_file(format!("{}/pod.json", paths::MANIFESTS)).unwrap();
        kubelet(&[&flags[..], &["--config", &file("config.json", settings)]].concat());
        assert_eq!(seen_by("own"), expected);
    });
}

#[test]
fn a_bad_flag_or_file_gives_one_error_and_harms_no_pod() {
    on_bare_node(|node| {
        install();
        node.start_containerd(PodNetwork::Ipv4);
        paths::write("manifests/pod.json", plain_manifest("web").object().to_string());
        let good = ["--pod-manifest-path", paths::MANIFESTS];
        let mut first = kubelet(&good);
        wait_until_healthy();
        Machine::First.sh("until podward get web; do sleep 0.2; done; podward wait web --for ready");
        first.kill();
        assert_contains(Machine::First.attempt("podward get").unwrap_err(), &["no agent answers at /var/lib/kubelet/"]);

        paths::write("d/1.conf", "kind: KubeletConfiguration\nmaxPods: many");
        for (flag, code, cause) in [
            ("--max-podz=1", 2, "--max-pods"),
            ("--max-pods=many", 2, "whole number"),
            ("--cloud-provider=aws", 2, "external"),
            ("--cluster-dns=dns.test", 1, "--cluster-dns: invalid IP address"),
            ("--pod-max-pids=100", 1, "--pod-max-pids: podward cannot"),
            ("--config-dir=d", 1, "/run/node/d/1.conf: maxPods"),
            ("--config-dir=missing", 1, "cannot read --config-dir /run/node/missing"),
            ("--kubeconfig=missing", 1, "cannot read the kubeconfig"),
        ] {
            let output = kubelet(&[&good[..], &[flag]].concat()).finish().assert_code(code);
            assert_contains(&output.stderr, &[cause]);
            assert_eq!(output.log().len(), usize::from(code == 1), "{}", output.stderr);
        }
        kubelet(&good);
        wait_until_healthy();
        assert_contains(Machine::First.sh("podward get web; podward image list"), &["Running", "workload"]);
        let journal = paths::read(paths::JOURNAL);
        assert_eq!((journal.matches("app start").count(), journal.matches("app signal").count()), (1, 0));
    });
}
