//! `podward cp`: files into and out of a running container. The bytes pass neither the agent nor containerd.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::exec::running_id;
use super::select::{self, Namespace, wrong_usage};
use super::{Globals, StopSignals, note};
use crate::host::{Remark, Transfer};
use crate::runtime::Runtime;
use crate::text::printable;

const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// Copy files and folders into or out of a container
#[derive(clap::Args)]
#[command(after_help = "Examples:
  podward cp site/ web:/srv
  podward cp shop/db-0:/backup/dump.sql .
  podward cp web:/var/log/proxy logs -c proxy")]
pub struct Args {
    /// A path here, or [NAMESPACE/]POD:PATH
    source: OsString,
    /// A path on the other side
    target: OsString,
    #[command(flatten)]
    namespace: Namespace,
    /// The container [default: the first app]
    #[arg(short, long)]
    container: Option<String>,
}

#[derive(Debug, PartialEq)]
struct Place {
    /// `None` on this machine.
    pod: Option<PodName>,
    path: PathBuf,
}

#[derive(Debug, PartialEq)]
struct PodName {
    namespace: Option<String>,
    /// `NAME` or `KIND/NAME`.
    word: String,
}

impl Place {
    fn parse(text: &OsStr) -> Result<Self, String> {
        let malformed = || format!("{text:?} is not [NAMESPACE/]POD:PATH; begin a path on this machine with ./");
        let (pod, path) = match text.as_bytes() {
            [] => return Err("a path is empty".into()),
            bytes @ [first, ..] => match bytes.iter().position(|&byte| byte == b':') {
                Some(colon) if !b"./".contains(first) => (&bytes[..colon], &bytes[colon + 1..]),
                _ => return Ok(Self { pod: None, path: text.into() }),
            },
        };
        let parts: Vec<_> = str::from_utf8(pod).map_err(|_| malformed())?.split('/').collect();
        let (namespace, word) = match parts[..] {
            _ if path.is_empty() || parts.contains(&"") => return Err(malformed()),
            [name] => (None, name.to_owned()),
            [namespace, name] => (Some(namespace.to_owned()), name.to_owned()),
            [namespace, kind, name] => (Some(namespace.to_owned()), format!("{kind}/{name}")),
            _ => return Err(malformed()),
        };
        Ok(Self { pod: Some(PodName { namespace, word }), path: OsStr::from_bytes(path).into() })
    }
}

pub fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let [source, target] =
        [&args.source, &args.target].map(|it| Place::parse(it).unwrap_or_else(|why| wrong_usage(&why)));
    let (pod, is_inward) = match (source.pod, target.pod) {
        (None, Some(pod)) => (pod, true),
        (Some(pod), None) => (pod, false),
        _ => wrong_usage("write exactly one of the two paths as POD:PATH"),
    };
    let key = select::one_pod(globals, &pod.word, pod.namespace.as_ref().unwrap_or(&args.namespace.namespace))?;
    let (report, snapshot, _) = select::look_up(globals, &key, false).map_err(|error| match &pod.namespace {
        Some(word) if select::kind(word).is_some() && !pod.word.contains('/') => {
            let whole = format!("{}/{word}/{}", args.namespace.namespace, pod.word);
            anyhow::anyhow!("{error:#}; to cp, {word:?} is a namespace there, so for the kind write {whole}:PATH")
        }
        _ => error,
    })?;
    let name = &report.view.spec.container(select::container(&report, args.container.as_deref())?).name;
    let Some(id) = report.view.status.container(name).and_then(running_id) else {
        bail!("container {name} is not running. {}", report.why);
    };
    super::block_on(async {
        let runtime = Runtime::new(&snapshot.runtime_socket, CALL_TIMEOUT);
        let files = runtime.files_of(&id).await.with_context(|| format!("cannot reach container {name}"))?;
        files.user.take_groups()?;
        until_stopped(move |is_cancelled| {
            let mut failures = 0_u64;
            let on_remark = &mut |remark| {
                failures += u64::from(matches!(remark, Remark::Failed(_)));
                let (Remark::Skipped(text) | Remark::Failed(text)) = remark;
                note(&printable(&text));
            };
            let transfer = Transfer { container: &files, on_remark, is_cancelled };
            match is_inward {
                true => transfer.copy_in(&source.path, &target.path)?,
                false => transfer.copy_out(&source.path, &target.path)?,
            }
            ensure!(failures == 0, "the copy lacks {failures} of the files and folders");
            Ok(())
        })
        .await?;
        if !is_inward {
            // Once a container has ended, its volumes look like empty folders.
            runtime.task(&id).await.with_context(|| format!("the copy may not be whole: container {name} is gone"))?;
        }
        Ok(ExitCode::SUCCESS)
    })
}

/// A first signal lets `work` remove its draft. A second does not wait for that.
async fn until_stopped(work: impl FnOnce(&AtomicBool) -> Result<()> + Send + 'static) -> Result<()> {
    let (mut signals, is_cancelled) = (StopSignals::listen()?, Arc::new(AtomicBool::new(false)));
    let flag = is_cancelled.clone();
    let mut work = tokio::task::spawn_blocking(move || work(&flag));
    tokio::select! {
        outcome = &mut work => return outcome?,
        () = signals.next() => is_cancelled.store(true, Ordering::Relaxed),
    }
    signals.unless_stopped(async { work.await? }).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_colon_names_a_pod_unless_the_path_is_plainly_local() {
        let read = |text: &str| Place::parse(text.as_ref());
        for text in ["a/b", "./a:b", "/a:b", "../a:b"] {
            assert_eq!(read(text), Ok(Place { pod: None, path: text.into() }));
        }
        for (text, namespace, word, path) in [
            ("web:a:b", None, "web", "a:b"),
            ("shop/web:/a/b", Some("shop"), "web", "/a/b"),
            ("shop/deploy/web:.", Some("shop"), "deploy/web", "."),
        ] {
            let pod = Some(PodName { namespace: namespace.map(Into::into), word: word.into() });
            assert_eq!(read(text), Ok(Place { pod, path: path.into() }));
        }
        for text in ["", "web:", ":/a", "shop/:/a", "a/b/c/d:/e"] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
