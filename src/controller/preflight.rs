//! A pod that has to stop before its successor starts is kept until that one has its room, its data and its images.

use std::sync::Arc;
use std::time::Duration;

use super::plan::Plan;
use super::queue::{Owner, Wait};
use super::{Action, Controller, Request, data, template};
use crate::pod::{Moment, Now, doubled};
use crate::spec::{Object, ObjectKey, Pod};
use crate::store::{Store, Stored};

/// An image may be imported behind the agent's back.
const LOOK_INTERVAL: Duration = Duration::from_secs(5);
const PULL_DELAYS: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(300));

/// Answered by [`Controller::fetched`].
#[derive(Debug)]
pub struct Fetch {
    pub owner: ObjectKey,
    pub pod: Arc<Pod>,
    /// Those of its pull secrets and claims that exist.
    pub objects: Vec<Arc<Object>>,
    pub may_pull: bool,
}

/// Of the part that only the runtime and the disk can answer.
pub struct Preflight {
    pod: Arc<Pod>,
    is_asking: bool,
    answer: Option<Result<(), String>>,
    failed_pulls: u32,
    next_look: Moment,
    next_pull: Moment,
}

pub enum Hold {
    Fetching,
    Lacks(String),
}

impl Controller {
    /// Turns the plan's `stop_first` into deletes, or says why not.
    pub(super) fn preflight(&mut self, store: &Store, stored: &Stored, plan: &mut Plan, now: Now) -> Option<Hold> {
        let (key, object) = stored.key.known().zip(stored.object())?;
        let mut hold = None;
        for name in std::mem::take(&mut plan.stop_first) {
            let old = self.pods.get(&name)?.info.clone();
            // The kubelet's pod runs, though its machine may not have seen that yet.
            let has_run = old.progress.has_run || old.origin.inherited.is_some();
            // With nothing to lose, the new pod is the better place to see what is wrong.
            if !has_run || old.progress.end.is_some() {
                plan.delete.push(name);
                continue;
            }
            if hold.is_some() {
                continue;
            }
            let new = template::pod(object, old.origin.slot.unwrap_or_default(), &old.pod.metadata.name)?;
            let owner = Owner::Local(key.clone());
            // It may be a larger pod that the node could never take. But room is no reason to keep a pod that is down.
            let may_serve = old.progress.ready_since.is_some() || old.origin.inherited.is_some();
            let refusal = may_serve.then(|| self.admission.refusal_in_place_of(&name, &old, &new)).flatten();
            let refusal = refusal.or_else(|| self.refusal_under_pressure(&new, false)).map(|refusal| refusal.message);
            if refusal.is_some() {
                self.queue.wait(&owner, Wait::Pressure);
                self.queue.wait(&owner, Wait::Room);
            }
            let lack =
                data::lack(store, &new).map(|(object, why)| (self.queue.wait(&owner, Wait::Object(object)), why).1);
            hold = refusal.or(lack).map(Hold::Lacks).or_else(|| self.fetch(store, key, new, plan, now));
            plan.delete.extend(hold.is_none().then_some(name));
        }
        hold
    }

    fn fetch(&mut self, store: &Store, key: &ObjectKey, pod: Pod, plan: &mut Plan, now: Now) -> Option<Hold> {
        let place = &mut self.tracked.get_mut(key)?.preflight;
        let needs = |pod: &Pod| {
            let images: Vec<_> = pod.spec.all_containers().map(|it| (it.image.clone(), it.image_pull_policy)).collect();
            (images, pod.spec.image_pull_secrets.clone(), pod.spec.volumes.len())
        };
        place
            .take_if(|it| it.pod.metadata.name == pod.metadata.name && *it.pod != pod || needs(&it.pod) != needs(&pod));
        let (next_look, next_pull) = (now.boot, now.boot);
        let fresh =
            || Preflight { pod: pod.into(), is_asking: false, answer: None, failed_pulls: 0, next_look, next_pull };
        let it = place.get_or_insert_with(|| fresh().into());
        let hold = match &it.answer {
            Some(Ok(())) => return None,
            Some(Err(why)) => Hold::Lacks(why.clone()),
            None => Hold::Fetching,
        };
        if !it.is_asking && it.next_look <= now.boot {
            it.is_asking = true;
            let (pod, may_pull) = (it.pod.clone(), it.next_pull <= now.boot);
            let fetch = Fetch { owner: key.clone(), objects: data::objects_of(store, &pod), pod, may_pull };
            self.actions.push(Action::Request(Request::Fetch(fetch)));
        } else if !it.is_asking {
            plan.review_at(it.next_look);
            self.queue.wait(&Owner::Local(key.clone()), Wait::Images);
        }
        Some(hold)
    }

    pub fn fetched(&mut self, fetch: &Fetch, answer: Result<(), String>, now: Now) {
        let asked = self.tracked.get_mut(&fetch.owner).and_then(|tracked| tracked.preflight.as_mut());
        let Some(it) = asked.filter(|it| Arc::ptr_eq(&it.pod, &fetch.pod)) else { return };
        (it.is_asking, it.next_look) = (false, now.boot + LOOK_INTERVAL);
        if fetch.may_pull {
            it.next_pull = now.boot + doubled(PULL_DELAYS.0, it.failed_pulls, PULL_DELAYS.1);
            it.failed_pulls += 1;
        }
        // A look that finds nothing says less than the pull that failed.
        if fetch.may_pull || answer.is_ok() {
            it.answer = Some(answer);
        }
        self.queue.add(Owner::Local(fetch.owner.clone()));
    }

    /// An image has been imported.
    pub fn images_changed(&mut self) {
        self.tracked.values_mut().flat_map(|it| &mut it.preflight).for_each(|it| it.next_look = Moment::default());
        self.queue.wake(&Wait::Images);
    }
}
