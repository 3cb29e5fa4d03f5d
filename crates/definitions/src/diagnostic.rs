//! What is wrong with a file, where, and how to mend it.

use std::{fmt, path::PathBuf};

#[cfg(feature = "files")]
use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

/// Longer excerpts are cut: a description can fill a screen with one line.
const EXCERPT_CHARS: usize = 120;
const MESSAGE_CHARS: usize = 600;

/// How much a [`Diagnostic`] matters. Ordered mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Something in the file has no effect here.
    Note,
    /// The agent is narrower than its file asks, or is shadowed, or its file is empty.
    Warning,
    /// The file did not load.
    Error,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Note => "note",
            Self::Warning => "warning",
            Self::Error => "error",
        })
    }
}

/// One finding about one file. It displays as one line; neither that nor [`render`](Self::render) lets a control
/// character from the file through.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Diagnostic {
    /// How much it matters.
    pub severity: Severity,
    /// The file or folder.
    pub path: PathBuf,
    /// The agent's name, also where its file did not load.
    pub agent: Option<String>,
    /// The place, unless the finding is about the whole file.
    pub location: Option<Location>,
    /// What is wrong, and what came of it.
    pub message: String,
    /// What to do about it.
    pub fix: String,
}

/// A place in a file.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Location {
    /// From 1.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
    /// The start of that line.
    pub excerpt: String,
}

impl Diagnostic {
    /// Several lines in the manner of a compiler: message, place, excerpt and fix, in ANSI colours if `color`.
    #[cfg(feature = "files")]
    pub fn render(&self, color: bool) -> String {
        let level = match self.severity {
            Severity::Note => Level::NOTE,
            Severity::Warning => Level::WARNING,
            Severity::Error => Level::ERROR,
        };
        let path = self.shown_path();
        let group = Group::with_title(level.primary_title(&self.message));
        let group = match &self.location {
            Some(Location { line, column, excerpt }) => {
                let start = excerpt.char_indices().nth(column.saturating_sub(1)).map_or(0, |(start, _)| start);
                let mark = AnnotationKind::Primary.span(start..excerpt.len());
                group.element(Snippet::source(excerpt).line_start(*line).path(&path).annotation(mark))
            }
            None => group.element(Origin::path(&path)),
        };
        let renderer = if color { Renderer::styled() } else { Renderer::plain() };
        renderer.render(&[group.element(Level::HELP.message(&self.fix))])
    }

    fn shown_path(&self) -> String {
        harmless(&self.path.to_string_lossy(), usize::MAX)
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown_path())?;
        if let Some(Location { line, column, .. }) = &self.location {
            write!(f, ":{line}:{column}")?;
        }
        write!(f, ": {}: {}; {}", self.severity, self.message, self.fix)
    }
}

/// A line and a column, both from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub(crate) line: usize,
    pub(crate) column: usize,
}

impl Place {
    pub(crate) const fn line(line: usize) -> Self {
        Self { line, column: 1 }
    }
}

/// A finding that does not yet know its file.
#[derive(Clone, Debug)]
pub(crate) struct Finding {
    pub(crate) at: Option<Place>,
    message: String,
    fix: String,
}

impl Finding {
    pub(crate) fn new(at: impl Into<Option<Place>>, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { at: at.into(), message: message.into(), fix: fix.into() }
    }

    /// Adds what came of it.
    pub(crate) fn so(self, outcome: &str) -> Self {
        Self { message: format!("{}, so {outcome}", self.message), ..self }
    }

    /// Ties it to its file, whose `lines` give the excerpt.
    pub(crate) fn about(self, severity: Severity, path: PathBuf, agent: Option<&str>, lines: &[&str]) -> Diagnostic {
        let location = self.at.and_then(|Place { line, column }| {
            let text = lines.get(line.checked_sub(1)?)?;
            Some(Location { line, column, excerpt: harmless(text, EXCERPT_CHARS) })
        });
        let [message, fix] = [self.message, self.fix].map(|text| harmless(&text, MESSAGE_CHARS));
        Diagnostic { severity, path, agent: agent.map(|name| harmless(name, MESSAGE_CHARS)), location, message, fix }
    }
}

/// Whether a terminal would act on this character, or reorder text around it.
pub(crate) fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// At most `limit` characters, each printable. One stands for one, so that columns stay true.
fn harmless(text: &str, limit: usize) -> String {
    let mut chars = text.chars().map(|c| match c {
        '\t' | '\n' => ' ',
        c if is_unprintable(c) => char::REPLACEMENT_CHARACTER,
        c => c,
    });
    let mut shown: String = chars.by_ref().take(limit).collect();
    if chars.next().is_some() {
        shown.push('…');
    }
    shown
}
