//! Child processes. Their output goes to files, which tests read and a failure's report prints.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::paths;
use super::wait::{wait_for, wait_until};

/// Needs no clean-up: it ends with the node's PID namespace.
pub struct Process {
    command: Command,
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

#[derive(Debug)]
pub struct Output {
    /// `None` while it runs, or if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn spawn(name: &str, mut command: Command) -> Self {
        static SPAWNED: AtomicUsize = AtomicUsize::new(0);
        let number = SPAWNED.fetch_add(1, Ordering::Relaxed);
        let [stdout, stderr] =
            ["stdout", "stderr"].map(|stream| PathBuf::from(format!("{}/{number:03}-{name}.{stream}", paths::OUTPUT)));
        let open = |path| File::options().create(true).append(true).open(path).expect("the output folder exists");
        command.stdin(Stdio::null()).stdout(open(&stdout)).stderr(open(&stderr));
        Self { child: start(&mut command), command, stdout, stderr }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).expect("the process exists");
    }

    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// `kill -9`, and waits until the process is gone.
    pub fn kill(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).expect("the process can be killed");
    }

    /// Kills the process if it still runs, and starts it again. The new output follows the old.
    pub fn respawn(&mut self) {
        self.kill();
        self.child = start(&mut self.command);
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("the process is our child").is_none()
    }

    /// Waits for the process to end by itself.
    #[track_caller]
    pub fn finish(&mut self) -> Output {
        let status = wait_for(&format!("the end of {:?}", self.command), || self.child.try_wait().ok()?);
        Output { code: status.code(), ..self.output() }
    }

    /// What the process has written so far.
    pub fn output(&self) -> Output {
        Output { code: None, stdout: paths::read(&self.stdout), stderr: paths::read(&self.stderr) }
    }

    #[track_caller]
    pub fn wait_for_stdout(&self, text: &str) {
        wait_until(&format!("{text:?} on stdout"), || self.output().stdout.contains(text));
    }

    /// Waits for the first entry of podward's log with this `event`.
    #[track_caller]
    pub fn wait_for_event(&self, event: &str) -> Value {
        wait_for(&format!("{event} in the log"), || self.output().events(event).into_iter().next())
    }

    /// The most memory that the process has ever had resident.
    pub fn peak_memory_kib(&self) -> u64 {
        self.status_kib("VmHWM:")
    }

    /// A line of `/proc/<pid>/status`.
    pub fn status_kib(&self, label: &str) -> u64 {
        let status = paths::read(format!("/proc/{}/status", self.pid()));
        let kib = status.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next());
        kib.and_then(|kib| kib.parse().ok()).expect("the process runs")
    }

    pub fn open_descriptors(&self) -> usize {
        paths::entries(format!("/proc/{}/fd", self.pid())).len()
    }
}

impl Output {
    /// The JSON lines of stderr.
    pub fn log(&self) -> Vec<Value> {
        self.stderr.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    pub fn events(&self, event: &str) -> Vec<Value> {
        self.log().into_iter().filter(|entry| entry["event"] == event).collect()
    }

    #[track_caller]
    pub fn assert_code(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        self
    }
}

/// For a test that opens thousands of connections.
pub fn allow_many_descriptors() {
    let raised =
        getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    raised.expect("a process may raise its soft limit");
}

fn start(command: &mut Command) -> Child {
    command.spawn().unwrap_or_else(|error| panic!("starting {command:?}: {error}"))
}

pub(super) fn command(program: &str, args: &[&str]) -> Command {
    let mut command = Command::new(paths::program(program));
    command.args(args);
    command
}

/// Runs a short command that must succeed, and returns its stdout.
#[track_caller]
pub fn output_of(program: &str, args: &[&str]) -> String {
    let output = command(program, args).output().expect("the program starts");
    assert!(output.status.success(), "{program} {args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

#[track_caller]
pub fn assert_contains(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}
