//! The chat's line editor, which can step aside and come back with the line as it was.

use std::{
    borrow::Cow,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use depute::Paths;
use parking_lot::Mutex;
use reedline::{FileBackedHistory, Highlighter, Prompt, PromptEditMode, PromptHistorySearch, Reedline, StyledText};
use tokio::time::sleep;
use unicode_width::UnicodeWidthStr;

use super::typed::Typed;
use crate::{
    output::tell,
    screen::{self, TerminalLock},
    signals::Signals,
    style::has_color,
};

pub(super) const PROMPT: &str = "> ";
const HISTORY_FILE: &str = "chat-history";
const HISTORY_LINES: usize = 1000;
/// The prompt steps aside only in a pause this long, so that the end of a sentence cannot answer a question.
const PAUSE: Duration = Duration::from_millis(800);

pub(super) struct Editor {
    reedline: Arc<Mutex<Reedline>>,
    /// Set to make a `read_line` that is under way return, with the line kept for the next.
    must_return: Arc<AtomicBool>,
    /// Set at each key while the line is not empty.
    is_typing: Arc<AtomicBool>,
}

impl Editor {
    pub(super) fn new(paths: &Paths) -> Self {
        let must_return = Arc::<AtomicBool>::default();
        let is_typing = Arc::<AtomicBool>::default();
        let history = history(paths).unwrap_or_else(|error| {
            tell(format_args!("warning: this chat's lines will not be remembered: {error}"));
            FileBackedHistory::default()
        });
        let reedline = Reedline::create()
            .with_history(Box::new(history))
            .with_highlighter(Box::new(TypingDetector(is_typing.clone())))
            .with_ansi_colors(has_color(&io::stderr()))
            .with_break_signal(must_return.clone())
            .use_bracketed_paste(true);
        Self { reedline: Arc::new(reedline.into()), must_return, is_typing }
    }

    /// What was typed, or `None` if something else wants the terminal. The future must not be dropped: the terminal
    /// would stay raw.
    pub(super) async fn read(&self, terminal: &TerminalLock, signals: &mut Signals) -> io::Result<Option<Typed>> {
        self.must_return.store(false, Relaxed);
        let reedline = self.reedline.clone();
        let mut reading = tokio::task::spawn_blocking(move || {
            let mut reedline = reedline.lock();
            let ending = reedline.read_line(&ChatPrompt);
            let _ = reedline.sync_history();
            ending
        });
        let wanted = async {
            terminal.wanted().await;
            while self.is_typing.swap(false, Relaxed) {
                sleep(PAUSE).await;
            }
        };
        let signal = tokio::select! {
            ending = &mut reading => return Ok(self.interpret(ending??, terminal)),
            signal = signals.next() => Some(Typed::Signal(signal)),
            () = wanted => None,
        };
        self.must_return.store(true, Relaxed);
        let typed = self.interpret(reading.await??, terminal);
        Ok(signal.or(typed))
    }

    /// What the end of a `read_line` means. If the editor was told to step aside, this erases its rows.
    fn interpret(&self, ending: reedline::Signal, terminal: &TerminalLock) -> Option<Typed> {
        match ending {
            reedline::Signal::Success(line) => Some(Typed::Line(line)),
            reedline::Signal::CtrlD => Some(Typed::End),
            reedline::Signal::ExternalBreak(line) => {
                let before_cursor = line.get(..self.reedline.lock().current_insertion_point()).unwrap_or_default();
                let rows = |line: &str| 1 + (PROMPT.len() + line.width()) / screen::size().columns;
                terminal.erase_rows(before_cursor.split('\n').map(rows).sum());
                None
            }
            _ => None,
        }
    }
}

fn history(paths: &Paths) -> Result<FileBackedHistory, Box<dyn std::error::Error>> {
    Ok(FileBackedHistory::with_file(HISTORY_LINES, paths.create_home()?.join(HISTORY_FILE))?)
}

/// Highlights nothing. It is called after every key, which is how typing is noticed.
struct TypingDetector(Arc<AtomicBool>);

impl Highlighter for TypingDetector {
    fn highlight(&self, line: &str, _cursor: usize) -> StyledText {
        self.0.store(!line.is_empty(), Relaxed);
        StyledText { buffer: vec![(Default::default(), line.to_owned())] }
    }
}

struct ChatPrompt;

impl Prompt for ChatPrompt {
    fn render_prompt_left(&self) -> Cow<'_, str> {
        "".into()
    }

    fn render_prompt_right(&self) -> Cow<'_, str> {
        "".into()
    }

    fn render_prompt_indicator(&self, _mode: PromptEditMode) -> Cow<'_, str> {
        PROMPT.into()
    }

    fn render_prompt_multiline_indicator(&self) -> Cow<'_, str> {
        "· ".into()
    }

    fn render_prompt_history_search_indicator(&self, search: PromptHistorySearch) -> Cow<'_, str> {
        format!("(search: {}) ", search.term).into()
    }
}
