//! Logs in CRI's format.

use std::fs::{self, File};
use std::io::Write;

use fastrand::Rng;

use super::{damage, fuzz, pick, text_of};
use crate::host::{LogLine, LogReader, rotate_log};

/// A line begins with the letter of its stream, and is told as its entries.
fn line(rng: &mut Rng, stream: &str) -> (Vec<u8>, Vec<Vec<u8>>) {
    let filler = if rng.u8(..60) == 0 { "x".repeat(rng.usize(60_000..140_000)) } else { String::new() };
    let text = [&stream[3..4], &text_of(rng, " |F|P| F |stdout|é|\r|\0|a", 8), &filler].concat().into_bytes();
    let count = rng.usize(1..4);
    let parts: Vec<_> = text.chunks(text.len().div_ceil(count)).collect();
    let time =
        pick(rng, &["2026-01-02T03:04:05.123456789Z", "2026-01-02T03:04:05.123456789+01:00", "2026-01-02T03:04:05Z"]);
    let entry = |(index, part): (usize, &&[u8])| {
        [format!("{time} {stream} {} ", if index + 1 == parts.len() { 'F' } else { 'P' }).as_bytes(), part, b"\n"]
            .concat()
    };
    (text.clone(), parts.iter().enumerate().map(entry).collect())
}

fn texts(lines: impl IntoIterator<Item = LogLine>) -> Vec<Vec<u8>> {
    lines.into_iter().map(|line| line.text).collect()
}

#[test]
fn fuzz_a_follower_gets_each_streams_lines_however_they_are_mixed_written_and_rotated() {
    fuzz(500, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("0.log");
        let streams = ["stdout", "stderr"].map(|it| (0..rng.u8(..8)).map(|_| line(rng, it)).collect::<Vec<_>>());
        let mut entries = streams.each_ref().map(|it| it.iter().flat_map(|line| &line.1).rev().collect::<Vec<_>>());
        let (mut follower, mut read) = (LogReader::open(log.clone(), None), Vec::new());
        let mut file = File::create(&log).unwrap();
        while entries.iter().any(|left| !left.is_empty()) {
            let stray =
                [pick(rng, &["", "not an entry", "2026 stdout F x"]).repeat(pick(rng, &[1, 1, 9000])), "\n".into()];
            let stray = stray.concat().into_bytes();
            let entry = entries[rng.usize(..2)].pop().unwrap_or(&stray);
            for part in entry.chunks(rng.usize(entry.len().div_ceil(4)..=entry.len())) {
                file.write_all(part).unwrap();
                if rng.bool() {
                    read.extend(texts(&mut follower));
                }
            }
            if rng.u8(..8) == 0 {
                rotate_log(&log, 1000).unwrap();
                file = File::create(&log).unwrap();
            }
        }
        read.extend(texts(&mut follower));
        assert!(read == texts(LogReader::open(log, None)));
        assert_eq!(read.len(), streams[0].len() + streams[1].len());
        for (letter, lines) in b"oe".iter().zip(&streams) {
            assert!(read.iter().filter(|text| text[0] == *letter).eq(lines.iter().map(|line| &line.0)));
        }
    });
}

#[test]
fn fuzz_a_tail_is_the_end_of_the_whole_and_the_last_lines_are_bounded() {
    fuzz(500, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("0.log");
        let (whole, entries): (Vec<_>, Vec<_>) = (0..rng.u8(..40)).map(|_| line(rng, "stdout")).unzip();
        let entries = entries.concat();
        for part in entries.chunks(rng.usize(10..100)) {
            let _ = rotate_log(&log, 1000);
            fs::write(&log, part.concat()).unwrap();
        }
        let count = rng.usize(..45);
        let end = &whole[whole.len().saturating_sub(count)..];
        assert!(texts(LogReader::open(log.clone(), Some(count))) == end);
        let last = texts(LogReader::last_lines(log, count));
        assert!(last.concat().len() <= 256 << 10 && end.concat().ends_with(&last.concat()));
        assert!(last == end || end.concat().len() > 240 << 10);
    });
}

#[test]
fn fuzz_a_damaged_log_gives_no_more_than_it_holds_and_spoils_no_later_line() {
    fuzz(1000, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("0.log");
        let mut bytes = (0..5).flat_map(|_| line(rng, "stdout").1).collect::<Vec<_>>().concat();
        damage(rng, &mut bytes);
        bytes.extend(b"\n2026-01-02T03:04:05Z stderr F sound\n");
        fs::write(&log, &bytes).unwrap();
        let read = texts(LogReader::open(log, rng.bool().then(|| rng.usize(1..8))));
        assert!(read.concat().len() < bytes.len() && read.last().unwrap().ends_with(b"sound"));
    });
}
