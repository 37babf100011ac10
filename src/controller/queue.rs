//! The owners that are to be looked at: now, at a time, or when something that they wait for has happened.

use std::collections::{BTreeMap, BTreeSet};

use crate::pod::Moment;
use crate::spec::{ObjectKey, PodKey};
use crate::store::{Origin, Store};

/// What pods are made for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Local(ObjectKey),
    /// A pod at the API server.
    Bound(PodKey),
}

/// Local objects come first, and of each the oldest.
pub type Rank = (bool, i64);

impl Owner {
    pub fn of(key: &PodKey, origin: &Origin) -> Self {
        if origin.is_bound() { Self::Bound(key.clone()) } else { Self::Local(origin.owner.clone()) }
    }

    pub fn rank(&self, store: &Store) -> Rank {
        match self {
            Self::Local(key) => (false, store.get(key).map_or(0, |stored| stored.number.cast_signed())),
            Self::Bound(key) => (true, store.binding(key).map_or(0, |binding| binding.created)),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    /// For the pod of that name to go.
    Name(PodKey),
    /// For the room that stopping pods still hold.
    LeavingPods,
    /// For any pod to give up its room.
    Room,
    /// For that object to change.
    Object(ObjectKey),
    /// For an import.
    Images,
    ClockStep,
    Sources,
    /// For containerd's first listing, or for something of a pod without a record.
    Orphans,
    /// For a pod that a kubelet has left to become podward's.
    KubeletPods,
    OtherOwners,
    DeletedClaims,
    Shutdown,
    /// For one of the node's conditions to come or go.
    Pressure,
}

#[derive(Default)]
pub struct Queue {
    /// Not ranked yet.
    added: BTreeSet<Owner>,
    due: BTreeSet<(Rank, Owner)>,
    timers: BTreeSet<(Moment, Owner)>,
    deadlines: BTreeMap<Owner, Moment>,
    waiting: BTreeMap<Wait, BTreeSet<Owner>>,
    with_problems: BTreeSet<Owner>,
}

impl Queue {
    pub fn add(&mut self, owner: Owner) {
        self.added.insert(owner);
    }

    pub fn wait(&mut self, owner: &Owner, what: Wait) {
        self.waiting.entry(what).or_default().insert(owner.clone());
    }

    pub fn is_awaited(&self, what: &Wait) -> bool {
        self.waiting.contains_key(what)
    }

    pub fn wake(&mut self, what: &Wait) {
        self.added.extend(self.waiting.remove(what).into_iter().flatten());
    }

    pub fn set_deadline(&mut self, owner: &Owner, deadline: Option<Moment>) {
        self.deadlines.remove_entry(owner).map(|(owner, at)| self.timers.remove(&(at, owner)));
        if let Some(at) = deadline {
            self.deadlines.insert(owner.clone(), at);
            self.timers.insert((at, owner.clone()));
        }
    }

    pub fn next(&mut self, store: &Store, now: Moment) -> Option<Owner> {
        while let Some((_, owner)) = self.timers.first().filter(|(at, _)| *at <= now).cloned() {
            self.set_deadline(&owner, None);
            self.add(owner);
        }
        self.due.extend(std::mem::take(&mut self.added).into_iter().map(|owner| (owner.rank(store), owner)));
        self.due.pop_first().map(|(_, owner)| owner)
    }

    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.due.is_empty()
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// Returns whether the owner has problems, or had some until now.
    pub fn note_problems(&mut self, owner: &Owner, has_some: bool) -> bool {
        if has_some {
            self.with_problems.insert(owner.clone());
        }
        has_some || self.with_problems.remove(owner)
    }
}
