//! How a call that waits for approval is shown, so that nothing in it can hide or pass for Depute's own words.

use anstyle::Style;
use depute::{ApprovalRequest, Question};
use unicode_truncate::UnicodeTruncateStr;

use crate::{
    format,
    output::one_line,
    style::{BAD, BUSY, DIM, GOOD, Paint},
};

pub(crate) const HOW_TO_DECIDE: &str = "`depute approve ID` or `depute deny ID [REASON]`";

/// A call as rows of the screen.
pub(crate) struct CallRows {
    /// The diff, if there is one, and else the arguments and any preview.
    pub(crate) main: Vec<String>,
    /// The arguments, where a diff stands in for them.
    pub(crate) extra: Vec<String>,
}

impl CallRows {
    pub(crate) fn of(request: &ApprovalRequest, columns: usize, paint: Paint) -> Self {
        let arguments = quote(&format::arguments(&request.call), |_| Style::new(), columns, paint);
        let preview = request.preview.as_deref().unwrap_or_default();
        if request.diff().is_some() {
            return Self { main: quote(preview, diff_style, columns, paint), extra: arguments };
        }
        Self { main: [arguments, quote(preview, |_| DIM, columns, paint)].concat(), extra: Vec::new() }
    }
}

/// A recorded question, as an approver would be given it.
pub(crate) fn request_of(question: &Question) -> ApprovalRequest {
    let mut request = ApprovalRequest::new(question.call.clone(), question.preview.clone());
    request.agent = Some(question.agent);
    request.lineage.clone_from(&question.lineage);
    request
}

/// Who asks, and for which tool.
pub(crate) fn title(request: &ApprovalRequest) -> String {
    let id = request.agent.map(|id| format!(" {id:.8}")).unwrap_or_default();
    format!("{}{id} asks to call {}", lineage(&request.lineage), visible(&request.call.name))
}

/// One line, which begins with the id to decide it by.
pub(crate) fn summary(question: &Question) -> String {
    let call = one_line(&format::call_line(&question.call), 100);
    format!("{:.8} {}: {}", question.id, lineage(&question.lineage), visible(&call))
}

fn lineage(names: &[String]) -> String {
    names.iter().map(|name| one_line(name, 60)).collect::<Vec<_>>().join(" > ")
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
        let mut rest = line.as_str();
        let mut bar = "│";
        loop {
            let row = rest.unicode_truncate(columns.saturating_sub(3).max(8)).0;
            // Even if no character fits, the loop must move on.
            let row = if row.is_empty() { rest } else { row };
            rows.push(format!("{} {}\n", paint.with(DIM, bar), paint.with(style(&line), row)));
            rest = &rest[row.len()..];
            // A broken bar marks a row that continues a line.
            bar = "┆";
            if rest.is_empty() {
                break;
            }
        }
    }
    rows
}

/// `line` with an escape for each character that would act on the terminal or not be seen.
pub(crate) fn visible(line: &str) -> String {
    // Alone, a combining mark would count as unprintable; after a letter it does not.
    let is_printable = |c: char| matches!(c, ' '..='~') || format!("a{c}").escape_debug().count() == 2;
    let mut text = String::new();
    for c in line.chars() {
        match c {
            '\t' => text.push_str("⇥   "),
            _ if is_printable(c) => text.push(c),
            _ => text.extend(c.escape_debug()),
        }
    }
    text
}
