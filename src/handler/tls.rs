//! TLS for probes and hooks. It verifies nothing, as in Kubernetes: a pod's address is in no certificate.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use rustls::client::ResolvesClientCert;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{ActiveKeyExchange, CryptoProvider, SupportedKxGroup};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::{
    AlertDescription, ClientConfig, DigitallySignedStruct, Error, InvalidMessage, NamedGroup, PeerIncompatible,
    SignatureScheme,
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::net::{Connection, Trouble};

pub fn crypto_provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring lacks post-quantum keys, but its successor needs a far larger C build")]
    rustls::crypto::ring::default_provider().into()
}

pub async fn handshake(connection: Connection, host: &str) -> Result<Session, Trouble> {
    let name = ServerName::try_from(host.to_owned()).map_err(|error| Trouble::Unsupported(error.to_string()))?;
    let certificate = Arc::new(NoCertificate::default());
    let config = config(certificate.clone()).map_err(|error| Trouble::Unsupported(error.to_string()))?;
    let connected = TlsConnector::from(Arc::new(config)).connect(name, connection).await;
    connected.map(Session).map_err(|error| blame(&error, certificate.was_requested.load(Ordering::Relaxed)))
}

fn config(certificate: Arc<NoCertificate>) -> Result<ClientConfig, Error> {
    let mut provider = Arc::unwrap_or_clone(crypto_provider());
    provider.kx_groups.push(&P521);
    let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate));
    let mut config = builder.with_client_cert_resolver(certificate);
    config.resumption = rustls::client::Resumption::disabled();
    Ok(config)
}

/// Go's client speaks more of TLS than ours, so a server that shares nothing with us may be healthy.
fn blame(error: &io::Error, wants_certificate: bool) -> Trouble {
    use AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
    use InvalidMessage::{InvalidContentType, MessageTooLarge, UnknownProtocolVersion};
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidMessage(InvalidContentType | UnknownProtocolVersion | MessageTooLarge)) => Trouble::NotTls,
        Some(Error::AlertReceived(_)) if wants_certificate => {
            Trouble::Theirs(format!("the server demands a client certificate: {error}"))
        }
        Some(
            Error::AlertReceived(HandshakeFailure | InsufficientSecurity | ProtocolVersion)
            | Error::PeerIncompatible(_)
            | Error::PeerMisbehaved(_)
            | Error::InvalidMessage(_),
        ) => Trouble::Unsupported(format!(
            "no TLS settings in common with the server ({error}); let it accept X25519, P-256 or P-384, \
             with AES-GCM or ChaCha20"
        )),
        _ => Trouble::Theirs(format!("TLS handshake failed: {error}")),
    }
}

/// Offered last, though ring cannot compute it: in TLS 1.2 a server uses its key only if that key's curve is offered.
#[derive(Debug)]
struct P521;

impl SupportedKxGroup for P521 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        Err(PeerIncompatible::NoKxGroupsInCommon.into())
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}

#[derive(Debug, Default)]
struct NoCertificate {
    was_requested: AtomicBool,
}

impl ResolvesClientCert for NoCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.was_requested.store(true, Ordering::Relaxed);
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}

#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    /// No signature is checked, so any kind of key will do.
    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        use SignatureScheme::*;
        let curves = [ECDSA_NISTP256_SHA256, ECDSA_NISTP384_SHA384, ECDSA_NISTP521_SHA512, ED25519, ED448];
        let pss = [RSA_PSS_SHA256, RSA_PSS_SHA384, RSA_PSS_SHA512];
        let older = [RSA_PKCS1_SHA256, RSA_PKCS1_SHA384, RSA_PKCS1_SHA512, RSA_PKCS1_SHA1, ECDSA_SHA1_Legacy];
        [&curves[..], &pss, &older].concat()
    }
}

/// Many servers end an answer by closing the socket without TLS's farewell, which Go takes for the end too.
pub struct Session(TlsStream<Connection>);

impl AsyncRead for Session {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match Pin::new(&mut self.0).poll_read(context, buffer) {
            Poll::Ready(Err(error)) if error.kind() == ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            read => read,
        }
    }
}

impl AsyncWrite for Session {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
