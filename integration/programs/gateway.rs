//! The protocols that would make the workload too big for every test's image.
//!
//! Port 9000 is tonic's gRPC health service: the switch `grpc` sets the server's status and `grpc-db` that of the
//! service `db`, each `pass` or `fail`. Port 8443 puts TLS, with a self-signed certificate for another name, in front
//! of the workload on port 8080 of the same pod.

mod journal;

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio_rustls::TlsAcceptor;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    journal::record("start");
    let (reporter, health) = tonic_health::server::health_reporter();
    // The server starts out as SERVING, which no probe must see if the switch says otherwise.
    apply_switches(&reporter).await;
    let grpc = tonic::transport::Server::builder().add_service(health).serve((Ipv6Addr::UNSPECIFIED, 9000).into());
    tokio::select! {
        result = grpc => result?,
        result = terminate_tls() => result?,
        () = follow_switches(&reporter) => {}
        _ = terminate.recv() => drop(journal::record("signal SIGTERM")),
    }
    Ok(())
}

async fn follow_switches(reporter: &HealthReporter) {
    loop {
        tokio::time::sleep(Duration::from_millis(40)).await;
        apply_switches(reporter).await;
    }
}

async fn apply_switches(reporter: &HealthReporter) {
    for (service, switch) in [("", "grpc"), ("db", "grpc-db")] {
        let failing = journal::read_switch(switch).is_some_and(|answer| answer == "fail");
        let status = if failing { ServingStatus::NotServing } else { ServingStatus::Serving };
        reporter.set_service_status(service, status).await;
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, which a test server does not need")]
async fn terminate_tls() -> Result<()> {
    let identity = rcgen::generate_simple_self_signed(["elsewhere.invalid".to_string()])?;
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let config = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key.into())?;
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind((Ipv6Addr::UNSPECIFIED, 8443)).await?;
    loop {
        let handshake = acceptor.accept(listener.accept().await?.0);
        tokio::spawn(async move {
            let mut client = handshake.await?;
            journal::record("tls");
            let mut workload = TcpStream::connect((Ipv4Addr::LOCALHOST, 8080)).await?;
            tokio::io::copy_bidirectional(&mut client, &mut workload).await
        });
    }
}
