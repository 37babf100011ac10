//! Lists the fields of a k8s-openapi type, by deserializing it from a source that offers every field it asks for.

use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use std::cell::RefCell;

/// Every path in `T`, inner ones too, such as `containers[].ports`.
pub fn paths_in<T: DeserializeOwned>() -> Vec<String> {
    let paths = RefCell::default();
    T::deserialize(Explorer { path: String::new(), paths: &paths }).unwrap();
    paths.into_inner()
}

struct Explorer<'a> {
    path: String,
    paths: &'a RefCell<Vec<String>>,
}

impl<'de> IntoDeserializer<'de, Error> for Explorer<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Explorer<'_> {
    type Error = Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_map(MapDeserializer::new(fields.iter().map(|field| {
            let path = if self.path.is_empty() { field.to_string() } else { format!("{}.{field}", self.path) };
            self.paths.borrow_mut().push(path.clone());
            (*field, Explorer { path, paths: self.paths })
        })))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(SeqDeserializer::new([Explorer { path: self.path + "[]", ..self }].into_iter()))
    }

    /// Nested objects are left out: they hold a kind and timestamps, which no placeholder satisfies.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if ["metadata", "volumeClaimTemplates"].iter().any(|name| self.path.ends_with(name)) {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(MapDeserializer::new(std::iter::empty::<((), ())>()))
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str("")
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(false)
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_i64(0)
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct tuple tuple_struct enum
        identifier ignored_any
    }
}
