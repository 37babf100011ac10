//! Tells each client, over TCP and UDP, which pod it has reached and from which address.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::thread;

fn greeting(client: SocketAddr) -> String {
    let name = std::env::var("WORKLOAD_NAME").unwrap_or_default();
    format!("{} {}\n", name.split(' ').next().unwrap_or_default(), client.ip())
}

/// A TCP client is greeted again for each byte that it sends.
pub fn serve(port: u16) {
    let udp = UdpSocket::bind(("0.0.0.0", port)).expect("the port is free");
    let tcp = TcpListener::bind(("0.0.0.0", port)).expect("the port is free");
    thread::spawn(move || {
        while let Ok((_, client)) = udp.recv_from(&mut [0; 16]) {
            let _ = udp.send_to(greeting(client).as_bytes(), client);
        }
    });
    thread::spawn(move || {
        while let Ok((mut stream, client)) = tcp.accept() {
            thread::spawn(move || {
                while stream.write_all(greeting(client).as_bytes()).is_ok() && stream.read_exact(&mut [0]).is_ok() {}
            });
        }
    });
}

/// One client at a time.
pub fn discard(port: u16) {
    let (listener, mut buffer) = (TcpListener::bind(("0.0.0.0", port)).expect("the port is free"), vec![0; 128 << 10]);
    thread::spawn(move || {
        while let Ok((mut stream, _)) = listener.accept() {
            while stream.read(&mut buffer).is_ok_and(|length| length > 0) {}
        }
    });
}

/// Only once a client has sent all is it answered: with the pod's name, and then what it sent.
pub fn mirror(address: SocketAddr) {
    let listener = TcpListener::bind(address).expect("the port is free");
    crate::journal::record(&format!("mirror {}", address.port()));
    thread::spawn(move || {
        while let Ok((mut stream, client)) = listener.accept() {
            thread::spawn(move || {
                let mut answer = greeting(client).into_bytes();
                stream.read_to_end(&mut answer).and_then(|_| stream.write_all(&answer))
            });
        }
    });
}
