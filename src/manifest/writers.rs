//! Asking the kernel whether any process has a file open for writing.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::errno::Errno;
use nix::libc::{F_RDLCK, F_SETLEASE, O_NONBLOCK, SIGURG, c_int, fcntl};
use nix::sys::statfs::fstatfs;

const F_SETSIG: c_int = 10;
/// NFS, CIFS and SMB2 refuse a lease that their server has not granted, whoever writes.
const NETWORK_FILE_SYSTEMS: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];

/// The kernel grants a read lease only on a file that has no writer. False where it cannot tell.
pub fn has_writer(path: &Path) -> bool {
    let Ok(file) = File::options().read(true).custom_flags(O_NONBLOCK).open(path) else { return false };
    // SAFETY: both commands take an integer, and the descriptor is open.
    let set = |command, value: c_int| Errno::result(unsafe { fcntl(file.as_raw_fd(), command, value) });
    // A writer who comes before the file is closed would otherwise end this process with SIGIO. SIGURG is ignored.
    let lease = set(F_SETSIG, SIGURG).and_then(|_| set(F_SETLEASE, F_RDLCK));
    lease == Err(Errno::EAGAIN)
        && fstatfs(&file).is_ok_and(|found| !NETWORK_FILE_SYSTEMS.contains(&(found.filesystem_type().0 as u32)))
}
