//! The programs through which the kernel's tables are changed.

use std::io::ErrorKind;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::process::{command, search_path};

/// Each with its Debian package.
const NEEDED: [(&str, &str); 3] = [("nft", "nftables"), ("ip", "iproute2"), ("conntrack", "conntrack")];
const TIMEOUT: Duration = Duration::from_secs(20);

pub fn is_installed(program: &str) -> bool {
    std::env::split_paths(&search_path()).any(|folder| folder.join(program).is_file())
}

/// What Services need and this machine does not have, with the fix. Blocks.
pub fn lacks() -> Option<String> {
    let (programs, packages): (Vec<_>, Vec<_>) = NEEDED.into_iter().filter(|(it, _)| !is_installed(it)).unzip();
    let (programs, packages) = (programs.join(" and "), packages.join(" "));
    (!programs.is_empty())
        .then(|| format!("{programs} is not installed; on Debian or Ubuntu run `apt-get install {packages}`"))
}

/// Runs transactions. Starting `nft` takes longer than a small one, so the next can wait for its input.
#[derive(Default)]
pub struct Nft(Option<Child>);

impl Nft {
    fn spawn() -> Result<Child> {
        spawn("nft", &["-f", "-"])
    }

    pub fn stand_by(&mut self) {
        self.0 = self.0.take().or_else(|| Self::spawn().ok());
    }

    pub async fn run(&mut self, script: &str) -> Result<()> {
        self.0.take_if(|child| !matches!(child.try_wait(), Ok(None)));
        finish("nft", self.0.take().map_or_else(Self::spawn, Ok)?, script).await.map(drop)
    }
}

/// Returns what it prints.
pub async fn run(program: &str, args: &[&str], input: &str) -> Result<String> {
    finish(program, spawn(program, args)?, input).await
}

fn spawn(program: &str, args: &[&str]) -> Result<Child> {
    let mut command = Command::from(command(program));
    command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    match command.spawn() {
        Err(error)
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied)
                && let Some(lack) = lacks() =>
        {
            bail!(lack)
        }
        spawned => spawned.with_context(|| format!("cannot run {program}")),
    }
}

async fn finish(program: &str, mut child: Child, input: &str) -> Result<String> {
    let stdin = child.stdin.take();
    // One that does not read says why in its output.
    let write = async { Some(stdin?.write_all(input.as_bytes()).await) };
    let both = tokio::time::timeout(TIMEOUT, async { tokio::join!(write, child.wait_with_output()).1 });
    let output = both.await.with_context(|| format!("{program} does not end"))??;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} fails: {}", errors.lines().take(2).collect::<Vec<_>>().join(" in: "));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
