//! A request as one model can take it: what was asked for, less what that model has refused.

use std::borrow::Cow;

use depute_config::Effort;
use depute_llm::{Attachment, Message, Reply, Request, ToolResult, ToolSpec};
use serde_json::{Value, value::RawValue};

use super::fingerprints;
use crate::{
    lessons::{Feature, Lessons},
    media::Media,
};

/// Takes any arguments, in every API.
const LOOSE_SCHEMA: &str = r#"{"type":"object","properties":{},"additionalProperties":true}"#;

/// A request, and what is known of its model.
#[derive(Clone, Copy)]
pub(crate) struct AdaptedRequest<'a> {
    pub(crate) request: &'a Request<'a>,
    pub(crate) lessons: &'a Lessons,
}

/// A message, and what its encoding depends on.
#[derive(Clone, Copy)]
pub(crate) struct PlacedMessage<'a> {
    pub(super) message: &'a Message,
    pub(super) previous: Option<&'a Message>,
    /// What the model wrote beside a reply's text and calls, if that goes back to it.
    pub(super) replay: Option<&'a RawValue>,
    /// Whether the reply began a search that can no longer be finished.
    pub(super) has_abandoned_search: bool,
}

impl<'a> AdaptedRequest<'a> {
    pub(super) fn model(self) -> &'a str {
        &self.request.model.model
    }

    pub(super) fn allows(self, feature: Feature) -> bool {
        self.lessons.allow(feature)
    }

    pub(super) fn cap(self) -> u64 {
        self.lessons.cap(self.request.max_output_tokens)
    }

    pub(super) fn temperature(self) -> Option<f64> {
        self.request.preamble.tuning().temperature.filter(|_| self.allows(Feature::Temperature))
    }

    /// The effort that was asked for, whether or not the model takes it as a level.
    pub(super) fn effort(self) -> Option<Effort> {
        self.request.preamble.tuning().effort
    }

    /// The nearest level of effort that the model is not known to lack.
    pub(super) fn level(self) -> Option<Effort> {
        let effort = self.effort().filter(|_| self.allows(Feature::Effort))?;
        Some(if self.allows(Feature::RareEffort) { effort } else { effort.clamp(Effort::Low, Effort::High) })
    }

    pub(super) fn tools(self) -> &'a [ToolSpec] {
        self.request.preamble.tools()
    }

    /// Whether the provider may search for this reply.
    pub(crate) fn may_search(self) -> bool {
        self.request.may_call_tools && self.declares_search()
    }

    /// Whether search is among the tools. A closing request keeps it there, so that the provider's cache holds.
    pub(super) fn declares_search(self) -> bool {
        let is_off = self.request.max_searches == 0 && self.request.may_call_tools;
        self.request.preamble.native_search() && self.allows(Feature::Search) && !is_off
    }

    /// Whether there is anything to declare, for an API that lists its own search among the tools.
    pub(super) fn has_tools(self) -> bool {
        self.declares_search() || !self.tools().is_empty()
    }

    /// A tool's description and its schema as JSON. A schema that the server has rejected moves into the
    /// description, where the model can still read it.
    pub(super) fn declaration(self, tool: &'a ToolSpec) -> (Cow<'a, str>, &'a str) {
        let description = tool.description();
        let schema = tool.parameters().get();
        if self.lessons.has_rejected(|| fingerprints::tool(tool)) {
            return (format!("{description}\n\nIts arguments follow this JSON Schema: {schema}").into(), LOOSE_SCHEMA);
        }
        (description.into(), schema)
    }

    /// The schema of the answer, unless the server has rejected it.
    pub(super) fn result_schema(self) -> Option<&'a Value> {
        self.request.result_schema.filter(|schema| !self.lessons.has_rejected(|| fingerprints::result_schema(schema)))
    }

    /// A result's text, and the attachments to send with it. For each of the others, the text gains a note.
    pub(super) fn shown(self, result: &'a ToolResult) -> (Cow<'a, str>, Vec<&'a Attachment>) {
        let (sent, left_out): (Vec<_>, Vec<_>) = result.attachments.iter().partition(|it| self.takes_from_a_tool(it));
        let mut text = Cow::Borrowed(&*result.content);
        for attachment in left_out {
            let kind = attachment.media_type();
            text.to_mut().push_str(&format!("\n[The file ({kind:.100}) is left out: this model cannot read it.]"));
        }
        (text, sent)
    }

    pub(super) fn takes_from_a_tool(self, attachment: &Attachment) -> bool {
        let takes_kind = match Media::of(attachment) {
            Some(Media::Image) => self.allows(Feature::ToolImages),
            Some(Media::Pdf) => self.allows(Feature::ToolDocuments),
            None => false,
        };
        takes_kind && !self.lessons.has_rejected(|| fingerprints::attachment(attachment))
    }

    /// The reply's replay, if this model wrote it.
    pub(super) fn own_replay(self, reply: &'a Reply) -> Option<&'a RawValue> {
        reply.replay_for(self.request.model)
    }
}
