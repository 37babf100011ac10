//! What a container is given: variables, volumes, network, limits and confinement.

mod environment;
mod kubelet_conventions;
mod names_and_dns;
mod networking;
mod resizing;
mod resources;
mod secrecy;
mod security_context;
mod setup;
mod sub_paths;
mod user_namespaces;
mod volumes;
