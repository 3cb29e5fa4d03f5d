//! Asks the person at the terminal whether a call may run.

use std::{io, time::Duration};

use anstyle::Style;
use depute::{AgentId, ApprovalRequest, Approver, Decision, async_trait};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use unicode_truncate::UnicodeTruncateStr;

use crate::{
    keyboard,
    outlet::Stream,
    output::{has_color, one_line},
    screen::{self, Floor, Size},
    words::{self, BAD, BOLD, BUSY, DIM, GOOD, Paint, WARY, plural},
};

/// The rows that a question needs beside the call itself.
const FRAME_ROWS: usize = 7;
/// How long after a question is withdrawn no answer counts, since it may have been meant for that one.
const AFTERMATH: Duration = Duration::from_millis(1500);

static WITHDRAWN: Mutex<Option<Instant>> = Mutex::new(None);
static ASKER: Mutex<Option<AgentId>> = Mutex::new(None);

/// The agent whose question is on the screen.
pub(crate) fn asker() -> Option<AgentId> {
    *ASKER.lock()
}

pub(crate) struct TerminalApprover;

#[async_trait]
impl Approver for TerminalApprover {
    async fn approve(&self, request: ApprovalRequest) -> Decision {
        let mut asking = Asking { floor: Floor::take().await, is_answered: false };
        *ASKER.lock() = request.agent;
        let question = Question::new(&request, screen::size(), Paint(has_color(&io::stderr())));
        let decision = question.ask(&asking.floor).await;
        asking.is_answered = true;
        decision
    }
}

/// A question on the screen. If it is dropped unanswered, half an answer is not left for the next reader.
struct Asking {
    floor: Floor,
    is_answered: bool,
}

impl Drop for Asking {
    fn drop(&mut self) {
        *ASKER.lock() = None;
        if !self.is_answered {
            *WITHDRAWN.lock() = Some(Instant::now());
            keyboard::discard_typed();
            self.floor.show("\nThe question is withdrawn, and the call does not run.\n");
        }
    }
}

struct Question {
    /// Who asks, and as much of the call as fits the screen.
    opening: String,
    /// The whole, with the arguments, if the opening has less.
    whole: Option<String>,
    choices: String,
}

impl Question {
    fn new(request: &ApprovalRequest, size: Size, paint: Paint) -> Self {
        let tool = visible(&request.call.name);
        let lineage: Vec<_> = request.lineage.iter().map(|name| one_line(name, 60)).collect();
        let id = request.agent.map(|id| format!(" {id:.8}")).unwrap_or_default();
        let title = paint.with(BOLD, &format!("{}{id} asks to call {tool}", lineage.join(" > ")));

        let arguments = quote(&words::arguments(&request.call), |_| Style::new(), size.columns, paint);
        let preview = request.preview.as_deref().unwrap_or_default();
        let is_diff = request.diff().is_some();
        let preview = quote(preview, |line| if is_diff { diff_style(line) } else { DIM }, size.columns, paint);
        let (first, second) = if is_diff { (preview, arguments) } else { ([arguments, preview].concat(), Vec::new()) };

        let (shown, hidden) = first.split_at(first.len().min(size.rows.saturating_sub(FRAME_ROWS).max(3)));
        let (cut, view) = match hidden.len() {
            0 if is_diff => (String::new(), ", [v] view the arguments"),
            0 => (String::new(), ""),
            rows => (paint.with(WARY, &format!("… {} not shown", plural(rows, "more row"))) + "\n", ", [v] view all"),
        };
        Self {
            opening: format!("\n{title}\n{}{cut}", shown.concat()),
            whole: (!view.is_empty()).then(|| format!("{title}\n{}{}", first.concat(), second.concat())),
            choices: format!(
                "[y] once, [a] any {tool} call by this agent for {} minutes, [n] no{view}\n{} ",
                Decision::USUAL_MINUTES,
                paint.with(BOLD, "Allow?")
            ),
        }
    }

    async fn ask(&self, floor: &Floor) -> Decision {
        floor.show(&self.opening);
        let withdrawn = WITHDRAWN.lock().take();
        if let Some(withdrawn) = withdrawn {
            sleep_until(withdrawn + AFTERMATH).await;
        }
        loop {
            Stream::Err.flush().await;
            // What was typed before the choices appear was not meant as an answer to them.
            keyboard::discard_typed();
            floor.show(&self.choices);
            let Ok(Some(answer)) = keyboard::line().await else {
                floor.show("no\n");
                return Decision::Deny;
            };
            match answer.trim().to_lowercase().as_str() {
                "y" | "yes" => return Decision::Once,
                "a" => return Decision::ForAgent(Duration::from_secs(Decision::USUAL_MINUTES * 60)),
                "n" | "no" => return Decision::Deny,
                "v" => floor.show(self.whole.as_ref().unwrap_or(&self.opening)),
                _ => {}
            }
        }
    }
}

fn diff_style(line: &str) -> Style {
    match line.chars().next() {
        Some('+') => GOOD,
        Some('-') => BAD,
        Some('@') => BUSY,
        _ => Style::new(),
    }
}

/// `text` as rows of the screen, each behind a bar, so that none can pass for Depute's own words.
fn quote(text: &str, style: impl Fn(&str) -> Style, columns: usize, paint: Paint) -> Vec<String> {
    let mut rows = Vec::new();
    for line in text.split_terminator('\n').map(visible) {
        let (mut rest, mut bar) = (line.as_str(), "│");
        loop {
            let row = rest.unicode_truncate(columns.saturating_sub(3).max(8)).0;
            let row = if row.is_empty() { rest } else { row };
            rows.push(format!("{} {}\n", paint.with(DIM, bar), paint.with(style(&line), row)));
            (rest, bar) = (&rest[row.len()..], "┆");
            if rest.is_empty() {
                break;
            }
        }
    }
    rows
}

/// `line` with an escape for each character that would act on the terminal or not be seen.
fn visible(line: &str) -> String {
    // Alone, a combining mark would count as unprintable; after a letter it does not.
    let is_printable = |c: char| matches!(c, ' '..='~') || format!("a{c}").escape_debug().count() == 2;
    line.chars().fold(String::new(), |mut text, c| {
        match c {
            '\t' => text.push_str("⇥   "),
            _ if is_printable(c) => text.push(c),
            _ => text.extend(c.escape_debug()),
        }
        text
    })
}

#[cfg(test)]
mod tests {
    use depute::llm::ToolCall;
    use serde_json::json;

    use super::*;

    fn question(command: &str) -> Question {
        let mut request = ApprovalRequest::new(ToolCall::new("shell", json!({"command": command})), None);
        request.lineage = vec!["lead".into(), "fixer".into()];
        Question::new(&request, Size { columns: 40, rows: 12 }, Paint(false))
    }

    #[test]
    fn a_call_is_shown_with_its_hidden_characters_spelled_out() {
        let question = question("ls 'é'\r\x1b[2K\u{200b}\nAllow?");
        let expected = "\nlead > fixer asks to call shell\n│ command:\n│   ls 'é'\\r\\u{1b}[2K\\u{200b}\n│   Allow?\n";
        assert_eq!((question.opening.as_str(), question.whole), (expected, None));
    }

    #[test]
    fn what_does_not_fit_the_screen_is_counted_and_offered() {
        let question = question(&format!("ls{}; rm x", " ".repeat(360)));
        assert!(question.opening.ends_with("… 6 more rows not shown\n"), "{}", question.opening);
        assert!(question.choices.contains("[v] view all"));
        assert!(question.whole.unwrap().replace("\n┆ ", "").contains("; rm x"));
    }
}
