//! Where fields come from: the config file, then the drop-ins of `--config-dir`, then the flags.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

use super::flags::{FLAGS, Flag, Form, GATES};
use crate::manifest;

/// All that a [`Config`](super::Config) is read from.
#[derive(Default)]
pub struct Sources {
    pub file: Option<PathBuf>,
    pub drop_ins: Option<PathBuf>,
    /// Each once, with the value that [`Flag::parse`] gave.
    pub flags: Vec<(&'static Flag, Value)>,
    /// `--container-runtime-endpoint`.
    pub runtime_socket: Option<PathBuf>,
    /// The program runs under that name, and so has the kubelet's defaults.
    pub is_kubelet: bool,
}

/// Which source has set a field, so that a message can say where to look.
pub(super) struct Origins<'a> {
    sources: &'a Sources,
    /// Each file's fields, in the order of reading.
    files: Vec<(String, PathBuf)>,
}

impl Sources {
    pub(super) fn merge(&self) -> Result<(Map<String, Value>, Origins<'_>)> {
        let (mut merged, mut origins) = (Value::Object(Map::new()), Origins { sources: self, files: Vec::new() });
        let mut files = Vec::from_iter(self.file.clone());
        if let Some(folder) = &self.drop_ins {
            list_drop_ins(folder, &mut files)
                .with_context(|| format!("cannot read --config-dir {}", folder.display()))?;
        }
        for (index, file) in files.into_iter().enumerate() {
            let is_drop_in = index > 0 || self.file.is_none();
            let fields = read(&file, is_drop_in)?;
            origins.files.extend(fields.keys().map(|name| (name.clone(), file.clone())));
            let mut fields = Value::Object(fields);
            if is_drop_in {
                start_paths_at_working_directory(&mut fields);
                patch(&mut merged, fields);
            } else {
                merged = fields;
            }
        }
        for &(&Flag(_, _, field), ref value) in self.flags.iter().filter(|(flag, _)| !flag.2.is_empty()) {
            let place = field.split('.').fold(&mut merged, |section, name| {
                if !section.is_object() {
                    *section = Map::new().into();
                }
                &mut section[name]
            });
            if field != GATES {
                place.take();
            }
            patch(place, value.clone());
        }
        Ok((serde_json::from_value(merged)?, origins))
    }
}

/// Files that end in `.conf`, in the order of their names, with each subfolder in its place.
fn list_drop_ins(path: &Path, found: &mut Vec<PathBuf>) -> std::io::Result<()> {
    let mut entries = fs::read_dir(path)?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        if entry.file_type()?.is_dir() {
            list_drop_ins(&entry.path(), found)?;
        } else if entry.file_name().as_encoded_bytes().ends_with(b".conf") {
            found.push(entry.path());
        }
    }
    Ok(())
}

fn read(file: &Path, is_drop_in: bool) -> Result<Map<String, Value>> {
    let name = file.display().to_string();
    let bytes = fs::read(file).with_context(|| format!("cannot read the config file {name}"))?;
    let mut fields = match manifest::parse_json_value(&name, &bytes).map_err(|fault| anyhow::anyhow!("{fault}"))? {
        Value::Object(fields) => fields,
        Value::Null => Map::new(),
        _ => bail!("{name} is not a KubeletConfiguration: it must be a mapping of fields"),
    };
    fields.remove("apiVersion");
    match fields.remove("kind").filter(|kind| !kind.is_null() && kind != "") {
        Some(kind) => {
            let flag = if is_drop_in { "--config-dir" } else { "--config" };
            ensure!(kind == "KubeletConfiguration", "{name}: kind is {kind}, but {flag} takes a KubeletConfiguration");
        }
        None => ensure!(!is_drop_in, "{name} has no kind; add `kind: KubeletConfiguration`"),
    }
    Ok(fields)
}

/// The kubelet resolves only the main file's paths against that file's folder.
fn start_paths_at_working_directory(fields: &mut Value) {
    let of_flags = FLAGS.iter().filter(|flag| flag.1 == Form::Path).map(|flag| flag.2);
    for field in of_flags.chain(["staticPodPath"]) {
        if let Some(Value::String(path)) =
            field.split('.').try_fold(&mut *fields, |section, name| section.get_mut(name))
            && let Ok(absolute) = std::path::absolute(&*path)
        {
            *path = absolute.to_string_lossy().into_owned();
        }
    }
}

/// A JSON merge patch: mappings merge, null removes, and all else replaces.
fn patch(base: &mut Value, addition: Value) {
    let Value::Object(fields) = addition else { return *base = addition };
    let mut merged = if let Value::Object(present) = base.take() { present } else { Map::new() };
    for (name, value) in fields {
        if value.is_null() {
            merged.remove(&name);
        } else {
            patch(merged.entry(name).or_insert(Value::Null), value);
        }
    }
    *base = merged.into();
}

/// What follows `field` in a name or a fault that begins with it.
fn after<'a>(text: &'a str, field: &str) -> Option<&'a str> {
    text.strip_prefix(field).filter(|rest| !field.is_empty() && (rest.is_empty() || rest.starts_with(['.', ':', ','])))
}

impl Origins<'_> {
    /// A field's name, or a fault that begins with one, in the words of the flag that has set it.
    pub fn as_flag(&self, text: &str) -> Option<String> {
        self.sources.flags.iter().find_map(|(Flag(name, _, field), _)| {
            let rest = after(text, field)?;
            Some(rest.strip_prefix('.').map_or_else(|| format!("--{name}{rest}"), |key| format!("--{name} {key}")))
        })
    }

    fn file_of(&self, text: &str) -> Option<&PathBuf> {
        self.files.iter().rev().find(|(field, _)| after(text, field).is_some()).map(|(_, file)| file)
    }

    /// One message, in which each fault follows the name of its file.
    pub fn explain(&self, faults: &[String]) -> String {
        let mut last = None;
        let explained = faults.iter().map(|fault| {
            let (flag, file) = (self.as_flag(fault), self.file_of(fault));
            let is_new = std::mem::replace(&mut last, file.filter(|_| flag.is_none())) != file;
            match (flag, file) {
                (Some(flag), _) => flag,
                (None, Some(file)) if is_new => format!("{}: {fault}", file.display()),
                (None, _) => fault.clone(),
            }
        });
        explained.collect::<Vec<_>>().join("; ")
    }

    /// The flags and fields behind a name, which may be a whole section's.
    pub fn names_of(&self, name: &str) -> Vec<String> {
        if let Some(flag) = self.as_flag(name) {
            return vec![flag];
        }
        let flags = self.sources.flags.iter().filter(|(flag, _)| after(flag.2, name).is_some());
        flags.map(|(flag, _)| format!("--{}", flag.0)).chain(self.file_of(name).map(|_| name.to_owned())).collect()
    }
}
