use std::sync::Arc;

use super::*;
use crate::pod::Moment;
use crate::simulation::agent::disk::ModelDisk;
use crate::spec::{Object, Pod};

const GPU: &str = "a.io/gpu";
const NIC: &str = "a.io/nic";

/// Plugins answer only when a test lets them.
#[derive(Default)]
struct Rig {
    devices: Devices,
    disk: ModelDisk,
    boot: u8,
    asked: Vec<(Ticket, String, Question)>,
}

fn paths(boot: u8) -> Paths {
    Paths { allocations: "/run/devices.json".into(), resources: "/run/plugins.json".into(), boot_id: boot.to_string() }
}

fn pod_of(spec: &str) -> Arc<Pod> {
    let text = format!("{{apiVersion: v1, kind: Pod, metadata: {{name: p}}, spec: {spec}}}");
    let Some(Object::Pod(pod)) = crate::manifest::load("f", text.as_bytes()).objects.pop() else { panic!("{text}") };
    Arc::new(pod)
}

fn pod(limits: &str) -> Arc<Pod> {
    pod_of(&format!("{{containers: [{{name: c, image: i, resources: {{limits: {{{limits}}}}}}}]}}"))
}

impl Rig {
    /// `ids` has a letter for each device, and a capital is unhealthy.
    fn list(&mut self, resource: &str, ids: &str, has_preferences: bool) {
        let device = |id: char| {
            (id.to_lowercase().to_string(), Device { is_healthy: id.is_lowercase(), numa_nodes: Vec::new() })
        };
        let options = Options { has_preferences, needs_pre_start: false };
        self.devices.plugin_listed(resource, options, ids.chars().map(device).collect());
        self.work();
    }

    fn plugin(&mut self, resource: &str, ids: &str) {
        self.devices.plugin_registered(resource).unwrap();
        self.list(resource, ids, false);
    }

    fn work(&mut self) {
        while let Some(effects) = Some(self.devices.take_effects()).filter(|effects| !effects.is_empty()) {
            for effect in effects {
                match effect {
                    Effect::Work(Work::Ask(ticket, resource, question)) => {
                        self.asked.push((ticket, resource, question))
                    }
                    Effect::Work(Work::Write(write)) => {
                        let file = write.file();
                        self.devices
                            .written(file, write.run(&self.disk, &paths(self.boot)).map_err(|it| it.to_string()));
                    }
                    Effect::Allocated(_) | Effect::SuppliesChanged => {}
                }
            }
        }
    }

    fn answer(&mut self, answer: Result<Answer, String>) -> Question {
        self.work();
        let (ticket, _, question) = self.asked.remove(0);
        self.devices.answered(ticket, answer);
        self.work();
        question
    }

    fn grant_all(&mut self) {
        self.work();
        while !self.asked.is_empty() {
            self.answer(Ok(Answer::Allocated(Grant::default())));
        }
    }

    fn request(&mut self, uid: &str, pod: &Arc<Pod>) -> String {
        self.devices.request(uid, pod, false);
        self.grant_all();
        self.of(uid)
    }

    /// The ids of each assignment, or why there are none.
    fn of(&self, uid: &str) -> String {
        match self.devices.standing(uid) {
            Standing::Allocated => {
                Vec::from_iter(self.devices.assignments(uid).iter().map(|it| it.ids.concat())).join(" ")
            }
            Standing::Waiting(cause) | Standing::Failed(cause) => cause,
        }
    }

    fn change(&mut self, uid: &str, life: Life) {
        self.devices.pod_changed(uid, life);
        self.grant_all();
    }

    fn restart(&mut self) {
        (self.devices, self.asked) = (Devices::open(Saved::load(&self.disk, &paths(self.boot))), Vec::new());
    }
}

#[test]
fn only_healthy_devices_are_given_and_the_oldest_request_gets_what_is_released() {
    let (mut rig, one) = (Rig::default(), pod("a.io/gpu: 1"));
    assert_eq!(rig.request("z", &one), "no device plugin has registered a.io/gpu; start one");
    rig.plugin(GPU, "Abcc");
    rig.grant_all();
    assert_eq!([rig.of("z"), rig.request("y", &one)], ["b", "c"]);
    let full = "it asks for 1 of a.io/gpu, and 0 of its plugin's 3 are healthy and free";
    assert_eq!([rig.request("x", &one), rig.request("w", &one)], [full; 2]);
    rig.change("z", Life::HasNone);
    assert_eq!(rig.of("x"), full);
    rig.change("z", Life::Released);
    assert_eq!([rig.of("x"), rig.of("w")], ["b", full]);
}

#[test]
fn inits_hand_their_devices_on_and_sidecars_do_not() {
    let with =
        |name, count, more| format!("{{name: {name}, image: i, resources: {{limits: {{{GPU}: {count}}}}}{more}}}");
    let inits = [with("i", 3, ""), with("s", 1, ", restartPolicy: Always"), with("j", 1, "")].join(", ");
    let pod =
        pod_of(&format!("{{initContainers: [{inits}], containers: [{}, {}]}}", with("a", 1, ""), with("b", 2, "")));
    assert_eq!(pod.spec.named_requests()[GPU], 4);
    let mut rig = Rig::default();
    rig.plugin(GPU, "abcd");
    assert_eq!(rig.request("p", &pod), "abc a b b cd");
}

#[test]
fn a_preference_counts_only_for_free_devices() {
    let mut rig = Rig::default();
    rig.plugin(GPU, "abcdE");
    rig.request("first", &pod("a.io/gpu: 1"));
    rig.list(GPU, "abcdE", true);
    rig.devices.request("p", &pod("a.io/gpu: 2"), false);
    let ids = |text: &str| text.chars().map(String::from).collect();
    let question = rig.answer(Ok(Answer::Preferred(ids("aexdd"))));
    assert_eq!(question, Question::Prefer { available: ids("bcd"), included: Vec::new(), count: 2 });
    rig.grant_all();
    assert_eq!(rig.of("p"), "db");
}

#[test]
fn a_failure_gives_back_all_and_a_late_answer_is_dropped() {
    let (mut rig, both) = (Rig::default(), pod("a.io/gpu: 1, a.io/nic: 1"));
    rig.plugin(GPU, "a");
    rig.plugin(NIC, "n");
    rig.devices.request("both", &both, false);
    rig.answer(Ok(Answer::Allocated(Grant::default())));
    assert_eq!(rig.of("both"), "the device plugin of a.io/nic has not answered Allocate yet");
    rig.answer(Err("no".into()));
    assert_eq!(rig.of("both"), "the device plugin of a.io/nic has failed Allocate: no");
    assert_eq!(rig.request("other", &pod("a.io/gpu: 1")), "a");

    rig.devices.request("late", &pod("a.io/nic: 1"), false);
    rig.devices.plugin_lost(NIC, "it broke".into(), Moment(0));
    rig.grant_all();
    assert_eq!(rig.of("late"), "the device plugin of a.io/nic is gone (it broke); start it again");
    assert_eq!([299_000, 300_000].map(|now| rig.devices.capacities(Moment(now))[NIC]), [(1, 0), (0, 0)]);
    assert_eq!(rig.devices.supplies()[NIC].amount, 1);
}

#[test]
fn no_pod_hears_of_its_devices_before_they_are_saved() {
    let (mut rig, one) = (Rig::default(), pod("a.io/gpu: 1"));
    rig.plugin(GPU, "a");
    rig.devices.request("p", &one, false);
    rig.work();
    rig.devices.answered(rig.asked.remove(0).0, Ok(Answer::Allocated(Grant::default())));
    assert!(matches!(rig.devices.take_effects()[..], [Effect::Work(Work::Write(_))]));
    assert_eq!((rig.of("p").as_str(), rig.devices.assignments("p")), ("its devices are not on record yet", &[][..]));
    rig.devices.written(File::Allocations, Err("full".into()));
    assert_eq!([rig.of("p"), rig.request("q", &one)], ["its devices cannot be put on record: full", "a"]);
}

#[test]
fn allocations_outlive_the_agent_but_not_the_boot_or_their_pod() {
    let (mut rig, one) = (Rig::default(), pod("a.io/gpu: 1"));
    rig.plugin(GPU, "ab");
    assert_eq!([rig.request("kept", &one), rig.request("gone", &one)], ["a", "b"]);
    rig.restart();
    rig.devices.pod_found("kept", None, &one);
    assert_eq!((rig.request("kept", &one).as_str(), rig.devices.capacities(Moment(0))[GPU]), ("a", (0, 0)));
    rig.plugin(GPU, "ab");
    assert!(rig.request("new", &one).contains("0 of its plugin's 2"));
    rig.devices.sweep(|uid| uid != "gone", |_| false);
    rig.grant_all();
    assert_eq!(rig.of("new"), "b");

    // A cluster's pod must not take the resource for one that has no plugin.
    rig.boot += 1;
    rig.restart();
    rig.devices.node_seen([(GPU.to_owned(), 2), (NIC.to_owned(), 1)].into());
    rig.devices.request("new", &one, true);
    assert!(rig.of("new").contains("has not registered since the agent started"));
    rig.devices.request("plain", &pod("a.io/nic: 1, a.io/licence: 1"), true);
    rig.work();
    assert_eq!(rig.devices.standing("plain"), Standing::Allocated);

    // It is known to have none, should a plugin come after all.
    rig.restart();
    rig.devices.pod_found("plain", None, &pod("a.io/nic: 1"));
    rig.plugin(NIC, "n");
    assert_eq!(rig.request("later", &pod("a.io/nic: 1")), "n");
}

#[test]
fn a_running_pod_whose_devices_are_unknown_holds_up_its_resource() {
    let (mut rig, one) = (Rig::default(), pod("a.io/gpu: 1"));
    rig.plugin(GPU, "ab");
    rig.plugin(NIC, "n");
    rig.devices.pod_found("old", None, &one);
    assert!(rig.request("new", &one).contains("containerd has yet to say"));
    rig.change("old", Life::HasContainers);
    let doubt = "pod default/p runs with devices of a.io/gpu that are not on record; delete that pod";
    assert_eq!([rig.request("new", &one), rig.request("old", &one)], [doubt; 2]);
    assert_eq!(rig.request("other", &pod("a.io/nic: 1")), "n");
    rig.change("old", Life::HasNone);
    assert_eq!([rig.of("new"), rig.request("old", &one)], ["a", "b"]);
}

#[test]
fn a_kubelets_allocation_counts_only_while_its_pod_runs() {
    let given = |id: &str| {
        let (container, resource, ids) = ("c".into(), GPU.into(), vec![id.into()]);
        vec![Assignment { container, resource, ids, needs_pre_start: false, grant: Grant::default() }]
    };
    let kubelets = [("runs", "a"), ("ended", "b"), ("left", "c")].map(|(uid, id)| (uid.to_owned(), given(id))).into();
    let (mut rig, one) =
        (Rig { devices: Devices::open(Saved { kubelets, ..Saved::default() }), ..Rig::default() }, pod("a.io/gpu: 1"));
    rig.plugin(GPU, "abc");
    rig.devices.pod_found("1", Some("runs"), &pod(""));
    rig.devices.pod_found("2", Some("ended"), &one);
    rig.devices.sweep(|_| true, |uid| uid == "left");
    rig.change("1", Life::HasContainers);
    rig.change("2", Life::HasNone);
    assert_eq!([rig.of("1"), rig.request("3", &one)], ["a", "b"]);
    assert!(rig.request("4", &one).contains("0 of its plugin's 3"));
    rig.restart();
    assert_eq!(rig.of("1"), "a");
}

#[test]
fn a_grant_that_no_container_could_use_is_refused_without_its_values() {
    let env = |name: &str, value: &str| Grant { env: [(name.into(), value.into())].into(), ..Grant::default() };
    let node = DeviceNode { host_path: "/a".into(), container_path: "/b".into(), permissions: "rwx".into() };
    assert_eq!(env("A", "b").fault(), None);
    assert_eq!(env("A", "secret\0").fault().unwrap(), "the variable \"A\" cannot be set");
    assert!(Grant { nodes: vec![node], ..Grant::default() }.fault().unwrap().contains("no permissions"));
    assert!(Grant { cdi_devices: vec!["gpu0".into()], ..Grant::default() }.fault().unwrap().contains("CDI"));
    assert_eq!(Grant::merged([env("A", "first"), env("A", "second")].iter()), env("A", "first"));
}
