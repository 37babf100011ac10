//! Holds a container's process before its first instruction, until containerd has noted the start.
//!
//! A containerd that is stopped or killed in the middle of a start kills the process, even one that has begun. One that
//! is held has done nothing, so it can be started anew. The hold is ptrace's stop at an exec, as a debugger uses it.
//! That ends by itself if the starter dies. Every call here must come from one thread.

use std::fs;
use std::path::Path;
use std::time::Duration;

use nix::libc::PTRACE_EVENT_EXEC;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use tokio::signal::unix::{self, SignalKind};

use crate::pod::Id;
use crate::runtime::processes::has_executed;

/// runc takes about 10 ms from writing a process's id to letting it go.
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// A start that takes longer is stuck.
const QUICK_POLLS: usize = 5000;
const SLOW_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Gate {
    process: Pid,
    state: State,
    stops: unix::Signal,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It is still the runtime's own code, or is held at the exec.
    Closed,
    /// It died while the gate was closed.
    Dead,
    Opening,
    Open,
}

impl Gate {
    /// Waits for the runtime to make the process. `None` if that has begun already, or may not be traced.
    pub async fn close(pid_file: &Path, container: &Id) -> Option<Self> {
        let (stops, mut polls) = (unix::signal(SignalKind::child()).ok()?, 0);
        let process = loop {
            if let Some(process) = fs::read_to_string(pid_file).ok().and_then(|text| text.trim().parse().ok()) {
                break Pid::from_raw(process);
            }
            polls += 1;
            tokio::time::sleep(if polls < QUICK_POLLS { POLL_INTERVAL } else { SLOW_POLL_INTERVAL }).await;
        };
        // The number means another process if the shim is in another PID namespace.
        let is_ours = fs::read_to_string(format!("/proc/{process}/cgroup")).ok()?.contains(&*container.0);
        (is_ours && !has_executed(process)).then_some(())?;
        ptrace::seize(process, Options::PTRACE_O_TRACEEXEC).ok()?;
        let state = if has_executed(process) { State::Opening } else { State::Closed };
        let _ = (state == State::Opening).then(|| ptrace::interrupt(process));
        Some(Self { process, state, stops })
    }

    /// Whether the container's own code is sure not to have run.
    pub fn has_held(&self) -> bool {
        matches!(self.state, State::Closed | State::Dead)
    }

    /// Returns when the process has died or is free. Until then it needs this to get its signals, and to be reaped.
    pub async fn tend(&mut self) {
        while matches!(self.state, State::Closed | State::Opening) {
            match waitpid(self.process, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL)) {
                Ok(WaitStatus::StillAlive) => drop(self.stops.recv().await),
                Ok(WaitStatus::Exited(..) | WaitStatus::Signaled(..)) if self.state == State::Closed => {
                    self.state = State::Dead;
                }
                Ok(WaitStatus::PtraceEvent(_, _, PTRACE_EVENT_EXEC)) if self.state == State::Closed => {}
                Ok(WaitStatus::Stopped(_, signal)) => self.resume(Some(signal)),
                Ok(WaitStatus::PtraceEvent(..)) => self.resume(None),
                _ => self.detach(None),
            }
        }
    }

    fn resume(&mut self, signal: Option<Signal>) {
        match self.state {
            State::Closed => drop(ptrace::cont(self.process, signal)),
            _ => self.detach(signal),
        }
    }

    fn detach(&mut self, signal: Option<Signal>) {
        // It fails for a process that was killed meanwhile, which has to be reaped.
        if ptrace::detach(self.process, signal).is_ok() || ptrace::interrupt(self.process).is_err() {
            self.state = State::Open;
        }
    }

    pub async fn open(mut self) {
        if self.state == State::Closed {
            self.state = State::Opening;
            self.detach(None);
        }
        self.tend().await;
    }

    /// Kills the process, unless it may have run. Returns [`Self::has_held`].
    pub async fn abort(mut self) -> bool {
        // Its id is not reused before we have reaped it.
        let _ = (self.state == State::Closed).then(|| kill(self.process, Signal::SIGKILL));
        while tokio::time::timeout(SLOW_POLL_INTERVAL, self.tend()).await.is_err() {
            thaw(self.process);
        }
        self.has_held()
    }
}

/// runc freezes a container to kill it, and leaves it so if it is cut off. On cgroup v1 not even SIGKILL gets through.
fn thaw(process: Pid) {
    let cgroups = fs::read_to_string(format!("/proc/{process}/cgroup")).unwrap_or_default();
    if let Some((_, cgroup)) = cgroups.lines().find_map(|line| line.split_once(":freezer:")) {
        let _ = fs::write(format!("/sys/fs/cgroup/freezer{cgroup}/freezer.state"), "THAWED");
    }
}
