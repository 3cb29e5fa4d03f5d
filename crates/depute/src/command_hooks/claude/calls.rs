//! Calls and results in the names and shapes of Claude Code's tools, and back.

use std::path::{Component, Path, PathBuf};

use depute_turn_runner::DELEGATE_TOOL_NAME;
use serde_json::{Map, Value, json};

/// One of our tools as Claude Code has it.
struct Counterpart {
    ours: &'static str,
    theirs: &'static str,
    /// The arguments that both have, ours first.
    shared: &'static [(&'static str, &'static str)],
}

const COUNTERPARTS: [Counterpart; 9] = [
    Counterpart { ours: "shell", theirs: "Bash", shared: &[("command", "command"), ("timeout", "timeout")] },
    Counterpart {
        ours: "read_file",
        theirs: "Read",
        shared: &[("path", "file_path"), ("offset", "offset"), ("limit", "limit")],
    },
    Counterpart { ours: "write_file", theirs: "Write", shared: &[("path", "file_path"), ("content", "content")] },
    Counterpart {
        ours: "edit_file",
        theirs: "Edit",
        shared: &[("path", "file_path"), ("old", "old_string"), ("new", "new_string"), ("all", "replace_all")],
    },
    Counterpart { ours: "glob", theirs: "Glob", shared: &[("pattern", "pattern"), ("path", "path")] },
    Counterpart { ours: "grep", theirs: "Grep", shared: &[("pattern", "pattern"), ("path", "path"), ("glob", "glob")] },
    Counterpart { ours: "web_fetch", theirs: "WebFetch", shared: &[("url", "url")] },
    Counterpart { ours: "skill", theirs: "Skill", shared: &[("name", "skill")] },
    Counterpart {
        ours: DELEGATE_TOOL_NAME,
        theirs: "Agent",
        shared: &[("target_agent_id", "subagent_type"), ("task", "prompt"), ("background", "run_in_background")],
    },
];

/// Claude Code counts a command's timeout in milliseconds, and we in seconds.
const MILLISECONDS: f64 = 1000.0;

/// A call as a hook sees it. One of a connector's or a host's tools keeps its name and its arguments.
pub(super) struct ClaudeCall {
    name: String,
    counterpart: Option<&'static Counterpart>,
    pub(super) input: Value,
    /// The folder in which the call runs.
    pub(super) cwd: PathBuf,
}

impl ClaudeCall {
    /// The agent knows its folder as `workspace`, and may also name it by where it is `stored`.
    pub(super) fn new(tool: &str, arguments: &Value, workspace: &Path, stored: &Path) -> Self {
        let absolute = |path: &str| {
            let path = Path::new(path);
            tidied(&workspace.join(path.strip_prefix(stored).unwrap_or(path)))
        };
        let Some(counterpart) = COUNTERPARTS.iter().find(|it| it.ours == tool) else {
            return Self { name: tool.into(), counterpart: None, input: arguments.clone(), cwd: workspace.into() };
        };
        let mut input = Map::new();
        for &(ours, theirs) in counterpart.shared {
            let value = match (ours, &arguments[ours]) {
                (_, Value::Null) => continue,
                ("path", Value::String(path)) => json!(absolute(path).to_string_lossy()),
                ("timeout", value) if let Some(seconds) = value.as_f64() => json!((seconds * MILLISECONDS) as u64),
                (_, value) => value.clone(),
            };
            input.insert(theirs.into(), value);
        }
        let cwd = absolute(arguments["cwd"].as_str().unwrap_or_default());
        Self { name: counterpart.theirs.into(), counterpart: Some(counterpart), input: input.into(), cwd }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// What a matcher may call its tool. `Agent` used to be `Task`.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        [self.name()].into_iter().chain((self.name == "Agent").then_some("Task"))
    }

    pub(super) fn command_line(&self) -> Option<&str> {
        self.counterpart.and(self.input["command"].as_str())
    }

    pub(super) fn file(&self) -> Option<&Path> {
        self.counterpart.and(self.input["file_path"].as_str()).map(Path::new)
    }

    /// Puts a hook's `updatedInput` into our `arguments`. Those that the hook was not shown stay.
    pub(super) fn update(&self, arguments: &mut Value, mut updated: Map<String, Value>) {
        let (Some(counterpart), Some(arguments)) = (self.counterpart, arguments.as_object_mut()) else {
            *arguments = updated.into();
            return;
        };
        for &(ours, theirs) in counterpart.shared {
            let Some(value) = updated.remove(theirs) else {
                arguments.remove(ours);
                continue;
            };
            // What the hook left alone keeps the agent's own spelling, such as a relative path.
            if value == self.input[theirs] {
                continue;
            }
            let value = match value.as_f64() {
                Some(milliseconds) if ours == "timeout" => json!(milliseconds / MILLISECONDS),
                _ => value,
            };
            arguments.insert(ours.into(), value);
        }
    }

    /// The `tool_response` for the text that the call gave.
    pub(super) fn response(&self, text: &str) -> Value {
        let path = &self.input["file_path"];
        match self.name() {
            "Bash" => json!({"stdout": text, "stderr": "", "interrupted": false, "isImage": false}),
            "Read" => json!({"type": "text", "file": {"filePath": path, "content": text}}),
            "Write" | "Edit" => json!({"filePath": path, "success": true}),
            "Agent" => json!({"content": [{"type": "text", "text": text}]}),
            _ => text.into(),
        }
    }
}

/// The text of a response that a hook has replaced. One of an unknown shape is passed on as JSON, and never dropped in
/// favour of the original, which it may be there to hide.
pub(super) fn text_of_response(response: &Value) -> String {
    let lines = |texts: Vec<&Value>| {
        let texts = texts.into_iter().filter_map(Value::as_str).filter(|text| !text.is_empty());
        texts.collect::<Vec<_>>().join("\n")
    };
    match response {
        Value::String(text) => text.clone(),
        Value::Array(blocks) => lines(blocks.iter().map(|block| &block["text"]).collect()),
        _ if response["stdout"].is_string() => lines(vec![&response["stdout"], &response["stderr"]]),
        _ => match response.get("file").unwrap_or(response).get("content") {
            Some(content) => text_of_response(content),
            None => response.to_string(),
        },
    }
}

/// The path without `.` and `..`, so that a guard which compares its start is not misled.
fn tidied(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            tidy.pop();
        } else {
            tidy.push(part);
        }
    }
    tidy
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(tool: &str, arguments: &Value) -> ClaudeCall {
        ClaudeCall::new(tool, arguments, "/work".as_ref(), "/stored".as_ref())
    }

    #[test]
    fn a_path_is_absolute_and_tidy_however_the_agent_spelled_it() {
        for path in ["a.txt", "./docs/../a.txt", "/work/a.txt", "/stored/a.txt"] {
            let edit = call("edit_file", &json!({"path": path, "old": "x", "new": "y"}));
            assert_eq!(edit.input, json!({"file_path": "/work/a.txt", "old_string": "x", "new_string": "y"}));
        }
    }

    #[test]
    fn an_updated_input_comes_back_in_our_terms_and_keeps_what_the_hook_never_saw() {
        let mut arguments = json!({"command": "ls", "cwd": "src", "timeout": 5});
        let bash = call("shell", &arguments);
        assert_eq!((&bash.input, &*bash.cwd), (&json!({"command": "ls", "timeout": 5000}), Path::new("/work/src")));

        let updated = json!({"command": "ls -l", "timeout": 1500, "description": "Lists."});
        bash.update(&mut arguments, updated.as_object().unwrap().clone());

        assert_eq!(arguments, json!({"command": "ls -l", "cwd": "src", "timeout": 1.5}));
    }

    #[test]
    fn a_response_that_is_handed_back_gives_the_same_text() {
        for tool in ["shell", "read_file", "grep", DELEGATE_TOOL_NAME, "mcp__docs__find"] {
            assert_eq!(text_of_response(&call(tool, &json!({})).response("text")), "text");
        }
    }
}
