//! Ending a shim that containerd has forgotten.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::{SIGKILL, kill};
use nix::unistd::Pid;

use crate::pod::Id;

/// A shim that is leaving by itself is gone well within this.
const TIME_TO_LEAVE: Duration = Duration::from_millis(300);

/// For a sandbox of ours that has been removed. If it had died or was half made, containerd leaves its shim running.
pub fn end_idle_shim(sandbox: &Id) {
    let is_its_shim = |process: &Path| {
        let command = fs::read_to_string(process.join("cmdline")).unwrap_or_default();
        let words: Vec<&str> = command.split('\0').collect();
        words[0].contains("containerd-shim")
            && words.windows(2).any(|pair| pair == ["-id", &*sandbox.0])
            && fs::metadata(process).is_ok_and(|process| process.uid() == 0)
    };
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.path());
    for shim in processes.filter(|process| is_its_shim(process)) {
        std::thread::sleep(TIME_TO_LEAVE);
        if let Some(pid) = shim.file_name().and_then(|name| name.to_str()?.parse().ok()).filter(|_| is_its_shim(&shim))
        {
            let _ = kill(Pid::from_raw(pid), SIGKILL);
        }
    }
}
