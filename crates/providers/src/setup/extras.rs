//! Checks a provider's own headers and body fields, and fills in the variables that they name.

use depute_config::ProviderSettings;
use depute_http::reqwest::header::{HeaderMap, HeaderName};
use serde_json::{Map, Value};

use super::PlanError;
use crate::{Env, api::Extras, auth::sensitive};

/// Headers that frame a request, or say where it goes.
const FRAMING: &[&str] = &["host", "content-length", "transfer-encoding", "connection", "upgrade", "te"];

/// Fields that Depute writes, and that what an agent sees or may do rests on. Like the lists below, they are in lower
/// case and without underscores, since servers are loose about both.
const OWN_FIELDS: &[&str] = &[
    "model",
    "messages",
    "input",
    "contents",
    "system",
    "instructions",
    "systeminstruction",
    "tools",
    "toolchoice",
    "stream",
    "anthropicversion",
    "previousresponseid",
    "conversation",
    "truncate",
    "shift",
];

/// Fields by which some server lets a request write or search more, or changes its window, at any depth.
const LIMITS: &[&str] = &[
    "maxtokens",
    "maxcompletiontokens",
    "maxoutputtokens",
    "maxnewtokens",
    "maxtokenstosample",
    "numpredict",
    "npredict",
    "n",
    "ncmpl",
    "bestof",
    "candidatecount",
    "maxtoolcalls",
    "numctx",
];

/// The objects that hold the output cap. Any other spelling or type would take their place.
const HOLDERS_OF_THE_CAP: &[&str] = &["generationConfig", "options"];

/// A value under a name with one of these in it is a secret, even if it is written in the settings.
const SECRET_NAMES: &[&str] = &["auth", "key", "token", "secret", "password", "cookie", "credential", "signature"];

/// What `table` adds to requests.
pub(super) fn of(table: &ProviderSettings, env: Env<'_>) -> Result<Extras, PlanError> {
    let mut body = body_of(table);
    check_body(&body).map_err(PlanError::Settings)?;
    let mut filler = Filler { env, secrets: Vec::new() };
    let mut headers = HeaderMap::new();
    for (name, template) in table.headers.by_name() {
        // The name is not shown, since a whole header may have been pasted there.
        let header: HeaderName =
            name.parse().map_err(|_| PlanError::Settings("a name in `headers` is not valid".into()))?;
        if FRAMING.contains(&header.as_str()) {
            return Err(PlanError::Settings(format!("`headers` cannot set `{header}`")));
        }
        let odd = format!("the header `{header}` holds a character that no header may have");
        // An odd character is the fault of the settings if it is written there, and else of a variable.
        if sensitive(template).is_none() {
            return Err(PlanError::Settings(odd));
        }
        let value = sensitive(&filler.text(name, template)?).ok_or(PlanError::Environment(odd))?;
        headers.insert(header, value);
    }
    for (name, value) in &mut body {
        filler.value(name, value)?;
    }
    Ok(Extras::new(headers, body, filler.secrets))
}

/// The environment variables that `table`'s headers and body name.
pub(super) fn variables(table: &ProviderSettings) -> Vec<String> {
    let body = Value::Object(body_of(table)).to_string();
    let mut names = Vec::new();
    for mut rest in table.headers.by_name().values().chain([&body]).map(String::as_str) {
        while let Some((_, name, after)) = next_variable(rest) {
            names.push(name.to_owned());
            rest = after;
        }
    }
    names
}

fn body_of(table: &ProviderSettings) -> Map<String, Value> {
    let fields = table.body.by_name().iter();
    fields.map(|(name, value)| (name.clone(), serde_json::to_value(value).unwrap_or_default())).collect()
}

fn check_body(body: &Map<String, Value>) -> Result<(), String> {
    for (name, value) in body {
        if OWN_FIELDS.contains(&loosely(name).as_str()) {
            return Err(format!("`body` cannot set `{name}`, which Depute writes itself"));
        }
        let holder = HOLDERS_OF_THE_CAP.iter().find(|holder| loosely(holder) == loosely(name));
        if let Some(holder) = holder.filter(|&holder| holder != name || !value.is_object()) {
            return Err(format!("`body.{name}` must be a table that is named `{holder}`"));
        }
    }
    check_limits(body)
}

fn check_limits(fields: &Map<String, Value>) -> Result<(), String> {
    // OpenRouter's `reasoning.max_tokens` is a part of the output cap, and cannot lift it.
    for (name, value) in fields.iter().filter(|(name, _)| *name != "reasoning") {
        if LIMITS.contains(&loosely(name).as_str()) {
            let advice = "set `max_output_tokens` or `context_window` in the model's table";
            return Err(format!("`body` cannot set `{name}`, which budgets rest on; {advice}"));
        }
        if let Some(inner) = value.as_object() {
            check_limits(inner)?;
        }
    }
    Ok(())
}

fn loosely(name: &str) -> String {
    name.to_lowercase().replace('_', "")
}

pub(super) fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// The text before the first `${NAME}`, the name, and the text after it.
fn next_variable(text: &str) -> Option<(&str, &str, &str)> {
    text.match_indices("${").find_map(|(start, _)| {
        let (name, after) = text[start + 2..].split_once('}')?;
        is_variable_name(name).then_some((&text[..start], name, after))
    })
}

/// Fills in variables, and gathers what errors must not show.
struct Filler<'a> {
    env: Env<'a>,
    secrets: Vec<String>,
}

impl Filler<'_> {
    fn text(&mut self, field: &str, mut template: &str) -> Result<String, PlanError> {
        let mut text = String::new();
        while let Some((before, name, after)) = next_variable(template) {
            let value =
                (self.env)(name).ok_or_else(|| PlanError::Environment(format!("set {name}, which `{field}` needs")))?;
            text.extend([before, &value]);
            self.secrets.push(value);
            template = after;
        }
        text.push_str(template);
        if SECRET_NAMES.iter().any(|part| field.to_lowercase().contains(part)) {
            // A server may echo the token without the `Bearer` before it.
            self.secrets.extend([&*text, text.rsplit(' ').next().unwrap_or_default()].map(String::from));
        }
        Ok(text)
    }

    fn value(&mut self, field: &str, value: &mut Value) -> Result<(), PlanError> {
        match value {
            Value::String(text) => *text = self.text(field, text)?,
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.value(field, item))?,
            Value::Object(fields) => fields.iter_mut().try_for_each(|(name, value)| self.value(name, value))?,
            _ => {}
        }
        Ok(())
    }
}
