//! The one reading of what went wrong: its kind, its message without the key, and how long to wait.

use std::{
    io,
    time::{Duration, SystemTime},
};

use depute_llm::{
    LlmError,
    LlmErrorKind::{self, ContextOverflow, Permanent, Transient},
};
use http::{HeaderMap, StatusCode};
use serde_json::Value;

use crate::http::SendError;

const MAX_MESSAGE_CHARS: usize = 600;
/// Anything shorter is a dummy, and hiding it would garble ordinary words.
const MIN_KEY_BYTES: usize = 4;

/// What servers say, in lower case, when a request does not fit the context window.
const OVERFLOW: &[&str] = &[
    "context_length_exceeded",                      // OpenAI, Groq
    "exceeds the context window",                   // OpenAI Responses
    "maximum context length",                       // OpenAI, vLLM, OpenRouter, DeepSeek, Mistral
    "input tokens exceed the configured limit",     // OpenAI
    "prompt is too long",                           // Anthropic
    "exceed context limit",                         // Anthropic
    "exceeds the maximum number of tokens allowed", // Gemini
    "exceed_context_size_error",                    // llama.cpp
    "exceeds the available context size",           // llama.cpp
    "context size has been exceeded",               // llama.cpp
    "maximum model length",                         // vLLM
    "model's context length",                       // vLLM, SGLang
    "exceeds the context length",                   // Ollama
    "exceeded max context length",                  // Ollama
    "maximum prompt length",                        // xAI
    "input is too long",                            // Bedrock
];

/// Why a response that began well gave no reply.
#[derive(Debug)]
pub(crate) enum Fault {
    /// The server sent this error in place of the rest.
    Reported(String),
    /// The stream was cut, stalled or garbled.
    Broken(String),
    /// This thing took more than so many bytes.
    TooLarge(&'static str, usize),
}

impl Fault {
    pub(crate) fn reported(body: &[u8]) -> Self {
        Self::Reported(String::from_utf8_lossy(body).into_owned())
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Broken(error.to_string())
    }
}

/// Words the failures of one request.
#[derive(Clone, Copy)]
pub(crate) struct Blame<'a> {
    /// The server's host and port.
    pub(crate) server: &'a str,
    /// What the request was authorized with, which servers like to echo.
    pub(crate) secret: &'a str,
}

impl Blame<'_> {
    /// A request that got no response.
    pub(crate) fn unsent(self, error: SendError) -> LlmError {
        match error {
            SendError::Connect(error) => {
                let kind = if error.kind() == io::ErrorKind::InvalidData { Permanent } else { Transient };
                self.error(kind, "could not be reached", &error.to_string())
            }
            SendError::NoAnswer(error) => self.error(Transient, "did not answer", &error.to_string()).accepted(None),
        }
    }

    /// A response whose status or type says that it holds no reply.
    pub(crate) fn rejected(self, status: StatusCode, headers: &HeaderMap, body: &str) -> LlmError {
        let kind = match status.as_u16() {
            413 => ContextOverflow,
            // A rate limit may speak of tokens and lengths, but is no overflow.
            429 if !is_out_of_credit(body) => Transient,
            _ if is_overflow(body) => ContextOverflow,
            500.. => Transient,
            _ => Permanent,
        };
        let detail = match status.as_u16() {
            200..=299 => "it sent a web page; check `base_url`".into(),
            300..=399 => "redirects are not followed; check `base_url`".into(),
            401 => format!(
                "{:.400} (check the key in this provider's variable, or `api_key_env`)",
                self.redact(&message_in(body))
            ),
            _ => message_in(body),
        };
        let wait = retry_after(headers).or_else(|| retry_delay(body)).filter(|_| kind == Transient);
        self.error(kind, &format!("answered HTTP {}", status.as_u16()), &detail).retry_after(wait)
    }

    /// A response that failed after its status had said that all was well.
    pub(crate) fn fault(self, fault: Fault) -> LlmError {
        match fault {
            Fault::Reported(body) => {
                let otherwise = if is_out_of_credit(&body) { Permanent } else { Transient };
                let kind = if is_overflow(&body) { ContextOverflow } else { otherwise };
                self.error(kind, "reported an error", &message_in(&body)).retry_after(retry_delay(&body))
            }
            Fault::Broken(why) => self.error(Transient, "sent no whole reply", &why),
            Fault::TooLarge(what, limit) => {
                self.error(Permanent, "sent too much", &format!("{what} may take at most {} MiB", limit >> 20))
            }
        }
    }

    fn redact(self, text: &str) -> String {
        if self.secret.len() < MIN_KEY_BYTES { text.into() } else { text.replace(self.secret, "[key]") }
    }

    /// One short line of plain text. The secret goes before the cut, which could otherwise leave half of it.
    fn error(self, kind: LlmErrorKind, what: &str, detail: &str) -> LlmError {
        let detail = self.redact(detail);
        let plain = detail.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
        let detail: String = plain.take(MAX_MESSAGE_CHARS).collect();
        let colon = if detail.is_empty() { "" } else { ": " };
        LlmError::new(kind, format!("{} {what}{colon}{detail}", self.server))
    }
}

fn is_overflow(body: &str) -> bool {
    let body = body.to_lowercase();
    OVERFLOW.iter().any(|phrase| body.contains(phrase))
}

/// Whether a server no longer accepts its own reasoning. A signature may be bound to the account, or to a history
/// whose old results have since been elided.
pub(crate) fn is_stale_reasoning(body: &str) -> bool {
    let body = body.to_lowercase();
    ["`signature` in `thinking`", "invalid_encrypted_content", "thought signature"].iter().any(|it| body.contains(it))
}

fn is_out_of_credit(body: &str) -> bool {
    body.contains("insufficient_quota")
}

/// The sentence in an error body, wherever this server puts it, or else the whole body.
fn message_in(body: &str) -> String {
    // OpenRouter's own message says only that the vendor behind it failed; `raw` says why.
    const PLACES: &[&str] = &[
        "/error/metadata/raw",
        "/error/message",
        "/0/error/message",
        "/choices/0/error/message",
        "/error",
        "/message",
        "/detail",
    ];
    let Ok(json) = serde_json::from_str::<Value>(body) else { return body.into() };
    PLACES.iter().find_map(|place| json.pointer(place)?.as_str()).map_or_else(|| json.to_string(), str::to_owned)
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    let date = |text| Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    let millis = header("retry-after-ms").and_then(seconds).map(|wait| wait / 1000);
    millis.or_else(|| header("retry-after").and_then(|text| seconds(text).or_else(|| date(text))))
}

/// Google gives the wait in the body, as a `RetryInfo` detail.
fn retry_delay(body: &str) -> Option<Duration> {
    let json: Value = serde_json::from_str(body).ok()?;
    let details = json.pointer("/error/details")?.as_array()?;
    details.iter().find_map(|detail| seconds(detail["retryDelay"].as_str()?.strip_suffix('s')?))
}

fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.trim().parse().ok()?).ok()
}
