//! Fits a result schema to the part of JSON Schema that vendors can enforce.
//!
//! The answer is checked against the whole schema afterwards, so a constraint may be left out here. But every answer
//! that the schema asks for must remain possible.

use serde_json::{Map, Value, json};

use super::adapted::AdaptedRequest;

/// Keywords that OpenAI's strict mode and Anthropic both take as they are.
const KEPT: &[&str] = &["type", "required", "enum", "const", "description", "title", "$ref"];

/// Keywords that only narrow or annotate a value, and that one of the two refuses.
const DROPPED: &[&str] = &[
    "$schema",
    "$id",
    "$comment",
    "default",
    "examples",
    "format",
    "pattern",
    "minLength",
    "maxLength",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minItems",
    "maxItems",
    "uniqueItems",
];

/// Whether an object may have properties that are not required.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Optionals {
    Allowed,
    Refused,
}

/// `schema` with each object closed to the properties that it lists, or `None` if it cannot be said in that way.
pub(super) fn closed(schema: &Value, optionals: Optionals) -> Option<Value> {
    let close = |schema| closed(schema, optionals);
    let mut out = Map::new();
    for (keyword, value) in schema.as_object()? {
        let value = match keyword.as_str() {
            "properties" | "$defs" | "definitions" => {
                let each = value.as_object()?.iter().map(|(name, schema)| Some((name.clone(), close(schema)?)));
                Value::Object(each.collect::<Option<_>>()?)
            }
            "anyOf" => value.as_array()?.iter().map(close).collect::<Option<_>>()?,
            "items" => close(value)?,
            "additionalProperties" if value == false => continue,
            other if KEPT.contains(&other) => value.clone(),
            other if DROPPED.contains(&other) => continue,
            _ => return None,
        };
        out.insert(keyword.clone(), value);
    }
    if has_type(schema, "object") {
        let properties = schema["properties"].as_object().filter(|properties| !properties.is_empty())?;
        let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
        let lists_required =
            required.iter().all(|name| name.as_str().is_some_and(|name| properties.contains_key(name)));
        if !lists_required || (optionals == Optionals::Refused && required.len() < properties.len()) {
            return None;
        }
        out.insert("additionalProperties".into(), false.into());
    }
    let is_typed = ["type", "anyOf", "$ref", "enum", "const"].iter().any(|&keyword| out.contains_key(keyword));
    (is_typed && (!has_type(schema, "array") || out.contains_key("items"))).then_some(out.into())
}

/// The request's result schema with its name and strictness, as both of OpenAI's APIs take them. `None` if there is
/// none, or it cannot be enforced: they take only an object at the top.
pub(super) fn for_openai(adapted: AdaptedRequest<'_>) -> Option<Value> {
    let schema = adapted.result_schema()?;
    if !adapted.tools().is_empty() && !is_openais(adapted.model()) {
        return None;
    }
    if schema["type"] != "object" || !schema["properties"].is_object() {
        return None;
    }
    let strict = closed(schema, Optionals::Refused);
    Some(json!({ "name": "result", "strict": strict.is_some(), "schema": strict.as_ref().unwrap_or(schema) }))
}

/// Whether `model` is one of OpenAI's own, which take a schema beside tools. An open model's server applies the
/// schema to the whole reply, and no tool could be called.
pub(super) fn is_openais(model: &str) -> bool {
    let id = model.strip_prefix("openai/").unwrap_or(model);
    let version = id.strip_prefix("gpt-").or_else(|| id.strip_prefix('o'));
    version.is_some_and(|version| version.starts_with(|c: char| c.is_ascii_digit()))
}

fn has_type(schema: &Value, name: &str) -> bool {
    schema["type"] == name || schema["type"].as_array().is_some_and(|types| types.iter().any(|it| it == name))
}
