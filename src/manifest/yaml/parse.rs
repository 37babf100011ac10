//! Builds trees from the parser's events, one document at a time and within the limits.

use std::collections::HashMap;
use std::collections::hash_map::Entry as Slot;
use std::rc::Rc;

use granit_parser::{Event, Marker, Parser, ScalarStyle, StrInput, Tag};
use serde::de::IgnoredAny;

use super::{Entry, Node, Value, scalar, syntax};
use crate::manifest::diagnostic::{Finding, Position};
use crate::manifest::limits;

/// Hands each document that is not empty to `visit`, up to the first syntax error.
pub fn for_each_document(text: &str, mut visit: impl FnMut(Node)) -> Result<(), Finding> {
    let mut spent = Spent::default();
    let mut origin = Position::START;
    for stream in streams(text) {
        let parser = Parser::new_from_str(stream);
        let mut builder = Builder { text, origin, parser, anchors: HashMap::new(), spent: &mut spent };
        while let Some(document) = builder.document()? {
            if !matches!(document.value, Value::Null) {
                visit(document);
            }
        }
        origin = origin.after(stream);
    }
    Ok(())
}

/// JSON objects one after another, as jq prints them, are not YAML; each on its own is.
fn streams(text: &str) -> impl Iterator<Item = &str> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut next_start = Some(0);
    let opens_object = |offset: usize| text[offset..].trim_start().starts_with('{');
    std::iter::from_fn(move || {
        let start = next_start?;
        let has_next =
            opens_object(start) && matches!(values.next(), Some(Ok(_))) && opens_object(values.byte_offset());
        next_start = has_next.then(|| values.byte_offset());
        Some(&text[start..next_start.unwrap_or(text.len())])
    })
}

/// How much of each limit the file has used.
#[derive(Default)]
struct Spent {
    nodes: usize,
    document_nodes: usize,
    aliased_nodes: usize,
    aliased_bytes: usize,
}

/// A node's size with its aliases expanded.
#[derive(Clone, Copy)]
struct Size {
    nodes: usize,
    bytes: usize,
    height: usize,
}

impl Size {
    const LEAF: Self = Self { nodes: 1, bytes: 0, height: 0 };

    fn add_child(&mut self, child: Self) {
        self.nodes += child.nodes;
        self.bytes += child.bytes;
        self.height = self.height.max(child.height + 1);
    }
}

struct Builder<'a> {
    text: &'a str,
    /// Where the parser's input begins within `text`.
    origin: Position,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, (Value, Size)>,
    spent: &'a mut Spent,
}

impl<'a> Builder<'a> {
    fn document(&mut self) -> Result<Option<Node>, Finding> {
        // Clearing would cost each later document as much as the largest so far.
        self.anchors = HashMap::new();
        self.spent.document_nodes = 0;
        loop {
            match self.next_event()? {
                (Event::StreamEnd { .. }, _) => return Ok(None),
                (event, position) if event.is_node() => {
                    return Ok(Some(Node { position, value: self.value(event, position, 0)?.0 }));
                }
                _ => {}
            }
        }
    }

    fn next_event(&mut self) -> Result<(Event<'a>, Position), Finding> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, self.position(&span.start))),
            Some(Err(error)) => Err(syntax::from_parser(error.kind(), self.position(error.marker()), self.text)),
            None => Ok((Event::stream_end(), self.origin)),
        }
    }

    fn position(&self, marker: &Marker) -> Position {
        let lines_down = marker.line().saturating_sub(1) as u32;
        let first_column = if lines_down == 0 { self.origin.column } else { 1 };
        Position { line: self.origin.line + lines_down, column: first_column + marker.col() as u32 }
    }

    fn value(&mut self, event: Event<'a>, position: Position, depth: usize) -> Result<(Value, Size), Finding> {
        if depth > limits::DEPTH {
            return Err(syntax::too_deep(position));
        }
        self.spend_nodes(1, position)?;
        if event.tag().is_some_and(|tag| !is_understood(tag)) {
            let cause = "a YAML tag that podward does not know";
            return Err(Finding::new(position, cause, "remove the tag, or put a value that begins with ! in quotes"));
        }
        let anchor = event.anchor_id();
        let built = match event {
            Event::Scalar { value, style, tag, .. } => {
                let is_text = match tag {
                    Some(tag) => tag.core_suffix().is_none_or(|suffix| suffix == "str"),
                    None => !matches!(style, ScalarStyle::Plain { .. }),
                };
                let size = Size { bytes: value.len(), ..Size::LEAF };
                (if is_text { Value::Text(value.into()) } else { scalar::resolve(&value) }, size)
            }
            Event::SequenceStart { .. } => self.list(depth + 1)?,
            Event::MappingStart { .. } => self.map(depth + 1)?,
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, position, depth)?,
            _ => return Err(Finding::new(position, "invalid YAML: a value is missing", "complete the document")),
        };
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, built.clone());
        }
        Ok(built)
    }

    fn list(&mut self, depth: usize) -> Result<(Value, Size), Finding> {
        let (mut items, mut size) = (Vec::new(), Size::LEAF);
        loop {
            let (event, position) = self.next_event()?;
            if matches!(event, Event::SequenceEnd { .. }) {
                return Ok((Value::List(items.into()), size));
            }
            let (value, item_size) = self.value(event, position, depth)?;
            size.add_child(item_size);
            items.push(Node { position, value });
        }
    }

    fn map(&mut self, depth: usize) -> Result<(Value, Size), Finding> {
        let (mut entries, mut merged, mut size) = (Vec::new(), Vec::new(), Size::LEAF);
        loop {
            let (event, key_position) = self.next_event()?;
            if matches!(event, Event::MappingEnd { .. }) {
                return Ok((Value::Map(unique_entries(entries, merged)), size));
            }
            let is_merge = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let key = self.key(event, key_position, depth)?;
            let (event, position) = self.next_event()?;
            let (value, value_size) = self.value(event, position, depth)?;
            size.add_child(Size { bytes: key.len(), ..Size::LEAF });
            size.add_child(value_size);
            if is_merge {
                self.merge(&value, key_position, &mut merged)?;
            } else {
                entries.push(Entry { key, key_position, replaced_line: None, value });
            }
        }
    }

    /// A key is its text as written, so `8080` and `on` need no quotes.
    fn key(&mut self, event: Event<'a>, position: Position, depth: usize) -> Result<Rc<str>, Finding> {
        let written = event.scalar().map(|(text, _)| Rc::from(text));
        if written.is_some() || event.is_alias() {
            match (written, self.value(event, position, depth)?.0) {
                (Some(key), _) | (None, Value::Text(key)) => return Ok(key),
                _ => {}
            }
        }
        let finding =
            Finding::new(position, "a key that is not a string", "put a value that begins with { or [ in quotes");
        Err(syntax::explain(finding, self.text))
    }

    fn merge(&mut self, source: &Value, position: Position, merged: &mut Vec<Entry>) -> Result<(), Finding> {
        match source {
            Value::Map(entries) => {
                self.spend_nodes(entries.len(), position)?;
                merged.extend(entries.iter().cloned());
                Ok(())
            }
            Value::List(items) => items.iter().try_for_each(|item| self.merge(&item.value, position, merged)),
            other => {
                let cause = format!("the merge key << is given {}", other.describe());
                Err(Finding::new(position, cause, "give it an alias of a mapping, as in <<: *defaults"))
            }
        }
    }

    fn alias(&mut self, anchor: usize, position: Position, depth: usize) -> Result<(Value, Size), Finding> {
        let Some((value, size)) = self.anchors.get(&anchor).cloned() else {
            return Err(Finding::new(position, "an alias inside its own anchor", "remove the cycle"));
        };
        self.spent.aliased_nodes += size.nodes;
        self.spent.aliased_bytes += size.bytes;
        if self.spent.aliased_nodes > limits::ALIASED_NODES || self.spent.aliased_bytes > limits::ALIASED_BYTES {
            let (nodes, mebibytes) = (limits::ALIASED_NODES, limits::ALIASED_BYTES >> 20);
            let cause = format!("the file's aliases expand to more than {nodes} values or {mebibytes} MiB");
            return Err(Finding::new(position, cause, "use fewer aliases, or split the file"));
        }
        if depth + size.height > limits::DEPTH {
            return Err(syntax::too_deep(position));
        }
        self.spend_nodes(size.nodes - 1, position)?;
        Ok((value, size))
    }

    fn spend_nodes(&mut self, count: usize, position: Position) -> Result<(), Finding> {
        self.spent.nodes += count;
        if self.spent.nodes > limits::NODES {
            let cause = format!("the file holds more than {} keys and values", limits::NODES);
            return Err(Finding::new(position, cause, "split it into several files"));
        }
        self.spent.document_nodes += count;
        if self.spent.document_nodes > limits::DOCUMENT_NODES {
            let cause = format!("the document holds more than {} keys and values", limits::DOCUMENT_NODES);
            return Err(Finding::new(position, cause, "split it, or write a list's items with --- between them"));
        }
        Ok(())
    }
}

/// The standard tags, and a lone `!`, which marks a string.
fn is_understood(tag: &Tag) -> bool {
    tag.is_yaml_core_schema() || tag.original() == "!"
}

/// Of written entries the last wins. Merged entries only fill gaps, and of them the first wins.
fn unique_entries(written: Vec<Entry>, merged: Vec<Entry>) -> Rc<[Entry]> {
    let written_count = written.len();
    let mut entries: Vec<Entry> = Vec::with_capacity(written_count);
    let mut indexes = HashMap::with_capacity(written_count);
    for (number, entry) in written.into_iter().chain(merged).enumerate() {
        match indexes.entry(entry.key.clone()) {
            Slot::Vacant(slot) => {
                slot.insert(entries.len());
                entries.push(entry);
            }
            Slot::Occupied(slot) if number < written_count => {
                let earlier = &mut entries[*slot.get()];
                *earlier = Entry { replaced_line: Some(earlier.key_position.line), ..entry };
            }
            Slot::Occupied(_) => {}
        }
    }
    entries.into()
}
