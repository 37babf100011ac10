//! Black-box tests of podward on a real containerd. `scripts/test` runs them; `docs/testing.md` explains them.

// Public because it serves more than these tests, and what they leave unused is not dead.
pub mod harness;

mod agent;
mod bounds;
mod cli;
mod cluster;
mod containers;
mod crash;
mod devices;
mod differential;
mod disks;
mod harness_checks;
mod images;
mod kubeadm;
mod lifecycle;
mod machines;
mod probes;
mod services;
mod upgrade;
mod vm;
mod workloads;
