//! TOML to the same tree as YAML.

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{Field, Lines, MAX_DEPTH, MAX_NODES, Node, Value, too_large};
use crate::diagnostic::Finding;

pub(crate) fn parse(text: &str) -> Result<Vec<Field>, Finding> {
    let mut reader = Reader { lines: Lines::of(text), nodes: 0 };
    let table = DeTable::parse(text).map_err(|error| {
        let at = error.span().map(|span| reader.lines.place(span.start));
        Finding::new(at, format!("the file is not TOML: {}", error.message()), "correct the syntax")
    })?;
    reader.fields(table.into_inner(), 1)
}

struct Reader<'a> {
    lines: Lines<'a>,
    nodes: usize,
}

impl Reader<'_> {
    fn fields(&mut self, table: DeTable<'_>, depth: usize) -> Result<Vec<Field>, Finding> {
        let field = |(key, value): (Spanned<std::borrow::Cow<'_, str>>, _)| {
            let at = self.lines.place(key.span().start);
            Ok(Field { key: key.into_inner().into_owned(), at, node: self.node(value, depth)? })
        };
        table.into_iter().map(field).collect()
    }

    fn node(&mut self, value: Spanned<DeValue<'_>>, depth: usize) -> Result<Node, Finding> {
        let span = value.span();
        let at = self.lines.place(span.start);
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
            _ => Value::Text(self.lines.text.get(span).unwrap_or_default().to_owned()),
        };
        Ok(Node::new(at, value))
    }
}
