//! The host's ids that stand for those inside a pod with `hostUsers: false`. No two pods have the same.
//!
//! A claim is a symbolic link in `/run`, named after the range and pointing at the pod's folder. Making it is atomic
//! among all podwards of the machine, and it outlasts any of them. It need not outlast a reboot: volumes are idmapped,
//! so their files have the ids that the pod sees, and any other range does as well.

use std::fs;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::PodHost;
use super::files::{if_there, make_private_dir, names_in};

const CLAIMS: &str = "/run/podward-userns";
const IDS_PER_POD: u32 = 1 << 16;
/// The host's own users come before it, and the last id is not valid.
const ALL_IDS: Range<u64> = 1 << 16..u32::MAX as u64;
/// Whose entry in `/etc/subuid` sets ids aside for pods.
const SUBORDINATE_USER: &str = "kubelet";

/// For users and groups alike. Inside the pod they begin at 0.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub struct IdRange {
    #[serde(rename = "hostId")]
    pub first: u32,
    pub length: u32,
}

impl IdRange {
    fn ids(self) -> Range<u64> {
        span(self.first.into(), self.length.into())
    }
}

fn span(first: u64, length: u64) -> Range<u64> {
    first..first.saturating_add(length)
}

/// The lines `name:first:length` of `/etc/subuid` or `/etc/subgid`.
fn subordinate_ids(text: &str) -> impl Iterator<Item = (&str, Range<u64>)> {
    text.lines().filter_map(|line| {
        let mut fields = line.trim().split(':');
        Some((fields.next()?, span(fields.next()?.parse().ok()?, fields.next()?.parse().ok()?)))
    })
}

/// The lines `inside outside length` of a process's `uid_map` or `gid_map`.
fn id_map(text: &str) -> impl Iterator<Item = (u64, Range<u64>)> {
    text.lines().filter_map(|line| {
        let mut numbers = line.split_whitespace().map(|number| number.parse().ok());
        Some((numbers.next()??, span(numbers.next()??, numbers.next()??)))
    })
}

/// What an id inside a process's user namespace is outside.
pub fn host_id(map: &str, id: u32) -> Option<u32> {
    let mapped = |(inside, outside): (u64, Range<u64>)| {
        Some(outside.start + u64::from(id).checked_sub(inside)?).filter(|id| outside.contains(id))
    };
    id_map(map).find_map(mapped)?.try_into().ok()
}

/// The first id of each range that pods may have. `subordinate` is the text of both files.
fn candidates(subordinate: &str, mut taken: Vec<Range<u64>>) -> impl Iterator<Item = u32> + use<> {
    let (ours, others): (Vec<_>, Vec<_>) = subordinate_ids(subordinate).partition(|it| it.0 == SUBORDINATE_USER);
    taken.extend(others.into_iter().map(|(_, ids)| ids));
    let pool = ours.into_iter().next().map_or(ALL_IDS, |(_, ids)| ids);
    ALL_IDS.step_by(IDS_PER_POD as usize).filter_map(move |first| {
        let ids = span(first, IDS_PER_POD.into());
        let is_in_pool = pool.start <= ids.start && ids.end <= pool.end.min(ALL_IDS.end);
        let is_free = || taken.iter().all(|other| other.end <= ids.start || ids.end <= other.start);
        first.try_into().ok().filter(|_| is_in_pool && is_free())
    })
}

/// Those of every other user namespace that has a process, such as another container engine's.
fn ids_in_use() -> Vec<Range<u64>> {
    let own = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    let processes = names_in(Path::new("/proc")).into_iter().filter(|name| name.parse::<u32>().is_ok());
    let maps = processes.filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/uid_map")).ok());
    let ranges = maps.filter(|map| *map != own).flat_map(|map| id_map(&map).map(|it| it.1).collect::<Vec<_>>());
    // One that has the host's own users too is not kept apart by any choice of ours.
    ranges.filter(|ids| ids.start >= ALL_IDS.start).collect()
}

/// What a kubelet has given the pod of that folder.
fn kubelet_range(folder: &Path) -> Option<IdRange> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Mappings {
        uid_mappings: [IdRange; 1],
    }
    let Mappings { uid_mappings: [range] } = serde_json::from_slice(&fs::read(folder.join("userns")).ok()?).ok()?;
    Some(range)
}

fn claim_of(claims: &Path, holder: &Path) -> Option<IdRange> {
    let name =
        names_in(claims).into_iter().find(|name| fs::read_link(claims.join(name)).is_ok_and(|it| it == holder))?;
    Some(IdRange { first: name.parse().ok()?, length: IDS_PER_POD })
}

fn claim(claims: &Path, holder: &Path, candidates: impl Iterator<Item = u32>) -> Result<()> {
    make_private_dir(claims)?;
    for first in candidates {
        match symlink(holder, claims.join(first.to_string())) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => return made.with_context(|| format!("cannot note the pod's user ids in {}", claims.display())),
        }
    }
    bail!(
        "no {IDS_PER_POD} user ids are free for its user namespace; \
         remove a pod that has one, or give the user {SUBORDINATE_USER} more in /etc/subuid"
    )
}

impl PodHost {
    /// `None` for a pod that has the host's users, or is not prepared.
    pub fn user_ids(&self) -> Option<IdRange> {
        let of_kubelet = || kubelet_range(&self.kubelet_folder()?);
        let find = || of_kubelet().or_else(|| claim_of(CLAIMS.as_ref(), &self.dir));
        self.pod().spec.has_user_namespace().then(find)?
    }

    pub(super) fn claim_user_ids(&self) -> Result<()> {
        if !self.pod().spec.has_user_namespace() || self.user_ids().is_some() {
            return Ok(());
        }
        let read = |file| fs::read_to_string(file).unwrap_or_default();
        ensure!(
            read("/proc/sys/user/max_user_namespaces").trim().parse::<u64>().is_ok_and(|count| count > 0),
            "hostUsers is false, but this kernel makes no user namespaces; \
             raise the sysctl user.max_user_namespaces, or remove the field"
        );
        // A kubelet's pod keeps its range for its next sandbox.
        let folders =
            self.kubelet_roots().into_iter().flat_map(|root| names_in(&root).into_iter().map(move |it| root.join(it)));
        let taken = folders.filter_map(|folder| kubelet_range(&folder)).map(IdRange::ids).chain(ids_in_use());
        let subordinate = ["/etc/subuid", "/etc/subgid"].map(read).join("\n");
        claim(CLAIMS.as_ref(), &self.dir, candidates(&subordinate, taken.collect()))
    }

    /// Only once no process of the pod is left. It needs no spec.
    pub(super) fn release_user_ids(&self) -> Result<()> {
        let Some(range) = claim_of(CLAIMS.as_ref(), &self.dir) else { return Ok(()) };
        if_there(fs::remove_file(Path::new(CLAIMS).join(range.first.to_string())))
            .context("cannot give the pod's user ids back")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blocks(subordinate: &str, taken: Vec<Range<u64>>) -> Vec<u32> {
        candidates(subordinate, taken).map(|first| first / IDS_PER_POD).collect()
    }

    #[test]
    fn ranges_avoid_the_hosts_users_and_all_that_others_have() {
        assert_eq!(blocks("", Vec::new()), Vec::from_iter(1..65535));
        assert_eq!(blocks("ann:100000:65536\nnonsense\nbob:1:x\n", vec![span(4 << 16, 1)])[..3], [3, 5, 6]);
        assert_eq!(blocks("ann:100000:65536\nkubelet:0:327680", Vec::new()), [3, 4]);
        assert_eq!(blocks("kubelet:4294836224:18446744073709551615", Vec::new()), [65534]);
    }

    #[test]
    fn pods_that_claim_at_once_get_a_range_each_until_none_is_left() {
        let claims = tempfile::tempdir().unwrap();
        let take = |pod: &Path| claim(claims.path(), pod, candidates("kubelet:65536:524288", Vec::new()));
        let pods: Vec<_> = (0..8).map(|number| Path::new("/pods").join(number.to_string())).collect();
        std::thread::scope(|scope| pods.iter().for_each(|pod| drop(scope.spawn(|| take(pod).unwrap()))));
        let mut firsts: Vec<_> = pods.iter().map(|pod| claim_of(claims.path(), pod).unwrap().first >> 16).collect();
        firsts.sort();
        assert_eq!(firsts, Vec::from_iter(1..=8));
        assert!(take("/pods/late".as_ref()).unwrap_err().to_string().contains("/etc/subuid"));
    }

    #[test]
    fn an_id_is_mapped_only_inside_its_range() {
        assert_eq!(host_id("  0  0 4294967295\n", 1000), Some(1000));
        assert_eq!([0, 65535, 65536].map(|id| host_id("0 131072 65536\n", id)), [Some(131_072), Some(196_607), None]);
    }
}
