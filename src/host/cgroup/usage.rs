//! What the processes of a cgroup have used, from the kernel's own files.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::{MOUNT, PodCgroup};
use crate::config::CgroupDriver;

/// `cgroup.procs` is as long as a pod likes.
const MAX_FILE_BYTES: u64 = 64 << 10;

/// A figure is absent if the kernel lacks its controller, or the cgroup has just gone.
#[derive(Debug, Default, PartialEq)]
pub struct CgroupUse {
    pub cpu_seconds: Option<f64>,
    pub user_seconds: Option<f64>,
    pub system_seconds: Option<f64>,
    pub periods: Option<f64>,
    pub throttled_periods: Option<f64>,
    pub throttled_seconds: Option<f64>,
    pub memory: Option<f64>,
    pub working_set: Option<f64>,
    pub resident: Option<f64>,
    pub cache: Option<f64>,
    pub swap: Option<f64>,
    pub disks: Vec<DiskIo>,
}

#[derive(Debug, PartialEq)]
pub struct DiskIo {
    /// Such as `8:0`.
    pub device: String,
    /// Bytes read, bytes written, reads and writes.
    pub counts: [u64; 4],
}

impl PodCgroup {
    /// Where runc puts a container or a sandbox, in the form of [`parent`](Self::parent).
    pub fn child(&self, id: &str) -> String {
        match self.driver {
            CgroupDriver::Cgroupfs => format!("{}/{id}", self.parent()),
            CgroupDriver::Systemd => format!("{}/cri-containerd-{id}.scope", self.parent()),
        }
    }
}

/// Reads many small files through one buffer.
pub struct CgroupReader {
    mount: PathBuf,
    is_unified: bool,
    buffer: Vec<u8>,
}

/// The number on the line `<key> <number>`.
fn field(table: &str, key: &str) -> Option<f64> {
    table.lines().find_map(|line| number(line.strip_prefix(key)?.strip_prefix(' ')?))
}

fn number(text: &str) -> Option<f64> {
    text.trim().parse::<u64>().ok().map(|number| number as f64)
}

impl CgroupReader {
    pub fn of_machine() -> Self {
        Self::at(Path::new(MOUNT))
    }

    fn at(mount: &Path) -> Self {
        let is_unified = mount.join("cgroup.controllers").exists();
        Self { mount: mount.to_owned(), is_unified, buffer: Vec::with_capacity(8 << 10) }
    }

    /// Empty if it cannot be read.
    fn read(&mut self, hierarchy: &str, cgroup: &str, file: &str) -> &str {
        let hierarchy = if self.is_unified { "" } else { hierarchy };
        let path = format!("{}/{hierarchy}{cgroup}/{file}", self.mount.display());
        self.buffer.clear();
        let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut self.buffer));
        read.ok().and_then(|_| str::from_utf8(&self.buffer).ok()).unwrap_or_default()
    }

    /// One of its processes, unless this PID namespace has no number for it.
    pub fn process_in(&mut self, cgroup: &str) -> Option<u32> {
        self.read("memory", cgroup, "cgroup.procs").lines().next()?.parse().ok().filter(|&pid| pid > 0)
    }

    /// Only a cgroup with a quota has figures of throttling.
    pub fn usage(&mut self, cgroup: &str, has_quota: bool) -> CgroupUse {
        let mut found = CgroupUse::default();
        let per = |number: Option<f64>, second: f64| number.map(|number| number / second);
        if !self.is_unified {
            found.cpu_seconds = per(number(self.read("cpuacct", cgroup, "cpuacct.usage")), 1e9);
            let ticks = self.read("cpuacct", cgroup, "cpuacct.stat");
            [found.user_seconds, found.system_seconds] = ["user", "system"].map(|key| per(field(ticks, key), 100.0));
        }
        if self.is_unified || has_quota {
            let is_unified = self.is_unified;
            let cpu = self.read("cpu", cgroup, "cpu.stat");
            if is_unified {
                [found.cpu_seconds, found.user_seconds, found.system_seconds] =
                    ["usage_usec", "user_usec", "system_usec"].map(|key| per(field(cpu, key), 1e6));
            }
            if has_quota {
                [found.periods, found.throttled_periods] = ["nr_periods", "nr_throttled"].map(|key| field(cpu, key));
                let (key, second) = if is_unified { ("throttled_usec", 1e6) } else { ("throttled_time", 1e9) };
                found.throttled_seconds = per(field(cpu, key), second);
            }
        }
        self.add_memory(cgroup, &mut found);
        self.add_disks(cgroup, &mut found.disks);
        found
    }

    /// Only the figures of memory.
    pub fn memory(&mut self, cgroup: &str) -> CgroupUse {
        let mut found = CgroupUse::default();
        self.add_memory(cgroup, &mut found);
        found
    }

    /// Threads too, since each takes a process id.
    pub fn tasks(&mut self, cgroup: &str) -> Option<f64> {
        number(self.read("pids", cgroup, "pids.current"))
    }

    fn add_memory(&mut self, cgroup: &str, found: &mut CgroupUse) {
        let (keys, total) = match self.is_unified {
            true => (["anon", "file", "inactive_file"], "memory.current"),
            false => (["total_rss", "total_cache", "total_inactive_file"], "memory.usage_in_bytes"),
        };
        let table = self.read("memory", cgroup, "memory.stat");
        let [resident, cache, inactive] = keys.map(|key| field(table, key));
        found.swap = field(table, "total_swap");
        if self.is_unified {
            found.swap = number(self.read("memory", cgroup, "memory.swap.current"));
        }
        // The root of cgroup v2 has no total.
        found.memory = number(self.read("memory", cgroup, total)).or_else(|| Some(resident? + cache?));
        found.working_set = found.memory.zip(inactive).map(|(all, inactive)| (all - inactive).max(0.0));
        (found.resident, found.cache) = (resident, cache);
    }

    fn add_disks(&mut self, cgroup: &str, disks: &mut Vec<DiskIo>) {
        // A line is `8:0 rbytes=1 wbytes=2 ...` on v2, and `8:0 Read 1` on v1.
        let files: &[(&str, [&str; 4])] = match self.is_unified {
            true => &[("io.stat", ["rbytes", "wbytes", "rios", "wios"])],
            false => &[
                ("blkio.throttle.io_service_bytes_recursive", ["Read", "Write", "", ""]),
                ("blkio.throttle.io_serviced_recursive", ["", "", "Read", "Write"]),
            ],
        };
        for (file, keys) in files {
            for (device, rest) in self.read("blkio", cgroup, file).lines().filter_map(|line| line.split_once(' ')) {
                let mut words = rest.split([' ', '=']).filter(|word| !word.is_empty());
                while let Some((key, value)) = words.next().zip(words.next()) {
                    let Some(column) = keys.iter().position(|&known| known == key) else { continue };
                    let position = disks.iter().position(|disk| disk.device == device).unwrap_or_else(|| {
                        disks.push(DiskIo { device: device.to_owned(), counts: [0; 4] });
                        disks.len() - 1
                    });
                    disks[position].counts[column] = value.parse().unwrap_or(0);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::spec::QosClass;

    fn usage_in(files: &[(&str, &str)], cgroup: &str, has_quota: bool) -> CgroupUse {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in files {
            let file = mount.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(&file, text)).unwrap();
        }
        CgroupReader::at(mount.path()).usage(cgroup, has_quota)
    }

    const V1: &[(&str, &str)] = &[
        ("cpuacct/a/cpuacct.usage", "2500000000\n"),
        ("cpuacct/a/cpuacct.stat", "user 200\nsystem 50\n"),
        ("cpu/a/cpu.stat", "nr_periods 30\nnr_throttled 20\nthrottled_time 1500000000\n"),
        ("memory/a/memory.usage_in_bytes", "1000\n"),
        (
            "memory/a/memory.stat",
            "rss 1\ntotal_cache 300\ntotal_rss_huge 2\ntotal_rss 600\ntotal_swap 7\ntotal_inactive_file 100\n",
        ),
        ("blkio/a/blkio.throttle.io_service_bytes_recursive", "8:0 Read 4096\n8:0 Write 8192\n8:0 Sync 9\nTotal 9\n"),
        ("blkio/a/blkio.throttle.io_serviced_recursive", "8:0 Read 1\n8:0 Write 2\n8:0 Total 3\nTotal 3\n"),
    ];

    const V2: &[(&str, &str)] = &[
        ("cgroup.controllers", "cpu io memory\n"),
        ("memory.stat", "anon 5000\nfile 3000\ninactive_file 1000\n"),
        (
            "a/cpu.stat",
            "usage_usec 2500000\nuser_usec 2000000\nsystem_usec 500000\nnr_periods 30\nnr_throttled 20\n\
             throttled_usec 1500000\n",
        ),
        ("a/memory.current", "1000\n"),
        ("a/memory.swap.current", "7\n"),
        ("a/memory.stat", "anon_thp 2\nanon 600\nfile_mapped 3\nfile 300\ninactive_file 100\n"),
        ("a/io.stat", "7:0 \n8:0 rbytes=4096 wbytes=8192 rios=1 wios=2 dbytes=0 dios=0\n"),
    ];

    #[test]
    fn both_versions_give_the_same_figures() {
        let expected = CgroupUse {
            cpu_seconds: Some(2.5),
            user_seconds: Some(2.0),
            system_seconds: Some(0.5),
            periods: Some(30.0),
            throttled_periods: Some(20.0),
            throttled_seconds: Some(1.5),
            memory: Some(1000.0),
            working_set: Some(900.0),
            resident: Some(600.0),
            cache: Some(300.0),
            swap: Some(7.0),
            disks: vec![DiskIo { device: "8:0".into(), counts: [4096, 8192, 1, 2] }],
        };
        for files in [V1, V2] {
            assert_eq!(usage_in(files, "/a", true), expected);
            assert_eq!(usage_in(files, "/a", false).periods, None);
            assert_eq!(usage_in(files, "/gone", true), CgroupUse::default());
        }
        assert_eq!(usage_in(V2, "/", false).working_set, Some(7000.0));
    }

    #[test]
    fn a_container_is_where_each_driver_puts_it() {
        let child = |driver| PodCgroup::new(driver, "", QosClass::Guaranteed, "u").child("c");
        assert_eq!(child(CgroupDriver::Cgroupfs), "/kubepods/podu/c");
        assert_eq!(child(CgroupDriver::Systemd), "/kubepods.slice/kubepods-podu.slice/cri-containerd-c.scope");
    }
}
