//! What a tool knows about the agent that calls it.

use std::{any::Any, path::Path, sync::Arc};

use parking_lot::Mutex;

/// The calling agent: its name, its folder, and whatever tools keep for it between calls.
#[derive(Debug)]
pub struct ToolContext {
    agent: Arc<str>,
    folder: Arc<Path>,
    state: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

impl ToolContext {
    /// The context of an agent that has made no call yet.
    pub fn new(agent: impl Into<Arc<str>>, folder: impl Into<Arc<Path>>) -> Self {
        Self { agent: agent.into(), folder: folder.into(), state: Mutex::default() }
    }

    /// The name of the agent's definition.
    pub fn agent(&self) -> &str {
        &self.agent
    }

    /// The folder that the agent works in: the workspace, or a worktree.
    pub fn folder(&self) -> &Arc<Path> {
        &self.folder
    }

    /// This agent's own `T`, made on first use and dropped when the agent stops.
    pub fn state<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let mut state = self.state.lock();
        state.iter().find_map(|value| value.clone().downcast().ok()).unwrap_or_else(|| {
            let value = Arc::new(T::default());
            state.push(value.clone());
            value
        })
    }
}
