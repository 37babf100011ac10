//! Just enough of an HTTP client for servers on the node. HTTP/1.0 keeps answers free of chunks.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

pub struct Response {
    pub status: u16,
    pub body: String,
    head: String,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(given, _)| given.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }
}

/// `None` if nothing answers.
pub fn http_get(address: &str, path: &str) -> Option<Response> {
    request(address, &format!("GET {path}"), "", &[])
}

/// The page at `/`, or why there is none.
pub fn front_page(address: &str) -> Result<String, String> {
    let answer = exchange(address, "GET /", "", &[]).map_err(|error| error.to_string())?;
    if answer.status == 200 { Ok(answer.body) } else { Err(answer.head) }
}

/// `headers` are whole lines, with their line ends.
pub fn request(address: &str, method_and_path: &str, headers: &str, body: &[u8]) -> Option<Response> {
    exchange(address, method_and_path, headers, body).ok()
}

fn exchange(address: &str, method_and_path: &str, headers: &str, body: &[u8]) -> io::Result<Response> {
    let patience = Duration::from_secs(15);
    let mut stream = TcpStream::connect_timeout(&address.parse().expect("an IP address and port"), patience)?;
    stream.set_read_timeout(Some(patience))?;
    let head = format!("{method_and_path} HTTP/1.0\r\nHost: {address}\r\n{headers}Content-Length: {}", body.len());
    stream.write_all(&[head.as_bytes(), b"\r\n\r\n", body].concat())?;
    // The workload's server waits for its client to close first.
    let mut answer = Vec::new();
    let mut piece = vec![0; 64 * 1024];
    loop {
        let length = stream.read(&mut piece)?;
        answer.extend(&piece[..length]);
        let response = parse(&answer);
        if length == 0 || response.as_ref().is_some_and(is_complete) {
            return response.ok_or(io::ErrorKind::UnexpectedEof.into());
        }
    }
}

fn parse(answer: &[u8]) -> Option<Response> {
    let answer = String::from_utf8_lossy(answer);
    let (head, body) = answer.split_once("\r\n\r\n")?;
    Some(Response { status: head.split(' ').nth(1)?.parse().ok()?, body: body.into(), head: head.into() })
}

fn is_complete(response: &Response) -> bool {
    response.header("Content-Length").and_then(|length| length.parse().ok()) == Some(response.body.len())
}
