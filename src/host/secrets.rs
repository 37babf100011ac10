//! Recognises the values of a pod's Secrets in text, also those that were edited since a container got them.
//!
//! A value is known by its pieces. Of an earlier value only their fingerprints are kept, in memory and beside the record.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::node::locked;
use super::{DISK, DataSource, PodHost, Resolved};
use crate::disk::FORMAT;
use crate::spec::Object;

/// Hiding a shorter value would garble ordinary words, and give the value away by where it does so.
const MIN_PIECE_BYTES: usize = 4;
const MAX_PIECE_BYTES: usize = 32;
/// How much of a text is needed before and after a part of it, to find all that reaches into that part. A token is known
/// only by its start.
pub const SECRET_MARGIN: usize = 4096;
/// Beyond this many, the first half stay, which a container may have in its variables, and the latest half.
const MAX_FINGERPRINTS: usize = 4096;
const FILE: &str = "fingerprints.json";
/// Nothing of a cluster's Secrets may reach the disk.
const FILE_IN_MEMORY: &str = "files/supplies/fingerprints.json";

/// A piece's length, and a digest that is salted with the pod's UID.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
struct Fingerprint(usize, u64);

impl Fingerprint {
    fn of(salt: &str, piece: &[u8]) -> Self {
        let digest = Sha256::new().chain_update(salt).chain_update(piece).finalize();
        Self(piece.len(), digest[..8].iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    fingerprints: Vec<Fingerprint>,
}

/// What a pod's containers may have been given.
#[derive(Default)]
pub struct SecretHistory {
    /// Oldest first.
    all: Vec<Fingerprint>,
    /// Those that the Secrets no longer have, sorted.
    earlier: Arc<[Fingerprint]>,
    is_unsaved: bool,
}

impl SecretHistory {
    /// What an earlier agent noted.
    pub fn recall(pod_dir: &Path) -> Option<Self> {
        let Stored { fingerprints, .. } =
            [FILE, FILE_IN_MEMORY].iter().find_map(|file| DISK.load(&pod_dir.join(file)).ok())?;
        Some(Self { all: fingerprints, ..Self::default() })
    }

    fn note(&mut self, salt: &str, mut values: Vec<&[u8]>) {
        // A password comes before a bundle of certificates.
        values.sort_by_key(|value| value.len());
        let lines = values.into_iter().flat_map(lines);
        let present = lines.flat_map(|line| pieces(&line).map(|it| Fingerprint::of(salt, it)).collect::<Vec<_>>());
        let present: Vec<_> = present.take(MAX_FINGERPRINTS / 2).collect();
        let mut known: HashSet<_> = self.all.iter().copied().collect();
        let before = self.all.len();
        self.all.extend(present.iter().filter(|&&fingerprint| known.insert(fingerprint)));
        self.is_unsaved |= self.all.len() > before;
        if let Some(surplus) = self.all.len().checked_sub(MAX_FINGERPRINTS) {
            self.all.drain(MAX_FINGERPRINTS / 2..MAX_FINGERPRINTS / 2 + surplus);
        }
        let mut earlier: BTreeSet<_> = self.all.iter().copied().collect();
        present.iter().for_each(|fingerprint| _ = earlier.remove(fingerprint));
        self.earlier = earlier.into_iter().collect();
    }
}

fn secret_values(resolved: &Resolved) -> Vec<&[u8]> {
    let secrets = resolved.objects.iter().filter_map(|object| match &**object {
        Object::Secret(secret) => Some(secret),
        _ => None,
    });
    secrets.flat_map(|secret| secret.data.values().map(|value| &value.0[..])).collect()
}

/// Each line also as runc quotes it, if that differs.
fn lines(value: &[u8]) -> impl Iterator<Item = Cow<'_, [u8]>> {
    let needs_escape = |byte: &u8| b"\\\"".contains(byte);
    value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).flat_map(move |line| {
        let escaped = |byte: &u8| needs_escape(byte).then_some(b'\\').into_iter().chain([*byte]);
        let quoted = line.iter().any(needs_escape).then(|| line.iter().flat_map(escaped).collect());
        [Cow::Borrowed(line)].into_iter().chain(quoted)
    })
}

/// They cover the line. The last of a long line overlaps the one before it.
fn pieces(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let last = &line[line.len().saturating_sub(MAX_PIECE_BYTES)..];
    line.chunks_exact(MAX_PIECE_BYTES).chain([last]).filter(|piece| piece.len() >= MIN_PIECE_BYTES)
}

fn find_present(text: &[u8], values: &[&[u8]], found: &mut Vec<Range<usize>>) {
    let from = |at: usize| &text[at..text.len().min(at + MAX_PIECE_BYTES)];
    // With the text's places in order, a piece costs one search however long the text is.
    let mut places: Vec<usize> = (0..text.len()).collect();
    places.sort_unstable_by_key(|&at| from(at));
    let mut done = HashSet::new();
    for line in values.iter().flat_map(|value| lines(value)) {
        for piece in pieces(&line) {
            let first = places.partition_point(|&at| from(at) < piece);
            let mut hits = places[first..].iter().take_while(|&&at| from(at).starts_with(piece)).peekable();
            if hits.peek().is_some() && done.insert((first, piece.len())) {
                found.extend(hits.map(|&at| at..at + piece.len()));
            }
        }
    }
}

fn find_earlier(text: &[u8], salt: &str, earlier: &[Fingerprint], found: &mut Vec<Range<usize>>) {
    for alike in earlier.chunk_by(|a, b| a.0 == b.0) {
        let length = alike[0].0.max(MIN_PIECE_BYTES);
        let is_known = |(_, window): &(usize, &[u8])| alike.binary_search(&Fingerprint::of(salt, window)).is_ok();
        found.extend(text.windows(length).enumerate().filter(is_known).map(|(at, _)| at..at + length));
    }
}

/// An earlier token begins like the present one.
fn find_token(text: &[u8], token: &[u8], found: &mut Vec<Range<usize>>) {
    let Some(start) = pieces(token).next() else { return };
    let is_of_token = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
    let starts = text.windows(start.len()).enumerate().filter(|(_, window)| *window == start);
    found.extend(starts.map(|(at, _)| at..at + text[at..].iter().take_while(is_of_token).count()));
}

impl PodHost {
    /// Notes the Secrets as they are now. Returns whether the notes need saving.
    pub fn note_secrets(&self) -> bool {
        let (resolved, mut history) = (self.resolved().unwrap_or_default(), locked(&self.secret_history));
        history.note(&self.uid, secret_values(&resolved));
        history.is_unsaved
    }

    pub fn restore_secret_history(&self, recalled: SecretHistory) {
        *locked(&self.secret_history) = recalled;
        self.note_secrets();
    }

    /// A failure holds up no pod: this agent still has its notes, and the next chance is used.
    pub(super) fn save_secret_history(&self) {
        let mut history = locked(&self.secret_history);
        if std::mem::take(&mut history.is_unsaved) {
            let bytes = serde_json::to_vec(&Stored { format: FORMAT, fingerprints: history.all.clone() });
            drop(history);
            let file = if self.data_source == DataSource::Cluster { FILE_IN_MEMORY } else { FILE };
            if DISK.replace(&self.dir.join(file), &bytes.unwrap_or_default()).is_err() {
                locked(&self.secret_history).is_unsaved = true;
            }
        }
    }

    /// The parts of the text that are of a Secret or token. They may overlap.
    pub fn find_secrets(&self, text: &[u8]) -> Vec<Range<usize>> {
        let (resolved, earlier) = (self.resolved().unwrap_or_default(), locked(&self.secret_history).earlier.clone());
        let (values, mut found) = (secret_values(&resolved), Vec::new());
        if !values.is_empty() && text.len() >= MIN_PIECE_BYTES {
            find_present(text, &values, &mut found);
        }
        find_earlier(text, &self.uid, &earlier, &mut found);
        resolved.tokens.iter().for_each(|token| find_token(text, &token.value.0, &mut found));
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::fuzz;

    fn covered(found: &[Range<usize>]) -> BTreeSet<usize> {
        found.iter().cloned().flatten().collect()
    }

    #[test]
    fn fuzz_a_present_or_earlier_value_is_found_exactly() {
        fuzz(500, |rng| {
            let value: Vec<u8> = (0..rng.usize(4..150)).map(|_| rng.choice(*b"abcdefgh\"\\").unwrap()).collect();
            let quoted = format!("{:?}", str::from_utf8(&value).unwrap());
            let written = if rng.bool() { &value } else { &quoted.as_bytes()[1..quoted.len() - 1] };
            let (before, after) = (vec![b' '; rng.usize(..40)], vec![b'Z'; rng.usize(..40)]);
            let text = [&before, written, &after].concat();
            let expected: BTreeSet<_> = (before.len()..before.len() + written.len()).collect();

            let (mut history, mut present, mut earlier) = (SecretHistory::default(), Vec::new(), Vec::new());
            find_present(&text, &[&value], &mut present);
            history.note("uid", vec![&value]);
            assert!(history.earlier.is_empty());
            history.note("uid", vec![b"ANOTHER"]);
            find_earlier(&text, "uid", &history.earlier, &mut earlier);
            assert_eq!((covered(&present), covered(&earlier)), (expected.clone(), expected));
        });
    }

    #[test]
    fn the_first_and_the_latest_values_outlast_any_number_of_edits() {
        let mut history = SecretHistory::default();
        for round in 0..30 {
            let lines: String = (0..500).map(|line| format!("<{round} {line}>\n")).collect();
            history.note("uid", vec![lines.as_bytes()]);
        }
        assert_eq!(history.all.len(), MAX_FINGERPRINTS);
        let mut found = Vec::new();
        find_earlier(b"<0 7> <15 7> <28 7>", "uid", &history.earlier, &mut found);
        assert_eq!(found, [0..5, 13..19]);
    }

    #[test]
    fn a_short_value_is_left_and_an_earlier_token_is_found_to_its_end() {
        let (start, mut found) = ("h".repeat(MAX_PIECE_BYTES), Vec::new());
        find_present(b"not ok", &[b"ok"], &mut found);
        find_token(format!("a {start}.old, b").as_bytes(), format!("{start}.present").as_bytes(), &mut found);
        assert_eq!(covered(&found), (2..38).collect());
    }
}
