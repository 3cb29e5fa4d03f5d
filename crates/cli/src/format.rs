//! Counts, times, calls and trees, in the short forms that every view shares.

use std::time::{Duration, UNIX_EPOCH};

use depute::{DelegateRecord, Status, llm::ToolCall, subagent::Spending, turn::CheckRecord};
use serde_json::{Map, Value};

/// Whether a run or an agent stopped without completing. To wait for a person is no fault.
pub(crate) fn went_wrong(status: Status) -> bool {
    !status.is_live() && !matches!(status, Status::Completed | Status::AwaitingApproval)
}

/// Whether the agent [went wrong](went_wrong). To lose to another candidate is no fault.
pub(crate) fn has_failed(agent: &DelegateRecord) -> bool {
    went_wrong(agent.status) && !agent.has_lost()
}

/// How an agent's work was judged, such as `check passed at attempt 2, won, applied`. Empty if it was not.
pub(crate) fn verdict(agent: &DelegateRecord) -> String {
    let mut parts = Vec::new();
    if let Some(check) = &agent.check {
        let verb = if check.passed { "passed" } else { "failed" };
        parts.push(format!("check {verb} at attempt {}", check.attempts));
    }
    match agent.candidacy.and_then(|candidacy| candidacy.winner) {
        Some(winner) if winner == agent.id => parts.push("won".to_owned()),
        Some(winner) => parts.push(format!("lost to {winner:.8}")),
        None => {}
    }
    if agent.is_applied {
        parts.push("applied".to_owned());
    }
    parts.join(", ")
}

/// The line of a failed check's output that most likely says why. The runtime's own note comes after it, in brackets.
pub(crate) fn failure_line_of(check: &CheckRecord) -> &str {
    let mut lines = check.output.lines().rev().map(str::trim);
    lines.find(|line| !line.is_empty() && !line.starts_with('[')).unwrap_or(check.output.trim())
}

/// A sentence about the agent's failed apply, if it has one.
pub(crate) fn failed_apply(agent: &DelegateRecord) -> Option<String> {
    let error = agent.apply_error.as_ref()?;
    Some(format!("the apply of {} {} failed: {error}", agent.agent_id, agent.id))
}

/// `1 step`, `2 steps`.
pub(crate) fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A count in at most six characters, up to a trillion.
pub(crate) fn compact(count: u64) -> String {
    match count {
        ..1_000 => count.to_string(),
        1_000..999_950 => format!("{:.1}k", count as f64 / 1e3),
        999_950..999_950_000 => format!("{:.1}M", count as f64 / 1e6),
        _ => format!("{:.1}G", count as f64 / 1e9),
    }
}

/// `$0.0040`, or `~$0.0040` if that holds an estimate, or `$0.0040+` if an external agent left some out. `None` if it
/// is not known.
pub(crate) fn short_cost(spending: &Spending) -> Option<String> {
    let about = if spending.is_estimated() { "~" } else { "" };
    let more = if spending.is_incomplete() { "+" } else { "" };
    spending.total().cost_usd.map(|cost| format!("{about}{cost}{more}"))
}

pub(crate) fn duration(length: Duration) -> String {
    match length.as_secs() {
        0 => format!("{}ms", length.as_millis()),
        1..60 => format!("{:.1}s", length.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// How long ago a time was, in its largest unit. The time is in milliseconds since the Unix epoch.
pub(crate) fn age(at: u64) -> String {
    let elapsed = (UNIX_EPOCH + Duration::from_millis(at)).elapsed().unwrap_or_default();
    match elapsed.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m", seconds / 60),
        seconds @ 3600..86_400 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// A call's arguments as `name: value` lines, with strings unquoted; or as they were written, if they are no object.
pub(crate) fn arguments(call: &ToolCall) -> String {
    let Ok(fields) = call.parse::<Map<String, Value>>() else { return call.arguments.clone() };
    let lines = fields.iter().map(|(name, value)| match value {
        Value::String(text) if text.contains('\n') => format!("{name}:\n  {}", text.replace('\n', "\n  ")),
        _ => argument(name, value),
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// A call's tool and its arguments. The shortest come first, so that a cut spares a path or a pattern.
pub(crate) fn call_line(call: &ToolCall) -> String {
    let Ok(fields) = call.parse::<Map<String, Value>>() else { return format!("{} {}", call.name, call.arguments) };
    let mut fields: Vec<_> = fields.iter().map(|(name, value)| argument(name, value)).collect();
    fields.sort_by_key(String::len);
    format!("{} {}", call.name, fields.join(", "))
}

fn argument(name: &str, value: &Value) -> String {
    match value {
        Value::String(text) => format!("{name}: {text}"),
        other => format!("{name}: {other}"),
    }
}

/// Orders a forest depth first. `parents` has each node's parent; the result has each node with its branch lines.
pub(crate) fn outline(parents: &[Option<usize>]) -> Vec<(usize, String)> {
    let mut children = vec![Vec::new(); parents.len()];
    // Each entry is a node, the lines before it, and the lines before its descendants. Siblings are pushed last first.
    let mut stack = Vec::new();
    for (node, parent) in parents.iter().enumerate().rev() {
        match parent {
            Some(parent) => children[*parent].push(node),
            None => stack.push((node, String::new(), String::new())),
        }
    }
    let mut rows = Vec::with_capacity(parents.len());
    while let Some((node, branch, below)) = stack.pop() {
        rows.push((node, branch));
        for (from_last, &child) in children[node].iter().enumerate() {
            let (branch, trunk) = if from_last == 0 { ("└ ", "  ") } else { ("├ ", "│ ") };
            stack.push((child, format!("{below}{branch}"), format!("{below}{trunk}")));
        }
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_and_times_change_unit_before_they_grow_long() {
        assert_eq!([999, 1_000, 999_949, 999_950].map(compact), ["999", "1.0k", "999.9k", "1.0M"]);
        let times = [40, 1_500, 61_000, 3_720_000].map(|ms| duration(Duration::from_millis(ms)));
        assert_eq!(times, ["40ms", "1.5s", "1m01s", "1h02m"]);
    }

    #[test]
    fn an_outline_puts_each_node_under_its_parent() {
        let rows = outline(&[None, Some(0), Some(0), Some(1), None]);
        let rows: Vec<_> = rows.iter().map(|(node, branch)| format!("{branch}{node}")).collect();
        assert_eq!(rows, ["0", "├ 1", "│ └ 3", "└ 2", "4"]);
    }
}
