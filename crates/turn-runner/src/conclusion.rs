//! Judges a reply without calls: it is the answer, it earns a reminder, or the agent has failed.

use depute_llm::{Finish, Reply, ToolSpec};

use crate::{
    Reminder, Stop, Thread,
    call_text::{ends_in_call, without_reasoning},
};

const CUT_OFF: &str = "Your answer was cut off. Give it again, whole.";
const EMPTY: &str = "Your reply was empty. Go on with the task, or give your answer.";
const CALL_AS_TEXT: &str =
    "You wrote a tool call as text, so nothing ran. Make it as a real tool call, or give your answer.";

pub(crate) enum Conclusion {
    Answer(String),
    Remind(Reminder, String),
    Fail(Stop),
}

/// What comes of `reply`, the last of `thread`, for an agent that was offered `tools`.
pub(crate) fn conclude(thread: &Thread, reply: &Reply, tools: &[ToolSpec]) -> Conclusion {
    let remind_once = |reminder, text: &str, failure: &str| {
        if thread.was_reminded(reminder) {
            Conclusion::Fail(Stop::failed(failure))
        } else {
            Conclusion::Remind(reminder, text.to_owned())
        }
    };
    match (reply.finish, thread.status_if_cut()) {
        (Finish::Cut, Some(status)) => return Conclusion::Fail(Stop::new(status, "the output cap cut the answer off")),
        // The turn is being retried, and whatever lowered the cap may have passed.
        (Finish::Cut, None) => return Conclusion::Remind(Reminder::CutOff, CUT_OFF.to_owned()),
        (Finish::Filtered, _) => {
            // A provider puts the reason, if it is given one, at the end of the text.
            let last_line = reply.text.trim().lines().last();
            let ending = last_line.map(|line| format!("; the reply ends: {line:.400}")).unwrap_or_default();
            let message = format!("the model or its provider's filter refused to answer{ending}");
            return Conclusion::Fail(Stop::failed(message));
        }
        (Finish::Complete | Finish::Paused, _) => {}
    }
    let text = thread.final_text();
    if ends_in_call(&text, tools) {
        return remind_once(
            Reminder::NoAnswer,
            CALL_AS_TEXT,
            "the model wrote a tool call as text, and gave no answer",
        );
    }
    if let Some(schema) = thread.result_schema() {
        // One JSON value cannot be added to, so an answer that stands is the whole result.
        return match schema.check(thread.first_report().unwrap_or(&reply.text)) {
            Ok(json) => Conclusion::Answer(json.to_owned()),
            Err(fault) => remind_once(
                Reminder::Schema,
                &format!("Your answer does not fit the schema: {fault}. Answer again, with JSON alone."),
                &format!("the answer does not fit the result schema: {fault}"),
            ),
        };
    }
    let has_only_reasoning = without_reasoning(&text).is_empty();
    let answer = thread.after_reports(if has_only_reasoning { "" } else { &text });
    if answer.is_empty() {
        return remind_once(Reminder::NoAnswer, EMPTY, "the model gave an empty answer");
    }
    Conclusion::Answer(answer)
}
