//! One value of a manifest, read as the type that the decoder expects.
//!
//! A reader that returns `None` has reported why, so decoding goes on and every fault is found in one pass.

use std::collections::HashSet;
use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::rc::Rc;

use serde::de::{self, DeserializeOwned, value::StrDeserializer};

use super::diagnostic::{Finding, Position, Severity, nearest, quote};
use super::fields::Fields;
use super::names::{self, Rule};
use super::references::Reference;
use super::report::Report;
use super::yaml::{self, Entry, Node, Value};
use crate::spec::{Kind, Quantity};

/// The top of the range of Kubernetes' 32-bit fields.
pub const INT32_MAX: u32 = i32::MAX as u32;

#[derive(Clone)]
pub struct Field<'a> {
    pub report: &'a Report,
    pub value: &'a Value,
    pub position: Position,
    path: Rc<str>,
    private: bool,
}

impl<'a> Field<'a> {
    pub fn root(document: &'a Node, report: &'a Report) -> Self {
        Self { report, value: &document.value, position: document.position, path: "".into(), private: false }
    }

    /// Marks a part that holds secrets. A stray comma or colon turns a piece of one into a key, so keys that may
    /// have come about that way are kept out of messages.
    pub fn private(&self) -> Self {
        Self { private: true, ..self.clone() }
    }

    pub fn is_private(&self) -> bool {
        self.private
    }

    /// The field of one of this mapping's entries. If `named` is false its key stays out of the path.
    pub fn entry(&self, entry: &'a Entry, named: bool) -> Self {
        let path = if named { self.path_to(&entry.key) } else { self.path.clone() };
        Self { value: &entry.value, position: entry.key_position, path, ..*self }
    }

    /// The field `name`, to look at or report on. If it is absent it is null, and placed at this mapping.
    pub fn child(&self, name: &str) -> Self {
        let entries = if let Value::Map(entries) = self.value { &entries[..] } else { &[] };
        match entries.iter().find(|entry| *entry.key == *name) {
            Some(entry) => self.entry(entry, true),
            None => Self { value: &Value::Null, path: self.path_to(name), ..*self },
        }
    }

    fn path_to(&self, key: &str) -> Rc<str> {
        let is_word =
            (1..=64).contains(&key.len()) && key.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
        match &*self.path {
            path if !is_word => format!("{path}[{}]", quote(key)).into(),
            "" => key.into(),
            path => [path, ".", key].concat().into(),
        }
    }

    pub fn finding(&self, cause: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding { path: self.path.to_string(), ..Finding::new(self.position, cause, fix) }
    }

    pub fn error(&self, cause: impl Into<String>, fix: impl Into<String>) {
        self.report.add(Severity::Error, self.finding(cause, fix));
    }

    /// Reports an error, for a reader to return.
    pub fn fail<T>(&self, cause: impl Into<String>, fix: impl Into<String>) -> Option<T> {
        if self.as_text().is_some_and(yaml::looks_like_template) && !self.private {
            self.error(cause, yaml::RENDER_THE_TEMPLATE);
        } else {
            self.error(cause, fix);
        }
        None
    }

    pub fn warn(&self, cause: impl Into<String>, fix: impl Into<String>) {
        self.report.add(Severity::Warning, self.finding(cause, fix));
    }

    /// For what podward cannot supply. A local pod goes without it. A cluster's was promised it, and is held back.
    pub fn lack(&self, what: &str, local_fix: &str) {
        match self.report.is_from_api_server {
            true => {
                self.error(format!("podward does not supply {what}"), "schedule the pod onto a node with a kubelet")
            }
            false => self.warn(format!("podward does not supply {what}, so this is dropped"), local_fix),
        }
    }

    /// Names this field in the object's one notice for `reason`. What changes how an application works is a warning.
    pub fn skip(&self, reason: &str) {
        let name = self.path.rsplit('.').next().unwrap_or_default();
        self.report.skip(Severity::Notice, name.to_owned(), self.finding(reason, ""));
    }

    /// Records that the pod cannot do without this object, or this key of it.
    pub fn refers_to(&self, kind: Kind, name: &str, key: Option<&str>) {
        let (name, key) = (name.to_owned(), key.map(str::to_owned));
        self.report.refer(Reference { kind, name, key, position: self.position, path: self.path.clone() });
    }

    fn mismatch<T>(&self, expected: &str, fix: &str) -> Option<T> {
        self.fail(format!("expected {expected}, found {}", self.value.describe()), fix)
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    /// The string, if that is what this is. Reports nothing.
    pub fn as_text(&self) -> Option<&'a str> {
        if let Value::Text(text) = self.value { Some(text) } else { None }
    }

    /// Any string, even one with a NUL.
    pub fn data(&self) -> Option<&'a str> {
        match self.value {
            Value::Text(text) => Some(text),
            Value::List(_) | Value::Map(_) => {
                self.mismatch("a string", "write one value, in quotes if it holds \": \" or begins with [ or {")
            }
            _ => self.mismatch("a string", "put the value in quotes"),
        }
    }

    /// A string that can be handed to the kernel.
    pub fn text(&self) -> Option<&'a str> {
        let text = self.data()?;
        if text.contains('\0') { self.fail("the value holds a NUL character", "remove it") } else { Some(text) }
    }

    pub fn string(&self) -> Option<String> {
        self.text().map(str::to_owned)
    }

    /// A string that follows `rule`. The error quotes it.
    pub fn name(&self, rule: &Rule) -> Option<String> {
        let text = self.data()?;
        if (rule.allows)(text) {
            Some(text.to_owned())
        } else {
            self.fail(format!("{} is not a valid {}", quote(text), rule.what), rule.fix)
        }
    }

    /// The same, where Kubernetes has no such rule. The kubelet runs a cluster's pod that breaks it, so podward does.
    pub fn loose_name(&self, rule: &Rule) -> Option<String> {
        if self.report.is_from_api_server { self.string() } else { self.name(rule) }
    }

    /// For a mistake that Kubernetes lets pass: an error in a manifest, and a warning about a cluster's pod.
    pub fn object_to(&self, cause: impl Into<String>, fix: impl Into<String>) {
        if self.report.is_from_api_server { self.warn(cause, fix) } else { self.fail(cause, fix).unwrap_or(()) }
    }

    /// A name that no earlier entry of its list has.
    pub fn unique_name(&self, rule: &Rule, seen: &mut HashSet<String>) -> Option<String> {
        let name = self.name(rule)?;
        if !seen.insert(name.clone()) {
            self.error(format!("{} is used twice", quote(&name)), "rename or remove one of the two");
        }
        Some(name)
    }

    pub fn boolean(&self) -> Option<bool> {
        match self.value {
            Value::Bool(value) => Some(*value),
            _ => self.mismatch("a boolean", "write true or false, without quotes"),
        }
    }

    pub fn integer<T: TryFrom<i64> + PartialOrd + fmt::Display>(&self, range: RangeInclusive<T>) -> Option<T> {
        let number = match self.value {
            Value::Integer(number) => *number,
            Value::Float(text) => match text.parse::<f64>() {
                Ok(number) if number.fract() == 0.0 => number as i64,
                _ => return self.fail("expected a whole number, found a fraction", "round it"),
            },
            _ => return self.mismatch("a whole number", "write digits only, without quotes or a unit"),
        };
        T::try_from(number).ok().filter(|number| range.contains(number)).or_else(|| {
            self.fail(format!("{number} is out of range"), format!("use {} to {}", range.start(), range.end()))
        })
    }

    /// A whole number that is not negative.
    pub fn count(&self) -> Option<u32> {
        self.integer(0..=INT32_MAX)
    }

    pub fn quantity(&self) -> Option<Quantity> {
        const FIX: &str = "write an amount such as 2, 500m or 128Mi";
        let text = match self.value {
            Value::Integer(number) => number.to_string(),
            Value::Float(text) | Value::Text(text) => text.to_string(),
            _ => return self.mismatch("a quantity", FIX),
        };
        text.parse().map_or_else(|why| self.fail(format!("{} is not a quantity: {why}", quote(&text)), FIX), Some)
    }

    pub fn address(&self) -> Option<IpAddr> {
        // An API server takes leading zeros, and reads them as decimal.
        let padded = self.as_text().filter(|_| self.report.is_from_api_server).and_then(|text| {
            let octets: Vec<u8> = text.split('.').map(|octet| octet.parse().ok()).collect::<Option<_>>()?;
            <[u8; 4]>::try_from(octets).ok().map(IpAddr::from)
        });
        padded.or_else(|| self.name(&names::ADDRESS)?.parse().ok())
    }

    pub fn keyword(&self, allowed: &[&'static str]) -> Option<&'static str> {
        let text = self.data()?;
        allowed.iter().copied().find(|word| *word == text).or_else(|| self.not_among(text, allowed))
    }

    /// A variant of an enum, by its name on the wire.
    pub fn choice<T: DeserializeOwned>(&self) -> Option<T> {
        let text = self.data()?;
        T::deserialize(StrDeserializer::new(text)).map_or_else(|Variants(allowed)| self.not_among(text, allowed), Some)
    }

    fn not_among<T>(&self, text: &str, allowed: &[&str]) -> Option<T> {
        let fix = match nearest(text, allowed.iter().copied()) {
            Some(word) => format!("did you mean {word:?}?"),
            None => format!("use {}", allowed.join(" or ")),
        };
        self.fail(format!("{} is not a supported value", quote(text)), fix)
    }

    /// The items, if this is a list. Reports nothing.
    pub fn items(&self) -> impl Iterator<Item = Field<'a>> + use<'a> {
        let items = if let Value::List(items) = self.value { &items[..] } else { &[] };
        let list = self.clone();
        items.iter().enumerate().map_while(move |(index, Node { position, value })| {
            let path = format!("{}[{index}]", list.path).into();
            (!list.report.is_full()).then_some(Self { value, position: *position, path, ..list })
        })
    }

    /// The items that `read` accepts.
    pub fn list<T>(&self, mut read: impl FnMut(&Field<'a>) -> Option<T>) -> Vec<T> {
        if !matches!(self.value, Value::List(_)) {
            self.mismatch::<()>("a list", "begin each item with \"- \", or write [first, second]");
        }
        let mut accepted: Vec<T> = self.items().filter_map(|item| read(&item)).collect();
        accepted.shrink_to_fit();
        accepted
    }

    fn mapping(&self) -> Option<&'a [Entry]> {
        match self.value {
            Value::Map(entries) => Some(entries),
            _ => self.mismatch("a mapping", "write \"key: value\" lines, with a space after each colon"),
        }
    }

    /// A mapping whose keys Kubernetes defines.
    pub fn fields(&self) -> Option<Fields<'a>> {
        Some(Fields::new(self.clone(), self.mapping()?))
    }

    /// A mapping whose keys the user chooses, within `rule`.
    pub fn for_each_entry(&self, rule: &Rule, mut visit: impl FnMut(&'a str, &Field<'a>)) {
        for entry in self.mapping().unwrap_or_default().iter().take_while(|_| !self.report.is_full()) {
            let is_valid = (rule.allows)(&entry.key);
            let field = self.entry(entry, !self.private || is_valid && !entry.value.is_empty());
            field.warn_if_repeated(entry);
            if is_valid {
                visit(&entry.key, &field);
            } else {
                field.error(format!("the key is not a valid {}", rule.what), rule.fix);
            }
        }
    }

    pub fn warn_if_repeated(&self, entry: &Entry) {
        if let Some(line) = entry.replaced_line {
            self.warn(format!("the key is also on line {line}, and the last one wins"), "remove one of the two");
        }
    }
}

/// An error that only learns which variants an enum has.
#[derive(Debug)]
struct Variants(&'static [&'static str]);

impl de::Error for Variants {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self(&[])
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self(expected)
    }
}

impl fmt::Display for Variants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "expected one of {:?}", self.0)
    }
}

impl std::error::Error for Variants {}
