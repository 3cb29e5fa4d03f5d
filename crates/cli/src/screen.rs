//! Shares the terminal between messages, streamed text, the live tree and whoever is reading the keyboard.
//!
//! 1. The [`Footer`] is drawn below the cursor, which stays on its first row. So erasing to the end of the screen
//!    removes it, even after a resize has rewrapped it.
//! 2. While someone holds the [`TerminalLock`], no footer is drawn, and all other output waits.

use std::{
    io::{self, IsTerminal},
    mem,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::stdio::Stream;

const ERASE_BELOW: &str = "\r\x1b[J";

static SCREEN: Mutex<Screen> =
    Mutex::new(Screen { is_footer_claimed: false, is_footer_drawn: false, is_mid_line: false, waiting: None });
static TERMINAL: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
static TERMINAL_WANTED: Notify = Notify::const_new();

struct Screen {
    is_footer_claimed: bool,
    is_footer_drawn: bool,
    /// Whether streamed text has left the cursor within a line.
    is_mid_line: bool,
    /// The output that waits, while the terminal is locked.
    waiting: Option<Vec<(Stream, String)>>,
}

impl Screen {
    fn write(&mut self, stream: Stream, text: &str) {
        self.erase_footer();
        match stream {
            Stream::Out => self.is_mid_line = !text.ends_with('\n') && io::stdout().is_terminal(),
            Stream::Err => self.end_line(),
        }
        stream.send(text);
    }

    fn hold_output(&mut self) {
        self.erase_footer();
        self.end_line();
        self.waiting = Some(Vec::new());
    }

    fn erase_footer(&mut self) {
        if mem::take(&mut self.is_footer_drawn) {
            show(ERASE_BELOW);
        }
    }

    fn end_line(&mut self) {
        if mem::take(&mut self.is_mid_line) {
            Stream::Out.send("\n");
        }
    }
}

fn show(text: &str) {
    Stream::Err.send(text);
}

/// What moves the cursor from the last of this many rows to the first.
fn to_first_of(rows: usize) -> String {
    if rows > 1 { format!("\x1b[{}A", rows - 1) } else { String::new() }
}

/// Writes text that is harmless already, now or as soon as the terminal is unlocked.
pub(crate) fn write(stream: Stream, text: &str) {
    let screen = &mut *SCREEN.lock();
    match &mut screen.waiting {
        _ if text.is_empty() => {}
        Some(waiting) => {
            waiting.push((stream, text.to_owned()));
            TERMINAL_WANTED.notify_one();
        }
        None => screen.write(stream, text),
    }
}

/// Leaves the terminal tidy, for an exit that runs no destructors.
pub(crate) fn tidy() {
    SCREEN.lock().erase_footer();
}

/// Whether stderr is a terminal that can move its cursor.
pub(crate) fn can_redraw() -> bool {
    io::stderr().is_terminal() && !is_dumb()
}

pub(crate) fn is_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|term| term == "dumb")
}

/// The size of the terminal on stderr, or a usual one.
pub(crate) fn size() -> Size {
    let (columns, rows) =
        terminal_size::terminal_size_of(io::stderr()).map_or((80, 24), |(width, height)| (width.0, height.0));
    Size { columns: columns.into(), rows: rows.into() }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Size {
    pub(crate) columns: usize,
    pub(crate) rows: usize,
}

/// The rows below all other output, which are redrawn in place. Dropping it erases them.
pub(crate) struct Footer(());

impl Footer {
    /// The one footer, if the terminal can show it and nobody else has it.
    pub(crate) fn claim() -> Option<Self> {
        if !can_redraw() {
            return None;
        }
        let was_claimed = mem::replace(&mut SCREEN.lock().is_footer_claimed, true);
        if was_claimed { None } else { Some(Self(())) }
    }

    /// Shows `rows`, which must fit the screen.
    pub(crate) fn draw(&self, rows: &[String]) {
        let screen = &mut *SCREEN.lock();
        // A terminal that is behind would only be shown stale frames.
        if screen.waiting.is_none() && !screen.is_mid_line && Stream::Err.backlog() == 0 {
            show(&format!("\r{}\x1b[J{}\r", rows.join("\x1b[K\n"), to_first_of(rows.len())));
            screen.is_footer_drawn = true;
        }
    }
}

impl Drop for Footer {
    fn drop(&mut self) {
        let screen = &mut *SCREEN.lock();
        screen.erase_footer();
        screen.is_footer_claimed = false;
    }
}

/// The sole use of the screen and the keyboard. Dropping it lets through the output that waited.
pub(crate) struct TerminalLock {
    _turn: tokio::sync::MutexGuard<'static, ()>,
}

impl TerminalLock {
    /// Waits for its turn. Dropping the future gives up the place in the queue.
    pub(crate) async fn acquire() -> Self {
        let turn = match TERMINAL.try_lock() {
            Ok(turn) => turn,
            Err(_) => {
                TERMINAL_WANTED.notify_one();
                TERMINAL.lock().await
            }
        };
        SCREEN.lock().hold_output();
        // Made before the wait, so that dropping the future lets the output through again.
        let lock = Self { _turn: turn };
        // The line editor writes to the terminal by itself, and must come after all that is queued.
        Stream::Err.flush().await;
        lock
    }

    /// Shows text that is harmless already.
    pub(crate) fn show(&self, text: &str) {
        show(text);
    }

    /// Erases this many rows, of which the cursor's is the last, and all below them.
    pub(crate) fn erase_rows(&self, rows: usize) {
        show(&(to_first_of(rows) + ERASE_BELOW));
    }

    /// Resolves when output or another reader may be waiting, so that an idle prompt can make way.
    pub(crate) async fn wanted(&self) {
        TERMINAL_WANTED.notified().await;
    }
}

impl Drop for TerminalLock {
    fn drop(&mut self) {
        let screen = &mut *SCREEN.lock();
        for (stream, text) in screen.waiting.take().into_iter().flatten() {
            screen.write(stream, &text);
        }
    }
}
