//! A cluster's certificate authority, and kubeconfigs for those whom it vouches for.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

use super::control_plane::API_SERVER;
use super::paths;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    pub files: KeyFiles,
}

#[derive(Clone)]
pub struct KeyFiles {
    pub certificate: String,
    pub key: String,
}

fn subject(name: &str, group: &str, addresses: &[&str]) -> CertificateParams {
    let addresses: Vec<String> = addresses.iter().map(|address| (*address).into()).collect();
    let mut params = CertificateParams::new(addresses).expect("the addresses are valid");
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, group);
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn save(name: &str, certificate: &rcgen::Certificate, key: &KeyPair) -> KeyFiles {
    let write = |extension, text| paths::write(format!("pki/{}.{extension}", name.replace(':', "-")), text);
    KeyFiles { certificate: write("crt", certificate.pem()), key: write("key", key.serialize_pem()) }
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = subject(name, "test", &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().expect("a key")).expect("it signs");
        Self { files: save(name, issuer.as_ref(), issuer.key()), issuer }
    }

    /// The certificate serves a client, and with `addresses` a server.
    pub fn issue(&self, name: &str, group: &str, addresses: &[&str]) -> KeyFiles {
        let key = KeyPair::generate().expect("a key");
        save(name, &subject(name, group, addresses).signed_by(&key, &self.issuer).expect("it signs"), &key)
    }

    pub fn kubeconfig_for(&self, name: &str, group: &str) -> String {
        let KeyFiles { certificate, key } = self.issue(name, group, &[]);
        self.kubeconfig(name, json!({"client-certificate": certificate, "client-key": key}))
    }

    pub fn kubeconfig(&self, name: &str, user: Value) -> String {
        let cluster =
            json!({"server": format!("https://{API_SERVER}"), "certificate-authority": self.files.certificate});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        paths::write(format!("pki/{}.conf", name.replace(':', "-")), config.to_string())
    }
}
