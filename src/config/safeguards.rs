//! Settings that podward lacks, and without which a node is less secure than its administrator has asked for.

use serde_json::{Map, Value};

use super::{Config, parse_endpoint};

/// What port 10250 offers over TLS 1.2. Those of TLS 1.3 cannot be chosen for the kubelet either.
const CIPHER_SUITES: [&str; 6] = [
    "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305",
    "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305",
];

/// A fault for each such field among the `unread` ones.
pub(super) fn lacking(unread: &Map<String, Value>, config: &Config) -> Vec<String> {
    let field = |name| unread.get(name).unwrap_or(&Value::Null);
    let is_node = config.cluster.kubeconfig.is_some();
    let mut faults = Vec::new();
    let mut refuse = |is_asked: bool, fault: &str| faults.extend(is_asked.then(|| fault.to_owned()));
    refuse(
        field("podPidsLimit").as_i64() > Some(0),
        "podPidsLimit: podward cannot limit a pod's processes; remove this to run without the limit",
    );
    refuse(
        is_node && field("registerNode") == false,
        "registerNode: podward always registers its Node; remove this, and keep pods away with --register-with-taints",
    );
    refuse(
        field("featureGates")["KubeletEnsureSecretPulledImages"] == true,
        "featureGates.KubeletEnsureSecretPulledImages: podward lets any pod use an image that is on the node; \
         remove this, and use the admission plugin AlwaysPullImages",
    );
    let images = field("imageServiceEndpoint").as_str().filter(|endpoint| !endpoint.is_empty());
    refuse(
        images.is_some_and(|endpoint| parse_endpoint(endpoint).ok() != config.runtime_socket),
        "imageServiceEndpoint: podward pulls through the runtime's endpoint, past any other service; remove this",
    );
    let has_tls12 = is_node && config.cluster.server.as_ref().is_some_and(|server| !server.needs_tls13);
    if let Some(allowed) = field("tlsCipherSuites").as_array().filter(|allowed| has_tls12 && !allowed.is_empty()) {
        // Go has two names for each ChaCha20 suite.
        let is_allowed = |suite: &str| allowed.iter().filter_map(Value::as_str).any(|name| name.starts_with(suite));
        let others: Vec<_> = CIPHER_SUITES.into_iter().filter(|suite| !is_allowed(suite)).collect();
        let fault = format!(
            "tlsCipherSuites: podward cannot turn off {}; allow that too, or set tlsMinVersion to VersionTLS13",
            others.join(", ")
        );
        refuse(!others.is_empty(), &fault);
    }
    faults
}
