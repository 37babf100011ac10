//! Which pods there are: workloads, Jobs, claims and admission.

mod admission;
mod claims;
mod jobs;
mod kinds;
