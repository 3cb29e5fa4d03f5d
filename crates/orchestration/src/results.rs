//! What later tasks take from the results of earlier ones: their items, and the text that they are given.

use std::fmt::Write;

use depute_llm::sizing::fair_share;
use depute_turn_runner::{
    DelegateRecord,
    delegation::{Answer, render_answers},
};
use serde_json::{Value, json};

use crate::template::text_of;

/// About what an item's line takes besides the item and its result.
const LINE_BYTES: usize = 48;
/// How much of an item stands beside its result.
const ITEM_CHARS: usize = 200;

/// The items in the results of the task `id`. The arrays of a task with `each` are joined, and any other JSON that one of
/// its items gives is one item.
pub(crate) fn items_in<'a>(id: &str, records: impl Iterator<Item = &'a DelegateRecord>) -> Result<Vec<Value>, String> {
    let mut items = Vec::new();
    for record in records {
        match json_in(&record.result) {
            Ok(Value::Array(more)) => items.extend(more),
            Ok(other) if record.item.is_some() => items.push(other),
            Ok(_) => return Err(format!("the result of `{id}` is JSON, but no array")),
            Err(error) => return Err(format!("the result of `{id}` is no JSON array: {error}")),
        }
    }
    Ok(items)
}

/// The whole text as JSON, or else what its one code fence holds.
fn json_in(text: &str) -> serde_json::Result<Value> {
    let text = text.trim_start_matches('\u{feff}');
    serde_json::from_str(text).or_else(|error| match fenced(text) {
        Some(json) => serde_json::from_str(json),
        None => Err(error),
    })
}

/// What stands between the line of the first code fence and the last fence.
fn fenced(text: &str) -> Option<&str> {
    let (_, after_fence) = text.split_once("```")?;
    let (_language, rest) = after_fence.split_once('\n')?;
    let (inside, _) = rest.rsplit_once("```")?;
    Some(inside)
}

/// The result for one item of a needed task.
struct ItemResult<'a> {
    task_id: &'a str,
    /// The start of the item's text.
    label: String,
    result: &'a str,
}

/// The results of the needed tasks, each with its task's id, within `room` bytes.
pub(crate) fn for_prompt(needed: &[(&str, &DelegateRecord)], room: usize) -> String {
    let (of_items, whole): (Vec<_>, Vec<_>) = needed.iter().partition(|(_, record)| record.item.is_some());
    let label =
        |record: &DelegateRecord| format!("{:.ITEM_CHARS$}", record.item.as_deref().map(text_of).unwrap_or_default());
    // Very many items could fill the room with their names alone, so those get half of it at most.
    let mut shown = Vec::new();
    let mut overhead = 0;
    for &&(id, record) in &of_items {
        let label = label(record);
        if overhead + label.len() + LINE_BYTES > room / 2 {
            break;
        }
        overhead += label.len() + LINE_BYTES;
        shown.push(ItemResult { task_id: id, label, result: &record.result });
    }
    let lengths = whole.iter().map(|(_, record)| record.result.len());
    let share = fair_share(lengths.clone().chain(shown.iter().map(|item| item.result.len())), room - overhead);

    let mut text = String::new();
    let answers: Vec<_> = whole.iter().map(|(_, record)| Answer::from((*record).clone())).collect();
    let allowance = lengths.map(|length| length.min(share)).sum();
    for ((id, _), result) in whole.iter().zip(render_answers(&answers, allowance)) {
        let _ = writeln!(text, "The task `{id}` gave: {result}");
    }
    for items in shown.chunk_by(|one, next| one.task_id == next.task_id) {
        let _ = writeln!(text, "The task `{}` gave, for each of its items:", items[0].task_id);
        for ItemResult { label, result, .. } in items {
            let mut line = json!({"item": label, "result": result[..result.floor_char_boundary(share)]});
            if result.len() > share {
                line["truncated"] = true.into();
            }
            let _ = writeln!(text, "{line}");
        }
    }
    if shown.len() < of_items.len() {
        let _ = writeln!(text, "The results of {} more items did not fit here. Say so.", of_items.len() - shown.len());
    }
    text
}
