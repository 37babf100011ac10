//! podward runs Kubernetes Pod manifests on containerd. docs/architecture.md is the map.

mod agent;
mod blocking;
mod cli;
mod clock;
mod cluster;
mod config;
mod controller;
mod csi;
mod devices;
mod disk;
#[cfg(test)]
mod fuzz;
mod handler;
mod heap;
mod host;
mod log;
mod manifest;
mod metrics;
mod network;
mod pod;
mod problem;
mod process;
mod runtime;
mod server;
mod simulation;
mod spec;
mod store;
mod systemd;
mod text;
mod timeline;
mod worker;

fn main() -> std::process::ExitCode {
    heap::share_between_threads();
    cli::main()
}
