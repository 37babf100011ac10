//! The pods that a stopped kubelet has left to a Node. Each becomes a pod of podward's, which then runs on or is stopped
//! in its order like any other. Until it has, no pod starts that has its name or one of its host ports.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::queue::{Owner, Wait};
use super::{Action, Controller, Entry, NewPod, PodInfo, PodResources};
use crate::pod::{Grace, Now};
use crate::problem::Problem;
use crate::spec::{AnyKey, Kind, ObjectKey, Pod, PodKey};
use crate::store::{KubeletCopy, Origin, Source, Store, derive_uid};

/// By the kubelet's UID.
pub type KubeletPods = BTreeMap<String, KubeletPod>;

#[derive(Debug, Clone)]
pub struct KubeletPod {
    pub resources: PodResources,
    /// As much as containerd knows of it: its containers, their ports and preStop hooks, and its grace period.
    pub outline: Arc<Pod>,
}

#[derive(Default)]
pub(super) struct Inheritance {
    /// The runtime has yet to be listed. No pod is made before that, however long it takes.
    is_awaited: bool,
    /// What the kubelet has added to the names of its static pods.
    suffix: String,
    listed: KubeletPods,
    /// Those that have become podward's. A listing can be older than their end, so this outlasts them.
    taken: BTreeSet<String>,
    /// What the pods that wait are waiting for.
    waits: BTreeMap<PodKey, Problem>,
    has_problems: bool,
    is_due: bool,
}

pub(super) enum Inherited {
    Nothing,
    Same(KubeletCopy),
    Wait,
}

/// The API server's are UUIDs. The kubelet gives a static pod a digest of its manifest.
fn is_static(uid: &str) -> bool {
    uid.len() != 36
}

fn shared_port(one: &Pod, other: &Pod) -> Option<u16> {
    let ports = |pod: &Pod| -> Vec<_> {
        pod.spec.lasting_ports().filter_map(|port| Some((port.host_port?, port.protocol))).collect()
    };
    let taken = ports(other);
    ports(one).into_iter().find(|port| taken.contains(port)).map(|(number, _)| number)
}

impl Inheritance {
    pub fn is_awaited(&self) -> bool {
        self.is_awaited
    }

    pub fn is_due(&self) -> bool {
        self.is_due
    }

    pub fn has(&self, uid: &str) -> bool {
        self.listed.contains_key(uid)
    }

    fn untaken(&self) -> impl Iterator<Item = (&String, &KubeletPod)> {
        self.listed.iter().filter(|(uid, _)| !self.taken.contains(*uid))
    }
}

impl Controller {
    /// For an agent that takes a kubelet's place on the host of that name.
    pub fn expect_kubelet_pods(&mut self, host_name: &str) {
        (self.kubelet.is_awaited, self.kubelet.suffix) = (true, format!("-{host_name}"));
    }

    /// Comes before [`Self::listed`].
    pub fn kubelet_pods_listed(&mut self, listed: KubeletPods) {
        let own = self.pods.all().filter(|_| !listed.is_empty());
        let in_use = own.filter_map(|it| it.origin.kubelet_uid(&it.uid).filter(|_| !it.is_refused));
        self.kubelet.taken.extend(in_use.map(str::to_owned));
        self.kubelet.taken.retain(|uid| listed.contains_key(uid));
        self.kubelet.is_due = !listed.is_empty() || self.kubelet.has_problems;
        (self.kubelet.listed, self.kubelet.is_awaited) = (listed, false);
        self.wake_heirs();
    }

    /// What the last listing showed of the kubelet's pod with that UID.
    pub fn kubelet_pod(&self, uid: &str) -> Option<&KubeletPod> {
        self.kubelet.listed.get(uid)
    }

    /// Whether a kubelet's pod with that UID may exist, and has yet to become podward's.
    pub fn may_inherit(&self, uid: &str) -> bool {
        self.kubelet.is_awaited || self.kubelet.untaken().any(|(theirs, _)| theirs == uid)
    }

    fn wake_heirs(&mut self) {
        self.kubelet.waits.clear();
        self.queue.wake(&Wait::KubeletPods);
    }

    /// The name that podward has for it. Outside a cluster, local pods have no suffix.
    fn own_name(&self, uid: &str, theirs: &KubeletPod) -> PodKey {
        let PodKey { namespace, name } = &theirs.resources.key;
        let bare = name.strip_suffix(&self.kubelet.suffix).filter(|_| is_static(uid));
        let name = bare.map_or_else(|| name.clone(), |bare| format!("{bare}{}", self.name_suffix()));
        PodKey { namespace: namespace.clone(), name }
    }

    /// For a pod that is about to be made with this UID.
    pub(super) fn claim_kubelet_pod(&mut self, owner: &Owner, name: &PodKey, pod: &Pod, uid: &str) -> Inherited {
        let is_same = |(theirs, it): &(&String, &KubeletPod)| match owner {
            Owner::Bound(_) => *theirs == uid,
            // One that is down has something to tell only if it can have finished. And a spec cannot stop a
            // container in order that it does not have.
            Owner::Local(key) => {
                key.kind == Kind::Pod
                    && self.own_name(theirs, it) == *name
                    && (it.resources.is_up() || pod.spec.can_finish())
                    && it.outline.spec.containers.iter().all(|running| pod.spec.index_of(&running.name).is_some())
            }
        };
        let same = self.kubelet.untaken().filter(is_same).max_by_key(|(_, it)| it.resources.is_up());
        if let Some(copy) = same.map(|(uid, it)| KubeletCopy { uid: uid.clone(), name: it.resources.key.name.clone() })
        {
            return Inherited::Same(copy);
        }
        let in_the_way = self.kubelet.untaken().filter(|(_, it)| it.resources.is_up()).find_map(|(theirs, it)| {
            let what = match self.own_name(theirs, it) == *name {
                true => "its name".to_owned(),
                false => format!("its host port {}", shared_port(pod, &it.outline)?),
            };
            Some(format!("the kubelet's pod {} has {what}, and runs for as long as it may be wanted", it.resources.key))
        });
        let Some(cause) = in_the_way else { return Inherited::Nothing };
        self.queue.wait(owner, Wait::KubeletPods);
        self.kubelet.waits.insert(name.clone(), Problem::new("kubelet_conflict", format!("pod {name} waits"), cause));
        Inherited::Wait
    }

    pub(super) fn inherit(&mut self, copy: &KubeletCopy, uid: &str) {
        self.kubelet.taken.insert(copy.uid.clone());
        self.orphans.adopt(uid);
        self.wake_heirs();
    }

    /// Once every owner has had its turn: stops those that nothing asks for, as soon as that is certain.
    pub(super) fn stop_unwanted_kubelet_pods(&mut self, store: &Store, now: Now) {
        self.kubelet.is_due = false;
        let untaken: Vec<_> = self.kubelet.untaken().map(|(uid, it)| (uid.clone(), it.clone())).collect();
        let mut problems = Vec::new();
        for (uid, theirs) in untaken {
            let name = self.own_name(&uid, &theirs);
            match self.fate_of(store, &uid, &name, &theirs) {
                Fate::Stop(pod, grace) => self.stop_kubelet_pod(uid, name, (&theirs, pod), grace, now),
                Fate::Unattended(cause) if theirs.resources.is_up() => {
                    let message = format!("the kubelet's pod {} runs on unattended", theirs.resources.key);
                    problems.push(Problem::new("kubelet_conflict", message, cause));
                }
                Fate::Unattended(_) | Fate::Keep => {}
            }
        }
        problems.extend(self.kubelet.waits.values().cloned());
        if std::mem::replace(&mut self.kubelet.has_problems, !problems.is_empty()) || !problems.is_empty() {
            self.actions.push(Action::Problems("the kubelet's pods".into(), problems));
        }
    }

    fn fate_of(&self, store: &Store, uid: &str, name: &PodKey, theirs: &KubeletPod) -> Fate {
        let is_free = self.pods.get(name).is_none();
        let bare = name.name.strip_suffix(&self.name_suffix());
        let has_manifest = bare.is_some_and(|it| store.get(&ObjectKey::new(Kind::Pod, &name.namespace, it)).is_some());
        let may_be_claimed = has_manifest && is_free && !self.kubelet.waits.contains_key(name);
        match store.binding(name).filter(|binding| binding.uid == uid) {
            Some(binding) => match binding.deletion {
                Some(seconds) if is_free => Fate::Stop(binding.pod.clone(), Grace::Seconds(seconds)),
                None if binding.has_ended && is_free && theirs.resources.is_up() => {
                    Fate::Stop(binding.pod.clone(), Grace::FromSpec)
                }
                None if binding.pod.is_none() => Fate::Unattended("podward cannot run it; delete it to stop it"),
                _ => Fate::Keep,
            },
            None if may_be_claimed || !store.has_read_folder() => Fate::Keep,
            None if is_static(uid) && !has_manifest && !store.is_whole() => {
                Fate::Unattended("its manifest may be one that cannot be read; correct or remove that")
            }
            None if is_static(uid) && !has_manifest && store.skips_a_file() => Fate::Unattended(
                "its manifest may be a file that does not end in .yaml, .yml or .json; rename or remove that",
            ),
            None if is_static(uid) || store.is_certain_of(&Source::Cluster) => Fate::Stop(None, Grace::FromSpec),
            None if self.settings.node_name.is_none() => Fate::Unattended("the agent has no --kubeconfig"),
            None => Fate::Keep,
        }
    }

    /// It becomes a pod that is deleted from the start.
    fn stop_kubelet_pod(
        &mut self,
        kubelet_uid: String,
        mut name: PodKey,
        (theirs, spec): (&KubeletPod, Option<Arc<Pod>>),
        grace: Grace,
        now: Now,
    ) {
        let uid = if is_static(&kubelet_uid) { derive_uid(&kubelet_uid) } else { kubelet_uid.clone() };
        if self.pods.get(&name).is_some() {
            name = name.as_predecessor(&uid);
        }
        let mut pod = spec.unwrap_or_else(|| theirs.outline.clone());
        if PodKey::of(&pod) != name {
            let metadata = &mut Arc::make_mut(&mut pod).metadata;
            (metadata.namespace, metadata.name) = (name.namespace.clone(), name.name.clone());
        }
        let owner = ObjectKey::new(Kind::Pod, &name.namespace, &name.name);
        // Should a crash lose the deletion, that source is found not to ask for it.
        let source =
            if is_static(&kubelet_uid) { Source::Applied(AnyKey::Known(owner.clone())) } else { Source::Cluster };
        let entry = Entry::Inherited(KubeletCopy { uid: kubelet_uid, name: theirs.resources.key.name.clone() });
        self.create(&name, NewPod { uid, pod, origin: Origin::new(source, owner), entry }, now);
        self.delete_pod(&name, grace);
        // A pod that wants its ports must wait for them, and not be refused.
        let deleted = self.pods.get(&name).map(|it| PodInfo { is_deleted: true, ..it.info.clone() });
        self.pod_changed(&name, deleted, now);
    }
}

enum Fate {
    /// Its owner will claim it, it has ended, or it is too early to tell.
    Keep,
    Unattended(&'static str),
    /// With its spec, if that is known.
    Stop(Option<Arc<Pod>>, Grace),
}
