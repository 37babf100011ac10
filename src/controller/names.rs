//! Which pod has which name. No record holds a predecessor's other name, so a crash cannot leave a renaming half done.

use super::queue::{Owner, Wait};
use super::{Action, Controller, PodInfo, template};
use crate::pod::Now;
use crate::problem::Problem;
use crate::spec::{Kind, ObjectKey, PodKey};
use crate::store::{Slot, Store};

impl Controller {
    /// A pod that has its name keeps it, but for its successor. A Pod object has no second name, so it has first call on
    /// a free one.
    pub(super) fn choose_name(&mut self, store: &Store, owner: &ObjectKey, slot: Slot) -> Result<PodKey, Problem> {
        let suffix = self.name_suffix();
        let names = template::names(owner, slot, &suffix);
        let is_reserved = |name: &PodKey| {
            let bare = name.name.strip_suffix(&suffix).unwrap_or(&name.name);
            owner.kind != Kind::Pod && store.get(&ObjectKey::new(Kind::Pod, &name.namespace, bare)).is_some()
        };
        let mut free = names.iter().filter(|name| self.can_take(owner, name) && !is_reserved(name));
        // It may be running under its second name, with its record lost.
        let orphaned = free.clone().skip(1).find(|name| self.orphans.has_named(name));
        if let Some(name) = orphaned.or(free.next()) {
            return Ok(name.clone());
        }
        let waiter = Owner::Local(owner.clone());
        names.iter().for_each(|name| self.queue.wait(&waiter, Wait::Name(name.clone())));
        self.queue.wait(&waiter, Wait::Sources);
        let holder = self.pods.get(&names[0]).map_or("a Pod".to_owned(), |pod| pod.info.origin.to_string());
        let cause = format!("{holder} has a pod of that name already; rename one of them");
        Err(Problem::new("manifest_clash", format!("pod {} of {owner} is not started", names[0]), cause))
    }

    fn can_take(&self, owner: &ObjectKey, name: &PodKey) -> bool {
        self.pods.get(name).map(|pod| &pod.info).is_none_or(|PodInfo { uid, origin, .. }| {
            origin.owner == *owner && owner.kind.is_workload() && self.pods.get(&name.as_predecessor(uid)).is_none()
        })
    }

    /// For a name that [can be taken](Self::can_take).
    pub(super) fn make_way(&mut self, name: &PodKey, now: Now) {
        if let Some(other) = self.pods.get(name).map(|holder| name.as_predecessor(&holder.info.uid)) {
            self.rename(name, other, now);
        }
    }

    /// A pod that stays gets its name back, unless a successor has it. That undoes a rollout, or a recovery's guess.
    pub(super) fn return_names(&mut self, owner: &ObjectKey, is_current: impl Fn(&PodKey) -> bool, now: Now) {
        let staying = self
            .pods
            .of_owner(owner)
            .filter(|(key, pod)| !pod.info.is_deleted && key.name != pod.info.pod.metadata.name);
        let mut staying: Vec<_> = staying.map(|(key, pod)| (key.clone(), PodKey::of(&pod.info.pod))).collect();
        staying.sort_by_key(|(key, _)| !is_current(key));
        let mut returned = Vec::new();
        for (key, own) in staying {
            let yields = |holder: &PodInfo| holder.is_deleted || (is_current(&key) && !is_current(&own));
            if self.can_take(owner, &own)
                && !returned.contains(&own)
                && self.pods.get(&own).is_none_or(|it| yields(&it.info))
            {
                self.make_way(&own, now);
                self.rename(&key, own.clone(), now);
                returned.push(own);
            }
        }
    }

    fn rename(&mut self, from: &PodKey, to: PodKey, now: Now) {
        let Some(pod) = self.pods.get(from) else { return };
        let (info, ready_since) = (pod.info.clone(), pod.ready_since);
        self.pod_changed(from, None, now);
        self.pod_changed(&to, Some(info), now);
        self.pods.get_mut(&to).into_iter().for_each(|pod| pod.ready_since = ready_since);
        self.actions.push(Action::Rename { from: from.clone(), to });
    }
}
