//! `/configz`: the settings in effect, after flags and defaults, as a `KubeletConfiguration`.
//!
//! Only what podward honours is shown, and of keys and credentials only the paths.

use std::time::Duration;

use serde_json::{Value, json};

use crate::agent::Agent;
use crate::config::ServerConfig;
use crate::controller::eviction::{Amount, Policy, Signal, Threshold};

/// As Go writes it.
fn duration(span: Duration) -> Value {
    let (minutes, seconds) = (span.as_secs() / 60, (span.as_millis() % 60_000) as f64 / 1000.0);
    match (minutes / 60, minutes % 60) {
        (0, 0) => format!("{seconds}s"),
        (0, minutes) => format!("{minutes}m{seconds}s"),
        (hours, minutes) => format!("{hours}h{minutes}m{seconds}s"),
    }
    .into()
}

fn bytes(count: u64) -> Value {
    let units = [("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10)];
    let (unit, size) = units.into_iter().find(|&(_, size)| count > 0 && count.is_multiple_of(size)).unwrap_or(("", 1));
    format!("{}{unit}", count / size).into()
}

fn amount(amount: Amount) -> Value {
    match amount {
        Amount::Count(count) => bytes(count),
        Amount::Percent(percent) => format!("{percent}%").into(),
    }
}

/// A path that is not UTF-8 is left out.
fn value(setting: &impl serde::Serialize) -> Value {
    serde_json::to_value(setting).unwrap_or_default()
}

pub fn settings(agent: &Agent) -> Value {
    let (config, mut all) = (&agent.host.config, json!({}));
    let (cluster, logs) = (&config.cluster, &config.logs);
    // A slash in a name stands for nesting.
    let mut set = |name: &str, setting: Value| {
        if !setting.is_null() {
            *name.split('/').fold(&mut all, |outer, name| &mut outer[name]) = setting;
        }
    };
    set("staticPodPath", value(&config.manifest_path));
    set("fileCheckFrequency", duration(config.file_check_interval));
    set("containerRuntimeEndpoint", format!("unix://{}", agent.runtime().socket().display()).into());
    set("runtimeRequestTimeout", duration(config.request_timeout));
    set("readOnlyPort", config.read_only_address.map(|address| address.port()).into());
    set("podLogsDir", value(&logs.dir));
    set("containerLogMaxSize", bytes(logs.max_size));
    set("containerLogMaxFiles", logs.max_files.into());
    set("containerLogMonitorInterval", duration(logs.check_interval));
    set("resolvConf", value(&config.dns.resolv_conf));
    set("clusterDNS", value(&config.dns.cluster_servers));
    set("clusterDomain", config.dns.cluster_domain.as_str().into());
    set("cgroupDriver", agent.cgroup_driver().to_string().into());
    set("cgroupRoot", config.cgroup_root.as_str().into());
    set("singleProcessOOMKill", config.single_process_oom_kill.into());
    set("maxPods", config.max_pods.into());
    set("systemReserved", value(&config.reserved[0]));
    set("kubeReserved", value(&config.reserved[1]));
    set("seccompDefault", config.seccomp_default.into());
    set("allowedUnsafeSysctls", value(&config.allowed_unsafe_sysctls));
    set("crashLoopBackOff/maxContainerRestartPeriod", duration(config.pods.max_restart_delay));
    set("shutdownGracePeriod", duration(config.shutdown.total()));
    set("imageGCHighThresholdPercent", config.images.high_percent.into());
    set("imageGCLowThresholdPercent", config.images.low_percent.into());
    set("imageMinimumGCAge", duration(config.images.min_age));
    set("registerWithTaints", value(&cluster.taints));
    set("providerID", cluster.provider_id.as_deref().into());
    set("rotateCertificates", cluster.rotates_certificates.into());
    set("nodeLeaseDurationSeconds", cluster.lease_duration.as_secs().into());
    set("enforceNodeAllocatable", json!([if config.eviction.limits_all_pods { "pods" } else { "none" }]));
    config.eviction_policy().into_iter().for_each(|policy| of_eviction(policy, &mut set));
    set("healthzPort", cluster.healthz_address.map_or(0, |address| address.port()).into());
    set("healthzBindAddress", cluster.healthz_address.map(|address| address.ip().to_string()).into());
    cluster.server.iter().for_each(|server| of_server(server, &mut set));
    json!({"kubeletconfig": all})
}

fn of_eviction(policy: &Policy, set: &mut dyn FnMut(&str, Value)) {
    for &Threshold { signal, least, grace, min_reclaim } in &policy.thresholds {
        if signal != Signal::AllocatableMemory {
            let mut set = |map: &str, setting| set(&format!("{map}/{}", signal.name()), setting);
            set(if grace.is_some() { "evictionSoft" } else { "evictionHard" }, amount(least));
            set("evictionSoftGracePeriod", grace.map(duration).into());
            set("evictionMinimumReclaim", (min_reclaim != Amount::Count(0)).then(|| amount(min_reclaim)).into());
        }
    }
    set("evictionPressureTransitionPeriod", duration(policy.transition_period));
    set("evictionMaxPodGracePeriod", policy.max_pod_grace.map_or(json!(-1), |grace| grace.as_secs().into()));
    set("localStorageCapacityIsolation", policy.enforces_storage_limits.into());
}

fn of_server(server: &ServerConfig, set: &mut dyn FnMut(&str, Value)) {
    set("enableServer", true.into());
    set("address", server.address.ip().to_string().into());
    set("port", server.address.port().into());
    if let Some((certificate, key)) = &server.tls_files {
        set("tlsCertFile", value(certificate));
        set("tlsPrivateKeyFile", value(key));
    }
    set("serverTLSBootstrap", server.bootstraps_tls.into());
    set("tlsMinVersion", if server.needs_tls13 { "VersionTLS13" } else { "VersionTLS12" }.into());
    set("authentication/x509/clientCAFile", value(&server.client_ca_file));
    set("authentication/anonymous/enabled", server.allows_anonymous.into());
    set("authentication/webhook/enabled", server.token_memory.is_some().into());
    set("authentication/webhook/cacheTTL", server.token_memory.map(duration).into());
    set("authorization/mode", if server.verdict_memory.is_some() { "Webhook" } else { "AlwaysAllow" }.into());
    if let Some((allowed, denied)) = server.verdict_memory {
        set("authorization/webhook/cacheAuthorizedTTL", duration(allowed));
        set("authorization/webhook/cacheUnauthorizedTTL", duration(denied));
    }
    set("enableDebuggingHandlers", server.serves_debugging.into());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_and_sizes_can_be_read_again() {
        let spans = [0, 1500, 120_000, 3_601_000].map(|millis| duration(Duration::from_millis(millis)));
        assert_eq!(spans, ["0s", "1.5s", "2m0s", "1h0m1s"]);
        assert_eq!([0, 1000, 10 << 20, 1536 << 20].map(bytes), ["0", "1000", "10Mi", "1536Mi"]);
    }
}
