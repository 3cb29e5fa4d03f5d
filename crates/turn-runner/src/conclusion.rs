//! Judges a reply without calls: it is the answer, it earns a reminder, or the agent has failed.

use depute_llm::{Finish, Reply, ToolSpec};
use serde_json::Value;

use crate::{Reminder, Stop, Thread};

const CUT_OFF: &str = "Your answer was cut off. Give it again, whole.";
const EMPTY: &str = "Your reply was empty. Go on with the task, or give your answer.";
const CALL_AS_TEXT: &str =
    "You wrote a tool call as text, so nothing ran. Make it as a real tool call, or give your answer.";

/// How the chat templates of open models begin a call. A server that fails to parse one passes it on as text.
const CALL_OPENINGS: [&str; 7] =
    ["<tool_call>", "<function=", "<function_calls>", "<invoke name=", "[TOOL_CALLS]", "<|python_tag|>", "<|tool_call"];
/// How they end one, which may follow a sentence of the model's own.
const CALL_CLOSINGS: [&str; 3] = ["</tool_call>", "</function>", "</function_calls>"];

pub(crate) enum Conclusion {
    Answer(String),
    Remind(Reminder, String),
    Fail(Stop),
}

/// What comes of `reply`, the last of `thread`, for an agent that was offered `tools`.
pub(crate) fn conclude(thread: &Thread, reply: &Reply, tools: &[ToolSpec]) -> Conclusion {
    let remind_once = |reminder, text: &str, failure: &str| match thread.was_reminded(reminder) {
        false => Conclusion::Remind(reminder, text.to_owned()),
        true => Conclusion::Fail(Stop::failed(failure)),
    };
    match (reply.finish, thread.cut_means()) {
        (Finish::Cut, Some(status)) => return Conclusion::Fail(Stop::new(status, "the output cap cut the answer off")),
        // The turn is being retried, and whatever lowered the cap may have passed.
        (Finish::Cut, None) => return Conclusion::Remind(Reminder::CutOff, CUT_OFF.to_owned()),
        (Finish::Filtered, _) => {
            return Conclusion::Fail(Stop::failed("the model or its provider's filter refused to answer"));
        }
        (Finish::Complete | Finish::Paused, _) => {}
    }
    if let Some(schema) = thread.result_schema() {
        return match schema.check(&reply.text) {
            Ok(json) => Conclusion::Answer(json.to_owned()),
            Err(fault) => remind_once(
                Reminder::Schema,
                &format!("Your answer does not fit the schema: {fault}. Answer again, with JSON alone."),
                &format!("the answer does not fit the result schema: {fault}"),
            ),
        };
    }
    let text = thread.final_text();
    if is_call_as_text(&text, tools) {
        return remind_once(
            Reminder::NoAnswer,
            CALL_AS_TEXT,
            "the model wrote a tool call as text, and gave no answer",
        );
    }
    match thread.after_reports(&text) {
        answer if answer.is_empty() => remind_once(Reminder::NoAnswer, EMPTY, "the model gave an empty answer"),
        answer => Conclusion::Answer(answer),
    }
}

fn is_call_as_text(text: &str, tools: &[ToolSpec]) -> bool {
    let text = text.trim();
    // An agent with no tools has nothing to call, so its task must have been to write such text.
    if tools.is_empty() {
        return false;
    }
    if CALL_CLOSINGS.iter().any(|tag| text.ends_with(tag)) && CALL_OPENINGS.iter().any(|tag| text.contains(tag)) {
        return true;
    }
    let fenced = text.strip_prefix("```").and_then(|rest| rest.split_once('\n')?.1.strip_suffix("```"));
    let text = fenced.unwrap_or(text).trim();
    if CALL_OPENINGS.iter().any(|tag| text.starts_with(tag)) {
        return true;
    }
    text.starts_with(['{', '[']) && serde_json::from_str(text).is_ok_and(|json| is_json_call(&json, tools))
}

/// Whether `json` names one of `tools` and gives it arguments, alone or as the first of a list.
fn is_json_call(json: &Value, tools: &[ToolSpec]) -> bool {
    let call = json.get(0).unwrap_or(json);
    let call = call.get("function").filter(|inner| inner.is_object()).unwrap_or(call);
    let names_a_tool = tools.iter().any(|tool| call["name"] == tool.name());
    names_a_tool && ["arguments", "parameters", "input"].iter().any(|key| call.get(key).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_told_from_an_answer_that_only_speaks_of_one() {
        let tools = [ToolSpec::new("save", "", &Value::Null)];
        for (text, expected) in [
            ("<tool_call>\n{\"name\": \"save\"}\n</tool_call>", true),
            ("I will save it.\n<function=save>{}</function>", true),
            ("[TOOL_CALLS]save[ARGS]{}", true),
            ("```json\n{\"name\": \"save\", \"arguments\": {}}\n```", true),
            ("[{\"function\": {\"name\": \"save\", \"arguments\": \"{}\"}}]", true),
            ("{\"name\": \"Ada\", \"arguments\": 3}", false),
            ("{\"name\": \"save\", \"used\": true}", false),
            ("The parser looks for <tool_call> and </tool_call> in the text.", false),
        ] {
            assert_eq!(is_call_as_text(text, &tools), expected, "{text}");
        }
    }
}
