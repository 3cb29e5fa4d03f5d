//! The colours that every view shares, and whether to use them.

use std::io::IsTerminal;

use anstyle::{AnsiColor, Style};

use crate::screen;

pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default();
pub(crate) const BUSY: Style = AnsiColor::Cyan.on_default();
pub(crate) const WARNING: Style = AnsiColor::Yellow.on_default();

/// Styles text, or leaves it plain where colours are unwanted.
#[derive(Clone, Copy)]
pub(crate) enum Paint {
    Colored,
    Plain,
}

impl Paint {
    pub(crate) fn for_stream(stream: &impl IsTerminal) -> Self {
        if has_color(stream) { Self::Colored } else { Self::Plain }
    }

    pub(crate) fn with(self, style: Style, text: &str) -> String {
        match self {
            Self::Colored => format!("{style}{text}{style:#}"),
            Self::Plain => text.to_owned(),
        }
    }
}

/// Whether to use colours on `stream`.
pub(crate) fn has_color(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && !screen::is_dumb() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
