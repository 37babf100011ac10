mod cli;
mod manifest;
mod spec;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Validate manifests without running them
    Check(cli::check::Args),
}

fn main() -> anyhow::Result<ExitCode> {
    let Command::Check(args) = Command::parse();
    cli::check::run(args)
}
