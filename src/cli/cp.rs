//! `podward cp`.

use std::process::ExitCode;

use anyhow::{Result, bail};

use super::Globals;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, _: &Globals) -> Result<ExitCode> {
    bail!("this command is not built yet")
}
