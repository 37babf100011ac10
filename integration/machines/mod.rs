//! Machines that are not a developer's: what podward inherits, the network, the root dir's file system, and `doctor`.

mod doctor;
mod host_ports;
mod inheritance;
mod networks;
mod root_dirs;

use crate::harness::*;

fn workload_tar() -> String {
    paths::write("workload.tar", Image::docker_tar(&[Image::workload()]))
}

/// Runs one `ip` command for each line.
fn ip(commands: &str) {
    output_of("ip", &["-batch", &paths::write("ip-batch", format!("{commands}\n"))]);
}
