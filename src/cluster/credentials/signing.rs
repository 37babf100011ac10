//! Has the cluster sign a new certificate.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::validity::Validity;
use crate::cluster::api::{Api, Change, Watched};
use crate::cluster::objects::{
    CertificateRequest, CertificateRequestSpec, ConditionType, Document, Metadata, NewCertificateRequest,
};
use crate::spec::Blob;

/// An approver or the signer has refused the request.
#[derive(Debug)]
pub struct Denied {
    name: String,
    message: String,
}

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} was turned down: {}", self.name, self.message)
    }
}

impl std::error::Error for Denied {}

#[derive(Clone, Copy)]
pub enum Purpose {
    Client,
    Server,
}

impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if let Self::Client = self { "client" } else { "server" })
    }
}

/// Returns the certificate and its key, in one PEM text. `addresses` are a server's.
pub async fn request_certificate(
    api: &Api,
    node_name: &str,
    purpose: Purpose,
    addresses: Vec<String>,
    limit: Duration,
) -> Result<(Vec<u8>, Validity)> {
    let (signer_name, usages) = match purpose {
        Purpose::Client => ("kubernetes.io/kube-apiserver-client-kubelet", &["digital signature", "client auth"]),
        Purpose::Server => ("kubernetes.io/kubelet-serving", &["digital signature", "server auth"]),
    };
    let (key, mut wanted) = (KeyPair::generate()?, CertificateParams::new(addresses)?);
    wanted.distinguished_name = DistinguishedName::new();
    wanted.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    wanted.distinguished_name.push(DnType::CommonName, format!("system:node:{node_name}"));
    let request = NewCertificateRequest {
        metadata: Metadata { generate_name: "csr-".into(), ..Metadata::default() },
        spec: CertificateRequestSpec {
            request: Blob(wanted.serialize_request(&key)?.pem()?.into()),
            signer_name,
            usages,
        },
    };
    let name = api.create("/apis/certificates.k8s.io/v1/certificatesigningrequests", &request).await?.metadata().name;
    let fix = format!("if nothing approves it, run `kubectl certificate approve {name}`");
    tracing::info!(event = "certificate_requested", "asked for a {purpose} certificate; {fix}");
    let pem = timeout(limit, issued(api, &name)).await.ok().with_context(|| format!("{name} was not approved"))??;
    let validity = Validity::of(&pem).context("the signer's answer is no certificate")?;
    Ok(([pem, key.serialize_pem().into()].concat(), validity))
}

async fn issued(api: &Api, name: &str) -> Result<Vec<u8>> {
    let (sender, mut outcomes) = mpsc::channel(1);
    let deleted = || Some(Err(anyhow!("{name} was deleted")));
    let on_change = |change| {
        let outcome = match change {
            Change::Listed(mut found) => found.pop().unwrap_or_else(deleted),
            Change::Applied(outcome) => outcome,
            Change::Deleted(_) => deleted(),
            Change::Failed(_) => None,
        };
        outcome.map(|outcome| sender.try_send(outcome));
    };
    let watched = Watched::one("certificates.k8s.io/v1", "certificatesigningrequests", None, name);
    tokio::select! {
        never = api.watch(watched, |request| certificate_in(&request, name).transpose(), on_change) => never,
        Some(outcome) = outcomes.recv() => outcome,
    }
}

/// `None` while the request is pending.
fn certificate_in(request: &Document, name: &str) -> Result<Option<Vec<u8>>> {
    let CertificateRequest { status } = request.parse()?;
    match [ConditionType::Denied, ConditionType::Failed].iter().find_map(|kind| status.conditions.get(kind)) {
        Some(denial) => Err(Denied { name: name.into(), message: denial.message.clone().unwrap_or_default() }.into()),
        None => Ok(status.certificate.map(|pem| pem.0)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_request_is_pending_issued_or_denied() {
        let outcome = |status| certificate_in(&Document::from_text(&json!({"status": status}).to_string())?, "csr-a");
        let with = |kind| json!({"conditions": [{"type": kind, "status": "True", "message": "no"}]});
        assert_eq!(outcome(with("Approved")).unwrap(), None);
        assert_eq!(outcome(json!({"certificate": "cGVt"})).unwrap(), Some(b"pem".to_vec()));
        assert!(["Denied", "Failed"].iter().all(|kind| outcome(with(kind)).unwrap_err().is::<Denied>()));
        assert!(!outcome(json!({"certificate": "was turned down"})).unwrap_err().is::<Denied>());
    }
}
