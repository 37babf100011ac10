//! A file's bytes as text, however an editor or a shell saved them.

use std::borrow::Cow;

use super::diagnostic::{Finding, Position};
use super::limits;

/// The text without byte order marks, and with `\n` for every line ending.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Finding> {
    if bytes.len() > limits::FILE_BYTES {
        return Err(too_large());
    }
    // A manifest begins with ASCII, so a zero among the first two bytes shows UTF-16 even with no mark.
    let mut text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?.into(),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?.into(),
        [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes)?.into(),
        [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes)?.into(),
        _ => Cow::Borrowed(utf8(bytes)?.trim_start_matches('\u{feff}')),
    };
    // Files joined by `cat` keep their marks.
    for line_ending in ["\r\n", "\r", "\n\u{feff}"] {
        if text.contains(line_ending) {
            text = text.replace(line_ending, "\n").into();
        }
    }
    if let Some((before, _)) = text.split_once('\0') {
        let cause = "a NUL byte: the file is binary, damaged or UTF-32";
        return Err(Finding::new(Position::START.after(before), cause, "save it as UTF-8 text"));
    }
    Ok(text)
}

pub fn too_large() -> Finding {
    Finding::of_file(format!("the file is larger than {} MiB", limits::FILE_BYTES >> 20), "split it into several files")
}

fn utf8(bytes: &[u8]) -> Result<&str, Finding> {
    str::from_utf8(bytes).map_err(|error| {
        let position = Position::START.after(&String::from_utf8_lossy(&bytes[..error.valid_up_to()]));
        Finding::new(position, "the text is neither UTF-8 nor UTF-16", "save the file as UTF-8")
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Finding> {
    let (pairs, odd_byte) = bytes.as_chunks();
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    (text.ok().filter(|_| odd_byte.is_empty()))
        .ok_or_else(|| Finding::of_file("the file begins as UTF-16 but is damaged", "save it again as UTF-8"))
}
