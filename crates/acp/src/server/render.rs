//! How calls, asks and results look in an editor, which shows text as Markdown.

use std::path::Path;

use agent_client_protocol::v1::schema::{self as acp, ToolCallContent, ToolCallId, ToolCallStatus, ToolKind};
use depute::{
    ApprovalRequest, DelegateRecord,
    llm::{ToolCall, ToolResult},
    text::one_line,
};
use serde_json::Value;

use super::diff;

pub(super) const TITLE_CHARS: usize = 120;
const RESULT_BYTES: usize = 8 << 10;

/// A code block that nothing in `text` can close.
pub(super) fn fenced(language: &str, text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", text.strip_suffix('\n').unwrap_or(text))
}

/// The tool, and what it is used on.
pub(super) fn title(call: &ToolCall) -> String {
    let arguments: Value = call.parse().unwrap_or_default();
    let subject = ["command", "pattern", "path", "url", "target_agent_id"]
        .into_iter()
        .find_map(|key| arguments.get(key)?.as_str());
    one_line(&format!("{} {}", call.name, subject.unwrap_or_default()), TITLE_CHARS)
}

/// An event carries only the start of long arguments, which is then shown as a string.
pub(super) fn call(id: ToolCallId, call: &ToolCall) -> acp::ToolCall {
    let arguments = call.parse().unwrap_or_else(|_| Value::from(&*call.arguments));
    let kind = match &*call.name {
        "read_file" => ToolKind::Read,
        "glob" | "grep" => ToolKind::Search,
        "write_file" | "edit_file" => ToolKind::Edit,
        "shell" => ToolKind::Execute,
        "web_fetch" => ToolKind::Fetch,
        _ => ToolKind::Other,
    };
    acp::ToolCall::new(id, title(call)).name(call.name.clone()).kind(kind).raw_input(arguments)
}

/// A call that was first heard of when it had ended.
pub(super) fn ended_call(id: ToolCallId, ended: &ToolCall, result: &ToolResult, cwd: &Path) -> acp::ToolCall {
    call(id, ended).status(status(result.is_error)).content(output(ended, result, cwd))
}

/// Who asks, and the whole call or its diff: a title may be cut short, but this never is.
pub(super) fn ask(id: ToolCallId, request: &ApprovalRequest, cwd: &Path) -> acp::ToolCall {
    let mut shown = call(id, &request.call);
    shown.title = format!("{}: {}", request.lineage.join(" › "), shown.title);
    if let Some(diffs) = diff::of_ask(request, cwd) {
        return shown.content(diffs);
    }
    let arguments = fenced("json", &format!("{:#}", shown.raw_input.as_ref().unwrap_or(&Value::Null)));
    shown.content(match &request.preview {
        Some(diff) if request.diff().is_some() => vec![fenced("diff", diff).into()],
        Some(preview) => vec![fenced("", preview).into(), arguments.into()],
        None => vec![arguments.into()],
    })
}

pub(super) fn status(is_error: bool) -> ToolCallStatus {
    if is_error { ToolCallStatus::Failed } else { ToolCallStatus::Completed }
}

/// What came of a call: the diff of an edit that was made, and otherwise the start of its output.
pub(super) fn output(call: &ToolCall, result: &ToolResult, cwd: &Path) -> Vec<ToolCallContent> {
    if !result.is_error
        && let Some(diff) = diff::of_edit(call, cwd)
    {
        return vec![diff];
    }
    let (start, rest) = result.content.split_at(result.content.floor_char_boundary(RESULT_BYTES));
    let note = (!rest.is_empty()).then(|| format!("{} more bytes are not shown.", rest.len()));
    std::iter::once(fenced("", start)).chain(note).map(ToolCallContent::from).collect()
}

/// How a delegation ended, by the runtime's record, and then what the agent said.
pub(super) fn ending(record: &DelegateRecord) -> Vec<ToolCallContent> {
    let DelegateRecord { id, status, result, .. } = record;
    let mut facts = vec![status.to_string()];
    if record.steps > 0 {
        facts.push(format!(
            "{} steps, {} tool calls, {} tokens",
            record.steps,
            record.tool_calls,
            record.usage.total()
        ));
        facts.extend(depute::text::cost(&record.spending));
    }
    let mut parts = vec![facts.join(", ")];
    if let Some(error) = &record.error {
        parts.push(fenced("", error));
    }
    if let Some(error) = &record.apply_error {
        parts.push(fenced("", &format!("Its apply failed: {error}")));
    }
    if record.worktree.is_some() {
        parts.push(format!("Its changes are not applied: `/agent diff {id:.8}`, then `/agent apply {id:.8}`."));
    }
    match &result[..result.floor_char_boundary(RESULT_BYTES)] {
        "" => {}
        start if start.len() < result.len() => parts.push(format!("{start}…\n\n`/agent status {id:.8}` shows it all.")),
        whole => parts.push(whole.to_owned()),
    }
    parts.into_iter().map(ToolCallContent::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fence_is_longer_than_any_within_it() {
        assert_eq!(fenced("json", "a `b`\n"), "```json\na `b`\n```");
        assert_eq!(fenced("", "````\n# out"), "`````\n````\n# out\n`````");
    }
}
