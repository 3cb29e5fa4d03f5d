//! The keys that say how an agent's work is judged: its check, its rivals and the schema of its answer.

use depute_config::{
    ModelSelector, Verification,
    verification::{BestOf, Check},
};
use serde_json::Value as Json;

use crate::{
    diagnostic::Finding,
    draft::Draft,
    syntax::{Field, Node, Value},
};

/// No other product has these, and without them work would pass unjudged.
pub(super) const OWN_KEYS: [&str; 4] = ["check", "best_of", "escalate_to", "result_schema"];

pub(super) fn read(draft: &mut Draft<'_>) -> Result<(), Finding> {
    draft.agent.verification = Verification {
        check: draft.strict("check", check)?,
        attempts: draft.strict("attempts", |node| node.number("a whole number from 1 up"))?,
        escalate_to: draft.strict("escalate_to", model)?,
        best_of: draft.strict("best_of", best_of)?,
        apply: draft.strict("apply", Node::flag)?,
    };
    draft.agent.result_schema = draft.strict("result_schema", schema)?;
    Ok(())
}

fn check(node: &Node) -> Result<Check, Finding> {
    match (node.text(), node.get("function").map(Node::text)) {
        (Ok(command), _) if command.contains("{{item") => {
            let message = "a definition's check has no item to put in place of `{{item}}`";
            Err(Finding::new(node.at, message, "give this check in the plan's task, or with `--check`"))
        }
        (Ok(command), _) if !command.is_empty() => Ok(command.into()),
        (_, Some(Ok(name))) if !name.is_empty() && node.fields()?.len() == 1 => Ok(Check::function(name)),
        _ => Err(node.expected("a command in quotes, or `{function: NAME}`")),
    }
}

fn model(node: &Node) -> Result<ModelSelector, Finding> {
    let names = node.names()?.into_iter().map(|(_, name)| name);
    ModelSelector::chain(names).ok_or_else(|| node.expected("`provider/model` or an alias"))
}

fn best_of(node: &Node) -> Result<BestOf, Finding> {
    let Value::List(items) = &node.value else { return node.parsed(str::parse) };
    let candidates = items.iter().map(|item| item.parsed(str::parse)).collect::<Result<_, _>>()?;
    BestOf::among(candidates).map_err(|error| Finding::new(node.at, error.to_string(), "correct the list"))
}

fn schema(node: &Node) -> Result<Json, Finding> {
    let schema = match node.text() {
        Ok(text) => serde_json::from_str(text).ok(),
        Err(_) => Some(json(node)?),
    };
    schema.filter(Json::is_object).ok_or_else(|| node.expected("a JSON Schema, as a table or as JSON"))
}

fn json(node: &Node) -> Result<Json, Finding> {
    // YAML reads a bare `null` as no value, which as a type it cannot mean.
    let of_field = |Field { key, node, .. }: &Field| {
        let name = |value: Json| if value.is_null() { "null".into() } else { value };
        let value = match (&**key, json(node)?) {
            ("type", Json::Array(types)) => types.into_iter().map(name).collect(),
            ("type", value) => name(value),
            (_, value) => value,
        };
        Ok((key.clone(), value))
    };
    match &node.value {
        Value::Text(text) if node.is_bare && text.is_empty() => Ok(Json::Null),
        Value::Text(text) if node.is_bare => Ok(serde_json::from_str(text).unwrap_or_else(|_| text.as_str().into())),
        Value::Text(text) => Ok(text.as_str().into()),
        Value::List(items) => items.iter().map(json).collect(),
        Value::Map(fields) => fields.iter().map(of_field).collect(),
        Value::Broken(_) => Err(node.expected("a JSON Schema")),
    }
}
