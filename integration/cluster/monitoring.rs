//! What Prometheus and other monitors get, beside what the real kubelet gives them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::net::{Shutdown, TcpStream};

use serde_json::{Value, json};

use crate::harness::*;

const MIB: f64 = (1 << 20) as f64;
/// Each pod's name, seconds of CPU, MiB of memory, and requests. The work is fixed, so load changes no figure.
const PODS: [(&str, f64, u32, u32); 2] = [("light", 1.0, 32, 40), ("heavy", 2.0, 64, 80)];
const REQUEST_BYTES: usize = 16 << 10;

/// With the selectors of kube-prometheus's dashboards. `%` is the pod.
const QUERIES: [&str; 6] = [
    r#"sum(container_cpu_usage_seconds_total{namespace="default",pod="%",container!="",image!=""})"#,
    r#"sum(container_cpu_usage_seconds_total{namespace="default",pod="%",container="",image=""})"#,
    r#"sum(container_memory_working_set_bytes{namespace="default",pod="%",container!="",image!=""})"#,
    r#"sum(container_memory_rss{namespace="default",pod="%",image!=""})"#,
    r#"sum(container_network_receive_bytes_total{namespace="default",pod="%"})"#,
    r#"sum(container_network_transmit_bytes_total{namespace="default",pod="%",image!=""})"#,
];

/// These must be there, and the same under both.
const EXACT_QUERIES: [&str; 11] = [
    r#"container_spec_cpu_quota{pod="heavy",container="app"}"#,
    r#"container_spec_memory_limit_bytes{pod="heavy",container="app"}"#,
    r#"container_cpu_cfs_periods_total{pod="heavy",container="app"} > bool 0"#,
    r#"count(container_memory_working_set_bytes{id=~"/|/kubepods"})"#,
    "machine_cpu_cores",
    "machine_memory_bytes",
    r#"kubelet_node_name{node="node"}"#,
    "kubelet_running_pods",
    r#"kubelet_runtime_operations_total{operation_type="run_podsandbox"}"#,
    r#"kubelet_volume_stats_capacity_bytes{namespace="default",persistentvolumeclaim="data"}"#,
    r#"prober_probe_total{pod="light",container="probed",probe_type="Readiness",result="successful"} > bool 0"#,
];

/// The kubelet has these only once it rotates, a call has failed, or its health has been asked for.
const LATER_SERIES: [&str; 4] = ["_renew_errors", "_ttl_", "operations_errors", "_healthcheck"];
/// It leaves these out while they are unset.
const OMITTED_SETTINGS: [&str; 8] = [
    "cgroupRoot",
    "crashLoopBackOff",
    "evictionMaxPodGracePeriod",
    "rotateCertificates",
    "serverTLSBootstrap",
    "singleProcessOOMKill",
    "tlsMinVersion",
    "pid.available",
];

struct Scraped {
    figures: BTreeMap<String, f64>,
    exact: Vec<f64>,
    /// The names of each metric's labels.
    labels: BTreeMap<String, BTreeSet<String>>,
    images: BTreeSet<String>,
    settings: BTreeMap<String, Value>,
    summary: BTreeMap<String, Value>,
}

fn page(kube: &Kube, path: &str) -> String {
    kube.ask(&format!("get --raw /api/v1/nodes/{NODE_NAME}/proxy{path}"))
}

fn json_page(kube: &Kube, path: &str) -> Value {
    serde_json::from_str(&page(kube, path)).expect("the page is JSON")
}

fn assert_accepted(page: &str) {
    output_of("sh", &["-c", &format!("promtool check metrics < {}", paths::write("metrics", page))]);
}

fn provide_claim(kube: &Kube) {
    let folder = format!("{}/local", paths::SCRATCH);
    mount("tmpfs", &folder, "size=8m");
    std::fs::write(format!("{folder}/data"), vec![1; 1 << 20]).unwrap();
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]});
    let volume = json!({
        "local": {"path": folder}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
    });
    let mut claim = claim("data");
    claim["spec"]["volumeName"] = json!("data");
    kube.apply(&[object("PersistentVolume", "data", json!({"spec": volume})), claim]);
}

fn run_pods(kube: &Kube) {
    paths::write(paths::JOURNAL, "");
    let quiet = |name| workload(name).option("--quiet", true);
    let pods = PODS.map(|(name, seconds, mib, _)| {
        let app = quiet("app").option("--burn", seconds).option("--allocate", mib).option("--mirror", "0.0.0.0:9000");
        let app = app.with(json!({"resources": {"limits": {"cpu": "500m", "memory": "256Mi"}}}));
        let pod = manifest(name).volume("data", json!({"persistentVolumeClaim": {"claimName": "data"}}));
        let pod = pod.volume("scratch", json!({"emptyDir": {}})).app(app.mounting(&["data", "scratch"]));
        kube.add(if name == "light" {
            pod.app(quiet("probed").listening().readiness(http("ready").period(5)))
        } else {
            pod
        })
    });
    for (pod, (.., requests)) in pods.iter().zip(PODS) {
        pod.wait_for("app burnt");
        let status = pod.wait_until_ready();
        for _ in 0..requests {
            let mut stream = TcpStream::connect((status.ip(), 9000)).unwrap();
            stream.write_all(&[1; REQUEST_BYTES]).and_then(|()| stream.shutdown(Shutdown::Write)).unwrap();
            assert!(std::io::read_to_string(stream).unwrap().len() > REQUEST_BYTES);
        }
    }
}

fn scrape(plane: &ControlPlane) -> Scraped {
    let (kube, prometheus) = (&plane.kube, Prometheus::start(plane, 2));
    run_pods(kube);
    let reaches = |query: &str, least: f64| {
        wait_for(&format!("{query} >= {least}"), || {
            prometheus.value(query).filter(|&value| value >= least).or_else(|| (let_pass(0.3), None).1)
        })
    };
    // From here on, each page is from after the work.
    reaches(&format!("count(timestamp(up == 1) > {})", now()), Prometheus::PAGES.len() as f64);
    let mut figures = BTreeMap::new();
    for (name, seconds, mib, requests) in PODS {
        let (memory, traffic) = (f64::from(mib) * MIB, f64::from(requests) * REQUEST_BYTES as f64);
        for (query, least) in QUERIES.iter().zip([seconds, seconds, memory, memory, traffic, traffic]) {
            let query = query.replace('%', name);
            figures.insert(query.clone(), reaches(&query, least * 0.97));
        }
    }
    let exact = EXACT_QUERIES.iter().map(|query| reaches(query, 1.0)).collect();
    let (mut labels, mut images) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeSet::new());
    for (series, _) in prometheus.series(r#"last_over_time({job=~"/metrics.*"}[5m])"#) {
        images.extend(series.get("image").cloned());
        labels.entry(series["__name__"].clone()).or_default().extend(series.into_keys());
    }
    Scraped {
        figures,
        exact,
        labels,
        images,
        settings: leaves("", &json_page(kube, "/configz")),
        summary: leaves("", &json_page(kube, "/stats/summary")),
    }
}

/// Each value that is no object or list, by its path. The items of a list share one.
fn leaves(path: &str, value: &Value) -> BTreeMap<String, Value> {
    match value {
        Value::Object(fields) => fields.iter().flat_map(|(name, it)| leaves(&format!("{path}/{name}"), it)).collect(),
        Value::Array(items) => items.iter().flat_map(|item| leaves(path, item)).collect(),
        _ => [(path.to_owned(), value.clone())].into(),
    }
}

#[test]
fn prometheus_gets_the_same_from_podward_as_from_the_kubelet() {
    on_node(|_| {
        let plane = ControlPlane::start();
        let kube = &plane.kube;
        provide_claim(kube);
        let settings = json!({"maxPods": 42, "healthzPort": 10248, "rotateCertificates": false, "evictionHard": {"memory.available": "1Mi", "nodefs.available": "1%"}});
        let mut agent = plane.join(settings.clone());
        let ours = scrape(&plane);
        Prometheus::PAGES.iter().chain(&["/metrics/resource"]).for_each(|path| assert_accepted(&page(kube, path)));
        let counted = ["kubelet_pod_start_duration_seconds_count 2\n", "_count{operation_type=\"create\"} 2\n"];
        assert_contains(page(kube, "/metrics"), &counted);
        let requests = "rest_client_requests_total{code=\"201\",method=\"POST\"} ";
        assert_contains(page(kube, "/metrics"), &[requests, "\nkubelet_certificate_manager_client_ttl_seconds "]);
        assert_disks_and_traffic_are_summed_up(kube);
        kube.ask("delete pods --all");
        assert!(!(page(kube, "/metrics/cadvisor") + &page(kube, "/metrics/probes")).contains("light"));
        agent.kill();
        kube.ask(&format!("delete node {NODE_NAME}"));

        let mut settings = plane.node_settings(NODE_NAME, NODE_ADDRESS, settings);
        settings["volumeStatsAggPeriod"] = json!("1s");
        spawn_kubelet(settings, &["--kubeconfig", &plane.kubeconfig_of_node(NODE_NAME), "--housekeeping-interval=1s"]);
        kube.wait_for_node(NODE_NAME);
        let theirs = scrape(&plane);

        for (query, ours) in &ours.figures {
            let theirs = theirs.figures[query];
            println!("{query}: {ours} beside {theirs}");
            assert!((ours / theirs - 1.0).abs() <= 0.1, "{query} is {ours}, and under the kubelet {theirs}");
        }
        assert_eq!((ours.exact, ours.images), (theirs.exact, theirs.images));
        for (name, labels) in ours.labels.iter().filter(|(name, _)| !name.starts_with("podward_")) {
            match theirs.labels.get(name) {
                Some(theirs) => assert!(labels.is_subset(theirs), "{name} has {labels:?}, not {theirs:?}"),
                None => assert!(LATER_SERIES.iter().any(|part| name.contains(part)), "the kubelet has no {name}"),
            }
        }
        assert_eq!(ours.settings["/kubeletconfig/maxPods"], 42);
        for (name, value) in &ours.settings {
            let is_omitted = OMITTED_SETTINGS.iter().any(|part| name.contains(part));
            assert!(is_omitted || theirs.settings.get(name) == Some(value), "{name} is {value}: {:?}", theirs.settings);
        }
        wait_until("the same fields in the kubelet's summary", || {
            let theirs = leaves("", &json_page(kube, "/stats/summary"));
            ours.summary.keys().all(|name| theirs.contains_key(name))
        });
    });
}

fn assert_disks_and_traffic_are_summed_up(kube: &Kube) {
    kube.sh("heavy", "head -c 2097152 /dev/urandom > /scratch/file");
    let (summary, pod, volumes) = wait_for("the file in the emptyDir", || {
        let summary = json_page(kube, "/stats/summary");
        let pod = summary["pods"].as_array()?.iter().find(|pod| pod["podRef"]["name"] == "heavy")?.clone();
        let named = |name| pod["volume"].as_array()?.iter().find(|volume| volume["name"] == name).cloned();
        let volumes = [named("scratch")?, named("data")?];
        (volumes[0]["usedBytes"] == 2 << 20).then_some((summary, pod, volumes))
    });
    let [scratch, data] = volumes;
    assert_eq!(scratch["inodesUsed"], 2);
    assert_eq!([&data["usedBytes"], &data["capacityBytes"]], [1 << 20, 8 << 20]);
    assert_eq!(data["pvcRef"], json!({"name": "data", "namespace": "default"}));
    let number = |value: &Value| value.as_f64().unwrap_or_else(|| panic!("a figure is missing: {summary}"));
    assert!((2.0 * MIB..3.0 * MIB).contains(&number(&pod["ephemeral-storage"]["usedBytes"])), "{pod}");
    assert!((MIB..2.0 * MIB).contains(&number(&pod["network"]["rxBytes"])), "{pod}");
    assert!(number(&pod["containers"][0]["logs"]["usedBytes"]) > 0.0, "{pod}");
    assert!(number(&summary["node"]["runtime"]["imageFs"]["capacityBytes"]) > 0.0);
}

/// It needs no cluster, so it runs in the VM too, on cgroup v2.
#[test]
fn cgroups_and_disks_are_read_while_containerd_stands_still() {
    on_node(|node| {
        let agent = node.agent();
        let folder = format!("{}/disk", paths::SCRATCH);
        let _disk = LoopDisk::mount(&folder);
        let [device, number] =
            ["SOURCE", "MAJ:MIN"].map(|it| output_of("findmnt", &["-no", it, &folder]).trim().to_owned());
        // On cgroup v1, a new kernel counts a device's traffic only once some cgroup has a limit on it.
        let _ =
            std::fs::write("/sys/fs/cgroup/blkio/blkio.throttle.write_bps_device", format!("{number} {}", 1_u64 << 40));
        let script = "dd if=/dev/zero of=/disk/file bs=64k count=32 conv=fsync && exec /workload run";
        let writer = manifest("writer").volume("disk", json!({"hostPath": {"path": folder}}));
        agent.start(writer.app(shell("dd", script).mounting(&["disk"]))).wait_for("dd start");
        let app = workload("app").option("--burn", 0.3).option("--allocate", 16);
        let limits = json!({"resources": {"limits": {"cpu": "50m", "memory": "64Mi"}}});
        agent.start(manifest("busy").app(app.with(limits))).wait_for("app burnt");
        node.containerd().freeze();
        let page = http_get(&format!("127.0.0.1:{API_PORT}"), "/metrics/cadvisor").unwrap().body;
        let value = |name: &str, label: &str| -> f64 {
            let line = page.lines().find(|line| line.starts_with(&format!("{name}{{")) && line.contains(label));
            line.and_then(|line| line.rsplit(' ').next()?.parse().ok()).unwrap_or_else(|| panic!("{name}: {page}"))
        };
        let (app, root) = (r#"container="app""#, r#"id="/""#);
        assert!(value("container_cpu_usage_seconds_total", app) > 0.2);
        assert!(value("container_cpu_cfs_throttled_periods_total", app) > 0.0);
        assert!((16.0 * MIB..32.0 * MIB).contains(&value("container_memory_working_set_bytes", app)));
        assert!(value("container_memory_working_set_bytes", root) > 16.0 * MIB);
        assert!(value("container_network_transmit_bytes_total", r#"pod="busy",interface="eth0""#) > 0.0);
        assert!(value("container_fs_limit_bytes", root) > value("container_fs_usage_bytes", root));
        let on_disk = format!(r#"pod="writer",device="{device}""#);
        assert!((2.0 * MIB..3.0 * MIB).contains(&value("container_fs_writes_bytes_total", &on_disk)));
        assert!(value("container_fs_writes_total", &on_disk) > 0.0);
        assert_accepted(&page);
    });
}
