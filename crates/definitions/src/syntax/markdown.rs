//! A Markdown file's header and body. A header that is not YAML is read one key at a time, so that a careless
//! description costs no other key.

use std::ops::Range;

use super::{
    Field, Node, Value, unquoted,
    yaml::{self, Failure, Spent},
};
use crate::diagnostic::{Finding, Place};

const MAX_HEADER_BYTES: usize = 128 << 10;
/// How far into the body to look for keys that were meant for the header.
const CUT_OFF_LINES: usize = 100;

/// A file cut at its `---` lines.
pub(crate) struct Parts<'a> {
    pub(crate) header: &'a str,
    pub(crate) header_line: usize,
    pub(crate) body: &'a str,
    pub(crate) body_line: usize,
}

fn is_fence(line: &str) -> bool {
    let line = line.trim_end();
    line.len() >= 3 && line.bytes().all(|byte| byte == b'-')
}

/// One line of a file, with its line end.
struct Line<'a> {
    number: usize,
    text: &'a str,
    /// Where it lies in the file, in bytes.
    span: Range<usize>,
}

fn lines_of(file: &str) -> impl Iterator<Item = Line<'_>> {
    let mut end = 0;
    (1..).zip(file.split_inclusive('\n')).map(move |(number, text)| {
        let start = end;
        end += text.len();
        Line { number, text, span: start..end }
    })
}

/// Cuts a file, or gives `None` if it does not start with a header.
pub(crate) fn split(text: &str) -> Result<Option<Parts<'_>>, Finding> {
    let mut lines = lines_of(text);
    // Files pasted from a chat start with a code fence, and generated ones with a comment.
    let is_wrapping = |line: &str| line.is_empty() || line.starts_with("```") || line.starts_with("<!--");
    let first = lines.find(|line| !is_wrapping(line.text.trim()));
    let Some(opening) = first.filter(|line| is_fence(line.text.trim_start())) else { return Ok(None) };
    let refuse = |message| Finding::new(Place::line(opening.number), message, "end the header with a `---` line");
    let closing = lines.find(|line| is_fence(line.text)).ok_or_else(|| refuse("the header is never closed"))?;
    let header = &text[opening.span.end..closing.span.start];
    if header.len() > MAX_HEADER_BYTES {
        return Err(refuse("the header is larger than 128 KiB"));
    }
    let body = &text[closing.span.end..];
    Ok(Some(Parts { header, header_line: opening.number + 1, body, body_line: closing.number + 1 }))
}

impl Parts<'_> {
    /// The lines near the start of the body that a misplaced `---` could have cut off from the header: those outside
    /// code blocks that have a `---` after them, or no header before.
    pub(crate) fn lines_cut_off(&self) -> Vec<(usize, &str)> {
        let mut in_code = false;
        let outside_code = |(_, line): &(usize, &str)| {
            in_code ^= line.trim_start().starts_with("```");
            !in_code
        };
        let mut lines: Vec<_> =
            (self.body_line..).zip(self.body.lines()).take(CUT_OFF_LINES).filter(outside_code).collect();
        if !self.header.is_empty() {
            lines.truncate(lines.iter().rposition(|(_, line)| is_fence(line.trim_start())).unwrap_or(0));
        }
        lines
    }

    /// The error for a file that has an agent's keys but no header, and so is more than notes.
    pub(crate) fn unopened_header(&self) -> Option<Finding> {
        let (line, _) = self.lines_cut_off().into_iter().find(|(_, line)| line.starts_with("description:"))?;
        Some(Finding::new(Place::line(line), "this key is outside any header", "start the file with a `---` line"))
    }

    /// The header's keys, and a remark if it is not YAML. `matters` picks the words that are never taken for the
    /// prose of a description that runs on.
    pub(crate) fn fields(&self, matters: impl Fn(&str) -> bool) -> Result<(Vec<Field>, Option<Finding>), Finding> {
        // The parser takes a NUL for the end of the text.
        if let Some(index) = self.header.lines().position(|line| line.contains('\0')) {
            return Err(Finding::new(Place::line(self.header_line + index), "the header holds a NUL", "remove it"));
        }
        let (at, why) = match yaml::parse(self.header, self.header_line, &mut Spent::default()) {
            Ok(fields) => return Ok((fields, None)),
            Err(Failure::Limit(finding)) => return Err(finding),
            Err(Failure::Syntax(at, why)) => (at, why),
        };
        let not_yaml = |outcome| {
            let message = format!("the header is not YAML ({why}){outcome}");
            Finding::new(at, message, "write `key: value` lines, with quotes round a value that has `: ` or `*`")
        };
        let mut fields = Vec::new();
        let mut spent = Spent::default();
        for entry in self.entries(matters).ok_or_else(|| not_yaml(""))? {
            fields.push(entry.field(&mut spent)?);
        }
        Ok((fields, Some(not_yaml(", so it was read one key at a time"))))
    }

    /// The header cut before each key, or `None` if it does not start with one.
    fn entries(&self, matters: impl Fn(&str) -> bool) -> Option<Vec<Entry<'_>>> {
        let mut entries = Vec::<Entry<'_>>::new();
        for (number, line) in (self.header_line..).zip(self.header.lines()) {
            let in_prose = entries.last().is_some_and(Entry::is_prose);
            let is_key = |key: &str| {
                let is_word = key.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
                // A description often quotes a dialogue, with lines such as `User: fix it`.
                let is_speech = key.starts_with(char::is_uppercase) || ["user", "assistant"].contains(&key);
                (is_word && !(in_prose && is_speech)) || matters(key)
            };
            let keyed = line.split_once(':').filter(|_| !line.starts_with([' ', '\t', '#', ':']));
            match keyed.map(|(key, rest)| (unquoted(key.trim_end()), rest)).filter(|(key, _)| is_key(key)) {
                Some((key, rest)) => entries.push(Entry { key, number, head: line, rest, more: Vec::new() }),
                None if entries.is_empty() && is_blank_or_comment(line) => {}
                None => entries.last_mut()?.more.push(line),
            }
        }
        Some(entries)
    }
}

fn is_blank_or_comment(line: &str) -> bool {
    matches!(line.trim_start().chars().next(), None | Some('#'))
}

/// One key's lines.
struct Entry<'a> {
    key: &'a str,
    number: usize,
    /// The first line, and the part of it after the colon.
    head: &'a str,
    rest: &'a str,
    more: Vec<&'a str>,
}

impl Entry<'_> {
    fn is_prose(&self) -> bool {
        self.key.eq_ignore_ascii_case("description")
    }

    /// Parses the entry as YAML by itself. Failing that, it is prose, or one line of text, or broken.
    fn field(&self, spent: &mut Spent) -> Result<Field, Finding> {
        let rest = self.rest.trim();
        let column = self.head.chars().count() - self.rest.trim_start().chars().count() + 1;
        let at = Place { line: self.number, column };
        // A stand-in key of the same width keeps the columns true, whatever the real one holds.
        let mut text = format!("{:k<width$}: {rest}\n", "k", width = column.saturating_sub(3));
        text.extend(self.more.iter().map(|line| if self.is_prose() { format!("{line}\n") } else { mended(line) }));
        let node = match yaml::parse(&text, self.number, spent).map(<[Field; 1]>::try_from) {
            Ok(Ok([field])) => field.node,
            Err(Failure::Limit(finding)) => return Err(finding),
            _ if self.is_prose() => Node::new(at, Value::Text(self.prose())),
            _ if self.more.iter().all(|line| is_blank_or_comment(line)) => Node::new(at, Value::Text(rest.to_owned())),
            Err(Failure::Syntax(_, why)) => Node::new(at, Value::Broken(why)),
            Ok(Err(_)) => Node::new(at, Value::Broken("a line under it is not indented".into())),
        };
        Ok(Field { key: self.key.to_owned(), at: Place::line(self.number), node })
    }

    fn prose(&self) -> String {
        let first = Some(self.rest.trim()).filter(|first| !["|", "|-", ">", ">-"].contains(first));
        let lines: Vec<_> = first.into_iter().chain(self.more.iter().map(|line| line.trim())).collect();
        unquoted(lines.join("\n").trim()).to_owned()
    }
}

/// An indented line as YAML wants it: spaces for tabs, and quotes round a bare `*`.
fn mended(line: &str) -> String {
    let content = line.trim_start_matches([' ', '\t']);
    let indent = line[..line.len() - content.len()].replace('\t', "  ");
    match content.strip_prefix("*:") {
        Some(rest) => format!("{indent}'*':{rest}\n"),
        None if content.trim_end() == "- *" => format!("{indent}- '*'\n"),
        None => format!("{indent}{content}\n"),
    }
}
