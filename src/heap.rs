//! Keeps glibc's allocator from holding on to memory that a burst of work has freed.
#![allow(unsafe_code)]

/// Each thread would get an arena of its own, and the threads here come and go and allocate little.
pub fn share_between_threads() {
    // SAFETY: it only sets a parameter of the allocator.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}

/// Gives free pages back to the kernel.
pub fn trim() {
    // SAFETY: it touches only memory that is free, under the allocator's own locks.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
