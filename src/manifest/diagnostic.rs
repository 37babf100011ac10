//! What is wrong with a manifest, where, and how to fix it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::printable;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    /// The object cannot be used.
    Error,
    /// The object works, though perhaps not as its author meant.
    Warning,
    /// Something that has no meaning on one machine was skipped.
    Notice,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Notice => "notice",
        })
    }
}

/// Safe to log: it is one line, and never holds the value of a Secret or of an environment variable.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnostic {
    pub severity: Severity,
    pub file: String,
    /// From 1; 0 if the whole file is meant.
    pub line: u32,
    /// From 1, in characters.
    pub column: u32,
    /// Such as `spec.containers[0].image`; empty if no field is meant.
    pub path: String,
    pub cause: String,
    pub fix: String,
    /// A warning about valid settings that often go wrong in use.
    #[serde(default)]
    pub trap: bool,
}

impl Diagnostic {
    /// For an object that came from no file.
    pub(super) fn without_position(&self) -> String {
        format!("{}: {}; {}", self.path, self.cause, self.fix)
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.file))?;
        if self.line > 0 {
            write!(f, ":{}:{}", self.line, self.column)?;
        }
        write!(f, ": {}: ", self.severity)?;
        if !self.path.is_empty() {
            write!(f, "{}: ", printable(&self.path))?;
        }
        f.write_str(&printable(&self.cause))?;
        if !self.fix.is_empty() {
            write!(f, "; {}", printable(&self.fix))?;
        }
        Ok(())
    }
}

/// A place in a file, counted from 1. The default stands for the whole file.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Position {
    pub line: u32,
    pub column: u32,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };

    /// Where the next character goes when `text` begins here.
    pub fn after(self, text: &str) -> Self {
        match text.rsplit_once('\n') {
            Some((_, last)) => {
                Self { line: self.line + text.matches('\n').count() as u32, column: 1 + last.chars().count() as u32 }
            }
            None => Self { line: self.line, column: self.column + text.chars().count() as u32 },
        }
    }
}

/// A diagnostic that does not know its file yet.
#[derive(Debug, Clone)]
pub(super) struct Finding {
    pub position: Position,
    pub path: String,
    pub cause: String,
    pub fix: String,
}

impl Finding {
    pub fn new(position: Position, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { position, path: String::new(), cause: cause.into(), fix: fix.into() }
    }

    pub fn of_file(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Position::default(), cause, fix)
    }

    pub fn in_file(self, file: &str, severity: Severity) -> Diagnostic {
        let Self { position: Position { line, column }, path, cause, fix } = self;
        Diagnostic { severity, file: file.to_owned(), line, column, path, cause, fix, trap: false }
    }
}

/// A user's text made fit for a message: in quotes, escaped and cut short.
pub(super) fn quote(text: &str) -> String {
    const MAX_CHARACTERS: usize = 64;
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The candidate that `text` is most likely a misspelling of.
pub(super) fn nearest<'c>(text: &str, candidates: impl IntoIterator<Item = &'c str>) -> Option<&'c str> {
    const MAX_COMPARED_LENGTH: usize = 64;
    if text.len() > MAX_COMPARED_LENGTH {
        return None;
    }
    let text = text.to_ascii_lowercase();
    (candidates.into_iter().filter(|candidate| candidate.len() <= MAX_COMPARED_LENGTH))
        .map(|candidate| (strsim::osa_distance(&text, &candidate.to_ascii_lowercase()), candidate))
        .filter(|(distance, candidate)| *distance <= (candidate.len() / 3).clamp(1, 4))
        .min()
        .map(|(_, candidate)| candidate)
}
