//! Containers' log files, at the kubelet's paths. The runtime writes them; rotating and deleting is ours.

use std::fs;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::files::{if_there, names_in};
use super::untrusted::open_regular;
use super::{LogReader, PodHost, SECRET_MARGIN, remove_tree};
use crate::pod::Id;
use crate::spec::TerminationMessagePolicy;

/// Log collectors look for links here.
const LINK_DIR: &str = "/var/log/containers";
const MAX_MESSAGE_BYTES: usize = 4096;
const ALL_MESSAGES: usize = 12_288;
const FALLBACK_LINES: usize = 80;
const FALLBACK_BYTES: usize = 2048;

/// Relative to the pod's log folder.
pub fn log_file_name(container: &str, attempt: u32) -> String {
    format!("{container}/{attempt}.log")
}

/// The earlier parts of a log, oldest first.
pub(super) fn rotated_parts(log: &Path) -> Vec<PathBuf> {
    let prefix = format!("{}.", log.file_name().unwrap_or_default().display());
    let names = names_in(log.parent().unwrap_or(log));
    names.into_iter().filter(|name| name.starts_with(&prefix)).map(|name| log.with_file_name(name)).collect()
}

/// Renames a log aside, and drops its oldest parts so that `max_files` remain once it is reopened.
pub fn rotate_log(log: &Path, max_files: usize) -> Result<PathBuf> {
    let parts = rotated_parts(log);
    let stamp = crate::clock::now().wall.timestamp().strftime("%Y%m%d-%H%M%S");
    let mut aside = PathBuf::from(format!("{}.{stamp}", log.display()));
    // The names must sort in order, even after the clock was set back.
    if let Some(last) = parts.last().filter(|last| **last >= aside) {
        let last = last.display().to_string();
        let (stem, count) = last
            .rsplit_once('+')
            .and_then(|(stem, count)| Some((stem, count.parse::<u32>().ok()?)))
            .unwrap_or((&last, 0));
        aside = format!("{stem}+{:06}", count + 1).into();
    }
    for part in &parts[..(parts.len() + 2).saturating_sub(max_files).min(parts.len())] {
        if_there(fs::remove_file(part))?;
    }
    fs::rename(log, &aside).with_context(|| format!("cannot rotate {}", log.display()))?;
    Ok(aside)
}

impl PodHost {
    pub fn log_file(&self, container: &str, attempt: u32) -> PathBuf {
        self.log_dir.join(log_file_name(container, attempt))
    }

    /// Keeps the log of the instance before this one, and no older.
    pub(super) fn make_way_for_log(&self, container: &str, attempt: u32) -> Result<()> {
        let folder = self.log_dir.join(container);
        fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let is_stale = |name: &String| {
            name.split('.')
                .next()
                .and_then(|number| number.parse::<u32>().ok())
                .is_some_and(|number| number + 1 < attempt)
        };
        let stale: Vec<String> = names_in(&folder).into_iter().filter(is_stale).collect();
        stale.iter().try_for_each(|name| if_there(fs::remove_file(folder.join(name))))?;
        if !stale.is_empty() {
            self.unlink_logs(|target| stale.iter().any(|name| target == folder.join(name)));
        }
        Ok(())
    }

    /// A collector's convenience, so its failure stops no container.
    pub fn link_log(&self, container: &str, attempt: u32, id: &Id) {
        let meta = &self.pod().metadata;
        let stem = format!("{}_{}_{container}-{id}", meta.name, meta.namespace);
        let link = Path::new(LINK_DIR).join(format!("{stem:.251}.log"));
        let _ = fs::create_dir_all(LINK_DIR)
            .and_then(|()| std::os::unix::fs::symlink(self.log_file(container, attempt), link));
    }

    fn unlink_logs(&self, is_stale: impl Fn(&Path) -> bool) {
        let prefix = format!("{:.150}", self.pod().metadata.name);
        for link in names_in(Path::new(LINK_DIR))
            .iter()
            .filter(|name| name.starts_with(&prefix))
            .map(|name| Path::new(LINK_DIR).join(name))
        {
            if fs::read_link(&link).is_ok_and(|target| is_stale(&target)) {
                let _ = fs::remove_file(link);
            }
        }
    }

    pub fn purge_logs(&self) -> Result<()> {
        self.unlink_logs(|target| target.starts_with(&self.log_dir));
        remove_tree(&self.log_dir)
    }

    /// What an instance left in its termination message file, or in its log if the policy allows. The message is the
    /// given part of the text.
    pub fn termination_message(&self, index: usize, attempt: u32, code: i32) -> (Vec<u8>, Range<usize>) {
        let pod = self.pod();
        let container = pod.spec.container(index);
        let (mut text, mut max_bytes) = (Vec::new(), MAX_MESSAGE_BYTES);
        if let Ok(mut file) = open_regular(&self.message_file(&container.name, attempt)) {
            let wanted = (MAX_MESSAGE_BYTES + SECRET_MARGIN) as u64;
            let start = file.metadata().map_or(0, |found| found.len().saturating_sub(wanted));
            let _ = file.seek(SeekFrom::Start(start)).and_then(|_| file.take(wanted).read_to_end(&mut text));
        }
        if text.is_empty()
            && code != 0
            && container.termination_message_policy == TerminationMessagePolicy::FallbackToLogsOnError
        {
            for line in LogReader::last_lines(self.log_file(&container.name, attempt), FALLBACK_LINES) {
                text.extend(line.text);
                text.extend(line.is_complete.then_some(b'\n'));
            }
            text.drain(..text.len().saturating_sub(FALLBACK_BYTES + SECRET_MARGIN));
            max_bytes = FALLBACK_BYTES;
        }
        let start = text.len().saturating_sub(max_bytes);
        let end = text.len().min(start + ALL_MESSAGES / pod.spec.container_count());
        (text, start..end)
    }
}
