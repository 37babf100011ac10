//! The private containerd's process. All of this blocks.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result};
use nix::unistd::Pid;

use super::setup::Setup;
use super::{boot, reserve};
use crate::config::CgroupDriver;

/// Its shims and plugins inherit these, and no container does.
const ENVIRONMENT: [(&str, &str); 5] = [
    // Go's heap may grow by this percentage between collections. containerd's own shim picks the same.
    ("GOGC", "40"),
    ("GODEBUG", "memprofilerate=0"),
    // The rest is for the light shim. At its default level it logs each exec, with the container's variables.
    ("RUST_LOG", "warn"),
    ("TOKIO_WORKER_THREADS", "1"),
    ("GLIBC_TUNABLES", "glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0:glibc.malloc.top_pad=0"),
];

pub struct Daemon {
    pub dir: PathBuf,
    /// Its folder under `/run`.
    pub memory: PathBuf,
    pub driver: CgroupDriver,
}

impl Daemon {
    /// The daemon is known by its command line, so a pid that was used again is never mistaken for it.
    pub fn pid(&self) -> Option<Pid> {
        let pid: i32 = fs::read_to_string(self.dir.join("containerd.pid")).ok()?.trim().parse().ok()?;
        let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        command.split('\0').any(|word| self.dir.join("config.toml").as_os_str() == word).then_some(Pid::from_raw(pid))
    }

    pub fn log(&self) -> PathBuf {
        self.dir.join("containerd.log")
    }

    /// What it said as it died. A Go program's stack follows the line that tells why.
    pub fn last_words(&self) -> Option<String> {
        let log = fs::read_to_string(self.log()).ok()?;
        let crash = log.lines().find(|line| ["panic: ", "fatal error: "].iter().any(|start| line.starts_with(start)));
        crash.or(log.lines().last()).map(str::to_owned)
    }

    pub fn spawn(&self) -> Result<()> {
        let setup = Setup::find(&self.dir)?;
        reserve::release_if_needed(&self.dir);
        setup.write(self.driver, &boot::prepare(&self.dir, &self.memory)?)?;
        let path = self.log();
        let _ = fs::rename(&path, path.with_extension("log.1"));
        let log = File::options().create(true).append(true).open(&path);
        let log = log.with_context(|| format!("cannot write {}", path.display()))?;
        let mut command = crate::process::daemon(&setup.containerd);
        command.arg("--config").arg(self.dir.join("config.toml")).args(["--log-level", "warn"]);
        command.envs(ENVIRONMENT).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // Its own process group keeps a Ctrl-C away.
        command.process_group(0);
        let mut child = command.spawn().with_context(|| format!("cannot run {}", setup.containerd.display()))?;
        if let Err(error) = fs::write(self.dir.join("containerd.pid"), child.id().to_string()) {
            let _ = child.kill().and_then(|()| child.wait());
            return Err(error).context("cannot note the private containerd's pid");
        }
        std::thread::spawn(move || child.wait());
        Ok(())
    }
}
