//! Probes: their handlers, their timing and their verdicts.

mod events;
mod exec;
mod http;
mod https;
mod liveness;
mod readiness;
mod robustness;
mod startup;
mod tcp_grpc;
mod timing;
