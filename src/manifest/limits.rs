//! What one file may hold. Each limit is far above real use, and docs/limits.md states it.

pub const FILE_BYTES: usize = 16 << 20;
/// Keys, values, lists and mappings.
pub const NODES: usize = 2_000_000;
/// With what its aliases stand for. This bounds memory where the file's size does not, as in `[0,0,0,...]`.
pub const DOCUMENT_NODES: usize = 200_000;
/// As JSON. An API server takes no more either.
pub const OBJECT_BYTES: usize = 3 << 20;
/// Of one pod, inits included.
pub const CONTAINERS: usize = 256;
/// Of one Service: its ports, once for its cluster IP and once for each external IP.
pub const SERVICE_PORTS: usize = 1000;
/// Of one Endpoints or EndpointSlice: its addresses, once for each port.
pub const LISTED_ENDPOINTS: usize = 10_000;
pub const DEPTH: usize = 128;
/// What all of a file's aliases may stand for together.
pub const ALIASED_NODES: usize = 100_000;
pub const ALIASED_BYTES: usize = 16 << 20;
/// Of each severity.
pub const DIAGNOSTICS: usize = 1000;
/// A workload's `replicas` and a Job's `parallelism`.
pub const REPLICAS: u32 = 1000;
/// Each of a CronJob's history limits.
pub const FINISHED_JOBS: u32 = 100;
/// Kubernetes' limit on the values of one ConfigMap or Secret.
pub const DATA_BYTES: usize = 1 << 20;
/// Kubernetes' limit on one object's annotations.
pub const ANNOTATION_BYTES: usize = 256 << 10;
