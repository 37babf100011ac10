//! A server as most are: on a signal it stops listening at once, finishes the requests that it has, and exits.

use std::io::Write;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};

const REQUEST_TIME: Duration = Duration::from_millis(20);

pub struct Server {
    is_stopping: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Server {
    /// Each client gets `answer` as a line.
    pub fn start(port: u16, answer: String) -> Self {
        let listener = TcpListener::bind(("0.0.0.0", port)).expect("the port is free");
        listener.set_nonblocking(true).expect("it is a socket");
        let is_stopping = Arc::new(AtomicBool::new(false));
        let (stops, answer) = (is_stopping.clone(), answer + "\n");
        let thread = thread::spawn(move || {
            thread::scope(|requests| {
                loop {
                    match listener.accept() {
                        Ok((mut stream, _)) => {
                            let answer = answer.as_bytes();
                            requests.spawn(move || (thread::sleep(REQUEST_TIME), stream.write_all(answer)));
                        }
                        Err(_) if stops.load(Ordering::SeqCst) => break,
                        Err(_) => drop(poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], 2_u8)),
                    }
                }
                drop(listener);
            });
        });
        Self { is_stopping, thread }
    }

    pub fn finish(self) {
        self.is_stopping.store(true, Ordering::SeqCst);
        self.thread.join().expect("it does not panic");
    }
}
