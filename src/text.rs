//! Keeps other people's text from acting on a terminal, and colours our own.

use std::borrow::Cow;
use std::fmt::{Display, Write};
use std::io::IsTerminal;
use std::os::fd::AsFd;

use serde::{Serialize, Serializer};
use serde_json::Value;
use sha2::{Digest, Sha256};

fn is_unsafe(c: char) -> bool {
    // The second group breaks or reorders the text around it.
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line in which every control character is spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    text.chars().for_each(|c| if is_unsafe(c) { safe.extend(c.escape_default()) } else { safe.push(c) });
    safe.into()
}

/// A container's line for a terminal: printable, except that tabs and colours stay.
pub fn for_terminal(line: &str) -> String {
    let plain = |text: &str| text.split('\t').map(printable).collect::<Vec<_>>().join("\t");
    let mut pieces = line.trim_end_matches('\r').split('\x1b');
    let mut safe = plain(pieces.next().unwrap_or_default());
    for piece in pieces {
        let rest =
            piece.strip_prefix('[').map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';'));
        safe += if rest.is_some_and(|rest| rest.starts_with('m')) { "\x1b" } else { "\\u{1b}" };
        safe += &plain(piece);
    }
    if safe.contains('\x1b') { safe + "\x1b[0m" } else { safe }
}

/// JSON that means the same, and is safe to print. serde_json escapes only the ASCII controls.
pub fn printable_json(json: String) -> String {
    let is_raw = |c| c != '\n' && is_unsafe(c);
    if !json.contains(is_raw) {
        return json;
    }
    json.chars().fold(String::with_capacity(json.len()), |mut safe, c| {
        let _ = if is_raw(c) { write!(safe, "\\u{:04x}", u32::from(c)) } else { safe.write_char(c) };
        safe
    })
}

pub fn printable_yaml(value: &Value) -> anyhow::Result<String> {
    /// Within double quotes, YAML has JSON's escapes.
    struct Quoted<'a, T: ?Sized>(&'a T);

    impl Serialize for Quoted<'_, str> {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            match self.0.contains(|c| c != '\n' && is_unsafe(c)) {
                true => serde_saphyr::DoubleQuoted(self.0).serialize(serializer),
                false => self.0.serialize(serializer),
            }
        }
    }

    impl Serialize for Quoted<'_, Value> {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            match self.0 {
                Value::String(text) => Quoted(text.as_str()).serialize(serializer),
                Value::Array(items) => serializer.collect_seq(items.iter().map(Quoted)),
                Value::Object(map) => serializer.collect_map(map.iter().map(|(key, it)| (Quoted(&**key), Quoted(it)))),
                other => other.serialize(serializer),
            }
        }
    }

    Ok(printable_json(serde_saphyr::to_string(&Quoted(value))?))
}

/// The start of a program's output, on one line.
pub fn excerpt(output: &[u8]) -> String {
    const MAX_LENGTH: usize = 256;
    let start = String::from_utf8_lossy(&output[..output.len().min(MAX_LENGTH)]);
    one_line(&start) + if output.len() > MAX_LENGTH { "..." } else { "" }
}

pub fn one_line(output: &str) -> String {
    printable(&output.split_whitespace().collect::<Vec<_>>().join(" ")).into_owned()
}

/// For a message that quotes text of any length.
pub fn clipped(message: &str) -> Cow<'_, str> {
    const MAX_BYTES: usize = 16 << 10;
    match message.floor_char_boundary(MAX_BYTES) {
        end if end < message.len() => format!("{}...", &message[..end]).into(),
        _ => message.into(),
    }
}

/// The columns of a terminal. Anything else has no limit, so that a sentence stays on one line for `grep`.
pub fn width_of(stream: &impl AsFd) -> usize {
    terminal_size::terminal_size_of(stream).map_or(usize::MAX / 2, |(width, _)| width.0.into())
}

/// Breaks text into lines at its spaces.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ').filter(|_| !text.is_empty()) {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < width => *line += &format!(" {word}"),
            _ => lines.extend(word.chars().collect::<Vec<_>>().chunks(width.max(20)).map(String::from_iter)),
        }
    }
    lines
}

/// Fills lines with whole phrases, and breaks only one that is too long for a line.
pub fn pack(phrases: &[impl AsRef<str>], separator: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for phrase in phrases.iter().map(AsRef::as_ref) {
        match lines.last_mut() {
            Some(line) if line.chars().count() + separator.len() + phrase.chars().count() < width => {
                *line += &format!("{separator}{phrase}")
            }
            last => {
                last.into_iter().for_each(|line| *line += separator.trim_end());
                lines.extend(wrap(phrase, width - 1));
            }
        }
    }
    lines
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

/// The first `digits` hex digits of a SHA-256.
pub fn fingerprint(bytes: impl AsRef<[u8]>, digits: usize) -> String {
    hex(&Sha256::digest(bytes)[..digits / 2])
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Colour {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Blue = 34,
    Magenta = 35,
    Cyan = 36,
}

/// Colours text only on a terminal, and not under `NO_COLOR`.
#[derive(Debug, Clone, Copy)]
pub struct Palette(bool);

impl Palette {
    #[cfg(test)]
    pub const PLAIN: Self = Self(false);

    pub fn of(stream: &impl IsTerminal) -> Self {
        let unwanted = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Self(stream.is_terminal() && !unwanted && std::env::var_os("TERM").is_none_or(|term| term != "dumb"))
    }

    pub fn paint(self, colour: Colour, text: impl Display) -> String {
        if self.0 { format!("\x1b[{}m{text}\x1b[0m", colour as u8) } else { text.to_string() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable("a\x1b[2J\nb\u{9b}\u{202e}é"), "a\\u{1b}[2J\\nb\\u{9b}\\u{202e}é");
    }

    #[test]
    fn a_container_may_colour_its_line_and_nothing_else() {
        assert_eq!(for_terminal("\x1b[1;31mred\tx\r"), "\x1b[1;31mred\tx\x1b[0m");
        assert_eq!(for_terminal("\x1b]0;title\x07\x1b[2J"), "\\u{1b}]0;title\\u{7}\\u{1b}[2J");
    }

    #[test]
    fn output_is_put_on_one_line_and_a_message_is_cut_between_characters() {
        assert_eq!(excerpt(b" not\n ready \xff\x07\n"), "not ready \u{fffd}\\u{7}");
        assert_eq!(excerpt(&[b'x'; 9000]).len(), 259);
        assert_eq!(clipped(&"€".repeat(9000)), "€".repeat(5461) + "...");
    }

    #[test]
    fn fuzz_json_and_yaml_are_printable_and_read_back() {
        let alphabet: Vec<char> =
            "ab1 :#-'\"\\\n\n\r\t\x1b\x7f\u{85}\u{9b}\u{61c}\u{2028}\u{202e}\u{2066}é".chars().collect();
        crate::fuzz::fuzz(3000, |rng| {
            let mut text = || (0..rng.usize(..12)).filter_map(|_| rng.choice(&alphabet)).collect::<String>();
            let value = serde_json::json!({"a": text(), "b": [text(), {"c": text()}]});
            let (json, yaml) = (printable_json(format!("{value:#}")), printable_yaml(&value).unwrap());
            assert!(json.lines().chain(yaml.split('\n')).all(|line| printable(line) == line), "{json}{yaml}");
            assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), value);
            assert_eq!(crate::manifest::parse_json_value("f", yaml.as_bytes()).unwrap(), value, "{yaml}");
        });
    }
}
