//! Tools: how they are described to a model, and the trait that runs them.

use std::sync::Arc;

use async_trait::async_trait;
use depute_config::{Access, ToolRule};
use serde_json::{Value, value::RawValue};

use crate::{SimpleCommand, ToolCall, ToolContext, ToolPolicy};

/// The groups of the built-in tools.
pub mod group {
    /// Tools that only read the agent's folder. After a crash they are run again.
    pub const READ: &str = "read";
    /// Tools that write files.
    pub const WRITE: &str = "write";
}

/// A tool as one agent is given it. Only the name, description and parameters are sent to a model.
///
/// Cloning shares everything but the policy.
#[derive(Clone, Debug)]
pub struct ToolSpec {
    shared: Arc<Shared>,
    /// Which calls may run, and which need approval. It is checked at execution.
    pub policy: ToolPolicy,
}

#[derive(Clone, Debug)]
struct Shared {
    name: String,
    description: String,
    parameters: Box<RawValue>,
    read_only: bool,
    groups: Vec<String>,
}

impl ToolSpec {
    /// A tool with side effects. `parameters` is the JSON Schema of an object.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: &Value) -> Self {
        let parameters = serde_json::value::to_raw_value(parameters).unwrap_or_default();
        let (name, description) = (name.into(), description.into());
        let shared = Shared { name, description, parameters, read_only: false, groups: Vec::new() };
        Self { shared: Arc::new(shared), policy: ToolPolicy::default() }
    }

    /// Marks the tool as free of side effects: it may run beside other reads, and under `plan`.
    #[must_use]
    pub fn read_only(mut self) -> Self {
        Arc::make_mut(&mut self.shared).read_only = true;
        self
    }

    /// Adds a name by which rules reach the tool: its group, or its real name if it goes by an alias.
    #[must_use]
    pub fn in_group(mut self, group: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.shared).groups.push(group.into());
        self
    }

    /// Whether every model API takes this as a tool's name: 1 to 64 letters, digits, `_` and `-`.
    pub fn is_legal_name(name: &str) -> bool {
        (1..=64).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'-')
    }

    /// What a model calls it.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// What a model is told about it.
    pub fn description(&self) -> &str {
        &self.shared.description
    }

    /// The JSON Schema of its arguments, already encoded.
    pub fn parameters(&self) -> &RawValue {
        &self.shared.parameters
    }

    /// Whether it is free of side effects.
    pub fn is_read_only(&self) -> bool {
        self.shared.read_only
    }

    /// Whether it belongs to `group`.
    pub fn is_in(&self, group: &str) -> bool {
        self.shared.groups.iter().any(|own| own == group)
    }

    /// Whether `rule` speaks of this tool, by its name or by one of its groups.
    pub fn is_covered_by(&self, rule: &ToolRule) -> bool {
        rule.covers(self.name()) || self.shared.groups.iter().any(|group| rule.covers(group))
    }

    /// The bytes that a model reads, with an allowance for framing.
    pub fn size(&self) -> usize {
        64 + self.name().len() + self.description().len() + self.parameters().get().len()
    }
}

/// What came of running a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolOutput {
    /// The text for the model.
    pub content: String,
    /// Whether the call failed.
    pub is_error: bool,
    /// The files that it changed, relative to the agent's folder.
    pub files_changed: Vec<String>,
    /// Whether it may have changed files besides those, so that the agent's record cannot give an exact list.
    pub has_unlisted_changes: bool,
}

impl ToolOutput {
    /// A call that worked.
    pub fn ok(content: impl Into<String>) -> Self {
        Self { content: content.into(), ..Self::default() }
    }

    /// A call that failed.
    pub fn error(content: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::ok(content) }
    }

    /// Adds the files that the call changed.
    #[must_use]
    pub fn changed(mut self, files: impl IntoIterator<Item = String>) -> Self {
        self.files_changed.extend(files);
        self
    }

    /// Says that the call may have changed files which it cannot list, as a command may.
    #[must_use]
    pub fn with_unlisted_changes(self) -> Self {
        Self { has_unlisted_changes: true, ..self }
    }
}

impl From<Result<String, String>> for ToolOutput {
    fn from(result: Result<String, String>) -> Self {
        result.map_or_else(Self::error, Self::ok)
    }
}

/// Runs tools. It sees only calls that the agent's scope allows and that have any approval they need.
#[async_trait]
pub trait ToolExecutor: Send + Sync {
    /// Runs one call. Dropping the future cancels the call, and must end any process that it started.
    async fn execute(&self, call: &ToolCall, context: &ToolContext) -> ToolOutput;

    /// The simple commands that a call would run, which shell patterns are matched against. It is asked only when
    /// the tool's policy has patterns. The default says that they cannot be known, which no pattern allows.
    fn commands(&self, _call: &ToolCall) -> Vec<SimpleCommand> {
        vec![SimpleCommand::unknown()]
    }

    /// Whether a call may run under its tool's `policy`. The default goes by the tool and its
    /// [`commands`](Self::commands), so no path rule allows anything. A tool that works on files overrides it with
    /// [`ToolPolicy::on_file`].
    fn verdict(&self, call: &ToolCall, _context: &ToolContext, policy: &ToolPolicy) -> Access {
        policy.verdict(|| self.commands(call))
    }

    /// What a call would do, for whoever is asked to approve it: a diff, say. Without one they see the arguments.
    async fn preview(&self, _call: &ToolCall, _context: &ToolContext) -> Option<String> {
        None
    }
}
