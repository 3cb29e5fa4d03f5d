//! The command hooks of Claude Code's files, for a host that runs them.

mod condition;
#[cfg(feature = "files")]
pub(crate) mod read;

use std::{
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use depute_config::{ConfigError, Paths, trust::Trust};

pub use self::condition::HookCondition;

/// The timeout that Claude Code gives a hook that sets none.
const USUAL_TIMEOUT: Duration = Duration::from_secs(600);

/// The command hooks that one file has for Claude Code. [`discover_with_hooks`](crate::discover_with_hooks) finds them.
#[derive(Clone, Debug)]
pub struct ClaudeHooks {
    path: PathBuf,
    folder: PathBuf,
    agent: Option<String>,
    hooks: Vec<ClaudeHook>,
    trust: Trust,
}

/// One command hook, with the matcher of its group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClaudeHook {
    /// When it runs.
    pub event: ClaudeEvent,
    /// Which tools or agents it is for, as written. Empty, all.
    pub matcher: String,
    /// Its `if`, which narrows the matcher to some calls.
    pub condition: Option<HookCondition>,
    /// A line for the shell, or with `args` a program.
    pub command: String,
    /// The program's arguments, which no shell reads.
    pub args: Option<Vec<String>>,
    /// How long it may run.
    pub timeout: Duration,
    /// Whether it is marked to run in the background, and so decides nothing.
    pub is_async: bool,
    /// Whether any failure counts as a refusal: `onFailure: block`.
    pub blocks_on_failure: bool,
}

/// The events of Claude Code that have a counterpart here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClaudeEvent {
    /// Before a call.
    PreToolUse,
    /// After a call that worked.
    PostToolUse,
    /// After a call that failed.
    PostToolUseFailure,
    /// Before a sub-agent starts.
    SubagentStart,
    /// When a sub-agent has answered.
    SubagentStop,
    /// When the lead has answered, or in an agent's file, that agent.
    Stop,
}

impl ClaudeEvent {
    const ALL: [Self; 6] = [
        Self::PreToolUse,
        Self::PostToolUse,
        Self::PostToolUseFailure,
        Self::SubagentStart,
        Self::SubagentStop,
        Self::Stop,
    ];

    /// Its name in settings and in a hook's input.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::PreToolUse => "PreToolUse",
            Self::PostToolUse => "PostToolUse",
            Self::PostToolUseFailure => "PostToolUseFailure",
            Self::SubagentStart => "SubagentStart",
            Self::SubagentStop => "SubagentStop",
            Self::Stop => "Stop",
        }
    }

    /// Whether it is about one call of a tool.
    pub(crate) fn is_about_a_call(self) -> bool {
        matches!(self, Self::PreToolUse | Self::PostToolUse | Self::PostToolUseFailure)
    }
}

impl ClaudeHooks {
    pub(crate) fn of_agent(self, name: &str) -> Self {
        Self { agent: Some(name.into()), ..self }
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder of the project that the file belongs to. For a file in the user's home, the workspace.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The agent whose file it is. There is none for a settings file.
    pub fn agent(&self) -> Option<&str> {
        self.agent.as_deref()
    }

    /// The hooks, in the order written. There is at least one.
    pub fn hooks(&self) -> &[ClaudeHook] {
        &self.hooks
    }

    /// What the user had said about them when they were read. They may run only if that is `Trusted`.
    pub fn trust(&self) -> Trust {
        self.trust
    }

    /// One line for each hook, to show to the user. Trust is bound to this text, so it outlasts a change to the rest of
    /// the file.
    pub fn listing(&self) -> String {
        self.hooks.iter().map(|hook| format!("  {hook}\n")).collect()
    }

    /// Records the user's word on the hooks as they were read. It counts from the next discovery.
    pub fn set_trust(&self, paths: &Paths, trust: Trust) -> Result<(), ConfigError> {
        paths.set_listing_trust(&self.path, &self.folder, &self.listing(), trust)
    }
}

/// All that decides what the hook does, with each text quoted so that none can pass for another line.
impl fmt::Display for ClaudeHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |text: &str| serde_json::Value::from(text);
        f.write_str(self.event.as_str())?;
        if !self.matcher.is_empty() {
            write!(f, " of {}", quoted(&self.matcher))?;
        }
        if let Some(condition) = &self.condition {
            write!(f, " if {}", quoted(condition.as_str()))?;
        }
        write!(f, " runs {}", quoted(&self.command))?;
        if let Some(args) = &self.args {
            write!(f, " with {}", serde_json::Value::from(args.clone()))?;
        }
        if self.timeout != USUAL_TIMEOUT {
            write!(f, ", for at most {}", depute_config::duration::format(self.timeout))?;
        }
        if self.is_async {
            f.write_str(", deciding nothing")?;
        }
        if self.blocks_on_failure {
            f.write_str(", refusing if it fails")?;
        }
        Ok(())
    }
}
