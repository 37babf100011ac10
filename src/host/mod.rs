//! What a pod needs of the machine besides the runtime. Everything here may block.

mod cgroup;
mod env;
mod files;
mod gauges;
mod kernel_log;
mod layout;
mod log_reader;
mod logs;
mod mounts;
mod network;
mod node;
mod ownership;
mod pod;
mod projection;
mod subpath;
mod supplies;
mod volumes;

pub use cgroup::CgroupLimits;
pub use files::{make_private_dir, replace, replace_durably, sync_with_folder};
pub use gauges::{Space, cpu_nanoseconds};
pub use kernel_log::has_oom_kill_in;
pub use layout::{Layout, pod_folder_name};
pub use log_reader::{LogLine, LogReader};
pub use logs::{log_file_name, rotate_log};
pub use mounts::remove_tree;
pub use network::Dns;
pub use node::{Host, Objects, architecture, has_capability, require_root};
pub use pod::{ContainerInputs, PodHost};
pub use supplies::{BoundVolume, Resolved, Token};
pub use volumes::Mount;
