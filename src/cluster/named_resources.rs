//! Extended resources and huge pages in the Node's status.

use std::collections::BTreeMap;

use super::objects::{NodeResources, NodeStatus, NodeStatusPatch};
use crate::host::Host;
use crate::spec::{Quantity, huge_page_name, is_extended_resource};

/// By resource, the capacity and what is allocatable.
type Amounts = BTreeMap<String, (u64, u64)>;

pub fn extended_in(resources: &NodeResources) -> BTreeMap<String, u64> {
    let extended = resources.iter().filter(|(name, _)| is_extended_resource(name));
    extended.filter_map(|(name, amount)| Some((name.clone(), amount.parse::<Quantity>().ok()?.value()))).collect()
}

/// Of a resource without a plugin, someone else writes the capacity, and all of that is allocatable.
fn allocatable(devices: &Amounts, theirs: Option<&NodeStatus>) -> BTreeMap<String, u64> {
    let mut all = BTreeMap::new();
    if let Some(theirs) = theirs {
        all.extend(extended_in(&theirs.allocatable).into_keys().map(|name| (name, 0)));
        all.extend(extended_in(&theirs.capacity));
    }
    all.extend(devices.iter().map(|(name, (_, healthy))| (name.clone(), *healthy)));
    all
}

pub fn agree(devices: &Amounts, theirs: &NodeStatus) -> bool {
    let capacity = extended_in(&theirs.capacity);
    devices.iter().all(|(name, (all, _))| capacity.get(name) == Some(all))
        && allocatable(devices, Some(theirs)) == extended_in(&theirs.allocatable)
}

pub fn add_to(patch: &mut NodeStatusPatch, host: &Host, devices: &Amounts, theirs: Option<&NodeStatus>) {
    let pages = host.huge_pages.iter().map(|(size, bytes)| (huge_page_name(*size), format!("{}Ki", bytes >> 10)));
    patch.capacity.extend(pages.clone().chain(devices.iter().map(|(name, (all, _))| (name.clone(), all.to_string()))));
    let extended = allocatable(devices, theirs).into_iter().map(|(name, amount)| (name, amount.to_string()));
    patch.allocatable.extend(pages.chain(extended));
}
