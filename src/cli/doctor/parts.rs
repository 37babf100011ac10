//! Which shim and OCI runtime new pods get, and what the light ones would save.

use std::path::PathBuf;

use super::Finding::{self, Fine, Warning};
use super::Findings;
use crate::config::{CgroupDriver, Config, RuntimeParts};
use crate::runtime::{Facts, InstalledParts, Parts};

struct Part {
    subject: &'static str,
    usual: &'static str,
    /// From the table in docs/performance.md.
    gain: &'static str,
}

const SHIM: Part =
    Part { subject: "shim", usual: "containerd's own", gain: "the light one would save about 4 MiB for each pod" };
const RUNTIME: Part = Part {
    subject: "OCI runtime",
    usual: "runc",
    gain: "crun would start pods sooner and cut the CPU of an exec probe",
};

impl Part {
    /// `otherwise` tells how to get the light one, and whether that is worth a warning.
    fn finding(
        &self,
        config: &Config,
        light: Option<&PathBuf>,
        otherwise: (fn(String) -> Finding, &str),
    ) -> (&'static str, Finding) {
        let (Self { subject, usual, gain }, (level, fix)) = (self, otherwise);
        let finding = match light {
            _ if config.runtime_parts == RuntimeParts::Usual => Fine(format!("{usual}, as runtimeParts says; {gain}")),
            Some(path) => Fine(path.display().to_string()),
            None => level(format!("{usual}; {gain}: {fix}")),
        };
        (subject, finding)
    }
}

/// If one of the two has been removed, new pods get neither.
pub fn in_use(facts: &Facts) -> Parts {
    facts.light_parts.clone().filter(Parts::exist).unwrap_or_default()
}

/// `running` is what the private containerd has now, if it runs.
pub fn of_private(config: &Config, installed: InstalledParts, running: Option<Parts>) -> Findings {
    let finding = |part: Part, offered: Result<PathBuf, String>, in_use: Option<Option<PathBuf>>| {
        let fix = offered.as_ref().err().map_or("it is used from the private containerd's next start", String::as_str);
        part.finding(config, in_use.unwrap_or(offered.clone().ok()).as_ref(), (Warning, fix))
    };
    let (shim, runtime) = running.map(|parts| (parts.shim, parts.runtime)).unzip();
    vec![finding(SHIM, installed.shim, shim), finding(RUNTIME, installed.crun, runtime)]
}

/// The default handler of a containerd that is not podward's is its owner's choice.
pub fn of_other(config: &Config, facts: &Facts) -> Findings {
    let Parts { shim, runtime } = in_use(facts);
    let fix = match facts.cgroup_driver {
        CgroupDriver::Cgroupfs => "see \"On another containerd\" in docs/light-parts.md",
        CgroupDriver::Systemd => "but it needs the cgroupfs driver",
    };
    let otherwise = (Fine as fn(_) -> _, fix);
    let runtime_part = Part { usual: "containerd's default", ..RUNTIME };
    vec![SHIM.finding(config, shim.as_ref(), otherwise), runtime_part.finding(config, runtime.as_ref(), otherwise)]
}
