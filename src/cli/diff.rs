//! `podward diff`: what `apply` would change, as a unified diff of YAML.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write, stdout};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use serde_json::value::RawValue;
use similar::TextDiff;

use super::Globals;
use super::apply::Input;
use crate::spec::AnyKey;
use crate::store::{Outcome, Preview};
use crate::text::{Colour, Palette, printable, printable_yaml};

/// Past this, a diff is still right but no longer the shortest.
const SEARCH_TIME: Duration = Duration::from_secs(1);

/// Show what apply would change, without the values of Secrets
#[derive(clap::Args)]
#[command(after_help = "Exits with 0 if nothing would change, and with 1 if something would. After an
error it exits with 1 too, and has printed no diff.

Examples:
  podward diff -f app.yaml
  kubectl kustomize . | podward diff -f - --prune -l app=shop")]
pub struct Args {
    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let Some(mut wanted) = args.input.read()? else { return Ok(ExitCode::FAILURE) };
    let changes = wanted.preview(globals)?.into_iter().filter(|preview| preview.outcome != Outcome::Unchanged);
    let given: BTreeMap<_, _> = wanted.documents.iter().map(|document| (&document.key, &*document.json)).collect();
    let palette = Palette::of(&stdout());
    let show = |Preview { key, before, .. }| unified(&key, before.as_deref(), given.get(&key).copied(), palette);
    let diffs = changes.map(show).collect::<Result<Vec<_>>>()?;
    match stdout().write_all(diffs.concat().as_bytes()) {
        // A reader who has left does not make the versions the same.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write to standard output"),
        _ => Ok(if diffs.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
    }
}

/// A version is `None` where the object does not exist.
fn unified(key: &AnyKey, before: Option<&RawValue>, after: Option<&RawValue>, palette: Palette) -> Result<String> {
    // The parser's own message may quote a Secret.
    let parse = |json: Option<&RawValue>| {
        json.map_or(Some(Value::Null), |json| serde_json::from_str(json.get()).ok())
            .with_context(|| format!("{key} is nested too deeply"))
    };
    let (mut before, mut after) = (parse(before)?, parse(after)?);
    if before["kind"] == "Secret" || after["kind"] == "Secret" {
        (before, after) = (masked(&before, &after, "before"), masked(&after, &before, "after"));
    }
    let path = printable(&format!("{}/{}", key.namespace(), key.short())).into_owned();
    let side = |folder: &str, version: &Value| match version {
        Value::Null => anyhow::Ok(("/dev/null".to_owned(), String::new())),
        _ => Ok((format!("{folder}/{path}"), printable_yaml(version)?)),
    };
    let ((old_name, old), (new_name, new)) = (side("live", &before)?, side("given", &after)?);
    let hunks = TextDiff::configure().timeout(SEARCH_TIME).diff_lines(&old, &new).unified_diff().to_string();
    let paint = |line: &str| match line.chars().next() {
        Some('-') => palette.paint(Colour::Red, line),
        Some('+') => palette.paint(Colour::Green, line),
        Some('@') => palette.paint(Colour::Cyan, line),
        _ => line.to_owned(),
    };
    let header = [format!("--- {old_name}"), format!("+++ {new_name}")].map(|line| palette.paint(Colour::Bold, line));
    Ok(header.into_iter().chain(hunks.lines().map(paint)).map(|line| line + "\n").collect())
}

/// One version of a Secret, with marks that say only where the other version has another value.
fn masked(secret: &Value, other: &Value, side: &str) -> Value {
    let mut secret = secret.clone();
    for (name, field) in secret.as_object_mut().into_iter().flatten() {
        match name.as_str() {
            "apiVersion" | "kind" | "type" | "immutable" => {}
            // Tools keep a copy of the whole object there, as kubectl does in last-applied-configuration.
            "metadata" => field.get_mut("annotations").into_iter().for_each(|annotations| {
                mask(annotations, other[name].get("annotations"), side);
            }),
            _ => mask(field, other.get(name), side),
        }
    }
    secret
}

fn mask(value: &mut Value, other: Option<&Value>, side: &str) {
    match value {
        Value::Object(entries) => {
            entries.iter_mut().for_each(|(key, value)| mask(value, other.and_then(|it| it.get(key)), side))
        }
        _ if other.is_some_and(|other| other != value) => *value = format!("*** ({side})").into(),
        _ => *value = "***".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest;

    fn diff(kind: &str, versions: [Option<&str>; 2]) -> String {
        let [before, after] = versions.map(|fields| {
            let text = format!("{{apiVersion: v1, kind: {kind}, {}}}", fields?);
            Some(manifest::load("f", text.as_bytes()).into_documents().remove(0))
        });
        let key = &before.as_ref().or(after.as_ref()).unwrap().key;
        let [old, new] = [&before, &after].map(|version| version.as_ref().map(|it| &*it.json));
        unified(key, old, new, Palette::PLAIN).unwrap()
    }

    fn changed(diff: &str) -> Vec<&str> {
        diff.lines().skip(2).filter(|line| line.starts_with(['-', '+'])).collect()
    }

    #[test]
    fn a_file_in_a_config_map_is_compared_line_by_line_and_stays_text() {
        let version = |middle| format!(r#"metadata: {{name: a}}, data: {{file: "one\n{middle}\nthree\n"}}"#);
        let text = diff("ConfigMap", [Some(&version("two")), Some(&version("2"))]);
        assert!(text.starts_with("--- live/default/configmap/a\n+++ given/default/configmap/a\n@@ "), "{text}");
        assert_eq!(changed(&text), ["-    two", "+    2"]);
        let text = diff("ConfigMap", [None, Some(&version(r"\e[2J"))]);
        assert!(text.starts_with("--- /dev/null\n") && text.contains("[2J") && !text.contains('\x1b'), "{text}");
    }

    #[test]
    fn a_secret_shows_which_keys_change_and_no_value() {
        let version = |value: &str, encoded: &str, own: &str| {
            let metadata = format!("{{name: s, annotations: {{copy: {value}}}}}");
            format!("metadata: {metadata}, data: {{a: {encoded}}}, stringData: {{same: hunter0, {own}: {value}}}")
        };
        let (old, new) = (version("hunter1", "aHVudGVyMQ==", "gone"), version("hunter2", "aHVudGVyMg==", "new"));
        let text = diff("Secret", [Some(&old), Some(&new)]).replace(['"', '\''], "");
        let expected = [
            "-  a: *** (before)",
            "+  a: *** (after)",
            "-    copy: *** (before)",
            "+    copy: *** (after)",
            "-  gone: ***",
            "+  new: ***",
        ];
        assert_eq!(changed(&text), expected);
        for text in [text, diff("Secret", [None, Some(&new)]), diff("Secret", [Some(&old), None])] {
            assert!(text.contains("same") && !text.contains("hunter") && !text.contains("aHVudGVy"), "{text}");
        }
    }
}
