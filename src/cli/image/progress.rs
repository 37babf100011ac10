//! The progress bars of imports and pulls.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use crate::agent::Agent;
use crate::log::progress_bars;
use crate::runtime::Download;

const PULL_POLL: Duration = Duration::from_millis(200);

fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    progress_bars().add(ProgressBar::no_length().with_style(style.progress_chars("=> ")))
}

/// Its clock runs, since containerd tells nothing of a layer until that is unpacked.
pub fn import_bar() -> ProgressBar {
    let bar = bar("{msg} [{wide_bar}] {decimal_bytes}/{decimal_total_bytes} {elapsed}").with_message("importing");
    bar.enable_steady_tick(PULL_POLL);
    bar
}

/// Keeps a bar for each layer that is being downloaded. A thread draws them, since a terminal can block.
pub async fn show_pulls(agent: &Agent) -> ! {
    if !io::stderr().is_terminal() {
        std::future::pending::<()>().await;
    }
    let (sender, updates) = std::sync::mpsc::sync_channel(1);
    std::thread::spawn(move || {
        let mut bars = BTreeMap::new();
        updates.into_iter().for_each(|downloads| draw(&mut bars, downloads));
    });
    loop {
        tokio::time::sleep(PULL_POLL).await;
        let downloads = if agent.runtime().is_pulling() {
            agent.runtime().downloads().await.unwrap_or_default()
        } else {
            Vec::new()
        };
        let _ = sender.try_send(downloads);
    }
}

fn draw(bars: &mut BTreeMap<String, ProgressBar>, downloads: Vec<Download>) {
    for (_, finished) in bars.extract_if(.., |name, _| downloads.iter().all(|download| download.name != *name)) {
        finished.finish_and_clear();
        progress_bars().remove(&finished);
    }
    for download in downloads {
        let bar = bars.entry(download.name).or_insert_with_key(|name| {
            bar("{msg} [{wide_bar}] {bytes}/{total_bytes}").with_message(format!("pulling {name}"))
        });
        bar.set_length(download.total);
        bar.set_position(download.done);
    }
}
