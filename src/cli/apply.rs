//! `podward apply`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::change::tell;
use super::select::Namespace;
use super::{Globals, read_manifests};
use crate::server::protocol;

/// Add or change objects in the agent's own store
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  podward apply -f app.yaml\n  kustomize build . | podward apply -f -")]
pub struct Args {
    /// A manifest file, a folder of them, or - for standard input
    #[arg(short, long, required = true, num_args = 1.., value_name = "FILE")]
    filename: Vec<PathBuf>,
    #[command(flatten)]
    namespace: Namespace,
}

pub fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let Some(documents) = read_manifests(&args.filename, Some(&args.namespace.namespace)) else {
        return Ok(ExitCode::FAILURE);
    };
    tell(globals, &protocol::Apply(documents.iter().map(|document| (*document.json).to_owned()).collect()))
}
