//! `podward check`: validates manifests offline.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::manifest::{self, Loaded, Severity};
use crate::spec::Object;
use crate::text::printable_json;

#[derive(clap::Args)]
pub struct Args {
    /// Manifest files, folders of them, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The namespace of objects that name none
    #[arg(short, long)]
    namespace: Option<String>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Print the objects as they were understood, with defaults and without the values of Secrets
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let loaded = manifest::read_all(&args.files, args.namespace.as_deref());
    let passed = check(loaded, &args, BufWriter::new(io::stdout().lock()), BufWriter::new(io::stderr().lock()))?;
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Prints the outcome, and says whether the files passed.
fn check(mut loaded: Loaded, args: &Args, mut stdout: impl Write, mut stderr: impl Write) -> anyhow::Result<bool> {
    let count = |severity| loaded.diagnostics.iter().filter(|diagnostic| diagnostic.severity == severity).count();
    let (errors, warnings) = (count(Severity::Error), count(Severity::Warning));
    let passed = errors == 0 && !(args.strict && warnings > 0);

    // If stderr is gone there is nowhere to say so, and the exit code still tells.
    let _ = (loaded.diagnostics.iter().try_for_each(|diagnostic| writeln!(stderr, "{diagnostic}")))
        .and_then(|()| if passed { Ok(()) } else { writeln!(stderr, "{}", failure(errors, warnings)) })
        .and_then(|()| stderr.flush());

    loaded.objects.sort_by_cached_key(Object::key);
    let printed = match args.output {
        None => loaded.objects.iter().try_for_each(|object| writeln!(stdout, "{} is valid", object.key())),
        // A list that lacks the faulty objects could be taken for the whole.
        Some(Format::Json) if errors > 0 => Ok(()),
        Some(Format::Json) => print_list(&loaded.objects, &mut stdout),
    };
    match printed.and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write to standard output"),
        _ => Ok(passed),
    }
}

fn failure(errors: usize, warnings: usize) -> String {
    let counted = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    match errors {
        0 => format!("check failed: {}, with --strict", counted(warnings, "warning")),
        _ => format!("check failed: {}, {}", counted(errors, "error"), counted(warnings, "warning")),
    }
}

fn print_list(objects: &[Object], mut out: impl Write) -> io::Result<()> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct List<'a> {
        api_version: &'a str,
        kind: &'a str,
        items: Vec<Item<'a>>,
    }
    let list = List { api_version: "v1", kind: "List", items: objects.iter().map(Item).collect() };
    writeln!(out, "{}", printable_json(serde_json::to_string_pretty(&list)?))
}

/// An object with its `apiVersion`, and with sizes in place of a Secret's values.
struct Item<'a>(&'a Object);

impl Serialize for Item<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Versioned<'a, T> {
            api_version: &'a str,
            #[serde(flatten)]
            object: T,
        }
        let api_version = self.0.key().kind.api_version();
        let Object::Secret(secret) = self.0 else {
            return Versioned { api_version, object: self.0 }.serialize(serializer);
        };
        let sizes: serde_json::Value =
            secret.data.iter().map(|(key, value)| (key, format!("<{} bytes>", value.0.len()))).collect();
        let object = json!({ "kind": "Secret", "metadata": secret.metadata, "type": secret.r#type, "data": sizes });
        Versioned { api_version, object }.serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {password: hunter2}}";
    const POD: &str = "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c, image: i}]}}";

    fn args(strict: bool, output: Option<Format>) -> Args {
        Args { files: Vec::new(), namespace: None, strict, output }
    }

    fn outcome(text: &str, args: &Args) -> (bool, String, String) {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let passed = check(manifest::load("f.yaml", text.as_bytes()), args, &mut stdout, &mut stderr).unwrap();
        (passed, String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
    }

    #[test]
    fn json_is_a_sorted_list_without_secret_values() {
        let (passed, stdout, stderr) = outcome(&format!("{SECRET}\n---\n{POD}"), &args(true, Some(Format::Json)));
        assert!(passed && stderr.is_empty(), "{stderr}");
        let list: serde_json::Value = serde_json::from_str(&stdout).unwrap();
        assert_eq!([&list["kind"], &list["items"][0]["apiVersion"], &list["items"][0]["kind"]], ["List", "v1", "Pod"]);
        assert_eq!(list["items"][1]["data"], json!({ "password": "<7 bytes>" }));
        assert!(!stdout.contains("hunter2") && !stdout.contains("aHVudGVyMg"));
    }

    #[test]
    fn strict_fails_on_warnings_but_not_on_notices() {
        let with = |field: &str| POD.replace("spec: {", &format!("spec: {{{field}, "));
        assert!(outcome(&with("restartPolicy: None"), &args(false, None)).0);
        assert!(!outcome(&with("restartPolicy: None"), &args(true, None)).0);
        assert!(outcome(&with("nodeName: a"), &args(true, None)).0);
    }

    #[test]
    fn an_error_fails_and_prints_no_json() {
        let (passed, stdout, stderr) = outcome(&POD.replace("image", "imag"), &args(false, Some(Format::Json)));
        assert!(!passed && stdout.is_empty());
        assert!(stderr.ends_with("did you mean \"image\"?\ncheck failed: 1 error, 0 warnings\n"), "{stderr}");
    }

    #[test]
    fn a_closed_pipe_leaves_the_verdict_alone() {
        for output in [None, Some(Format::Json)] {
            let (_, closed) = io::pipe().unwrap();
            assert!(check(manifest::load("f", POD.as_bytes()), &args(false, output), &closed, &closed).unwrap());
        }
    }
}
