//! Kubernetes objects as podward understands them: defaulted, validated, and free of what it skips.
//!
//! `manifest/` is the only way in from a user's text. The serde form is Kubernetes' own wire format, so one
//! encoding serves `-o json`, `/pods` and the record on disk. A field added later needs `#[serde(default)]`.

mod container;
mod csi;
mod expand;
mod extended;
mod handler;
mod image;
mod job;
mod key;
mod object;
mod pod;
mod quantity;
mod references;
mod resize;
mod resources;
mod routing;
mod schedule;
mod security;
mod selector;
mod service;
mod signal;
mod subnet;
mod volume;
mod workload;

pub use container::*;
pub use csi::*;
pub use expand::expand;
pub use extended::*;
pub use handler::*;
pub use image::ImageRef;
pub use job::*;
pub use key::{AnyKey, ObjectKey, PodKey};
pub use object::*;
pub use pod::*;
pub use quantity::Quantity;
pub use references::{DataUse, Delivery};
pub use resize::*;
pub use resources::*;
pub use routing::*;
pub use schedule::{Schedule, TimeZone};
pub use security::*;
pub use selector::Selector;
pub use service::*;
pub use signal::Signal;
pub use subnet::Subnet;
pub use volume::*;
pub use workload::*;

/// Keeps unset fields out of the JSON, as Kubernetes does.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
