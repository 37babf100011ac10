//! Reads a container's log in CRI's format, across rotations, while it is being written.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use super::logs::rotated_parts;
use super::untrusted::open_regular;

/// A longer line is handed out in pieces, so that memory stays bounded.
const MAX_LINE_BYTES: usize = 1 << 20;
/// containerd splits a line at 16 KiB, unless it is told otherwise. A longer entry is split here.
const MAX_ENTRY_BYTES: usize = 64 << 10;
/// How much of a log's end is searched for its last words.
const LAST_BYTES: u64 = 256 << 10;

#[derive(Debug, PartialEq)]
pub struct LogLine {
    pub time: jiff::Timestamp,
    pub text: Vec<u8>,
    /// False for a piece of a line that goes on.
    pub is_complete: bool,
}

/// Ends at the end of what has been written so far, and carries on from there when asked again.
pub struct LogReader {
    path: PathBuf,
    /// The files still to be read. Holding them open keeps them readable after their deletion.
    files: VecDeque<BufReader<File>>,
    /// An entry that the runtime has not finished writing.
    entry: Vec<u8>,
    /// The beginnings of a long line, on stdout and on stderr.
    begun: [Option<LogLine>; 2],
    /// How many more bytes may be read.
    allowance: u64,
    max_line_bytes: usize,
}

/// Splits `<time> <stream> <F or P> <text>`.
fn parse(entry: &[u8]) -> Option<(usize, LogLine)> {
    let mut fields = entry.splitn(4, |&byte| byte == b' ');
    let time = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
    let (stream, is_complete) = (usize::from(fields.next()? == b"stderr"), !fields.next()?.starts_with(b"P"));
    Some((stream, LogLine { time, text: fields.next().unwrap_or_default().to_vec(), is_complete }))
}

fn inode(file: &File) -> Option<u64> {
    file.metadata().ok().map(|found| found.ino())
}

impl LogReader {
    /// With `tail`, starts that many lines before the end. The file need not exist yet.
    pub fn open(path: PathBuf, tail: Option<usize>) -> Self {
        Self::open_within(path, tail, u64::MAX)
    }

    /// The last lines, as far as they lie near the end. The very last need not be complete.
    pub fn last_lines(path: PathBuf, count: usize) -> Vec<LogLine> {
        let mut reader = Self::open_within(path, Some(count), LAST_BYTES);
        reader.end_here();
        reader.allowance = reader.allowance.min(LAST_BYTES);
        let mut lines: Vec<_> = reader.by_ref().collect();
        lines.extend(reader.unfinished());
        lines.split_off(lines.len().saturating_sub(count))
    }

    /// For a reader of which there may be many.
    pub fn in_short_pieces(self) -> Self {
        Self { max_line_bytes: MAX_ENTRY_BYTES, ..self }
    }

    /// The tail begins at most `reach` bytes before the end.
    fn open_within(path: PathBuf, tail: Option<usize>, mut reach: u64) -> Self {
        let (files, entry, begun) = Default::default();
        let mut reader = Self { path, files, entry, begun, allowance: u64::MAX, max_line_bytes: MAX_LINE_BYTES };
        reader.open_newer_files();
        if let Some(mut lines) = tail {
            let start = reader
                .files
                .iter()
                .enumerate()
                .rev()
                .find_map(|(index, file)| Some((index, seek_back(file.get_ref(), &mut lines, &mut reach)?)));
            if let Some((index, offset)) = start {
                reader.files.drain(..index);
                let _ = reader.files[0].seek(SeekFrom::Start(offset));
            }
        }
        reader
    }

    /// Ignores what is written from now on, so that reading ends however fast the container writes.
    pub fn end_here(&mut self) {
        self.open_newer_files();
        let unread = |file: &mut BufReader<File>| {
            Some(file.get_ref().metadata().ok()?.len().saturating_sub(file.stream_position().ok()?))
        };
        self.allowance = self.files.iter_mut().filter_map(unread).sum();
    }

    /// Takes over the files that a reader of the same log, opened later, has and this one has not come to.
    pub fn catch_up_with(&mut self, later: Self) {
        let newest = self.files.back().and_then(|file| inode(file.get_ref()));
        let known =
            later.files.iter().position(|file| inode(file.get_ref()) == newest).map_or(0, |position| position + 1);
        self.files.extend(later.files.into_iter().skip(known));
    }

    fn open_newer_files(&mut self) {
        let newest = self.files.back().and_then(|file| inode(file.get_ref()));
        // Opened first, the live file cannot slip past the listing in a rotation.
        let live = open_regular(&self.path).ok();
        let live_inode = live.as_ref().and_then(inode);
        if newest.is_some() && live_inode == newest {
            return;
        }
        let parts = rotated_parts(&self.path).into_iter().filter_map(|part| open_regular(&part).ok());
        let all: Vec<File> = parts.take_while(|part| inode(part) != live_inode).chain(live).collect();
        let known = all.iter().position(|file| inode(file) == newest).map_or(0, |position| position + 1);
        self.files.extend(all.into_iter().skip(known).map(BufReader::new));
    }

    /// With the index of its stream. What is not in the format is skipped.
    fn next_entry(&mut self) -> Option<(usize, LogLine)> {
        loop {
            // Looked for before the read: once a newer file exists, this one gets no more.
            let is_at_end = self.files.front_mut().is_none_or(|file| file.fill_buf().is_ok_and(<[u8]>::is_empty));
            if is_at_end && self.files.len() <= 1 {
                self.open_newer_files();
            }
            let file = self.files.front_mut().filter(|_| self.allowance > 0)?;
            let room = (MAX_ENTRY_BYTES - self.entry.len()) as u64;
            let read = file.take(room).read_until(b'\n', &mut self.entry).unwrap_or(0);
            self.allowance = self.allowance.saturating_sub(read as u64);
            if self.entry.pop_if(|last| *last == b'\n').is_some() {
                let Some(entry) = parse(&std::mem::take(&mut self.entry)) else { continue };
                return Some(entry);
            }
            if self.entry.len() == MAX_ENTRY_BYTES {
                // The rest is read as an entry with the same head, or with one that does not parse.
                let Some((stream, line)) = parse(&self.entry).filter(|(_, line)| !line.text.is_empty()) else {
                    self.entry = b"? ".into();
                    continue;
                };
                self.entry.truncate(MAX_ENTRY_BYTES - line.text.len());
                return Some((stream, LogLine { is_complete: false, ..line }));
            }
            // containerd creates the new file a moment before it stops writing to the old one.
            if self.files.get(1)?.get_ref().metadata().is_ok_and(|next| next.len() == 0) && self.files.len() == 2 {
                return None;
            }
            if self.files[0].fill_buf().is_ok_and(|more| !more.is_empty()) {
                continue;
            }
            self.entry.clear();
            self.files.pop_front();
        }
    }

    /// What was begun and never ended, for when no more will come.
    pub fn unfinished(&mut self) -> impl Iterator<Item = LogLine> {
        self.begun.iter_mut().filter_map(Option::take)
    }
}

impl Iterator for LogReader {
    type Item = LogLine;

    fn next(&mut self) -> Option<LogLine> {
        loop {
            let (stream, mut line) = self.next_entry()?;
            if let Some(mut begun) = self.begun[stream].take() {
                begun.text.append(&mut line.text);
                line = LogLine { is_complete: line.is_complete, ..begun };
            }
            if line.is_complete || line.text.len() >= self.max_line_bytes {
                return Some(line);
            }
            self.begun[stream] = Some(line);
        }
    }
}

/// The offset from which `lines` whole lines remain, or at most `reach` bytes. If the file has less of both, they are
/// reduced by what it has.
fn seek_back(file: &File, lines: &mut usize, reach: &mut u64) -> Option<u64> {
    const BLOCK: u64 = 64 << 10;
    // Enough of an entry's start to hold its tag.
    const HEAD: usize = 48;
    let length = file.metadata().ok()?.len();
    let (mut end, mut entry_end) = (length, None);
    loop {
        if *reach == 0 {
            return entry_end.or(Some(length));
        }
        let start = end.saturating_sub(BLOCK.min(*reach));
        *reach -= end - start;
        let mut block = vec![0; (end - start) as usize + HEAD];
        let _ = file.read_at(&mut block, start).ok()?;
        let newlines = (0..(end - start) as usize).rev().filter(|&at| block[at] == b'\n').map(|at| at + 1);
        for entry_start in newlines.chain((start == 0).then_some(0)) {
            let ends_a_line = block[entry_start..][..HEAD]
                .split(|&byte| byte == b' ')
                .nth(2)
                .is_some_and(|tag| tag.starts_with(b"F"));
            if let Some(entry_end) = entry_end.replace(start + entry_start as u64).filter(|_| ends_a_line) {
                let Some(fewer) = lines.checked_sub(1) else { return Some(entry_end) };
                *lines = fewer;
            }
        }
        end = Some(start).filter(|&start| start > 0)?;
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::host::rotate_log;

    fn append(path: &PathBuf, entries: &[&str]) {
        let mut file = File::options().append(true).create(true).open(path).unwrap();
        entries.iter().for_each(|entry| writeln!(file, "2026-01-02T03:04:05.123456789+01:00 {entry}").unwrap());
    }

    fn texts(reader: &mut LogReader) -> Vec<String> {
        reader.map(|line| String::from_utf8(line.text).unwrap()).collect()
    }

    #[test]
    fn long_lines_are_joined_and_rotations_followed() {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("0.log");
        let mut follower = LogReader::open(log.clone(), None);
        append(&log, &["stdout F one", "stdout P tw", "stderr F other"]);
        assert_eq!(texts(&mut follower), ["one", "other"]);
        for entries in [["stdout F o", "stdout F "], ["stdout F three", "stdout F four"]] {
            rotate_log(&log, 5).unwrap();
            append(&log, &entries);
        }
        assert_eq!(texts(&mut follower), ["two", "", "three", "four"]);
        assert_eq!(texts(&mut LogReader::open(log.clone(), Some(3))), ["", "three", "four"]);
        assert_eq!(texts(&mut LogReader::open(log.clone(), Some(99))).len(), 6);
        assert_eq!(texts(&mut LogReader::open(log, Some(0))).len(), 0);
    }

    #[test]
    fn a_slow_reader_gets_rotated_files_that_were_deleted_and_can_stop_at_the_present() {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("0.log");
        append(&log, &["stdout F one"]);
        let mut slow = LogReader::open(log.clone(), None);
        rotate_log(&log, 5).unwrap();
        append(&log, &["stdout F two"]);
        let mut bounded = LogReader::open(log.clone(), None);
        bounded.end_here();
        append(&log, &["stdout F three"]);
        let later = LogReader::open(log, None);
        drop(folder);
        slow.catch_up_with(later);
        assert_eq!(texts(&mut slow), ["one", "two", "three"]);
        assert_eq!(texts(&mut bounded), ["one", "two"]);
    }

    #[test]
    fn a_tail_is_found_far_back_in_a_large_file() {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("0.log");
        let entries: Vec<String> = (0..9000).map(|number| format!("stdout F {number}")).collect();
        append(&log, &entries.iter().map(String::as_str).collect::<Vec<_>>());
        let tail = texts(&mut LogReader::open(log, Some(5000)));
        assert_eq!((tail.len(), tail[0].as_str()), (5000, "4000"));
    }

    #[test]
    fn rotation_keeps_the_newest_files() {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("0.log");
        for number in 0..6 {
            append(&log, &[&format!("stdout F {number}")]);
            rotate_log(&log, 3).unwrap();
        }
        assert_eq!(texts(&mut LogReader::open(log, None)), ["4", "5"]);
    }
}
