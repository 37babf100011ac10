//! Containers are started by a second process, the starter, so that the agent's death cuts no start off.
//!
//! containerd kills a container whose caller hangs up, even if its process has begun. Where runs count, the starter
//! also [holds](gate) the process until containerd has noted the start, stays until its exit, and leaves a [note](note)
//! of what containerd may forget. It exits when idle.

mod attempt;
mod gate;
mod note;
mod process;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;

pub(super) use note::Note;
pub use note::remove_notes;
pub use process::serve as serve_starts;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::{mpsc, oneshot};
use tonic::{Code, Response, Status};

use super::client::{counted, failure};
use super::{Runtime, blocking, cri};
use crate::pod::{Failure, Id};

/// The hidden command that runs [`serve_starts`].
pub const STARTER_COMMAND: &str = "starter";

/// One line of JSON to the starter. Both ends are always the same build.
#[derive(Clone, Serialize, Deserialize)]
pub struct Start {
    pub pod_uid: String,
    pub name: String,
    pub sandbox: Id,
    pub id: Id,
    pub runs_count: bool,
}

/// containerd's answer, as one line of JSON from the starter.
#[derive(Serialize, Deserialize)]
struct Answer {
    id: Id,
    code: i32,
    message: String,
}

type Requests = mpsc::UnboundedSender<(Start, oneshot::Sender<Answer>)>;

/// The way to the starter, while there is one.
#[derive(Default)]
pub(super) struct Starter(RefCell<Option<Requests>>);

impl Runtime {
    /// Has no time limit, because giving up on a start breaks the container.
    pub async fn start(&self, start: Start) -> Result<(), Failure> {
        let call = async {
            // A starter may exit just as it is asked.
            for _ in 0..2 {
                let (sender, answer) = oneshot::channel();
                let _ = self.starter().send((start.clone(), sender));
                match answer.await.map(|Answer { code, message, .. }| (Code::from(code), message)) {
                    Ok((Code::Ok, _)) => return Ok(Response::new(())),
                    Ok((code, message)) => return Err(Status::new(code, message)),
                    Err(_) => {}
                }
            }
            // A machine that has no process to spare must still restart its containers.
            let note = Note::of(&start.pod_uid, &start.name, &start.id);
            if blocking(move || note.exists()).await { Err(already_begun()) } else { self.start_here(&start.id).await }
        };
        counted("StartContainer", call).await.map_err(|status| failure(&status))
    }

    async fn start_here(&self, id: &Id) -> Result<Response<()>, Status> {
        let request = cri::StartContainerRequest { container_id: id.to_string() };
        Ok(self.cri().start_container(request).await?.map(drop))
    }

    /// So that it loads while the container is created.
    pub(super) fn expect_start(&self) {
        self.starter();
    }

    /// Spawns it if there is none.
    fn starter(&self) -> Requests {
        let mut current = self.starter.0.borrow_mut();
        current.take_if(|requests| requests.is_closed());
        let spawn = || {
            let (requests, queue) = mpsc::unbounded_channel();
            tokio::spawn(relay(self.socket().to_owned(), queue));
            requests
        };
        current.get_or_insert_with(spawn).clone()
    }
}

fn already_begun() -> Status {
    Status::aborted("an earlier start of this container has begun")
}

/// Ends with the starter. The requests that it has not answered are dropped.
async fn relay(
    socket: PathBuf,
    mut queue: mpsc::UnboundedReceiver<(Start, oneshot::Sender<Answer>)>,
) -> io::Result<()> {
    let (mut child, mut link) = blocking(move || spawn(socket)).await?;
    let (answers, mut requests) = link.split();
    let (mut answers, mut open) = (BufReader::new(answers).lines(), BTreeMap::new());
    loop {
        tokio::select! {
            request = queue.recv() => {
                let Some((start, sender)) = request else { break };
                // If it has gone, the next read says so.
                let _ = requests.write_all((serde_json::to_string(&start)? + "\n").as_bytes()).await;
                open.insert(start.id, sender);
            }
            line = answers.next_line() => {
                let Ok(Some(line)) = line else { break };
                let answer: Answer = serde_json::from_str(&line)?;
                let _ = open.remove(&answer.id).map(|sender| sender.send(answer));
            }
        }
    }
    drop((queue, open, link));
    child.wait().await.map(drop)
}

fn spawn(socket: PathBuf) -> io::Result<(Child, UnixStream)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    // This is still the running build when an upgrade has replaced its file.
    let mut command = Command::from(crate::process::command("/proc/self/exe"));
    command.arg0("podward").arg(STARTER_COMMAND).arg(std::path::absolute(socket)?);
    // Its own process group keeps a Ctrl-C away, and no reader of our output waits for it.
    command.process_group(0).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
    Ok((command.spawn()?, UnixStream::from_std(ours)?))
}
