//! Resources that go by name: extended ones, such as `example.com/gpu`, and huge pages.

use std::collections::BTreeMap;

use super::{PodSpec, Quantity, ResourceList, Role};

/// Kubernetes keeps its own domain, and the prefix that quotas use, to itself.
pub fn is_extended_resource(name: &str) -> bool {
    name.contains('/') && !name.contains("kubernetes.io/") && !name.starts_with("requests.")
}

/// In bytes, for a name such as `hugepages-2Mi`.
pub fn huge_page_size(name: &str) -> Option<u64> {
    name.strip_prefix("hugepages-")?.parse::<Quantity>().ok().map(|size| size.value()).filter(|&size| size > 0)
}

/// The name that a Node gives to pages of so many bytes.
pub fn huge_page_name(size: u64) -> String {
    let units = [("Gi", 30), ("Mi", 20), ("Ki", 10)];
    let (suffix, shift) = units.into_iter().find(|(_, shift)| size.trailing_zeros() >= *shift).unwrap_or(("", 0));
    format!("hugepages-{}{suffix}", size >> shift)
}

impl ResourceList {
    /// Those that are asked for, huge pages in bytes.
    pub fn named_amounts(&self) -> impl Iterator<Item = (&str, u64)> {
        self.named.iter().map(|(name, amount)| (name.as_str(), amount.value())).filter(|(_, amount)| *amount > 0)
    }

    pub fn extended(&self) -> impl Iterator<Item = (&str, u64)> {
        self.named_amounts().filter(|(name, _)| is_extended_resource(name))
    }

    /// Bytes by the size of a page.
    pub fn huge_pages(&self) -> impl Iterator<Item = (u64, u64)> {
        self.named_amounts().filter_map(|(name, bytes)| Some((huge_page_size(name)?, bytes)))
    }
}

impl PodSpec {
    /// Of each, the most that is in use at once.
    pub fn named_requests(&self) -> BTreeMap<&str, u64> {
        let (mut lasting, mut peaks) = (BTreeMap::<&str, u64>::new(), BTreeMap::<&str, u64>::new());
        for (index, container) in self.own_containers().enumerate() {
            for (name, amount) in container.resources.requests.named_amounts() {
                let with_it = lasting.get(name).unwrap_or(&0).saturating_add(amount);
                peaks.entry(name).and_modify(|peak| *peak = with_it.max(*peak)).or_insert(with_it);
                if self.role(index) != Role::Init {
                    lasting.insert(name, with_it);
                }
            }
        }
        for (name, amount) in self.overhead.named_amounts() {
            peaks.entry(name).and_modify(|peak| *peak = peak.saturating_add(amount)).or_insert(amount);
        }
        peaks
    }

    /// Bytes by the size of a page.
    pub fn huge_pages(&self) -> BTreeMap<u64, u64> {
        self.named_requests().into_iter().filter_map(|(name, bytes)| Some((huge_page_size(name)?, bytes))).collect()
    }

    /// The extended resources that its containers ask for, perhaps with repeats.
    pub fn extended_resources(&self) -> impl Iterator<Item = &str> {
        self.own_containers().flat_map(|container| container.resources.requests.extended()).map(|(name, _)| name)
    }
}
