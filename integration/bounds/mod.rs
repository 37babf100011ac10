//! What a container, a manifest or a client can cost an agent that has 128 MiB. docs/limits.md states the bounds.

mod clients;
mod containers;
mod manifests;
mod references;
mod text;

use serde_json::json;

use crate::harness::*;

const CAP_MIB: u64 = 128;

struct Trial<'a> {
    node: &'a mut Node,
    agent: Agent,
    cap: MemoryCap,
    bystander: Pod,
}

/// Runs the test beside a bystander, which must not notice, and under an agent that must live.
fn trial(test: impl FnOnce(&mut Trial)) {
    on_node(|node| {
        let cap = MemoryCap::of_mib(CAP_MIB);
        let agent = node.spawn_capped_agent(&cap, json!({"crashLoopBackOff": {"maxContainerRestartPeriod": "1s"}}));
        agent.wait_until_healthy();
        let app = workload("app").listening().readiness(http("ready"));
        let bystander = agent.start(manifest("bystander").app(app));
        let mut trial = Trial { node, agent, cap, bystander };
        test(&mut trial);
        trial.assert_unharmed();
    });
}

impl Trial<'_> {
    /// Nothing starts the agent again, so one that runs is the same process.
    #[track_caller]
    fn assert_unharmed(&mut self) {
        assert!(self.agent.is_running(), "the agent has died");
        let Self { agent, bystander, .. } = self;
        bystander.wait_for_more(2, "app http ready");
        let restarts = bystander.count("app exit") as u64;
        assert_eq!(bystander.container("app").restarts(), restarts);
        bystander.exit("app", 1);
        bystander.wait_for_restart("app", restarts + 1);
        bystander.wait_until_ready();
        bystander.assert_never("app signal");
        assert!(agent.is_running(), "the agent has died");
        println!("the agent's peak: {} MiB", agent.peak_memory_kib() >> 10);
    }

    /// What has been stored must not kill the next agent either.
    #[track_caller]
    fn restart_agent(&mut self) {
        self.assert_unharmed();
        self.agent.restart();
    }

    /// Runs a command under the agent's cap.
    fn capped(&self, args: &[&str]) -> Output {
        let mut command = self.cap.command(&paths::podward());
        command.args(args).env("PODWARD_ROOT_DIR", paths::ROOT_DIR);
        Process::spawn("podward", command).finish()
    }
}

#[test]
fn the_cap_kills_a_process_that_passes_it() {
    on_bare_node(|_| {
        let cap = MemoryCap::of_mib(CAP_MIB);
        let code_with = |mib: u64| {
            let mut dd = cap.command(&paths::program("dd"));
            dd.args(["if=/dev/zero", "of=/dev/null", "count=1", &format!("bs={mib}M")]);
            Process::spawn("dd", dd).finish().code
        };
        assert_eq!([CAP_MIB / 2, CAP_MIB + 8].map(code_with), [Some(0), None]);
    });
}
