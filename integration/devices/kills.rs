//! Pods come and go while the agent and the plugin are killed. `scripts/device-kills` runs this for long.

use std::time::Duration;

use fastrand::Rng;
use serde_json::json;

use crate::harness::*;

const DEVICES: usize = 4;
/// More than can run, so that a device is wanted the moment that it is free.
const OPEN_PODS: usize = 5;
const MAX_KILLS_WITHOUT_PROGRESS: usize = 30;

/// Each run locks its devices for as long as it lives, and notes what it found. It is slow to stop.
fn holder(name: &str, random: &mut Rng) -> Manifest {
    let count = random.usize(1..=2);
    let (restart, end) =
        [("Never", "sleep 0.3"), ("Always", "sleep 0.5; exit 1"), ("Always", "sleep 1000 & wait")][random.usize(..3)];
    let script = format!(
        r#"trap 'sleep 0.3; exit' TERM; fd=3; found=free
        for id in $(echo $GPU | tr , ' '); do
          eval "exec $fd<> /shared/lock.$id; /workload lock <&$fd" || found=doubled; fd=$((fd + 1))
        done
        echo {name} {count} $GPU $found >> /shared/runs; {end}"#
    );
    let app = shell("app", &script).with(json!({"resources": {"limits": {"example.com/gpu": count}}}));
    manifest(name).restart(restart).grace(2).app(app)
}

fn runs() -> Vec<Vec<String>> {
    let text = paths::read(format!("{}/runs", paths::SHARED));
    text.lines().map(|line| line.split(' ').map(str::to_owned).collect()).collect()
}

#[test]
fn no_device_is_doubled_or_lost() {
    let (total, seed) = (setting::<usize>("PODWARD_TEST_PODS", 16), setting::<usize>("PODWARD_SEED", 1));
    on_bare_node_for(Duration::from_secs(240 + 6 * total as u64), |node| {
        node.start_containerd(PodNetwork::Ipv4);
        let (mut agent, mut random, began) = (node.agent_with_short_back_off(), Rng::with_seed(seed as u64), now());
        let mut plugin = DevicePlugin::start("gpu", DEVICES, "slow pre-start");
        let (mut added, mut open, mut kills, mut since_progress) = (0, Vec::<Pod>::new(), [0, 0], 0);
        while added < total || !open.is_empty() {
            for _ in 0..random.usize(1..8) {
                let runs = runs();
                for pod in open.extract_if(.., |pod| runs.iter().any(|run| run[0] == pod.name) && random.u8(..4) == 0) {
                    since_progress = 0;
                    pod.delete();
                }
                while open.len() < OPEN_PODS && added < total {
                    open.push(agent.add(holder(&format!("pod-{added}"), &mut random)));
                    added += 1;
                }
                // On a slow machine the agent must live longer to get anything done.
                let_pass(random.f64() * 0.25 * (1 + since_progress / 3) as f64);
            }
            let hits = [[true, false], [false, true], [true, true]][random.usize(..3)];
            let mut victims: Vec<_> =
                [&mut *agent, &mut plugin.process].into_iter().zip(hits).filter(|it| it.1).collect();
            victims.iter_mut().for_each(|(process, _)| process.kill());
            let_pass(if random.u8(..6) == 0 { random.f64() * 1.5 } else { 0.0 });
            victims.iter_mut().for_each(|(process, _)| process.respawn());
            kills = [0, 1].map(|index| kills[index] + usize::from(hits[index]));
            since_progress += 1;
            assert!(since_progress < MAX_KILLS_WITHOUT_PROGRESS, "no pod runs any more");
        }
        wait_until("the last pod goes", || listed_pods().is_some_and(|pods| pods.is_empty()));

        let runs = runs();
        for run in &runs {
            assert!(run.len() == 4 && run[3] == "free" && run[2].split(',').count().to_string() == run[1], "{run:?}");
            assert!(runs.iter().all(|other| other[0] != run[0] || other == run), "the devices of {run:?} have changed");
        }
        let all = agent.start(manifest("all").app(with_gpus("all", "app", DEVICES)));
        assert_eq!(devices_seen("all", "app", 1), "gpu0,gpu1,gpu2,gpu3 plugin");
        all.delete_and_wait();
        node.assert_nothing_left();
        let (runs, seconds, [of_agent, of_plugin]) = (runs.len(), now() - began, kills);
        println!(
            "{total} pods ran {runs} times in {seconds:.0} s, under {of_agent} kills of the agent and {of_plugin} of the \
             plugin, and no device was doubled or lost"
        );
    });
}
