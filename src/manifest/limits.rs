//! What one file may hold. Each limit is far above real use, and docs/manifests.md states it.

pub const FILE_BYTES: usize = 16 << 20;
/// Keys, values, lists and mappings. This bounds memory where the file's size does not, as in `[0,0,0,...]`.
pub const NODES: usize = 2_000_000;
pub const DEPTH: usize = 128;
/// What all of a file's aliases may stand for together.
pub const ALIASED_NODES: usize = 100_000;
pub const ALIASED_BYTES: usize = 16 << 20;
/// Of each severity.
pub const DIAGNOSTICS: usize = 1000;
/// A workload's `replicas` and a Job's `parallelism`.
pub const REPLICAS: u32 = 1000;
/// Kubernetes' limit on the values of one ConfigMap or Secret.
pub const DATA_BYTES: usize = 1 << 20;
/// Kubernetes' limit on one object's annotations.
pub const ANNOTATION_BYTES: usize = 256 << 10;
