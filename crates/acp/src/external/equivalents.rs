//! The calls of Depute's own tools that would do what an external agent asks to do, so that the same rules judge it.

use std::path::{Component, Path, PathBuf};

use agent_client_protocol::v1::schema::{self as acp, ToolCallContent, ToolKind};
use depute::{config::Access, llm::ToolCall};
use serde_json::{Value, json};

/// A request for permission, in terms that Depute's rules can judge. It gets the strictest verdict of all its calls.
pub(super) struct Equivalents {
    pub(super) calls: Vec<ToolCall>,
    /// The best verdict that it can get, whatever the rules say of those calls.
    pub(super) at_best: Access,
}

/// Translates a call of an agent that knows its folder as `folder`.
pub(super) fn of(call: &acp::ToolCall, folder: &Path) -> Equivalents {
    let input = |key| call.raw_input.as_ref().and_then(|input| input.get(key));
    let one = |tool, arguments| Equivalents { calls: vec![ToolCall::new(tool, arguments)], at_best: Access::Allow };
    match call.kind {
        ToolKind::Read | ToolKind::Search => on_files("read_file", call, folder),
        ToolKind::Edit | ToolKind::Delete | ToolKind::Move => on_files("write_file", call, folder),
        ToolKind::Execute => {
            one("shell", json!({"command": command_line(input("command")).unwrap_or(call.title.clone())}))
        }
        ToolKind::Fetch => one("web_fetch", json!({"url": input("url")})),
        ToolKind::Think => Equivalents { calls: Vec::new(), at_best: Access::Allow },
        // Depute has picked the mode that fits.
        ToolKind::SwitchMode => Equivalents { calls: Vec::new(), at_best: Access::Deny },
        _ => Equivalents { calls: Vec::new(), at_best: Access::Ask },
    }
}

/// A call of `tool` for each file that `call` names. Depute's own file tools never leave the agent's folder, so no rule
/// can allow a path outside it, and the person is asked.
fn on_files(tool: &str, call: &acp::ToolCall, folder: &Path) -> Equivalents {
    let diffs = call.content.iter().filter_map(|content| match content {
        ToolCallContent::Diff(diff) => Some((&diff.path, Some(&diff.new_text))),
        _ => None,
    });
    let mut files: Vec<(&PathBuf, Option<&String>)> = diffs.collect();
    for place in &call.locations {
        if !files.iter().any(|(path, _)| **path == place.path) {
            files.push((&place.path, None));
        }
    }
    let mut equivalents = Equivalents { calls: Vec::new(), at_best: Access::Allow };
    for (path, content) in files {
        let inside = path.strip_prefix(folder).unwrap_or(path);
        if inside.is_absolute() || inside.components().any(|part| part == Component::ParentDir) {
            equivalents.at_best = Access::Ask;
        }
        equivalents.calls.push(ToolCall::new(tool, json!({"path": inside.to_string_lossy(), "content": content})));
    }
    if equivalents.calls.is_empty() {
        equivalents.calls.push(ToolCall::new(tool, json!({})));
    }
    equivalents
}

/// Agents give a command as a line, or as the words of one.
fn command_line(command: Option<&Value>) -> Option<String> {
    match command? {
        Value::String(line) => Some(line.clone()),
        Value::Array(words) => shlex::try_join(words.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?).ok(),
        _ => None,
    }
}
