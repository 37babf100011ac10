//! Which volumes the node's pods have, and the next step for each. Every rule of order is here.
//!
//! A volume is staged once for the node, and published once for each pod. Both go through the same states:
//!
//! ```text
//!          Record            SetUp
//! Absent ◀───────▶ Clear ◀──────────▶ Done, or Uncertain if the answer does not tell
//!          Forget           TearDown
//! ```
//!
//! No driver is called without a record, so whatever a crash leaves is found, as `Uncertain`.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::pod::{Moment, doubled};
use crate::spec::{CsiIdentity, CsiKind, VolumeId};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(15);
/// As many as pass while the drivers register after a start.
const QUIET_FAILURES: u32 = 3;

/// One volume of one pod.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    /// Its UID.
    pub pod: String,
    pub name: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Action {
    Record,
    SetUp,
    TearDown,
    /// Removes the mount point and then the record. It fails while something is mounted there.
    Forget,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    pub action: Action,
    pub is_staging: bool,
    /// For whom. Only the way down of a staging is for nobody.
    pub target: Option<Target>,
    /// As it is staged.
    pub volume: CsiIdentity,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Failure {
    pub message: String,
    pub may_have_acted: bool,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    Step(Step),
    /// Until then, or until something changes.
    Wait(Option<Moment>),
    /// The node has nothing of the volume any more.
    Gone,
}

/// Why a pod's volume is not yet as it should be.
#[derive(Debug, PartialEq)]
pub struct Pending {
    pub id: VolumeId,
    pub name: String,
    pub cause: Option<String>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Terms {
    /// The pod's sandbox stands, and was not made before this volume was published.
    pub is_in_use: bool,
    /// `ReadWriteOncePod`.
    pub is_exclusive: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Absent,
    /// On record, and known not to be set up.
    Clear,
    Uncertain,
    Done,
}

#[derive(Default)]
struct Part {
    state: State,
    /// For certain. After a failure to write or remove it, the record may be either there or not.
    is_recorded: bool,
    failures: u32,
    cause: Option<String>,
    not_before: Option<Moment>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Demand {
    /// It was found on record, and stays until its pod is known to have gone.
    #[default]
    Unknown,
    Wanted {
        is_exclusive: bool,
    },
    Released,
}

#[derive(Default)]
struct Publication {
    part: Part,
    demand: Demand,
}

struct Volume {
    identity: CsiIdentity,
    staging: Part,
    publications: BTreeMap<Target, Publication>,
}

#[derive(Default)]
pub struct Ledger {
    volumes: BTreeMap<VolumeId, Volume>,
    /// The names of volumes that are published somewhere without a readable record.
    damaged: Vec<String>,
}

impl Part {
    fn way_up(&self) -> Action {
        if self.is_recorded { Action::SetUp } else { Action::Record }
    }

    fn way_down(&self) -> Action {
        if matches!(self.state, State::Absent | State::Clear) { Action::Forget } else { Action::TearDown }
    }

    fn start_afresh(&mut self) {
        *self = Self { state: self.state, is_recorded: self.is_recorded, ..Self::default() };
    }
}

impl Volume {
    fn needs_staging(&self) -> bool {
        self.identity.kind != CsiKind::Inline && self.staging.state != State::Done
    }

    fn is_taken_from(&self, own: &Publication) -> bool {
        own.demand == Demand::Wanted { is_exclusive: true }
            && own.part.state == State::Absent
            && self.publications.values().any(|other| other.part.state != State::Absent)
    }

    /// What there is to do, the most urgent first.
    fn steps(&self, may_unstage: bool) -> Vec<(&Part, Action, bool, Option<&Target>)> {
        let (mut down, mut up) = (Vec::new(), Vec::new());
        for (target, it) in &self.publications {
            match it.demand {
                Demand::Released => down.push((&it.part, it.part.way_down(), false, Some(target))),
                Demand::Unknown => {}
                Demand::Wanted { .. } if it.part.state == State::Done || self.is_taken_from(it) => {}
                Demand::Wanted { .. } if self.needs_staging() => {
                    up.push((&self.staging, self.staging.way_up(), true, Some(target)));
                }
                Demand::Wanted { .. } => up.push((&it.part, it.part.way_up(), false, Some(target))),
            }
        }
        if self.publications.is_empty() && may_unstage {
            down.push((&self.staging, self.staging.way_down(), true, None));
        }
        down.into_iter().chain(up).collect()
    }
}

impl Ledger {
    fn entry(&mut self, identity: &CsiIdentity) -> &mut Volume {
        let new = || Volume { identity: identity.clone(), staging: Part::default(), publications: BTreeMap::new() };
        self.volumes.entry(identity.id.clone()).or_insert_with(new)
    }

    /// For a record of an earlier agent: of a publication for that pod, or else of a staging.
    pub fn recall(&mut self, identity: &CsiIdentity, pod: Option<String>) {
        let volume = self.entry(identity);
        if identity.kind != CsiKind::Inline {
            volume.staging.state = State::Uncertain;
        }
        let part = match pod {
            Some(pod) => &mut volume.publications.entry(Target { pod, name: identity.name.clone() }).or_default().part,
            None => &mut volume.staging,
        };
        (part.state, part.is_recorded) = (State::Uncertain, true);
    }

    /// A pod may be using the volume of that name, so it stays staged.
    pub fn recall_damaged(&mut self, name: String) {
        self.damaged.push(name);
    }

    pub fn want(&mut self, identity: &CsiIdentity, pod: &str, terms: Terms) -> Result<(), &'static str> {
        let volume = self.entry(identity);
        if volume.identity.kind != identity.kind {
            return Err("the node has its volumeHandle in the other volumeMode");
        }
        if volume.publications.is_empty() {
            volume.staging.start_afresh();
        }
        let own = volume.publications.entry(Target { pod: pod.to_owned(), name: identity.name.clone() }).or_default();
        match own.demand {
            // So a container restarts while the driver or the API server is away.
            Demand::Unknown if terms.is_in_use && own.part.state == State::Uncertain => own.part.state = State::Done,
            Demand::Released => own.part.start_afresh(),
            Demand::Unknown | Demand::Wanted { .. } => {}
        }
        own.demand = Demand::Wanted { is_exclusive: terms.is_exclusive };
        Ok(())
    }

    /// For a pod of which nothing runs any more. Returns its volumes.
    pub fn release(&mut self, pod: &str) -> Vec<VolumeId> {
        let mut released = Vec::new();
        for (id, volume) in &mut self.volumes {
            for (_, own) in volume.publications.iter_mut().filter(|(target, _)| target.pod == pod) {
                if std::mem::replace(&mut own.demand, Demand::Released) != Demand::Released {
                    own.part.start_afresh();
                }
                released.push(id.clone());
            }
        }
        released
    }

    /// A step must be [finished](Self::finish) before the next is asked for: CSI allows one call for a volume at a time.
    pub fn next(&mut self, id: &VolumeId, now: Moment) -> Next {
        let Some(volume) = self.volumes.get_mut(id) else { return Next::Gone };
        let had_pods = !volume.publications.is_empty();
        volume.publications.retain(|_, it| it.demand != Demand::Released || it.part.state != State::Absent);
        if volume.publications.is_empty() && volume.staging.state == State::Absent {
            self.volumes.remove(id);
            return Next::Gone;
        }
        if volume.publications.is_empty() && had_pods {
            volume.staging.start_afresh();
        }
        // A kubelet's record of a staging has no name.
        let may_be_it = |name: &String| *name == volume.identity.name || volume.identity.name.is_empty();
        let steps = volume.steps(!self.damaged.iter().any(may_be_it));
        let Some(&(_, action, is_staging, target)) = steps.iter().find(|(part, ..)| part.not_before <= Some(now))
        else {
            return Next::Wait(steps.iter().filter_map(|(part, ..)| part.not_before).min());
        };
        let step = Step { action, is_staging, target: target.cloned(), volume: volume.identity.clone() };
        // It may be wanted again before the answer comes.
        if let (Action::TearDown, Some(part)) = (action, self.part(&step)) {
            part.state = State::Uncertain;
        }
        Next::Step(step)
    }

    fn part(&mut self, step: &Step) -> Option<&mut Part> {
        let volume = self.volumes.get_mut(&step.volume.id)?;
        match &step.target {
            Some(target) if !step.is_staging => volume.publications.get_mut(target).map(|it| &mut it.part),
            _ => Some(&mut volume.staging),
        }
    }

    pub fn finish(&mut self, step: &Step, outcome: Result<(), Failure>, now: Moment) {
        let Some(part) = self.part(step) else { return };
        if matches!(step.action, Action::Record | Action::Forget) {
            part.is_recorded = step.action == Action::Record && outcome.is_ok();
        }
        let Err(Failure { message, may_have_acted }) = outcome else {
            part.state = match step.action {
                Action::Record if part.state != State::Absent => part.state,
                Action::Record | Action::TearDown => State::Clear,
                Action::SetUp => State::Done,
                Action::Forget => State::Absent,
            };
            // A driver that only claims to have torn it down must not be asked ever faster.
            if step.action != Action::TearDown {
                part.start_afresh();
            }
            return;
        };
        part.state = match step.action {
            Action::Record if may_have_acted && part.state == State::Absent => State::Clear,
            Action::SetUp if may_have_acted => State::Uncertain,
            Action::Record | Action::SetUp => part.state,
            Action::TearDown | Action::Forget => State::Uncertain,
        };
        part.not_before = Some(now + doubled(FIRST_RETRY_DELAY, part.failures, MAX_RETRY_DELAY));
        (part.failures, part.cause) = (part.failures.saturating_add(1), Some(message));
    }

    /// For when something has changed that the volumes of this driver, or of any, may be waiting for.
    pub fn end_pauses(&mut self, driver: Option<&str>) {
        for volume in self.volumes.values_mut().filter(|it| driver.is_none_or(|name| it.identity.id.driver == name)) {
            let parts = volume.publications.values_mut().map(|it| &mut it.part).chain([&mut volume.staging]);
            parts.for_each(|part| (part.not_before, part.failures) = (None, 0));
        }
    }

    /// The first of the pod's volumes that is wanted and not published, or released and not gone.
    pub fn pending(&self, pod: &str) -> Option<Pending> {
        self.volumes.iter().find_map(|(id, volume)| {
            volume.publications.iter().filter(|(target, _)| target.pod == pod).find_map(|(target, own)| {
                let cause = match own.demand {
                    Demand::Unknown => return None,
                    Demand::Wanted { .. } if own.part.state == State::Done => return None,
                    Demand::Wanted { .. } if volume.is_taken_from(own) => {
                        Some("it is ReadWriteOncePod, and another pod has it".to_owned())
                    }
                    Demand::Wanted { .. } if volume.needs_staging() => volume.staging.cause.clone(),
                    Demand::Wanted { .. } | Demand::Released => own.part.cause.clone(),
                };
                Some(Pending { id: id.clone(), name: target.name.clone(), cause })
            })
        })
    }

    /// The volume as it is staged, if a pod that runs can have it from this publication.
    pub fn held(&self, id: &VolumeId, target: &Target) -> Option<&CsiIdentity> {
        let volume = self.volumes.get(id)?;
        let own = volume.publications.get(target)?;
        let is_found = own.demand == Demand::Unknown;
        (is_found || (own.demand != Demand::Released && own.part.state == State::Done)).then_some(&volume.identity)
    }

    /// Why a volume that no pod has is still on the node.
    pub fn unstaging_failure(&self, id: &VolumeId) -> Option<&str> {
        let staging = &self.volumes.get(id).filter(|volume| volume.publications.is_empty())?.staging;
        staging.cause.as_deref().filter(|_| staging.failures > QUIET_FAILURES)
    }

    /// All that must not be detached from the node.
    pub fn ids(&self) -> impl Iterator<Item = &VolumeId> {
        self.volumes.keys()
    }

    /// The pods that were found on record, and have neither asked for their volumes since nor released them.
    pub fn unclaimed_pods(&self) -> impl Iterator<Item = &str> {
        let publications = self.volumes.values().flat_map(|volume| &volume.publications);
        publications.filter(|(_, it)| it.demand == Demand::Unknown).map(|(target, _)| target.pod.as_str())
    }

    pub fn has_pod(&self, pod: &str) -> bool {
        self.volumes.values().flat_map(|volume| volume.publications.keys()).any(|target| target.pod == pod)
    }

    pub fn is_whole(&self) -> bool {
        self.damaged.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Action::*;

    const NOW: Moment = Moment(0);

    fn disk() -> CsiIdentity {
        CsiIdentity { name: "pv".into(), ..CsiIdentity::default() }
    }

    /// Takes steps until there is none to take now. Each is told with whether it is of the staging.
    fn run(ledger: &mut Ledger, outcome: impl Fn(&Step) -> Result<(), Failure>) -> Vec<(Action, bool)> {
        let mut taken = Vec::new();
        while let Next::Step(step) = ledger.next(&disk().id, NOW) {
            ledger.finish(&step, outcome(&step), NOW);
            taken.push((step.action, step.is_staging));
        }
        taken
    }

    #[test]
    fn only_a_publication_that_may_have_happened_is_undone() {
        for (may_have_acted, calls) in [(false, 0), (true, 1)] {
            let mut ledger = Ledger::default();
            ledger.want(&disk(), "a", Terms::default()).unwrap();
            run(&mut ledger, |step| match (step.action, step.is_staging) {
                (SetUp, false) => Err(Failure { message: "no".into(), may_have_acted }),
                _ => Ok(()),
            });
            assert_eq!(ledger.pending("a").unwrap().cause.unwrap(), "no");
            ledger.release("a");
            let way_down = [(TearDown, false), (Forget, false), (TearDown, true), (Forget, true)];
            assert_eq!(run(&mut ledger, |_| Ok(())), way_down[1 - calls..]);
            assert_eq!(ledger.ids().count(), 0);
        }
    }

    #[test]
    fn after_a_crash_a_running_pod_needs_no_call_and_any_other_does() {
        for (is_in_use, steps) in [(true, &[][..]), (false, &[(SetUp, true), (SetUp, false)])] {
            let mut ledger = Ledger::default();
            ledger.recall(&disk(), Some("a".into()));
            ledger.recall(&disk(), None);
            assert_eq!(ledger.next(&disk().id, NOW), Next::Wait(None));
            ledger.want(&disk(), "a", Terms { is_in_use, is_exclusive: true }).unwrap();
            assert_eq!(run(&mut ledger, |_| Ok(())), steps);
            assert_eq!(ledger.pending("a"), None);
        }
    }

    #[test]
    fn a_volume_stays_staged_while_a_damaged_record_may_be_of_it() {
        for (damaged, is_kept) in [("pv", true), ("other", false)] {
            let mut ledger = Ledger::default();
            ledger.recall(&disk(), None);
            ledger.recall_damaged(damaged.into());
            assert_eq!(run(&mut ledger, |_| Ok(())).is_empty(), is_kept);
        }
    }
}
