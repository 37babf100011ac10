//! The pod's phase for every pair of container states, under every restart policy.

use crate::harness::*;

/// `W` waits and has never run, `R` runs, a digit has exited with that code. Then the phases under each policy.
const TABLE: [(&str, [&str; 3]); 10] = [
    ("WW", ["Pending", "Pending", "Pending"]),
    ("WR", ["Pending", "Pending", "Pending"]),
    ("W1", ["Pending", "Pending", "Pending"]),
    ("W0", ["Pending", "Pending", "Pending"]),
    ("RR", ["Running", "Running", "Running"]),
    ("R1", ["Running", "Running", "Running"]),
    ("R0", ["Running", "Running", "Running"]),
    ("11", ["Failed", "Running", "Running"]),
    ("10", ["Failed", "Running", "Running"]),
    ("00", ["Succeeded", "Running", "Succeeded"]),
];
const POLICIES: [&str; 3] = ["Never", "Always", "OnFailure"];
const CONTAINERS: [&str; 2] = ["first", "second"];

#[test]
fn under_never() {
    check_column(0);
}

#[test]
fn under_always() {
    check_column(1);
}

#[test]
fn under_on_failure() {
    check_column(2);
}

fn check_column(column: usize) {
    let policy = POLICIES[column];
    on_node(|node| {
        let agent = node.agent();
        let cells = TABLE.map(|(pair, phases)| (agent.add(pod_of(pair, policy)), pair, phases[column]));
        for (pod, pair, phase) in &cells {
            pod.wait_until(&format!("{pair} and {phase}"), |status| {
                let mut containers = CONTAINERS.iter().zip(pair.chars());
                status.phase() == *phase
                    && containers.all(|(name, kind)| status.container(name).state() == settled_state(kind, policy))
            });
        }
        holds_for(1.0, "every phase stays", || cells.iter().all(|(pod, _, phase)| pod.status().phase() == *phase));
    });
}

fn pod_of(pair: &str, policy: &str) -> Manifest {
    let pod = manifest(&format!("cell-{}", pair.to_lowercase())).restart(policy);
    CONTAINERS.iter().zip(pair.chars()).fold(pod, |pod, (name, kind)| match kind {
        'W' => pod.app(never_starting(name)),
        'R' => pod.app(workload(name)),
        code => pod.app(workload(name).exits(code)),
    })
}

fn settled_state(kind: char, policy: &str) -> &'static str {
    match (kind, policy) {
        ('W', _) => "waiting ErrImageNeverPull",
        ('R', _) => "running",
        ('0', "Never" | "OnFailure") => "terminated Completed 0",
        ('1', "Never") => "terminated Error 1",
        _ => "waiting CrashLoopBackOff",
    }
}
