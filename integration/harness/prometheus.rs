//! Debian's Prometheus, which scrapes the node's port 10250 as kube-prometheus does.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::control_plane::ControlPlane;
use super::http::request;
use super::machine::NODE_ADDRESS;
use super::paths;
use super::process::{Process, command};

const ADDRESS: &str = "127.0.0.1:9090";

pub struct Prometheus {
    process: Process,
    _data: tempfile::TempDir,
}

impl Prometheus {
    pub const PAGES: [&str; 4] = ["/metrics", "/metrics/cadvisor", "/metrics/probes", "/metrics/slis"];

    /// It has a service account's token, with rights to `nodes/metrics` alone. Each page is a job of that name.
    pub fn start(plane: &ControlPlane, seconds_between_scrapes: u64) -> Self {
        let (kube, name) = (&plane.kube, format!("prometheus-{:08x}", fastrand::u32(..)));
        kube.ask(&format!("create serviceaccount {name}"));
        kube.ask(&format!("create clusterrole {name} --verb=get --resource=nodes/metrics"));
        kube.grant(&name, &format!("--serviceaccount=default:{name}"));
        let token = paths::write("prometheus.token", kube.ask(&format!("create token {name}")).trim());
        let job = |page| {
            json!({
                "job_name": page, "metrics_path": page, "scheme": "https", "bearer_token_file": token,
                "tls_config": {"ca_file": plane.authority.files.certificate},
                "honor_labels": true, "honor_timestamps": false,
                "static_configs": [{"targets": [format!("{NODE_ADDRESS}:10250")]}],
            })
        };
        let interval = format!("{seconds_between_scrapes}s");
        let config = json!({"global": {"scrape_interval": interval}, "scrape_configs": Self::PAGES.map(job)});
        let data = tempfile::tempdir_in(paths::SCRATCH).expect("the scratch folder is writable");
        let mut prometheus = command("prometheus", &["--web.listen-address", ADDRESS, "--storage.tsdb.path"]);
        prometheus.arg(data.path()).args(["--config.file", &paths::write("prometheus.json", config.to_string())]);
        Self { process: Process::spawn("prometheus", prometheus), _data: data }
    }

    /// The labels and the value of each series. Empty until Prometheus is up.
    pub fn series(&self, query: &str) -> Vec<(BTreeMap<String, String>, f64)> {
        let form: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let header = "Content-Type: application/x-www-form-urlencoded\r\n";
        let answer = request(ADDRESS, "POST /api/v1/query", header, format!("query={form}").as_bytes());
        let Some(answer) = answer.filter(|answer| answer.status != 503) else { return Vec::new() };
        assert_eq!(answer.status, 200, "{query}: {}", answer.body);
        let answer: Value = serde_json::from_str(&answer.body).expect("Prometheus answers in JSON");
        let read = |series: &Value| {
            let value = series["value"][1].as_str().and_then(|value| value.parse().ok()).expect("a number");
            (serde_json::from_value(series["metric"].clone()).expect("labels are strings"), value)
        };
        answer["data"]["result"].as_array().into_iter().flatten().map(read).collect()
    }

    pub fn value(&self, query: &str) -> Option<f64> {
        self.series(query).pop().map(|(_, value)| value)
    }

    pub fn has_scraped_every_page(&self) -> bool {
        self.value("sum(up)") == Some(Self::PAGES.len() as f64)
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        self.process.kill();
    }
}
