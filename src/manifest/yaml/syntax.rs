//! Names the likely cause of a syntax error. It looks at the text but never quotes it, as any line may be secret.

use granit_parser::ErrorKind;

use crate::manifest::diagnostic::{Finding, Position};
use crate::manifest::limits;

pub const RENDER_THE_TEMPLATE: &str = "render the template first, with helm template, envsubst or the like";
pub const USE_PLAIN_SPACES: &str = "replace no-break spaces with plain ones";

pub fn looks_like_template(text: &str) -> bool {
    ["{{", "{%", "${"].iter().any(|opening| text.contains(opening))
}

pub fn too_deep(position: Position) -> Finding {
    let cause = format!("lists and mappings are nested more than {} deep", limits::DEPTH);
    Finding::new(position, cause, "look for a bracket that is not closed, or flatten the data")
}

pub fn from_parser(kind: &ErrorKind, position: Position, text: &str) -> Finding {
    let (cause, fix) = match kind {
        ErrorKind::RecursionLimitExceeded => return too_deep(position),
        // The parser's own message shows the character.
        ErrorKind::UnexpectedCharacter { .. } => {
            ("a character that YAML does not allow here".to_owned(), "put the value in quotes, or remove the character")
        }
        ErrorKind::UnknownAnchor => (
            "an alias of an anchor that this document has not defined".to_owned(),
            "define the anchor further up, or put a value that begins with * in quotes",
        ),
        ErrorKind::UnknownQuotedScalarEscape => {
            ("an unknown escape in double quotes".to_owned(), "double the backslash, or use single quotes")
        }
        ErrorKind::MappingValueNotAllowed | ErrorKind::InvalidColonPlacement => (
            "a colon where no key can stand".to_owned(),
            "check this line's indentation, or put a value that holds \": \" in quotes",
        ),
        other => (other.to_string(), "check the indentation, quotes and brackets here and just above"),
    };
    explain(Finding::new(position, format!("invalid YAML: {cause}"), fix), text)
}

/// Replaces `finding` where the text around it shows a well-known mistake.
pub fn explain(finding: Finding, text: &str) -> Finding {
    let position = finding.position;
    let index = position.line.saturating_sub(1) as usize;
    let line = text.lines().nth(index).unwrap_or_default();
    let indentation = &line[..line.len() - line.trim_start().len()];
    let previous = text.lines().take(index).filter(|line| !line.trim().is_empty()).last().unwrap_or_default();
    let is_directive = |line: &str| ["{{", "{%"].iter().any(|opening| line.trim_start().starts_with(opening));
    let is_json = text.trim_start().starts_with(['{', '[']);

    let (cause, fix) = if line.contains("{{") || is_directive(line) || is_directive(previous) {
        ("this is an unrendered template, not YAML", RENDER_THE_TEMPLATE)
    } else if indentation.contains('\t') && !is_json {
        ("this line is indented with a tab, which YAML forbids", "indent with spaces")
    } else if !indentation.is_ascii() || [line, previous].iter().any(|line| line.contains(":\u{a0}")) {
        ("a no-break space here or just above, as in text copied from a web page", USE_PLAIN_SPACES)
    } else if line.starts_with("```") {
        ("a Markdown code fence", "remove the lines of backticks")
    } else if text.lines().take(index + 2).any(|line| line.starts_with("<<<<<<< ")) {
        ("the file holds the markers of a merge conflict", "resolve the conflict")
    } else {
        return finding;
    };
    Finding::new(position, cause, fix)
}
