//! Which shim and OCI runtime the private containerd offers under the light handler. All of this blocks.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::json;

use crate::config::CgroupDriver;
use crate::host::{make_private_dir, remove_tree};
use crate::process::{command, find_program};
use crate::runtime::handler::{LIGHT_HANDLER, SPARE_TYPE, ignores_runtime_path, version_in};

const SHIM: &str = "containerd-shim-runc-v2-rs";
/// What `packaging/shim.patch` makes it print. Without that, it tells of no exit once containerd has restarted.
const SHIM_REVISION: &str = "Revision: podward.";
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
    containerd: Vec<u32>,
    driver: CgroupDriver,
}

impl Offer {
    pub fn find(containerd: &Path, driver: CgroupDriver) -> Self {
        let version = version_of(containerd);
        let fits = version.clone().and_then(|version| match driver {
            CgroupDriver::Cgroupfs => Ok(version),
            // There crun puts a second cgroup below the container's, which is untested.
            CgroupDriver::Systemd => Err("it needs cgroupDriver: cgroupfs".to_owned()),
        });
        let (shim, crun) = (fits.clone().and_then(|_| find_shim()), fits.and_then(|version| find_crun(&version)));
        Self { shim, crun, containerd: version.unwrap_or_default(), driver }
    }

    /// The handler's table in containerd's config. It is there even without its parts, since containerd needs it for
    /// each sandbox that has it. `links` is a folder in containerd's `PATH`.
    pub fn configure(self, volatile: &Path, links: &Path) -> anyhow::Result<String> {
        let (shim, crun, mut runtime_type) = (self.shim.ok(), self.crun.ok(), "io.containerd.runc.v2");
        remove_tree(links)?;
        if let Some(shim) = shim.as_ref().filter(|_| ignores_runtime_path(&self.containerd)) {
            make_private_dir(links)?;
            let link = links.join("containerd-shim-runc-v1");
            symlink(shim, &link).with_context(|| format!("cannot create {}", link.display()))?;
            runtime_type = SPARE_TYPE;
        }
        Ok(format!(
            r#"[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.{LIGHT_HANDLER}]
runtime_type = "{runtime_type}"
runtime_path = {shim}
options = {{ BinaryName = {crun}, Root = {root}, SystemdCgroup = {systemd} }}
"#,
            root = json!(volatile.join(if crun.is_some() { "crun" } else { "runc" })),
            shim = json!(shim.unwrap_or_default().to_string_lossy()),
            crun = json!(crun.unwrap_or_default().to_string_lossy()),
            systemd = self.driver == CgroupDriver::Systemd,
        ))
    }
}

fn find_shim() -> Result<PathBuf, String> {
    const FIX: &str = "install podward's package, or build it with scripts/light-shim";
    let own = Some(Path::new(OWN_FOLDER).join(SHIM)).filter(|file| file.is_file());
    let shim = own.or_else(|| find_program(SHIM)).ok_or(format!("{SHIM} is not in PATH; {FIX}"))?;
    match output_of(&shim, "-v")?.contains(SHIM_REVISION) {
        true => Ok(shim),
        false => Err(format!("{} lacks podward's patch, and would lose events; {FIX}", shim.display())),
    }
}

fn find_crun(containerd: &[u32]) -> Result<PathBuf, String> {
    let crun = find_program("crun").ok_or("install crun")?;
    check_crun(&version_of(&crun)?, containerd).map(|()| crun)
}

fn output_of(program: &Path, flag: &str) -> Result<String, String> {
    let output = command(program).arg(flag).output().ok().filter(|output| output.status.success());
    let output = output.ok_or_else(|| format!("`{} {flag}` fails; install it again", program.display()))?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn version_of(program: &Path) -> Result<Vec<u32>, String> {
    version_in(&output_of(program, "--version")?).ok_or_else(|| format!("{} tells no version", program.display()))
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
