//! Tools: how they are described to a model, and which of their calls may run.

mod arguments;
mod policy;

use std::sync::{Arc, OnceLock};

use depute_config::ToolRule;
use serde_json::{Value, value::RawValue};

pub use self::policy::{Reach, SimpleCommand, ToolPolicy};
use crate::ToolCall;

/// The groups by which rules reach tools.
pub mod group {
    /// Tools that only read the agent's folder. After a crash they are run again.
    pub const READ: &str = "read";
    /// Tools that write files.
    pub const WRITE: &str = "write";
    /// Tools that run commands. Rules on this group take command patterns, and denials of paths bind it.
    pub const SHELL: &str = "shell";
    /// The tool that reads skills. Denials of paths bind it.
    pub const SKILL: &str = "skill";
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
    /// `parameters`, parsed for the first call.
    schema: OnceLock<Value>,
    read_only: bool,
    confines_readers: bool,
    groups: Vec<String>,
}

impl ToolSpec {
    /// A tool with side effects. `parameters` is the JSON Schema of an object.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: &Value) -> Self {
        let parameters = serde_json::value::to_raw_value(parameters).unwrap_or_default();
        let shared = Shared {
            name: name.into(),
            description: description.into(),
            parameters,
            schema: OnceLock::new(),
            read_only: false,
            confines_readers: false,
            groups: Vec::new(),
        };
        Self { shared: Arc::new(shared), policy: ToolPolicy::default() }
    }

    /// Marks the tool as free of side effects: it may run beside other reads, and under `plan`.
    #[must_use]
    pub fn read_only(mut self) -> Self {
        Arc::make_mut(&mut self.shared).read_only = true;
        self
    }

    /// Marks a tool that runs commands as one that tells those which [only read](SimpleCommand::Reader), and holds them
    /// to that. They then need no rule of their own.
    #[must_use]
    pub fn confining_readers(mut self) -> Self {
        Arc::make_mut(&mut self.shared).confines_readers = true;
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

    /// `call` with its arguments as the schema has them, or `None` if they already are. Numbers, booleans and JSON
    /// that came quoted lose their quotes, wherever the schema takes no string.
    ///
    /// It fails, in words for the model, on anything but a JSON object, and on an argument that the schema does not
    /// list. A schema that lists none, or has `additionalProperties`, takes any. A turn does this by itself, before it
    /// judges a call, so that rules, approvers and the tool all see the same arguments.
    ///
    /// ```
    /// use depute_llm::{ToolCall, ToolSpec};
    ///
    /// let tool = ToolSpec::new("wait", "", &serde_json::json!({"properties": {"seconds": {"type": "integer"}}}));
    /// let mended = tool.conform(&ToolCall::new("wait", r#"{"seconds": "5"}"#))?;
    /// assert_eq!(mended, Some(ToolCall::new("wait", r#"{"seconds":5}"#)));
    /// assert!(tool.conform(&ToolCall::new("wait", r#"{"minutes": 5}"#)).is_err());
    /// # Ok::<(), String>(())
    /// ```
    pub fn conform(&self, call: &ToolCall) -> Result<Option<ToolCall>, String> {
        let schema =
            self.shared.schema.get_or_init(|| serde_json::from_str(self.parameters().get()).unwrap_or_default());
        let mended = arguments::conform(&call.arguments, schema);
        let mended = mended.map_err(|why| format!("Invalid arguments for `{}`: {why}", call.name))?;
        Ok(mended.map(|arguments| ToolCall { id: call.id.clone(), name: call.name.clone(), arguments }))
    }

    /// Whether it is free of side effects.
    pub fn is_read_only(&self) -> bool {
        self.shared.read_only
    }

    /// Whether it belongs to `group`.
    pub fn is_in(&self, group: &str) -> bool {
        self.shared.groups.iter().any(|own| own == group)
    }

    /// Whether the rules of [`group::SHELL`] reach it, as a member of that group or by that name.
    pub fn runs_commands(&self) -> bool {
        self.is_in(group::SHELL) || self.name() == group::SHELL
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
