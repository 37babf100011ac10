//! The private containerd's process. All of this blocks.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result};
use nix::unistd::Pid;

use super::setup::Setup;
use super::{InstalledParts, boot, reserve};
use crate::config::CgroupDriver;
use crate::host::make_private_dir;

/// Go's heap may grow by 40% between collections instead of doubling, as containerd's own shim has it. No container
/// inherits these.
const GO_SETTINGS: [(&str, &str); 2] = [("GOGC", "40"), ("GODEBUG", "memprofilerate=0")];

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
        let (volatile, links) = (boot::prepare(&self.dir, &self.memory)?, self.memory.join("shims"));
        let light_handler = InstalledParts::find(&setup.containerd, self.driver).configure(&volatile, &links)?;
        setup.write(self.driver, &volatile, &light_handler)?;
        let path = self.log();
        let _ = fs::rename(&path, path.with_extension("log.1"));
        let log = File::options().create(true).append(true).open(&path);
        let log = log.with_context(|| format!("cannot write {}", path.display()))?;
        let mut command = crate::process::daemon(&setup.containerd);
        command.arg("--config").arg(self.dir.join("config.toml")).args(["--log-level", "warn"]);
        // Each exec writes its command and variables to a temporary file, which must not reach a disk.
        let temporary = self.memory.join("tmp");
        make_private_dir(&temporary)?;
        command.env("TMPDIR", temporary);
        let mut folders = links.into_os_string();
        folders.extend([":".as_ref(), &*crate::process::search_path()]);
        command.env("PATH", folders).envs(GO_SETTINGS).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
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
