//! Removing dead containers and sandboxes, one at a time. A listing finds them again after a crash.

use super::calls::Slot;
use super::machine::RecordStage;
use super::obstacle::Operation;
use super::{Call, Durability, Failure, Id, Machine};

#[derive(Debug)]
pub(super) struct Leftover {
    id: Id,
    kind: Kind,
}

#[derive(Debug)]
enum Kind {
    Container,
    Sandbox { stopped_cleanly: bool, flush: Flush },
}

/// With a sandbox goes the runtime's proof that the pod has run, so the record is flushed first.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Flush {
    Due,
    /// A flush that began earlier may not hold what happened in this sandbox.
    InFlight,
    Over,
}

impl Leftover {
    fn removal(&self, skips_flush: bool) -> Option<Call> {
        match self.kind {
            Kind::Container => Some(Call::RemoveContainer(self.id.clone())),
            Kind::Sandbox { stopped_cleanly, flush } => (skips_flush || flush == Flush::Over)
                .then(|| Call::RemoveSandbox { id: self.id.clone(), stopped_cleanly }),
        }
    }

    fn flush(&mut self) -> Option<&mut Flush> {
        if let Kind::Sandbox { flush, .. } = &mut self.kind { Some(flush) } else { None }
    }
}

impl Machine {
    pub(super) fn is_leftover(&self, id: &Id) -> bool {
        self.leftovers.iter().any(|leftover| leftover.id == *id)
    }

    pub(super) fn discard_container(&mut self, id: Id) {
        self.add_leftover(id, Kind::Container);
    }

    pub(super) fn discard_sandbox(&mut self, id: Id, stopped_cleanly: bool) {
        self.add_leftover(id, Kind::Sandbox { stopped_cleanly, flush: Flush::Due });
    }

    fn add_leftover(&mut self, id: Id, kind: Kind) {
        if !self.is_leftover(&id) {
            self.leftovers.push(Leftover { id, kind });
        }
    }

    /// The flush has a slot of its own, since it hangs for as long as the disk does.
    pub(super) fn remove_leftovers(&mut self) {
        // If a power cut undoes a delete, only a pod that can finish minds running again.
        let skips_flush =
            (self.deletion().is_some() && !self.pod.spec.can_finish()) || self.record == RecordStage::Removed;
        let needs_flush =
            !skips_flush && self.record != RecordStage::Outdated && self.flushes(Flush::Due).next().is_some();
        if needs_flush && self.call(Call::Record(Durability::Flushed)) {
            self.flushes(Flush::Due).for_each(|flush| *flush = Flush::InFlight);
        }
        if let Some(removal) = self.leftovers.iter().find_map(|leftover| leftover.removal(skips_flush)) {
            self.call(removal);
        }
    }

    fn flushes(&mut self, which: Flush) -> impl Iterator<Item = &mut Flush> {
        self.leftovers.iter_mut().filter_map(Leftover::flush).filter(move |flush| **flush == which)
    }

    pub(super) fn flush_over(&mut self) {
        self.calls.resume(Slot::Flush);
        self.flushes(Flush::InFlight).for_each(|flush| *flush = Flush::Over);
    }

    pub(super) fn flush_failed(&mut self, failure: &Failure) {
        // Only a final result is worth keeping a dead sandbox for.
        if self.state.outcome.is_none() && self.deletion().is_none() {
            return self.flush_over();
        }
        self.flushes(Flush::InFlight).for_each(|flush| *flush = Flush::Due);
        match self.deletion() {
            // A removal works on a full disk, which its containers may be filling.
            Some(_) => self.record = RecordStage::Outdated,
            None => self.note_obstacle(Operation::Remove, failure),
        }
    }

    pub(super) fn removed(&mut self, id: &Id) {
        self.leftovers.retain(|leftover| leftover.id != *id);
        self.calls.resume(Slot::Remove);
        if self.leftovers.is_empty() {
            self.clear_obstacle(Operation::Remove);
        }
    }

    pub(super) fn removal_failed(&mut self, id: &Id, failure: &Failure) {
        // One that cannot be removed must not hold up the rest.
        if let Some(position) = self.leftovers.iter().position(|leftover| leftover.id == *id) {
            let mut leftover = self.leftovers.remove(position);
            // The pod may have an outcome by the next try.
            if let Some(flush) = leftover.flush() {
                *flush = Flush::Due;
            }
            self.leftovers.push(leftover);
        }
        self.note_obstacle(Operation::Remove, failure);
    }
}
