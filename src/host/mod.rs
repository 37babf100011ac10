//! What a pod needs of the machine besides the runtime. Everything here may block.

mod binding;
mod budget;
mod cgroup;
mod claims;
mod copy;
mod disk_use;
mod env;
mod files;
#[cfg(test)]
mod fuzz;
mod gauges;
mod kernel_log;
mod kubelet;
mod layout;
mod links;
mod listeners;
mod log_reader;
mod logs;
mod memory_files;
mod mounts;
mod names;
mod network;
mod node;
mod ownership;
mod pod;
mod projection;
mod resolved;
mod secrets;
mod subpath;
mod subpath_copy;
mod untrusted;
mod volumes;

pub use cgroup::{CgroupLimits, PodCgroup};
pub use copy::{ContainerFiles, Remark, Transfer, User};
pub use disk_use::{DiskUse, Size};
pub use files::{DISK, make_private_dir, nameless_file, replace_durably};
pub use gauges::{Space, cpu_nanoseconds};
pub use kernel_log::has_oom_kill_in;
pub use layout::Layout;
#[cfg(test)]
pub use links::Link;
pub use links::{Links, Route};
pub use listeners::listeners;
pub use log_reader::{LogLine, LogReader};
pub use logs::{log_file_name, rotate_log};
pub use mounts::remove_tree;
pub use network::Dns;
pub use node::{Host, architecture, has_capability, require_root};
pub use pod::{ContainerInputs, Place, PodHost};
pub use resolved::{BoundVolume, DataSource, Objects, Resolved, Token};
pub use secrets::{SECRET_MARGIN, SecretHistory};
pub use untrusted::read_bounded;
pub use volumes::Mount;
