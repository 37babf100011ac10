//! A template kept running several times, as `<name>-0`, `<name>-1` and so on, and replaced one pod at a time.

use std::time::Duration;

use super::plan::{Members, Plan};
use crate::pod::Moment;
use crate::spec::{PodManagementPolicy, WorkloadSpec};
use crate::store::Slot;

pub fn plan(spec: &WorkloadSpec, members: &Members, now: Moment) -> Plan {
    let mut plan = Plan::default();
    let in_order = spec.pod_management_policy == Some(PodManagementPolicy::OrderedReady);
    let min_ready = Duration::from_secs(spec.min_ready_seconds.into());
    // Each with whether it is available.
    let mut outdated = Vec::new();
    let (mut all_available, mut is_changing) = (true, false);
    for slot in (0..spec.replicas).map(Slot::at) {
        let member = members.get(&slot).filter(|member| !member.is_deleted);
        let available_at = member.and_then(|member| member.ready_since).map(|since| since + min_ready);
        let is_available = available_at.is_some_and(|at| at <= now);
        available_at.into_iter().filter(|_| !is_available).for_each(|at| plan.review_at(at));
        match member {
            Some(member) if member.is_current => is_changing |= !is_available,
            // It runs nothing, so it need not wait for its turn.
            Some(member) if member.is_refused => {
                plan.delete.push(slot);
                is_changing = true;
            }
            Some(_) => outdated.push((slot, is_available)),
            None if in_order && !all_available => {}
            None => {
                plan.create.push(slot);
                is_changing = true;
            }
        }
        all_available &= is_available;
    }
    // One that is down anyway goes first, so that a fix gets past a broken rollout. Then the highest.
    let next = outdated.into_iter().rev().min_by_key(|(_, is_available)| *is_available);
    plan.delete.extend(next.filter(|_| !is_changing).map(|(slot, _)| slot));
    let surplus = members.range(Slot::at(spec.replicas)..).rev().map(|(slot, _)| *slot);
    plan.delete.extend(surplus.take(if in_order { 1 } else { usize::MAX }));
    plan
}
