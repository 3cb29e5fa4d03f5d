//! Text in, a tree of keys and values out. Nothing here knows what a key means.

pub(crate) mod json;
pub(crate) mod markdown;
pub(crate) mod toml;
mod yaml;

use std::{fmt::Display, str::FromStr};

use crate::diagnostic::{Finding, Place};

/// How many keys and values a header may hold, aliases expanded.
const MAX_NODES: usize = 4096;
const MAX_DEPTH: usize = 16;
/// Lists of tools are compared pair by pair.
const MAX_LIST_WORDS: usize = 1024;

/// A value and where it stands.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) at: Place,
    pub(crate) value: Value,
    /// Whether it is YAML without quotes, so that within a schema `5` is a number.
    pub(crate) is_bare: bool,
}

/// Every scalar is text: the key decides whether `5` is a number, so `name: 007` and `steps: "5"` both keep their sense.
#[derive(Clone, Debug)]
pub(crate) enum Value {
    /// Empty for a value that was left out.
    Text(String),
    List(Vec<Node>),
    /// In the order written, repeated keys included.
    Map(Vec<Field>),
    /// Lines that could not be parsed, and why. It is an error only for a key that is read.
    Broken(String),
}

/// A key and its value.
#[derive(Clone, Debug)]
pub(crate) struct Field {
    pub(crate) key: String,
    pub(crate) at: Place,
    pub(crate) node: Node,
}

impl Node {
    const fn new(at: Place, value: Value) -> Self {
        Self { at, value, is_bare: false }
    }

    /// The error for a value that is not `wanted`.
    pub(crate) fn expected(&self, wanted: &str) -> Finding {
        let message = match &self.value {
            Value::Text(text) if text.is_empty() => "the value is missing".to_owned(),
            Value::Text(text) => format!("`{text:.80}` is not {wanted}"),
            Value::List(_) => format!("a list is not {wanted}"),
            Value::Map(_) => format!("a table is not {wanted}"),
            Value::Broken(why) => format!("the value cannot be read: {why}"),
        };
        Finding::new(self.at, message, format!("write {wanted}"))
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.text().is_ok_and(str::is_empty)
    }

    pub(crate) fn text(&self) -> Result<&str, Finding> {
        match &self.value {
            Value::Text(text) => Ok(text.trim()),
            _ => Err(self.expected("text in quotes")),
        }
    }

    pub(crate) fn fields(&self) -> Result<&[Field], Finding> {
        match &self.value {
            Value::Map(fields) => Ok(fields),
            _ if self.is_blank() => Ok(&[]),
            _ => Err(self.expected("a table of `key: value` lines")),
        }
    }

    /// The items of a list. A missing value is an empty one.
    pub(crate) fn items(&self) -> Result<&[Self], Finding> {
        match &self.value {
            Value::List(items) => Ok(items),
            _ if self.is_blank() => Ok(&[]),
            _ => Err(self.expected("a list")),
        }
    }

    /// The value of a key in this table.
    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        self.fields().ok()?.iter().find(|field| same_word(&field.key, key)).map(|field| &field.node)
    }

    pub(crate) fn flag(&self) -> Result<bool, Finding> {
        match self.text().map(str::to_ascii_lowercase).as_deref() {
            Ok("true" | "yes" | "on") => Ok(true),
            Ok("false" | "no" | "off") => Ok(false),
            _ => Err(self.expected("`true` or `false`")),
        }
    }

    pub(crate) fn number<T: FromStr>(&self, wanted: &str) -> Result<T, Finding> {
        self.text().ok().and_then(|text| text.replace('_', "").parse().ok()).ok_or_else(|| self.expected(wanted))
    }

    /// The text, through a parser whose errors say what would do.
    pub(crate) fn parsed<T, E: Display>(&self, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T, Finding> {
        parse(self.text()?).map_err(|error| Finding::new(self.at, error.to_string(), "correct the value"))
    }

    /// The names in a list or in text with commas. Commas inside parentheses do not part names, even where YAML took
    /// them to: `[Agent(a, b)]`.
    pub(crate) fn names(&self) -> Result<Vec<(Place, String)>, Finding> {
        let items = match &self.value {
            Value::List(items) => items.as_slice(),
            _ => std::slice::from_ref(self),
        };
        let mut names = Vec::new();
        let mut name = String::new();
        let mut depth = 0_usize;
        let unbalanced = || Finding::new(self.at, "the parentheses do not pair up", "close each `(` with a `)`");
        for item in items {
            let text = item.text().map_err(|_| item.expected("a list of names, such as `[a, b]`"))?;
            let text = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
            for c in text.chars().chain([',']) {
                match c {
                    '(' => depth += 1,
                    ')' => depth = depth.checked_sub(1).ok_or_else(unbalanced)?,
                    ',' | '\n' if depth == 0 => {
                        names.push((item.at, unquoted(name.trim()).to_owned()));
                        name.clear();
                        continue;
                    }
                    _ => {}
                }
                name.push(c);
            }
        }
        names.retain(|(_, name)| !name.is_empty());
        if depth > 0 {
            return Err(unbalanced());
        }
        if names.iter().flat_map(|(_, name)| name.split_whitespace()).count() > MAX_LIST_WORDS {
            let message = format!("the list has over {MAX_LIST_WORDS} words");
            return Err(Finding::new(self.at, message, "name whole groups instead"));
        }
        if let Some((at, name)) = names.iter().find(|(_, name)| name.starts_with(['(', '[', '{', '"', '\''])) {
            return Err(Finding::new(*at, format!("`{name:.80}` is not a name"), "close each bracket and quote"));
        }
        Ok(names)
    }
}

/// Finds the line and column of an offset in a text.
struct Lines<'a> {
    text: &'a str,
    starts: Vec<usize>,
}

impl<'a> Lines<'a> {
    fn of(text: &'a str) -> Self {
        Self { text, starts: [0].into_iter().chain(text.match_indices('\n').map(|(end, _)| end + 1)).collect() }
    }

    fn place(&self, offset: usize) -> Place {
        /// Counting further on a very long line, for each of its values, would take quadratic time.
        const MAX_COLUMN: usize = 4096;
        let line = self.starts.partition_point(|&start| start <= offset);
        let before = self.text.get(self.starts[line - 1]..offset).unwrap_or_default();
        Place { line, column: before.chars().take(MAX_COLUMN).count() + 1 }
    }
}

/// Whether two keys or keywords are the same but for letter case and punctuation: `max_turns` and `maxTurns`.
pub(crate) fn same_word(a: &str, b: &str) -> bool {
    letters(a).eq(letters(b))
}

/// The letters and digits of a word, in lower case.
pub(crate) fn letters(word: &str) -> impl Iterator<Item = char> {
    word.chars().filter(|c| c.is_alphanumeric()).map(|c| c.to_ascii_lowercase())
}

fn unquoted(text: &str) -> &str {
    ['"', '\''].iter().find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

fn too_large(at: Place) -> Finding {
    let message =
        format!("the header has over {MAX_NODES} values or {MAX_DEPTH} levels, or its aliases repeat too much");
    Finding::new(at, message, "keep to the keys that an agent needs")
}
