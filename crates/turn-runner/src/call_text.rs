//! Recognises a tool call that a model wrote as text. A server that fails to parse one passes it on as the answer.

use depute_llm::ToolSpec;
use serde_json::{Deserializer, Value};

/// How the chat templates of open models begin a call, and how they end it, if they do.
const TAGS: [(&str, Option<&str>); 8] = [
    ("<tool_call>", Some("</tool_call>")),
    ("<function_calls>", Some("</function_calls>")),
    ("<function=", Some("</function>")),
    ("<invoke name=", Some("</invoke>")),
    ("<｜tool▁calls▁begin｜>", Some("<｜tool▁calls▁end｜>")),
    ("[TOOL_CALLS]", None),
    ("<|python_tag|>", None),
    ("<|tool_call", None),
];
/// A call names its tool within this many characters of its tag.
const NAME_REACH: usize = 100;
/// After a call, a model may add a word such as "Done." More than that is an answer which quotes the call.
const MAX_BYTES_AFTER: usize = 40;
/// How many of the last lines that open JSON are tried.
const JSON_ATTEMPTS: usize = 4;

/// `text` without the reasoning that some servers leave at its start.
pub(crate) fn without_reasoning(text: &str) -> &str {
    let after = text.trim_start().strip_prefix("<think>").and_then(|rest| rest.split_once("</think>"));
    after.map_or(text, |(_, answer)| answer).trim()
}

/// Whether `text` ends in an attempt to call one of `tools`.
pub(crate) fn ends_in_call(text: &str, tools: &[ToolSpec]) -> bool {
    // An agent with no tools has nothing to call, so its task must have been to write such text.
    if tools.is_empty() {
        return false;
    }
    let text = without_reasoning(text);
    let unfenced = text.strip_suffix("```").unwrap_or(text).trim_end();
    TAGS.iter().any(|&(opening, closing)| ends_in_tagged_call(unfenced, opening, closing, tools))
        || ends_in_json_call(unfenced, tools)
        || is_python_call(text, tools)
}

fn ends_in_tagged_call(text: &str, opening: &str, closing: Option<&str>, tools: &[ToolSpec]) -> bool {
    let Some((before, call)) = text.rsplit_once(opening) else { return false };
    let head: String = call.chars().take(NAME_REACH).collect();
    let mut words = head.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-');
    let names_a_tool = words.any(|word| is_tool(word, tools));
    match closing.and_then(|closing| call.split_once(closing)) {
        // A text that is nothing but a call is one, even to a tool that does not exist.
        Some((_, "")) if before.is_empty() => true,
        Some((_, after)) => names_a_tool && after.len() <= MAX_BYTES_AFTER,
        // Prose that speaks of the tag ends like a sentence.
        None => names_a_tool && !before.ends_with('`') && !call.ends_with('.'),
    }
}

fn ends_in_json_call(text: &str, tools: &[ToolSpec]) -> bool {
    if !text.ends_with(['}', ']']) {
        return false;
    }
    let line_starts = text.rmatch_indices('\n').map(|(index, _)| index + 1).chain([0]);
    let tails = line_starts.map(|start| &text[start..]).filter(|tail| tail.starts_with(['{', '[']));
    tails.take(JSON_ATTEMPTS).any(|tail| {
        // The tail may hold several calls in a row. All must be JSON, and the last decides.
        let last = Deserializer::from_str(tail).into_iter::<Value>().try_fold(Value::Null, |_, next| next);
        last.is_ok_and(|json| is_json_call(&json, tools))
    })
}

/// Whether `json` names one of `tools` and gives it arguments, alone or as the first of a list.
fn is_json_call(json: &Value, tools: &[ToolSpec]) -> bool {
    let calls = json.get("tool_calls").unwrap_or(json);
    let call = calls.get(0).unwrap_or(calls);
    let call = call.get("function").filter(|inner| inner.is_object()).unwrap_or(call);
    let has_arguments = call.get("arguments").is_some() || call["parameters"].is_object() || call["input"].is_object();
    let is_definition = call.get("description").is_some();
    has_arguments && !is_definition && call["name"].as_str().is_some_and(|name| is_tool(name, tools))
}

/// Llama's form: `[name(argument=…)]`.
fn is_python_call(text: &str, tools: &[ToolSpec]) -> bool {
    let call = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(")]")?.split_once('('));
    call.is_some_and(|(name, _)| is_tool(name, tools))
}

fn is_tool(name: &str, tools: &[ToolSpec]) -> bool {
    tools.iter().any(|tool| tool.name() == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALL: &str = r#"{"name": "save", "arguments": {}}"#;

    fn is_call(text: &str) -> bool {
        ends_in_call(&text.replace("CALL}", CALL), &[ToolSpec::new("save", "", &Value::Null)])
    }

    #[test]
    fn a_call_is_found_in_each_form_also_after_a_sentence() {
        for call in [
            "CALL}",
            "CALL}\nCALL}",
            "```json\nCALL}\n```",
            "{\n  \"tool_calls\": [{\"function\": CALL}}]\n}",
            "<tool_call>\nCALL}\n</tool_call>",
            "<tool_call>CALL}</tool_call>\nDone.",
            "<tool_call>\nCALL}",
            "<function=save>{}</function>",
            "<invoke name=\"save\"></invoke>",
            "[TOOL_CALLS]save[ARGS]{}",
            "<｜tool▁calls▁begin｜>function<｜tool▁sep｜>save\n{}<｜tool▁calls▁end｜>",
        ] {
            for before in ["", "I will save it.\n", "<think>So.</think>"] {
                assert!(is_call(&format!("{before}{call}")), "{before}{call}");
            }
        }
        assert!(is_call("[save(path=\"a\")]") && is_call("<tool_call>{\"name\": \"made_up\"}</tool_call>"));
    }

    #[test]
    fn an_answer_may_speak_of_calls() {
        for answer in [
            r#"{"name": "Ada", "arguments": 3}"#,
            r#"{"name": "save", "used": true}"#,
            r#"[{"name": "save", "input": "a.txt", "ms": 3}]"#,
            r#"{"name": "save", "description": "Saves.", "parameters": {}}"#,
            "The parser looks for <tool_call> and </tool_call> in the text.",
            "<tool_call> is the tag that save looks for.",
            "The form is:\n<tool_call>{\"name\": \"f\"}</tool_call>",
            "<tool_call>CALL}</tool_call> is what the log shows, and the parser drops it without a word.",
            "CALL}\nThat is the call which fails.",
        ] {
            assert!(!is_call(answer), "{answer}");
        }
    }
}
