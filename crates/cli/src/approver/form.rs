//! The text of one question on the screen, and the answers that it takes.

use std::time::Duration;

use depute::{ApprovalRequest, Decision, Ruling, config::patterns::CommandPattern};

use crate::{
    format::plural,
    question::{self, CallRows, visible},
    screen::Size,
    style::{BOLD, Paint, WARNING},
};

/// The rows that a question needs beside the call itself.
const FRAME_ROWS: usize = 10;

pub(super) struct Form {
    /// Who asks, and as much of the call as fits the screen.
    pub(super) opening: String,
    /// The whole question with the call's arguments, if the opening shows less.
    pub(super) whole: Option<String>,
    /// What `v` would add to the opening.
    view_choice: &'static str,
    tool: String,
    /// False if a yes can be given only for this one call.
    may_cover_later_calls: bool,
    patterns: Vec<CommandPattern>,
    paint: Paint,
}

#[derive(Debug, PartialEq)]
pub(super) enum Answer {
    Decided(Ruling),
    View,
    Skip,
    /// None of the choices.
    Unclear,
}

impl Form {
    pub(super) fn new(request: &ApprovalRequest, size: Size, paint: Paint) -> Self {
        let title = paint.with(BOLD, &question::title(request));
        let CallRows { main, extra } = CallRows::of(request, size.columns, paint);
        let room = size.rows.saturating_sub(FRAME_ROWS).max(3);
        let (shown, hidden) = main.split_at(main.len().min(room));
        let (cut, view_choice) = match hidden.len() {
            0 if extra.is_empty() => (String::new(), ""),
            0 => (String::new(), ", [v] view the arguments"),
            rows => {
                (paint.with(WARNING, &format!("… {} not shown", plural(rows, "more row"))) + "\n", ", [v] view all")
            }
        };
        Self {
            opening: format!("\n{title}\n{}{cut}", shown.concat()),
            whole: (!view_choice.is_empty()).then(|| format!("{title}\n{}{}", main.concat(), extra.concat())),
            view_choice,
            tool: visible(&request.call.name),
            may_cover_later_calls: !request.is_sensitive,
            patterns: request.patterns(),
            paint,
        }
    }

    /// The same form, where a yes can cover only this call.
    pub(super) fn for_one_call(self) -> Self {
        Self { may_cover_later_calls: false, ..self }
    }

    /// `others` is how many more questions are open.
    pub(super) fn choices(&self, others: usize) -> String {
        let mut text = "[y] once".to_owned();
        if self.may_cover_later_calls {
            text += &format!(", [a] any {} call by this agent for {} minutes", self.tool, Decision::USUAL_MINUTES);
        }
        if self.offers_patterns() {
            let patterns: Vec<_> = self.patterns.iter().map(|it| format!("`{}`", visible(&it.to_string()))).collect();
            text += &format!("\n[p] {} by any agent, for this whole conversation", patterns.join(" and "));
        }
        text += &format!("\n[n] no, [n REASON] no, and tell it why{}", self.view_choice);
        if others > 0 {
            text += &format!("\n[s] skip for now: {} open", plural(others, "other question"));
        }
        format!("{text}\n{} ", self.paint.with(BOLD, "Allow?"))
    }

    /// Only a no takes more words, so that a sentence which begins with "a" or "yes" grants nothing.
    pub(super) fn read(&self, line: &str) -> Answer {
        let line = line.trim();
        let (choice, reason) = line.split_once([' ', ',', ':']).unwrap_or((line, ""));
        let for_agent = Decision::ForAgent(Duration::from_secs(Decision::USUAL_MINUTES * 60));
        match (choice.to_lowercase().as_str(), reason.trim()) {
            ("y" | "yes", "") => Answer::Decided(Decision::Once.into()),
            ("a", "") if self.may_cover_later_calls => Answer::Decided(for_agent.into()),
            ("p", "") if self.offers_patterns() => Answer::Decided(Ruling::for_patterns(self.patterns.clone())),
            ("n" | "no", "") => Answer::Decided(Decision::Deny.into()),
            ("n" | "no", reason) => Answer::Decided(Ruling::deny(reason)),
            ("v", "") => Answer::View,
            ("s", "") => Answer::Skip,
            _ => Answer::Unclear,
        }
    }

    fn offers_patterns(&self) -> bool {
        self.may_cover_later_calls && !self.patterns.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use depute::llm::ToolCall;
    use serde_json::json;

    use super::*;

    fn question(command: &str) -> Form {
        let mut request = ApprovalRequest::new(ToolCall::new("shell", json!({"command": command})), None);
        request.lineage = vec!["lead".into(), "fixer".into()];
        Form::new(&request, Size { columns: 40, rows: 15 }, Paint::Plain)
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
        assert!(question.choices(0).contains("[v] view all"));
        assert!(question.whole.unwrap().replace("\n┆ ", "").contains("; rm x"));
    }

    #[test]
    fn only_what_is_offered_is_an_answer_and_only_a_no_takes_more_words() {
        let form = question("ls").for_one_call();
        assert_eq!(form.read(" No, use Rg \n"), Answer::Decided(Ruling::deny("use Rg")));
        assert_eq!(form.read("Y\n"), Answer::Decided(Decision::Once.into()));
        for line in ["", "a", "p", "yes, but not yet", "never"] {
            assert_eq!(form.read(line), Answer::Unclear, "{line}");
        }
    }
}
