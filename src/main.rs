//! podward runs Kubernetes Pod manifests on containerd. docs/architecture.md is the map.

mod agent;
mod api;
mod cli;
mod clock;
mod cluster;
mod config;
mod handler;
mod heap;
mod host;
mod log;
mod manifest;
mod metrics;
mod pod;
mod runtime;
mod simulation;
mod spec;
mod systemd;
mod text;
mod timeline;
mod workload;

fn main() -> std::process::ExitCode {
    heap::share_between_threads();
    cli::main()
}
