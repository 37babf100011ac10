//! Tests of reading manifests, from bytes to objects and diagnostics.
