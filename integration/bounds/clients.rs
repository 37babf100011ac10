//! Clients that are many, silent, slow to read, or that send too much.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use serde_json::json;

use super::trial;
use crate::harness::*;

fn to_port() -> TcpStream {
    TcpStream::connect(("127.0.0.1", API_PORT)).unwrap()
}

fn to_socket() -> UnixStream {
    UnixStream::connect(format!("{}/podward.sock", paths::ROOT_DIR)).unwrap()
}

/// The agent may hang up before it has read all.
fn post(path: &str, length: usize, body: &[u8]) -> UnixStream {
    let mut stream = to_socket();
    let head = format!("POST {path} HTTP/1.1\r\nContent-Length: {length}\r\n\r\n");
    let _ = stream.write_all(head.as_bytes()).and_then(|()| stream.write_all(body));
    stream
}

fn status_of(stream: &mut impl Read) -> String {
    let mut start = [0; 12];
    stream.read_exact(&mut start).map_or("closed".into(), |()| String::from_utf8_lossy(&start[9..]).into())
}

#[test]
fn three_thousand_silent_connections_keep_nobody_from_the_port_or_the_socket() {
    trial(|trial| {
        allow_many_descriptors();
        let descriptors = trial.agent.open_descriptors();
        let half_a_head = |mut stream: TcpStream| {
            let _ = write!(stream, "GET /pods HTTP/1.1\r\nX: {}", "x".repeat(15_000));
            stream
        };
        let on_port: Vec<_> =
            (0..3000).map(|it| if it % 2 == 0 { to_port() } else { half_a_head(to_port()) }).collect();
        // Waiting for those before it to time out would take two minutes.
        assert!(trial.agent.is_healthy());
        let on_socket: Vec<_> = (0..3000).map(|_| to_socket()).collect();
        assert_contains(trial.node.ask("get"), &["bystander"]);
        assert!(trial.agent.open_descriptors() < descriptors + 2 * 256 + 20);
        trial.assert_unharmed();
        drop((on_port, on_socket));
    });
}

#[test]
fn clients_that_do_not_read_a_large_answer_are_hung_up_on_and_too_many_followers_are_refused() {
    trial(|trial| {
        allow_many_descriptors();
        let large = never_starting("app").with(json!({"args": vec!["x".repeat(100_000); 15]}));
        trial.agent.add(manifest("large").app(large)).wait_for_state("app", "waiting ErrImageNeverPull");
        let watch = json!({"scope": {}, "watch": true}).to_string();
        // Each has its answer of 1.5 MB, which is more than a socket holds.
        let answered = |mut stream: UnixStream| (stream.read_exact(&mut [0; 500]).unwrap(), stream).1;
        let watchers: Vec<_> = (0..100).map(|_| answered(post("/get", watch.len(), watch.as_bytes()))).collect();
        let ask = |mut stream: TcpStream| (write!(stream, "GET /pods HTTP/1.1\r\n\r\n").unwrap(), stream).1;
        let mut askers: Vec<_> = (0..30).map(|_| ask(to_port())).collect();
        assert!(askers.iter_mut().map(status_of).filter(|status| status == "200").count() > 0);
        assert!(std::io::copy(&mut &watchers[0], &mut std::io::sink()).unwrap_or(0) < 1_500_000);
        assert_contains(trial.node.ask("get large -o json"), &["ErrImageNeverPull"]);
        drop((watchers, askers));
        Pod::named("large").delete_and_wait();

        let follow = json!({"scope": {}, "follow": true}).to_string();
        let follow = || {
            let mut stream = post("/events", follow.len(), follow.as_bytes());
            (status_of(&mut stream), stream)
        };
        let followers: Vec<_> = (0..2560).map(|_| follow()).collect();
        let count = |wanted| followers.iter().filter(|(status, _)| status == wanted).count();
        assert_eq!((count("200"), count("503")), (256, 2304));
        assert_contains(trial.node.refused("events -f"), &["256 commands follow, watch or wait already"]);
        assert_contains(trial.node.ask("get"), &["bystander"]);
        trial.assert_unharmed();
        drop(followers);
        wait_until("their places are free again", || follow().0 == "200");
    });
}

#[test]
fn requests_that_are_too_large_or_never_end_are_refused() {
    trial(|trial| {
        assert_eq!(status_of(&mut post("/apply", 1280 << 20, b"[")), "413");
        let zeros = format!("[{}0]", "0,".repeat(3_000_000));
        assert_eq!(status_of(&mut post("/apply", zeros.len(), zeros.as_bytes())), "413");
        let mut chunked = to_socket();
        write!(chunked, "POST /apply HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n").unwrap();
        let chunk = format!("100000\r\n{}\r\n", " ".repeat(1 << 20));
        assert!((0..1280).take_while(|_| chunked.write_all(chunk.as_bytes()).is_ok()).count() < 16);

        let most = vec![b' '; 7 << 20];
        let unfinished: Vec<_> = (0..40).map(|_| post("/apply", most.len() + 1, &most)).collect();
        assert_contains(trial.node.apply(&[config_map("late", json!({"key": "x".repeat(900_000)}))]), &["created"]);
        drop(unfinished);
    });
}

#[test]
fn of_the_histories_of_all_pods_only_the_latest_events_are_read() {
    trial(|trial| {
        let mut event = trial.node.ask("events bystander -o json").lines().next().map(str::parse).unwrap().unwrap();
        merge(&mut event, json!({"timestamp": "2020-01-01T00:00:00Z", "message": "x".repeat(4000)}));
        let history = paths::write("history", format!("{event}\n").repeat(60));
        for number in 0..400 {
            std::fs::hard_link(&history, format!("{}/history/default_gone{number}_0.jsonl", paths::ROOT_DIR)).unwrap();
        }
        let listed = trial.node.ask("events");
        assert!((4 << 20..8 << 20).contains(&listed.len()), "{}", listed.len());
        assert!(listed.lines().last().unwrap().len() < 1000);
    });
}
