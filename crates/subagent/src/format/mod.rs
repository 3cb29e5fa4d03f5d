//! The stored forms of the public types that records hold.
//!
//! These types are the journal's format, and nothing else uses them. A public type can therefore change without a
//! migration: only its conversion here has to follow.

mod money;

use std::{borrow::Cow, sync::Arc, time::Duration};

use depute_config::patterns::CommandPattern;
use depute_llm::{Attachment, AttachmentHash, Content, Finish, Message, ModelRef, Reply, ToolCall, ToolResult, Usage};
use depute_turn_runner::{
    Decision, Outcome, Refusal, RefusalReason, Ruling, Status,
    thread::{Cut, Purpose, Reminder},
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};
use serde_json::value::RawValue;

pub(crate) use self::money::unheard;

/// A type that the journal holds in a form of its own. Mark such a field `#[serde(with = "format")]`.
pub(crate) trait Stored: Sized + 'static {
    type Form<'a>: Serialize + DeserializeOwned;

    fn to_form(&self) -> Self::Form<'_>;

    /// The error says what is wrong with the form.
    fn from_form(form: Self::Form<'_>) -> Result<Self, &'static str>;
}

pub(crate) fn serialize<T: Stored, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    value.to_form().serialize(serializer)
}

pub(crate) fn deserialize<'de, T: Stored, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::from_form(T::Form::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

impl<T: Stored> Stored for Box<T> {
    type Form<'a> = T::Form<'a>;

    fn to_form(&self) -> Self::Form<'_> {
        T::to_form(self)
    }

    fn from_form(form: Self::Form<'_>) -> Result<Self, &'static str> {
        T::from_form(form).map(Box::new)
    }
}

impl<T: Stored> Stored for Vec<T> {
    type Form<'a> = Vec<T::Form<'a>>;

    fn to_form(&self) -> Self::Form<'_> {
        self.iter().map(T::to_form).collect()
    }

    fn from_form(form: Self::Form<'_>) -> Result<Self, &'static str> {
        form.into_iter().map(T::from_form).collect()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MessageForm<'a> {
    User(ContentForm<'a>),
    Assistant(ReplyForm<'a>),
    Results(Vec<ResultForm<'a>>),
}

impl Stored for Message {
    type Form<'a> = MessageForm<'a>;

    fn to_form(&self) -> MessageForm<'_> {
        match self {
            Self::User(content) => MessageForm::User(content.to_form()),
            Self::Assistant(reply) => MessageForm::Assistant(reply.to_form()),
            Self::Results(results) => MessageForm::Results(results.iter().map(Stored::to_form).collect()),
        }
    }

    fn from_form(form: MessageForm<'_>) -> Result<Self, &'static str> {
        Ok(match form {
            MessageForm::User(content) => Self::User(Content::from_form(content)?),
            MessageForm::Assistant(reply) => Self::Assistant(Reply::from_form(reply)?.into()),
            MessageForm::Results(results) => Self::Results(Vec::<ToolResult>::from_form(results)?.into()),
        })
    }
}

/// An attachment's media type and hash. Its bytes are in an earlier record of their own.
type ReferenceForm<'a> = (Cow<'a, str>, AttachmentHash);

fn references(attachments: &[Attachment]) -> Vec<ReferenceForm<'_>> {
    attachments.iter().map(|attachment| (attachment.media_type().into(), attachment.hash().clone())).collect()
}

fn referenced(forms: Vec<ReferenceForm<'_>>) -> impl Iterator<Item = Attachment> {
    forms.into_iter().map(|(media_type, hash)| Attachment::reference(&media_type, hash))
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum ContentForm<'a> {
    Text(Cow<'a, str>),
    Attached { text: Cow<'a, str>, attachments: Vec<ReferenceForm<'a>> },
}

impl Stored for Content {
    type Form<'a> = ContentForm<'a>;

    fn to_form(&self) -> ContentForm<'_> {
        let text = Cow::Borrowed(&**self);
        if self.attachments().is_empty() {
            return ContentForm::Text(text);
        }
        ContentForm::Attached { text, attachments: references(self.attachments()) }
    }

    fn from_form(form: ContentForm<'_>) -> Result<Self, &'static str> {
        Ok(match form {
            ContentForm::Text(text) => Self::from(&*text),
            ContentForm::Attached { text, attachments } => referenced(attachments).fold(Self::from(&*text), Self::with),
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct AttachmentForm<'a> {
    media_type: Cow<'a, str>,
    base64: String,
}

impl Stored for Attachment {
    type Form<'a> = AttachmentForm<'a>;

    fn to_form(&self) -> AttachmentForm<'_> {
        AttachmentForm { media_type: self.media_type().into(), base64: self.to_base64() }
    }

    fn from_form(form: AttachmentForm<'_>) -> Result<Self, &'static str> {
        Self::from_base64(&form.media_type, &form.base64).ok_or("an attachment is not Base64")
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ReplyForm<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    text: Cow<'a, str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    calls: Vec<CallForm<'a>>,
    finish: Finish,
    /// Input, output, read from a cache, written to one.
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<[u64; 4]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replay: Option<Cow<'a, RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    author: Option<ModelForm>,
}

#[derive(Serialize, Deserialize)]
struct ModelForm {
    provider: Arc<str>,
    model: Arc<str>,
}

impl Stored for Reply {
    type Form<'a> = ReplyForm<'a>;

    fn to_form(&self) -> ReplyForm<'_> {
        let counts = |it: Usage| [it.input_tokens, it.output_tokens, it.cache_read_tokens, it.cache_write_tokens];
        ReplyForm {
            text: self.text.as_str().into(),
            calls: self.calls.to_form(),
            finish: self.finish,
            usage: self.usage.map(counts),
            replay: self.replay.as_deref().map(Cow::Borrowed),
            author: self.author.clone().map(|ModelRef { provider, model }| ModelForm { provider, model }),
        }
    }

    fn from_form(form: ReplyForm<'_>) -> Result<Self, &'static str> {
        let usage = |[input, output, cache_read_tokens, cache_write_tokens]: [u64; 4]| Usage {
            cache_read_tokens,
            cache_write_tokens,
            ..Usage::new(input, output)
        };
        Ok(Self {
            text: form.text.into_owned(),
            calls: Vec::from_form(form.calls)?,
            finish: form.finish,
            usage: form.usage.map(usage),
            replay: form.replay.map(Cow::into_owned),
            author: form.author.map(|ModelForm { provider, model }| ModelRef { provider, model }),
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CallForm<'a> {
    id: Cow<'a, str>,
    name: Cow<'a, str>,
    arguments: Cow<'a, str>,
}

impl Stored for ToolCall {
    type Form<'a> = CallForm<'a>;

    fn to_form(&self) -> CallForm<'_> {
        CallForm { id: (&self.id).into(), name: (&self.name).into(), arguments: (&self.arguments).into() }
    }

    fn from_form(form: CallForm<'_>) -> Result<Self, &'static str> {
        Ok(Self { id: form.id.into(), name: form.name.into(), arguments: form.arguments.into() })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ResultForm<'a> {
    call_id: Cow<'a, str>,
    name: Cow<'a, str>,
    content: Arc<str>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    attachments: Vec<ReferenceForm<'a>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_error: bool,
}

impl Stored for ToolResult {
    type Form<'a> = ResultForm<'a>;

    fn to_form(&self) -> ResultForm<'_> {
        let Self { call_id, name, content, attachments, is_error } = self;
        ResultForm {
            call_id: call_id.into(),
            name: name.into(),
            content: content.clone(),
            attachments: references(attachments),
            is_error: *is_error,
        }
    }

    fn from_form(form: ResultForm<'_>) -> Result<Self, &'static str> {
        let attachments = referenced(form.attachments).collect();
        Ok(Self {
            call_id: form.call_id.into(),
            name: form.name.into(),
            content: form.content,
            attachments,
            is_error: form.is_error,
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CutForm {
    bytes: usize,
    attachments: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reply_bytes: Option<usize>,
}

impl Stored for Cut {
    type Form<'a> = CutForm;

    fn to_form(&self) -> CutForm {
        CutForm { bytes: self.bytes, attachments: self.attachments, reply_bytes: self.reply_bytes }
    }

    fn from_form(CutForm { bytes, attachments, reply_bytes }: CutForm) -> Result<Self, &'static str> {
        Ok(Self { bytes, attachments, reply_bytes })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct OutcomeForm<'a> {
    status: Status,
    output: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    error: Option<Cow<'a, str>>,
}

impl Stored for Outcome {
    type Form<'a> = OutcomeForm<'a>;

    fn to_form(&self) -> OutcomeForm<'_> {
        OutcomeForm { status: self.status, output: self.output.clone(), error: self.error.as_deref().map(Cow::from) }
    }

    fn from_form(form: OutcomeForm<'_>) -> Result<Self, &'static str> {
        Ok(Self { status: form.status, output: form.output, error: form.error.map(Cow::into_owned) })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RefusalForm<'a> {
    agent_id: Cow<'a, str>,
    reason: RefusalReason,
    message: Cow<'a, str>,
}

impl Stored for Refusal {
    type Form<'a> = RefusalForm<'a>;

    fn to_form(&self) -> RefusalForm<'_> {
        RefusalForm { agent_id: (&self.agent_id).into(), reason: self.reason, message: (&self.message).into() }
    }

    fn from_form(form: RefusalForm<'_>) -> Result<Self, &'static str> {
        Ok(Self { agent_id: form.agent_id.into(), reason: form.reason, message: form.message.into() })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RulingForm {
    No(String),
    Once,
    ForAgent(Duration),
    ForPatterns(Vec<CommandPattern>),
}

impl Stored for Ruling {
    type Form<'a> = RulingForm;

    fn to_form(&self) -> RulingForm {
        match self.decision() {
            Decision::Once if self.patterns().is_empty() => RulingForm::Once,
            Decision::Once => RulingForm::ForPatterns(self.patterns().to_vec()),
            Decision::ForAgent(length) => RulingForm::ForAgent(length),
            _ => RulingForm::No(self.reason().unwrap_or_default().to_owned()),
        }
    }

    fn from_form(form: RulingForm) -> Result<Self, &'static str> {
        Ok(match form {
            RulingForm::No(reason) => Self::deny(reason),
            RulingForm::Once => Decision::Once.into(),
            RulingForm::ForAgent(length) => Decision::ForAgent(length).into(),
            RulingForm::ForPatterns(patterns) => Self::for_patterns(patterns),
        })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ReminderForm {
    Closing,
    CutOff,
    Schema,
    NoAnswer,
    Repeating,
    Hook,
}

impl Stored for Reminder {
    type Form<'a> = ReminderForm;

    fn to_form(&self) -> ReminderForm {
        match self {
            Self::Closing => ReminderForm::Closing,
            Self::CutOff => ReminderForm::CutOff,
            Self::Schema => ReminderForm::Schema,
            Self::NoAnswer => ReminderForm::NoAnswer,
            Self::Repeating => ReminderForm::Repeating,
            Self::Hook => ReminderForm::Hook,
        }
    }

    fn from_form(form: ReminderForm) -> Result<Self, &'static str> {
        Ok(match form {
            ReminderForm::Closing => Self::Closing,
            ReminderForm::CutOff => Self::CutOff,
            ReminderForm::Schema => Self::Schema,
            ReminderForm::NoAnswer => Self::NoAnswer,
            ReminderForm::Repeating => Self::Repeating,
            ReminderForm::Hook => Self::Hook,
        })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PurposeForm {
    Task,
    Summary,
}

impl Stored for Purpose {
    type Form<'a> = PurposeForm;

    fn to_form(&self) -> PurposeForm {
        match self {
            Self::Task => PurposeForm::Task,
            Self::Summary => PurposeForm::Summary,
        }
    }

    fn from_form(form: PurposeForm) -> Result<Self, &'static str> {
        Ok(match form {
            PurposeForm::Task => Self::Task,
            PurposeForm::Summary => Self::Summary,
        })
    }
}
