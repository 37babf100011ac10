//! The API server's objects, with only the fields in use. k8s-openapi's would double the program's size.
//!
//! The API server may be newer than podward, so unknown fields are ignored and every enum has a variant for unknown
//! values. `tests` holds each field's name against k8s-openapi.

mod auth;
mod condition;
mod csi;
mod document;
mod event;
mod meta;
mod node;
mod patch;
mod pod;
mod service;
mod storage;
#[cfg(test)]
mod tests;

pub use auth::*;
pub use condition::*;
pub use csi::*;
pub use document::*;
pub use event::*;
pub use meta::*;
pub use node::*;
pub use patch::*;
pub use pod::*;
pub use service::*;
pub use storage::*;
