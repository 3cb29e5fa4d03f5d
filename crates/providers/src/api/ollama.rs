//! Keeps Ollama from dropping any of a conversation.
//!
//! Left to itself it loads a model with a window of a few thousand tokens, leaves out the oldest messages that do not
//! fit and the images that the model cannot see, and says nothing. Only its own API lets a request say otherwise.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use depute_llm::{LlmError, LlmErrorKind, Message, Request, Usage};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Api, Outgoing, check_attachments};
use crate::{
    auth::Credentials,
    failure::ErrorWording,
    lessons::{Feature, Lessons, Remedy},
    media::Media,
    wire::Ollama,
};

/// Enough for an agent, and little enough for a laptop: the memory for the whole window is taken at once.
const DEFAULT_WINDOW: u64 = 32_768;
const MAX_DESCRIPTION_BYTES: usize = 16 << 20;
/// No conversation with fewer words is taken for truncated: Ollama's smallest default window holds that many.
const FEW_WORDS: u64 = 2_048;

/// What is known of one Ollama server.
pub(crate) struct OllamaServer {
    /// What `OLLAMA_CONTEXT_LENGTH` says.
    usual_window: Option<u64>,
    models: Mutex<HashMap<Arc<str>, Facts>>,
}

/// What `/api/show` says of a model.
#[derive(Clone, Copy, Default)]
struct Facts {
    /// The most that it was trained for. The server gives it no more.
    longest_window: Option<u64>,
    /// What its Modelfile sets, or all of it for a model in Ollama's cloud.
    own_window: Option<u64>,
    is_blind: bool,
}

impl OllamaServer {
    pub(crate) fn new(usual_window: Option<u64>) -> Self {
        Self { usual_window, models: Mutex::default() }
    }

    /// Chooses the request's window, and leaves out or refuses the attachments that the model would not see.
    pub(super) async fn prepare(
        &self,
        api: &Api,
        credentials: &Credentials,
        request: &mut Request<'_>,
        lessons: &mut Arc<Lessons>,
    ) -> Result<(), LlmError> {
        let is_native = lessons.allow(Feature::FirstFormat);
        let facts =
            if is_native { self.facts(api, credentials, &request.model.model).await? } else { Facts::default() };
        let wanted = request.context_window.or(facts.own_window).or(self.usual_window).unwrap_or(DEFAULT_WINDOW);
        request.context_window = Some(wanted.min(facts.longest_window.unwrap_or(u64::MAX)));

        Arc::make_mut(lessons).learn(&Remedy::Without(Feature::ToolDocuments));
        if facts.is_blind {
            Arc::make_mut(lessons).learn(&Remedy::Without(Feature::ToolImages));
        }
        check_attachments(request, |media| media == Media::Image && !facts.is_blind)
    }

    async fn facts(&self, api: &Api, credentials: &Credentials, model: &Arc<str>) -> Result<Facts, LlmError> {
        if let Some(&facts) = self.models.lock().get(model) {
            return Ok(facts);
        }
        let body = [json!({ "model": model }).to_string().into(), Bytes::new(), Bytes::new()];
        let question = Outgoing { path: Ollama::path_of(api.base_path(), "show"), body };
        // No model runs for this question, so it costs nothing however it fails.
        let mut response =
            api.post(&question, credentials).await.map_err(|error| error.accepted(Some(Usage::default())))?;
        let body = response.read_up_to(MAX_DESCRIPTION_BYTES).await;
        // The request itself will meet the same trouble, and report it.
        if !response.status().is_success() {
            return Ok(Facts::default());
        }
        let facts = Facts::from(&serde_json::from_slice(&body).unwrap_or_default());
        self.models.lock().insert(model.clone(), facts);
        Ok(facts)
    }
}

impl From<&Value> for Facts {
    fn from(shown: &Value) -> Self {
        let info = &shown["model_info"];
        let architecture = info["general.architecture"].as_str().unwrap_or_default();
        let longest_window = info[format!("{architecture}.context_length")].as_u64().filter(|&size| size > 0);
        let mut parameters = shown["parameters"].as_str().unwrap_or_default().lines();
        let set = parameters.find_map(|line| line.strip_prefix("num_ctx")?.trim().parse().ok());
        let own_window = if shown["remote_host"].is_string() { longest_window } else { set };
        let is_blind = shown["capabilities"].as_array().is_some_and(|all| !all.iter().any(|it| it == "vision"));
        Self { longest_window, own_window, is_blind }
    }
}

/// Fails if the server counted too few tokens to have read all that it was sent. An older Ollama, or one behind chat
/// completions, cannot be told not to truncate.
pub(super) fn check_whole(
    request: &Request<'_>,
    usage: Option<Usage>,
    wording: ErrorWording<'_>,
) -> Result<(), LlmError> {
    let counted = usage.map_or(0, |usage| usage.input_tokens);
    let least: u64 = request.history.messages().iter().map(words_in).sum();
    // Tokenizers split at least at every word; a tenth is allowed for those that join a few.
    if counted == 0 || least < FEW_WORDS || counted >= least / 10 * 9 {
        return Ok(());
    }
    let detail = format!("it read {counted} tokens of at least {least}; raise OLLAMA_CONTEXT_LENGTH on the server");
    let error = wording.error(LlmErrorKind::ContextOverflow, "truncated the conversation to fit its context", &detail);
    tracing::warn!(model = %request.model, "{error}");
    // A prompt that is cut inside one message fills the window exactly. Otherwise its size cannot be told.
    Err(error.accepted(usage).with_context_window(counted.is_multiple_of(1024).then_some(counted)))
}

fn words_in(message: &Message) -> u64 {
    match message {
        Message::User(text) => words(text),
        // Chat templates leave out the text beside calls.
        Message::Assistant(reply) if reply.calls.is_empty() => words(&reply.text),
        Message::Assistant(_) => 0,
        Message::Results(results) => results.iter().map(|result| words(&result.content)).sum(),
    }
}

/// A script without spaces has no words to count, so each of its characters stands for a part of one.
fn words(text: &str) -> u64 {
    let is_in_word = |c: char| c.is_alphanumeric() && fifths_of_a_word(c) == 0;
    let spaced = text.split(|c| !is_in_word(c)).filter(|word| !word.is_empty()).count() as u64;
    spaced + text.chars().map(fifths_of_a_word).sum::<u64>() / 5
}

/// These are below what the tokenizers that are best at each script need. It is 0 in a script that has spaces.
fn fifths_of_a_word(c: char) -> u64 {
    match c {
        // Japanese kana, and Chinese characters.
        '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{323af}' => 2,
        // Thai, Lao, Tibetan, Burmese and Khmer.
        '\u{e00}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' => 1,
        _ => 0,
    }
}
