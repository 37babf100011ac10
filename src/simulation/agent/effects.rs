//! Carries out the core's effects against the models.

use std::path::{Path, PathBuf};

use super::objects::Place;
use super::rollouts::Flaw;
use super::runtime::Labels;
use super::{Kind, World};
use crate::agent::{Core, Effect};
use crate::controller::{Orphan, Request};
use crate::disk::Disk;
use crate::pod::{Call, CallId, Failure, FailureKind, Input, Now, Reply};
use crate::spec::PodKey;
use crate::worker::{self, Record, SharedWorker};

pub const HOME: &str = "/home";
pub const PODS: &str = "/home/pods";
pub const DAMAGED: &str = "/home/damaged";

pub fn folder_of(key: &PodKey, uid: &str) -> PathBuf {
    Path::new(PODS).join(key.folder_name(uid))
}

fn labels_of(worker: &SharedWorker) -> Labels {
    let worker = worker.borrow();
    Labels {
        key: PodKey::of(worker.machine().pod()),
        uid: worker.machine().uid().to_owned(),
        place: Place::of(worker.machine().pod()),
    }
}

impl World {
    pub(super) fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Pod(worker, effect) => self.carry_out_for(worker, effect),
            Effect::Changed => {}
            Effect::Devices(work) => self.do_device_work(work),
            Effect::Event(_, event) => self.trace(format_args!("    {} {:?}", event.message, event.cause)),
            Effect::Request(Request::Fetch(fetch)) => {
                let Place { app, template, .. } = Place::of(&fetch.pod);
                let is_there = self.flaw(app, template) != Some(Flaw::NoImage);
                self.on_runtime(
                    |_| Ok(()),
                    move |core, now, it| {
                        let answer = if it.is_ok() && is_there { Ok(()) } else { Err("no image".to_owned()) };
                        core.controller.fetched(&fetch, answer, now);
                    },
                );
            }
            Effect::Routes => self.write_rules(|_| {}),
            Effect::Store(job) => {
                self.on_disk(|disk| job.run(disk), |core, now, it| core.store.finish_batch(it, now.boot))
            }
            Effect::List => {
                self.on_runtime(|world| Ok(world.runtime.inventory()), |core, now, it| core.listed(it.ok(), now))
            }
            Effect::Request(Request::ReadOthers) => {
                self.on_disk(|_| (), |core, _, ()| core.controller.others_read(&[]))
            }
            Effect::Request(Request::SetAside(orphan)) => {
                let (uid, set_aside) = (orphan.uid.clone(), self.set_aside(orphan));
                self.on_disk(set_aside, move |core, _, result| core.controller.record_set_aside(&uid, result.is_ok()));
            }
            Effect::Request(Request::Remove(orphan)) => {
                let delay = self.delay();
                self.schedule(Kind::Agent, delay, |world| world.remove_orphan(orphan));
            }
        }
    }

    fn carry_out_for(&mut self, worker: SharedWorker, effect: worker::Effect) {
        let folder = || folder_of(&PodKey::of(worker.borrow().machine().pod()), worker.borrow().machine().uid());
        match effect {
            worker::Effect::Call(id, call) => self.call_with_devices(worker, id, call),
            worker::Effect::Save(record) => {
                let folder = folder();
                self.write(worker, worker::Input::Saved, move |disk| record.save(disk, &folder));
            }
            worker::Effect::Flush => {
                let folder = folder();
                self.write(worker, worker::Input::Flushed, move |disk| Record::flush(disk, &folder));
            }
            worker::Effect::Data(objects) => self.judge.note_data(labels_of(&worker).uid, &objects),
            worker::Effect::Event(event) => {
                let cause = event.cause.unwrap_or_default();
                self.trace(format_args!("    {} {} {cause}", worker.borrow().key.name, event.message));
            }
            worker::Effect::Changed if worker.borrow().origin().is_bound() => self.report_to_cluster(&worker),
            // The machine ignores the reply to a call that it has cancelled.
            worker::Effect::Added
            | worker::Effect::Cancel(_)
            | worker::Effect::Edited
            | worker::Effect::Changed
            | worker::Effect::Gone => {}
        }
    }

    fn write(
        &mut self,
        worker: SharedWorker,
        input: fn(Result<(), String>) -> worker::Input,
        work: impl FnOnce(&dyn Disk) -> anyhow::Result<()> + 'static,
    ) {
        self.on_disk(work, move |core, now, result| {
            core.workers.send(&worker, input(result.map_err(|error| error.to_string())), now)
        });
    }

    pub(super) fn call(&mut self, worker: SharedWorker, id: CallId, call: Call) {
        let labels = labels_of(&worker);
        let reply = move |core: &mut Core, now, result| {
            core.workers.send(&worker, worker::Input::Pod(Input::Reply(id, result)), now)
        };
        if let Call::Create { .. } = call {
            self.rollouts.started_with.insert(labels.uid.clone(), self.judge.data_of(&labels.uid).flatten());
        }
        if call == Call::LeaveServices {
            return self.write_rules(move |world| _ = world.update(|core, now| reply(core, now, Ok(Reply::Done))));
        }
        if !matches!(call, Call::Prepare { .. } | Call::Release | Call::Purge) {
            return self.on_runtime(|world| world.call_runtime(labels, call), reply);
        }
        let (folder, is_running) = (folder_of(&labels.key, &labels.uid), call == Call::Prepare { is_running: true });
        match call {
            Call::Prepare { .. } => self.runtime.cgroups.insert(labels.uid),
            _ => self.runtime.cgroups.remove(&labels.uid),
        };
        // A pod that runs does without a disk that fails or hangs.
        if is_running {
            return self.deliver(move |core, now| reply(core, now, Ok(Reply::Done)));
        }
        let work = move |disk: &dyn Disk| match call {
            Call::Prepare { .. } => disk.make_dir(&folder.join("files")),
            Call::Release => disk.remove_tree(&folder.join("files")),
            _ => Record::remove(disk, &folder),
        };
        let failure = |error: anyhow::Error| Failure::new(FailureKind::Config, error.to_string());
        self.on_disk(move |disk| work(disk).map(|()| Reply::Done).map_err(failure), reply);
    }

    pub(super) fn on_disk<T: 'static>(
        &mut self,
        work: impl FnOnce(&dyn Disk) -> T + 'static,
        then: impl FnOnce(&mut Core, Now, T) + 'static,
    ) {
        self.on_disk_then(work, |world, result| _ = world.update(|core, now| then(core, now, result)));
    }

    pub(super) fn on_disk_then<T: 'static>(
        &mut self,
        work: impl FnOnce(&dyn Disk) -> T + 'static,
        then: impl FnOnce(&mut Self, T) + 'static,
    ) {
        let delay = self.random.i64(0..=self.rates.max_disk_delay);
        self.schedule(Kind::Disk, delay, |world| {
            let result = work(&*world.disk);
            if world.core.is_some() {
                then(world, result);
            }
        });
    }

    /// A call may fail, or take effect and lose its reply.
    fn on_runtime<T: 'static>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, Failure> + 'static,
        then: impl FnOnce(&mut Core, Now, Result<T, Failure>) + 'static,
    ) {
        let (delay, life) = (self.delay(), self.life);
        self.schedule(Kind::Call, delay, move |world| {
            let [fails, loses_reply] = [(); 2].map(|()| world.random.u32(..1000) < world.rates.call_faults);
            let result = (!world.runtime.is_down && !fails).then(|| work(world)).filter(|_| !loses_reply);
            let result = result.unwrap_or_else(|| Err(Failure::new(FailureKind::Interrupted, "the connection broke")));
            if world.life == life {
                world.deliver(|core, now| then(core, now, result));
            }
        });
    }

    fn set_aside(&self, orphan: Orphan) -> impl FnOnce(&dyn Disk) -> anyhow::Result<()> + use<> {
        let now = self.now().wall;
        move |disk| {
            orphan.record.map_or(Ok(()), |(folder, _)| Record::set_aside(disk, &folder, DAMAGED.as_ref(), true, now))
        }
    }

    fn remove_orphan(&mut self, orphan: Orphan) {
        let (uid, folder) = (orphan.uid.clone(), folder_of(&orphan.resources.key, &orphan.uid));
        self.trace(format_args!("    removing the orphan {}", folder.display()));
        if self.runtime.is_down {
            self.update(|core, _| core.controller.orphan_removed(&uid, false));
            return;
        }
        orphan.resources.sandboxes.iter().for_each(|(id, _)| drop(self.remove_sandbox(id)));
        self.runtime.cgroups.remove(&uid);
        let set_aside = self.set_aside(orphan);
        let remove = move |disk: &dyn Disk| set_aside(disk).and_then(|()| Record::remove(disk, &folder));
        self.on_disk(remove, move |core, _, result| core.controller.orphan_removed(&uid, result.is_ok()));
    }
}
