use serde_json::json;

use super::*;

/// The first file is `--config`, and the others are in `--config-dir`.
fn load_all(files: &[(&str, &str)], flags: &[(&str, &str)], is_kubelet: bool) -> Result<Config> {
    let folder = tempfile::tempdir()?;
    std::fs::create_dir_all(folder.path().join("d/15"))?;
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text)?;
    }
    let parsed = |&(name, text): &(&str, &str)| {
        let flag = FLAGS.iter().find(|flag| flag.0 == name).unwrap();
        (flag, flag.parse(text).unwrap())
    };
    let sources = Sources {
        file: files.first().map(|(name, _)| folder.path().join(name)),
        drop_ins: Some(folder.path().join("d")),
        flags: flags.iter().map(parsed).collect(),
        runtime_socket: None,
        is_kubelet,
    };
    Config::read(&sources, |config| {
        config.cluster.kubeconfig = is_kubelet.then(|| "/kubelet.conf".into());
        Ok(())
    })
}

fn load(text: &str) -> Result<Config> {
    load_all(&[("config.yaml", text)], &[], false)
}

fn error_of(outcome: Result<Config>) -> String {
    format!("{:#}", outcome.unwrap_err())
}

#[test]
fn a_kubelets_file_works_as_it_is() {
    let config = load(
        "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\ncgroupDriver: systemd\n\
         containerRuntimeEndpoint: \"\"\ncrashLoopBackOff: {}\nfileCheckFrequency: 0s\nhealthzPort: 10248\n\
         rotateCertificates: true\naddress: \"\"\nstaticPodPath: manifests\nreadOnlyPort: 10255\nclusterDNS: [10.96.0.10]\n\
         systemReserved: {cpu: 100m, pid: \"100\"}\nkubeReserved: {cpu: 50m}\n",
    )
    .unwrap();
    assert_eq!(config.ignored, ["healthzPort", "rotateCertificates"]);
    assert_eq!(config.file_check_interval, Duration::from_secs(20));
    assert_eq!(config.read_only_address, Some("127.0.0.1:10255".parse().unwrap()));
    assert_eq!(config.reserved(Resource::Cpu), 150);
    assert_eq!(config.runtime_socket, None);
    assert!(config.manifest_path.is_some_and(|path| path.is_absolute() && path.ends_with("manifests")));
}

#[test]
fn every_fault_is_named_at_once() {
    let error = error_of(load(
        "maxPods: many\ncontainerRuntimeEndpoint: tcp://x\ncrashLoopBackOff: {maxContainerRestartPeriod: 10m}",
    ));
    for part in ["config.yaml", "maxPods:", "is not a Unix socket", "from 1s to 300s"] {
        assert!(error.contains(part), "{error}");
    }
}

#[test]
fn drop_ins_patch_the_file_in_order_and_flags_beat_both() {
    let drop_in = |mut fields: serde_json::Value| {
        fields["kind"] = "KubeletConfiguration".into();
        fields.to_string()
    };
    let file = "maxPods: 1\nclusterDNS: [10.0.0.1]\nclusterDomain: a\nseccompDefault: true\nport: 1\n\
                kubeReserved: {cpu: 1m, memory: 1}\nsystemReserved: {cpu: 100m, memory: 100}";
    let files = [
        ("config.yaml", file),
        ("d/20.conf", &drop_in(json!({"maxPods": 4, "seccompDefault": null, "tlsMinVersion": "VersionTLS13"}))),
        ("d/15/x.conf", &drop_in(json!({"maxPods": 3, "clusterDomain": "c", "resolvConf": "own"}))),
        ("d/10.conf", &drop_in(json!({"clusterDomain": "b", "clusterDNS": ["::2"], "kubeReserved": {"cpu": "2m"}}))),
        ("d/30.yaml", "maxPods: 5"),
    ];
    let flags = [("system-reserved", "cpu=10m"), ("port", "2"), ("tls-min-version", "VersionTLS12")];
    let config = load_all(&files, &flags, true).unwrap();
    assert_eq!((config.max_pods, config.dns.domain(), config.seccomp_default), (4, "c", false));
    assert_eq!(config.dns.cluster_servers, ["::2".parse::<IpAddr>().unwrap()]);
    assert_eq!(config.dns.resolv_conf, std::path::absolute("own").ok());
    assert_eq!([Resource::Cpu, Resource::Memory].map(|it| config.reserved(it)), [12, 1]);
    assert!(config.cluster.server.is_some_and(|server| server.address.port() == 2 && !server.needs_tls13));
}

#[test]
fn a_fault_or_an_idle_setting_is_named_as_it_was_given() {
    let files = [("config.yaml", "port: x"), ("d/1.conf", "kind: KubeletConfiguration\nmaxPods: many")];
    let error = error_of(load_all(&files, &[("cgroup-driver", "other")], true));
    for part in ["config.yaml: port:", "d/1.conf: maxPods:", "--cgroup-driver: unknown variant"] {
        assert!(error.contains(part), "{error}");
    }
    assert!(error_of(load_all(&[("config.yaml", ""), ("d/1.conf", "maxPods: 1")], &[], true)).contains("has no kind"));

    let flags = [("anonymous-auth", "0"), ("lock-file", "x"), ("sync-frequency", "1s"), ("max-pods", "1")];
    let config = load_all(&[("config.yaml", "runOnce: false")], &flags, false).unwrap();
    assert_eq!(config.ignored, ["--anonymous-auth", "--lock-file", "--sync-frequency", "runOnce"]);
}

#[test]
fn only_the_kubelet_has_the_kubelets_defaults() {
    let [own, kubelets] = [false, true].map(|it| load_all(&[], &[("read-only-port", "1")], it).unwrap());
    let settings = |config: Config| {
        let ports = [config.read_only_address, config.cluster.healthz_address].map(|it| it.map(|it| it.to_string()));
        format!("{ports:?} {:?} {}", config.runtime_socket, config.cluster.rotates_certificates)
    };
    assert!(kubelets.ignored.is_empty());
    assert!(kubelets.cluster.server.as_ref().is_some_and(|it| !it.allows_anonymous && it.verdict_memory.is_some()));
    assert_eq!(settings(own), r#"[Some("127.0.0.1:1"), None] None true"#);
    assert_eq!(
        settings(kubelets),
        r#"[Some("0.0.0.0:1"), Some("127.0.0.1:10248")] Some("/run/containerd/containerd.sock") false"#
    );
}

#[test]
fn a_safeguard_that_podward_lacks_is_refused_unless_it_asks_for_nothing() {
    let suites = ["ECDSA", "RSA"].map(|key| {
        ["AES_128_GCM_SHA256", "AES_256_GCM_SHA384", "CHACHA20_POLY1305_SHA256"]
            .map(|cipher| format!("TLS_ECDHE_{key}_WITH_{cipher}"))
            .join(",")
    });
    for (flag, harmless, harmful) in [
        ("pod-max-pids", "-1", "100"),
        ("register-node", "true", "false"),
        ("feature-gates", "Other=true", "KubeletEnsureSecretPulledImages=true"),
        ("image-service-endpoint", "unix:///run/containerd/containerd.sock", "unix:///run/verifier.sock"),
        ("tls-cipher-suites", &suites.join(","), &suites[0]),
    ] {
        assert_eq!(load_all(&[], &[(flag, harmless)], true).unwrap().ignored, [format!("--{flag}")]);
        assert!(error_of(load_all(&[], &[(flag, harmful)], true)).starts_with(&format!("--{flag}")));
    }
    let file = [("config.yaml", "podPidsLimit: 100")];
    assert!(error_of(load_all(&file, &[], true)).contains("config.yaml: podPidsLimit"));
    assert_eq!(load_all(&file, &[], false).unwrap().ignored, ["podPidsLimit"]);
    assert!(load_all(&[], &[("pod-max-pids", "100")], false).is_err());

    let config = load_all(&[], &[("authentication-token-webhook-cache-ttl", "0s")], true).unwrap();
    assert_eq!(config.cluster.server.unwrap().token_memory, Some(Duration::from_nanos(1)));
}
