//! Which shim and OCI runtime the private containerd offers under the light handler. All of this blocks.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::json;

use crate::config::CgroupDriver;
use crate::host::{make_private_dir, remove_tree};
use crate::process::{command, find_program};
use crate::runtime::light_parts::{LIGHT_HANDLER, RUNC_V1_TYPE, ignores_runtime_path, version_in};

const SHIM: &str = "containerd-shim-runc-v2-rs";
/// What `packaging/shim.patch` makes it print. Without that, it tells of no exit once containerd has restarted.
const SHIM_REVISION: &str = "Revision: podward.";
/// Where the package puts both.
const OWN_FOLDER: &str = "/usr/lib/podward/bin";
/// The oldest that is tested. Debian 12's 1.8 gives an exec no session, so what a probe leaves behind cannot be found.
const OLDEST_CRUN: [u32; 2] = [1, 21];

/// Each light part's path, or why it is not used.
pub struct InstalledParts {
    pub shim: Result<PathBuf, String>,
    pub crun: Result<PathBuf, String>,
    containerd: Vec<u32>,
    driver: CgroupDriver,
}

impl InstalledParts {
    pub fn find(containerd: &Path, driver: CgroupDriver) -> Self {
        let version = version_of(containerd);
        let fits = match driver {
            CgroupDriver::Cgroupfs => version.clone().map(drop),
            // There crun puts a second cgroup below the container's, which is untested.
            CgroupDriver::Systemd => Err("it needs cgroupDriver: cgroupfs".to_owned()),
        };
        let (shim, crun) = (fits.clone().and_then(|()| find_shim()), fits.and_then(|()| find_crun()));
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
            runtime_type = RUNC_V1_TYPE;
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

fn find(name: &str) -> Option<PathBuf> {
    Some(Path::new(OWN_FOLDER).join(name)).filter(|file| file.is_file()).or_else(|| find_program(name))
}

fn find_shim() -> Result<PathBuf, String> {
    const FIX: &str = "install podward's package, or build it with scripts/light-shim";
    let shim = find(SHIM).ok_or(format!("{SHIM} is not in PATH; {FIX}"))?;
    match output_of(&shim, "-v")?.contains(SHIM_REVISION) {
        true => Ok(shim),
        false => Err(format!("{} lacks podward's patch, and would lose events; {FIX}", shim.display())),
    }
}

fn find_crun() -> Result<PathBuf, String> {
    let [major, minor] = OLDEST_CRUN;
    let fix = format!("install crun {major}.{minor} or later");
    let crun = find("crun").ok_or(&fix)?;
    let banner = output_of(&crun, "--version")?;
    if version_in(&banner).is_none_or(|version| version[..] < OLDEST_CRUN[..]) {
        return Err(format!("{} is too old; {fix}", crun.display()));
    }
    // On cgroup v2 only eBPF keeps a container from the machine's devices, and conda-forge's build has none.
    let is_unified = Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
    let mut needed = ["+SECCOMP", "+CAP"].into_iter().chain(is_unified.then_some("+EBPF"));
    match needed.find(|feature| !banner.contains(feature)) {
        Some(feature) => Err(format!("{} was built without {feature}; install podward's package", crun.display())),
        None => Ok(crun),
    }
}

fn output_of(program: &Path, flag: &str) -> Result<String, String> {
    let output = command(program).arg(flag).output().ok().filter(|output| output.status.success());
    let output = output.ok_or_else(|| format!("`{} {flag}` fails; install it again", program.display()))?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn version_of(program: &Path) -> Result<Vec<u32>, String> {
    version_in(&output_of(program, "--version")?).ok_or_else(|| format!("{} tells no version", program.display()))
}
