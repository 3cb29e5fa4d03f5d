//! An offline model that follows a script file.

use std::{collections::BTreeMap, path::Path};

use depute_config::{ConfigError, parse_toml, text::read_text};
use depute_llm::{
    Finish, LlmError, LlmErrorKind, LlmProvider, Message, Reply, Request, ToolCall, ToolResult, Usage, async_trait,
};
use serde::Deserialize;
use serde_json::{Map, Value};

const BYTES_PER_TOKEN: usize = 4;

/// The steps of each model. It keeps no state: the replies in a history say which step is next.
pub(crate) struct Stub {
    file: String,
    models: BTreeMap<String, Vec<Step>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Step {
    text: String,
    calls: Vec<Call>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Call {
    tool: String,
    #[serde(default)]
    arguments: Map<String, Value>,
}

impl Stub {
    pub(crate) fn load(path: &Path) -> Result<Self, ConfigError> {
        let file = path.display().to_string();
        Ok(Self { models: parse_toml(&read_text(path)?, &file)?, file })
    }

    pub(crate) fn models(&self) -> impl Iterator<Item = &str> {
        self.models.keys().map(String::as_str)
    }

    fn reply(&self, request: &Request<'_>) -> Result<Reply, String> {
        let model = &*request.model.model;
        let messages = request.history.messages();
        let steps = self.models.get(model).ok_or_else(|| {
            format!("there is no model `{model}`, only: {}", self.models().collect::<Vec<_>>().join(", "))
        })?;
        let done = messages.iter().filter(|message| matches!(message, Message::Assistant(_))).count();
        let step = steps.get(done).ok_or_else(|| format!("`{model}` has no step {}", done + 1))?;
        let facts = Facts::of(messages);
        let play = || {
            let mut reply = Reply::text(facts.fill(&step.text)?);
            for call in step.calls.iter().filter(|_| request.may_call_tools) {
                let mut arguments = Value::Object(call.arguments.clone());
                facts.fill_strings(&mut arguments)?;
                reply.calls.push(ToolCall::new(&call.tool, arguments));
            }
            Ok(reply)
        };
        play().map_err(|why: String| format!("step {} of `{model}`: {why}", done + 1))
    }
}

#[async_trait]
impl LlmProvider for Stub {
    async fn complete(&self, request: Request<'_>) -> Result<Reply, LlmError> {
        let failed = |why| LlmError::new(LlmErrorKind::Permanent, format!("{}: {why}", self.file));
        let mut reply = self.reply(&request).map_err(failed)?;
        let tokens = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN) as u64;
        let calls: usize = reply.calls.iter().map(|call| call.name.len() + call.arguments.len()).sum();
        let output = tokens(reply.text.len() + calls);
        if output > request.max_output_tokens {
            let room = usize::try_from(request.max_output_tokens).unwrap_or(usize::MAX).saturating_mul(BYTES_PER_TOKEN);
            reply.text.truncate(reply.text.floor_char_boundary(room));
            reply = Reply { finish: Finish::Cut, ..Reply::text(reply.text) };
        }
        let input = tokens(request.preamble.size() + request.history.size());
        reply.usage = Some(Usage::new(input, output.min(request.max_output_tokens)));
        if let Some(on_text) = request.on_text
            && !reply.text.is_empty()
        {
            on_text(&reply.text);
        }
        Ok(reply)
    }
}

/// What placeholders stand for.
struct Facts<'a> {
    task: &'a str,
    results: Vec<String>,
}

impl<'a> Facts<'a> {
    fn of(messages: &'a [Message]) -> Self {
        let task = if let Some(Message::User(text)) = messages.first() { text } else { "" };
        let since_reply = messages.iter().rev().take_while(|message| !matches!(message, Message::Assistant(_)));
        let results = since_reply.flat_map(|message| if let Message::Results(all) = message { &all[..] } else { &[] });
        Self { task, results: results.map(result_text).collect() }
    }

    /// Fills in a template in one pass, so that braces in a task or a result stay text.
    fn fill(&self, mut template: &str) -> Result<String, String> {
        let mut text = String::new();
        while let Some((before, rest)) = template.split_once("{{")
            && let Some((name, after)) = rest.split_once("}}")
        {
            text.push_str(before);
            match name.trim() {
                "task" => text.push_str(self.task),
                "results" => text.push_str(&self.results.join("\n\n")),
                name => text.push_str(self.result(name)?),
            }
            template = after;
        }
        Ok(text + template)
    }

    fn result(&self, name: &str) -> Result<&str, String> {
        let number = name.strip_prefix("result.").and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
        let index = number.ok_or_else(|| format!("`{name}` is not one of the placeholders task, results, result.N"))?;
        let missing = || format!("there is no `{name}`: the step before had {} results", self.results.len());
        self.results.get(index).map(String::as_str).ok_or_else(missing)
    }

    fn fill_strings(&self, value: &mut Value) -> Result<(), String> {
        match value {
            Value::String(text) => *text = self.fill(text)?,
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.fill_strings(item))?,
            Value::Object(fields) => fields.values_mut().try_for_each(|field| self.fill_strings(field))?,
            _ => {}
        }
        Ok(())
    }
}

/// A tool's text, or a completed delegation's `result`. Any other delegation stays whole, so that its status shows.
fn result_text(result: &ToolResult) -> String {
    if result.name == "__delegate_to"
        && let Ok(mut outcome) = serde_json::from_str::<Value>(&result.content)
        && outcome["status"] == "completed"
    {
        match outcome["result"].take() {
            Value::String(text) => return text,
            Value::Null => {}
            structured => return structured.to_string(),
        }
    }
    result.content.to_string()
}
