//! Words an external agent's thread as one prompt, since that is all that such an agent can be given.

use std::sync::Arc;

use depute_llm::{Content, Message};

const INTERRUPTED: &str = "You were interrupted while you worked on what follows. Some of it may be done already: check \
    first, and repeat nothing.";

/// For an agent that remembers its earlier turns: the messages that it has not answered.
pub(super) fn unanswered(messages: &[Message], was_interrupted: bool) -> Content {
    let start = messages.iter().rposition(|message| !matches!(message, Message::User(_))).map_or(0, |last| last + 1);
    let own = &messages[start..];
    let parts = was_interrupted.then_some(INTERRUPTED).into_iter().chain(own.iter().filter_map(prompt_in));
    let text = Content::from(parts.collect::<Vec<_>>().join("\n\n"));
    own.iter().flat_map(Message::attachments).cloned().fold(text, Content::with)
}

/// For an agent that remembers nothing: its instructions, and all that was said.
pub(super) fn whole(instructions: &str, messages: &[Message], was_interrupted: bool) -> Arc<str> {
    let mut parts = vec![instructions.trim().to_owned()];
    parts.extend(was_interrupted.then(|| INTERRUPTED.to_owned()));
    for message in messages {
        match message {
            Message::Assistant(reply) => {
                parts.push(format!("You have worked on that, and answered:\n<answer>\n{}\n</answer>", reply.text));
            }
            other => parts.extend(prompt_in(other).map(str::to_owned)),
        }
    }
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n").into()
}

fn prompt_in(message: &Message) -> Option<&str> {
    if let Message::User(prompt) = message { Some(prompt.text()) } else { None }
}
