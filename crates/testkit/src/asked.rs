//! A request that a scripted model was sent, and the questions that tests put to it.

use depute::llm::{Message, Preamble};
use serde_json::Value;
use tokio::time::Instant;

/// One request, as the model saw it.
#[derive(Clone, Debug)]
pub struct Asked {
    /// The model's name, without its provider.
    pub model: String,
    /// Its instructions, tools and tuning.
    pub preamble: Preamble,
    /// The history.
    pub messages: Vec<Message>,
    /// The most output tokens that the request allows.
    pub cap: u64,
    /// False on a closing request.
    pub may_call_tools: bool,
    /// A token for every four bytes of input.
    pub input_tokens: u64,
    /// When it arrived.
    pub at: Instant,
}

impl Asked {
    /// How many replies the history holds.
    pub fn step(&self) -> usize {
        self.messages.iter().filter(|message| matches!(message, Message::Assistant(_))).count()
    }

    /// The names of the tools.
    pub fn tools(&self) -> Vec<&str> {
        self.preamble.tools().iter().map(|tool| tool.name()).collect()
    }

    /// The system prompt.
    pub fn system(&self) -> &str {
        self.preamble.instructions().unwrap_or_default()
    }

    /// The first message.
    pub fn task(&self) -> &str {
        if let Some(Message::User(task)) = self.messages.first() { task } else { "" }
    }

    /// The texts of the results of the `step`th step that had any.
    pub fn results(&self, step: usize) -> Vec<&str> {
        let steps = self.messages.iter().filter_map(|it| if let Message::Results(all) = it { Some(all) } else { None });
        steps.skip(step).take(1).flat_map(|results| results.iter()).map(|result| &*result.content).collect()
    }

    /// The [`results`](Self::results) of that step, parsed as JSON. It panics at one that is not JSON.
    pub fn delegations(&self, step: usize) -> Vec<Value> {
        self.results(step).into_iter().map(|text| serde_json::from_str(text).unwrap()).collect()
    }

    /// Whether `text` stands anywhere in the history.
    pub fn mentions(&self, text: &str) -> bool {
        self.messages.iter().any(|message| match message {
            Message::User(own) => own.contains(text),
            Message::Assistant(reply) => reply.text.contains(text),
            Message::Results(results) => results.iter().any(|result| result.content.contains(text)),
        })
    }
}
