//! A task with its templates read, from which the request for each item is made.

use depute_config::{Verification, verification::Check};
use depute_subagent::SpawnRequest;
use depute_turn_runner::{ResultSchema, delegation::Delegation};
use serde_json::{Value, json};

use crate::{
    Each, Task,
    template::{KnownPlaceholders, Template, Vars, text_of},
};

/// A schema may be only so deep. A deeper field is still looked for when it is used.
const MAX_SCHEMA_DEPTH: usize = 16;

/// The texts of one task that may have placeholders.
#[derive(Clone, Debug)]
pub(crate) struct TaskTemplates {
    /// The agent's task, or the command.
    work: Template,
    check: Option<Template>,
    /// The glob, the lines, or one for each item of a list, of which only the strings are used.
    each: Vec<Template>,
}

/// A task's items, as far as the plan itself has them.
pub(crate) enum Items {
    /// It has no `each`.
    Single,
    Listed(Vec<Value>),
    Glob(String),
    FromResult,
}

impl TaskTemplates {
    pub(crate) fn new(task: &Task, known: KnownPlaceholders) -> Result<Self, String> {
        let command = |key, line| Template::command(line, known).map_err(|why| format!("in `{key}`, {why}"));
        let work = match &task.run {
            Some(line) => command("run", line)?,
            None => Template::text(&task.task, known),
        };
        let check = match &task.check {
            Some(Check::Command(line)) if line.trim().is_empty() => return Err("`check` is empty".into()),
            Some(Check::Command(line)) => Some(command("check", line)?),
            _ => None,
        };
        let with_vars = |text: &str| Template::text(text, KnownPlaceholders { item: false, ..known });
        let each = match &task.each {
            Some(Each::List(items)) => items.iter().map(|item| with_vars(item.as_str().unwrap_or_default())).collect(),
            Some(Each::Glob { glob: text } | Each::Lines { lines: text }) => vec![with_vars(text)],
            Some(Each::Result { .. }) | None => Vec::new(),
        };
        let templates = Self { work, check, each };
        if task.each.is_none() && templates.all().any(Template::has_item) {
            return Err("it has `{{item}}`, but no `each` to give it items".into());
        }
        if task.each.is_some() && task.run.is_some() && !templates.work.has_item() {
            return Err("it has `each`, but its command has no `{{item}}`".into());
        }
        Ok(templates)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Template> {
        [&self.work].into_iter().chain(&self.check).chain(&self.each)
    }

    /// Whether the item decides which command runs.
    pub(crate) fn has_item_in_command(&self, task: &Task) -> bool {
        let is_in_check = self.check.as_ref().is_some_and(Template::has_item);
        is_in_check || (task.run.is_some() && self.work.has_item())
    }

    pub(crate) fn items(&self, task: &Task, vars: &Vars) -> Result<Items, String> {
        let filled = |index: usize| self.each[index].fill(vars, None);
        Ok(match &task.each {
            None => Items::Single,
            Some(Each::Result { .. }) => Items::FromResult,
            Some(Each::Glob { .. }) => Items::Glob(filled(0)?),
            Some(Each::Lines { .. }) => {
                let text = filled(0)?;
                let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']);
                Items::Listed(lines.filter(|line| !line.trim().is_empty()).map(Value::from).collect())
            }
            Some(Each::List(items)) => {
                let item = |(index, item): (_, &Value)| match item {
                    Value::String(_) => filled(index).map(Value::from),
                    other => Ok(other.clone()),
                };
                Items::Listed(items.iter().enumerate().map(item).collect::<Result<_, _>>()?)
            }
        })
    }

    /// What to ask for. It fails if the item lacks a field, or a value is missing.
    pub(crate) fn request(&self, task: &Task, vars: &Vars, item: Option<&Value>) -> Result<SpawnRequest, String> {
        let work = self.work.fill(vars, item)?;
        if task.run.is_some() {
            return Ok(SpawnRequest::command(work));
        }
        let check = self.check.as_ref().map(|check| check.fill(vars, item)).transpose()?;
        let verification = Verification { check: check.map(Check::Command), ..Verification::default() };
        // A task that does not name its item gets it as context.
        let unmentioned = item.filter(|_| !self.work.has_item());
        let delegation = Delegation {
            context: unmentioned.map(|item| format!("Your item: {}", text_of(item))),
            result_schema: task.result_schema.clone(),
            ..Delegation::new(&task.agent, work)
        };
        Ok(SpawnRequest::from(delegation).verified_by(verification.or(&task.verification())))
    }
}

/// The schema of an array whose elements have every field that `readers` ask of an item.
pub(crate) fn array_schema_for<'a>(readers: impl Iterator<Item = &'a TaskTemplates>) -> Option<ResultSchema> {
    let mut item = json!({});
    for fields in readers.flat_map(TaskTemplates::all).flat_map(Template::item_fields) {
        let mut schema = &mut item;
        for field in fields.iter().take(MAX_SCHEMA_DEPTH) {
            schema["type"] = "object".into();
            if schema["properties"][field].is_null() {
                schema["properties"][field] = json!({});
            }
            let names = schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys());
            schema["required"] = names.cloned().collect();
            schema = &mut schema["properties"][field];
        }
    }
    json!({"type": "array", "items": item}).try_into().ok()
}
