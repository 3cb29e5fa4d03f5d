//! What a file tool changes, in the form that an editor shows as a diff.

use std::path::Path;

use agent_client_protocol::v1::schema::{Diff, ToolCallContent};
use depute::{ApprovalRequest, llm::ToolCall};
use serde_json::Value;

/// The text that an `edit_file` call replaces, and its replacement.
pub(super) fn of_edit(call: &ToolCall, cwd: &Path) -> Option<ToolCallContent> {
    if call.name != "edit_file" {
        return None;
    }
    let arguments: Value = call.parse().ok()?;
    let text = |key: &str| arguments.get(key)?.as_str();
    Some(Diff::new(cwd.join(text("path")?), text("new")?).old_text(text("old")?.to_owned()).into())
}

/// A diff for each hunk of a file tool's preview. They come from the preview and not from the file, so that the editor
/// is shown only what the tool may read. `None` if the preview is better shown as it is.
pub(super) fn of_ask(request: &ApprovalRequest, cwd: &Path) -> Option<Vec<ToolCallContent>> {
    if !matches!(&*request.call.name, "write_file" | "edit_file") {
        return None;
    }
    let arguments: Value = request.call.parse().ok()?;
    // A line break in a name would pass for a line of the diff.
    if arguments.get("path")?.as_str()?.contains('\n') {
        return None;
    }
    let diffs = hunks(request.diff()?, cwd)?;
    Some(diffs.into_iter().map(ToolCallContent::from).collect())
}

/// Reads a unified diff of one file back into the old and the new text of each hunk.
fn hunks(unified: &str, cwd: &Path) -> Option<Vec<Diff>> {
    let mut lines = unified.split_inclusive('\n').peekable();
    let is_new = lines.next()? == "--- /dev/null\n";
    let path = cwd.join(lines.next()?.strip_prefix("+++ b/")?.strip_suffix('\n')?);
    let mut diffs: Vec<Diff> = Vec::new();
    while let Some(line) = lines.next() {
        if line.starts_with("@@ ") {
            diffs.push(Diff::new(&path, "").old_text((!is_new).then(String::new)));
            continue;
        }
        let (sign, mut text) = line.split_at_checked(1)?;
        // A lone carriage return ends a line of the preview too, and editors disagree about that.
        if text.strip_suffix("\r\n").unwrap_or(text).contains('\r') || !matches!(sign, " " | "-" | "+") {
            return None;
        }
        if lines.next_if(|next| next.starts_with("\\ No newline")).is_some() {
            text = text.strip_suffix('\n')?;
        }
        let diff = diffs.last_mut()?;
        if sign != "+" {
            diff.old_text.as_mut()?.push_str(text);
        }
        if sign != "-" {
            diff.new_text.push_str(text);
        }
    }
    if diffs.is_empty() { None } else { Some(diffs) }
}

#[cfg(test)]
mod tests {
    use depute_tools::unified_diff;

    use super::*;

    fn sides(before: &str, after: &str) -> Option<Vec<(String, String)>> {
        let unified = format!("--- a/f\n+++ b/f\n{}", unified_diff(before, after));
        let diffs = hunks(&unified, Path::new("/work"))?;
        Some(diffs.into_iter().map(|diff| (diff.old_text.unwrap(), diff.new_text)).collect())
    }

    #[test]
    fn a_hunk_gives_both_sides_back_exactly() {
        for (before, after) in [("a\nb", "a\nb\n"), ("-- x\r\n", "@@ y\r\n\\ No newline\n"), ("é\n", "")] {
            assert_eq!(sides(before, after), Some(vec![(before.into(), after.into())]));
        }
        let between = "same\n".repeat(20);
        assert_eq!(sides(&format!("a\n{between}b\n"), &format!("A\n{between}B\n")).unwrap().len(), 2);
    }

    #[test]
    fn a_preview_with_no_change_or_with_a_lone_carriage_return_stays_as_it_is() {
        assert_eq!((sides("a\n", "a\n"), sides("a\n", "a\rb\n")), (None, None));
    }
}
