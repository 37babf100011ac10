//! Black-box tests of podward on a real containerd. `scripts/test` runs them; `docs/testing.md` explains them.

// Public because it serves more than these tests, and what they leave unused is not dead.
pub mod harness;

mod active_deadline;
mod admission;
mod agent_process;
mod claims;
mod container_setup;
mod environment;
mod error_messages;
mod examples;
mod grace_period;
mod harness_checks;
mod hooks;
mod image_import;
mod jobs;
mod kubelet_conventions;
mod manifest_folder;
mod names_and_dns;
mod networking;
mod phases;
mod pod_status;
mod private_containerd;
mod probe_events;
mod probe_exec;
mod probe_http;
mod probe_liveness;
mod probe_readiness;
mod probe_robustness;
mod probe_startup;
mod probe_tcp_grpc;
mod probe_timing;
mod pull_credentials;
mod pulls;
mod resources;
mod restarts;
mod run_command;
mod runtime_outage;
mod sandbox_loss;
mod secrecy;
mod security_context;
mod start_order;
mod stop_signals;
mod termination;
mod volumes;
mod workload_kinds;
