//! A Pod that is an object of its own. An edit stops it, and then starts the new one.

use super::plan::{Members, Plan};
use crate::store::Slot;

pub fn plan(members: &Members) -> Plan {
    match members.values().next() {
        None => Plan { create: vec![Slot::default()], ..Plan::default() },
        Some(member) if member.is_current => Plan::default(),
        Some(_) => Plan::delete_all(members),
    }
}
