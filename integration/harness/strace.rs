//! Watches, delays or cuts off a process's system calls, with strace.

use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;

use super::process::{Process, command};
use super::wait::wait_until;

/// What can wait for a disk: every call that takes a path, listings and flushes.
const FILE_CALLS: &str = "%file,getdents64,fsync,fdatasync";
/// Children are let go when they run a program of their own.
const ALL_THREADS: [&str; 2] = ["--follow-forks", "--detach-on=execve"];

pub struct Trace(Process);

impl Trace {
    pub fn file_calls(process: &Process) -> Self {
        Self::attach(process, FILE_CALLS, &ALL_THREADS)
    }

    pub fn file_calls_of_main_thread(process: &Process) -> Self {
        Self::attach(process, FILE_CALLS, &[])
    }

    /// Until the trace ends, each file call takes that long.
    pub fn delay_file_calls(process: &Process, seconds: u32) -> Self {
        let delay = format!("--inject={FILE_CALLS}:delay_enter={seconds}s");
        Self::attach(process, FILE_CALLS, &[&ALL_THREADS[..], &[&delay]].concat())
    }

    /// Until the trace ends, these calls get a fault such as `error=EIO`.
    pub fn inject(process: &Process, calls: &str, fault: &str) -> Self {
        Self::attach(process, calls, &[&ALL_THREADS[..], &[&format!("--inject={calls}:{fault}")]].concat())
    }

    /// Kills the process as one of its threads is about to make one of these calls for the `nth` time.
    pub fn kill_at(process: &Process, calls: &str, nth: usize) -> Self {
        Self::attach(process, calls, &[&ALL_THREADS[..], &[&killing(calls, nth)]].concat())
    }

    fn attach(process: &Process, calls: &str, options: &[&str]) -> Self {
        let (target, calls) = (format!("--attach={}", process.pid()), format!("--trace={calls}"));
        let args = [&[&*target, &calls, "--signal=none", "--decode-fds=path"], options].concat();
        let mut strace = Process::spawn("strace", command("strace", &args));
        wait_until("strace attaches", || {
            assert!(strace.is_running(), "strace cannot attach: {}", strace.output().stderr);
            strace.output().stderr.contains(" attached")
        });
        Self(strace)
    }

    /// The calls so far, a line each.
    pub fn calls(&self) -> Vec<String> {
        self.0.output().stderr.lines().filter(|line| line.contains('(')).map(String::from).collect()
    }

    pub fn has_seen(&self, text: &str) -> bool {
        self.0.output().stderr.contains(text)
    }

    /// Lets the process go, and returns its calls.
    #[track_caller]
    pub fn end(mut self) -> Vec<String> {
        assert!(self.0.is_running(), "strace ended early: {}", self.0.output().stderr);
        self.0.signal(Signal::SIGTERM);
        self.0.finish();
        self.calls()
    }
}

/// The program as with [`Trace::kill_at`], but from its first instruction. It stays the caller's own child.
pub(super) fn doomed(program: &Path, calls: &str, nth: usize) -> Command {
    let options = ["--daemonize", "--follow-forks", "--output=/dev/null", &format!("--trace={calls}")];
    let mut strace = command("strace", &options);
    strace.arg(killing(calls, nth)).arg(program);
    strace
}

fn killing(calls: &str, nth: usize) -> String {
    format!("--inject={calls}:signal=SIGKILL:when={nth}")
}
