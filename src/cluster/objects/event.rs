//! Events, of the core group.

use serde::Serialize;

use super::{Metadata, ObjectReference};
use crate::pod::Wall;

#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum EventType {
    Normal,
    Warning,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NewEvent<'a> {
    pub metadata: Metadata,
    pub involved_object: &'a ObjectReference,
    pub r#type: EventType,
    pub reason: &'a str,
    pub message: &'a str,
    pub source: EventSource<'a>,
    pub reporting_component: &'a str,
    pub reporting_instance: &'a str,
    pub first_timestamp: Wall,
    pub last_timestamp: Wall,
    pub count: u32,
}

#[derive(Serialize)]
pub struct EventSource<'a> {
    pub component: &'a str,
    pub host: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EventPatch {
    pub count: u32,
    pub last_timestamp: Wall,
}
