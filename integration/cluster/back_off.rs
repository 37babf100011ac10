//! An API server in trouble, played on loopback. A slow machine can only widen the gaps that are measured here.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::json;

use crate::harness::*;

type Requests = Arc<Mutex<Vec<(String, Instant)>>>;

fn answer(request: &str) -> (&'static str, String) {
    let node = json!({"metadata": {"name": NODE_NAME, "uid": "1", "resourceVersion": "1"}});
    match request {
        _ if request.contains("/leases") => ("429 Too Many Requests\r\nRetry-After: 2", String::new()),
        _ if request.contains("/services") => ("503 Service Unavailable\r\nRetry-After: 4", "busy".into()),
        _ if request.contains("watch=true") => ("200 OK", String::new()),
        _ if request.starts_with("GET") => {
            ("200 OK", json!({"metadata": {"resourceVersion": "1"}, "items": []}).to_string())
        }
        _ => ("200 OK", node.to_string()),
    }
}

fn serve(listener: &TcpListener, requests: &Requests) {
    for mut stream in listener.incoming().flatten().map(BufReader::new) {
        let head: Vec<_> = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let (Ok(()), Some(request)) = (stream.read_exact(&mut vec![0; length.unwrap_or(0)]), head.first()) else {
            continue;
        };
        requests.lock().unwrap().push((request.clone(), Instant::now()));
        let (status, body) = answer(request);
        let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}", body.len());
        let _ = write!(stream.get_mut(), "{head}\r\n\r\n{body}");
    }
}

#[test]
fn retry_after_is_obeyed_and_a_watch_that_closes_at_once_is_reopened_ever_later() {
    on_node(|node| {
        let (listener, requests) = (TcpListener::bind("127.0.0.1:0").unwrap(), Requests::default());
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
            "users": [{"name": "test", "user": {"token": "any"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        let noted = requests.clone();
        std::thread::spawn(move || serve(&listener, &noted));
        node.podward(&["agent", "--kubeconfig", &paths::write("kubeconfig", kubeconfig.to_string())]);
        let cases: [(&[&str], &[f64]); 3] =
            [(&["/leases"], &[2.0, 2.0]), (&["/services"], &[4.0]), (&["/pods", "watch=true"], &[0.8, 1.6])];
        for (parts, least) in cases {
            let times = wait_for(&format!("requests for {parts:?}"), || {
                let requests = requests.lock().unwrap();
                let fitting = requests.iter().filter(|(request, _)| parts.iter().all(|part| request.contains(part)));
                Some(fitting.map(|(_, at)| *at).collect::<Vec<_>>()).filter(|times| times.len() > least.len())
            });
            let gaps: Vec<_> = times.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()).collect();
            assert!(gaps.iter().zip(least).all(|(gap, least)| gap >= least), "{parts:?}: {gaps:?}");
        }
    });
}
