//! The order in which a pod starts, restarts and stops, and what its status says.

mod active_deadline;
mod grace_period;
mod hooks;
mod host_shutdown;
mod phases;
mod restarts;
mod sandbox_loss;
mod start_order;
mod status;
mod stop_signals;
mod termination;
