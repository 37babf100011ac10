//! The port's own certificate, and the authority behind its callers'. Their files are read anew for each caller, so a
//! change counts at once and an idle port costs nothing.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoClientAuth, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use tokio_rustls::TlsAcceptor;

use crate::blocking::blocking;
use crate::cluster::serving_certificate;
use crate::config::ServerConfig;
use crate::handler::crypto_provider;
use crate::host::{Host, make_private_dir, replace_durably};
use crate::text::fingerprint;

/// On a disk that hangs, callers are served with what was read last.
const READ_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Tls {
    /// Locked while the files are read.
    sources: Arc<tokio::sync::Mutex<Sources>>,
    latest: Arc<Mutex<Settings>>,
}

#[derive(Clone)]
pub struct Settings {
    /// `None` until the cluster has signed one.
    identity: Option<Arc<CertifiedKey>>,
    verifier: Arc<dyn ClientCertVerifier>,
    needs_tls13: bool,
}

struct Sources {
    /// The one that the cluster has signed. Once it exists, it takes the place of the given one.
    signed: Option<PathBuf>,
    given: Option<(PathBuf, PathBuf)>,
    authority: Option<PathBuf>,
    /// Of the identity's files and the authority's as they were last read, good or bad.
    fingerprints: [Option<String>; 2],
}

fn locked(latest: &Mutex<Settings>) -> MutexGuard<'_, Settings> {
    latest.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Tls {
    pub fn load(config: &ServerConfig, host: &Host, cert_dir: &Path) -> Result<Self> {
        let given = match &config.tls_files {
            // A kubelet serves nobody until the cluster has signed.
            None if !(config.bootstraps_tls && host.config.is_kubelet) => Some(self_signed(host, cert_dir)?),
            given => given.clone(),
        };
        let authority = config.client_ca_file.clone();
        let mut sources = Sources { signed: None, given, authority, fingerprints: [None, None] };
        let settings = Settings {
            identity: sources.new_identity().transpose()?,
            verifier: sources.new_verifier().transpose()?.unwrap_or_else(|| Arc::new(NoClientAuth)),
            needs_tls13: config.needs_tls13,
        };
        // A bad one stops nothing, since another is asked for.
        sources.signed = config.bootstraps_tls.then(|| serving_certificate(cert_dir));
        Ok(Self { sources: Arc::new(sources.into()), latest: Arc::new(settings.into()) })
    }

    pub async fn settings(&self) -> Settings {
        let refresh = async {
            let (mut sources, latest) = (self.sources.clone().lock_owned().await, self.latest.clone());
            blocking(move || sources.refresh(&latest)).await;
        };
        let _ = tokio::time::timeout(READ_TIMEOUT, refresh).await;
        locked(&self.latest).clone()
    }
}

impl Settings {
    pub fn acceptor(&self) -> Option<TlsAcceptor> {
        let versions: &[_] = if self.needs_tls13 { &[&TLS13] } else { &[&TLS13, &TLS12] };
        let builder = rustls::ServerConfig::builder_with_provider(crypto_provider()).with_protocol_versions(versions);
        let identity = Arc::new(SingleCertAndKey::from(self.identity.clone()?));
        let mut tls = builder.ok()?.with_client_cert_verifier(self.verifier.clone()).with_cert_resolver(identity);
        // A resumed session would outlive its certificate.
        (tls.session_storage, tls.send_tls13_tickets) = (Arc::new(rustls::server::NoServerSessionStorage {}), 0);
        Some(Arc::new(tls).into())
    }

    /// Of a chain that passed a handshake under `earlier`. A connection can outlast its authority.
    pub fn still_trusts(&self, earlier: &Self, chain: &[CertificateDer]) -> bool {
        let verify = |(own, rest)| self.verifier.verify_client_cert(own, rest, UnixTime::now()).is_ok();
        Arc::ptr_eq(&self.verifier, &earlier.verifier) || chain.split_first().is_some_and(verify)
    }
}

impl Sources {
    /// Each by itself, so that a bad certificate does not keep an old authority trusted.
    fn refresh(&mut self, latest: &Mutex<Settings>) {
        if let Some(identity) = announced("certificate", self.new_identity()) {
            locked(latest).identity = Some(identity);
        }
        if let Some(verifier) = announced("client CA", self.new_verifier()) {
            locked(latest).verifier = verifier;
        }
    }

    /// `None` if nothing has changed.
    fn new_identity(&mut self) -> Option<Result<Arc<CertifiedKey>>> {
        let signed = self.signed.as_ref().filter(|file| file.exists()).map(|file| (file, file));
        let (certificate, key) = signed.or(self.given.as_ref().map(|(certificate, key)| (certificate, key)))?;
        let pems = read_if_changed(&[certificate, key], &mut self.fingerprints[0])?;
        Some(pems.and_then(|pems| {
            let secret = PrivateKeyDer::from_pem_slice(&pems[1]).map_err(|_| not_pem(key))?;
            let identity = CertifiedKey::from_der(certificates(certificate, &pems[0])?, secret, &crypto_provider());
            let subject = || format!("cannot serve {} with the key {}", certificate.display(), key.display());
            Ok(identity.with_context(subject)?.into())
        }))
    }

    fn new_verifier(&mut self) -> Option<Result<Arc<dyn ClientCertVerifier>>> {
        let file = self.authority.as_ref()?;
        Some(read_if_changed(&[file], &mut self.fingerprints[1])?.and_then(|pems| {
            let mut roots = rustls::RootCertStore::empty();
            roots.add_parsable_certificates(certificates(file, &pems[0])?);
            // A caller without a certificate may still have a token.
            let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto_provider());
            builder.allow_unauthenticated().build().with_context(|| format!("clientCAFile {}", file.display()))
        }))
    }
}

fn read_if_changed(files: &[&PathBuf], last: &mut Option<String>) -> Option<Result<Vec<Vec<u8>>>> {
    let read = |file: &&PathBuf| fs::read(file).map_err(|error| anyhow!("cannot read {}: {error}", file.display()));
    let contents: Result<Vec<_>> = files.iter().map(read).collect();
    let now = Some(contents.as_ref().map_or_else(ToString::to_string, |all| fingerprint(all.concat(), 32)));
    (std::mem::replace(last, now) != *last).then_some(contents)
}

fn announced<T>(what: &str, change: Option<Result<T>>) -> Option<T> {
    match change? {
        Ok(new) => {
            tracing::info!(event = "certificate_loaded", "the kubelet's port has a new {what}");
            Some(new)
        }
        Err(error) => {
            let cause = format!("{error:#}");
            tracing::warn!(event = "certificate_refused", cause, "the kubelet's port keeps its last good {what}");
            None
        }
    }
}

fn certificates(file: &Path, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| not_pem(file))
}

/// The parser's own message may quote a key.
fn not_pem(file: &Path) -> anyhow::Error {
    anyhow!("{} does not hold the certificate or key expected, in PEM", file.display())
}

/// As with the kubelet, this serves an API server that has no `--kubelet-certificate-authority`.
fn self_signed(host: &Host, cert_dir: &Path) -> Result<(PathBuf, PathBuf)> {
    let (certificate, key) = (cert_dir.join("kubelet.crt"), cert_dir.join("kubelet.key"));
    if !(certificate.exists() && key.exists()) {
        let names = host.ips().into_iter().map(|ip| ip.to_string()).chain([host.name.clone()]);
        let made = rcgen::generate_simple_self_signed(names.collect::<Vec<_>>())?;
        make_private_dir(cert_dir)?;
        replace_durably(&key, made.signing_key.serialize_pem().as_bytes())?;
        replace_durably(&certificate, made.cert.pem().as_bytes())?;
    }
    Ok((certificate, key))
}
