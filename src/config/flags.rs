//! The kubelet's flags. Most stand for a field of the config file, and are honoured exactly if that field is.

use serde_json::{Map, Value};

use crate::clock::parse_duration;

/// How a flag's value is written.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Form {
    /// Alone, or with `=true` or `=false`.
    Switch,
    Number,
    Text,
    /// Relative to the working directory.
    Path,
    /// A duration whose zero means none, where the field's zero means the default.
    Lifetime,
    /// Separated by commas.
    List,
    /// A list of keys and values, with this sign between the two.
    Pairs(char),
}

use Form::{Lifetime, List, Number, Pairs, Path, Switch, Text};

/// The name, the form, and the field, in which a dot leads into a section. One without a field has no effect.
#[derive(Debug)]
pub struct Flag(pub &'static str, pub Form, pub &'static str);

impl Flag {
    /// The value as the config file would have it.
    pub fn parse(&self, text: &str) -> Result<Value, String> {
        let items = || text.split(',').map(str::trim).filter(|item| !item.is_empty());
        Ok(match self.1 {
            Switch => parse_switch(text)?.into(),
            Number => text.parse::<i64>().map_err(|_| "write a whole number")?.into(),
            Path if !text.is_empty() => {
                std::path::absolute(text).map_err(|error| error.to_string())?.to_string_lossy().into()
            }
            Lifetime if parse_duration(text)?.is_zero() => "1ns".into(),
            Text | Path | Lifetime => text.into(),
            List => items().collect(),
            Pairs(sign) => {
                let mut pairs = Map::new();
                for item in items() {
                    let (key, value) = item.split_once(sign).ok_or_else(|| format!("write KEY{sign}VALUE,..."))?;
                    let value = if self.2 == GATES { parse_switch(value.trim())?.into() } else { value.trim().into() };
                    pairs.insert(key.trim().to_owned(), value);
                }
                pairs.into()
            }
        })
    }
}

/// Go's spellings.
fn parse_switch(text: &str) -> Result<bool, &'static str> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("write true or false"),
    }
}

/// The one mapping that a flag adds to. Any other it replaces.
pub(super) const GATES: &str = "featureGates";

/// Those of kubelet 1.34, but for the ones that `cli/` declares with a help text of their own.
pub static FLAGS: &[Flag] = &[
    Flag("address", Text, "address"),
    Flag("allowed-unsafe-sysctls", List, "allowedUnsafeSysctls"),
    Flag("anonymous-auth", Switch, "authentication.anonymous.enabled"),
    Flag("application-metrics-count-limit", Number, ""),
    Flag("authentication-token-webhook", Switch, "authentication.webhook.enabled"),
    Flag("authentication-token-webhook-cache-ttl", Lifetime, "authentication.webhook.cacheTTL"),
    Flag("authorization-mode", Text, "authorization.mode"),
    Flag("authorization-webhook-cache-authorized-ttl", Lifetime, "authorization.webhook.cacheAuthorizedTTL"),
    Flag("authorization-webhook-cache-unauthorized-ttl", Lifetime, "authorization.webhook.cacheUnauthorizedTTL"),
    Flag("boot-id-file", Text, ""),
    Flag("cgroup-driver", Text, "cgroupDriver"),
    Flag("cgroup-root", Text, "cgroupRoot"),
    Flag("cgroups-per-qos", Switch, "cgroupsPerQOS"),
    Flag("client-ca-file", Path, "authentication.x509.clientCAFile"),
    Flag("cluster-dns", List, "clusterDNS"),
    Flag("cluster-domain", Text, "clusterDomain"),
    Flag("container-hints", Text, ""),
    Flag("container-log-max-files", Number, "containerLogMaxFiles"),
    Flag("container-log-max-size", Text, "containerLogMaxSize"),
    Flag("containerd", Text, ""),
    Flag("containerd-namespace", Text, ""),
    Flag("contention-profiling", Switch, "enableContentionProfiling"),
    Flag("cpu-cfs-quota", Switch, "cpuCFSQuota"),
    Flag("cpu-cfs-quota-period", Text, "cpuCFSQuotaPeriod"),
    Flag("cpu-manager-policy", Text, "cpuManagerPolicy"),
    Flag("cpu-manager-policy-options", Pairs('='), "cpuManagerPolicyOptions"),
    Flag("cpu-manager-reconcile-period", Text, "cpuManagerReconcilePeriod"),
    Flag("enable-controller-attach-detach", Switch, "enableControllerAttachDetach"),
    Flag("enable-debugging-handlers", Switch, "enableDebuggingHandlers"),
    Flag("enable-load-reader", Switch, ""),
    Flag("enable-server", Switch, "enableServer"),
    Flag("enforce-node-allocatable", List, "enforceNodeAllocatable"),
    Flag("event-burst", Number, "eventBurst"),
    Flag("event-qps", Number, "eventRecordQPS"),
    Flag("event-storage-age-limit", Text, ""),
    Flag("event-storage-event-limit", Text, ""),
    Flag("eviction-hard", Pairs('<'), "evictionHard"),
    Flag("eviction-max-pod-grace-period", Number, "evictionMaxPodGracePeriod"),
    Flag("eviction-minimum-reclaim", Pairs('='), "evictionMinimumReclaim"),
    Flag("eviction-pressure-transition-period", Text, "evictionPressureTransitionPeriod"),
    Flag("eviction-soft", Pairs('<'), "evictionSoft"),
    Flag("eviction-soft-grace-period", Pairs('='), "evictionSoftGracePeriod"),
    Flag("exit-on-lock-contention", Switch, ""),
    Flag("experimental-allocatable-ignore-eviction", Switch, ""),
    Flag("experimental-mounter-path", Text, ""),
    Flag("fail-cgroupv1", Switch, "failCgroupV1"),
    Flag("fail-swap-on", Switch, "failSwapOn"),
    Flag("feature-gates", Pairs('='), GATES),
    Flag("file-check-frequency", Text, "fileCheckFrequency"),
    Flag("global-housekeeping-interval", Text, ""),
    Flag("hairpin-mode", Text, "hairpinMode"),
    Flag("healthz-bind-address", Text, "healthzBindAddress"),
    Flag("healthz-port", Number, "healthzPort"),
    Flag("housekeeping-interval", Text, ""),
    Flag("http-check-frequency", Text, "httpCheckFrequency"),
    Flag("image-gc-high-threshold", Number, "imageGCHighThresholdPercent"),
    Flag("image-gc-low-threshold", Number, "imageGCLowThresholdPercent"),
    Flag("image-service-endpoint", Text, "imageServiceEndpoint"),
    Flag("kernel-memcg-notification", Switch, "kernelMemcgNotification"),
    Flag("kube-api-burst", Number, "kubeAPIBurst"),
    Flag("kube-api-content-type", Text, "contentType"),
    Flag("kube-api-qps", Number, "kubeAPIQPS"),
    Flag("kube-reserved", Pairs('='), "kubeReserved"),
    Flag("kube-reserved-cgroup", Text, "kubeReservedCgroup"),
    Flag("kubelet-cgroups", Text, "kubeletCgroups"),
    Flag("local-storage-capacity-isolation", Switch, "localStorageCapacityIsolation"),
    Flag("lock-file", Text, ""),
    Flag("log-cadvisor-usage", Switch, ""),
    Flag("log-flush-frequency", Text, ""),
    Flag("log-json-info-buffer-size", Text, ""),
    Flag("log-json-split-stream", Switch, ""),
    Flag("log-text-info-buffer-size", Text, ""),
    Flag("log-text-split-stream", Switch, ""),
    Flag("machine-id-file", Text, ""),
    Flag("make-iptables-util-chains", Switch, "makeIPTablesUtilChains"),
    Flag("manifest-url", Text, ""),
    Flag("manifest-url-header", Text, ""),
    Flag("max-open-files", Number, "maxOpenFiles"),
    Flag("max-pods", Number, "maxPods"),
    Flag("maximum-dead-containers", Number, ""),
    Flag("maximum-dead-containers-per-container", Number, ""),
    Flag("memory-manager-policy", Text, "memoryManagerPolicy"),
    Flag("minimum-container-ttl-duration", Text, ""),
    Flag("minimum-image-ttl-duration", Text, "imageMinimumGCAge"),
    Flag("node-status-max-images", Number, "nodeStatusMaxImages"),
    Flag("node-status-update-frequency", Text, "nodeStatusUpdateFrequency"),
    Flag("oom-score-adj", Number, "oomScoreAdj"),
    Flag("pod-cidr", Text, "podCIDR"),
    Flag("pod-infra-container-image", Text, ""),
    Flag("pod-max-pids", Number, "podPidsLimit"),
    Flag("pods-per-core", Number, "podsPerCore"),
    Flag("port", Number, "port"),
    Flag("protect-kernel-defaults", Switch, "protectKernelDefaults"),
    Flag("provider-id", Text, "providerID"),
    Flag("qos-reserved", Pairs('='), "qosReserved"),
    Flag("read-only-port", Number, "readOnlyPort"),
    Flag("register-node", Switch, "registerNode"),
    Flag("registry-burst", Number, "registryBurst"),
    Flag("registry-qps", Number, "registryPullQPS"),
    Flag("reserved-cpus", Text, "reservedSystemCPUs"),
    Flag("reserved-memory", Text, ""),
    Flag("resolv-conf", Path, "resolvConf"),
    Flag("rotate-certificates", Switch, "rotateCertificates"),
    Flag("rotate-server-certificates", Switch, "serverTLSBootstrap"),
    Flag("runonce", Switch, "runOnce"),
    Flag("runtime-cgroups", Text, ""),
    Flag("runtime-request-timeout", Text, "runtimeRequestTimeout"),
    Flag("seccomp-default", Switch, "seccompDefault"),
    Flag("serialize-image-pulls", Switch, "serializeImagePulls"),
    Flag("storage-driver-buffer-duration", Text, ""),
    Flag("storage-driver-db", Text, ""),
    Flag("storage-driver-host", Text, ""),
    Flag("storage-driver-password", Text, ""),
    Flag("storage-driver-secure", Switch, ""),
    Flag("storage-driver-table", Text, ""),
    Flag("storage-driver-user", Text, ""),
    Flag("streaming-connection-idle-timeout", Text, "streamingConnectionIdleTimeout"),
    Flag("sync-frequency", Text, "syncFrequency"),
    Flag("system-cgroups", Text, "systemCgroups"),
    Flag("system-reserved", Pairs('='), "systemReserved"),
    Flag("system-reserved-cgroup", Text, "systemReservedCgroup"),
    Flag("tls-cert-file", Path, "tlsCertFile"),
    Flag("tls-cipher-suites", List, "tlsCipherSuites"),
    Flag("tls-min-version", Text, "tlsMinVersion"),
    Flag("tls-private-key-file", Path, "tlsPrivateKeyFile"),
    Flag("topology-manager-policy", Text, "topologyManagerPolicy"),
    Flag("topology-manager-policy-options", Pairs('='), "topologyManagerPolicyOptions"),
    Flag("topology-manager-scope", Text, "topologyManagerScope"),
    Flag("vmodule", Text, ""),
    Flag("volume-plugin-dir", Text, "volumePluginDir"),
    Flag("volume-stats-agg-period", Text, "volumeStatsAggPeriod"),
];
