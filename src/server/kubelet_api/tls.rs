//! The port's own certificate, and the authority behind its callers'.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::version::{TLS12, TLS13};
use tokio_rustls::TlsAcceptor;

use crate::config::ServerConfig;
use crate::handler::crypto_provider;
use crate::host::{Host, make_private_dir, replace_durably};

pub fn acceptor(config: &ServerConfig, host: &Host, cert_dir: &Path) -> Result<TlsAcceptor> {
    let (certificate, key) = config.tls_files.clone().map_or_else(|| self_signed(host, cert_dir), Ok)?;
    let versions: &[_] = if config.needs_tls13 { &[&TLS13] } else { &[&TLS13, &TLS12] };
    let provider = crypto_provider();
    let builder = rustls::ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(versions)?;
    let builder = match &config.client_ca_file {
        None => builder.with_no_client_auth(),
        Some(file) => {
            let mut roots = rustls::RootCertStore::empty();
            roots.add_parsable_certificates(certificates(file)?);
            // A caller without a certificate may still have a token.
            let verifier =
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider).allow_unauthenticated().build();
            builder.with_client_cert_verifier(verifier.with_context(|| format!("clientCAFile {}", file.display()))?)
        }
    };
    let secret = PrivateKeyDer::from_pem_file(&key).map_err(|error| unreadable(&key, error))?;
    let mut tls = (builder.with_single_cert(certificates(&certificate)?, secret))
        .with_context(|| format!("cannot serve {} with the key {}", certificate.display(), key.display()))?;
    // A resumed session would outlive its certificate.
    (tls.session_storage, tls.send_tls13_tickets) = (Arc::new(rustls::server::NoServerSessionStorage {}), 0);
    Ok(Arc::new(tls).into())
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(file).and_then(Iterator::collect).map_err(|error| unreadable(file, error))
}

/// The parser's own message may quote a key.
fn unreadable(file: &Path, error: pem::Error) -> anyhow::Error {
    match error {
        pem::Error::Io(error) => anyhow!("cannot read {}: {error}", file.display()),
        _ => anyhow!("{} does not hold the certificate or key expected, in PEM", file.display()),
    }
}

/// As with the kubelet, this serves an API server that has no `--kubelet-certificate-authority`.
fn self_signed(host: &Host, cert_dir: &Path) -> Result<(PathBuf, PathBuf)> {
    let (certificate, key) = (cert_dir.join("kubelet.crt"), cert_dir.join("kubelet.key"));
    if !(certificate.exists() && key.exists()) {
        let made = rcgen::generate_simple_self_signed([host.name.clone(), host.ip().to_string()])?;
        make_private_dir(cert_dir)?;
        replace_durably(&key, made.signing_key.serialize_pem().as_bytes())?;
        replace_durably(&certificate, made.cert.pem().as_bytes())?;
    }
    Ok((certificate, key))
}
