//! `port-forward`.
