//! `podward apply`.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::change::tell;
use super::select::Namespace;
use super::{Globals, note, read_manifests};
use crate::manifest::{Document, Release};
use crate::server::protocol;
use crate::spec::Selector;
use crate::store::Preview;
use crate::text::printable;

/// Add or change objects in the agent's own store
#[derive(clap::Args)]
#[command(after_help = "Examples:
  podward apply -f app.yaml
  kubectl kustomize . | podward apply -f - --prune -l app=shop --dry-run
  helm template shop ./chart --skip-tests |
    podward apply -f - --prune -l app.kubernetes.io/instance=shop")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Only say what would be done. The agent is asked in either mode
    #[arg(long, value_name = "MODE", default_value = "none", hide_default_value = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "client")]
    dry_run: DryRun,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DryRun {
    None,
    Client,
    Server,
}

// What `apply` and `diff` are both given.
#[derive(clap::Args)]
pub struct Input {
    /// A manifest file, a folder of them, or - for standard input
    #[arg(short, long, required = true, num_args = 1.., value_name = "FILE")]
    filename: Vec<PathBuf>,
    #[command(flatten)]
    namespace: Namespace,
    /// Only the objects with these labels, such as app=shop
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// Remove applied objects that have the labels and are not in the files. A claim's data stays
    #[arg(long, requires = "selector")]
    prune: bool,
}

pub struct Wanted {
    pub documents: Vec<Document>,
    /// Set if it is to be pruned.
    release: Option<Release>,
}

pub fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let Some(mut wanted) = args.input.read()? else { return Ok(ExitCode::FAILURE) };
    let mode = match args.dry_run {
        DryRun::Client => "dry run",
        DryRun::Server => "server dry run",
        DryRun::None => {
            return match wanted.release.take() {
                Some(release) => tell(globals, &protocol::Prune(wanted.request(), release)),
                None => tell(globals, &wanted.request()),
            };
        }
    };
    for Preview { key, outcome, .. } in wanted.preview(globals)? {
        writeln!(stdout(), "{} ({mode})", printable(&outcome.line(&key)))?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Input {
    /// `None` if the files have errors, which have been reported.
    pub fn read(self) -> Result<Option<Wanted>> {
        let Some(documents) = read_manifests(&self.filename, Some(&self.namespace.namespace)) else { return Ok(None) };
        let Some(selector) = self.selector else { return Ok(Some(Wanted { documents, release: None })) };
        let release = self.prune.then(|| Release::of(selector.clone(), &documents));
        let (documents, others): (Vec<_>, Vec<_>) = documents.into_iter().partition(|it| it.is_selected_by(&selector));
        ensure!(
            !documents.is_empty(),
            "no object in the files matches the selector, so nothing is applied or pruned; correct the selector, or \
             remove a release with `podward delete -f`"
        );
        // A release is meant whole, so this is most likely a template that lacks the labels.
        for other in others.iter().filter(|_| self.prune) {
            note(&format!("warning: {} is left out: it does not match the selector", printable(&other.key.short())));
        }
        Ok(Some(Wanted { documents, release }))
    }
}

impl Wanted {
    fn request(&self) -> protocol::Apply {
        protocol::Apply(self.documents.iter().map(|document| (*document.json).to_owned()).collect())
    }

    /// What applying would do: to each of the documents in turn, and then to what is pruned.
    pub fn preview(&mut self, globals: &Globals) -> Result<Vec<Preview>> {
        let mut answers = globals.ask(&protocol::DryRun(self.request(), self.release.take()))?;
        std::iter::from_fn(|| answers.next().transpose()).collect()
    }
}
