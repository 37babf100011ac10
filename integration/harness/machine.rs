//! Furnishes fresh namespaces so that they look like a small machine of their own.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::mount::MsFlags;

use super::process::output_of;
use super::{cgroups, paths};

/// In a range set aside for documentation, on a link that leads to the neighbour or nowhere.
pub const NODE_ADDRESS: &str = "192.0.2.1";
pub const NEIGHBOUR_ADDRESS: &str = "192.0.2.2";
/// The far end of that link.
pub const UPLINK: &str = "uplink";

pub fn set_up() {
    // Resolved first: it often links into the /run that is about to be hidden.
    let resolv_conf = fs::canonicalize("/etc/resolv.conf").expect("/etc/resolv.conf exists");
    for folder in ["/run", "/var/log", "/var/lib/cni", "/var/lib/kubelet"] {
        mount("tmpfs", folder, "mode=755");
    }
    cgroups::mount_own_view();
    for folder in [paths::MANIFESTS, paths::OUTPUT] {
        fs::create_dir_all(folder).expect("/run is writable");
    }
    paths::write(paths::JOURNAL, "");
    // Containers that are not root write there too.
    for (path, mode) in [(paths::SHARED, 0o777), (paths::JOURNAL, 0o666)] {
        fs::set_permissions(path, Permissions::from_mode(mode)).expect("the shared folder exists");
    }

    nix::unistd::sethostname("node").expect("the UTS namespace is ours");
    cover(Path::new("/etc/hosts"), &format!("127.0.0.1 localhost\n{NODE_ADDRESS} node\n"));
    cover(&resolv_conf, &format!("nameserver {NEIGHBOUR_ADDRESS}\noptions timeout:1 attempts:1\n"));
    remount(None, Path::new("/"), MsFlags::MS_SHARED | MsFlags::MS_REC);
    connect_network();
}

fn connect_network() {
    ip(
        &[],
        &format!(
            "link set lo up
             link add eth0 type veth peer name {UPLINK}
             address add {NODE_ADDRESS}/24 dev eth0
             link set eth0 up
             link set {UPLINK} up
             route add default via {NEIGHBOUR_ADDRESS}"
        ),
    );
}

/// Runs one `ip` command for each line.
pub fn ip(options: &[&str], commands: &str) {
    output_of("ip", &[options, &["-batch", &paths::write("ip-batch", format!("{commands}\n"))]].concat());
}

pub fn mount(kind: &str, target: impl AsRef<Path>, options: &str) {
    let target = target.as_ref();
    fs::create_dir_all(target)
        .and_then(|()| Ok(nix::mount::mount(Some(kind), target, Some(kind), MsFlags::empty(), Some(options))?))
        .unwrap_or_else(|error| panic!("mounting {kind} on {}: {error}", target.display()));
}

/// Gives a file other content, for this node only.
fn cover(file: &Path, content: &str) {
    if file.starts_with("/run") {
        paths::write(file, content);
    } else {
        let replacement = paths::write(format!("etc/{}", paths::file_name(file)), content);
        remount(Some(&replacement), file, MsFlags::MS_BIND);
    }
}

fn remount(source: Option<&str>, target: &Path, flags: MsFlags) {
    nix::mount::mount(source, target, None::<&str>, flags, None::<&str>)
        .unwrap_or_else(|error| panic!("mounting {} with {flags:?}: {error}", target.display()));
}
