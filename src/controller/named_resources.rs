//! Admission's arithmetic for extended resources and huge pages.

use std::collections::BTreeMap;

use super::{Controller, Refusal, queue::Wait};
use crate::devices::Supply;
use crate::spec::{PodSpec, huge_page_name, huge_page_size};

/// What the node has of them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Offers {
    /// Bytes by the size of a page.
    huge_pages: BTreeMap<u64, u64>,
    extended: BTreeMap<String, Supply>,
    /// On a Node, a resource that nobody has heard of may be one that a scheduler counts for the whole cluster.
    is_node: bool,
}

/// Wide enough that what is added can be taken away again.
#[derive(Default)]
pub struct Amounts(BTreeMap<String, u128>);

impl Amounts {
    pub fn of(spec: &PodSpec) -> Self {
        let canonical = |name: &str| huge_page_size(name).map_or_else(|| name.to_owned(), huge_page_name);
        Self(spec.named_requests().into_iter().map(|(name, amount)| (canonical(name), amount.into())).collect())
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(name, amount)| *self.0.entry(name.clone()).or_default() += amount);
    }

    pub fn remove(&mut self, other: &Self) {
        other.0.iter().for_each(|(name, amount)| _ = self.0.entry(name.clone()).and_modify(|all| *all -= amount));
        self.0.retain(|_, amount| *amount > 0);
    }
}

impl Offers {
    /// Why a pod that asks for `asked` does not fit beside those that have `used`.
    pub fn refusal(&self, asked: &Amounts, used: &Amounts) -> Option<Refusal> {
        asked.0.iter().find_map(|(name, &asked)| {
            let (page_size, supply) = (huge_page_size(name), self.extended.get(name));
            let all = match (page_size, supply) {
                (Some(size), _) => self.huge_pages.get(&size).copied().unwrap_or(0),
                (None, Some(supply)) => supply.amount,
                (None, None) if self.is_node => return None,
                (None, None) => 0,
            };
            let free = u128::from(all).saturating_sub(used.0.get(name).copied().unwrap_or(0));
            if asked <= free {
                return None;
            }
            let message = match (page_size, supply) {
                (Some(size), _) => format!(
                    "the pod asks for {} pages of {name}, and {} of {} are free; remove a pod, or reserve more and \
                     restart the agent",
                    asked.div_ceil(size.into()),
                    free / u128::from(size),
                    all / size
                ),
                (None, Some(Supply { has_plugin, .. })) => {
                    let kind = if *has_plugin { " healthy devices" } else { "" };
                    format!("the pod asks for {asked} of {name}, and {free} of {all}{kind} are free; remove a pod")
                }
                (None, None) => format!(
                    "the pod asks for {name}, which no device plugin has registered; start one beside `podward agent`"
                ),
            };
            // The kubelet's reasons.
            let is_device = self.is_node && supply.is_some_and(|supply| supply.has_plugin);
            let reason = if is_device { "UnexpectedAdmissionError".into() } else { format!("OutOf{name}").into() };
            Some(Refusal { reason, message })
        })
    }
}

impl Controller {
    pub fn set_huge_pages(&mut self, huge_pages: BTreeMap<u64, u64>) {
        self.admission.offers.huge_pages = huge_pages;
    }

    pub fn set_extended_resources(&mut self, extended: BTreeMap<String, Supply>) {
        let offers = &mut self.admission.offers;
        offers.is_node = self.settings.node_name.is_some();
        if std::mem::replace(&mut offers.extended, extended) != offers.extended {
            self.admission.look_again();
            self.queue.wake(&Wait::Room);
            self.queue.wake(&Wait::LeavingPods);
        }
    }
}
