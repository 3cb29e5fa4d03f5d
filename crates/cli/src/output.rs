//! Writing to stdout and stderr. Whatever reaches a terminal is text, never a control sequence.

use std::{
    borrow::Cow,
    fmt::Display,
    io::{self, IsTerminal},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use depute::Notice;
use serde::Serialize;
use serde_json::json;

use crate::{screen, stdio::Stream};

static WRITES_EVENTS: AtomicBool = AtomicBool::new(false);

/// Whether a terminal would act on `c`: a control character, or one that changes the direction of the text.
fn acts_on_terminal(c: char) -> bool {
    (c.is_control() && !matches!(c, '\n' | '\t')) || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with a visible mark in place of each character that a terminal would act on, but for newline and tab.
pub(crate) fn harmless(text: &str) -> Cow<'_, str> {
    if text.contains(acts_on_terminal) {
        text.replace("\r\n", "\n").replace(acts_on_terminal, "\u{fffd}").into()
    } else {
        text.into()
    }
}

/// `text` as one harmless line of at most `limit` characters.
pub(crate) fn one_line(text: &str, limit: usize) -> String {
    let line = depute::text::one_line(text, limit);
    if line.contains(acts_on_terminal) { harmless(&line).into_owned() } else { line }
}

/// Prints a result, ending in a newline. A pipe or a file gets it byte for byte.
pub(crate) fn print(text: &str) {
    write_out(&if io::stdout().is_terminal() { harmless(text) } else { text.into() });
}

pub(crate) fn json(value: &impl Serialize) -> io::Result<()> {
    print(&serde_json::to_string(value)?);
    Ok(())
}

/// Prints text that is harmless already, and may have colours. An error in writing it is told at the exit.
pub(crate) fn write_out(text: &str) {
    let end = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    screen::write(Stream::Out, &[text, end].concat());
}

/// Prints a piece of an answer on the terminal.
pub(crate) fn stream(text: &str) {
    screen::write(Stream::Out, &harmless(text));
}

/// Tells the user something on stderr, in one write.
pub(crate) fn tell(message: impl Display) {
    let line = if writes_events() {
        event_line(&json!({"event": "message", "text": message.to_string()}))
    } else {
        harmless(&format!("{message}\n")).into_owned()
    };
    screen::write(Stream::Err, &line);
}

pub(crate) fn warn_of(notices: &[Notice]) {
    for notice in notices {
        tell(format_args!("warning: {notice}"));
    }
}

/// Sets whether stderr is for JSON lines alone.
pub(crate) fn set_events(is_on: bool) {
    WRITES_EVENTS.store(is_on, Relaxed);
}

pub(crate) fn writes_events() -> bool {
    WRITES_EVENTS.load(Relaxed)
}

/// `value` as a line of JSON that loses nothing, and is harmless on a terminal too.
pub(crate) fn event_line(value: &impl Serialize) -> String {
    let json = serde_json::to_string(value).unwrap_or_default();
    let mut line = String::with_capacity(json.len() + 1);
    for c in json.chars() {
        if acts_on_terminal(c) {
            line += &format!("\\u{:04x}", u32::from(c));
        } else {
            line.push(c);
        }
    }
    line.push('\n');
    line
}

/// The width of the terminal, or a usual one.
pub(crate) fn columns() -> usize {
    terminal_size::terminal_size().map_or(120, |(width, _)| width.0.into())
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
