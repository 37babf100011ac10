//! The ways to get from a release to the podward under test. Each begins with the release installed.

use nix::sys::signal::Signal;

use super::application::{Application, delete_everything, deployment, put_files, submit_again};
use crate::harness::*;

/// Where new agents are killed, one after another. Early steps come first, since what is done is not done again.
const DEATHS: [(&str, usize); 8] = [
    ("getdents64", 1),
    ("getdents64", 8),
    ("/^rename", 1),
    ("/^f(data)?sync$", 1),
    ("/^rename", 2),
    ("/^unlink", 1),
    ("/^f(data)?sync$", 3),
    ("/^rename", 4),
];

/// An agent that never gets to its call is killed once it serves.
fn upgrade_through_deaths(node: &mut Node) -> Agent {
    node.upgrade();
    let dies_at_its_call = |&&(calls, nth): &&(&str, usize)| {
        let mut agent = node.spawn_doomed_agent(calls, nth);
        wait_until("the agent dies or serves", || !agent.is_running() || agent.is_healthy());
        let has_died = !agent.is_running();
        agent.kill();
        let end = agent.finish();
        assert_eq!(end.code, None, "the agent ended by itself: {}", end.stderr);
        has_died
    };
    assert!(DEATHS.iter().filter(dies_at_its_call).count() >= 2, "no agent was killed while it opened the root dir");
    node.agent()
}

/// The release ends as its package ends it.
fn stop(agent: &mut Agent) {
    agent.signal(Signal::SIGTERM);
    agent.finish().assert_code(0);
}

fn assert_no_problems(node: &Node) {
    assert_eq!(node.podward(&["get"]).finish().assert_code(0).stderr, "");
}

pub fn nothing_restarts_until_a_later_reboot(node: &mut Node) {
    let mut release = node.agent();
    let application = Application::start(node, &release);
    stop(&mut release);
    let mut agent = upgrade_through_deaths(node);
    application.assert_untouched_but(node, &[]);
    assert_no_problems(node);

    submit_again(node, &agent, "1");
    application.assert_untouched_but(node, &[]);
    agent.restart();
    submit_again(node, &agent, "1");
    application.assert_untouched_but(node, &[]);

    node.cut_power(&mut agent);
    node.containerd().restart();
    agent.restart();
    application.assert_rebooted(node);
    submit_again(node, &agent, "1");
    application.assert_rebooted(node);
    delete_everything(node, &agent);
}

pub fn a_reboot_can_be_the_upgrade(node: &mut Node) {
    let mut release = node.agent();
    let application = Application::start(node, &release);
    node.cut_power(&mut release);
    // containerd comes last, since a start that a kill cuts off may be made twice.
    let agent = upgrade_through_deaths(node);
    node.containerd().restart();
    application.assert_rebooted(node);
    assert_no_problems(node);

    submit_again(node, &agent, "1");
    application.assert_rebooted(node);
    delete_everything(node, &agent);
}

pub fn only_what_was_really_edited_is_replaced(node: &mut Node) {
    let assert_rolled = |name: &str, version: &str| {
        let pod = Pod::named(name);
        assert!(pod.wait_for_nth(2, "app start") < pod.wait_for("app signal"), "{name} had a gap");
        pod.wait_until_ready();
        assert_eq!(pod.inside("app", "echo $VERSION"), version);
    };
    let mut release = node.agent();
    let application = Application::start(node, &release);
    release.kill();
    // The finished Job shares the Deployment's file.
    put_files(&release, "2");
    node.upgrade();
    let _agent = node.agent();
    let [first, second] = pods_of("web");
    [&first, &second].iter().for_each(|pod| assert_rolled(&pod.name, "2"));
    application.assert_untouched_but(node, &["web-0", "web-1"]);

    // This is the first that the new podward sees of the applied Deployment's text.
    assert_eq!(node.apply(&[deployment("api", 1, "3")]), "deployment/api configured\n");
    assert_rolled("api-0", "3");
    application.assert_untouched_but(node, &["web-0", "web-1", "api-0"]);
    [first, second].iter().for_each(|pod| pod.assert_count("app signal", 1));
}
