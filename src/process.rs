//! Makes podward, and the programs that it starts, the same whoever started it: a service manager, cron or a shell.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use nix::libc;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, rlim_t, setrlimit};
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};

const STANDARD_PATH: [&str; 6] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
/// How a registry is reached, and where systemd is. Others, such as `TMPDIR`, `XDG_RUNTIME_DIR` and `NOTIFY_SOCKET`,
/// are podward's own or end with a login.
const PASSED_ON: [&str; 6] =
    ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR", "DBUS_SYSTEM_BUS_ADDRESS"];
/// What a containerd service has, and so its containers. Far more files make some programs run out of memory.
const DAEMON_LIMITS: [(Resource, rlim_t); 6] = [
    (Resource::RLIMIT_NOFILE, 1 << 20),
    (Resource::RLIMIT_NPROC, RLIM_INFINITY),
    (Resource::RLIMIT_FSIZE, RLIM_INFINITY),
    (Resource::RLIMIT_CPU, RLIM_INFINITY),
    (Resource::RLIMIT_DATA, RLIM_INFINITY),
    (Resource::RLIMIT_AS, RLIM_INFINITY),
];
const STACK_BYTES: rlim_t = 8 << 20;

/// For the commands that work on the machine, before they have a second thread. A hard limit is someone's intent, and
/// stays.
pub fn reset() {
    umask(Mode::from_bits_truncate(0o022));
    // An ignored SIGCHLD loses the status of every child, and an ignored SIGTERM could reach a container.
    // SIGPIPE is ignored by Rust, and SIGHUP must not end a `nohup` before its handler is there.
    for signal in (1..=libc::SIGRTMAX()).filter(|&signal| ![libc::SIGPIPE, libc::SIGHUP].contains(&signal)) {
        // SAFETY: it is given no handler, and a handler that is there is only read.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            if libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_DFL);
            }
        }
    }
    let _ = SigSet::empty().thread_set_mask();
    for (resource, _) in DAEMON_LIMITS {
        let _ = getrlimit(resource).and_then(|(_, hard)| setrlimit(resource, hard, hard));
    }
    let _ = getrlimit(Resource::RLIMIT_STACK)
        .and_then(|(soft, hard)| setrlimit(Resource::RLIMIT_STACK, soft.max(STACK_BYTES).min(hard), hard));
    // They stay open, since a manifest may be /dev/fd/63. In a daemon one would hold its caller's pipe or lock for ever.
    let descriptors = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    for descriptor in descriptors.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(|&it| it > 2) {
        // SAFETY: it only sets a flag.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}

/// `PATH`, then the usual places. A relative entry would run whatever lies in the working directory, as root.
pub fn search_path() -> OsString {
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&inherited).filter(|folder| folder.is_absolute());
    std::env::join_paths(folders.chain(STANDARD_PATH.map(PathBuf::from))).unwrap_or_default()
}

pub fn find_program(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&search_path()).map(|folder| folder.join(name)).find(|file| file.is_file())
}

/// Every program that podward runs is started through this.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let is_passed_on = |name: &OsString| PASSED_ON.iter().any(|known| name.eq_ignore_ascii_case(known));
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| is_passed_on(name)));
    command.env("PATH", search_path()).current_dir("/");
    command
}

/// The same for the private containerd, whose containers inherit from it. Limits on podward are not meant for them.
pub fn daemon(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let prepare = || {
        for (resource, wanted) in DAEMON_LIMITS {
            // Without CAP_SYS_RESOURCE it stays at the hard limit.
            let _ = setrlimit(resource, wanted, wanted);
        }
        let (_, hard) = getrlimit(Resource::RLIMIT_STACK)?;
        let _ = setrlimit(Resource::RLIMIT_STACK, STACK_BYTES.min(hard), hard);
        // SAFETY: zeros are the default action, and are as long as the kernel's structure.
        unsafe {
            // glibc's `posix_spawn` ignores 32 and 33, and its `signal` refuses to touch them.
            for signal in [libc::SIGHUP, 32, 33] {
                libc::syscall(libc::SYS_rt_sigaction, signal, &[0u64; 4], std::ptr::null::<u64>(), 8usize);
            }
            libc::setpriority(libc::PRIO_PROCESS, 0, 0);
        }
        Ok(())
    };
    let mut command = command(program);
    // SAFETY: between fork and exec it makes system calls only.
    unsafe { command.pre_exec(prepare) };
    command
}

/// Moves the calling thread, and what it starts, into a network of its own.
pub fn leave_network() -> nix::Result<()> {
    // SAFETY: it takes no pointer.
    nix::errno::Errno::result(unsafe { libc::unshare(libc::CLONE_NEWNET) }).map(drop)
}
