//! What images take on disk: their blobs and unpacked layers, which they share.

use std::collections::{BTreeMap, BTreeSet};

use containerd_client::services::v1 as api;
use containerd_client::services::v1::snapshots::{Kind, UsageRequest};

use super::Runtime;
use super::client::native;
use super::durability::{CHILD_LABEL, SNAPSHOT_LABEL};
use crate::pod::Failure;

/// An image's lowest layer has the same digest as its blob, unless that is compressed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Blob(String),
    Layer(String),
}

/// Each part's size, and the parts that it keeps alive.
#[derive(Default)]
pub struct Footprint(BTreeMap<Part, (u64, Vec<Part>)>);

impl Footprint {
    fn add_blob(&mut self, blob: &api::Info) {
        let kept = blob.labels.iter().filter_map(|(key, target)| match key {
            key if key.starts_with(CHILD_LABEL) => Some(Part::Blob(target.clone())),
            key => key.starts_with(SNAPSHOT_LABEL).then(|| Part::Layer(target.clone())),
        });
        self.0.insert(Part::Blob(blob.digest.clone()), (blob.size.unsigned_abs(), kept.collect()));
    }

    /// Of these blobs and all that they keep alive, each once.
    pub(super) fn bytes_under(&self, blobs: &BTreeSet<String>) -> u64 {
        let (mut due, mut seen) = (Vec::from_iter(blobs.iter().cloned().map(Part::Blob)), BTreeMap::new());
        while let Some(part) = due.pop() {
            if let Some((bytes, kept)) = self.0.get(&part)
                && seen.insert(part, *bytes).is_none()
            {
                due.extend(kept.iter().cloned());
            }
        }
        seen.values().sum()
    }

    pub fn bytes_gone_from(&self, later: &Self) -> u64 {
        self.0.iter().filter(|(part, _)| !later.0.contains_key(part)).map(|(_, (bytes, _))| bytes).sum()
    }
}

impl Runtime {
    pub async fn footprint(&self) -> Result<Footprint, Failure> {
        self.footprint_of(&self.blobs().await?).await
    }

    /// A layer that the snapshotter cannot be asked about, or that has just gone, counts as nothing.
    pub(super) async fn footprint_of(&self, blobs: &[api::Info]) -> Result<Footprint, Failure> {
        let (mut footprint, snapshotter) = (Footprint::default(), self.snapshotter().await?);
        blobs.iter().for_each(|blob| footprint.add_blob(blob));
        let snapshots = unless_refused(self.all_snapshots(&snapshotter).await)?;
        for layer in snapshots.into_iter().filter(|snapshot| snapshot.kind() == Kind::Committed) {
            let request = native(UsageRequest { snapshotter: snapshotter.clone(), key: layer.name.clone() });
            let usage = unless_refused(self.call("SnapshotUsage", self.snapshots().usage(request)).await)?;
            footprint.0.insert(Part::Layer(layer.name), (usage.size.unsigned_abs(), vec![Part::Layer(layer.parent)]));
        }
        Ok(footprint)
    }
}

fn unless_refused<T: Default>(result: Result<T, Failure>) -> Result<T, Failure> {
    result.or_else(|failure| if failure.is_transient() { Err(failure) } else { Ok(T::default()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_part_counts_once_and_is_not_freed_while_it_stays() {
        type Labels<'a> = &'a [(&'a str, &'a str)];
        let of = |blobs: &[(&str, i64, Labels)]| {
            let mut footprint = Footprint::default();
            for &(digest, size, labels) in blobs {
                let labels = labels.iter().map(|(key, it)| (format!("containerd.io/gc.ref.{key}"), it.to_string()));
                let blob = api::Info { digest: digest.into(), size, labels: labels.collect(), ..Default::default() };
                footprint.add_blob(&blob);
            }
            footprint.0.insert(Part::Layer("base".into()), (1000, vec![Part::Layer(String::new())]));
            footprint
        };
        let a = ("a", 1, &[("content.l.0", "base"), ("content.l.1", "base"), ("snapshot.overlayfs", "base")][..]);
        let (b, base) = (("b", 10, &[("content.l.0", "base"), ("content.m.1", "absent")][..]), ("base", 100, &[][..]));
        let both = of(&[a, b, base]);
        assert_eq!(["a", "b"].map(|blob| both.bytes_under(&[blob.into()].into())), [1101, 110]);
        assert_eq!(both.bytes_gone_from(&of(&[a, base])), 10);
    }
}
