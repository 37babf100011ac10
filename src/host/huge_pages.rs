//! The machine's huge pages, and the volumes that are made of them.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use nix::mount::{MsFlags, mount};

use super::files::{make_private_dir, names_in};
use crate::spec::PodSpec;

const POOLS: &str = "/sys/kernel/mm/hugepages";

/// Bytes by the size of a page, for every size that the kernel has.
pub fn of_machine() -> BTreeMap<u64, u64> {
    let pool = |name: String| {
        let size = name.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse::<u64>().ok()? << 10;
        let count = fs::read_to_string(Path::new(POOLS).join(name).join("nr_hugepages")).ok()?;
        Some((size, size.saturating_mul(count.trim().parse().ok()?)))
    };
    names_in(POOLS.as_ref()).into_iter().filter_map(pool).collect()
}

/// Without a `size` it is the one that the pod asks for. Does nothing if a file system is mounted there already.
pub(super) fn mount_volume(path: &Path, size: Option<u64>, spec: &PodSpec) -> Result<()> {
    let asked: Vec<u64> = spec.huge_pages().into_keys().collect();
    let size = match (size, &asked[..]) {
        (Some(size), _) if asked.contains(&size) => size,
        (None, [size]) => *size,
        (None, [_, ..]) => bail!("the pod asks for huge pages of several sizes; name one, as in HugePages-2Mi"),
        _ => bail!("no container asks for huge pages of this medium; add a limit such as hugepages-2Mi"),
    };
    make_private_dir(path)?;
    if fs::metadata(path)?.dev() == fs::metadata(path.join(".."))?.dev() {
        let options = format!("pagesize={size},mode=0777");
        mount(Some("nodev"), path, Some("hugetlbfs"), MsFlags::empty(), Some(&*options))
            .with_context(|| format!("cannot mount huge pages on {}", path.display()))?;
    }
    Ok(())
}
