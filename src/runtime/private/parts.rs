//! Which shim and OCI runtime the private containerd offers under the light handler. All of this blocks.

use std::path::{Path, PathBuf};

use crate::config::CgroupDriver;
use crate::process::{command, find_program};
use crate::runtime::handler::Parts;

const SHIM: &str = "containerd-shim-runc-v2-rs";
/// Where the package puts the shim.
const OWN_FOLDER: &str = "/usr/lib/podward";
/// An older crun refuses the version of the OCI specification that containerd writes from 1.7 on.
const CRUN_FOR_ANY_CONTAINERD: [u32; 3] = [1, 14, 3];
/// The oldest that is tested.
const CRUN_FOR_CONTAINERD_1_6: [u32; 3] = [1, 8, 1];

/// Each light part's path, or why it is not used.
pub struct Offer {
    pub shim: Result<PathBuf, String>,
    pub crun: Result<PathBuf, String>,
}

impl Offer {
    pub fn find(containerd: &Path, driver: CgroupDriver) -> Self {
        if driver == CgroupDriver::Systemd {
            // The shim writes a new size past systemd, and crun puts a second cgroup below the container's.
            let unfit = || Err("it needs cgroupDriver: cgroupfs".to_owned());
            return Self { shim: unfit(), crun: unfit() };
        }
        let own = Some(Path::new(OWN_FOLDER).join(SHIM)).filter(|file| file.is_file());
        let shim = own.or_else(|| find_program(SHIM)).ok_or(format!("install {SHIM}, which podward's package has"));
        let shim = shim.and_then(|shim| version_of(&shim, "-v").map(|_| shim));
        let crun = find_program("crun").ok_or("install crun".to_owned()).and_then(|crun| {
            check_crun(&version_of(&crun, "--version")?, &version_of(containerd, "--version")?).map(|()| crun)
        });
        Self { shim, crun }
    }

    pub fn parts(self) -> Parts {
        Parts { shim: self.shim.ok(), runtime: self.crun.ok() }
    }
}

/// The first word of the output that is a version, such as `1.8.1`, `v2.1.9` or `1.6.20~ds1`.
fn version_of(program: &Path, flag: &str) -> Result<Vec<u32>, String> {
    let output = command(program).arg(flag).output().ok().filter(|output| output.status.success());
    let version = output.and_then(|output| version_in(&String::from_utf8_lossy(&output.stdout)));
    version.ok_or_else(|| format!("`{} {flag}` fails; install it again", program.display()))
}

fn version_in(text: &str) -> Option<Vec<u32>> {
    let numbers =
        |word: &str| word.trim_start_matches('v').split(['.', '-', '~', '+']).map_while(|it| it.parse().ok()).collect();
    text.split_whitespace().map(numbers).find(|numbers: &Vec<u32>| numbers.len() >= 2)
}

fn check_crun(crun: &[u32], containerd: &[u32]) -> Result<(), String> {
    let oldest = if containerd.starts_with(&[1, 6]) { CRUN_FOR_CONTAINERD_1_6 } else { CRUN_FOR_ANY_CONTAINERD };
    let [major, minor, patch] = oldest;
    if crun >= &oldest[..] {
        Ok(())
    } else {
        Err(format!("this containerd needs crun {major}.{minor}.{patch} or later"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crun_is_taken_only_if_it_reads_what_this_containerd_writes() {
        let fits = |crun: &str, containerd: &str| {
            let containerd = version_in(&format!("containerd github.com/containerd/containerd/v2 {containerd} 12ab"));
            check_crun(&version_in(&format!("crun version {crun}\nspec: 1.0.0")).unwrap(), &containerd.unwrap()).is_ok()
        };
        assert!(fits("1.8.1", "1.6.20~ds1") && fits("1.14.3", "1.7.24~ds1") && fits("1.27", "v2.1.9"));
        assert!(!fits("1.8.1", "v1.7.0") && !fits("1.14.1", "2.1.9+ds1") && !fits("0.17", "1.6.20"));
    }
}
