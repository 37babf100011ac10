//! A tree to and from JSON text. `serde_json::Value` in between would take 600 bytes for each mapping.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Entry, Node, Value};
use crate::manifest::diagnostic::Position;

/// Keys, values, lists and mappings, without parsing them.
pub fn count_nodes(json: &[u8]) -> usize {
    let (mut count, mut is_in_word, mut bytes) = (0, false, json.iter());
    while let Some(&byte) = bytes.next() {
        let is_of_word = byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
        count += usize::from(b"\"[{".contains(&byte) || (is_of_word && !is_in_word));
        is_in_word = is_of_word;
        while byte == b'"' && bytes.find(|inner| matches!(inner, b'"' | b'\\')) == Some(&b'\\') {
            bytes.next();
        }
    }
    count
}

impl Entry {
    pub fn new(key: &str, value: Value) -> Self {
        Self { key: key.into(), key_position: Position::default(), replaced_line: None, value }
    }
}

/// Keys are sorted.
impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Text(text) => serializer.serialize_str(text),
            Self::List(items) => serializer.collect_seq(items.iter().map(|item| &item.value)),
            Self::Map(entries) => {
                let mut sorted: Vec<_> = entries.iter().map(|entry| (&*entry.key, &entry.value)).collect();
                sorted.sort_unstable_by_key(|(key, _)| *key);
                serializer.collect_map(sorted)
            }
            scalar => scalar.to_json().serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Bool(value))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Integer(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(Node::from_json(&number.into()).value)
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Node::from_json(&number.into()).value)
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(value) = access.next_element()? {
            items.push(Node { position: Position::default(), value });
        }
        Ok(Value::List(items.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut entries = BTreeMap::<String, Value>::new();
        while let Some((key, value)) = access.next_entry()? {
            entries.insert(key, value);
        }
        Ok(Value::Map(entries.into_iter().map(|(key, value)| Entry::new(&key, value)).collect()))
    }
}
