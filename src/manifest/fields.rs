//! A mapping whose keys Kubernetes defines.

use std::cell::RefCell;

use super::diagnostic::nearest;
use super::field::Field;
use super::names::Rule;
use super::yaml::{Entry, USE_PLAIN_SPACES};

/// Remembers each name that it is asked for. When dropped, it reports all other keys as unknown, so a decoder must
/// ask for every field before it gives up with `?`.
pub struct Fields<'a> {
    owner: Field<'a>,
    entries: &'a [Entry],
    known: RefCell<Vec<&'static str>>,
    /// Sets of names, one of which had to be given. Reported last, since a misspelt key explains a missing one.
    missing: RefCell<Vec<Vec<&'static str>>>,
}

impl<'a> Fields<'a> {
    pub fn new(owner: Field<'a>, entries: &'a [Entry]) -> Self {
        Self { owner, entries, known: RefCell::default(), missing: RefCell::default() }
    }

    /// The field, unless it is absent or null.
    pub fn get(&self, name: &'static str) -> Option<Field<'a>> {
        self.known.borrow_mut().push(name);
        let entry = self.entries.iter().find(|entry| *entry.key == *name)?;
        Some(self.owner.entry(entry, true)).filter(|field| !field.is_null())
    }

    /// The field, unless it is absent, null, `""`, `[]` or `{}`.
    pub fn given(&self, name: &'static str) -> Option<Field<'a>> {
        self.get(name).filter(|field| !field.value.is_empty())
    }

    pub fn required(&self, name: &'static str) -> Option<Field<'a>> {
        let field = self.given(name);
        if field.is_none() {
            self.missing.borrow_mut().push(vec![name]);
        }
        field
    }

    pub fn read<T>(&self, name: &'static str, read: impl FnOnce(&Field<'a>) -> Option<T>) -> Option<T> {
        read(&self.given(name)?)
    }

    pub fn require<T>(&self, name: &'static str, read: impl FnOnce(&Field<'a>) -> Option<T>) -> Option<T> {
        read(&self.required(name)?)
    }

    pub fn name(&self, name: &'static str, rule: &Rule) -> Option<String> {
        self.given(name)?.name(rule)
    }

    pub fn boolean(&self, name: &'static str) -> Option<bool> {
        self.get(name)?.boolean()
    }

    pub fn flag(&self, name: &'static str) -> bool {
        self.boolean(name) == Some(true)
    }

    pub fn count(&self, name: &'static str) -> Option<u32> {
        self.get(name)?.count()
    }

    pub fn list<T>(&self, name: &'static str, read: impl FnMut(&Field<'a>) -> Option<T>) -> Vec<T> {
        self.given(name).map(|field| field.list(read)).unwrap_or_default()
    }

    /// The one of `names` that is set, if any. Two are an error.
    pub fn at_most_one(&self, names: &[&'static str]) -> Option<(&'static str, Field<'a>)> {
        let mut set = names.iter().filter_map(|name| Some((*name, self.get(name)?)));
        let first = set.next()?;
        for (_, field) in set {
            field.error(format!("this cannot be combined with {}", first.0), "keep one of the two");
        }
        Some(first)
    }

    pub fn exactly_one(&self, names: &[&'static str]) -> Option<(&'static str, Field<'a>)> {
        let chosen = self.at_most_one(names);
        if chosen.is_none() {
            self.missing.borrow_mut().push(names.to_vec());
        }
        chosen
    }

    pub fn ignore(&self, names: &[&'static str]) {
        self.known.borrow_mut().extend(names);
    }

    /// Names those of the fields that are given in the object's notice for `reason`.
    pub fn skip(&self, names: &[&'static str], reason: &str) {
        names.iter().filter_map(|name| self.given(name)).for_each(|field| field.skip(reason));
    }

    pub fn drop_with_warning(&self, name: &'static str, cause: &str, fix: &str) {
        if let Some(field) = self.given(name) {
            field.warn(cause, fix);
        }
    }

    pub fn is_from_api_server(&self) -> bool {
        self.owner.report.is_from_api_server
    }

    pub fn refuse(&self, name: &'static str, cause: &str, fix: &str) {
        if let Some(field) = self.given(name) {
            field.error(cause, fix);
        }
    }

    /// Returns the name that was probably meant.
    fn report_unknown(&self, entry: &'a Entry, known: &[&'static str]) -> Option<&'static str> {
        let meant = nearest(&entry.key, known.iter().copied());
        let fix = match meant {
            _ if entry.key.contains('\u{a0}') => USE_PLAIN_SPACES.to_owned(),
            Some(name) => format!("did you mean {name:?}?"),
            None if known.len() <= 8 => format!("the fields here are {}", known.join(", ")),
            None => "check its spelling and indentation, or remove it".to_owned(),
        };
        self.owner.entry(entry, meant.is_some() || !self.owner.is_private()).error("unknown field", fix);
        meant
    }
}

impl Drop for Fields<'_> {
    fn drop(&mut self) {
        let (known, mut missing) = (self.known.take(), self.missing.take());
        // An API server has checked its own fields, and may be newer than podward.
        for entry in self.entries.iter().take_while(|_| !self.owner.report.is_full() && !self.is_from_api_server()) {
            if !known.contains(&&*entry.key) {
                let meant = self.report_unknown(entry, &known);
                missing.retain(|names| meant.is_none_or(|meant| !names.contains(&meant)));
            } else if entry.replaced_line.is_some() {
                self.owner.entry(entry, true).warn_if_repeated(entry);
            }
        }
        for names in missing {
            match names[..] {
                [name] => self.owner.child(name).error("a required field is missing or empty", format!("set {name}")),
                _ => self.owner.error("a required field is missing", format!("set one of {}", names.join(", "))),
            }
        }
    }
}
