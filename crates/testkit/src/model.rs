//! A strict provider in which each model follows a script, and which keeps what it was asked.

use std::{collections::HashMap, sync::Arc};

use depute::{
    async_trait,
    llm::{LlmError, LlmProvider, Message, Preamble, Reply, Request, Usage},
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use crate::Script;

/// One request, as the model saw it.
#[derive(Clone, Debug)]
pub struct Asked {
    /// The model.
    pub model: String,
    /// Its instructions, tools and tuning.
    pub preamble: Preamble,
    /// The history.
    pub messages: Vec<Message>,
    /// The output cap.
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

    /// The first message.
    pub fn task(&self) -> &str {
        if let Some(Message::User(task)) = self.messages.first() { task } else { "" }
    }

    /// The texts of the results of the `step`th step that had any.
    pub fn results(&self, step: usize) -> Vec<&str> {
        let steps = self.messages.iter().filter_map(|it| if let Message::Results(all) = it { Some(all) } else { None });
        steps.skip(step).take(1).flat_map(|results| results.iter()).map(|result| &*result.content).collect()
    }

    /// The same, as JSON.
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

/// The provider. Clones share the scripts and the log.
#[derive(Clone, Debug, Default)]
pub struct Models(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    scripts: HashMap<String, Script>,
    log: Vec<Asked>,
    in_flight: usize,
    peak: usize,
}

impl Models {
    /// Gives a model its script.
    pub fn set(&self, model: &str, script: Script) {
        self.0.lock().scripts.insert(model.to_owned(), script);
    }

    /// Every request so far.
    pub fn log(&self) -> Vec<Asked> {
        self.0.lock().log.clone()
    }

    /// How many requests there have been.
    pub fn count(&self) -> usize {
        self.0.lock().log.len()
    }

    /// The requests to one model.
    pub fn asked(&self, model: &str) -> Vec<Asked> {
        self.0.lock().log.iter().filter(|asked| asked.model == model).cloned().collect()
    }

    /// The last request to one model.
    pub fn last(&self, model: &str) -> Asked {
        self.asked(model).pop().unwrap()
    }

    /// The most requests that were ever in flight at once.
    pub fn peak(&self) -> usize {
        self.0.lock().peak
    }
}

struct InFlight<'a>(&'a Models);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.0.lock().in_flight -= 1;
    }
}

#[async_trait]
impl LlmProvider for Models {
    /// A reply whose script sets no usage reports its input and ten tokens of output.
    async fn complete(&self, request: Request<'_>) -> Result<Reply, LlmError> {
        let Request { model, preamble, history, max_output_tokens: cap, may_call_tools, on_text } = request;
        assert!(history.open_calls().next().is_none() && cap > 0, "a server would reject this: {history:?}");
        let input_tokens = (preamble.size() + history.size()) as u64 / 4;
        let (model, preamble, messages) = (model.model.to_string(), preamble.clone(), history.messages().to_vec());
        let asked = Asked { model, preamble, messages, cap, may_call_tools, input_tokens, at: Instant::now() };
        let script = {
            let state = &mut *self.0.lock();
            state.in_flight += 1;
            state.peak = state.peak.max(state.in_flight);
            state.log.push(asked.clone());
            state.scripts.get(&asked.model).cloned()
        };
        let _in_flight = InFlight(self);
        let mut reply = script.unwrap_or_else(|| panic!("`{}` has no script", asked.model)).play(&asked).await?;
        reply.usage.get_or_insert(Usage::new(input_tokens, cap.min(10)));
        on_text.filter(|_| !reply.text.is_empty()).inspect(|on_text| on_text(&reply.text));
        Ok(reply)
    }
}
