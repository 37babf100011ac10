//! Carries out the core's effects. Each that takes time is a task, and its result goes back in through `update`.

use std::rc::Rc;

use anyhow::Result;
use tokio::task::spawn_local;

use super::Agent;
use super::core::Effect;
use crate::controller::Request;
use crate::host::{DISK, Resolved};
use crate::metrics;
use crate::pod::{self, Event};
use crate::worker::io::{PodEvent, PodHandle};
use crate::worker::{self, Record, SharedWorker};

impl Agent {
    pub(super) fn carry_out(self: &Rc<Self>, effect: Effect) {
        let agent = self.clone();
        match effect {
            Effect::Pod(worker, effect) => self.carry_out_for(worker, effect),
            Effect::Changed => self.changes.send_replace(()),
            Effect::Routes => self.performer.network.wake.notify_one(),
            Effect::List => drop(spawn_local(agent.list_runtime())),
            Effect::Store(job) => drop(spawn_local(async move {
                let result = agent.write_to_disk(move || job.run(DISK)).await;
                agent.update(|core, now| core.store.finish_batch(result, now.boot));
            })),
            Effect::Request(Request::ReadOthers) => drop(spawn_local(async move {
                let pods = agent.others_pods().await;
                agent.update(|core, _| core.controller.others_read(&pods));
            })),
            Effect::Request(Request::SetAside(orphan)) => drop(spawn_local(async move {
                let has_succeeded = agent.set_record_aside(&orphan).await.is_ok();
                agent.update(|core, _| core.controller.record_set_aside(&orphan.uid, has_succeeded));
            })),
            Effect::Request(Request::Remove(orphan)) => drop(spawn_local(async move {
                let has_succeeded = agent.remove_orphan(&orphan).await;
                agent.update(|core, _| core.controller.orphan_removed(&orphan.uid, has_succeeded));
                agent.changes.send_replace(());
            })),
        }
    }

    fn carry_out_for(self: &Rc<Self>, worker: SharedWorker, effect: worker::Effect) {
        if let worker::Effect::Added = effect {
            let pod = Rc::new(PodHandle::new(worker, self.host.clone()));
            return drop(self.pods.borrow_mut().insert(pod.key.clone(), pod));
        }
        let pod = self.pod(&worker.borrow().key).expect("a worker's first effect adds it, and its last removes it");
        match effect {
            worker::Effect::Added => {}
            worker::Effect::Call(id, call) => {
                let (agent, caller) = (self.clone(), pod.clone());
                pod.begin_call(id, async move {
                    let reply = agent.performer.perform(&caller, call).await;
                    caller.end_call(id);
                    agent.send(&caller, pod::Input::Reply(id, reply));
                });
            }
            worker::Effect::Cancel(id) => pod.end_call(id),
            worker::Effect::Event(event) => self.announce(&pod, event),
            worker::Effect::Save(record) => self.write(pod, worker::Input::Saved, move |dir| record.save(DISK, dir)),
            worker::Effect::Flush => self.write(pod, worker::Input::Flushed, |dir| Record::flush(DISK, dir)),
            worker::Effect::Edited => pod.take_edit(),
            worker::Effect::Data(objects) => drop(pod.take_data(Ok(Resolved { objects, ..Resolved::default() }))),
            worker::Effect::Changed => {
                pod.note_change();
                self.changes.send_replace(());
            }
            worker::Effect::Gone => {
                pod.close();
                self.pods.borrow_mut().remove(&pod.key);
                self.changes.send_replace(());
            }
        }
    }

    fn write(
        self: &Rc<Self>,
        pod: Rc<PodHandle>,
        input: fn(Result<(), String>) -> worker::Input,
        work: impl FnOnce(&std::path::Path) -> Result<()> + Send + 'static,
    ) {
        let (agent, host, choice) = (self.clone(), pod.host.clone(), self.unrecorded_choice.clone());
        spawn_local(async move {
            let result = agent.write_to_disk(move || choice.record().and_then(|()| work(&host.dir))).await;
            let result = result.map_err(|error| format!("{error:#}"));
            agent.update(|core, now| core.workers.send(&pod.worker, input(result), now));
        });
    }

    /// One stream of events feeds the log, the metrics, the history and whoever listens.
    fn announce(&self, pod: &PodHandle, event: Event) {
        let (namespace, name, uid) = (pod.key.namespace.clone(), pod.key.name.clone(), pod.host.uid.clone());
        let event = PodEvent { event, namespace, pod: name, uid };
        event.log();
        metrics::count_event(&event.event);
        self.listeners.borrow_mut().retain_mut(|listener| listener(pod, &event));
        self.history.add(event);
    }
}
