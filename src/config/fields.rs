//! Reading a config file field by field, so that every fault and every unread field can be named.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::clock::parse_duration;

/// The fields not yet read, and every fault so far.
#[derive(Default)]
pub struct Fields {
    pub rest: Map<String, Value>,
    pub faults: Vec<String>,
}

impl Fields {
    /// An empty string counts as unset, except for `resolvConf`, where it means no file.
    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Option<T> {
        let value = self.rest.remove(name)?;
        if value == "" && name != "resolvConf" {
            return None;
        }
        serde_json::from_value(value).unwrap_or_else(|error| {
            self.faults.push(format!("{name}: {error}"));
            None
        })
    }

    pub fn take_set<T: DeserializeOwned + Default + PartialEq>(&mut self, name: &str) -> Option<T> {
        self.take(name).filter(|value| *value != T::default())
    }

    pub fn parsed<T>(&mut self, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        parse(&self.take_set::<String>(name)?).map_err(|fault| self.faults.push(format!("{name}: {fault}"))).ok()
    }

    pub fn duration(&mut self, name: &str, default_seconds: u64) -> Duration {
        self.parsed(name, parse_duration).filter(|span| !span.is_zero()).unwrap_or(Duration::from_secs(default_seconds))
    }

    /// Reads a nested mapping. Its faults and unread fields come back under their full names.
    pub fn section<T>(&mut self, name: &str, read: impl FnOnce(&mut Self) -> T) -> T {
        let mut inner = Self { rest: self.take(name).unwrap_or_default(), faults: Vec::new() };
        let value = read(&mut inner);
        self.faults.extend(inner.faults.iter().map(|fault| format!("{name}.{fault}")));
        self.rest.extend(inner.rest.into_iter().map(|(field, value)| (format!("{name}.{field}"), value)));
        value
    }

    pub fn path(&mut self, name: &str, folder: &Path) -> Option<PathBuf> {
        self.take_set::<String>(name).map(|path| folder.join(path))
    }

    pub fn require(&mut self, holds: bool, fault: &str) {
        self.faults.extend((!holds).then(|| fault.to_owned()));
    }
}
