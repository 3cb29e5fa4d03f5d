//! A strict provider in which each model follows a script, and which keeps what it was asked.

use std::{collections::HashMap, sync::Arc};

use depute::{
    async_trait,
    llm::{Endpoint, LlmError, LlmProvider, Reply, Request, Usage},
};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Asked, Script};

/// A provider whose models follow scripts. A reply whose script sets no usage reports a token for every four bytes of
/// input, and ten tokens of output. Clones share the scripts and the log.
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

    /// These models as the provider `name`, for [`HostBuilder::provider`](depute::HostBuilder::provider).
    pub fn endpoint(&self, name: &str) -> Endpoint {
        Endpoint::new(name, self.clone())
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

    /// The last request to one model. It panics if there was none.
    #[track_caller]
    pub fn last(&self, model: &str) -> Asked {
        let Some(last) = self.asked(model).pop() else { panic!("`{model}` was never asked") };
        last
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
    async fn complete(&self, request: Request<'_>) -> Result<Reply, LlmError> {
        let Request { model, preamble, history, max_output_tokens: cap, may_call_tools, on_text, .. } = request;
        assert!(history.open_calls().next().is_none() && cap > 0, "a server would reject this: {history:?}");
        let input_tokens = (preamble.size() + history.size()) as u64 / 4;
        let asked = Asked {
            model: model.model.to_string(),
            preamble: preamble.clone(),
            messages: history.messages().to_vec(),
            cap,
            may_call_tools,
            input_tokens,
            at: Instant::now(),
        };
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
        if let Some(on_text) = on_text
            && !reply.text.is_empty()
        {
            on_text(&reply.text);
        }
        Ok(reply)
    }
}
