//! Image registries on the node's loopback: a real one, and one that never answers.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::http::{self, Response};
use super::image::{Image, MANIFEST_TYPE};
use super::paths;
use super::process::{Process, command};
use super::wait::wait_until;

const ADDRESS: &str = "127.0.0.1:5000";
/// The bcrypt hash of [`Registry::PASSWORD`].
const PASSWORD_HASH: &str = "$2b$04$podwardpodwardpodwardu30MNo47RJdBouWIBlqQpbuZM9hxPMJK";

pub struct Registry(Process);

impl Registry {
    pub const USER: &str = "tester";
    pub const PASSWORD: &str = "secret";

    pub fn start() -> Self {
        Self::start_with(json!({}))
    }

    pub fn start_with_password() -> Self {
        let users = paths::write("registry/htpasswd", format!("{}:{PASSWORD_HASH}\n", Self::USER));
        Self::start_with(json!({"auth": {"htpasswd": {"realm": "test", "path": users}}}))
    }

    fn start_with(mut config: serde_json::Value) -> Self {
        config["version"] = json!("0.1");
        config["http"] = json!({"addr": ADDRESS, "relativeurls": true});
        config["storage"] = json!({"filesystem": {"rootdirectory": format!("{}/registry", paths::SCRATCH)}});
        let config = paths::write("registry/config.yml", config.to_string());
        let process = Process::spawn("registry", command("docker-registry", &["serve", &config]));
        wait_until("the registry", || http::http_get(ADDRESS, "/v2/").is_some());
        Self(process)
    }

    /// The full name of `<repository>:<tag>` in this registry.
    pub fn reference(name: &str) -> String {
        format!("{ADDRESS}/{name}")
    }

    /// Stores an image whose name is a [`Registry::reference`].
    pub fn push(&self, image: &Image) {
        let name = image.name.strip_prefix(&Self::reference("")).and_then(|name| name.split_once(':'));
        let (repository, tag) = name.expect("the image is named for this registry, with a tag");
        for blob in image.blobs() {
            let upload = send(&format!("POST /v2/{repository}/blobs/uploads/"), "application/octet-stream", &[]);
            let location = upload.header("Location").expect("an upload has a location");
            send(&format!("PUT {location}&digest={}", blob.digest), "application/octet-stream", &blob.bytes);
        }
        send(&format!("PUT /v2/{repository}/manifests/{tag}"), MANIFEST_TYPE, &image.manifest().bytes);
    }

    /// How often a client has looked `<repository>:<tag>` up, which is how every pull begins.
    pub fn pulls(&self, name: &str) -> usize {
        self.0.output().stdout.matches(&format!("\"HEAD /v2/{}", name.replace(':', "/manifests/"))).count()
    }
}

fn send(method_and_path: &str, content_type: &str, body: &[u8]) -> Response {
    let credentials = BASE64_STANDARD.encode(format!("{}:{}", Registry::USER, Registry::PASSWORD));
    let headers = format!("Authorization: Basic {credentials}\r\nContent-Type: {content_type}\r\n");
    let response = http::request(ADDRESS, method_and_path, &headers, body).expect("the registry answers");
    assert!(response.status < 300, "{method_and_path}: {} {}", response.status, response.body);
    response
}

/// Takes requests and never answers them.
pub struct HangingRegistry {
    pub image: String,
    waiting: Arc<AtomicUsize>,
}

impl HangingRegistry {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("loopback has a free port");
        let address = listener.local_addr().expect("the listener is bound");
        let waiting = Arc::new(AtomicUsize::new(0));
        let registry = Self { image: format!("{address}/never:1"), waiting: waiting.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let waiting = waiting.clone();
                thread::spawn(move || keep_waiting(client, &waiting));
            }
        });
        registry
    }

    /// The requests whose client has not given up yet.
    pub fn waiting_requests(&self) -> usize {
        self.waiting.load(Ordering::Relaxed)
    }
}

fn keep_waiting(mut client: TcpStream, waiting: &AtomicUsize) -> io::Result<()> {
    const TLS_HANDSHAKE: u8 = 0x16;
    let mut opening = [0; 4096];
    if client.read(&mut opening)? > 0 && opening[0] == TLS_HANDSHAKE {
        // A handshake would time out. This makes containerd fall back to plain HTTP, where it waits.
        return client.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
    }
    waiting.fetch_add(1, Ordering::Relaxed);
    let closed = io::copy(&mut client, &mut io::sink());
    waiting.fetch_sub(1, Ordering::Relaxed);
    closed.map(drop)
}
