//! Where a chat's lines come from.

use std::io::{self, IsTerminal};

use depute::Paths;

use super::{
    editor::{Editor, PROMPT},
    typed::Typed,
};
use crate::{
    keyboard,
    screen::{self, TerminalLock},
    signals::Signals,
};

pub(super) enum Input {
    Editor(Box<Editor>),
    /// A terminal that the editor cannot draw on.
    Terminal,
    Pipe,
}

impl Input {
    pub(super) fn open(paths: &Paths) -> Self {
        if !io::stdin().is_terminal() {
            return Self::Pipe;
        }
        // The editor asks for the cursor's place on stdout, and draws on stderr.
        let can_edit = io::stdout().is_terminal() && screen::can_redraw();
        if can_edit { Self::Editor(Editor::new(paths).into()) } else { Self::Terminal }
    }

    /// Waits for a line. On a terminal, the prompt makes way for other output and for questions, and then returns.
    pub(super) async fn next(&mut self, signals: &mut Signals) -> io::Result<Typed> {
        let line =
            |line: Option<String>| line.map_or(Typed::End, |it| Typed::Line(it.trim_start_matches('\u{feff}').into()));
        if let Self::Pipe = self {
            return tokio::select! {
                read = keyboard::piped_line() => read.map(line),
                signal = signals.next() => Ok(Typed::Signal(signal)),
            };
        }
        loop {
            let terminal = tokio::select! {
                terminal = TerminalLock::acquire() => terminal,
                signal = signals.next() => return Ok(Typed::Signal(signal)),
            };
            let typed = if let Self::Editor(editor) = self {
                editor.read(&terminal, signals).await?
            } else {
                terminal.show(PROMPT);
                let typed = tokio::select! {
                    read = keyboard::line() => Some(line(read?)),
                    signal = signals.next() => Some(Typed::Signal(signal)),
                    () = terminal.wanted() => None,
                };
                terminal.show(if matches!(typed, Some(Typed::Line(_))) { "" } else { "\n" });
                typed
            };
            if let Some(typed) = typed {
                return Ok(typed);
            }
        }
    }
}
