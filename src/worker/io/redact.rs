//! Text that a container or the runtime wrote, made fit for a status, the record and the log: short, and without the
//! values of the pod's Secrets.

use std::ops::Range;

use crate::host::{PodHost, SECRET_MARGIN};
use crate::text::one_line;

const MAX_MESSAGE_BYTES: usize = 4096;
const MAX_OUTPUT_BYTES: usize = 256;

/// The part `shown` of a text. The rest serves to recognise a value that the cut goes through.
pub fn part(pod: &PodHost, text: &[u8], shown: Range<usize>) -> String {
    let text = &text[..text.len().min(shown.end + SECRET_MARGIN)];
    without(text, &pod.find_secrets(text), shown)
}

pub fn message(pod: &PodHost, text: &str) -> String {
    start(pod, text, MAX_MESSAGE_BYTES)
}

/// Of a probe or hook.
pub fn output(pod: &PodHost, text: &str) -> String {
    one_line(&start(pod, text, MAX_OUTPUT_BYTES))
}

fn start(pod: &PodHost, text: &str, max_bytes: usize) -> String {
    let end = text.floor_char_boundary(max_bytes);
    part(pod, text.as_bytes(), 0..end) + if end < text.len() { "..." } else { "" }
}

fn without(text: &[u8], secrets: &[Range<usize>], shown: Range<usize>) -> String {
    let mut marked: Vec<Option<u8>> = text.iter().copied().map(Some).collect();
    secrets.iter().for_each(|secret| marked[secret.clone()].fill(None));
    let mut bytes = Vec::new();
    for run in marked[shown].chunk_by(|a, b| a.is_some() == b.is_some()) {
        if run[0].is_some() { bytes.extend(run.iter().flatten()) } else { bytes.extend(b"[secret]") }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::without;

    #[test]
    fn a_value_is_hidden_wherever_the_cut_falls() {
        let shown = |range| without(b"a hunter2, hunter2!", &[2..9, 11..15, 13..18], range);
        assert_eq!(shown(0..19), "a [secret], [secret]!");
        assert_eq!(shown(8..12), "[secret], [secret]");
        assert_eq!(shown(9..11), ", ");
    }
}
