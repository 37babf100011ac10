//! `serverTLSBootstrap`: a certificate for the Node's addresses, signed by the cluster. Port 10250 finds it on disk.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use tokio::time::sleep;

use super::signing::{Denied, Purpose, request_certificate};
use super::validity::Validity;
use super::{APPROVAL_TIMEOUT, DENIAL_PAUSE, MAX_SLEEP, files};
use crate::blocking::blocking;
use crate::clock;
use crate::cluster::Cluster;
use crate::cluster::objects::Node;
use crate::cluster::retry::Retry;
use crate::handler::crypto_provider;
use crate::metrics::{self, Certificate};

/// The file holds the key too.
pub fn serving_certificate(cert_dir: &Path) -> PathBuf {
    files::current(cert_dir, Purpose::Server)
}

/// None until the Node has an IP address, which a cloud provider may be slow to give it.
fn addresses_of(node: &Node) -> Vec<String> {
    let all = node.status.addresses.iter().map(|it| it.address.clone());
    let all: std::collections::BTreeSet<_> = all.filter(|it| ServerName::try_from(it.as_str()).is_ok()).collect();
    if all.iter().any(|it| it.parse::<IpAddr>().is_ok()) { all.into_iter().collect() } else { Vec::new() }
}

/// `None` unless it can be served for all of the addresses.
fn validity_for(pem: &[u8], addresses: &[String]) -> Option<Validity> {
    let certificate = CertificateDer::from_pem_slice(pem).ok()?;
    CertifiedKey::from_der(vec![certificate.clone()], PrivateKeyDer::from_pem_slice(pem).ok()?, &crypto_provider())
        .ok()?;
    let parsed = ParsedCertificate::try_from(&certificate).ok()?;
    for address in addresses {
        rustls::client::verify_server_name(&parsed, &ServerName::try_from(address.as_str()).ok()?).ok()?;
    }
    Validity::of(pem)
}

impl Cluster {
    pub(in crate::cluster) async fn keep_serving_certificate(self: Rc<Self>, cert_dir: PathBuf) {
        let mut node = self.node.subscribe();
        loop {
            let addresses = addresses_of(&node.borrow_and_update());
            tokio::select! {
                never = self.keep_certificate_for(&addresses, &cert_dir), if !addresses.is_empty() => never,
                _ = node.wait_for(|node| addresses_of(node) != addresses) => {}
            }
        }
    }

    async fn keep_certificate_for(&self, addresses: &[String], cert_dir: &Path) -> ! {
        let (fraction, mut obtained, mut retry) = (0.7 + fastrand::f64() / 5.0, None, Retry::patient());
        loop {
            let file = serving_certificate(cert_dir);
            let pem = blocking(move || fs::read(file)).await.unwrap_or_default();
            // A signer that leaves an address out would do so again.
            let validity = validity_for(&pem, if obtained.is_some() { &[] } else { addresses });
            validity.inspect(|it| metrics::note_expiry(Certificate::Server, it.until));
            let wait = validity.map(|it| it.renewal(fraction, obtained).since(clock::now().wall)).unwrap_or_default();
            if !wait.is_zero() {
                self.agent.set_problem("serving certificate", None);
                retry.reset();
                sleep(wait.min(MAX_SLEEP)).await;
                continue;
            }
            let outcome = self.obtain_serving_certificate(addresses, cert_dir.to_owned()).await;
            let outcome = outcome.inspect_err(|_| metrics::count_failed_renewal(Certificate::Server));
            let is_denied = outcome.as_ref().is_err_and(|error| error.is::<Denied>());
            let outcome = outcome.map_err(|error| format!("{error:#}"));
            self.track("serving certificate", "the Node cannot get a new server certificate", &outcome);
            obtained = outcome.is_ok().then(|| clock::now().wall).or(obtained);
            // Also after a success, since what has come may be of no use.
            sleep(if is_denied { DENIAL_PAUSE } else { retry.next_pause() }).await;
        }
    }

    async fn obtain_serving_certificate(&self, addresses: &[String], cert_dir: PathBuf) -> Result<()> {
        let (pem, validity) =
            request_certificate(&self.api, self.name(), Purpose::Server, addresses.to_vec(), APPROVAL_TIMEOUT).await?;
        blocking(move || files::store(&cert_dir, Purpose::Server, &pem)).await?;
        tracing::info!(event = "certificate_issued", "the new server certificate is valid until {}", validity.until);
        Ok(())
    }
}
