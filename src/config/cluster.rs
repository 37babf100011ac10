//! The settings of a Node.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Fields;
use crate::spec::is_default;

#[derive(Debug, Clone)]
pub struct ClusterConfig {
    /// With this the agent is a Node. It and the next three come from flags.
    pub kubeconfig: Option<PathBuf>,
    pub bootstrap_kubeconfig: Option<PathBuf>,
    pub cert_dir: Option<PathBuf>,
    pub labels: BTreeMap<String, String>,
    /// `--cloud-provider=external`: a cloud controller initializes the Node and names its addresses.
    pub has_cloud_provider: bool,
    /// `--image-credential-provider-config` and `--image-credential-provider-bin-dir`.
    pub credential_provider_config: Option<PathBuf>,
    pub credential_provider_bin_dir: Option<PathBuf>,
    pub taints: Vec<Taint>,
    pub provider_id: Option<String>,
    pub rotates_certificates: bool,
    pub lease_duration: Duration,
    pub healthz_address: Option<SocketAddr>,
    pub server: Option<ServerConfig>,
}

/// Port 10250.
#[derive(Debug, Clone)]
pub struct ServerConfig {
    pub address: SocketAddr,
    /// The certificate and its key.
    pub tls_files: Option<(PathBuf, PathBuf)>,
    /// `serverTLSBootstrap`, or `--rotate-server-certificates`: the cluster signs the certificate.
    pub bootstraps_tls: bool,
    pub needs_tls13: bool,
    pub client_ca_file: Option<PathBuf>,
    pub allows_anonymous: bool,
    /// How long a token's review is remembered. `None` accepts no tokens.
    pub token_memory: Option<Duration>,
    /// How long a yes and a no are remembered. `None` allows every caller who is authenticated everything.
    pub verdict_memory: Option<(Duration, Duration)>,
    /// Logs, exec, attach and port-forward.
    pub serves_debugging: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Taint {
    key: String,
    #[serde(default, skip_serializing_if = "is_default")]
    value: String,
    effect: Effect,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl FromStr for Taint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write KEY[=VALUE]:EFFECT, where EFFECT is NoSchedule, PreferNoSchedule or NoExecute";
        let (pair, effect) = text.rsplit_once(':').ok_or(FORM)?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let effect = serde_json::from_value(effect.into()).ok().filter(|_| !key.is_empty()).ok_or(FORM)?;
        Ok(Self { key: key.into(), value: value.into(), effect })
    }
}

/// `--node-ip`: none, one, or one of each family. A lone `0.0.0.0` or `::` only says which family to prefer.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeIps(Vec<IpAddr>);

impl NodeIps {
    /// The addresses that were named, the primary one first.
    pub fn given(&self) -> &[IpAddr] {
        if self.0.iter().any(IpAddr::is_unspecified) { &[] } else { &self.0 }
    }

    /// An address of the family that comes first, if the flag was given at all.
    pub fn family(&self) -> Option<IpAddr> {
        self.0.first().copied()
    }
}

impl FromStr for NodeIps {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split(',').map(str::trim).filter(|part| !part.is_empty());
        let parse = |part: &str| part.parse().map_err(|_| format!("{part:?} is not an IP address"));
        let ips = parts.map(|part| parse(part).map(|ip: IpAddr| ip.to_canonical())).collect::<Result<Vec<_>, _>>()?;
        match ips[..] {
            [] | [_] => Ok(Self(ips)),
            [a, b] if a.is_unspecified() || b.is_unspecified() => Err("a pair cannot include 0.0.0.0 or ::".into()),
            [a, b] if a.is_ipv4() != b.is_ipv4() => Ok(Self(ips)),
            _ => Err("give one address, or one IPv4 and one IPv6 address".into()),
        }
    }
}

impl ClusterConfig {
    pub(super) fn read(fields: &mut Fields, folder: &Path, address: Option<IpAddr>) -> Self {
        let healthz_host = fields.take("healthzBindAddress").unwrap_or(IpAddr::from(Ipv4Addr::LOCALHOST));
        let server = ServerConfig::read(fields, folder, address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()));
        Self {
            kubeconfig: None,
            bootstrap_kubeconfig: None,
            cert_dir: None,
            labels: BTreeMap::new(),
            has_cloud_provider: false,
            credential_provider_config: None,
            credential_provider_bin_dir: None,
            taints: fields.take("registerWithTaints").unwrap_or_default(),
            provider_id: fields.take("providerID"),
            rotates_certificates: fields.take("rotateCertificates").unwrap_or(true),
            lease_duration: Duration::from_secs(
                fields.take_set::<u16>("nodeLeaseDurationSeconds").unwrap_or(40).into(),
            ),
            healthz_address: fields.take_set("healthzPort").map(|port| SocketAddr::new(healthz_host, port)),
            server: fields.take("enableServer").unwrap_or(true).then_some(server),
        }
    }
}

#[derive(Deserialize, PartialEq)]
enum AuthorizationMode {
    Webhook,
    AlwaysAllow,
}

#[derive(Deserialize, PartialEq)]
enum TlsVersion {
    VersionTLS10,
    VersionTLS11,
    VersionTLS12,
    VersionTLS13,
}

impl ServerConfig {
    fn read(fields: &mut Fields, folder: &Path, host: IpAddr) -> Self {
        let (certificate, key) = (fields.path("tlsCertFile", folder), fields.path("tlsPrivateKeyFile", folder));
        fields.require(certificate.is_some() == key.is_some(), "tlsCertFile, tlsPrivateKeyFile: set both or neither");
        let (client_ca_file, allows_anonymous, token_memory) = fields.section("authentication", |fields| {
            (
                fields.section("x509", |fields| fields.path("clientCAFile", folder)),
                fields.section("anonymous", |fields| fields.take("enabled").unwrap_or(false)),
                fields.section("webhook", |fields| {
                    let memory = fields.duration("cacheTTL", 120);
                    fields.take("enabled").unwrap_or(true).then_some(memory)
                }),
            )
        });
        let verdict_memory = fields.section("authorization", |fields| {
            let memory = fields.section("webhook", |fields| {
                (fields.duration("cacheAuthorizedTTL", 300), fields.duration("cacheUnauthorizedTTL", 30))
            });
            (fields.take("mode") != Some(AuthorizationMode::AlwaysAllow)).then_some(memory)
        });
        Self {
            address: SocketAddr::new(host, fields.take_set("port").unwrap_or(10250)),
            tls_files: certificate.zip(key),
            bootstraps_tls: fields.take("serverTLSBootstrap").unwrap_or(false),
            needs_tls13: fields.take("tlsMinVersion") == Some(TlsVersion::VersionTLS13),
            client_ca_file,
            allows_anonymous,
            token_memory,
            verdict_memory,
            serves_debugging: fields.take("enableDebuggingHandlers").unwrap_or(true),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(json: serde_json::Value) -> (ClusterConfig, Fields) {
        let mut fields = Fields { rest: serde_json::from_value(json).unwrap(), faults: Vec::new() };
        (ClusterConfig::read(&mut fields, Path::new("/etc"), None), fields)
    }

    #[test]
    fn the_port_is_closed_by_default_and_a_misspelt_mode_does_not_open_it() {
        let server = read(serde_json::json!({})).0.server.unwrap();
        assert!(!server.allows_anonymous && server.verdict_memory.is_some());
        let (config, fields) = read(serde_json::json!({"authorization": {"mode": "alwaysallow", "other": 1}}));
        assert!(config.server.unwrap().verdict_memory.is_some());
        assert!(fields.faults[0].starts_with("authorization.mode: unknown variant"), "{:?}", fields.faults);
        assert_eq!(fields.rest.keys().collect::<Vec<_>>(), ["authorization.other"]);
    }

    #[test]
    fn a_node_has_at_most_one_address_of_each_family() {
        let count = |text: &str| text.parse::<NodeIps>().ok().map(|ips| ips.given().len());
        assert_eq!(["", "0.0.0.0", "::", "192.0.2.1", "2001:db8::1, 192.0.2.1"].map(count), [0, 0, 0, 1, 2].map(Some));
        assert_eq!(["192.0.2.1,192.0.2.2", "192.0.2.1,::", "192.0.2.1,::ffff:192.0.2.2", "node"].map(count), [None; 4]);
    }

    #[test]
    fn taints_are_read_as_the_kubelet_reads_them() {
        let taint = Taint { key: "a/b".into(), value: "c".into(), effect: Effect::NoExecute };
        assert_eq!("a/b=c:NoExecute".parse(), Ok(taint));
        assert!(["a=b", ":NoSchedule", "a:Never"].iter().all(|text| text.parse::<Taint>().is_err()));
    }
}
