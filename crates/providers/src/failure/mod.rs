//! The one reading of what went wrong: its kind, its message without any secret, and how long to wait.

mod complaint;
mod phrases;

use std::time::{Duration, SystemTime};

use depute_http::reqwest::header::HeaderMap;
use depute_llm::{
    LlmError,
    LlmErrorKind::{self, ContextOverflow, Permanent, Transient},
};

pub(crate) use self::complaint::Complaint;
use crate::transport::SendError;

const MAX_MESSAGE_CHARS: usize = 600;
/// Anything shorter is a dummy, and hiding it would garble ordinary words.
const MIN_KEY_BYTES: usize = 4;
/// A smaller number in an overflow's message is something else than the window.
const SMALLEST_WINDOW: u64 = 256;

/// Why a response that began well gave no reply.
#[derive(Debug)]
pub(crate) enum Fault {
    /// The server sent this error in place of the rest.
    Reported(Vec<u8>),
    /// The stream was cut, stalled or garbled.
    Broken(String),
    /// This thing took more than so many bytes.
    TooLarge(&'static str, usize),
}

impl Fault {
    pub(crate) fn reported(body: &[u8]) -> Self {
        Self::Reported(body.into())
    }
}

/// Words the failures of one request.
#[derive(Clone, Copy)]
pub(crate) struct ErrorWording<'a> {
    /// The server's host and port.
    pub(crate) server: &'a str,
    /// What the request was authorized with, and what its settings added. Servers like to echo both.
    pub(crate) secrets: [&'a [String]; 2],
}

impl ErrorWording<'_> {
    /// A request that got no response.
    pub(crate) fn unsent(self, error: SendError) -> LlmError {
        match error {
            SendError::Unusable(why) => self.error(Permanent, "could not be reached", &why),
            SendError::Unreached(why) => self.error(Transient, "could not be reached", &why),
            SendError::NoAnswer(why) => self.error(Transient, "did not answer", &why).accepted(None),
        }
    }

    /// A response whose status or type says that it holds no reply.
    pub(crate) fn rejected(self, complaint: &Complaint, headers: &HeaderMap) -> LlmError {
        let by_status = match complaint.status {
            // The three vendors' own clients retry 408, and two of them 409. Groq's 498 is a lack of capacity.
            408 | 409 | 429 | 498 | 500.. => Transient,
            413 => ContextOverflow,
            _ => Permanent,
        };
        // OpenAI and Anthropic say so where they know better than the status.
        let kind = match (kind_of(complaint, by_status), headers.get("x-should-retry")) {
            (Transient, Some(verdict)) if verdict == "false" => Permanent,
            (Permanent, Some(verdict)) if verdict == "true" => Transient,
            (kind, _) => kind,
        };
        let detail = match complaint.status {
            200..=299 => "it sent a web page; check `base_url`".into(),
            300..=399 => "redirects are not followed; check `base_url`".into(),
            401 => format!(
                "{:.400} (check the key in this provider's variable, or `api_key_env`)",
                self.redact(&complaint.sentence)
            ),
            _ => complaint.sentence.clone(),
        };
        let wait = retry_after(headers).or_else(|| retry_delay(complaint)).filter(|_| kind == Transient);
        let error = self.error(kind, &format!("answered HTTP {}", complaint.status), &detail);
        let error = error.retry_after(wait).with_context_window(window_in(complaint, kind));
        if is_botched(complaint) || has_lost_the_model(complaint) { error.accepted(None) } else { error }
    }

    /// A response that failed after its status had said that all was well.
    pub(crate) fn fault(self, fault: Fault) -> LlmError {
        match fault {
            Fault::Reported(body) => {
                let complaint = Complaint::new(200, &body);
                let kind = kind_of(&complaint, if is_about_the_account(&complaint) { Permanent } else { Transient });
                let error = self.error(kind, "reported an error", &complaint.sentence);
                error.retry_after(retry_delay(&complaint)).with_context_window(window_in(&complaint, kind))
            }
            Fault::Broken(why) => self.error(Transient, "sent no whole reply", &why),
            Fault::TooLarge(what, limit) => {
                self.error(Permanent, "sent too much", &format!("{what} may take at most {} MiB", limit >> 20))
            }
        }
    }

    fn redact(self, text: &str) -> String {
        let secrets = self.secrets.into_iter().flatten().filter(|secret| secret.len() >= MIN_KEY_BYTES);
        let mut text = text.to_owned();
        for secret in secrets {
            text = text.replace(secret, "[key]");
        }
        text
    }

    /// One short line of plain text. The secrets go before the cut, which could otherwise leave half of one.
    pub(crate) fn error(self, kind: LlmErrorKind, what: &str, detail: &str) -> LlmError {
        let detail = self.redact(detail);
        let plain = detail.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
        let detail: String = plain.take(MAX_MESSAGE_CHARS).collect();
        let colon = if detail.is_empty() { "" } else { ": " };
        LlmError::new(kind, format!("{} {what}{colon}{detail}", self.server))
    }
}

/// Whether the model wrote a reply that its own server then threw away.
pub(crate) fn is_botched(complaint: &Complaint) -> bool {
    complaint.says_any(phrases::BOTCHED)
}

/// Whether a gateway lost the server behind it, or gave up waiting, after the request may have got there. It cannot say
/// what the model went on to do.
pub(crate) fn has_lost_the_model(complaint: &Complaint) -> bool {
    let may_have = match complaint.status {
        // RFC 9110, 15.6.3 and 15.6.5. The other two are Cloudflare's forms of those.
        502 | 504 | 520 | 524 => true,
        200 | 408 | 500.. => complaint.says_any(phrases::LOST_UPSTREAM),
        _ => false,
    };
    may_have && !complaint.says_any(phrases::NEVER_FORWARDED)
}

/// Whether an error inside a stream stands for 401, 402 or 403.
fn is_about_the_account(complaint: &Complaint) -> bool {
    matches!(complaint.inner_status(), Some(401..=403)) || complaint.says_any(phrases::NOT_ENTITLED)
}

/// The kind that the server's words point to. The order matters: a spent quota often comes as a 429, and a rate limit
/// may speak of tokens as an overflow does.
fn kind_of(complaint: &Complaint, otherwise: LlmErrorKind) -> LlmErrorKind {
    let is_overflow = || {
        complaint.says_any(phrases::OVERFLOW)
            || (complaint.says_any(phrases::THE_WINDOW) && complaint.says_any(phrases::TOO_MUCH))
    };
    if is_botched(complaint) {
        Transient
    } else if complaint.says_any(phrases::LASTING) {
        Permanent
    } else if complaint.status == 429 || complaint.says_any(phrases::RATE_LIMIT) {
        // A request that is too large for the rate is as large after any wait.
        if complaint.status == 413 { Permanent } else { Transient }
    } else if is_overflow() {
        ContextOverflow
    } else {
        otherwise
    }
}

/// The size of the window that an overflow's message names.
fn window_in(complaint: &Complaint, kind: LlmErrorKind) -> Option<u64> {
    if kind != ContextOverflow {
        return None;
    }
    complaint.number_after(phrases::BEFORE_WINDOW).filter(|&size| size >= SMALLEST_WINDOW)
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    if let Some(thousandfold) = header("retry-after-ms").and_then(seconds) {
        return Some(thousandfold / 1000);
    }
    let text = header("retry-after")?;
    if let Some(wait) = seconds(text) {
        return Some(wait);
    }
    // A date in the past means no wait.
    let date = httpdate::parse_http_date(text).ok()?;
    Some(date.duration_since(SystemTime::now()).unwrap_or_default())
}

/// Google gives the wait in the body, as a `RetryInfo` detail.
fn retry_delay(complaint: &Complaint) -> Option<Duration> {
    let details = complaint.json.pointer("/error/details")?.as_array()?;
    details.iter().find_map(|detail| seconds(detail["retryDelay"].as_str()?.strip_suffix('s')?))
}

fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.trim().parse().ok()?).ok()
}
