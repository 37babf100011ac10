//! The sockets and protocols of device plugins, and of those who ask which pod has which device.

mod authority;
mod checkpoint;
mod plugin;
pub mod pod_resources;
pub mod server;
pub mod sockets;

pub use checkpoint::add_kubelets;
pub use plugin::{Plugin, Registration};

mod wire {
    tonic::include_proto!("v1beta1");
}
