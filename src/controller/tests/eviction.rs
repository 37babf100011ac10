//! Thresholds, ranking, admission under pressure, preemption, limits on disk use, and the return of a local pod.

use super::*;
use crate::controller::eviction::{Amount, Look, Policy, Pressure, Reading, Signal, StorageUse, Stored, Threshold};

const MIB: u64 = 1 << 20;

fn hard(signal: Signal, mib: u64) -> Threshold {
    Threshold { signal, least: Amount::Count(mib * MIB), grace: None, min_reclaim: Amount::Count(0) }
}

fn policy(thresholds: &[Threshold]) -> Policy {
    let (transition_period, max_pod_grace) = (seconds(60), Some(seconds(20)));
    Policy { thresholds: thresholds.into(), transition_period, max_pod_grace, enforces_storage_limits: true }
}

fn requesting(resources: &str) -> String {
    format!("v1, resources: {{requests: {{{resources}}}}}")
}

/// The Deployment `w` and these Pods, with eviction on and no pressure.
fn node(thresholds: &[Threshold], pods: &[(&str, &str)]) -> World {
    let mut world = World::new("Deployment", "");
    world.others = pods.iter().map(|(name, image)| object("Pod", name, image, "")).collect();
    world.edit("v1", "");
    let mut world = world.settled();
    world.start_evicting(thresholds);
    world
}

impl World {
    fn start_evicting(&mut self, thresholds: &[Threshold]) {
        self.controller.start_evicting(policy(thresholds), self.now);
        for pressure in Pressure::ALL {
            self.controller.pressure_measured(&Look { pressure, began: self.now.boot, readings: Vec::new() }, self.now);
        }
    }

    /// One look, at which this many MiB are free and each of the pods uses that many.
    fn look(&mut self, signal: Signal, free: u64, used: &[(&str, u64)]) -> String {
        let readings = vec![Reading { signal, free: free * MIB, all: 1000 * MIB }];
        let look = Look { pressure: signal.pressure(), began: self.now.boot, readings };
        if let Some(signal) = self.controller.pressure_measured(&look, self.now) {
            let used = used.iter().map(|(name, mib)| (self.pods[*name].uid.clone(), mib * MIB)).collect();
            self.controller.evict(signal, &used, self.now);
        }
        self.step()
    }

    fn release(&mut self, name: &str) -> &mut Self {
        self.change(name, |_| {})
    }

    fn add(&mut self, name: &str, image: &str) -> String {
        self.others.push(object("Pod", name, image, ""));
        self.edit("v1", "").step()
    }
}

#[test]
fn pods_go_one_at_a_time_by_excess_then_priority_then_size_and_critical_ones_never() {
    let (within, over) = (requesting("memory: 500Mi"), requesting("memory: 80Mi"));
    let (vip, critical) = ("v1;priority: 7", "v1;priorityClassName: system-cluster-critical");
    let pods = [("within", &*within), ("over", &over), ("vip", vip), ("critical", critical), ("idle", "v1")];
    let mut world = node(&[hard(Signal::Memory, 100)], &pods);
    let used = [("within", 400), ("over", 100), ("vip", 200), ("critical", 300), ("w-0", 30), ("idle", 0)];
    assert_eq!(world.look(Signal::Memory, 100, &used), "");
    for name in ["w-0", "over", "vip", "within"] {
        assert_eq!(world.look(Signal::Memory, 99, &used), format!("^{name}:1s"));
        assert_eq!(world.wait(5).look(Signal::Memory, 99, &used), "", "it still holds its memory");
        assert_eq!(world.release(name).look(Signal::Memory, 99, &used), "", "the look is no later than its end");
        world.wait(1);
    }
    assert_eq!(world.look(Signal::Memory, 99, &used), "");
    assert_eq!(
        world.events.iter().find(|event| event.event == crate::pod::EventKind::PodEvicted).unwrap().message,
        "The node was low on resource: memory. memory.available was 99Mi, below the hard threshold of 100Mi. This pod \
         used 30Mi, with a request of 0 and priority 0. Next in line was default/over, which used 100Mi, with a \
         request of 80Mi and priority 0."
    );
}

#[test]
fn a_pod_that_will_not_go_holds_up_the_next_for_half_a_minute_even_for_a_new_agent() {
    let (thresholds, used) = ([hard(Signal::NodeDisk, 100)], [("w-0", 50), ("b", 10)]);
    let mut world = node(&thresholds, &[("b", "v1")]);
    assert_eq!(world.look(Signal::NodeDisk, 0, &used), "^w-0:1s");
    assert_eq!(world.wait(30).look(Signal::NodeDisk, 0, &used), "");
    assert_eq!(world.wait(1).look(Signal::NodeDisk, 0, &used), "^b:1s");

    let mut world = node(&thresholds, &[("b", "v1")]);
    world.look(Signal::NodeDisk, 0, &used);
    world.restart_agent().edit("v1", "").start_evicting(&thresholds);
    assert!(!world.look(Signal::NodeDisk, 0, &[("w-0", 1), ("b", 10)]).contains("^b"));
}

#[test]
fn a_soft_threshold_must_stay_crossed_and_a_hard_one_cuts_its_eviction_short() {
    let soft = Threshold { grace: Some(seconds(30)), ..hard(Signal::Memory, 300) };
    let (mut world, used) = (node(&[hard(Signal::Memory, 100), soft], &[("b", "v1")]), [("w-0", 50), ("b", 10)]);
    let mut look = |after, free, used: &[_]| world.wait(after).look(Signal::Memory, free, used);
    assert_eq!([look(0, 200, &used), look(29, 300, &used), look(1, 200, &used), look(29, 200, &used)], [""; 4]);
    assert_eq!([look(1, 200, &used), look(1, 200, &used)], ["^w-0:20s", ""]);
    let grown = [("w-0", 50), ("b", 200)];
    assert_eq!([look(1, 50, &grown), look(1, 50, &grown)], ["^w-0:1s", ""]);
}

#[test]
fn a_crossed_threshold_stays_so_until_its_minimum_reclaim_is_free() {
    let threshold = Threshold { min_reclaim: Amount::Percent(5.0), ..hard(Signal::ImageDisk, 100) };
    let (mut world, used) = (node(&[threshold], &[("b", "v1"), ("c", "v1")]), [("w-0", 30), ("b", 20), ("c", 10)]);
    assert_eq!([120, 99].map(|free| world.look(Signal::ImageDisk, free, &used)), ["", "^w-0:1s"]);
    for (gone, free, expected) in [("w-0", 149, "^b:1s"), ("b", 150, "")] {
        world.release(gone).look(Signal::ImageDisk, free, &used);
        assert_eq!(world.wait(2).look(Signal::ImageDisk, free, &used), expected);
    }
}

#[test]
fn under_pressure_new_pods_wait_and_an_evicted_one_returns_once_it_has_passed() {
    let thresholds = [hard(Signal::Memory, 100), hard(Signal::NodeDisk, 100)];
    let mut world = node(&thresholds, &[]);
    assert_eq!(world.look(Signal::Memory, 0, &[("w-0", 1)]), "^w-0:1s");
    assert_eq!(world.problems(), ["the node is under MemoryPressure, until it has had enough for 1m"]);
    assert_eq!([world.add("plain", "v1"), world.add("asking", &requesting("cpu: 1m"))], ["!plain", "+asking:v1"]);
    world.release("w-0").wait(10).look(Signal::NodeDisk, 0, &[]);
    let critical = world.add("critical", "v1;priorityClassName: system-node-critical");
    assert_eq!([critical, world.add("late", &requesting("cpu: 1m"))], ["+critical:v1", "!late"]);

    assert_eq!(world.wait(49).look(Signal::Memory, 500, &[]), "");
    assert_eq!(world.wait(1).look(Signal::Memory, 500, &[]), "");
    assert_eq!(world.controller.pressures(), [Pressure::Disk]);
    assert_eq!(world.wait(10).look(Signal::NodeDisk, 500, &[]), "-w-0 -late -plain +late:v1 +plain:v1");
    assert_eq!((world.next().as_str(), world.problems().len()), ("+w-0:v1", 0));
}

#[test]
fn a_new_agent_brings_no_pod_back_before_it_has_looked_or_before_the_transition_period() {
    let thresholds = [hard(Signal::Memory, 100)];
    let mut world = node(&thresholds, &[]);
    world.look(Signal::Memory, 0, &[("w-0", 1)]);
    world.release("w-0").wait(30).restart_agent().edit("v1", "").start_evicting(&thresholds);
    assert_eq!((world.step().as_str(), world.review_in()), ("", Some(seconds(30))));
    let now = world.wait(30).restart_agent().edit("v1", "").now;
    world.controller.start_evicting(policy(&thresholds), now);
    assert_eq!(world.step(), "");
    world.start_evicting(&thresholds);
    assert_eq!(world.step(), "-w-0");
}

#[test]
fn under_pressure_a_rollout_stops_no_pod_whose_successor_would_be_refused() {
    let mut world = node(&[hard(Signal::NodeDisk, 100)], &[]);
    world.look(Signal::NodeDisk, 0, &[]);
    assert_eq!(world.edit("v2", "strategy: {type: Recreate}").next(), "");
    assert_eq!(world.wait(60).look(Signal::NodeDisk, 500, &[]), "-w-0");
}

#[test]
fn a_job_counts_an_eviction_unless_its_policy_ignores_it_and_a_pod_that_never_restarts_stays() {
    let rule = |action| {
        format!("podFailurePolicy: {{rules: [{{action: {action}, onPodConditions: [{{type: DisruptionTarget}}]}}]}}")
    };
    let cases = [("Count", "BackoffLimitExceeded"), ("FailJob", "PodFailurePolicy"), ("Ignore", "")];
    for (action, verdict) in cases {
        let spec = format!("backoffLimit: 0, {}", rule(action));
        let mut world = World::new("Job", &spec);
        let once = "{apiVersion: v1, kind: Pod, metadata: {name: once}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}";
        world.others = vec![document(once)];
        world.edit("v1", &spec).step();
        world.start_evicting(&[hard(Signal::Memory, 100)]);
        for name in ["w-0", "once"] {
            assert_eq!(world.wait(1).look(Signal::Memory, 0, &[(name, 1)]), format!("^{name}:1s"));
            world.release(name).look(Signal::Memory, 0, &[]);
        }
        assert_eq!(world.verdict(), verdict);
        let retry = if verdict.is_empty() { "+w-0-1:v1" } else { "" };
        assert_eq!(world.wait(600).look(Signal::Memory, 500, &[]), retry);
    }
}

#[test]
fn a_critical_pod_preempts_the_fewest_and_smallest_of_the_lowest_class_and_only_if_that_helps() {
    let memory = |mib: u64| requesting(&format!("memory: {mib}Mi"));
    let firm = "v1, resources: {limits: {memory: 324Mi, cpu: 1m}}";
    let pods = [("small", &*memory(100)), ("medium", &memory(200)), ("large", &memory(400)), ("firm", firm)];
    for (asked, expected) in [
        (150, "^medium"),
        (450, "^large ^small"),
        (700, "^large ^small ^medium"),
        (720, "^firm ^large"),
        (2000, "!new"),
    ] {
        let mut world = node(&[], &pods);
        let critical = format!("{};priorityClassName: system-node-critical", memory(asked));
        assert_eq!(world.add("new", &critical), expected);
        if asked == 150 {
            assert_eq!([world.wait(30).step(), world.release("medium").step()], ["", "-medium +new:v1"]);
            assert_eq!(world.next(), "!medium");
        }
    }
    assert_eq!(node(&[], &pods).add("new", &memory(1)), "!new");
    let mut off = World::new("Pod", "");
    off.edit(&memory(1024), "").step();
    off.others = vec![object("Pod", "new", &format!("{};priorityClassName: system-node-critical", memory(1)), "")];
    assert_eq!(off.edit(&memory(1024), "").step(), "!new");
}

#[test]
fn a_pod_is_evicted_for_the_first_of_its_limits_on_disk_that_it_is_over() {
    let spec = "v1, resources: {limits: {ephemeral-storage: 10Mi}}}, {name: d, image: i, resources: {limits: \
                {ephemeral-storage: 20Mi}};volumes: [{name: v, emptyDir: {sizeLimit: 15Mi}}]";
    let cases = [
        ([15, 4, 6, 5], ""),
        ([16, 0, 0, 0], "The emptyDir v used 16Mi, over its sizeLimit of 15Mi."),
        (
            [15, 0, 0, 16],
            "With its logs, writable layers and emptyDirs, the pod used 31Mi, over its ephemeral-storage limit of 30Mi.",
        ),
        ([0, 5, 6, 0], "Container c used 11Mi, over its ephemeral-storage limit of 10Mi."),
    ];
    for ([volume, log, layer, other_layer], expected) in cases {
        let mut world = node(&[], &[("p", spec)]);
        let uid = world.pods["p"].uid.clone();
        assert_eq!(world.controller.pods_with_storage_limits().collect::<Vec<_>>(), [&uid]);
        let of = |name: &str, mib| (name.to_owned(), Stored { bytes: mib * MIB, inodes: 1 });
        let (volumes, logs) = ([of("v", volume)].into(), [of("c", log)].into());
        let used =
            StorageUse { volumes, logs, layers: [of("c", layer), of("d", other_layer)].into(), has_image_disk: false };
        world.events.clear();
        world.controller.storage_measured(&uid, &used);
        world.step();
        assert_eq!(world.events.first().map_or("", |event| &event.message), expected);
        let apart = StorageUse { has_image_disk: true, ..used };
        let amounts = [Signal::NodeDisk, Signal::ImageDisk].map(|signal| apart.amount(signal) / MIB);
        assert_eq!((amounts, apart.amount(Signal::ImageInodes)), ([volume + log, layer + other_layer], 2));
    }
}

#[test]
fn looks_come_sooner_only_as_growing_use_nears_a_threshold() {
    let mut world = node(&[hard(Signal::NodeDisk, 100)], &[]);
    let pauses = [900, 900, 890, 500, 500, 110, 90, 900].map(|free| {
        world.wait(10).look(Signal::NodeDisk, free, &[]);
        world.controller.next_look(Pressure::Disk, world.now).as_secs()
    });
    assert_eq!(pauses, [10, 10, 10, 5, 10, 2, 2, 10]);
}

#[test]
fn a_victims_successor_is_a_pod_like_any_other() {
    let mut world = node(&[hard(Signal::Memory, 100)], &[("hog", &requesting("cpu: 1m"))]);
    let (uid, used) = (world.pods["hog"].uid.clone(), [("hog", 50), ("w-0", 10)]);
    assert_eq!(world.look(Signal::Memory, 0, &used), "^hog:1s");
    world.pods.entry("hog".into()).and_modify(|pod| pod.is_deleted = true);
    assert_eq!((world.next().as_str(), &world.pods["hog"].uid), ("+hog:v1", &uid));
    assert_eq!(world.wait(60).look(Signal::Memory, 0, &used), "^hog:1s");
}
