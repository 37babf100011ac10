//! Black-box tests of podward on a real containerd. `scripts/test` runs them; `docs/testing.md` explains them.

// Public because it serves more than these tests, and what they leave unused is not dead.
pub mod harness;

mod active_deadline;
mod agent_process;
mod container_setup;
mod crash_adoption;
mod crash_disk;
mod crash_mid_start;
mod crash_mid_stop;
mod crash_power;
mod crash_rivals;
mod crash_runtime;
mod error_messages;
mod examples;
mod grace_period;
mod harness_checks;
mod hooks;
mod image_import;
mod long_life;
mod manifest_folder;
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
mod pulls;
mod restarts;
mod run_command;
mod runtime_outage;
mod sandbox_loss;
mod start_order;
mod stop_signals;
mod termination;
