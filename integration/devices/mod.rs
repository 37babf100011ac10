//! Device plugins on a machine without a cluster. `cluster/like_a_kubelet/devices.rs` has them on a Node.

mod alone;
mod kills;
