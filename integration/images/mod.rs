//! Pulling, importing, listing and removing images.

mod collection;
mod folder;
mod import;
mod pull_credentials;
mod pulls;
mod removal;
mod runtime_pulls;
