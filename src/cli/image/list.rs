//! `podward image list`.

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::Result;
use serde_json::{Value, json};

use super::users::{User, Users, summary};
use super::{Root, size};
use crate::cli::table::Table;
use crate::runtime::{Connection, Facts, ListedImage, Provenance};
use crate::text::{printable_json, printable_yaml};

const NONE: &str = "<none>";

/// List the images, with their sizes on disk and their users
#[derive(clap::Args)]
#[command(after_help = "Examples:
  podward image list
  podward image list -o json | jq '.items[] | select(.usedBy == [])'")]
pub struct Args {
    /// wide adds the id, where each image came from, and every user
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Wide,
    Json,
    Yaml,
}

pub(super) async fn run(args: Args, root: &Root, connection: &Connection, facts: &Facts) -> Result<ExitCode> {
    let ((images, _), users) = (connection.runtime.catalogue().await?, Users::find(root, facts).await?);
    let list = || json!({"items": Vec::from_iter(images.iter().map(|image| object(image, &users)))});
    match args.output {
        Some(Format::Json) => writeln!(stdout(), "{}", printable_json(format!("{:#}", list())))?,
        Some(Format::Yaml) => writeln!(stdout(), "{}", printable_yaml(&list())?.trim_end())?,
        None => Table::new(&["NAME", "SIZE", "USED BY"], true, false)
            .print(images.iter().flat_map(|image| rows(image, &users, false)).collect())?,
        Some(Format::Wide) => Table::new(&["NAME", "SIZE", "ID", "SOURCE", "USED BY"], true, false)
            .print(images.iter().flat_map(|image| rows(image, &users, true)).collect())?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Its tags. One that has none goes by as much of its id as the commands take.
pub fn shown_names(listed: &ListedImage) -> Vec<String> {
    if listed.image.tags.is_empty() { vec![format!("{:.19}", listed.image.id)] } else { listed.image.tags.clone() }
}

fn source(listed: &ListedImage) -> &'static str {
    match listed.provenance {
        Provenance::Imported => "imported",
        Provenance::Pulled => "pulled",
        Provenance::Foreign => "foreign",
    }
}

/// One for each name.
fn rows(listed: &ListedImage, users: &Users, is_wide: bool) -> Vec<Vec<String>> {
    let (users, mut cells) = (users.of(listed), vec![size(listed.disk_bytes)]);
    if is_wide {
        cells.extend([format!("{:.12}", listed.image.id.trim_start_matches("sha256:")), source(listed).to_owned()]);
    }
    cells.push(if users.is_empty() { NONE.to_owned() } else { summary(&users, if is_wide { usize::MAX } else { 1 }) });
    shown_names(listed).into_iter().map(|name| [name].into_iter().chain(cells.clone()).collect()).collect()
}

fn object(listed: &ListedImage, users: &Users) -> Value {
    let user = |user| match user {
        User::Sandboxes => json!({"kind": "PodSandbox"}),
        User::Workload(key) | User::Pod(key) => json!(key),
    };
    json!({
        "id": listed.image.id,
        "repoTags": listed.image.tags,
        "repoDigests": listed.image.digests,
        "sizeBytes": listed.disk_bytes,
        "source": source(listed),
        "usedBy": Vec::from_iter(users.of(listed).into_iter().map(user)),
    })
}
