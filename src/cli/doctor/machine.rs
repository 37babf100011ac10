//! What pods need of the machine, whichever containerd runs them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Finding::{self, Fault, Fine, Warning};
use crate::config::Config;
use crate::host::{Host, Layout, remove_tree};

/// A folder on the file system that `wanted` is on, or would be on. It is removed when dropped.
pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn near(wanted: &Path) -> Result<Self> {
        let near = wanted.ancestors().find(|folder| folder.symlink_metadata().is_ok()).unwrap_or(wanted);
        let scratch = Self(near.join(format!(".podward-doctor-{:x}", fastrand::u32(..))));
        // Not `create_dir_all`, which takes a dangling link for a folder that is there.
        (std::fs::create_dir(&scratch.0).and_then(|()| std::fs::write(scratch.0.join(".test"), "test")))
            .with_context(|| format!("cannot write in {}", near.display()))?;
        Ok(scratch)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = remove_tree(&self.0);
    }
}

pub fn folders(config: &Config, layout: &Layout) -> Finding {
    let (root, logs) = (layout.root(), &config.logs.dir);
    let check = || {
        layout.check_root()?;
        let fix = |setting| move |error| anyhow::anyhow!("{error:#}; repair or free that disk, or change {setting}");
        Scratch::near(root).map_err(fix("--root-dir"))?;
        Scratch::near(logs).map_err(fix("podLogsDir")).map(drop)
    };
    match check() {
        Ok(()) => Fine(format!("{} and {} can be written", root.display(), logs.display())),
        Err(error) => Fault(error.to_string()),
    }
}

pub fn address(config: &Config, layout: &Layout) -> Finding {
    match Host::new(layout.clone(), config.clone()).map(|host| host.ip()) {
        Ok(ip) if ip.is_loopback() => {
            Warning(format!("none but {ip}, so pods reach only this machine and each other; connect it to a network"))
        }
        Ok(ip) => Fine(ip.to_string()),
        Err(error) => Fault(format!("{error:#}")),
    }
}

/// Pods run without them, so this is no fault.
pub async fn services() -> Finding {
    match crate::network::try_out() {
        Ok(()) if let Some(why) = crate::network::closed_input().await => {
            Warning(format!("{why}. Until then pods may not reach the name server of Services"))
        }
        Ok(()) => Fine("nftables takes their rules".into()),
        Err(error) => Warning(format!("{error:#}. Until then pods run, but Services and their names do not work")),
    }
}
