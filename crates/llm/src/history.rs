//! A conversation that a strict server always accepts, and the cache of its encoded bytes.

use std::{
    collections::{HashMap, HashSet},
    fmt, mem,
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Content, Message, ModelRef, Reply, ToolCall, ToolResult, ToolSpec, elision};

/// The messages of one agent.
///
/// Call ids are unique, and nothing follows a reply until each of its calls has one result. Until then the step is
/// *open*, and its results so far are held aside.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(into = "Vec<Message>", try_from = "Vec<Message>")]
pub struct History {
    messages: Vec<Message>,
    size: usize,
    call_ids: HashSet<String>,
    /// For each call of the open step, its result if it has one.
    answers: HashMap<String, Option<ToolResult>>,
    unanswered: usize,
    /// No message before this index has anything left to elide.
    elided_to: usize,
    /// The messages before this index count as read, whether or not the model has replied to them.
    read_to: usize,
    /// Whether a message was ever added that had an attachment.
    had_attachments: bool,
    cache: EncodingCache,
}

/// A message or result that does not fit where the history stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a message is out of order: each call needs a unique id and one result before the conversation goes on")]
pub struct OutOfOrder;

impl History {
    /// A history of one message from the user.
    pub fn from_prompt(prompt: impl Into<Content>) -> Self {
        let mut history = Self::default();
        history.append(Message::user(prompt));
        history
    }

    /// The messages so far, without the results of an open step.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// The sum of [`Message::size`].
    pub fn size(&self) -> usize {
        self.size
    }

    /// The last message, if it is a reply.
    pub fn last_reply(&self) -> Option<&Arc<Reply>> {
        match self.messages.last() {
            Some(Message::Assistant(reply)) => Some(reply),
            _ => None,
        }
    }

    /// The calls of the open step that have no result yet.
    pub fn open_calls(&self) -> impl Iterator<Item = &ToolCall> {
        let calls = self.last_reply().into_iter().flat_map(|reply| &reply.calls);
        calls.filter(|call| matches!(self.answers.get(&call.id), Some(None)))
    }

    /// Whether the call with this id belongs to the open step, and has no result yet.
    pub fn is_open(&self, call_id: &str) -> bool {
        matches!(self.answers.get(call_id), Some(None))
    }

    /// The result that is held aside for this call of the open step, while others of that step have none.
    pub fn held_result(&self, call_id: &str) -> Option<&ToolResult> {
        self.answers.get(call_id)?.as_ref()
    }

    /// Whether any call still waits for its result.
    pub fn has_open_calls(&self) -> bool {
        self.unanswered > 0
    }

    /// Whether any message has an image or a document.
    pub fn has_attachments(&self) -> bool {
        self.had_attachments && self.messages.iter().any(|message| message.attachments().next().is_some())
    }

    /// Drops all but the first `length` messages. It fails if a step is open, or if the cut would open one.
    ///
    /// The ids of the dropped calls stay taken, so that no later call is mistaken for one of them.
    pub fn truncate(&mut self, length: usize) -> Result<(), OutOfOrder> {
        if self.has_open_calls() || matches!(self.messages.get(length), Some(Message::Results(_))) {
            return Err(OutOfOrder);
        }
        self.messages.truncate(length);
        self.read_to = self.read_to.min(self.messages.len());
        self.elided_to = self.elided_to.min(self.messages.len().saturating_sub(1));
        self.recount();
        Ok(())
    }

    /// Adds a message. [`Message::Results`] may hold any of the open calls' results, in any order.
    pub fn push(&mut self, message: Message) -> Result<(), OutOfOrder> {
        match &message {
            Message::Results(results) => return results.iter().try_for_each(|result| self.answer(result.clone())),
            _ if self.unanswered > 0 => return Err(OutOfOrder),
            Message::User(_) => {}
            Message::Assistant(reply) => {
                let answers: HashMap<_, _> = reply.calls.iter().map(|call| (call.id.clone(), None)).collect();
                if answers.len() < reply.calls.len() || answers.keys().any(|id| self.call_ids.contains(id)) {
                    return Err(OutOfOrder);
                }
                self.call_ids.extend(answers.keys().cloned());
                self.unanswered = answers.len();
                self.answers = answers;
            }
        }
        self.append(message);
        Ok(())
    }

    /// Mends what a server would reject when `reply` came back to it: missing, repeated or odd ids, illegal tool
    /// names, and empty arguments.
    pub fn repair(&self, reply: &mut Reply) {
        let mut seen = HashSet::new();
        for call in &mut reply.calls {
            while !ToolSpec::is_legal_name(&call.id) || self.call_ids.contains(&call.id) || seen.contains(&call.id) {
                // Nine letters and digits is the one form that every API takes.
                call.id = std::iter::repeat_with(fastrand::alphanumeric).take(9).collect();
            }
            if !ToolSpec::is_legal_name(&call.name) {
                let legal = call.name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
                call.name = "invalid_".chars().chain(legal).take(64).collect();
            }
            if matches!(call.arguments.trim(), "" | "null") {
                call.arguments = "{}".into();
            }
            seen.insert(&call.id);
        }
    }

    /// Puts `head` in place of all but the last `kept` messages. It fails if a step is open, or if that would part
    /// results from their calls.
    pub fn replace_start(&mut self, head: Content, kept: usize) -> Result<(), OutOfOrder> {
        let start = self.messages.len().checked_sub(kept).ok_or(OutOfOrder)?;
        if self.has_open_calls() || matches!(self.messages.get(start), Some(Message::Results(_))) {
            return Err(OutOfOrder);
        }
        self.messages.splice(..start, [Message::User(head)]);
        self.elided_to = 0;
        self.read_to = 0;
        self.recount();
        Ok(())
    }

    /// The results that the model has not replied to yet.
    pub fn newest_results(&self) -> &[ToolResult] {
        match self.last_reply_index().and_then(|index| self.messages.get(index + 1)) {
            Some(Message::Results(results)) => results,
            _ => &[],
        }
    }

    /// Changes the text or the attachments of each of the [newest results](Self::newest_results).
    pub fn rewrite_newest_results(&mut self, mut rewrite: impl FnMut(&mut ToolResult)) {
        let newest = self.last_reply_index().and_then(|index| self.messages.get_mut(index + 1));
        let Some(Message::Results(results)) = newest else { return };
        for result in Arc::make_mut(results) {
            let call_id = result.call_id.clone();
            rewrite(result);
            // A result must stay paired with its call, whatever `rewrite` does.
            result.call_id = call_id;
        }
        self.recount();
    }

    /// Takes the reasoning and the long arguments out of the reply that the [newest results](Self::newest_results)
    /// answer, and cuts its text to `text_bytes`.
    pub fn shorten_last_reply(&mut self, text_bytes: usize) {
        if self.newest_results().is_empty() {
            return;
        }
        let Some(index) = self.last_reply_index() else { return };
        elision::elide(&mut self.messages[index], &|result| result.content.clone());
        if let Message::Assistant(reply) = &mut self.messages[index] {
            let reply = Arc::make_mut(reply);
            reply.replay = None;
            reply.text.truncate(reply.text.floor_char_boundary(text_bytes));
        }
        self.recount();
    }

    /// Removes long results and long arguments, the oldest first, until `bytes` are freed, and returns how many were.
    /// `note` gives the short text that stands in place of a result. The last reply and what follows it are kept.
    pub fn elide(&mut self, bytes: usize, note: impl Fn(&ToolResult) -> Arc<str>) -> usize {
        let read = self.read_count();
        let mut freed = 0;
        while freed < bytes && self.elided_to < read {
            let message = &mut self.messages[self.elided_to];
            let before = message.size();
            elision::elide(message, &note);
            freed += before.saturating_sub(message.size());
            self.elided_to += 1;
        }
        self.recount();
        freed
    }

    /// Lets [`elide`](Self::elide) take all results so far. Those that overflowed the window were never read, and
    /// would otherwise stay in every later request.
    pub fn mark_as_read(&mut self) {
        self.read_to = self.messages.len();
    }

    /// Whether [`elide`](Self::elide) could free anything.
    pub fn has_elidable(&self) -> bool {
        self.messages[..self.read_count()].iter().skip(self.elided_to).any(elision::has_bulk)
    }

    /// The messages in `reader`'s wire format, in a row. `encode` is called only for messages that it has not yet
    /// encoded for this reader; its first argument is the message's index.
    pub fn encoded(&self, reader: &ModelRef, mut encode: impl FnMut(usize, &Message, &mut Vec<u8>)) -> Bytes {
        self.cache.extend(reader, self.messages.len(), |index, out| {
            let message = &self.messages[index];
            make_room(out, message.size());
            encode(index, message, out);
        })
    }

    /// Frees the encoded bytes.
    pub fn forget_encoding(&self) {
        *self.cache.0.lock() = Encoded::default();
    }

    /// How many messages the model has read: those before its last reply.
    fn read_count(&self) -> usize {
        self.last_reply_index().unwrap_or(0).max(self.read_to)
    }

    fn last_reply_index(&self) -> Option<usize> {
        self.messages.iter().rposition(|message| matches!(message, Message::Assistant(_)))
    }

    /// Brings the size and the cache up to date, after any change but an addition.
    fn recount(&mut self) {
        self.size = self.messages.iter().map(Message::size).sum();
        self.forget_encoding();
    }

    /// Holds a result aside. The last of its step closes that, with all the results in the order of their calls.
    fn answer(&mut self, result: ToolResult) -> Result<(), OutOfOrder> {
        let Some(slot @ None) = self.answers.get_mut(&result.call_id) else { return Err(OutOfOrder) };
        *slot = Some(result);
        self.unanswered -= 1;
        if self.unanswered == 0 {
            let mut answers = mem::take(&mut self.answers);
            let calls = self.last_reply().into_iter().flat_map(|reply| &reply.calls);
            let results = calls.filter_map(|call| answers.remove(&call.id).flatten()).collect();
            self.append(Message::Results(results));
        }
        Ok(())
    }

    fn append(&mut self, message: Message) {
        self.size += message.size();
        self.had_attachments |= message.attachments().next().is_some();
        self.messages.push(message);
    }
}

/// Two histories that say the same are shown the same, whatever each has cached.
impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let calls = self.last_reply().into_iter().flat_map(|reply| &reply.calls);
        let held: Vec<_> = calls.filter_map(|call| self.answers.get(&call.id)?.as_ref()).collect();
        f.debug_struct("History").field("messages", &self.messages).field("held_results", &held).finish()
    }
}

impl TryFrom<Vec<Message>> for History {
    type Error = OutOfOrder;

    fn try_from(messages: Vec<Message>) -> Result<Self, OutOfOrder> {
        let mut history = Self::default();
        messages.into_iter().try_for_each(|message| history.push(message))?;
        Ok(history)
    }
}

impl From<History> for Vec<Message> {
    fn from(mut history: History) -> Self {
        let partial: Arc<[_]> = history.answers.into_values().flatten().collect();
        if !partial.is_empty() {
            history.messages.push(Message::Results(partial));
        }
        history.messages
    }
}

/// The encoded form of a list that only grows, for one reader at a time. A clone starts empty.
#[derive(Debug, Default)]
pub(crate) struct EncodingCache(Mutex<Encoded>);

#[derive(Debug, Default)]
struct Encoded {
    reader: Option<ModelRef>,
    items: usize,
    bytes: Bytes,
}

impl EncodingCache {
    /// The first `items` items in a row, after encoding those that are new to `reader`.
    pub(crate) fn extend(&self, reader: &ModelRef, items: usize, mut encode: impl FnMut(usize, &mut Vec<u8>)) -> Bytes {
        let mut cached = self.0.lock();
        if cached.reader.as_ref() != Some(reader) {
            *cached = Encoded { reader: Some(reader.clone()), ..Encoded::default() };
        }
        if cached.items < items {
            // The cache is empty meanwhile, so a panic in `encode` leaves it true.
            let done = mem::take(&mut cached.items);
            // Once the last request has let go of its handle, this takes the buffer back without a copy.
            let mut buffer = Vec::from(mem::take(&mut cached.bytes));
            for index in done..items {
                encode(index, &mut buffer);
            }
            cached.bytes = buffer.into();
            cached.items = items;
        }
        cached.bytes.clone()
    }
}

/// Makes room for a message of `size` bytes and its escapes. A `Vec` would double, and thousands of agents each keep one.
fn make_room(buffer: &mut Vec<u8>, size: usize) {
    let needed = size + size / 4 + 256;
    if buffer.capacity() - buffer.len() < needed {
        buffer.reserve_exact(needed + buffer.len() / 4);
    }
}

impl Clone for EncodingCache {
    fn clone(&self) -> Self {
        Self::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(history: &mut History, ids: &[&str]) -> Vec<ToolCall> {
        let mut reply = Reply::calls(ids.iter().map(|&id| ToolCall { id: id.into(), ..ToolCall::new("a.b", "") }));
        history.repair(&mut reply);
        let calls = reply.calls.clone();
        history.push(Message::Assistant(reply.into())).unwrap();
        calls
    }

    fn answer(history: &mut History, call: &ToolCall, text: &str) -> Result<(), OutOfOrder> {
        history.push(Message::Results([ToolResult::ok(call, text)].into()))
    }

    fn results(history: &History) -> Vec<&str> {
        let steps =
            history.messages().iter().filter_map(|it| if let Message::Results(all) = it { Some(all) } else { None });
        steps.flat_map(|all| all.iter()).map(|result| &*result.content).collect()
    }

    #[test]
    fn repair_gives_unique_ids_legal_names_and_arguments() {
        let mut history = History::from_prompt("go");
        let calls = step(&mut history, &["x", "x", "", "has space"]);
        assert_eq!(calls[0], ToolCall { id: "x".into(), name: "invalid_a_b".into(), arguments: "{}".into() });
        assert_eq!(calls.iter().map(|call| &call.id).collect::<HashSet<_>>().len(), 4);
        calls.iter().for_each(|call| answer(&mut history, call, "").unwrap());
        assert_ne!(step(&mut history, &["x"])[0].id, "x");
    }

    #[test]
    fn a_step_closes_in_call_order_once_every_call_is_answered() {
        let mut history = History::from_prompt("go");
        let calls = step(&mut history, &["a", "b"]);
        answer(&mut history, &calls[1], "second").unwrap();
        assert_eq!(answer(&mut history, &calls[1], "again"), Err(OutOfOrder));
        assert_eq!(history.push(Message::user("early")), Err(OutOfOrder));

        let mut history: History = serde_json::from_str(&serde_json::to_string(&history).unwrap()).unwrap();
        assert_eq!(history.open_calls().collect::<Vec<_>>(), [&calls[0]]);
        answer(&mut history, &calls[0], "first").unwrap();
        assert_eq!(results(&history), ["first", "second"]);
    }

    #[test]
    fn elision_takes_the_oldest_results_and_keeps_the_unseen() {
        let (mut history, long) = (History::from_prompt("go"), "x".repeat(1000));
        for id in ["a", "b", "c"] {
            let calls = step(&mut history, &[id]);
            answer(&mut history, &calls[0], &long).unwrap();
        }
        let mut elide = |bytes| (history.elide(bytes, |_| "gone".into()), results(&history).join(" "));
        assert_eq!(elide(1), (996, format!("gone {long} {long}")));
        assert_eq!(elide(usize::MAX), (996, format!("gone gone {long}")));
        assert_eq!(elide(usize::MAX).0, 0);
        assert_eq!(history.size(), history.messages().iter().map(Message::size).sum::<usize>());
    }

    #[test]
    fn each_message_is_encoded_once_for_a_reader() {
        let reader = |model: &str| ModelRef { provider: "p".into(), model: model.into() };
        let mut history = History::from_prompt("go");
        let encode = |history: &History, model, mark| history.encoded(&reader(model), |_, _, out| out.push(mark));
        assert_eq!(encode(&history, "m", b'1'), "1");
        history.push(Message::user("more")).unwrap();
        assert_eq!(encode(&history, "m", b'2'), "12");
        assert_eq!(encode(&history, "other", b'3'), "33");
    }
}
