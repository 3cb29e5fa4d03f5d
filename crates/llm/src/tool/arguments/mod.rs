//! Brings a model's arguments into the form that a tool's schema gives them.
//!
//! This is no validation: a value that cannot be mended is left for the tool to refuse. Values that need no mending
//! keep their exact text, so a long number loses no digit.

mod shape;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

use self::shape::{Kind, Shape};

/// Values that lie deeper than this are left as they are.
const MAX_DEPTH: usize = 16;
/// How many of a tool's arguments an error lists.
const MAX_LISTED: usize = 50;

type Members<'a> = BTreeMap<String, &'a RawValue>;

/// The mended `arguments`, or `None` if they need no mending. The error is the cause, worded for the model.
pub(super) fn conform(arguments: &str, schema: &Value) -> Result<Option<String>, String> {
    // Some models send the whole object as a string.
    let unquoted = serde_json::from_str::<String>(arguments).ok();
    let text = unquoted.as_deref().unwrap_or(arguments);
    if !text.trim_start().starts_with('{') {
        return Err("expected a JSON object".into());
    }
    let members: Members<'_> = serde_json::from_str(text).map_err(|error| error.to_string())?;
    let shape = Shape::of_root(schema);
    check_names(&members, &shape)?;
    let mended = mend_members(&members, &shape, 0).map(|object| object.get().to_owned());
    Ok(mended.or(unquoted))
}

/// A misspelled argument would otherwise be dropped in silence, and the call would do something else than was meant.
fn check_names(members: &Members<'_>, shape: &Shape<'_>) -> Result<(), String> {
    let unknown = members.keys().find(|name| shape.property(name).is_none());
    let Some(unknown) = unknown else { return Ok(()) };
    if shape.takes_any_name() {
        return Ok(());
    }
    let known: Vec<_> = shape.property_names().into_iter().take(MAX_LISTED).collect();
    match known.as_slice() {
        [] => Err(format!("there is no argument `{unknown:.100}`; it takes none")),
        known => Err(format!("there is no argument `{unknown:.100}`; it takes `{}`", known.join("`, `"))),
    }
}

/// The value in the form that `shape` asks for, or `None` if it stays as it is.
fn mend(value: &RawValue, shape: &Shape<'_>, depth: usize) -> Option<Box<RawValue>> {
    if depth > MAX_DEPTH {
        return None;
    }
    match Kind::of(value) {
        Kind::String if !shape.takes(Kind::String) => {
            let inner = unquoted(value)?;
            let mended = mend(&inner, shape, depth + 1).unwrap_or(inner);
            shape.takes(Kind::of(&mended)).then_some(mended)
        }
        // Some servers hold every number as a float, and send `2.0`.
        Kind::Fraction if !shape.takes(Kind::Fraction) && shape.takes(Kind::Integer) => {
            let whole = value.get().trim_end_matches('0').strip_suffix('.')?;
            RawValue::from_string(whole.into()).ok()
        }
        Kind::Object => mend_members(&serde_json::from_str(value.get()).ok()?, shape, depth),
        Kind::Array => mend_items(&serde_json::from_str::<Vec<_>>(value.get()).ok()?, &shape.items()?, depth),
        _ => None,
    }
}

fn mend_members(members: &Members<'_>, shape: &Shape<'_>, depth: usize) -> Option<Box<RawValue>> {
    // A change is a new value, or `None` for a member to leave out.
    let mut changes = Vec::new();
    for (name, value) in members {
        let Some(property) = shape.property(name) else { continue };
        // Some models fill every optional argument, and have no other way to say "none".
        let is_placeholder = [r#""""#, r#""null""#].contains(&value.get()) && !property.takes_text(value.get());
        if is_placeholder && !shape.requires(name) {
            changes.push((name, None));
        } else if let Some(mended) = mend(value, &property, depth + 1) {
            changes.push((name, Some(mended)));
        }
    }
    if changes.is_empty() {
        return None;
    }
    let mut mended: Members<'_> = members.clone();
    for (name, change) in &changes {
        match change {
            Some(value) => mended.insert(name.to_string(), value),
            None => mended.remove(*name),
        };
    }
    to_raw_value(&mended).ok()
}

fn mend_items(items: &[&RawValue], shape: &Shape<'_>, depth: usize) -> Option<Box<RawValue>> {
    let changes: Vec<_> = items.iter().map(|item| mend(item, shape, depth + 1)).collect();
    if changes.iter().all(Option::is_none) {
        return None;
    }
    let mended = changes.iter().zip(items).map(|(change, item)| change.as_deref().unwrap_or(item));
    to_raw_value(&mended.collect::<Vec<_>>()).ok()
}

/// The JSON that a string holds.
fn unquoted(string: &RawValue) -> Option<Box<RawValue>> {
    let text: String = serde_json::from_str(string.get()).ok()?;
    // A model that thinks in Python writes `True`.
    let boolean = ["true", "false"].into_iter().find(|word| word.eq_ignore_ascii_case(text.trim()));
    serde_json::from_str(boolean.unwrap_or(&text)).ok()
}
