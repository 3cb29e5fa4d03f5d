//! The trait that runs tools, and what a call gives back.

use async_trait::async_trait;
use depute_config::Access;

use crate::{Attachment, SimpleCommand, ToolCall, ToolContext, ToolPolicy};

/// What came of running a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolOutput {
    /// The text for the model.
    pub content: String,
    /// The images and documents beside it.
    pub attachments: Vec<Attachment>,
    /// Whether the call failed.
    pub is_error: bool,
    /// The files that it changed, relative to the agent's folder.
    pub files_changed: Vec<String>,
    /// Whether it may have changed files besides those, so that the agent's record cannot give an exact list.
    pub has_unlisted_changes: bool,
    /// Whether it failed for want of a program that no agent can install, so that no change to the files can mend it.
    pub lacks_program: bool,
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

    /// Adds an image or a document.
    #[must_use]
    pub fn with(mut self, attachment: Attachment) -> Self {
        self.attachments.push(attachment);
        self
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
