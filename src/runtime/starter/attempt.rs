//! One start, as the starter makes it: the call, and finding out what has come of it.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::Duration;

use tonic::Status;

use super::gate::Gate;
use super::note::{Fate, Note, OpenNote};
use super::{Start, already_begun};
use crate::clock;
use crate::pod::{FailureKind, Id, Wall};
use crate::runtime::client::failure;
use crate::runtime::shim::{self, Task};
use crate::runtime::{Runtime, cri};

const RECONNECT_INTERVAL: Duration = Duration::from_millis(50);

/// A container whose exit is to be noted.
pub struct Started {
    note: OpenNote,
    task: Task,
    at: Wall,
}

impl Started {
    pub async fn note_exit(mut self) {
        if let Ok(Some(exit)) = self.task.exit().await {
            self.note.add(Fate::Exited { started: self.at.min(exit.at), code: exit.code, finished: exit.at });
        }
    }
}

/// `answer` is given containerd's answer, once the process may run or it is clear that there is none to come.
pub async fn start(runtime: &Runtime, start: Start, answer: impl AsyncFnOnce(Result<(), Status>)) -> Option<Started> {
    let Start { pod_uid, name, sandbox, id, runs_count } = start;
    let mut note = match Note::of(&pod_uid, &name, &id).create() {
        Ok(note) => note,
        Err(error) => {
            // A full `/run` is no reason to keep a container down.
            let is_repeat = error.kind() == io::ErrorKind::AlreadyExists;
            answer(if is_repeat { Err(already_begun()) } else { runtime.start_here(&id).await.map(drop) }).await;
            return None;
        }
    };
    let (mut gate, mut is_unheld) = (None, false);
    let hold = async {
        gate = if runs_count { close_gate(&sandbox, &id).await } else { None };
        is_unheld = runs_count && gate.as_ref().is_none_or(|gate| !gate.has_held());
        if let Some(gate) = &mut gate {
            gate.tend().await;
        }
        std::future::pending().await
    };
    let result = tokio::select! { result = runtime.start_here(&id) => result.map(drop), never = hold => never };
    let is_cut_off = result.as_ref().is_err_and(|status| failure(status).kind == FailureKind::Interrupted);
    let gate = match (result, gate) {
        (Ok(()), gate) if runs_count => {
            let at = let_run(&mut note, gate).await;
            answer(Ok(())).await;
            return follow(note, sandbox, id, at).await;
        }
        (result, gate) if is_cut_off => (answer(result).await, gate).1,
        (result, gate) => {
            if let Some(gate) = gate {
                gate.abort().await;
            }
            note.remove();
            answer(result).await;
            return None;
        }
    };
    if let Some(mut gate) = gate {
        let is_adopted = tokio::select! { () = gate.tend() => false, runs = runs_when_back(runtime, &id) => runs };
        if is_adopted {
            let at = let_run(&mut note, Some(gate)).await;
            return follow(note, sandbox, id, at).await;
        } else if gate.abort().await {
            note.add(Fate::NotStarted);
            return None;
        }
    }
    let at = clock::now().wall;
    let task = shim::ask_after_cut_off_start(id.clone(), &shim::socket_of(sandbox, id)?, is_unheld).await.ok()?;
    note.add(if let Task::NotStarted = task { Fate::NotStarted } else { Fate::Running { started: at } });
    Some(Started { note, task, at })
}

async fn close_gate(sandbox: &Id, id: &Id) -> Option<Gate> {
    // The folder's path leads through a shim, which may be another pod's and go.
    let bundles = File::open(shim::bundles_with(|folder| folder.join(&*sandbox.0).exists())?).ok()?;
    Gate::close(&PathBuf::from(format!("/proc/self/fd/{}/{id}/init.pid", bundles.as_raw_fd())), id).await
}

async fn let_run(note: &mut OpenNote, gate: Option<Gate>) -> Wall {
    let started = clock::now().wall;
    note.add(Fate::Running { started });
    if let Some(gate) = gate {
        gate.open().await;
    }
    started
}

async fn follow(note: OpenNote, sandbox: Id, id: Id, at: Wall) -> Option<Started> {
    Some(Started { note, task: shim::ask(id.clone(), &shim::socket_of(sandbox, id)?).await.ok()?, at })
}

/// As it boots, containerd takes over a task that its shim calls running, and kills any other.
async fn runs_when_back(runtime: &Runtime, id: &Id) -> bool {
    loop {
        match runtime.container_status(&id.0).await {
            Err(_) => tokio::time::sleep(RECONNECT_INTERVAL).await,
            Ok(status) => return status.is_some_and(|it| it.state() == cri::ContainerState::ContainerRunning),
        }
    }
}
