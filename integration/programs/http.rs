//! A server on IPv4 and IPv6 for tcpSocket and httpGet handlers. `GET /live` is answered as the switch `live` says.
//!
//! Besides the common answers there are `status N`, `redirect URL`, `drip` (a head that never ends), `drip-body`,
//! and `headers` (pass, and record the request's head).

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv6Addr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use crate::answer::{self, Answer};
use crate::journal;

pub fn serve(port: u16, is_quiet: bool) {
    let listener = TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).expect("the port is free");
    journal::record("listen");
    // A tcpSocket probe may reset its connection before it is accepted.
    while let Ok((stream, peer)) = listener.accept() {
        if is_quiet {
            read_head(&stream);
            let _ = reply(&stream, "200", "", "ok");
            continue;
        }
        journal::record(&format!("tcp {}", peer.ip().to_canonical()));
        thread::spawn(move || respond(&stream));
    }
}

fn read_head(stream: &TcpStream) -> Vec<String> {
    BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect()
}

fn respond(mut stream: &TcpStream) -> io::Result<()> {
    let head = read_head(stream);
    let Some(target) = head.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(()) };
    let switch = target.split(['/', '?']).nth(1).filter(|name| !name.is_empty()).unwrap_or("root");

    match Answer::next("http", switch) {
        Answer::Pass => reply(stream, "200", "", "ok")?,
        Answer::Fail => reply(stream, "500", "", answer::COMPLAINT)?,
        Answer::Hang => {}
        Answer::Endless => {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            answer::write_until_closed(stream);
        }
        Answer::Special(name, argument) => match name.as_str() {
            "status" => reply(stream, &argument, "", "")?,
            "redirect" => reply(stream, "302", &format!("Location: {argument}\r\n"), "")?,
            "drip" => drip(stream, "HTTP/1.1 200 OK\r\nX-Drip: ")?,
            "drip-body" => drip(stream, "HTTP/1.1 200 OK\r\n\r\n")?,
            "headers" => {
                for line in &head {
                    journal::record(&format!("head {switch} {line}"));
                }
                reply(stream, "200", "", "ok")?;
            }
            _ => panic!("unknown answer {name}"),
        },
    }
    // The client closes first, so that a careless one would be left with the TIME_WAIT socket.
    io::copy(&mut stream, &mut io::sink()).map(drop)
}

fn reply(mut stream: &TcpStream, status: &str, headers: &str, body: &str) -> io::Result<()> {
    let length = body.len();
    stream.write_all(format!("HTTP/1.1 {status} Answer\r\n{headers}Content-Length: {length}\r\n\r\n{body}").as_bytes())
}

fn drip(mut stream: &TcpStream, opening: &str) -> io::Result<()> {
    stream.write_all(opening.as_bytes())?;
    loop {
        thread::sleep(Duration::from_millis(100));
        stream.write_all(b"x")?;
    }
}
