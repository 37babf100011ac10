//! Dealing with shims directly, where containerd is away or has lost track of them.

mod bundle;
mod cut_off;
mod exits;
mod forgotten;
mod ttrpc;

pub(super) use bundle::{all_in, bundles_with, socket_of};
pub(super) use cut_off::ask_after_cut_off_start;
pub(super) use exits::{Exit, Task, ask, watch};

/// The first 15 bytes of every shim's name, which is all that the kernel keeps.
const PROCESS_NAME: &str = "containerd-shim";

#[allow(dead_code, reason = "prost makes helpers for every enum")]
mod wire {
    tonic::include_proto!("shim");
}
