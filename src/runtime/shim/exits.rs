//! Learning exit codes from the shims while containerd is away.
//!
//! As they boot, containerd 1.7 and 2 delete every task that has exited, and report 255 for it. Until then its shim
//! knows the code.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use prost_types::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::{MissedTickBehavior, interval};

use super::bundle;
use super::ttrpc::Client;
use super::wire::{StateResponse, Status, TaskRequest, WaitResponse};
use crate::pod::{Id, Wall};
use crate::runtime::blocking;

/// containerd 2's shim serves only the first, and earlier ones only the second.
const SERVICES: [&str; 2] = ["containerd.task.v3.Task", "containerd.task.v2.Task"];
/// For containers that the agent learns of late, and shims that could not be reached.
const REVIEW_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub id: Id,
    pub code: i32,
    pub at: Wall,
}

impl Exit {
    pub fn new(id: Id, status: u32, at: Option<Timestamp>) -> Self {
        let at = at.map(|time| Wall(time.seconds.saturating_mul(1000) + i64::from(time.nanos) / 1_000_000));
        Self { id, code: status.cast_signed(), at: at.unwrap_or_else(|| crate::clock::now().wall) }
    }
}

pub enum Task {
    /// containerd kills such a task as it boots, and that is no exit of the container's.
    NotStarted,
    Running(Running),
    Exited(Exit),
}

pub struct Running {
    shim: Client,
    service: &'static str,
    id: Id,
}

impl Running {
    pub(super) fn in_state(self, state: StateResponse) -> Task {
        match state.status() {
            Status::Created => Task::NotStarted,
            Status::Stopped => Task::Exited(Exit::new(self.id, state.exit_status, state.exited_at)),
            _ => Task::Running(self),
        }
    }
}

/// `None` if the shim has no such task.
pub(super) async fn state_of(id: Id, socket: &Path) -> io::Result<Option<(Running, StateResponse)>> {
    let mut shim = Client::connect(socket).await?;
    for service in SERVICES {
        if let Some(state) = shim.call(service, "State", &TaskRequest { id: id.to_string() }).await? {
            return Ok(Some((Running { shim, service, id }, state)));
        }
    }
    Ok(None)
}

pub async fn ask(id: Id, socket: &Path) -> io::Result<Task> {
    Ok(state_of(id, socket).await?.map_or(Task::NotStarted, |(task, state)| task.in_state(state)))
}

impl Task {
    /// Waits for the exit. `None` if the shim has none to tell.
    pub async fn exit(self) -> io::Result<Option<Exit>> {
        match self {
            Self::NotStarted => Ok(None),
            Self::Exited(exit) => Ok(Some(exit)),
            Self::Running(Running { mut shim, service, id }) => {
                let reply = shim.call::<WaitResponse>(service, "Wait", &TaskRequest { id: id.to_string() }).await?;
                Ok(reply.map(|reply| Exit::new(id, reply.exit_status, reply.exited_at)))
            }
        }
    }
}

/// Tells once of each exit among `containers`, which are pairs of sandbox and container.
pub async fn watch(containers: impl Fn() -> Vec<(Id, Id)>, tell: impl Fn(Exit)) -> ! {
    let (mut asked, mut waits) = (BTreeSet::new(), FuturesUnordered::new());
    let mut review = interval(REVIEW_INTERVAL);
    review.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            Some((id, outcome)) = waits.next() => match outcome {
                Ok(Some(exit)) => tell(exit),
                Ok(None) => {}
                Err(_) => drop(asked.remove(&id)),
            },
            _ = review.tick() => {
                let mut new = containers();
                new.retain(|(_, id)| asked.insert(id.clone()));
                if !new.is_empty() {
                    let found = blocking(move || bundle::sockets_of(new)).await;
                    waits.extend(found.into_iter().map(wait_for));
                }
            }
        }
    }
}

async fn wait_for((id, socket): (Id, PathBuf)) -> (Id, io::Result<Option<Exit>>) {
    let outcome = async { ask(id.clone(), &socket).await?.exit().await }.await;
    (id, outcome)
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::UnixListener;

    use super::super::wire::{Error, Request, Response};
    use super::*;

    /// The code that is learnt from a shim which serves only `service`, and whose Wait would say 7.
    async fn code_from(service: &str, status: Status) -> Option<i32> {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("shim");
        let listener = UnixListener::bind(&socket).unwrap();
        let serve = async {
            let (mut client, mut header) = (listener.accept().await.unwrap().0, [0; 10]);
            while client.read_exact(&mut header).await.is_ok() {
                let mut body = vec![0; header[3].into()];
                client.read_exact(&mut body).await.unwrap();
                let request = Request::decode(&*body).unwrap();
                let payload = match request.method.as_str() {
                    "State" => {
                        StateResponse { status: status.into(), exit_status: 3, ..Default::default() }.encode_to_vec()
                    }
                    _ => WaitResponse { exit_status: 7, exited_at: None }.encode_to_vec(),
                };
                let error = Some(Error { code: if request.service == service { 0 } else { 12 } });
                let reply = Response { error, payload }.encode_to_vec();
                (header[3], header[8]) = (reply.len() as u8, 2);
                client.write_all(&[&header[..], &reply].concat()).await.unwrap();
            }
        };
        let ((), (_, outcome)) = tokio::join!(serve, wait_for(("c".into(), socket)));
        outcome.unwrap().map(|exit| exit.code)
    }

    #[tokio::test]
    async fn only_a_task_that_was_started_has_an_exit() {
        for service in SERVICES {
            assert_eq!(code_from(service, Status::Stopped).await, Some(3));
            assert_eq!(code_from(service, Status::Running).await, Some(7));
            assert_eq!(code_from(service, Status::Created).await, None);
        }
        assert_eq!(code_from("another", Status::Stopped).await, None);
    }
}
