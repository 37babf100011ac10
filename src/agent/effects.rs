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
use crate::spec::{Kind, PodKey};
use crate::worker::io::{PodEvent, PodHandle};
use crate::worker::{self, Record, SharedWorker};

impl Agent {
    pub(super) fn carry_out(self: &Rc<Self>, effect: Effect) {
        let agent = self.clone();
        match effect {
            Effect::Pod(worker, effect) => self.carry_out_for(worker, effect),
            Effect::Changed => self.changes.send_replace(()),
            Effect::Event(key, event) => {
                let (pod, uid, owner) = (String::new(), String::new(), Some(key.short()));
                self.publish(None, PodEvent { event: *event, namespace: key.namespace, pod, uid, owner });
            }
            Effect::Request(Request::Fetch(fetch)) => drop(spawn_local(async move {
                let answer = agent.performer.fetch(agent.host.clone(), &fetch).await;
                agent.update(|core, now| core.controller.fetched(&fetch, answer, now));
            })),
            Effect::Devices(work) => drop(spawn_local(agent.do_device_work(work))),
            Effect::Routes => self.performer.network.wake.notify_one(),
            Effect::List => drop(spawn_local(agent.list_runtime())),
            Effect::Store(job) => drop(spawn_local(async move {
                let result = agent.write_to_disk(move || job.run(DISK)).await;
                agent.update(|core, now| core.store.finish_batch(result, now.boot));
                agent.changes.send_replace(());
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
            return drop(self.pods.borrow_mut().insert((pod.key.clone(), pod.host.uid.clone()), pod));
        }
        let pod = self.handle_of(&worker).expect("a worker's first effect adds it, and its last removes it");
        match effect {
            worker::Effect::Added => {}
            worker::Effect::Call(id, call) => {
                let (agent, caller) = (self.clone(), pod.clone());
                pod.begin_call(id, async move {
                    let reply = match agent.provide_devices(&caller, &call).await {
                        Ok(()) => agent.performer.perform(&caller, call).await,
                        Err(failure) => Err(failure),
                    };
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
                self.pods.borrow_mut().remove(&(pod.key.clone(), pod.host.uid.clone()));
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

    fn announce(&self, pod: &PodHandle, event: Event) {
        let (PodKey { namespace, name }, uid) = (pod.listed_key(), pod.host.uid.clone());
        let owner = Some(&pod.origin().owner).filter(|owner| owner.kind != Kind::Pod).map(|owner| owner.short());
        self.publish(Some(pod), PodEvent { event, namespace, pod: name, uid, owner });
    }

    /// One stream of events feeds the log, the metrics, the history and whoever listens.
    fn publish(&self, pod: Option<&PodHandle>, event: PodEvent) {
        event.log();
        metrics::count_event(&event.event);
        pod.inspect(|pod| pod.counts.count_event(&event.event));
        self.listeners.borrow_mut().retain_mut(|listener| listener(pod, &event));
        self.history.add(event);
    }
}
