//! `podward image remove` and `podward image prune`.

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};

use super::list::shown_names;
use super::users::{User, Users, summary};
use super::{Root, size};
use crate::cli::{note, report};
use crate::runtime::{Choice, Connection, Facts, ListedImage, Provenance};
use crate::spec::ImageRef;
use crate::text::printable;

/// Remove images that nothing uses. Of one with other tags, only the tag goes
#[derive(clap::Args)]
#[command(after_help = "Examples:
  podward image remove app:1.1 app:1.2
  podward image remove 4f2a9c1d07be")]
pub struct Remove {
    /// An image's name, or 12 or more digits of its id
    #[arg(required = true, value_name = "NAME", value_parser = parse_name)]
    names: Vec<ImageRef>,
}

/// Remove every image that no pod or workload uses
#[derive(clap::Args)]
#[command(after_help = "Examples:
  podward image prune --dry-run
  podward image prune")]
pub struct Prune {
    /// On a shared containerd, also those that podward did not import or pull
    #[arg(long)]
    foreign: bool,
    /// Only say what would be removed
    #[arg(long)]
    dry_run: bool,
}

fn parse_name(text: &str) -> Result<ImageRef, String> {
    format!("sha256:{text}").parse().ok().filter(ImageRef::is_id).map_or_else(|| text.parse(), Ok)
}

impl Remove {
    /// As with `rm`, one that is refused does not keep the others.
    pub(super) async fn run(self, root: &Root, connection: &Connection, facts: &Facts) -> Result<ExitCode> {
        prepare(connection).await?;
        let ((mut images, _), users) = (connection.runtime.catalogue().await?, Users::find(root, facts).await?);
        let mut outcomes = Outcomes::default();
        for name in &self.names {
            let removed = remove_named(name, &mut images, &users, connection).await;
            outcomes.tell(removed.with_context(|| format!("cannot remove {name}")));
        }
        outcomes.finish()
    }
}

async fn remove_named(
    name: &ImageRef,
    images: &mut Vec<ListedImage>,
    users: &Users,
    connection: &Connection,
) -> Result<Vec<String>> {
    let index = match Vec::from_iter((0..images.len()).filter(|&index| images[index].answers_to(name)))[..] {
        [index] => index,
        [] => bail!("there is no such image; `podward image list` shows what there is"),
        _ => bail!("several images answer to that; give one's whole id, which `podward image list -o json` shows"),
    };
    let users = users.of(&images[index]);
    ensure!(!users.contains(&User::Sandboxes), "it is the pause image, which pod sandboxes need");
    ensure!(users.is_empty(), "it is used by {}; delete that, or give it another image, first", summary(&users, 3));
    let (tags, tag) = (&mut images[index].image.tags, name.qualified());
    if tags.len() > 1 && tags.contains(&tag) {
        connection.runtime.untag(&tag).await?;
        tags.retain(|other| *other != tag);
        connection.forget_images(vec![tag.clone()]).await?;
        return Ok(vec![format!("{tag} untagged")]);
    }
    remove(&images.remove(index), connection).await
}

impl Prune {
    pub(super) async fn run(self, root: &Root, connection: &Connection, facts: &Facts) -> Result<ExitCode> {
        let (mut images, before) = connection.runtime.catalogue().await?;
        let users = Users::find(root, facts).await?;
        ensure!(
            !users.may_be_more(),
            "nothing was removed: a manifest or stored object cannot be read, and may need an image that seems unused; \
             correct what `podward get` or `podward check` shows, or name the images to `podward image remove`"
        );
        images.retain(|image| users.of(image).is_empty());
        let takes_all = self.foreign || connection.choice == Choice::Private;
        let spared = images.extract_if(.., |image| !takes_all && image.provenance == Provenance::Foreign).count();
        let mut outcomes = Outcomes::default();
        if self.dry_run {
            let names = images.iter().flat_map(shown_names);
            outcomes.tell(Ok(names.map(|name| format!("{name} removed (dry run)")).collect()));
        } else {
            prepare(connection).await?;
            for image in &images {
                let failed = || format!("cannot remove {}", shown_names(image).join(", "));
                outcomes.tell(remove(image, connection).await.with_context(failed));
            }
            let freed = before.bytes_gone_from(&connection.runtime.footprint().await?);
            outcomes.tell(Ok(vec![format!("freed {}", size(freed))]));
        }
        if spared > 0 {
            note(&format!("unused images kept, as they are not podward's: {spared}; --foreign removes them too"));
        }
        outcomes.finish()
    }
}

/// On a full disk even a removal needs room, and an import that was killed may still hold an image's layers.
async fn prepare(connection: &Connection) -> Result<()> {
    connection.make_room().await;
    Ok(connection.runtime.end_abandoned_imports().await?)
}

async fn remove(listed: &ListedImage, connection: &Connection) -> Result<Vec<String>> {
    connection.runtime.remove_image(&listed.image.id).await?;
    connection.forget_images(listed.image.names().cloned().collect()).await?;
    Ok(shown_names(listed).into_iter().map(|name| format!("{name} removed")).collect())
}

/// A reader who leaves early, as with `| head`, stops no removal and hides no failure.
#[derive(Default)]
struct Outcomes {
    has_failed: bool,
    unwritten: Option<std::io::Error>,
}

impl Outcomes {
    fn tell(&mut self, outcome: Result<Vec<String>>) {
        match outcome.map(|lines| lines.iter().try_for_each(|line| writeln!(stdout(), "{}", printable(line)))) {
            Ok(written) => self.unwritten = self.unwritten.take().or(written.err()),
            Err(error) => self.has_failed |= report(&error) == ExitCode::FAILURE,
        }
    }

    fn finish(self) -> Result<ExitCode> {
        match self.unwritten {
            _ if self.has_failed => Ok(ExitCode::FAILURE),
            Some(error) => Err(error.into()),
            None => Ok(ExitCode::SUCCESS),
        }
    }
}
