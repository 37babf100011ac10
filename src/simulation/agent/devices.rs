//! A device plugin that dies, hangs and fails, and the judge's question: does a device ever serve two pods?
//!
//! It stands in for `agent/devices.rs`. Where a seed has devices, every pod asks for one.

use std::collections::{BTreeMap, BTreeSet};

use super::disk::ModelDisk;
use super::runtime::Labels;
use super::{Kind, World};
use crate::devices::{Answer, Device, Grant, Options, Paths, Question, Saved, Standing, Work};
use crate::pod::{Call, CallId, Failure, FailureKind, Input};
use crate::worker::{self, SharedWorker};

pub const RESOURCE: &str = "example.com/gpu";

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Health {
    #[default]
    Good,
    Dead,
    Hanging,
    Failing,
}

#[derive(Default)]
pub struct Plugin {
    health: Health,
    /// No fault of the root dir's disk reaches it.
    memory: ModelDisk,
    /// What each container was made with, by its pod's UID and its attempt.
    given: BTreeMap<(String, u32), Vec<String>>,
    /// A cluster's pods that came before the plugin was known, and so run without.
    early: BTreeSet<String>,
}

impl World {
    fn device_paths(&self) -> Paths {
        let (allocations, resources) = ("/run/devices.json".into(), "/run/plugins.json".into());
        Paths { allocations, resources, boot_id: self.boot.to_string() }
    }

    pub(super) fn saved_devices(&self) -> Saved {
        Saved::load(&self.plugin.memory, &self.device_paths())
    }

    /// It has a device for each pod that the node takes, so all are in use when that is full.
    pub(super) fn register_plugin(&mut self) {
        if !self.user.variant.has_devices {
            return;
        }
        let delay = self.random.i64(0..600);
        self.schedule(Kind::Agent, delay, |world| {
            let device = |number: usize| (number.to_string(), Device { is_healthy: true, numa_nodes: Vec::new() });
            let listed = (0..world.rates.max_pods.min(24)).map(device).collect();
            let options = Options { needs_pre_start: false, has_preferences: world.random.bool() };
            if world.plugin.health != Health::Dead {
                world.update(|core, _| {
                    core.devices.plugin_registered(RESOURCE).expect("it is the only one");
                    core.devices.plugin_listed(RESOURCE, options, listed);
                });
            }
        });
    }

    /// Whatever was wrong with it, a restart is the cure.
    pub(super) fn set_plugin(&mut self, health: Health) {
        if std::mem::replace(&mut self.plugin.health, health) == health {
            return;
        }
        self.trace(format_args!("the device plugin is {health:?}"));
        match health {
            Health::Good => self.register_plugin(),
            Health::Dead => drop(self.update(|core, now| core.devices.plugin_lost(RESOURCE, "dead".into(), now.boot))),
            Health::Hanging | Health::Failing => {}
        }
    }

    pub(super) fn do_device_work(&mut self, work: Work) {
        match work {
            Work::Ask(ticket, _, question) => {
                let answer = match (self.plugin.health, question) {
                    (Health::Hanging, _) => return,
                    (Health::Dead | Health::Failing, _) => Err("no".to_owned()),
                    // It may well be taken.
                    (_, Question::Prefer { .. }) => Ok(Answer::Preferred(vec![self.random.u8(..4).to_string()])),
                    (_, Question::Allocate(_)) => Ok(Answer::Allocated(Grant::default())),
                };
                self.deliver(move |core, _| core.devices.answered(ticket, answer));
            }
            Work::Write(write) => {
                let delay = self.delay();
                self.schedule(Kind::Agent, delay, |world| {
                    let (file, result) = (write.file(), write.run(&world.plugin.memory, &world.device_paths()));
                    world.deliver(move |core, _| core.devices.written(file, result.map_err(|it| it.to_string())));
                });
            }
        }
    }

    /// Makes the call once the pod's devices allow it.
    pub(super) fn call_with_devices(&mut self, worker: SharedWorker, id: CallId, call: Call) {
        let (uid, pod, is_bound) = {
            let worker = worker.borrow();
            (worker.machine().uid().to_owned(), worker.machine().pod().clone(), worker.origin().is_bound())
        };
        let Some(core) = self.core.as_mut().filter(|_| pod.spec.extended_resources().next().is_some()) else {
            return self.call(worker, id, call);
        };
        if let Call::Create { attempt, .. } = call {
            let ids = core.devices.assignments(&uid).iter().flat_map(|it| it.ids.clone());
            self.plugin.given.insert((uid.clone(), attempt), ids.collect());
        }
        if !matches!(call, Call::Prepare { .. }) {
            return self.call(worker, id, call);
        }
        self.schedule(Kind::Agent, 0, move |world| {
            if is_bound && world.core.as_ref().is_some_and(|core| core.devices.supplies().is_empty()) {
                world.plugin.early.insert(uid.clone());
            }
            world.update(|core, _| core.devices.request(&uid, &pod, is_bound));
            match world.core.as_ref().map(|core| core.devices.standing(&uid)) {
                None => {}
                Some(Standing::Allocated) => world.call(worker, id, call),
                Some(Standing::Waiting(cause) | Standing::Failed(cause)) => {
                    let reply = Input::Reply(id, Err(Failure::new(FailureKind::Config, cause)));
                    world.update(|core, now| core.workers.send(&worker, worker::Input::Pod(reply), now));
                }
            }
        });
    }

    /// As a container starts.
    pub(super) fn judge_devices(&self, Labels { key, .. }: &Labels) {
        let mut holders = BTreeMap::new();
        for container in self.runtime.running() {
            let uid = &container.labels.uid;
            let Some(ids) = self.plugin.given.get(&(uid.clone(), container.seen.attempt)) else { continue };
            let may_lack = self.plugin.early.contains(uid);
            assert!(ids.len() == 1 || may_lack, "{} runs with the devices {ids:?}", container.labels.key);
            for id in ids {
                assert!(holders.insert(id, uid).is_none_or(|other| other == uid), "{key} doubles device {id}");
            }
        }
    }

    pub(super) fn judge_devices_are_free(&self) {
        assert_eq!(self.saved_devices().held, BTreeMap::new(), "devices are held, though no pod is left");
    }
}
