//! Servers that the kubelet's probes get along with. They run on the node's loopback, where `host` sends a probe.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use serde_json::json;

use crate::harness::*;

fn start_openssl(port: u16, key: &str, options: &str) -> Process {
    let pem = format!("{}/{port}.pem", paths::SCRATCH);
    let make = format!("req -x509 -nodes -subj /CN=test -keyout {pem} -out {pem} -newkey {key}");
    output_of("openssl", &make.split(' ').collect::<Vec<_>>());
    let mut server = Command::new(paths::program("openssl"));
    server.args(format!("s_server -www -accept 127.0.0.1:{port} -cert {pem} {options}").split_whitespace());
    let server = Process::spawn("openssl", server);
    wait_until("it listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    server
}

fn get(scheme: &str, port: u16) -> Handler {
    http("").request(json!({"scheme": scheme, "host": "127.0.0.1", "port": port}))
}

#[track_caller]
fn wait_for_event_of(agent: &Agent, event: &str, container: &str) -> serde_json::Value {
    let find = || agent.events(event).into_iter().find(|entry| entry["container"] == container);
    wait_for(&format!("{event} of {container}"), find)
}

const P521: &str = "ec -pkeyopt ec_paramgen_curve:secp521r1";
const RSA: &str = "rsa:2048";

#[test]
fn any_kind_of_key_passes() {
    on_node(|node| {
        let cases = [("p521", P521, ""), ("p521-old", P521, "-tls1_2"), ("ed25519", "ed25519", "-verify 1")];
        let mut pod = manifest("keys");
        for (port, (name, key, options)) in (4430..).zip(cases) {
            start_openssl(port, key, options);
            pod = pod.app(workload(name).readiness(get("HTTPS", port)));
        }
        node.agent().start(pod);
    });
}

#[test]
fn a_handshake_that_fails_for_what_podward_lacks_kills_nothing() {
    on_node(|node| {
        let lacking = [
            ("group", "-groups secp521r1"),
            ("group-old", "-tls1_2 -groups secp521r1"),
            ("cipher", "-tls1_2 -cipher ECDHE-RSA-AES256-SHA"),
        ];
        let mut pod = manifest("lacking");
        for (port, (name, options)) in (4430..).zip(lacking) {
            start_openssl(port, RSA, options);
            pod = pod.app(workload(name).post_start(get("HTTPS", port)).liveness(get("HTTPS", port).failures(1)));
        }
        // The kubelet has no client certificate either. The alert is the same as for a cipher.
        start_openssl(4440, RSA, "-tls1_2 -Verify 1");
        let agent = node.agent();
        let pod = agent.add(pod.app(workload("mutual").liveness(get("HTTPS", 4440).failures(1))));
        for (name, _) in lacking {
            assert_contains(wait_for_event_of(&agent, "probe_error", name), &["no TLS settings in common"]);
        }
        pod.wait_for("mutual signal");
        holds_for(2.0, "no other is stopped", || lacking.iter().all(|it| pod.count(&format!("{} signal", it.0)) == 0));
    });
}

/// Answers each request with these bytes, and closes the socket.
fn serve<S: std::io::Read + Write>(answer: String, wrap: impl Fn(TcpStream) -> S + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten().map(wrap) {
            BufReader::new(&mut client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).count();
            let _ = client.write_all(answer.as_bytes()).and_then(|()| client.flush());
        }
    });
    port
}

#[test]
fn answers_that_only_a_strict_client_would_refuse_pass() {
    on_node(|node| {
        let rcgen::CertifiedKey { cert, signing_key } = rcgen::generate_simple_self_signed(["test".into()]).unwrap();
        let key = rustls::pki_types::PrivateKeyDer::Pkcs8(signing_key.serialize_der().into());
        #[expect(deprecated, reason = "podward is built with ring")]
        let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let config = config
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![cert.into()], key);
        let config = std::sync::Arc::new(config.unwrap());
        let tls =
            move |socket| rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), socket);
        let ok = |headers: &str| format!("HTTP/1.0 200 OK\r\n{headers}\r\nfine");
        let cases = [
            ("no-close-notify", get("HTTPS", serve(ok(""), tls))),
            ("many-headers", get("HTTP", serve(ok(&"Set-Cookie: a=b\r\n".repeat(300)), |socket| socket))),
            ("folded-header", get("HTTP", serve(ok("Long: a\r\n b\r\n"), |socket| socket))),
        ];
        let containers = cases.map(|(name, probe)| workload(name).readiness(probe));
        node.agent().start(containers.into_iter().fold(manifest("answers"), Manifest::app));
    });
}
