//! Writing to stdout and stderr. Whatever reaches a terminal is text, never a control sequence.

use std::{
    borrow::Cow,
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use serde::Serialize;

/// `text` with a visible mark in place of each character that a terminal would act on, but for newline and tab.
pub(crate) fn harmless(text: &str) -> Cow<'_, str> {
    let is_active = |c: char| {
        (c.is_control() && !matches!(c, '\n' | '\t')) || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if text.contains(is_active) {
        text.replace("\r\n", "\n").replace(is_active, "\u{fffd}").into()
    } else {
        text.into()
    }
}

/// `text` as one harmless line of at most `limit` characters.
pub(crate) fn one_line(text: &str, limit: usize) -> String {
    let mut chars = text.split_whitespace().flat_map(|word| [' '].into_iter().chain(word.chars())).skip(1);
    let mut line: String = chars.by_ref().take(limit).collect();
    if chars.next().is_some() {
        line.pop();
        line.push('…');
    }
    harmless(&line).into_owned()
}

/// Prints a result, ending in a newline. A pipe or a file gets it byte for byte.
pub(crate) fn print(text: &str) -> io::Result<()> {
    write_out(&if io::stdout().is_terminal() { harmless(text) } else { text.into() })
}

pub(crate) fn json(value: &impl Serialize) -> io::Result<()> {
    print(&serde_json::to_string(value)?)
}

/// Prints text that is harmless already, and may have colours. A reader that has gone away is no error.
pub(crate) fn write_out(text: &str) -> io::Result<()> {
    let end = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    let mut stdout = io::stdout().lock();
    match write!(stdout, "{text}{end}").and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Tells the user something on stderr, in one write.
pub(crate) fn tell(message: impl Display) {
    let _ = io::stderr().write_all(harmless(&format!("{message}\n")).as_bytes());
}

/// The width of the terminal, or a usual one.
pub(crate) fn columns() -> usize {
    terminal_size::terminal_size().map_or(120, |(width, _)| width.0.into())
}

/// Whether to use colours on `stream`.
pub(crate) fn has_color(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_sequences_become_marks_and_layout_stays() {
        assert_eq!(harmless("a\x1b[2J\tb\r\n\u{9b}\u{202e}\r"), "a\u{fffd}[2J\tb\n\u{fffd}\u{fffd}\u{fffd}");
        assert_eq!(one_line("one\n  two\x07 three", 10), "one two\u{fffd} …");
    }
}
