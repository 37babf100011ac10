//! Services.

use serde::Deserialize;

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(default)]
pub struct Service {
    pub spec: ServiceSpec,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(default)]
pub struct ServiceSpec {
    /// May be empty, or `None`.
    #[serde(rename = "clusterIP")]
    pub cluster_ip: String,
    pub ports: Vec<ServicePort>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(default)]
pub struct ServicePort {
    pub name: String,
    pub port: u16,
    /// No enum, since it is only passed on, whatever it is.
    pub protocol: String,
}
