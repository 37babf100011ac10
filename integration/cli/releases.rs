//! `apply --dry-run`, `apply --prune` and `diff`.
