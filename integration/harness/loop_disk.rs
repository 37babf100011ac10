//! A real ext4 on a loop file in the node's memory, which a test can fill, freeze and cut off from power.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::mount::{MntFlags, umount2};

use super::faults::{bind, lose_memory, remount};
use super::paths::{self, SCRATCH};
use super::process::output_of;
use super::wait::wait_until;

/// The leftover that a disk on the root dir is.
pub const DISK_MOUNT: &str = "mount /run/node/podward";
const SIZE: u64 = 256 << 20;
/// Less than a test may take. A process that waits for a frozen disk cannot be killed, and would outlast the node.
const MAX_FREEZE: Duration = Duration::from_secs(150);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DiskFault {
    Full,
    OutOfInodes,
    ReadOnly,
    Frozen,
}

pub struct LoopDisk {
    point: String,
    file: String,
    /// Other folders of the node that are on this disk too.
    binds: Vec<&'static str>,
}

/// A fault that lasts until this is dropped, which a panic does too.
#[must_use]
pub struct Failing {
    stop: Option<mpsc::Sender<()>>,
    repairer: Option<JoinHandle<()>>,
}

impl Drop for Failing {
    fn drop(&mut self) {
        drop(self.stop.take());
        let has_repaired = self.repairer.take().is_some_and(|repairer| repairer.join().is_ok());
        assert!(has_repaired || thread::panicking(), "the disk was not repaired");
    }
}

impl LoopDisk {
    pub fn mount(point: &str) -> Self {
        let disk = Self { point: point.into(), file: format!("{SCRATCH}/disk.img"), binds: Vec::new() };
        disk.format();
        disk.attach();
        disk
    }

    pub fn also_holding(mut self, folder: &'static str) -> Self {
        self.binds.push(folder);
        self.bind(folder);
        self
    }

    fn format(&self) {
        File::create(&self.file).and_then(|file| file.set_len(SIZE)).expect("/run is writable");
        let lazily = "lazy_itable_init=1,lazy_journal_init=1";
        output_of("mkfs.ext4", &["-q", "-m0", "-b4096", "-N6000", "-E", lazily, &self.file]);
    }

    fn attach(&self) {
        fs::create_dir_all(&self.point).expect("/run is writable");
        output_of("mount", &["-o", "loop,noinit_itable", &self.file, &self.point]);
        self.binds.iter().for_each(|folder| self.bind(folder));
    }

    fn bind(&self, folder: &str) {
        let source = format!("{}/other{}", self.point, folder.replace('/', "-"));
        [&source, folder].iter().try_for_each(fs::create_dir_all).expect("both are writable");
        bind(source, folder);
    }

    pub fn suffer(&self, fault: DiskFault) -> Failing {
        let (point, ballast) = (self.point.clone(), format!("{}/ballast", self.point));
        let (stop, stopped) = mpsc::channel();
        let repairer = thread::spawn({
            let ballast = ballast.clone();
            move || {
                let _ = stopped.recv_timeout(MAX_FREEZE);
                match fault {
                    DiskFault::Full | DiskFault::OutOfInodes => fs::remove_dir_all(ballast).expect("it was made"),
                    DiskFault::ReadOnly => remount(&point, false),
                    DiskFault::Frozen => drop(output_of("fsfreeze", &["--unfreeze", &point])),
                }
            }
        });
        let failing = Failing { stop: Some(stop), repairer: Some(repairer) };
        match fault {
            DiskFault::Full | DiskFault::OutOfInodes => fill(&ballast, fault),
            DiskFault::ReadOnly => remount(&self.point, true),
            DiskFault::Frozen => drop(output_of("fsfreeze", &["--freeze", &self.point])),
        }
        failing
    }

    /// As ext4 does every 5 s, and whenever any program flushes a new file: names and sizes reach the disk, but not
    /// the contents of other files.
    pub fn commit_journal(&self) {
        let file = tempfile::NamedTempFile::new_in(&self.point).expect("the disk is writable");
        file.as_file().sync_all().expect("the disk works");
    }

    /// From this instant nothing more reaches the disk, not even the journal. Then the node boots, with no process.
    pub fn cut_power(&self) {
        self.power_off();
        self.attach();
    }

    /// The same, but it boots with an empty disk.
    pub fn replace(&self) {
        self.power_off();
        self.format();
        self.attach();
    }

    fn power_off(&self) {
        shut_down(&File::open(&self.point).expect("the disk is mounted"));
        // This unmounts what is under /run.
        lose_memory();
        for folder in self.binds.iter().filter(|folder| !folder.starts_with("/run/")) {
            umount2(*folder, MntFlags::MNT_DETACH).expect("it was mounted");
        }
        wait_until("the kernel lets go of the disk", || output_of("losetup", &["--associated", &self.file]).is_empty());
    }
}

/// What file systems' own crash tests use: `EXT4_IOC_SHUTDOWN` with `EXT4_GOING_FLAGS_NOLOGFLUSH`.
#[allow(unsafe_code)]
fn shut_down(mount_point: &File) {
    nix::ioctl_write_ptr_bad!(ext4_shutdown, nix::request_code_read!(b'X', 125, 4), u32);
    let scratch = fs::metadata(paths::SCRATCH).expect("it exists");
    let device = |found: &fs::Metadata| std::os::unix::fs::MetadataExt::dev(found);
    assert_ne!(device(&mount_point.metadata().expect("it is open")), device(&scratch), "the disk is not mounted");
    // SAFETY: the call reads one u32, and the descriptor is open.
    unsafe { ext4_shutdown(mount_point.as_raw_fd(), &2) }.expect("it is an ext4");
}

fn fill(folder: &str, fault: DiskFault) {
    fs::create_dir(folder).expect("the disk has room");
    let error = if fault == DiskFault::Full {
        let [large, mut small] = ["large", "small"].map(|name| File::create(format!("{folder}/{name}")).unwrap());
        // What is written but not yet placed holds more space than it will take.
        nix::unistd::syncfs(&large).expect("the disk works");
        let _ = nix::fcntl::fallocate(&large, nix::fcntl::FallocateFlags::empty(), 0, SIZE.cast_signed());
        (0..).find_map(|_| small.write_all(&[1; 4096]).err())
    } else {
        (0..).find_map(|number| File::create(format!("{folder}/{number}")).err())
    };
    assert_eq!(error.map(|error| error.kind()), Some(ErrorKind::StorageFull));
}
