//! YAML to a tree, within limits that an alias bomb or deep nesting meets at once.

use std::collections::HashMap;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, StrInput};

use super::{Field, MAX_DEPTH, MAX_NODES, Node, Value, too_large};
use crate::diagnostic::{Finding, Place};

/// How many bytes of text anchors and aliases may copy.
const MAX_COPIED_BYTES: usize = 1 << 20;

pub(super) enum Failure {
    /// It is not YAML, though its meaning may still be plain.
    Syntax(Place, String),
    /// It is past a limit, and no other reading is tried.
    Limit(Finding),
}

/// What the texts of one header have used of its limits.
#[derive(Clone, Copy, Default)]
pub(super) struct Spent {
    nodes: usize,
    bytes: usize,
}

/// Parses a mapping whose text starts on line `first_line` of its file.
pub(super) fn parse(text: &str, first_line: usize, spent: &mut Spent) -> Result<Vec<Field>, Failure> {
    let mut reader = Reader { events: Parser::new_from_str(text), first_line, anchors: HashMap::new(), spent };
    let mut fields = None;
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return Ok(fields.unwrap_or_default()),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (Event::MappingStart(..), _) if fields.is_none() => fields = Some(reader.fields(1)?),
            (_, at) => return Err(Failure::Syntax(at, "expected `key: value`".into())),
        }
    }
}

struct Reader<'a> {
    events: Parser<'a, StrInput<'a>>,
    first_line: usize,
    /// Each anchored node, with what a copy of it costs.
    anchors: HashMap<usize, (Node, Spent)>,
    spent: &'a mut Spent,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Place), Failure> {
        let first_line = self.first_line;
        let place = |mark: &Marker| Place { line: first_line + mark.line().saturating_sub(1), column: mark.col() + 1 };
        match self.events.next() {
            Some(Ok((event, span))) => Ok((event, place(&span.start))),
            Some(Err(error)) if error.info().contains("recursion limit") => {
                Err(Failure::Limit(too_large(place(error.marker()))))
            }
            Some(Err(error)) => Err(Failure::Syntax(place(error.marker()), error.info().to_owned())),
            None => Err(Failure::Syntax(Place::line(first_line), "the text ends early".into())),
        }
    }

    fn spend(&mut self, cost: Spent, depth: usize, at: Place) -> Result<(), Failure> {
        *self.spent = Spent { nodes: self.spent.nodes + cost.nodes, bytes: self.spent.bytes + cost.bytes };
        if self.spent.nodes > MAX_NODES || self.spent.bytes > MAX_COPIED_BYTES || depth > MAX_DEPTH {
            return Err(Failure::Limit(too_large(at)));
        }
        Ok(())
    }

    fn node(&mut self, (event, at): (Event<'a>, Place), depth: usize) -> Result<Node, Failure> {
        let before = *self.spent;
        self.spend(Spent { nodes: 1, bytes: 0 }, depth, at)?;
        let mut is_bare = matches!(event, Event::Scalar(_, ScalarStyle::Plain, ..));
        let (value, anchor) = match event {
            // A tag would swallow the start of `!Write, Bash` unseen.
            Event::Scalar(.., Some(tag)) | Event::SequenceStart(_, Some(tag)) | Event::MappingStart(_, Some(tag))
                if !tag.is_yaml_core_schema() =>
            {
                return Err(Failure::Syntax(at, "a value that starts with `!` needs quotes".into()));
            }
            Event::Scalar(text, style, anchor, _) => {
                self.spend(Spent { nodes: 0, bytes: text.len() }, depth, at)?;
                let null = style == ScalarStyle::Plain && matches!(&*text, "~" | "null" | "Null" | "NULL");
                (Value::Text(if null { String::new() } else { text.into_owned() }), anchor)
            }
            Event::SequenceStart(anchor, _) => (Value::List(self.items(depth + 1)?), anchor),
            Event::MappingStart(anchor, _) => (Value::Map(self.fields(depth + 1)?), anchor),
            Event::Alias(anchor) => {
                let circular = || Failure::Syntax(at, "an alias stands inside its own anchor".into());
                let (node, cost) = self.anchors.get(&anchor).cloned().ok_or_else(circular)?;
                self.spend(cost, depth, at)?;
                is_bare = node.is_bare;
                (node.value, 0)
            }
            _ => return Err(Failure::Syntax(at, "expected a value".into())),
        };
        let node = Node { at, value, is_bare };
        // The parser numbers anchors from 1.
        if anchor != 0 {
            let cost = Spent { nodes: self.spent.nodes - before.nodes, bytes: self.spent.bytes - before.bytes };
            self.anchors.insert(anchor, (node.clone(), cost));
        }
        Ok(node)
    }

    fn items(&mut self, depth: usize) -> Result<Vec<Node>, Failure> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(items),
                event => items.push(self.node(event, depth)?),
            }
        }
    }

    fn fields(&mut self, depth: usize) -> Result<Vec<Field>, Failure> {
        let mut fields = Vec::new();
        loop {
            let Node { at, value, .. } = match self.next()? {
                (Event::MappingEnd, _) => return Ok(fields),
                event => self.node(event, depth)?,
            };
            let key = match value {
                Value::Text(key) if !key.is_empty() => key,
                _ => return Err(Failure::Syntax(at, "expected a key".into())),
            };
            let event = self.next()?;
            let mut node = self.node(event, depth)?;
            match node.value {
                Value::Map(merged) if key == "<<" => fields.extend(merged),
                _ if key == "<<" => return Err(Failure::Syntax(at, "`<<` takes one table".into())),
                _ => {
                    // The parser places a missing value at whatever follows it.
                    if node.is_blank() {
                        node.at = at;
                    }
                    fields.push(Field { key, at, node });
                }
            }
        }
    }
}
