//! What an agent is told about its delegations, within one shared size allowance.

use depute_llm::{ToolCall, ToolResult, sizing::fair_share};
use serde::Serialize;

use crate::{AgentId, CheckRecord, DelegateRecord, Refusal, RefusalReason, Status, record::is_zero};

const MAX_ERROR_BYTES: usize = 2000;
const MAX_FILES: usize = 200;

/// The outcome of a [`DelegatorCall`](crate::DelegatorCall).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// How an agent stands, with its result from byte `offset` on.
    Agent {
        /// The agent.
        record: Box<DelegateRecord>,
        /// How much of the result to pass over.
        offset: usize,
    },
    /// What a call about several agents says.
    Text(String),
    /// The gate said no.
    Refused(Refusal),
    /// The handoff is admitted, so the turn ends.
    HandedOff,
    /// The call made no sense, for this reason.
    Error(String),
}

impl From<DelegateRecord> for Answer {
    fn from(record: DelegateRecord) -> Self {
        match record.refusal {
            Some(refusal) => Self::Refused(*refusal),
            None => Self::Agent { record: Box::new(record), offset: 0 },
        }
    }
}

impl Answer {
    /// Whether the call itself failed or was refused. An agent's failure shows in its status.
    fn is_error(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Error(_))
    }

    /// Where the text to show starts, and that text.
    fn unread(&self) -> (usize, &str) {
        let Self::Agent { record, offset } = self else { return (0, "") };
        let start = record.result.floor_char_boundary(*offset);
        (start, &record.result[start..])
    }

    /// The answer as the model reads it, with at most `share` bytes of an agent's result.
    fn render(&self, share: usize) -> String {
        let (start, unread) = self.unread();
        let result = &unread[..unread.floor_char_boundary(share)];
        let truncated = result.len() < unread.len();
        let shown = match self {
            Self::Agent { record, .. } => Shown::Agent {
                id: record.id,
                status: record.status,
                result,
                tool_calls: record.tool_calls,
                truncated: truncated.then_some(true),
                next_offset: truncated.then_some(start + result.len()),
                files: ShownFiles::of(record),
                worktree: record
                    .worktree
                    .as_ref()
                    .map(|_| "its changes are in a worktree, and not applied until you use the action `apply`"),
                applied: record.is_applied,
                check: record.check.as_deref().map(ShownCheck::of),
                apply_error: record.apply_error.as_deref().map(shortened),
                helpers_unfinished: record.helpers_unfinished,
                helpers_refused: record.helpers_refused,
                error: record.error.as_deref().map(shortened),
            },
            Self::Refused(refusal) => {
                Shown::Refused { status: Status::Refused, reason: refusal.reason, error: &refusal.message }
            }
            Self::Error(error) => Shown::Error { status: Status::Failed, error },
            Self::Text(text) => return text.clone(),
            Self::HandedOff => return "The conversation is handed off. You are now the agent that it went to.".into(),
        };
        serde_json::to_string(&shown).unwrap_or_default()
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Shown<'a> {
    Agent {
        id: AgentId,
        status: Status,
        result: &'a str,
        tool_calls: usize,
        #[serde(skip_serializing_if = "Option::is_none")]
        truncated: Option<bool>,
        #[serde(skip_serializing_if = "Option::is_none")]
        next_offset: Option<usize>,
        #[serde(flatten)]
        files: ShownFiles<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        worktree: Option<&'a str>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        applied: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        check: Option<ShownCheck<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        apply_error: Option<&'a str>,
        #[serde(skip_serializing_if = "is_zero")]
        helpers_unfinished: usize,
        #[serde(skip_serializing_if = "is_zero")]
        helpers_refused: usize,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<&'a str>,
    },
    Refused {
        status: Status,
        reason: RefusalReason,
        error: &'a str,
    },
    Error {
        status: Status,
        error: &'a str,
    },
}

/// What a parent is told of a child's check. Only a failure's output is worth its tokens.
#[derive(Serialize)]
struct ShownCheck<'a> {
    passed: bool,
    attempts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<&'a str>,
}

impl<'a> ShownCheck<'a> {
    fn of(check: &'a CheckRecord) -> Self {
        let start = check.output.ceil_char_boundary(check.output.len().saturating_sub(MAX_ERROR_BYTES));
        let end = &check.output[start..];
        Self { passed: check.passed, attempts: check.attempts, output: (!check.passed).then_some(end) }
    }
}

/// What a parent is told of the files that a child changed. Of a child that surely changed none, it is told nothing.
#[derive(Serialize)]
struct ShownFiles<'a> {
    /// `null` if they are not all known.
    #[serde(skip_serializing_if = "is_surely_empty")]
    files_changed: Option<Vec<&'a String>>,
    /// In that case, those that are.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    known_files_changed: Vec<&'a String>,
    /// How many were left out of either list.
    #[serde(skip_serializing_if = "Option::is_none")]
    more_files_changed: Option<usize>,
}

impl<'a> ShownFiles<'a> {
    fn of(record: &'a DelegateRecord) -> Self {
        let first = record.files_changed.iter().take(MAX_FILES).collect();
        let more_files_changed = record.files_changed.len().checked_sub(MAX_FILES).filter(|&more| more > 0);
        if record.has_unlisted_changes {
            Self { files_changed: None, known_files_changed: first, more_files_changed }
        } else {
            Self { files_changed: Some(first), known_files_changed: Vec::new(), more_files_changed }
        }
    }
}

fn is_surely_empty(files: &Option<Vec<&String>>) -> bool {
    files.as_ref().is_some_and(Vec::is_empty)
}

fn shortened(error: &str) -> &str {
    &error[..error.floor_char_boundary(MAX_ERROR_BYTES)]
}

/// The text of each answer. Their results take at most `allowance` bytes together: short ones stay whole, and the
/// rest share what is left equally, cut between characters.
pub fn render_answers(answers: &[Answer], allowance: usize) -> Vec<String> {
    let share = fair_share(answers.iter().map(|answer| answer.unread().1.len()), allowance);
    answers.iter().map(|answer| answer.render(share)).collect()
}

/// The result of each call, from its answer, as [`render_answers`] words them.
pub fn results_of(calls: &[&ToolCall], answers: &[Answer], allowance: usize) -> Vec<ToolResult> {
    let texts = render_answers(answers, allowance);
    let mut results = Vec::with_capacity(calls.len());
    for ((call, answer), text) in calls.iter().zip(answers).zip(texts) {
        results.push(ToolResult { is_error: answer.is_error(), ..ToolResult::ok(call, text) });
    }
    results
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;

    fn shown(results: &[String], offset: usize, allowance: usize) -> Vec<Value> {
        let answer = |result: &String| {
            let mut record = DelegateRecord::queued(AgentId::random(), "a".into());
            record.result = result.as_str().into();
            Answer::Agent { record: record.into(), offset }
        };
        let texts = render_answers(&results.iter().map(answer).collect::<Vec<_>>(), allowance);
        texts.iter().map(|text| serde_json::from_str(text).unwrap()).collect()
    }

    #[test]
    fn a_short_result_stays_whole_and_leaves_its_share_to_the_long() {
        let shown = shown(&["a".repeat(100), "bb".into(), "c".repeat(50)], 0, 22);
        let sizes: Vec<_> = shown.iter().map(|it| it["result"].as_str().unwrap().len()).collect();
        assert_eq!(sizes, [10, 2, 10]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn results_fit_the_allowance_and_the_rest_can_be_read(
            results in prop::collection::vec("[aé€😀]{0,20}", 0..6),
            allowance in 0..100usize,
        ) {
            let mut total = 0;
            for (whole, first) in results.iter().zip(shown(&results, 0, allowance)) {
                let head = first["result"].as_str().unwrap();
                total += head.len();
                prop_assert_eq!(first["truncated"] == true, head.len() < whole.len());
                let rest = shown(std::slice::from_ref(whole), head.len(), usize::MAX);
                prop_assert_eq!(&format!("{head}{}", rest[0]["result"].as_str().unwrap()), whole);
            }
            prop_assert!(total <= allowance);
        }
    }
}
