//! The bytes of a run's attachments, which its messages name by hash.

use std::collections::BTreeMap;

use depute_llm::{Attachment, AttachmentHash, Content, Message, ToolResult};
use depute_turn_runner::thread::IllegalRecord;

#[derive(Clone, Debug, Default)]
pub(crate) struct Attachments(BTreeMap<AttachmentHash, Attachment>);

impl Attachments {
    pub(crate) fn has(&self, attachment: &Attachment) -> bool {
        self.0.contains_key(attachment.hash())
    }

    pub(super) fn insert(&mut self, attachment: Attachment) {
        self.0.insert(attachment.hash().clone(), attachment);
    }

    /// `message`, with the bytes of each attachment that it names.
    pub(super) fn fill_message(&self, message: &Message) -> Result<Message, IllegalRecord> {
        let fill_result = |result: &ToolResult| {
            Ok(ToolResult { attachments: self.with_bytes(&result.attachments)?, ..result.clone() })
        };
        Ok(match message {
            Message::User(content) => Message::User(self.fill(content)?),
            Message::Results(results) if message.attachments().next().is_some() => {
                Message::Results(results.iter().map(fill_result).collect::<Result<_, IllegalRecord>>()?)
            }
            other => other.clone(),
        })
    }

    pub(super) fn fill(&self, content: &Content) -> Result<Content, IllegalRecord> {
        let text = Content::from(content.text().clone());
        Ok(self.with_bytes(content.attachments())?.into_iter().fold(text, Content::with))
    }

    fn with_bytes(&self, named: &[Attachment]) -> Result<Vec<Attachment>, IllegalRecord> {
        let whole = named.iter().map(|attachment| attachment.filled_from(self.0.get(attachment.hash())?));
        whole.collect::<Option<_>>().ok_or(IllegalRecord("names an attachment that is not stored"))
    }
}
