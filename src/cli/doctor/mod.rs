//! `podward doctor`: whether this machine can run pods, and the fix for whatever is in the way. It changes nothing
//! that lasts.

mod machine;
mod parts;
mod trial;

use std::io::{Write, stdout};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

use super::{Globals, StopSignals};
use crate::config::{CgroupDriver, Config};
use crate::host::{Layout, require_root};
use crate::runtime::{Choice, Connection, Facts, Private, Runtime, first_answer, kubelet_using, version_in};
use crate::server::protocol::{Get, Scope};
use crate::text::{Colour, Palette, printable, width_of, wrap};

const OLDEST_CONTAINERD: [u32; 2] = [1, 6];

/// Each text names what was found, and for the last two also the fix.
enum Finding {
    Fine(String),
    Warning(String),
    Fault(String),
}

use Finding::{Fault, Fine, Warning};

pub async fn run(globals: &Globals) -> Result<ExitCode> {
    let config = globals.config()?;
    let layout = Layout::at(&globals.root_dir().canonicalize().or_else(|_| std::path::absolute(globals.root_dir()))?);
    let mut findings =
        vec![("privileges", require_root().map_or_else(|error| Fault(error.to_string()), |()| Fine("root".into())))];
    if nix::unistd::geteuid().is_root() {
        findings.push(("agent", agent(globals)));
        findings.push(("folders", machine::folders(&config, &layout)));
        findings.push(("address", machine::address(&config, &layout)));
        if config.has_local_services() {
            findings.push(("services", machine::services().await));
        }
        runtime(&config, &layout, &mut findings).await?;
    }
    let (palette, width) = (Palette::of(&stdout()), width_of(&stdout()));
    for (subject, finding) in &findings {
        let (colour, word, text) = match finding {
            Fine(text) => (Colour::Green, "ok  ", text),
            Warning(text) => (Colour::Yellow, "warn", text),
            Fault(text) => (Colour::Red, "FAIL", text),
        };
        let text = wrap(&printable(text), width.saturating_sub(19)).join(&format!("\n{:19}", ""));
        writeln!(stdout(), "{}  {subject:13}{text}", palette.paint(colour, word))?;
    }
    Ok(if findings.iter().any(|(_, finding)| matches!(finding, Fault(_))) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn agent(globals: &Globals) -> Finding {
    let request = Get { scope: Scope { namespace: None, name: None }, watch: false };
    match globals.ask(&request).and_then(|mut client| client.one()) {
        Ok(snapshot) if snapshot.problems.is_empty() => Fine(format!("answers; pods: {}", snapshot.pods.len())),
        Ok(_) => Warning("answers, but has refused files or other problems; `podward get` lists them".into()),
        Err(error) => Warning(format!("{error}. `podward run` needs none")),
    }
}

type Findings = Vec<(&'static str, Finding)>;

async fn runtime(config: &Config, layout: &Layout, findings: &mut Findings) -> Result<()> {
    let mut fail = |why| {
        findings.push(("socket", Fault(why)));
        Ok(())
    };
    let (choice, because) = match Choice::make(config, layout).await {
        Ok(made) => made,
        Err(error) => return fail(error.to_string()),
    };
    let runtime = Runtime::new(&choice.socket(layout), config.request_timeout);
    let (socket, is_private) = (runtime.socket().display(), choice == Choice::Private);
    match first_answer(&runtime).await {
        Ok(facts) => {
            findings.extend([
                ("socket", Fine(format!("{socket}{}", if is_private { " (private)" } else { "" }))),
                ("version", version(&facts)),
                ("CRI", Fine("answers".into())),
                ("cgroups", cgroups(config, facts.cgroup_driver)),
                ("pause image", pause_image(&runtime, &facts).await),
                ("kubelet", kubelet(&runtime).await),
            ]);
            findings.extend(
                match is_private.then(|| Private::installed_parts(layout, facts.cgroup_driver)).flatten() {
                    Some(installed) => parts::of_private(config, installed, Some(parts::in_use(&facts))),
                    None => parts::of_other(config, &facts),
                },
            );
            findings.extend(trial::on(config, &runtime, &facts, None, &mut StopSignals::listen()?).await);
        }
        // A private one that is not running will be started. One that listens must answer.
        Err(failure) if !is_private || UnixStream::connect(runtime.socket()).is_ok() => {
            return fail(runtime.explain(&failure));
        }
        Err(_) => {
            let programs = Connection::private_lacks(layout)
                .map_or_else(|| Fine("containerd, runc, iptables and the CNI plugins are installed".into()), Fault);
            let driver = config.cgroup_driver.unwrap_or(CgroupDriver::Cgroupfs);
            findings.extend([
                ("socket", Fine(format!("a private containerd will be started at {socket}, since {because}"))),
                ("programs", programs),
                ("cgroups", cgroups(config, driver)),
            ]);
            findings.extend(
                Private::installed_parts(layout, driver).into_iter().flat_map(|it| parts::of_private(config, it, None)),
            );
            if !findings.iter().any(|(_, finding)| matches!(finding, Fault(_))) {
                findings.extend(trial::on_private(config, layout, &mut StopSignals::listen()?).await);
            }
        }
    }
    findings.extend(Private::network_fault(layout).filter(|_| is_private).map(|clash| ("subnet", Warning(clash))));
    Ok(())
}

fn version(facts: &Facts) -> Finding {
    match version_in(&facts.version) {
        _ if !facts.version.starts_with("containerd") => {
            Fault(format!("{} is not containerd, whose own API podward needs; use containerd", facts.version))
        }
        Some(version) if version[..] < OLDEST_CONTAINERD[..] => {
            Fault(format!("{} is too old; install 1.6 or later", facts.version))
        }
        _ => Fine(format!("{}, podward {}", facts.version, env!("CARGO_PKG_VERSION"))),
    }
}

fn cgroups(config: &Config, driver: CgroupDriver) -> Finding {
    let controllers = std::fs::read_to_string("/sys/fs/cgroup/cgroup.controllers");
    let has = |name: &str| {
        controllers.as_ref().map_or(Path::new("/sys/fs/cgroup").join(name).exists(), |all| {
            all.split_whitespace().any(|found| found == name)
        })
    };
    let found = format!("v{}, with the {driver} driver", if controllers.is_ok() { 2 } else { 1 });
    match ["cpu", "memory"].into_iter().find(|name| !has(name)) {
        _ if driver == CgroupDriver::Systemd && !Path::new("/run/systemd/system").exists() => {
            Fault(format!("{found}, but systemd is not running; set SystemdCgroup = false in containerd's config.toml"))
        }
        Some(name) => Fault(format!(
            "{found}, but without the {name} controller; add cgroup_enable={name} to the kernel's command line"
        )),
        None if config.cgroup_driver.is_some_and(|configured| configured != driver) => {
            Warning(format!("{found}, which overrules cgroupDriver; correct the config file"))
        }
        None => Fine(found),
    }
}

async fn pause_image(runtime: &Runtime, facts: &Facts) -> Finding {
    const FIX: &str = "containerd pulls it for the first pod; with no registry, load it with `podward image import`";
    match runtime.pause_image(facts).await {
        Ok((name, true)) => Fine(format!("{name} is present")),
        Ok((name, false)) => Warning(format!("{name} is not on this machine; {FIX}")),
        Err(failure) => Fault(runtime.explain(&failure)),
    }
}

async fn kubelet(runtime: &Runtime) -> Finding {
    let pods = runtime.inventory("").await.map(|inventory| inventory.kubelet_pod_names()).unwrap_or_default();
    match kubelet_using(runtime.socket()) {
        Some(conflict) => Fault(conflict),
        None if pods.is_empty() => Fine("none uses this containerd".into()),
        None => Warning(format!(
            "none is running, but one left pods behind ({}); as a Node podward takes them over, and alone it leaves them",
            pods.join(", ")
        )),
    }
}
