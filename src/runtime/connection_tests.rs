//! A broken connection cuts off every hook and start on it, so podward must never hang up on containerd.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::sleep;

use super::Runtime;

// HTTP/2's frame types and flags.
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const END_HEADERS: u8 = 4;
const STATUS_200: u8 = 0x88;
/// More than h2 takes by default, and later than it remembers a cancelled call.
const LATE_ANSWERS: usize = 1100;
const FREEZE: Duration = Duration::from_secs(6);

async fn send(socket: &mut UnixStream, kind: u8, flags: u8, stream: &[u8], body: &[u8]) {
    socket.write_all(&[&[0, 0, body.len() as u8, kind, flags], stream, body].concat()).await.unwrap();
}

/// Returns the stream of the next frame of that kind.
async fn receive(socket: &mut UnixStream, kind: u8) -> Vec<u8> {
    loop {
        let mut header = [0; 9];
        socket.read_exact(&mut header).await.unwrap();
        socket.read_exact(&mut vec![0; u16::from_be_bytes([header[1], header[2]]).into()]).await.unwrap();
        assert_ne!(header[3], GOAWAY, "podward hung up");
        if header[3] == kind {
            return header[5..].to_vec();
        }
    }
}

#[tokio::test]
async fn late_answers_to_cancelled_calls_do_not_cut_off_a_hook() {
    let folder = tempfile::tempdir().unwrap();
    let listener = UnixListener::bind(folder.path().join("socket")).unwrap();
    let runtime = Runtime::new(&folder.path().join("socket"), Duration::MAX);
    let (cancel, cancelled) = tokio::sync::oneshot::channel();
    let pings = async {
        tokio::select! {
            _ = join_all((0..LATE_ANSWERS).map(|_| runtime.ping(Duration::from_secs(600)))) => {}
            _ = cancelled => std::future::pending().await,
        }
    };
    let containerd = async {
        let mut socket = listener.accept().await.unwrap().0;
        socket.read_exact(&mut [0; 24]).await.unwrap();
        send(&mut socket, SETTINGS, 0, &[0; 4], &[]).await;
        let mut streams = Vec::new();
        for _ in 0..=LATE_ANSWERS {
            streams.push(receive(&mut socket, HEADERS).await);
        }
        cancel.send(()).unwrap();
        sleep(FREEZE).await;
        // The first is the hook's.
        for stream in &streams[1..] {
            send(&mut socket, HEADERS, END_HEADERS, stream, &[STATUS_200]).await;
            send(&mut socket, PING, 0, &[0; 4], &[0; 8]).await;
            receive(&mut socket, PING).await;
        }
    };
    let id = "container".into();
    tokio::select! {
        biased;
        hook = runtime.exec_sync(&id, Vec::new(), None) => panic!("the hook ended: {:?}", hook.err()),
        () = pings => panic!("the pings ended"),
        () = containerd => {}
    }
}
