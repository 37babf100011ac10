//! Pulling, importing and collecting images.

mod collection;
mod import;
mod pull_credentials;
mod pulls;
mod runtime_pulls;
