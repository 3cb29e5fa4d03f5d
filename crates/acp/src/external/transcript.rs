//! What an external agent has said and is doing, in bounded memory. It passes each report on to the run.

use std::collections::HashMap;

use agent_client_protocol::v1::schema::{
    self as acp, ContentBlock, ContentChunk, Cost, MessageId, SessionId, SessionNotification, SessionUpdate,
    ToolCallId, ToolCallStatus, ToolCallUpdate,
};
use depute::{
    config::Usd,
    llm::ToolCall,
    subagent::{WorkerTask, worker::WorkerReport},
};

/// Of a longer answer the end is kept, since that is where an agent concludes.
const MAX_TEXT_BYTES: usize = 1 << 20;
/// Further calls are still reported, but a request to permit one must describe it itself.
const MAX_OPEN_CALLS: usize = 64;

pub(super) struct Transcript<'a> {
    task: &'a WorkerTask,
    /// `None` until the prompt is sent, while updates only replay what the session had.
    session: Option<SessionId>,
    has_calls: bool,
    answer: Answer,
    open_calls: HashMap<ToolCallId, OpenCall>,
}

struct OpenCall {
    call: acp::ToolCall,
    is_reported: bool,
}

/// The agent's messages, as one text.
#[derive(Default)]
struct Answer {
    text: String,
    dropped: usize,
    /// Whether `text` ends in a message that may go on. A call ends it.
    is_in_message: bool,
    /// The id of the last message, if the agent gives ids.
    message: Option<MessageId>,
}

impl<'a> Transcript<'a> {
    pub(super) fn new(task: &'a WorkerTask) -> Self {
        Self { task, session: None, has_calls: false, answer: Answer::default(), open_calls: HashMap::new() }
    }

    pub(super) fn begin(&mut self, session: SessionId) {
        self.session = Some(session);
    }

    /// Whether the agent has made a call in this turn, and so more than one request.
    pub(super) fn has_calls(&self) -> bool {
        self.has_calls
    }

    pub(super) fn note(&mut self, notification: SessionNotification) {
        if self.session.as_ref() != Some(&notification.session_id) {
            return;
        }
        match notification.update {
            SessionUpdate::AgentMessageChunk(chunk) => self.note_text(chunk),
            SessionUpdate::ToolCall(call) => {
                self.answer.is_in_message = false;
                let is_reported = self.open_calls.remove(&call.tool_call_id).is_some_and(|open| open.is_reported);
                self.note_call(OpenCall { call, is_reported });
            }
            SessionUpdate::ToolCallUpdate(update) => {
                if let Some(mut open) = self.open_calls.remove(&update.tool_call_id) {
                    open.call.update(update.fields);
                    self.note_call(open);
                }
            }
            SessionUpdate::UsageUpdate(usage) => {
                if let Some(cost) = usage.cost.and_then(in_dollars) {
                    self.task.supervisor.report(WorkerReport::SessionCost(cost));
                }
            }
            _ => {}
        }
    }

    /// The whole call that a permission request is about. The request need only carry what has changed, and may be the
    /// first that is heard of the call.
    pub(super) fn complete(&mut self, update: ToolCallUpdate) -> acp::ToolCall {
        let unheard = || OpenCall { call: acp::ToolCall::new(update.tool_call_id.clone(), ""), is_reported: false };
        let mut open = self.open_calls.remove(&update.tool_call_id).unwrap_or_else(unheard);
        open.call.update(update.fields);
        let call = open.call.clone();
        self.answer.is_in_message = false;
        self.note_call(open);
        call
    }

    /// The answer, once the calls that are still held back are reported.
    pub(super) fn finish(self) -> String {
        for open in self.open_calls.values().filter(|open| !open.is_reported) {
            (self.task.on_call)(&to_own_call(&open.call));
        }
        self.answer.into_text()
    }

    fn note_text(&mut self, chunk: ContentChunk) {
        let text = match chunk.content {
            ContentBlock::Text(block) => block.text,
            ContentBlock::ResourceLink(link) => link.uri,
            _ => "[content that is not text]".to_owned(),
        };
        // Under a schema only the last message is the answer, since earlier remarks would spoil its JSON.
        if self.task.has_result_schema && self.answer.begins_message(&chunk.message_id) {
            self.answer = Answer::default();
        }
        self.task.supervisor.report(WorkerReport::Text(&text));
        self.answer.append(chunk.message_id, &text);
    }

    /// Agents announce a call while the model still writes its arguments, so it is held back until it has some.
    fn note_call(&mut self, mut open: OpenCall) {
        self.has_calls = true;
        let has_ended = matches!(open.call.status, ToolCallStatus::Completed | ToolCallStatus::Failed);
        let is_kept = !has_ended && self.open_calls.len() < MAX_OPEN_CALLS;
        let has_arguments = open.call.raw_input.as_ref().is_some_and(|input| *input != serde_json::json!({}));
        if !open.is_reported && (has_arguments || !is_kept || open.call.status != ToolCallStatus::Pending) {
            (self.task.on_call)(&to_own_call(&open.call));
            open.is_reported = true;
        }
        if has_ended {
            let call_id = &open.call.tool_call_id.to_string();
            let is_error = open.call.status == ToolCallStatus::Failed;
            self.task.supervisor.report(WorkerReport::Answered { call_id, is_error });
        } else if is_kept {
            self.open_calls.insert(open.call.tool_call_id.clone(), open);
        }
    }
}

impl Answer {
    fn begins_message(&self, id: &Option<MessageId>) -> bool {
        !self.is_in_message || self.message != *id
    }

    fn append(&mut self, id: Option<MessageId>, text: &str) {
        if self.begins_message(&id) && !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push_str("\n\n");
        }
        self.is_in_message = true;
        self.message = id;
        self.text.push_str(text);
        // Trimming moves what is kept, so it waits until as much again has come.
        if self.text.len() > 2 * MAX_TEXT_BYTES {
            self.trim();
        }
    }

    fn into_text(mut self) -> String {
        self.trim();
        match self.dropped {
            0 => self.text,
            dropped => format!("[The first {dropped} bytes of this answer were dropped.]\n{}", self.text),
        }
    }

    fn trim(&mut self) {
        let excess = self.text.ceil_char_boundary(self.text.len().saturating_sub(MAX_TEXT_BYTES));
        self.text.drain(..excess);
        self.dropped += excess;
    }
}

/// A cost in another currency counts as not reported.
fn in_dollars(cost: Cost) -> Option<Usd> {
    if cost.currency.eq_ignore_ascii_case("USD") { cost.amount.try_into().ok() } else { None }
}

/// A call in Depute's terms. Where the agent does not name its tool, the call's title stands in.
pub(super) fn to_own_call(call: &acp::ToolCall) -> ToolCall {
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
        let (mut answer, piece) = (Answer::default(), "€".repeat(1000));
        for text in std::iter::repeat_n(&*piece, 2000).chain(["end"]) {
            answer.append(None, text);
            assert!(answer.text.len() <= 2 * MAX_TEXT_BYTES);
        }
        let text = answer.into_text();
        let (note, kept) = text.split_once('\n').unwrap();
        assert_eq!(note, format!("[The first {} bytes of this answer were dropped.]", 6_000_003 - kept.len()));
        assert!(kept.ends_with("€end") && (MAX_TEXT_BYTES - 3..=MAX_TEXT_BYTES).contains(&kept.len()));
    }
}
