//! What a server said of a request, in a form that can be searched for its phrases.

use serde_json::Value;

/// Where servers put the sentence of an error. OpenRouter's own says only that the vendor behind it failed.
const SENTENCES: &[&str] = &[
    "/error/metadata/raw",
    "/error/message",
    "/0/error/message",
    "/choices/0/error/message",
    "/error",
    "/message",
    "/detail",
];

/// Where an error inside a stream has the status that it stands for.
const STATUSES: &[&str] =
    &["/error/code", "/error/status", "/error/status_code", "/choices/0/error/code", "/code", "/status"];

/// Fields in which a server echoes the conversation, whose words could pass for the cause.
const ECHOES: &[&str] = &[
    "input",             // pydantic's validation errors: Mistral, vLLM
    "failed_generation", // Groq
];

/// The body of an error.
pub(crate) struct Complaint {
    /// The HTTP status. It is 200 for an error inside a stream.
    pub(crate) status: u16,
    /// The body as JSON, or else null.
    pub(super) json: Value,
    /// The sentence that a person should read: the body's message, or else the whole body.
    pub(super) sentence: String,
    /// The whole body, in lower case and without needless escapes.
    words: String,
}

impl Complaint {
    pub(crate) fn new(status: u16, body: &[u8]) -> Self {
        let mut json = serde_json::from_slice(body).unwrap_or(Value::Null);
        remove_echoes(&mut json);
        let text = if json.is_null() { String::from_utf8_lossy(body).into_owned() } else { json.to_string() };
        let words = text.to_lowercase();
        let sentence = SENTENCES.iter().find_map(|place| json.pointer(place)?.as_str()).map_or(text, str::to_owned);
        Self { status, json, sentence, words }
    }

    /// The HTTP status that the body names.
    pub(super) fn inner_status(&self) -> Option<u64> {
        let number = |value: &Value| value.as_u64().or_else(|| value.as_str()?.parse().ok());
        STATUSES.iter().find_map(|place| number(self.json.pointer(place)?))
    }

    /// Whether the body has `phrase`, which is in lower case. A `*` in that stands for any text.
    pub(crate) fn says(&self, phrase: &str) -> bool {
        self.after(phrase).is_some()
    }

    pub(crate) fn says_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.says(phrase))
    }

    /// The number that follows the first of `phrases` that is followed by one.
    pub(crate) fn number_after(&self, phrases: &[&str]) -> Option<u64> {
        phrases.iter().find_map(|phrase| {
            let rest = self.after(phrase)?.trim_start_matches([' ', ':', '(', '`']);
            let digits = rest.chars().take_while(|&c| c.is_ascii_digit() || c == ',').filter(char::is_ascii_digit);
            digits.collect::<String>().parse().ok()
        })
    }

    /// The text that follows `phrase`, whose parts between the `*`s are looked for in turn.
    fn after(&self, phrase: &str) -> Option<&str> {
        phrase.split('*').try_fold(self.words.as_str(), |rest, part| Some(rest.split_once(part)?.1))
    }
}

fn remove_echoes(json: &mut Value) {
    match json {
        Value::Object(fields) => {
            fields.retain(|key, _| !ECHOES.contains(&key.as_str()));
            fields.values_mut().for_each(remove_echoes);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_echoes),
        _ => {}
    }
}
