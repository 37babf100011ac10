//! The parts of a strategic merge patch. What such a patch leaves out stays, null removes, and some lists merge.

use serde::ser::SerializeSeq;
use serde::{Serialize, Serializer};

use super::Metadata;
use crate::spec::is_default;

#[derive(Serialize)]
pub struct StatusPatch<'a, S> {
    #[serde(skip_serializing_if = "is_default")]
    pub metadata: Metadata,
    pub status: &'a S,
}

/// What a patch does to a field that it may remove. The field needs `skip_serializing_if = "Edit::is_keep"`.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Edit<T> {
    #[default]
    Keep,
    Remove,
    Set(T),
}

impl<T> Edit<T> {
    pub fn set_or_remove(value: Option<T>) -> Self {
        value.map_or(Self::Remove, Self::Set)
    }

    pub fn is_keep(&self) -> bool {
        matches!(self, Self::Keep)
    }
}

impl<T: PartialEq> Edit<T> {
    pub fn is_applied_to(&self, present: &Option<T>) -> bool {
        match self {
            Self::Keep => true,
            Self::Remove => present.is_none(),
            Self::Set(value) => present.as_ref() == Some(value),
        }
    }
}

/// A list that replaces the one that it would otherwise be merged with.
#[derive(Debug, Clone, PartialEq)]
pub struct Replace<T>(pub Vec<T>);

impl<T: Serialize> Serialize for Replace<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Directive {
            #[serde(rename = "$patch")]
            patch: &'static str,
        }
        let mut list = serializer.serialize_seq(None)?;
        self.0.iter().try_for_each(|item| list.serialize_element(item))?;
        list.serialize_element(&Directive { patch: "replace" })?;
        list.end()
    }
}
