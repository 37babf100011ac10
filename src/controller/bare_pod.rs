//! A Pod that is an object of its own. An edit stops it, and then starts the new one.

use super::plan::{Member, Plan};
use super::{Report, Rollout};
use crate::store::Slot;

pub fn plan(members: &[Member]) -> Plan {
    match members.first() {
        None => Plan { create: vec![Slot::default()], ..Plan::default() },
        Some(member) if member.is_current() || member.is_deleted => Plan::default(),
        Some(member) => Plan {
            stop_first: vec![member.name.clone()],
            report: Some(Report::Rollout(Rollout { outdated: vec![0], ..Rollout::default() })),
            ..Plan::default()
        },
    }
}
