//! Pods come and go on shared volumes while the agent and the drivers are killed. `scripts/csi-crashes` runs it for long.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::*;

const AT_ONCE: usize = 10;
/// Two of `DISK`, and then one of `SHARE`.
const CLAIMS: [&str; 3] = ["a", "b", "c"];
/// Of each pod's file.
const LINES: usize = 2000;

/// It writes a file of its name to each volume. Then it ends, or waits to be deleted.
fn writer(name: &str, claims: &[&str], dice: &mut fastrand::Rng) -> Manifest {
    let then = if dice.bool() { "exit" } else { "trap exit TERM; sleep 1000 & wait" };
    let script = format!(
        "set -e; for to in {} inline; do seq {LINES} > /$to/{name}; done; : > /shared/{name}; {then}",
        claims.join(" ")
    );
    let app = shell("app", &script).mounting(&[claims, &["inline"]].concat());
    let app = if dice.bool() { app.mount(claims[0], "/part", json!({"subPath": "part"})) } else { app };
    claiming(name, claims, app).volume("inline", json!({"csi": {"driver": SHARE}})).restart("OnFailure").grace(2)
}

#[test]
fn no_mount_is_left_and_no_data_lost_when_the_agent_and_the_drivers_are_killed() {
    let (lives, seed) = (setting::<usize>("PODWARD_TEST_LIVES", 12), setting("PODWARD_SEED", 1));
    on_bare_node_for(Duration::from_secs(240 + 10 * lives as u64), |node| {
        node.start_containerd(PodNetwork::Ipv4);
        let (plane, mut dice) = (ControlPlane::start(), fastrand::Rng::with_seed(seed));
        let (kube, mut agent) = (&plane.kube, plane.join(json!({})));
        let both = json!({"attachRequired": false, "volumeLifecycleModes": ["Persistent", "Ephemeral"]});
        let mut drivers = [Driver::start(kube, DISK, json!({}), &[STAGE]), Driver::start(kube, SHARE, both, &[])];
        drivers.iter().for_each(|driver| driver.set("slow", ""));
        let driver_of = |claim: &str| usize::from(claim == "c");
        provide(kube, &CLAIMS.map(|claim| volume(drivers[driver_of(claim)].name, claim, json!({}))));

        let (mut written, mut living, mut kills) = (BTreeMap::new(), Vec::<String>::new(), [0; 2]);
        let (mut progress, mut last_kill) = (Instant::now(), Instant::now());
        while written.len() < lives || !living.is_empty() {
            // At times the volumes have no pod, so that they are unstaged and detached.
            let room = if living.len() < AT_ONCE / 2 && dice.u8(..3) > 0 { AT_ONCE - living.len() } else { 0 };
            let mut new = Vec::new();
            for _ in 0..room.min(lives - written.len()) {
                let (name, first) = (format!("pod-{}", written.len()), dice.usize(..CLAIMS.len()));
                let claims = &CLAIMS[first..dice.usize(first + 1..=CLAIMS.len())];
                new.push(writer(&name, claims, &mut dice).object());
                written.insert(name.clone(), claims);
                living.push(name);
            }
            if !new.is_empty() {
                kube.apply(&new);
            }
            attach_all(kube);
            let_pass(dice.f64() * 0.6);
            // Kills thin out while no pod gets through, or a busy machine would never finish one.
            if dice.u8(..3) > 0 && last_kill.elapsed() > progress.elapsed() / 2 {
                let victim = dice.usize(..2);
                if victim == 0 {
                    agent.respawn()
                } else {
                    drivers[dice.usize(..2)].process().respawn()
                }
                (kills[victim], last_kill) = (kills[victim] + 1, Instant::now());
            }
            let is_done = |name: &mut String| std::fs::exists(format!("{}/{name}", paths::SHARED)).unwrap();
            let done = living.extract_if(.., is_done).collect::<Vec<_>>().join(" ");
            if !done.is_empty() {
                kube.ask(&format!("delete pod {done} --wait=false --force={}", dice.u8(..4) == 0));
                progress = Instant::now();
            }
            assert!(progress.elapsed() < Duration::from_secs(180), "these pods never ran: {living:?}");
        }

        wait_until_all_is_down(kube);
        node.assert_nothing_left();
        drivers.iter().for_each(Driver::assert_no_violation);
        assert_eq!(paths::entries(format!("{}/pods", paths::ROOT_DIR)), [] as [std::path::PathBuf; 0]);
        let whole: String = (1..=LINES).map(|line| format!("{line}\n")).collect();
        for (name, claims) in &written {
            for claim in *claims {
                let file = format!("{}/{name}", drivers[driver_of(claim)].folder(claim));
                assert!(paths::read(&file) == whole, "{file} is not whole");
            }
        }
        let calls = ["Stage", "Publish", "Unpublish", "Unstage"].map(|verb| {
            (verb, drivers.iter().map(|it| it.calls(&format!("Node{verb}Volume"), "").len()).sum::<usize>())
        });
        println!("{lives} pods, {} kills of the agent and {} of a driver; calls: {calls:?}", kills[0], kills[1]);
    });
}
