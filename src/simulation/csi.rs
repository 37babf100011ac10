//! The real ledger of CSI volumes, over a model driver and model records. Pods come and go while calls fail halfway,
//! the driver lies, the agent dies in the middle of a step, and the machine reboots.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::seeds::for_each_seed;
use crate::csi::ledger::{Action, Failure, Ledger, Next, Step, Terms};
use crate::pod::Moment;
use crate::spec::{CsiIdentity, CsiKind, VolumeId};

const FAULTY_TURNS: u32 = 1500;
const CALM_TURNS: u32 = 3000;
const MAX_PODS: usize = 5;
const SHARED: [&str; 3] = ["a", "b", EXCLUSIVE];
const EXCLUSIVE: &str = "exclusive";

/// A volume's handle, and the pod that it is published for, or none for its staging.
type Place = (String, Option<String>);

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Preparing,
    Running,
    Releasing,
}

struct World {
    random: Rng,
    /// Out of 100: of a call, of a write, and of the agent.
    fault_rates: [u8; 3],
    now: Moment,
    ledger: Ledger,
    /// Each with whether it has had its effect, and what it will answer then.
    under_way: BTreeMap<VolumeId, (Step, Option<Result<(), Failure>>)>,
    records: BTreeSet<Place>,
    mounts: BTreeSet<Place>,
    pods: BTreeMap<String, (Life, Vec<String>)>,
    pods_made: u32,
    pods_run: u32,
}

fn identity(handle: &str) -> CsiIdentity {
    let kind = if SHARED.contains(&handle) { CsiKind::Filesystem } else { CsiKind::Inline };
    CsiIdentity { id: VolumeId { driver: "d".into(), handle: handle.into() }, name: handle.into(), kind }
}

fn failure(may_have_acted: bool) -> Result<(), Failure> {
    Err(Failure { message: "failed".into(), may_have_acted })
}

impl World {
    fn suffers(&mut self, fault: usize) -> bool {
        self.random.u8(..100) < self.fault_rates[fault]
    }

    fn add_pod(&mut self) {
        self.pods_made += 1;
        let uid = format!("pod-{}", self.pods_made);
        let handles = SHARED.map(str::to_owned).into_iter().chain([format!("inline of {uid}")]);
        self.pods.insert(uid, (Life::Preparing, handles.filter(|_| self.random.bool()).collect()));
    }

    /// As a pod's machine does with its calls.
    fn step_pod(&mut self, uid: String, may_end_early: bool) {
        let (life, handles) = self.pods[&uid].clone();
        let next = match life {
            Life::Releasing => {
                self.ledger.release(&uid);
                if self.ledger.pending(&uid).is_none() {
                    assert!(!self.mounts.iter().any(|it| it.1.as_ref() == Some(&uid)), "{uid} went and left a mount");
                    self.pods.remove(&uid);
                }
                return;
            }
            _ if self.random.u8(..30) == 0 && (life == Life::Running || may_end_early) => Life::Releasing,
            _ => {
                for handle in &handles {
                    let terms = Terms { is_in_use: life == Life::Running, is_exclusive: handle == EXCLUSIVE };
                    self.ledger.want(&identity(handle), &uid, terms).unwrap();
                }
                let is_ready = self.ledger.pending(&uid).is_none();
                assert!(is_ready || life != Life::Running, "a container of {uid} has to wait for the driver");
                self.pods_run += u32::from(is_ready && life != Life::Running);
                if is_ready { Life::Running } else { life }
            }
        };
        self.pods.insert(uid, (next, handles));
    }

    fn step_volume(&mut self, id: VolumeId) {
        match self.under_way.remove(&id) {
            Some((step, Some(outcome))) => self.ledger.finish(&step, outcome, self.now),
            Some((step, None)) => {
                let outcome = self.carry_out(&step);
                self.under_way.insert(id, (step, Some(outcome)));
            }
            None => {
                if let Next::Step(step) = self.ledger.next(&id, self.now) {
                    self.under_way.insert(id, (step, None));
                }
            }
        }
    }

    fn carry_out(&mut self, step: &Step) -> Result<(), Failure> {
        let handle = &step.volume.id.handle;
        let place = (handle.clone(), step.target.as_ref().filter(|_| !step.is_staging).map(|it| it.pod.clone()));
        let fails = self.suffers(usize::from(matches!(step.action, Action::Record | Action::Forget)));
        if fails && self.random.bool() {
            let is_lie = step.action == Action::TearDown && self.random.bool();
            return if is_lie { Ok(()) } else { failure(self.random.bool()) };
        }
        let is_published = self.mounts.iter().any(|it| it.0 == *handle && it.1.is_some() && *it != place);
        match step.action {
            Action::Record => drop(self.records.insert(place)),
            Action::SetUp => {
                let is_staged = self.mounts.contains(&(handle.clone(), None));
                assert!(step.is_staging || is_staged || step.volume.kind == CsiKind::Inline, "{place:?} is not staged");
                assert!(step.is_staging || handle != EXCLUSIVE || !is_published, "two pods have {handle}");
                self.mounts.insert(place);
            }
            Action::TearDown => {
                assert!(!step.is_staging || !is_published, "{handle} is unstaged while it is published");
                self.mounts.remove(&place);
            }
            Action::Forget if self.mounts.contains(&place) => return failure(true),
            Action::Forget => drop(self.records.remove(&place)),
        }
        if fails { failure(true) } else { Ok(()) }
    }

    fn restart_agent(&mut self) {
        self.ledger = Ledger::default();
        self.under_way.clear();
        self.records.iter().for_each(|(handle, pod)| self.ledger.recall(&identity(handle), pod.clone()));
        if self.random.u8(..4) == 0 {
            self.mounts.clear();
            self.pods.values_mut().filter(|pod| pod.0 == Life::Running).for_each(|pod| pod.0 = Life::Preparing);
        }
        // The record of a pod's deletion may be lost, and the pod then starts again.
        let releasing = self.pods.values_mut().filter(|pod| pod.0 == Life::Releasing);
        releasing.filter(|_| self.random.u8(..8) == 0).for_each(|pod| pod.0 = Life::Preparing);
    }

    fn judge(&self) {
        assert_eq!(self.mounts.difference(&self.records).next(), None, "a mount has no record");
        let is_in_use = |handle: &String| self.ledger.ids().any(|id| id.handle == *handle);
        assert!(self.mounts.iter().all(|it| is_in_use(&it.0)), "a volume could be detached while it is mounted");
        for (uid, (_, handles)) in self.pods.iter().filter(|(_, pod)| pod.0 == Life::Running) {
            let is_there = |handle: &String| self.mounts.contains(&(handle.clone(), Some(uid.clone())));
            assert!(handles.iter().all(is_there), "{uid} runs without a volume");
        }
    }

    fn take_turn(&mut self, may_end_early: bool) {
        self.now = Moment(self.now.0 + self.random.i64(..).rem_euclid(400));
        if let Some(uid) = self.random.choice(self.pods.keys()).cloned() {
            self.step_pod(uid, may_end_early);
        }
        for id in self.ledger.ids().cloned().collect::<Vec<_>>() {
            if self.random.bool() {
                self.step_volume(id);
            }
        }
        self.judge();
    }
}

#[test]
fn a_volume_is_published_for_exactly_as_long_as_its_pod_needs_it() {
    for_each_seed("simulation::csi", "0..100", |seed, _| {
        let mut random = Rng::with_seed(seed);
        let fault_rates = [random.u8(..40), random.u8(..20), random.u8(..4)];
        let (ledger, under_way, records, mounts, pods, pods_made, pods_run) = Default::default();
        let mut world = World {
            random,
            fault_rates,
            now: Moment(0),
            ledger,
            under_way,
            records,
            mounts,
            pods,
            pods_made,
            pods_run,
        };
        for _ in 0..FAULTY_TURNS {
            if world.pods.len() < MAX_PODS && world.random.u8(..20) == 0 {
                world.add_pod();
            }
            if world.suffers(2) {
                world.restart_agent();
            }
            world.take_turn(true);
        }
        // Now a pod ends only after it has run, so one that waits for ever is found.
        world.fault_rates = [0; 3];
        (0..CALM_TURNS).for_each(|_| world.take_turn(false));
        assert!(world.pods_run > 0 && world.pods.is_empty(), "{} pods are stuck", world.pods.len());
        assert_eq!((world.mounts.len(), world.records.len(), world.ledger.ids().count()), (0, 0, 0));
    });
}
