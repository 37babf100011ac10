//! All the workers: by name, by deadline, and by the ids that the runtime's events carry.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use super::{Effect, Input, Worker};
use crate::pod::{self, Id, Moment, Now, Stage};
use crate::spec::PodKey;

/// Exits of containers that no pod knows yet, or that are someone else's.
const MAX_UNCLAIMED: usize = 256;

/// Only [`Workers`] changes it. A reader may keep it after the pod has gone.
pub type SharedWorker = Rc<RefCell<Worker>>;

struct Entry {
    worker: SharedWorker,
    key: Rc<PodKey>,
    deadline: Option<Moment>,
    ids: Vec<Id>,
}

#[derive(Default)]
pub struct Workers {
    by_name: BTreeMap<PodKey, Entry>,
    by_id: BTreeMap<Id, SharedWorker>,
    timers: BTreeSet<(Moment, Rc<PodKey>)>,
    /// An event can come before the listing that tells a pod of its container.
    unclaimed: VecDeque<(Id, pod::Input)>,
    effects: Vec<(SharedWorker, Effect)>,
    changed: BTreeSet<Rc<PodKey>>,
}

impl Workers {
    pub fn get(&self, key: &PodKey) -> Option<&SharedWorker> {
        self.by_name.get(key).map(|entry| &entry.worker)
    }

    pub fn all(&self) -> impl Iterator<Item = &SharedWorker> {
        self.by_name.values().map(|entry| &entry.worker)
    }

    /// `first` says how the runtime is.
    pub fn add(&mut self, worker: Worker, first: pod::Input, now: Now) {
        let (key, worker) = (worker.key.clone(), Rc::new(RefCell::new(worker)));
        let entry = Entry { worker: worker.clone(), key: Rc::new(key.clone()), deadline: None, ids: Vec::new() };
        assert!(self.by_name.insert(key, entry).is_none(), "the controller makes no pod under a name that is taken");
        self.emit(&worker, Effect::Added);
        self.step(&worker, Input::Pod(first), now, true);
    }

    pub fn rename(&mut self, from: &PodKey, to: PodKey) {
        let Some(mut entry) = self.by_name.remove(from) else { return };
        let before = std::mem::replace(&mut entry.key, Rc::new(to.clone()));
        entry
            .deadline
            .map(|at| (self.timers.remove(&(at, before.clone())), self.timers.insert((at, entry.key.clone()))));
        self.changed.extend([before, entry.key.clone()]);
        entry.worker.borrow_mut().key = to.clone();
        self.emit(&entry.worker, Effect::Changed);
        assert!(self.by_name.insert(to, entry).is_none(), "the controller gives no pod a name that is taken");
    }

    pub fn send(&mut self, worker: &SharedWorker, input: Input, now: Now) {
        if worker.borrow().machine.stage() != Stage::Gone {
            self.step(worker, input, now, false);
        }
    }

    pub fn emit(&mut self, worker: &SharedWorker, effect: Effect) {
        self.effects.push((worker.clone(), effect));
    }

    pub fn route(&mut self, id: Id, event: pod::Input, now: Now) {
        if let Some(worker) = self.by_id.get(&id).cloned() {
            return self.send(&worker, Input::Pod(event), now);
        }
        if self.unclaimed.len() == MAX_UNCLAIMED {
            self.unclaimed.pop_front();
        }
        self.unclaimed.push_back((id, event));
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub fn tick(&mut self, now: Now) {
        let due = self.timers.iter().take_while(|(at, _)| *at <= now.boot);
        for worker in due.map(|(_, key)| self.by_name[&**key].worker.clone()).collect::<Vec<_>>() {
            self.send(&worker, Input::Pod(pod::Input::Tick), now);
        }
    }

    pub fn take_effects(&mut self) -> Vec<(SharedWorker, Effect)> {
        std::mem::take(&mut self.effects)
    }

    /// The names of the pods that have come, changed or gone.
    pub fn take_changed(&mut self) -> BTreeSet<Rc<PodKey>> {
        std::mem::take(&mut self.changed)
    }

    fn step(&mut self, shared: &SharedWorker, input: Input, now: Now, is_new: bool) {
        let mut worker = shared.borrow_mut();
        let has_changed = worker.step(input, now, &mut |effect| self.effects.push((shared.clone(), effect))) || is_new;
        let is_gone = worker.machine.stage() == Stage::Gone;
        let entry = self.by_name.get_mut(&worker.key).expect("a worker is listed until it has gone");
        let deadline = worker.deadline().filter(|_| !is_gone);
        if entry.deadline != deadline {
            std::mem::replace(&mut entry.deadline, deadline).map(|at| self.timers.remove(&(at, entry.key.clone())));
            self.timers.extend(deadline.map(|at| (at, entry.key.clone())));
        }
        if !has_changed {
            return;
        }
        self.changed.insert(entry.key.clone());
        let mut claimed = VecDeque::new();
        if is_gone || !worker.machine.ids().eq(&entry.ids) {
            entry.ids.drain(..).for_each(|id| drop(self.by_id.remove(&id)));
            entry.ids.extend(worker.machine.ids().filter(|_| !is_gone).cloned());
            self.by_id.extend(entry.ids.iter().map(|id| (id.clone(), shared.clone())));
            (claimed, self.unclaimed) = self.unclaimed.drain(..).partition(|(id, _)| entry.ids.contains(id));
        }
        if is_gone {
            self.by_name.remove(&worker.key);
            self.emit(shared, Effect::Gone);
        }
        drop(worker);
        claimed.into_iter().for_each(|(_, event)| self.send(shared, Input::Pod(event), now));
    }
}
