//! Moves a test into namespaces of its own, by running the test program again under `unshare`.
//!
//! When the inner program ends, so does its PID namespace, and with it every process, mount and interface of the
//! node. Only cgroups outlast that, and the outer program removes them.

use std::panic::{self, AssertUnwindSafe};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use super::cgroups::NodeCgroups;
use super::node::Node;
use super::process::command;
use super::{containerd, machine, paths, report};

const INSIDE: &str = "PODWARD_TEST_INSIDE";
/// Proof that the body ran: a test program whose filter matches nothing succeeds too.
const FINISHED: &str = "the node's work is done";

/// Runs `body` on a fresh node. `args` must lead this program back to the same call.
pub fn isolate(args: &[&str], time_limit: Duration, body: impl FnOnce(&mut Node)) {
    if env::var_os(INSIDE).is_some() { run_inside(time_limit, body) } else { run_again_inside(args, time_limit) }
}

fn run_again_inside(args: &[&str], time_limit: Duration) {
    assert!(nix::unistd::geteuid().is_root(), "integration tests need root, for namespaces: run scripts/test");
    let cgroups = NodeCgroups::create();
    // The cgroup namespace must follow the move. The last shell stays as PID 1, to reap orphaned shims.
    let init = format!(r#"set -e; {} exec unshare --cgroup sh -c '"$@"; exit' init "$@""#, cgroups.join_command());
    let output = tempfile::NamedTempFile::new().expect("there is a folder for temporary files");
    let to_output = || output.as_file().try_clone().expect("a descriptor is free");
    let mut unshare = command("unshare", &["--net", "--mount", "--uts", "--ipc", "--pid", "--kill-child"])
        .args(["--mount-proc", "sh", "-c", &init, "init"])
        .arg(env::current_exe().expect("the program has a path"))
        .args(args)
        .env(INSIDE, "1")
        .env("PATH", paths::search_path(containerd::wanted_version().as_deref()))
        .stdin(Stdio::null())
        .stdout(to_output())
        .stderr(to_output())
        .spawn()
        .expect("unshare starts");
    // The inner program keeps the time limit itself, so that it can report. This is for when it cannot.
    kill_if_running_after(&mut unshare, time_limit + Duration::from_secs(20));
    let status = unshare.wait().expect("unshare is our child");

    let output = paths::read(output.path());
    println!("{output}");
    assert!(status.success() && output.contains(FINISHED), "failed in its namespaces ({status}); the cause is above");
}

fn kill_if_running_after(child: &mut Child, time_limit: Duration) {
    let deadline = Instant::now() + time_limit;
    while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(50));
    }
    let _ = child.kill();
}

fn run_inside(time_limit: Duration, body: impl FnOnce(&mut Node)) {
    assert_eq!(nix::unistd::getppid().as_raw(), 1, "{INSIDE} is set, but these are the real machine's namespaces");
    machine::set_up();
    thread::spawn(move || {
        thread::sleep(time_limit);
        println!("timed out after {time_limit:?}");
        report::print();
        std::process::exit(1);
    });
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        containerd::assert_wanted_version();
        body(&mut Node::default());
        report::assert_nothing_panicked();
    }));
    if let Err(panic) = outcome {
        report::print();
        panic::resume_unwind(panic);
    }
    println!("{FINISHED}");
}
