//! Reads what an earlier agent has left in its folder. A start, an upgrade and a reboot all begin here.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::Path;

use crate::controller::Orphan;
use crate::disk::{Disk, Unreadable};
use crate::pod::Wall;
use crate::spec::PodKey;
use crate::store::Store;
use crate::worker::{Found, Record};

pub struct Saved {
    pub store: Store,
    /// Each with the name to list it under, and whether it is the latest version that was written.
    pub records: Vec<(PodKey, Record, bool)>,
    /// The pods whose record cannot be used.
    pub orphans: Vec<Orphan>,
    /// They lie outside the folder, so the caller reads them.
    pub devices: crate::devices::Saved,
}

impl Saved {
    /// `home` is the owner's folder, and unreadable records are moved to `damaged`.
    pub fn load(disk: &dyn Disk, home: &Path, pods: &Path, damaged: &Path, now: Wall) -> Self {
        let (mut by_name, mut orphans) = (BTreeMap::<PodKey, Vec<(Record, bool)>>::new(), Vec::new());
        for name in disk.list(pods) {
            let (Some((key, uid)), folder) = (PodKey::of_folder(&name), pods.join(&name)) else { continue };
            let found = match Record::load(disk, &folder) {
                Found::Whole(record) => (record, true),
                Found::Earlier(record, why) => {
                    keep_damaged(disk, &folder, damaged, &why, now);
                    (record, false)
                }
                Found::Unreadable(why) => {
                    orphans.push(Orphan::new(uid.to_owned(), key, Some((folder, why))));
                    continue;
                }
                Found::Nothing => {
                    // As an orphan, it is tried again with each listing.
                    orphans.extend(disk.remove_tree(&folder).err().map(|_| Orphan::new(uid.to_owned(), key, None)));
                    continue;
                }
            };
            by_name.entry(PodKey::of(&found.0.pod)).or_default().push(found);
        }
        let (mut records, mut predecessors) = (BTreeMap::new(), Vec::new());
        for (key, mut namesakes) in by_name {
            // In format 1, a power cut can bring back the folder of a pod that was replaced. Else it is a rollout.
            let may_surge = namesakes.iter().any(|(record, _)| record.format > 1);
            let may_yield = |record: &Record| may_surge && record.origin.owner.kind.is_workload();
            namesakes.sort_by_key(|(it, _)| {
                (!may_yield(it), if may_surge { it.state.claim_to_name() } else { (true, it.written.wall) })
            });
            records.extend(namesakes.pop().map(|newest| (key.clone(), newest)));
            predecessors.extend(namesakes.into_iter().map(|it| (may_yield(&it.0), key.clone(), it)));
        }
        for (may_yield, key, found) in predecessors {
            let uid = found.0.uid.clone();
            match records.entry(key.as_predecessor(&uid)) {
                Entry::Vacant(place) if may_yield => drop(place.insert(found)),
                _ => {
                    let why = Unreadable::Damaged("another record has the same pod name".into());
                    orphans.push(Orphan::new(uid.clone(), key.clone(), Some((pods.join(key.folder_name(&uid)), why))));
                }
            }
        }
        // The last agent may have died before it had flushed a removal, and the owner's folder may be new.
        let _ = (disk.sync(pods), disk.sync_parents(home, 1));
        Self {
            store: Store::load(disk, home),
            records: records.into_iter().map(|(name, (record, is_latest))| (name, record, is_latest)).collect(),
            orphans,
            devices: Default::default(),
        }
    }
}

fn keep_damaged(disk: &dyn Disk, folder: &Path, damaged: &Path, why: &Unreadable, now: Wall) {
    let kept = match Record::set_aside(disk, folder, damaged, false, now) {
        Ok(()) => format!("it is kept in {}", damaged.display()),
        Err(error) => format!("{error:#}"),
    };
    let message = format!("the record in {} is unreadable, so an earlier version is used; {kept}", folder.display());
    tracing::warn!(event = "record_unreadable", cause = %why, message);
}
