//! The request for a summary that takes the place of a history's start.
//!
//! The history is sent as a transcript in one message, abridged to fit. So the request fits however full the window
//! is, and no server's rules on roles, calls and reasoning apply to it.

use std::fmt::Write;

use depute_llm::{
    Finish, History, Message, Preamble, Reply,
    sizing::{count_fitting, fair_share},
};

use crate::{
    Assignment, Thread, ThreadRecord, call_text::without_reasoning, measure::Measure, thread::SUMMARY_HEADING,
};

/// A part that is shorter than this tells nothing, so older parts are left out before any is cut below it.
const LEAST_PART_BYTES: usize = 160;
const GAP: &str = " […] ";
/// What a summary holds for each word, in English with some code.
const BYTES_PER_WORD: usize = 8;

/// How much of a history is summarised, from how many bytes and into how many.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SummaryPlan {
    /// How many messages at the end stay as they are.
    pub(super) kept: usize,
    pub(super) transcript_bytes: usize,
    pub(super) summary_bytes: usize,
}

pub(crate) struct SummaryRequest {
    plan: SummaryPlan,
    preamble: Preamble,
    history: History,
}

impl SummaryRequest {
    pub(crate) fn new(assignment: &Assignment, thread: &Thread, plan: SummaryPlan) -> Self {
        let own = assignment.preamble(thread);
        let preamble = Preamble::new(own.instructions().map(Into::into), Vec::new(), false, own.tuning());
        let prompt = format!(
            "Your context window is full. This is the transcript of your conversation so far:\n\n<transcript>\n{}\
             </transcript>\n\nWrite a summary that will take its place, in at most {} words. You will see the present \
             task again, but nothing else. Keep what was asked and decided, what you did and found, the files and the \
             ids of agents that still matter, what failed, and what remains to do. Carry over what still matters from \
             any earlier summary. Answer with the summary alone.",
            transcript(replaced(thread, plan), plan.transcript_bytes),
            plan.summary_bytes / BYTES_PER_WORD,
        );
        Self { plan, preamble, history: History::from_prompt(prompt) }
    }

    pub(crate) fn preamble(&self) -> &Preamble {
        &self.preamble
    }

    pub(crate) fn history(&self) -> &History {
        &self.history
    }

    pub(crate) fn measure(&self) -> Measure {
        Measure::of_text(self.preamble.size() + self.history.size())
    }

    /// The record that puts the model's summary in place. If it wrote none, a short transcript serves.
    pub(crate) fn record(&self, reply: Option<&Reply>, thread: &Thread) -> ThreadRecord {
        let SummaryPlan { kept, summary_bytes, .. } = self.plan;
        // What a model says on the way to a call, or in refusing, is no summary.
        let reply = reply.filter(|reply| reply.calls.is_empty() && reply.finish != Finish::Filtered);
        let summary = match reply.map_or("", |reply| without_reasoning(&reply.text)) {
            "" => transcript(replaced(thread, self.plan), summary_bytes),
            // Models keep to a length only roughly.
            text => abridged(text, summary_bytes + summary_bytes / 2),
        };
        ThreadRecord::Condensed { summary: summary.into(), kept }
    }
}

fn replaced(thread: &Thread, plan: SummaryPlan) -> &[Message] {
    let messages = thread.history().messages();
    &messages[..messages.len() - plan.kept]
}

/// The messages as text of about `limit` bytes at most. Long parts lose their middle, and then old ones go.
fn transcript(messages: &[Message], limit: usize) -> String {
    let mut parts = messages.iter().flat_map(parts_of);
    // The first is the task, and perhaps the last summary, which stands for all that went before.
    let first = parts.next().unwrap_or_default();
    let (task, earlier) = first.split_at(first.rfind(SUMMARY_HEADING).unwrap_or(first.len()));
    let mut text = format!("{}{}\n", abridged(task, limit / 6), abridged(earlier, limit / 3));
    let parts: Vec<_> = parts.collect();
    let limit = limit.saturating_sub(text.len());
    let least_sizes = parts.iter().rev().map(|part| part.len().min(LEAST_PART_BYTES) as u64 + 1);
    let (omitted, shown) = parts.split_at(parts.len() - count_fitting(least_sizes, limit as u64));
    if !omitted.is_empty() {
        let _ = writeln!(text, "[{} older entries are left out.]", omitted.len());
    }
    let share = fair_share(shown.iter().map(String::len), limit.saturating_sub(shown.len()));
    for part in shown {
        let _ = writeln!(text, "{}", abridged(part, share));
    }
    text
}

fn parts_of(message: &Message) -> Vec<String> {
    match message {
        Message::User(content) => vec![format!("You were told: {content}")],
        Message::Assistant(reply) => {
            let said = (!reply.text.is_empty()).then(|| format!("You said: {}", reply.text));
            let calls = reply.calls.iter().map(|call| format!("You called {} {}", call.name, call.arguments));
            said.into_iter().chain(calls).collect()
        }
        Message::Results(results) => {
            let verb = |is_error| if is_error { "failed" } else { "gave" };
            results
                .iter()
                .map(|result| format!("{} {}: {}", result.name, verb(result.is_error), result.content))
                .collect()
        }
    }
}

/// `text` in at most `limit` bytes. Its start and its end say the most, so the middle goes.
fn abridged(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let Some(room) = limit.checked_sub(GAP.len()) else { return String::new() };
    let head = &text[..text.floor_char_boundary(room - room / 3)];
    let tail = &text[text.ceil_char_boundary(text.len() - room / 3)..];
    format!("{head}{GAP}{tail}")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_transcript_keeps_to_its_size_and_has_its_first_and_last_part(
            sizes in prop::collection::vec(0..3000usize, 2..200),
            limit in 600..20_000usize,
        ) {
            let message = |(index, size)| Message::user(format!("<{index}> {}", "é".repeat(size)));
            let messages: Vec<_> = sizes.iter().copied().enumerate().map(message).collect();
            let text = transcript(&messages, limit);
            let last = format!("<{}>", sizes.len() - 1);
            prop_assert!(text.len() <= limit + 40 && text.contains("<0>") && text.contains(&last));
        }
    }
}
