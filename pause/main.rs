//! Holds a sandbox's namespaces open. It needs no libc, so its image is one small file and needs no registry.
#![no_std]
#![no_main]

use core::arch::asm;

const SIGINT: usize = 2;
const SIGTERM: usize = 15;
const SIGCHLD: usize = 17;
const SIG_IGN: usize = 1;
const SIG_BLOCK: usize = 0;
const SIGSET_BYTES: usize = 8;

#[cfg(target_arch = "x86_64")]
const CALLS: Calls = Calls { sigaction: 13, sigprocmask: 14, sigtimedwait: 128, exit: 231 };
#[cfg(target_arch = "aarch64")]
const CALLS: Calls = Calls { sigaction: 134, sigprocmask: 135, sigtimedwait: 137, exit: 94 };

struct Calls {
    sigaction: usize,
    sigprocmask: usize,
    sigtimedwait: usize,
    exit: usize,
}

/// All four calls take two arguments that matter, then a null, then the size of a signal set.
fn syscall(number: usize, first: usize, second: usize) -> isize {
    let result;
    // SAFETY: the kernel only reads through the pointers that `_start` passes, which outlive the call.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", inlateout("rax") number => result, in("rdi") first, in("rsi") second, in("rdx") 0usize,
            in("r10") SIGSET_BYTES, lateout("rcx") _, lateout("r11") _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") number, inlateout("x0") first => result, in("x1") second, in("x2") 0usize,
            in("x3") SIGSET_BYTES, options(nostack));
    }
    result
}

static IGNORE: [usize; 4] = [SIG_IGN, 0, 0, 0];
static ENDING: u64 = 1 << (SIGINT - 1) | 1 << (SIGTERM - 1);

#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    // With SIGCHLD ignored, the kernel reaps the orphans of a shared PID namespace.
    syscall(CALLS.sigaction, SIGCHLD, &raw const IGNORE as usize);
    syscall(CALLS.sigprocmask, SIG_BLOCK, &raw const ENDING as usize);
    loop {
        if syscall(CALLS.sigtimedwait, &raw const ENDING as usize, 0) > 0 {
            syscall(CALLS.exit, 0, 0);
        }
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
