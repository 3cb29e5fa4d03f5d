//! What an external agent has said and is doing, in bounded memory.

use std::collections::HashMap;

use agent_client_protocol::v1::schema::{
    self as acp, ContentBlock, ContentChunk, MessageId, SessionUpdate, ToolCallId, ToolCallStatus, ToolCallUpdate,
};
use depute::llm::ToolCall;

/// Of a longer answer the end is kept, since that is where an agent concludes.
const MAX_TEXT_BYTES: usize = 1 << 20;
/// Further calls are still reported, but a request to permit one must describe it itself.
const MAX_OPEN_CALLS: usize = 1024;

#[derive(Default)]
pub(super) struct Transcript {
    text: String,
    dropped: usize,
    /// The message that `text` ends in, unless a call has come since.
    message: Option<Option<MessageId>>,
    open_calls: HashMap<ToolCallId, acp::ToolCall>,
}

impl Transcript {
    /// Takes an update in. Returns the call that it announces, if any.
    pub(super) fn note(&mut self, update: SessionUpdate) -> Option<ToolCall> {
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => self.append(chunk),
            SessionUpdate::ToolCall(call) => {
                let announced = as_own(&call);
                self.message = None;
                self.keep(call);
                return Some(announced);
            }
            SessionUpdate::ToolCallUpdate(update) => {
                if let Some(mut call) = self.open_calls.remove(&update.tool_call_id) {
                    call.update(update.fields);
                    self.keep(call);
                }
            }
            _ => {}
        }
        None
    }

    /// The whole call that a permission request is about. The request need only carry what has changed.
    pub(super) fn complete(&self, update: ToolCallUpdate) -> acp::ToolCall {
        let known = self.open_calls.get(&update.tool_call_id).cloned();
        let mut call = known.unwrap_or_else(|| acp::ToolCall::new(update.tool_call_id, ""));
        call.update(update.fields);
        call
    }

    pub(super) fn into_text(mut self) -> String {
        self.trim();
        match self.dropped {
            0 => self.text,
            dropped => format!("[The first {dropped} bytes of this answer were dropped.]\n{}", self.text),
        }
    }

    fn keep(&mut self, call: acp::ToolCall) {
        let is_open = !matches!(call.status, ToolCallStatus::Completed | ToolCallStatus::Failed);
        if is_open && self.open_calls.len() < MAX_OPEN_CALLS {
            self.open_calls.insert(call.tool_call_id.clone(), call);
        }
    }

    fn append(&mut self, chunk: ContentChunk) {
        let text = match chunk.content {
            ContentBlock::Text(block) => block.text,
            ContentBlock::ResourceLink(link) => link.uri,
            _ => "[content that is not text]".to_owned(),
        };
        if self.message.as_ref() != Some(&chunk.message_id) && !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push_str("\n\n");
        }
        self.message = Some(chunk.message_id);
        self.text.push_str(&text);
        // Trimming moves what is kept, so it waits until as much again has come.
        if self.text.len() > 2 * MAX_TEXT_BYTES {
            self.trim();
        }
    }

    fn trim(&mut self) {
        let excess = self.text.ceil_char_boundary(self.text.len().saturating_sub(MAX_TEXT_BYTES));
        self.text.drain(..excess);
        self.dropped += excess;
    }
}

/// A call in Depute's terms. Where the agent does not name its tool, the call's title stands in.
pub(super) fn as_own(call: &acp::ToolCall) -> ToolCall {
    ToolCall {
        id: call.tool_call_id.to_string(),
        name: call.name.as_ref().unwrap_or(&call.title).clone(),
        arguments: call.raw_input.as_ref().map_or_else(|| "{}".to_owned(), ToString::to_string),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_answer_keeps_its_end_and_says_what_is_missing() {
        let (mut transcript, piece) = (Transcript::default(), "€".repeat(1000));
        for text in std::iter::repeat_n(&*piece, 2000).chain(["end"]) {
            transcript.note(SessionUpdate::AgentMessageChunk(ContentChunk::new(text.into())));
            assert!(transcript.text.len() <= 2 * MAX_TEXT_BYTES);
        }
        let text = transcript.into_text();
        let (note, kept) = text.split_once('\n').unwrap();
        assert_eq!(note, format!("[The first {} bytes of this answer were dropped.]", 6_000_003 - kept.len()));
        assert!(kept.ends_with("€end") && (MAX_TEXT_BYTES - 3..=MAX_TEXT_BYTES).contains(&kept.len()));
    }
}
