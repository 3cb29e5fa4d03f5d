//! What a tool knows about the agent that calls it.

use std::{any::Any, path::Path, sync::Arc, time::SystemTime};

use parking_lot::Mutex;

use crate::{Data, History, Message, ToolCall, ToolPolicy, ToolResult, ToolSpec};

/// The calling agent: its name, its folder, its policies, and whatever tools keep for it between calls.
///
/// A clone is the same agent's, and shares its [`state`](Self::state).
#[derive(Clone, Debug)]
pub struct ToolContext {
    agent: Arc<str>,
    folder: Arc<Path>,
    began: SystemTime,
    is_for_program: bool,
    past: Arc<[Message]>,
    tools: Arc<[ToolSpec]>,
    data: Data,
    state: Arc<Mutex<Vec<Arc<dyn Any + Send + Sync>>>>,
}

impl ToolContext {
    /// The context of an agent that has made no call yet.
    pub fn new(agent: impl Into<Arc<str>>, folder: impl Into<Arc<Path>>) -> Self {
        Self {
            agent: agent.into(),
            folder: folder.into(),
            began: SystemTime::now(),
            is_for_program: false,
            past: Arc::default(),
            tools: Arc::default(),
            data: Data::default(),
            state: Arc::default(),
        }
    }

    /// Dates the agent's beginning back, for one that has waited in a queue or had earlier turns.
    #[must_use]
    pub fn since(self, began: SystemTime) -> Self {
        Self { began, ..self }
    }

    /// Adds what the agent did in earlier turns, of which [`state`](Self::state) knows nothing.
    #[must_use]
    pub fn after(self, history: &History) -> Self {
        Self { past: history.messages().into(), ..self }
    }

    /// Sets the agent's tools, whose policies [`policy`](Self::policy) gives. A turn does this by itself.
    #[must_use]
    pub fn with_tools(self, tools: impl Into<Arc<[ToolSpec]>>) -> Self {
        Self { tools: tools.into(), ..self }
    }

    /// Adds a value for the tools to read with [`data`](Self::data).
    #[must_use]
    pub fn with_data<T: Any + Send + Sync>(mut self, value: T) -> Self {
        self.data.insert(value);
        self
    }

    /// The value of this type that whoever runs the agent has added.
    pub fn data<T: Any>(&self) -> Option<&T> {
        self.data.get()
    }

    /// Says that a program reads the results, and no model, as when a plan runs a command.
    #[must_use]
    pub fn for_program(self) -> Self {
        Self { is_for_program: true, ..self }
    }

    /// Whether a program reads the results. A command that succeeds then gives exactly its standard output, whole and
    /// with no note; one whose output is too large for that fails.
    pub fn is_for_program(&self) -> bool {
        self.is_for_program
    }

    /// The agent's policy of this tool. For a tool that it does not have, that is the default, which limits nothing.
    pub fn policy(&self, tool: &str) -> ToolPolicy {
        self.tools.iter().find(|spec| spec.name() == tool).map(|spec| spec.policy.clone()).unwrap_or_default()
    }

    /// The calls of its earlier turns with their results, the latest first.
    pub fn past_calls(&self) -> impl Iterator<Item = (&ToolCall, &ToolResult)> {
        let steps = self.past.array_windows().rev().filter_map(|pair| match pair {
            [Message::Assistant(reply), Message::Results(results)] => Some((&reply.calls, results)),
            _ => None,
        });
        steps.flat_map(|(calls, results)| {
            calls.iter().rev().filter_map(|call| Some((call, results.iter().find(|result| result.call_id == call.id)?)))
        })
    }

    /// The name of the agent's definition.
    pub fn agent(&self) -> &str {
        &self.agent
    }

    /// The folder that the agent works in: the workspace, or a worktree.
    pub fn folder(&self) -> &Arc<Path> {
        &self.folder
    }

    /// When the agent began: when this context was made, unless [`since`](Self::since) says otherwise.
    pub fn began(&self) -> SystemTime {
        self.began
    }

    /// This agent's own `T`, made on first use and dropped when the agent stops.
    pub fn state<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let mut state = self.state.lock();
        if let Some(value) = state.iter().find_map(|value| value.clone().downcast().ok()) {
            return value;
        }
        let value = Arc::new(T::default());
        state.push(value.clone());
        value
    }
}
