//! Keeps reasoning that a server leaves in the text, between tags, out of the answer. Where a text could be either, it
//! is kept: reasoning in an answer is untidy, but an answer that is taken for reasoning is lost.

use depute_config::Effort;
use depute_llm::{Message, Request};
use memchr::memmem;

/// The tags, and the models that write them.
const TAGS: &[(&str, &str)] = &[
    ("<think>", "</think>"),           // DeepSeek, Qwen, GLM, MiniMax
    ("<thinking>", "</thinking>"),     // Nova, and Claude with its thinking off
    ("<thought>", "</thought>"),       // Gemma and Gemini through chat completions, EXAONE
    ("[THINK]", "[/THINK]"),           // Magistral
    ("<seed:think>", "</seed:think>"), // Seed
];

/// Some chat templates write the opening tag themselves, so that the reply has only this one.
const LONE_CLOSING: &str = "</think>";
/// Parts of the ids of the models that have such a template.
const OPENED_BY_TEMPLATE: &[&str] = &["deepseek", "r1-", "qwq", "qwen3", "glm", "minimax", "nemotron", "think"];
/// Parts of the ids of the models whose vendors bill reasoning that they do not show.
const HIDERS: &[&str] = &["claude", "sonnet", "opus", "haiku", "gemini", "grok", "codex", "gpt-"];
/// The exceptions among those: they do not reason, or their weights are open.
const NO_HIDERS: &[&str] = &["gpt-3", "gpt-4", "gpt-oss"];

/// What a reply holds of the model's reasoning, apart from its text.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reasoning {
    #[default]
    Absent,
    /// As plain text.
    Shown,
    /// Signed or encrypted, so that any text beside that may be a mere summary.
    Sealed,
}

/// Whether the model may have written more than a whole reply with this `reasoning` shows.
pub(crate) fn may_reason_unseen(request: &Request<'_>, reasoning: Reasoning) -> bool {
    let model = request.model.model.to_lowercase();
    let has = |parts: &[&str]| parts.iter().any(|part| model.contains(part));
    let is_o_series = |word: &str| matches!(word.as_bytes(), [b'o', b'1'..=b'9']);
    let is_hider = (has(HIDERS) && !has(NO_HIDERS)) || model.split(['/', '-', '.', '_']).any(is_o_series);
    let was_asked_to = request.preamble.tuning().effort.is_some_and(|effort| effort != Effort::None);
    match reasoning {
        Reasoning::Absent => is_hider || was_asked_to,
        Reasoning::Shown => is_hider,
        Reasoning::Sealed => true,
    }
}

/// Whether a lone closing tag in the reply to `request` can be taken for the end of reasoning. It cannot if the model
/// has read that tag anywhere, since it may then be quoting.
pub(crate) fn may_begin_in_reasoning(request: &Request<'_>) -> bool {
    let model = request.model.model.to_lowercase();
    let mentions = |text: &str| text.contains("think>");
    let is_mentioned_in = |message: &Message| match message {
        Message::User(text) => mentions(text),
        Message::Results(results) => results.iter().any(|result| mentions(&result.content)),
        Message::Assistant(_) => false,
    };
    OPENED_BY_TEMPLATE.iter().any(|part| model.contains(part))
        && request.preamble.tuning().effort != Some(Effort::None)
        && !request.preamble.instructions().is_some_and(mentions)
        && !request.history.messages().iter().any(is_mentioned_in)
}

/// Follows a text as it grows. Only reasoning at its very start counts: an answer may well speak of these tags.
#[derive(Default)]
pub(crate) struct InlineReasoning {
    state: State,
    /// The text before this offset has been dealt with.
    read: usize,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Undecided,
    /// Before this closing tag.
    Inside(&'static str),
    /// In the blank lines after it.
    Closed,
    /// In the answer, which starts at this offset.
    Answer(usize),
}

impl InlineReasoning {
    /// The part of the answer that `text` has gained since the last call.
    pub(crate) fn fresh<'a>(&mut self, text: &'a str) -> &'a str {
        loop {
            match self.state {
                State::Undecided => {
                    self.read = after_blanks(text, self.read);
                    let start = &text[self.read..];
                    if let Some((_, closing)) = TAGS.iter().find(|(opening, _)| start.starts_with(opening)) {
                        self.state = State::Inside(closing);
                    } else if TAGS.iter().any(|(opening, _)| opening.starts_with(start)) {
                        return "";
                    } else {
                        self.state = State::Answer(0);
                        self.read = 0;
                    }
                }
                State::Inside(closing) => {
                    let Some(at) = memmem::find(&text.as_bytes()[self.read..], closing.as_bytes()) else {
                        // The tag may have begun to arrive.
                        self.read = self.read.max(text.len().saturating_sub(closing.len()));
                        return "";
                    };
                    self.read += at + closing.len();
                    self.state = State::Closed;
                }
                State::Closed => {
                    self.read = after_blanks(text, self.read);
                    if self.read == text.len() {
                        return "";
                    }
                    self.state = State::Answer(self.read);
                }
                State::Answer(_) => {
                    let fresh = &text[self.read..];
                    self.read = text.len();
                    return fresh;
                }
            }
        }
    }

    /// Takes the reasoning out of the whole `text`, and returns the part of the answer that `fresh` has held back.
    pub(crate) fn finish<'a>(&mut self, text: &'a mut String, was_cut: bool) -> &'a str {
        let fresh = self.fresh(text).len();
        let (start, unshown) = match self.state {
            State::Answer(start) => (start, fresh),
            State::Closed => (text.len(), 0),
            State::Inside(_) if was_cut => (text.len(), 0),
            // A tag that the model never closed was no reasoning, or it holds the answer too.
            State::Inside(_) | State::Undecided => (0, text.len()),
        };
        text.drain(..start);
        &text[text.len().saturating_sub(unshown)..]
    }

    /// Whether the text began with an opening tag.
    pub(crate) fn was_found(&self) -> bool {
        !matches!(self.state, State::Undecided | State::Answer(0))
    }
}

fn after_blanks(text: &str, from: usize) -> usize {
    text.len() - text[from..].trim_start().len()
}

/// Where the answer starts, if `text` has a closing tag that stands as a model ends its reasoning, and not as a writer
/// speaks of the tag.
pub(crate) fn after_lone_closing(text: &str, has_calls: bool) -> Option<usize> {
    let at = memmem::find(text.as_bytes(), LONE_CLOSING.as_bytes())?;
    let before = &text[..at];
    let start = after_blanks(text, at + LONE_CLOSING.len());
    let is_in_code = before.matches('`').count() % 2 == 1 || before.trim_start().starts_with(['{', '[']);
    let is_in_a_sentence = before.ends_with([' ', '"', '\'', '(', '“', '「']) || before.trim_end().ends_with(':');
    let leaves_nothing = start == text.len() && !has_calls;
    let is_spoken_of = before.contains("<think>") || is_in_code || is_in_a_sentence;
    (!is_spoken_of && !leaves_nothing).then_some(start)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is shown while `whole` arrives a character at a time, and the answer.
    fn split(whole: &str, was_cut: bool) -> (String, String) {
        let (mut reasoning, mut text, mut shown) = (InlineReasoning::default(), String::new(), String::new());
        for c in whole.chars() {
            text.push(c);
            shown.push_str(reasoning.fresh(&text));
        }
        shown.push_str(reasoning.finish(&mut text, was_cut));
        (shown, text)
    }

    #[test]
    fn reasoning_at_the_start_is_neither_shown_nor_kept() {
        for whole in ["<think>é < b</think>\n\nCafé", "\n[THINK]x[/THINK]Café", "<thought></thought> Café"] {
            assert_eq!(split(whole, false), ("Café".into(), "Café".into()));
        }
        assert_eq!(split("<think>all of it</think>\n", false), Default::default());
        assert_eq!(split("<think>cut of", true), Default::default());
        assert_eq!(split("<thinking>x</thinking>\nCafé", false).1, "Café");
    }

    #[test]
    fn any_other_text_stays_whole() {
        for whole in ["", "  a", "<thi", "<b>", "<think>open", "Use <think>\n</think>\n.", "```\n</think>\n```"] {
            assert_eq!(split(whole, false), (whole.into(), whole.into()));
        }
    }
}
