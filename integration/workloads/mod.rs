//! Which pods there are: workloads, Jobs, claims and admission.

mod admission;
mod claims;
mod cron_jobs;
mod eviction;
mod idle_edits;
mod jobs;
mod kinds;
mod long_jobs;
mod persistent_volumes;
mod pod_names;
mod refused_replicas;
mod rollouts;
mod stored_kinds;
