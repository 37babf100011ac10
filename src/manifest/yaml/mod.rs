//! YAML and JSON text to a tree that remembers where each part was written.

mod json;
mod parse;
mod scalar;
mod syntax;

use std::rc::Rc;

pub use json::count_nodes;
pub use parse::for_each_document;
pub use syntax::{RENDER_THE_TEMPLATE, USE_PLAIN_SPACES, looks_like_template};

use super::diagnostic::Position;

/// Cheap to clone, so an alias shares what its anchor holds.
#[derive(Debug, Clone)]
pub struct Node {
    pub position: Position,
    pub value: Value,
}

#[derive(Debug, Clone)]
pub enum Value {
    Null,
    Bool(bool),
    Integer(i64),
    /// Any other number, as written, so that a quantity loses no digit.
    Float(Rc<str>),
    Text(Rc<str>),
    List(Rc<[Node]>),
    /// Keys are unique, and merge keys are resolved.
    Map(Rc<[Entry]>),
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub key: Rc<str>,
    pub key_position: Position,
    /// The line of an earlier entry with this key, which this one replaced.
    pub replaced_line: Option<u32>,
    pub value: Value,
}

impl Node {
    /// Such a tree has no positions.
    pub fn from_json(json: &serde_json::Value) -> Self {
        use serde_json::Value as Json;
        let entry = |(key, value): (&String, &Json)| Entry {
            key: key.as_str().into(),
            key_position: Position::default(),
            replaced_line: None,
            value: Self::from_json(value).value,
        };
        let value = match json {
            Json::Null => Value::Null,
            Json::Bool(value) => Value::Bool(*value),
            Json::Number(number) => {
                number.as_i64().map_or_else(|| Value::Float(number.to_string().into()), Value::Integer)
            }
            Json::String(text) => Value::Text(text.as_str().into()),
            Json::Array(items) => Value::List(items.iter().map(Self::from_json).collect()),
            Json::Object(entries) => Value::Map(entries.iter().map(entry).collect()),
        };
        Self { position: Position::default(), value }
    }
}

impl Value {
    /// What this is, in words that give nothing of its content away.
    pub fn describe(&self) -> &'static str {
        match self {
            Self::Null => "nothing",
            Self::Bool(_) => "a boolean",
            Self::Integer(_) | Self::Float(_) => "a number",
            Self::Text(_) => "a string",
            Self::List(_) => "a list",
            Self::Map(_) => "a mapping",
        }
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Null => true,
            Self::Text(text) => text.is_empty(),
            Self::List(items) => items.is_empty(),
            Self::Map(entries) => entries.is_empty(),
            Self::Bool(_) | Self::Integer(_) | Self::Float(_) => false,
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Null => serde_json::Value::Null,
            Self::Bool(value) => (*value).into(),
            Self::Integer(number) => (*number).into(),
            Self::Float(text) => (text.parse().ok().and_then(serde_json::Number::from_f64))
                .map_or_else(|| text.as_ref().into(), serde_json::Value::Number),
            Self::Text(text) => text.as_ref().into(),
            Self::List(items) => items.iter().map(|item| item.value.to_json()).collect(),
            Self::Map(entries) => entries.iter().map(|entry| (entry.key.as_ref(), entry.value.to_json())).collect(),
        }
    }
}
