//! TOML to the same tree as YAML.

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{Field, MAX_DEPTH, MAX_NODES, Node, Value, too_large};
use crate::diagnostic::{Finding, Place};

pub(crate) fn parse(text: &str) -> Result<Vec<Field>, Finding> {
    let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(end, _)| end + 1)).collect();
    let mut reader = Reader { text, line_starts, nodes: 0 };
    let table = DeTable::parse(text).map_err(|error| {
        let at = error.span().map(|span| reader.place(span.start));
        Finding::new(at, format!("the file is not TOML: {}", error.message()), "correct the syntax")
    })?;
    reader.fields(table.into_inner(), 1)
}

struct Reader<'a> {
    text: &'a str,
    line_starts: Vec<usize>,
    nodes: usize,
}

impl Reader<'_> {
    fn place(&self, offset: usize) -> Place {
        let line = self.line_starts.partition_point(|&start| start <= offset);
        let before = self.text.get(self.line_starts[line - 1]..offset).unwrap_or_default();
        Place { line, column: before.chars().count() + 1 }
    }

    fn fields(&mut self, table: DeTable<'_>, depth: usize) -> Result<Vec<Field>, Finding> {
        let field = |(key, value): (Spanned<std::borrow::Cow<'_, str>>, _)| {
            let at = self.place(key.span().start);
            Ok(Field { key: key.into_inner().into_owned(), at, node: self.node(value, depth)? })
        };
        table.into_iter().map(field).collect()
    }

    fn node(&mut self, value: Spanned<DeValue<'_>>, depth: usize) -> Result<Node, Finding> {
        let (at, span) = (self.place(value.span().start), value.span());
        self.nodes += 1;
        if self.nodes > MAX_NODES || depth > MAX_DEPTH {
            return Err(too_large(at));
        }
        let value = match value.into_inner() {
            DeValue::String(text) => Value::Text(text.into_owned()),
            DeValue::Table(table) => Value::Map(self.fields(table, depth + 1)?),
            DeValue::Array(items) => {
                Value::List(items.into_iter().map(|item| self.node(item, depth + 1)).collect::<Result<_, _>>()?)
            }
            _ => Value::Text(self.text.get(span).unwrap_or_default().to_owned()),
        };
        Ok(Node { at, value })
    }
}
