//! A runtime with many pods in it. Its containers have no hooks or probes: `simulation/pod` has those.

use std::collections::BTreeSet;

use super::objects::{App, Place};
use super::rollouts::Flaw;
use super::{Kind, World};
use crate::controller::{Inventory, PodResources};
use crate::pod::*;
use crate::spec::PodKey;

/// The labels of a sandbox or container.
#[derive(Clone)]
pub struct Labels {
    pub key: PodKey,
    pub uid: String,
    pub place: Place,
}

pub struct Container {
    pub labels: Labels,
    /// As the runtime reports it, which lags behind an exit.
    pub seen: SeenContainer,
    pub is_running: bool,
}

#[derive(Default)]
pub struct Runtime {
    pub is_down: bool,
    pub sandboxes: Vec<(Labels, SeenSandbox)>,
    pub containers: Vec<Container>,
    /// The UIDs that have a cgroup.
    pub cgroups: BTreeSet<String>,
    ids_given: u32,
}

fn refuse(kind: FailureKind, message: &str) -> Result<Reply, Failure> {
    Err(Failure::new(kind, message))
}

impl Runtime {
    pub fn running(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().filter(|container| container.is_running)
    }

    fn container(&mut self, id: &Id) -> Option<&mut Container> {
        self.containers.iter_mut().find(|container| container.seen.id == *id)
    }

    fn new_id(&mut self) -> Id {
        self.ids_given += 1;
        self.ids_given.to_string().as_str().into()
    }

    pub fn inventory(&self) -> Inventory {
        let mut inventory = Inventory::new();
        for (Labels { key, uid, .. }, SeenSandbox { sandbox, ready }) in &self.sandboxes {
            let pod = inventory.entry(uid.clone()).or_insert_with(|| PodResources::none(key.clone()));
            pod.sandboxes.push((sandbox.id.clone(), *ready));
            let inside = self.containers.iter().map(|it| &it.seen).filter(|seen| seen.sandbox == sandbox.id);
            pod.containers.extend(inside.map(|seen| (seen.id.clone(), matches!(seen.state, Seen::Running { .. }))));
        }
        inventory
    }
}

impl World {
    pub(super) fn call_runtime(&mut self, labels: Labels, call: Call) -> Result<Reply, Failure> {
        let lacks_image = self.flaw(labels.place.app, labels.place.template) == Some(Flaw::NoImage);
        let (runtime, uid) = (&mut self.runtime, &labels.uid);
        let mut sandboxes = runtime.sandboxes.iter().filter(|(of, _)| of.uid == *uid).map(|(_, seen)| seen);
        let mut containers = runtime.containers.iter().filter(|it| it.labels.uid == *uid).map(|it| &it.seen);
        Ok(match call {
            Call::List => Reply::Listing(Listing {
                sandboxes: sandboxes.cloned().collect(),
                containers: containers.cloned().collect(),
            }),
            Call::RunSandbox { attempt } if sandboxes.any(|seen| seen.sandbox.attempt == attempt) => {
                return refuse(FailureKind::Conflict, "the name is reserved");
            }
            Call::RunSandbox { attempt } => {
                let (id, address) = (runtime.new_id(), std::net::Ipv4Addr::from_bits(10 << 24 | runtime.ids_given));
                let sandbox = Sandbox { id, attempt, ips: vec![address.into()] };
                let seen = SeenSandbox { sandbox, ready: true };
                runtime.sandboxes.push((labels, seen.clone()));
                Reply::Sandbox(seen)
            }
            Call::StopSandbox { id, .. } => self.stop_sandbox(&id),
            Call::RemoveSandbox { id, .. } => self.remove_sandbox(&id),
            Call::FindImage { .. } if lacks_image => Reply::Image(None),
            Call::PullImage { .. } if lacks_image => return refuse(FailureKind::Other, "no such image"),
            Call::FindImage { .. } | Call::PullImage { .. } => Reply::Image(Some(Image {
                id: String::new(),
                reference: String::new(),
                stop_signal: None,
                user: ImageUser::Uid(0),
            })),
            Call::Create { attempt, .. } if containers.any(|seen| seen.attempt == attempt) => {
                return refuse(FailureKind::Conflict, "the name is reserved");
            }
            Call::Create { sandbox, .. } if runtime.sandboxes.iter().all(|(_, seen)| seen.sandbox.id != sandbox.id) => {
                return refuse(FailureKind::NotFound, "no such sandbox");
            }
            Call::Create { attempt, sandbox, .. } => {
                let (id, name, image, state) = (runtime.new_id(), "c".to_owned(), String::new(), Seen::Created);
                let seen = SeenContainer {
                    id: id.clone(),
                    sandbox: sandbox.id,
                    name,
                    attempt,
                    image,
                    stop_signal: None,
                    state,
                };
                runtime.containers.push(Container { labels, seen, is_running: false });
                Reply::Created(id)
            }
            Call::Start { id, .. } => return self.start(id),
            Call::Inspect { id, .. } => {
                Reply::Seen(runtime.container(&id).map_or(Seen::Absent, |it| it.seen.state.clone()))
            }
            Call::FindOomKill(_) => Reply::OomKilled(false),
            Call::Signal { id, .. } if !runtime.container(&id).is_some_and(|it| it.is_running) => {
                return refuse(FailureKind::NotFound, "the process has finished");
            }
            Call::Signal { id, .. } => {
                self.judge_stop(&labels);
                self.judge_signal(&id);
                self.judge_availability(&id, &labels);
                // Some ignore it.
                let after = self.random.i64(0..2600);
                self.schedule(Kind::World, after, move |world| world.exit(&id, 143));
                Reply::Done
            }
            Call::Kill { id, .. } => self.kill_where(|seen| seen.id == id),
            Call::RemoveContainer(id) => {
                self.kill_where(|seen| seen.id == id);
                self.runtime.containers.retain(|container| container.seen.id != id);
                Reply::Done
            }
            other => unreachable!("{other:?} is not for this runtime"),
        })
    }

    fn stop_sandbox(&mut self, id: &Id) -> Reply {
        self.runtime.sandboxes.iter_mut().filter(|(_, it)| it.sandbox.id == *id).for_each(|(_, it)| it.ready = false);
        self.kill_where(|seen| seen.sandbox == *id)
    }

    pub(super) fn remove_sandbox(&mut self, id: &Id) -> Reply {
        self.stop_sandbox(id);
        self.runtime.containers.retain(|container| container.seen.sandbox != *id);
        self.runtime.sandboxes.retain(|(_, seen)| seen.sandbox.id != *id);
        Reply::Done
    }

    fn kill_where(&mut self, matches: impl Fn(&SeenContainer) -> bool) -> Reply {
        let victims =
            self.runtime.running().filter(|it| matches(&it.seen)).map(|it| (it.seen.id.clone(), it.labels.clone()));
        for (id, labels) in victims.collect::<Vec<_>>() {
            self.judge_stop(&labels);
            self.judge_availability(&id, &labels);
            self.exit(&id, 137);
        }
        Reply::Done
    }

    fn start(&mut self, id: Id) -> Result<Reply, Failure> {
        let started = self.now().wall;
        let ready: Vec<Id> =
            self.runtime.sandboxes.iter().filter(|(_, it)| it.ready).map(|(_, it)| it.sandbox.id.clone()).collect();
        let Some(container) = self.runtime.container(&id) else {
            return refuse(FailureKind::NotFound, "no such container");
        };
        if !matches!(container.seen.state, Seen::Created) {
            return refuse(FailureKind::Conflict, "failed to set starting state");
        }
        if !ready.contains(&container.seen.sandbox) {
            let (reason, message) = (ExitReason::StartError, String::new());
            container.seen.state =
                Seen::Exited(SeenExit { code: 128, reason, message, started: None, finished: started });
            return refuse(FailureKind::Other, "the sandbox is not running");
        }
        (container.seen.state, container.is_running) = (Seen::Running { started }, true);
        let labels = container.labels.clone();
        self.judge_start(&labels);
        let Place { app, template, .. } = labels.place;
        let crashes = self.flaw(app, template) == Some(Flaw::Crashes);
        if app.is_job() || app == App::CronJob || crashes {
            let length = if crashes {
                50
            } else if app == App::CronJob {
                5000
            } else {
                800
            };
            let (after, code) = (self.random.i64(0..length), i32::from(crashes || self.random.u8(..10) == 0));
            self.schedule(Kind::World, after, move |world| world.exit(&id, code));
        }
        Ok(Reply::Done)
    }

    /// While containerd is down it loses the code, and only an agent that is up hears it, from the shim.
    pub(super) fn exit(&mut self, id: &Id, code: i32) {
        let (finished, is_down) = (self.now().wall, self.runtime.is_down);
        let Some(container) = self.runtime.container(id).filter(|container| container.is_running) else { return };
        container.is_running = false;
        let Seen::Running { started } = container.seen.state else { unreachable!("it ran") };
        let labels = container.labels.clone();
        self.judge_exit(&labels, code, is_down);
        let (reported, reason) = match code {
            _ if is_down => (255, "Unknown"),
            0 => (0, "Completed"),
            _ => (code, "Error"),
        };
        let exit = SeenExit {
            code: reported,
            reason: reason.to_owned().into(),
            message: String::new(),
            started: Some(started),
            finished,
        };
        let (lag, lagging, id) = (self.delay(), id.clone(), id.clone());
        self.schedule(Kind::World, lag, move |world| {
            world.runtime.container(&lagging).into_iter().for_each(|it| it.seen.state = Seen::Exited(exit.clone()));
        });
        if self.random.u32(..1000) >= self.rates.lost_events {
            self.deliver(move |core, now| {
                core.workers.route(id.clone(), Input::Exited { id, code, at: finished }, now)
            });
        }
    }
}
