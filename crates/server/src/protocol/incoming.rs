//! Reads a caller's message: as new work, or as the answer to a question.

use std::{collections::HashMap, fmt::Write};

use a2a::{A2AError, Message, Part, PartContent, Role, error_code};
use depute::{llm::Content, tools::Attached};
use serde::Deserialize;
use serde_json::Value;

use crate::task_api::{Answer, Submission};

const MAX_ID_BYTES: usize = 256;
const MAX_PARTS: usize = 64;
const MAX_REASON_BYTES: usize = 4096;
pub(super) const HOW_TO_ANSWER: &str = "Answer `approve`, or `deny` with a reason if you like.";

/// A decision in a data part.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Decision {
    approve: bool,
    question: Option<String>,
    #[serde(default)]
    reason: String,
}

/// Checks what every message must have.
pub(super) fn check(message: &Message) -> Result<(), A2AError> {
    check_id("messageId", &message.message_id)?;
    message.context_id.iter().try_for_each(|context| check_id("contextId", context))?;
    if message.role != Role::User {
        return Err(A2AError::invalid_params("a message's `role` must be `ROLE_USER`"));
    }
    if !(1..=MAX_PARTS).contains(&message.parts.len()) {
        return Err(A2AError::invalid_params(format!("a message has 1 to {MAX_PARTS} parts")));
    }
    Ok(())
}

pub(super) fn check_id(name: &str, id: &str) -> Result<(), A2AError> {
    if (1..=MAX_ID_BYTES).contains(&id.len()) && !id.contains(char::is_control) {
        return Ok(());
    }
    Err(A2AError::invalid_params(format!("`{name}` must be 1 to {MAX_ID_BYTES} bytes, with no control character")))
}

/// Reads a message as new work. It blocks while it checks the attached files, which may be large.
///
/// `metadata` is the request's, which counts if the message's own names no agent.
pub(super) fn submission(message: Message, metadata: Option<HashMap<String, Value>>) -> Result<Submission, A2AError> {
    let agent_in = |metadata: Option<HashMap<String, Value>>| metadata?.remove("agent");
    let agent = match agent_in(message.metadata).or_else(|| agent_in(metadata)) {
        None => None,
        Some(Value::String(name)) if name.len() <= MAX_ID_BYTES => Some(name),
        Some(_) => return Err(A2AError::invalid_params("`metadata.agent` must be an agent's name")),
    };
    let mut text = String::new();
    let mut attachments = Vec::new();
    for (Part { content, filename, .. }, number) in message.parts.into_iter().zip(1..) {
        let name = filename.unwrap_or_else(|| format!("part {number}"));
        let unsupported = |why: &dyn std::fmt::Display| {
            A2AError::new(error_code::CONTENT_TYPE_NOT_SUPPORTED, format!("{name:.64}: {why}"))
        };
        if !text.is_empty() {
            text.push_str("\n\n");
        }
        let _ = match content {
            PartContent::Text(part) => write!(text, "{part}"),
            PartContent::Data(part) => write!(text, "{part}"),
            PartContent::Url(_) => return Err(unsupported(&"the server fetches no file, so send its bytes as `raw`")),
            // The bytes decide, since a model's API refuses a file whose stated type is wrong.
            PartContent::Raw(bytes) => match Attached::of(bytes).map_err(|error| unsupported(&error))? {
                Attached::Text(file) => write!(text, "<input from={name:?}>\n{}\n</input>", file.trim_end()),
                Attached::Media(attachment) => {
                    attachments.push(attachment);
                    write!(text, "[Attached: {name}]")
                }
            },
        };
    }
    if text.trim().is_empty() {
        return Err(A2AError::invalid_params("the message is empty"));
    }
    let content = attachments.into_iter().fold(Content::from(text), Content::with);
    Ok(Submission { message_id: message.message_id, context: message.context_id, agent, content })
}

/// Reads a message as the decision on a task's questions.
pub(super) fn answer(message: Message) -> Result<Answer, A2AError> {
    let decision = match message.parts.as_slice() {
        [Part { content: PartContent::Text(text), .. }] => decision_in(text),
        [Part { content: PartContent::Data(data), .. }] => Decision::deserialize(data).ok(),
        _ => None,
    };
    let Decision { approve, question, reason } = decision.ok_or_else(|| {
        A2AError::invalid_params(format!(
            "this task waits for a decision, in one part. {HOW_TO_ANSWER} As data, it is \
             {{\"approve\": true or false}}, perhaps with `question` and `reason`."
        ))
    })?;
    if reason.len() > MAX_REASON_BYTES {
        return Err(A2AError::invalid_params(format!("a reason may have {MAX_REASON_BYTES} bytes")));
    }
    Ok(Answer { message_id: message.message_id, question, is_approval: approve, reason })
}

/// An approval is one word alone: "yes, but not in production" approves nothing.
fn decision_in(text: &str) -> Option<Decision> {
    let text = text.trim();
    let (word, rest) = text.split_at(text.find(|c: char| !c.is_alphabetic()).unwrap_or(text.len()));
    let (approve, reason) = match word.to_lowercase().as_str() {
        "approve" | "yes" if matches!(rest, "" | "." | "!") => (true, ""),
        "deny" | "no" => (false, rest.trim_start_matches([' ', '\t', '\r', '\n', ',', ':', ';', '.', '!'])),
        _ => return None,
    };
    Some(Decision { approve, question: None, reason: reason.to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_yes_approves() {
        let read = |text| decision_in(text).map(|it| (it.approve, it.reason));
        for text in ["approve", " Approve.\r\n", "YES!"] {
            assert_eq!(read(text), Some((true, String::new())), "{text}");
        }
        assert_eq!(read("No, use staging."), Some((false, "use staging.".into())));
        assert_eq!(read("deny"), Some((false, String::new())));
        for text in ["", "yes, but not in production", "yesterday", "approve?", "not approved", "nothing", "é"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
