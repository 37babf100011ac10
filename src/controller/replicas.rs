//! A template kept running several times, as `<name>-0`, `<name>-1` and so on, and replaced as its strategy says.
//!
//! A replica may have two pods for a while: one of the present version, and the predecessor that serves until that one
//! is available. Nothing but the pods says how far a rollout has come, so a crash loses nothing of it.

use std::cmp::Reverse;
use std::time::Duration;

use super::plan::{Member, Plan};
use super::{Obstacle, Rollout, RolloutStage};
use crate::pod::Moment;
use crate::spec::{Kind, Percent, PodManagementPolicy, Share, Strategy, WorkloadSpec};
use crate::store::Slot;

pub struct Facts {
    pub kind: Kind,
    /// For one more pod of the present version.
    pub has_room: bool,
    /// Whether there is a version for the pods of a paused workload to have.
    pub has_settled: bool,
    /// Whether all replicas have had another version, and have yet to have the present one.
    pub is_unproven: bool,
    pub min_ready_without_probe: Duration,
    pub now: Moment,
}

/// How many pods there may be beyond the replicas, and how many replicas may be without an available one.
pub fn limits(kind: Kind, spec: &WorkloadSpec) -> (u32, u32) {
    let Strategy::RollingUpdate(rolling) = &spec.strategy else { return (0, spec.replicas) };
    let quarter = Share::Percent(Percent(25));
    let (surge, unavailable) = match kind {
        Kind::StatefulSet | Kind::DaemonSet => (Share::Count(0), Share::Count(1)),
        _ => (quarter, quarter),
    };
    let surge = rolling.max_surge.unwrap_or(surge).rounded_up(spec.replicas);
    // A DaemonSet's manifest often sets only the surge, and means that in place of a gap.
    let unavailable = if kind == Kind::DaemonSet && surge > 0 {
        Share::Count(0)
    } else {
        rolling.max_unavailable.unwrap_or(unavailable)
    };
    (surge, unavailable.rounded_down(spec.replicas).max(u32::from(surge == 0)))
}

/// Whether a pod that is made for this replica gets the last version that all have had, not the present one.
pub fn is_pinned(spec: &WorkloadSpec, index: u32) -> bool {
    spec.paused || index < spec.partition()
}

fn is_ordered(spec: &WorkloadSpec) -> bool {
    spec.pod_management_policy == Some(PodManagementPolicy::OrderedReady)
}

#[derive(Clone, Copy)]
struct Candidate<'a> {
    member: &'a Member,
    is_available: bool,
}

struct Replica<'a> {
    index: u32,
    current: Option<Candidate<'a>>,
    old: Option<Candidate<'a>>,
    leaving: Vec<&'a Member>,
    /// Its old pod is not to be replaced.
    is_held: bool,
}

impl Replica<'_> {
    fn is_served(&self) -> bool {
        self.current.iter().chain(&self.old).any(|pod| pod.is_available)
    }

    /// An old pod that is down, as all are after a reboot, may well come back. A new one has shown nothing yet.
    /// One that waits for room may be waiting for that of a broken pod, which has to be replaced first.
    fn is_at_risk(&self) -> bool {
        self.old.is_none() && !self.is_served() && !self.current.is_some_and(|new| new.member.is_refused)
    }

    fn is_outdated(&self) -> bool {
        self.old.is_some() && !self.is_held
    }
}

pub fn plan(spec: &WorkloadSpec, members: &[Member], facts: &Facts) -> (Plan, Rollout) {
    let mut plan = Plan::default();
    let mut replicas = sort_out(spec, members, facts, &mut plan);
    // A pod may have died while nobody looked, so none is given up for another's sake until that is known.
    let is_sure = members.iter().all(|member| member.is_deleted || !member.is_in_doubt);
    plan.delete.retain(|_| is_sure);
    let surplus = members.iter().rev().filter(|member| member.slot.index >= spec.replicas);
    plan.delete.extend(surplus.take(if is_ordered(spec) { 1 } else { usize::MAX }).map(|member| member.name.clone()));
    for replica in &mut replicas {
        let is_superseded = replica.current.is_some_and(|new| new.is_available) && !spec.paused && is_sure;
        // A refused one runs nothing, so it need not wait for its turn.
        let is_free = |old: &Candidate| old.member.is_refused && !is_pinned(spec, replica.index);
        if let Some(old) = replica.old.filter(|old| is_superseded || is_free(old)) {
            plan.delete.push(old.member.name.clone());
            replica.leaving.push(old.member);
            replica.old = None;
        }
    }
    fill(spec, members, &replicas, facts, &mut plan);
    if is_sure {
        replace(spec, &replicas, facts, &mut plan);
    }
    let report = report(spec, members, &replicas);
    (plan, report)
}

/// A replica keeps at most one pod of the present version and one other: those that have come furthest.
fn sort_out<'a>(spec: &WorkloadSpec, members: &'a [Member], facts: &Facts, plan: &mut Plan) -> Vec<Replica<'a>> {
    let is_replacing = facts.is_unproven || members.iter().any(|member| !member.is_current() && !member.is_deleted);
    let replica = |index| {
        let is_held = is_pinned(spec, index) || spec.strategy == Strategy::OnDelete;
        Replica { index, current: None, old: None, leaving: Vec::new(), is_held }
    };
    let mut replicas: Vec<_> = (0..spec.replicas).map(replica).collect();
    for member in members {
        let Some(replica) = replicas.get_mut(member.slot.index as usize) else { continue };
        if member.is_deleted {
            replica.leaving.push(member);
            continue;
        }
        // Without a probe a pod is ready as it starts, so one that crashes at once would replace a good one.
        let is_on_trial = is_replacing && member.is_current() && !member.is_probed;
        let trial = if is_on_trial { facts.min_ready_without_probe } else { Duration::ZERO };
        let available_at =
            member.ready_since.map(|since| since + trial.max(Duration::from_secs(spec.min_ready_seconds.into())));
        let pod = Candidate { member, is_available: available_at.is_some_and(|at| at <= facts.now) };
        available_at.into_iter().filter(|_| !pod.is_available).for_each(|at| plan.review_at(at));
        let place = if member.is_current() { &mut replica.current } else { &mut replica.old };
        let mut rivals = Vec::from_iter(place.take().into_iter().chain([pod]));
        rivals.sort_by_key(|it| (it.is_available, !it.member.is_refused, Reverse(it.member.accepted.boot)));
        *place = rivals.pop();
        plan.delete.extend(rivals.iter().map(|loser| loser.member.name.clone()));
        replica.leaving.extend(rivals.iter().map(|loser| loser.member));
    }
    replicas
}

/// Makes a pod for each replica that has none.
fn fill(spec: &WorkloadSpec, members: &[Member], replicas: &[Replica], facts: &Facts, plan: &mut Plan) {
    let may_overlap = limits(facts.kind, spec).0 > 0 && !spec.paused;
    let awaits_all = spec.strategy == Strategy::Recreate && members.iter().any(|member| !member.is_current());
    let has_to_wait = if spec.paused { !facts.has_settled } else { awaits_all };
    if has_to_wait {
        return;
    }
    for replica in replicas {
        let is_in_the_way = |pod: &&Member| pod.is_current() || pod.is_exclusive || pod.is_refused || !may_overlap;
        if replica.current.is_none() && replica.old.is_none() && !replica.leaving.iter().any(is_in_the_way) {
            plan.create.push(Slot::at(replica.index));
        }
        if is_ordered(spec) && !replica.is_served() {
            return;
        }
    }
}

/// Begins the replacement of as many pods as the strategy allows.
fn replace(spec: &WorkloadSpec, replicas: &[Replica], facts: &Facts, plan: &mut Plan) {
    let (max_surge, max_unavailable) = limits(facts.kind, spec);
    let count = |holds: fn(&Replica) -> bool| replicas.iter().filter(|replica| holds(replica)).count() as u32;
    let mut surging = count(|it| it.current.is_some() && it.old.is_some());
    let (mut at_risk, mut unserved) = (count(|it| it.is_at_risk()), count(|it| !it.is_served()));
    // One that waits for its turn to start must not hold up the fix of the pod that it waits for.
    let behind = replicas.iter().skip_while(|it| it.is_served() || !is_ordered(spec)).skip(1);
    at_risk -= behind.filter(|it| it.current.is_none() && it.old.is_none() && it.leaving.is_empty()).count() as u32;
    let refused = count(|it| it.old.is_none() && it.current.is_some_and(|new| new.member.is_refused));
    let is_recreated = spec.strategy == Strategy::Recreate;
    let is_due = |replica: &&Replica| replica.is_outdated() && (replica.current.is_none() || is_recreated);
    let mut due: Vec<_> = replicas.iter().rev().filter(is_due).filter_map(|it| Some((it, it.old?))).collect();
    // One that is down anyway goes first, so that a fix gets past a broken rollout. Then the highest.
    due.sort_by_key(|(_, old)| old.is_available);
    for (replica, Candidate { member, is_available }) in due {
        let may_overlap = max_surge > 0 && !member.is_exclusive;
        if may_overlap && facts.has_room && surging < max_surge {
            surging += 1;
            plan.surge.extend(replica.leaving.iter().all(|pod| !pod.is_exclusive).then_some(Slot::at(replica.index)));
            continue;
        }
        // Room comes by itself from a surge that is under way, or from a pod that is deleted just now.
        let cannot_surge = !may_overlap || (!facts.has_room && surging == 0 && plan.delete.is_empty());
        let allowed = max_unavailable.max(cannot_surge.into());
        // Without room, only the stop of an old pod can bring on those that wait for some.
        let excused = if cannot_surge { refused } else { 0 };
        if is_recreated || (at_risk < allowed && (!is_available || unserved - excused < allowed)) {
            plan.stop_first.push(member.name.clone());
            (at_risk, unserved) = (at_risk + 1, unserved + u32::from(is_available));
        }
    }
}

fn report(spec: &WorkloadSpec, members: &[Member], replicas: &[Replica]) -> Rollout {
    let pods = || replicas.iter().flat_map(|replica| replica.current.iter().chain(&replica.old));
    let count = |holds: fn(&Candidate) -> bool| pods().filter(|pod| holds(pod)).count() as u32;
    let outdated: Vec<_> = replicas.iter().filter(|it| it.is_outdated()).map(|it| it.index).collect();
    let is_complete = outdated.is_empty()
        && replicas.iter().all(|replica| replica.is_served())
        && members.iter().all(|member| member.is_deleted || member.slot.index < spec.replicas);
    let stage = match is_complete {
        _ if spec.paused && !replicas.iter().all(|it| it.current.is_some() && it.old.is_none()) => RolloutStage::Paused,
        true => RolloutStage::Complete,
        false => RolloutStage::Progressing,
    };
    let unavailable = pods().filter(|pod| !pod.is_available).map(|pod| pod.member);
    let leaving = members.iter().filter(|member| member.is_deleted);
    let awaited = unavailable.clone().find(|pod| pod.is_current()).or(leaving.chain(unavailable).next());
    Rollout {
        stage,
        desired: spec.replicas,
        pods: count(|_| true),
        updated: count(|pod| pod.member.is_current()),
        ready: count(|pod| pod.member.ready_since.is_some()),
        available: count(|pod| pod.is_available),
        outdated,
        obstacle: awaited.filter(|_| !is_complete).map(|member| Obstacle::Pod(member.name.clone())),
    }
}
