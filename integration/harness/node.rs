//! The machine that a test has to itself.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::agent::Agent;
use super::cgroups::MemoryCap;
use super::containerd::{Containerd, PodNetwork, Site};
use super::leftovers::leftovers;
use super::manifest::Manifest;
use super::paths;
use super::process::Process;
use super::strace;
use super::wait::let_pass;

#[derive(Default)]
pub struct Node {
    containerd: Option<Containerd>,
    /// In place of the podward under test.
    release: Option<PathBuf>,
}

impl Node {
    pub fn start_containerd(&mut self, network: PodNetwork) {
        self.containerd = Some(Containerd::start(network, &Site::of_node()));
    }

    pub fn containerd(&mut self) -> &mut Containerd {
        self.containerd.as_mut().expect("this node has no containerd")
    }

    /// Agents and commands that start from now on are this release's.
    pub fn install_release(&mut self, commit: &str) {
        self.release = Some(paths::release(commit));
    }

    /// Agents and commands that start from now on are the podward under test again.
    pub fn upgrade(&mut self) {
        self.release = None;
    }

    fn program(&self) -> PathBuf {
        self.release.clone().unwrap_or_else(paths::podward)
    }

    /// The command `podward ARGS`, aimed at the node's root dir, and at its containerd if it has one.
    pub fn podward_command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(self.program());
        command.current_dir(paths::SCRATCH).env("PODWARD_ROOT_DIR", paths::ROOT_DIR);
        if self.containerd.is_some() {
            command.args(["--container-runtime-endpoint", paths::CONTAINERD_ENDPOINT]);
        }
        command.args(args);
        command
    }

    pub fn podward(&self, args: &[&str]) -> Process {
        Process::spawn("podward", self.podward_command(args))
    }

    /// The stdout of a command that must succeed. Its words are split at spaces.
    #[track_caller]
    pub fn ask(&self, command: &str) -> String {
        self.podward(&command.split(' ').collect::<Vec<_>>()).finish().assert_code(0).stdout
    }

    /// The stderr of a command that must exit with 1.
    #[track_caller]
    pub fn refused(&self, command: &str) -> String {
        self.podward(&command.split(' ').collect::<Vec<_>>()).finish().assert_code(1).stderr
    }

    /// Starts `podward run` on a manifest.
    pub fn run(&self, manifest: Manifest) -> Process {
        self.podward(&["run", &manifest.save()])
    }

    /// Starts `podward agent` and waits until it serves.
    pub fn agent(&self) -> Agent {
        self.agent_with(json!({}))
    }

    /// The same, with more fields for its `KubeletConfiguration`.
    pub fn agent_with(&self, settings: Value) -> Agent {
        let agent = self.spawn_agent(settings);
        agent.wait_until_healthy();
        agent
    }

    /// An agent that waits only a second between restarts of a container.
    pub fn agent_with_short_back_off(&self) -> Agent {
        self.agent_with(json!({"crashLoopBackOff": {"maxContainerRestartPeriod": "1s"}}))
    }

    /// Starts `podward agent` without waiting for it.
    pub fn spawn_agent(&self, settings: Value) -> Agent {
        Agent::spawn(Command::new(self.program()), self.containerd.is_some(), settings, &[])
    }

    /// The same, with more flags.
    pub fn spawn_agent_with_flags(&self, flags: &[&str]) -> Agent {
        Agent::spawn(Command::new(self.program()), self.containerd.is_some(), json!({}), flags)
    }

    /// Starts an agent under the cap, without waiting for it.
    pub fn spawn_capped_agent(&self, cap: &MemoryCap, settings: Value) -> Agent {
        Agent::spawn(cap.command(&self.program()), self.containerd.is_some(), settings, &[])
    }

    /// Starts an agent that is killed as one of its threads is about to make one of these calls for the `nth` time.
    pub fn spawn_doomed_agent(&self, calls: &str, nth: usize) -> Agent {
        Agent::spawn(strace::doomed(&self.program(), calls, nth), self.containerd.is_some(), json!({}), &[])
    }

    /// No sandbox, container, task, shim, mount, pod cgroup, veth or address. Shims and interfaces end a moment after
    /// the call that removes them, hence the wait.
    #[track_caller]
    pub fn assert_nothing_left(&self) {
        self.assert_nothing_left_but(&[]);
    }

    /// Overlooks those kinds of [`leftovers`], or those single mounts.
    #[track_caller]
    pub fn assert_nothing_left_but(&self, kinds: &[&str]) {
        let is_of = |leftover: &str, kind: &str| {
            leftover.strip_prefix(kind).is_some_and(|rest| !rest.starts_with('/') || !kind.starts_with("mount /"))
        };
        let counts = |leftover: &String| !kinds.iter().any(|kind| is_of(leftover, kind));
        let deadline = Instant::now() + Duration::from_secs(20);
        while let found @ [_, ..] = &leftovers().into_iter().filter(counts).collect::<Vec<_>>()[..] {
            assert!(Instant::now() < deadline, "left behind: {found:#?}");
            let_pass(0.3);
        }
    }
}
