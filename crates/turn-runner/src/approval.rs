//! Asking someone whether a call may run.

use std::time::Duration;

use async_trait::async_trait;
use depute_config::patterns::{CommandPattern, Match, Word};
use depute_llm::{SimpleCommand, ToolCall};

use crate::AgentId;

/// Answers for the user when a call needs approval. Without one, the answer is an immediate no.
#[async_trait]
pub trait Approver: Send + Sync {
    /// Decides on one call. The future is dropped if the agent that asks is cancelled.
    async fn approve(&self, request: ApprovalRequest) -> Decision;

    /// What the runtime calls. Override it to give a reason for a no, or a yes that covers a pattern of commands.
    /// The future is also dropped if the question is decided elsewhere, or the run stops.
    async fn decide(&self, request: ApprovalRequest) -> Ruling {
        self.approve(request).await.into()
    }
}

/// A call that waits for approval.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ApprovalRequest {
    /// The agent that asks, if a manager runs it.
    pub agent: Option<AgentId>,
    /// The names of the agents from the lead down to the one that asks.
    pub lineage: Vec<String>,
    /// The exact call.
    pub call: ToolCall,
    /// What it would do, such as a diff, if its tool can tell.
    pub preview: Option<String>,
    /// Whether it would open a secret or a protected file. No earlier yes covers such a call.
    pub is_sensitive: bool,
    /// Whether its tool is one that writes files, whose diff shows the whole call.
    pub(crate) writes_files: bool,
    /// The commands that it would run, if its tool runs commands.
    pub(crate) commands: Vec<SimpleCommand>,
}

impl ApprovalRequest {
    /// A request with no lineage yet: each layer that passes it on adds what it knows.
    pub fn new(call: ToolCall, preview: Option<String>) -> Self {
        Self {
            agent: None,
            lineage: Vec::new(),
            call,
            preview,
            is_sensitive: false,
            writes_files: false,
            commands: Vec::new(),
        }
    }

    /// Adds the simple commands that the call would run, so that a yes can cover a pattern of them.
    #[must_use]
    pub fn with_commands(self, commands: Vec<SimpleCommand>) -> Self {
        Self { commands, ..self }
    }

    /// The preview, if it is a file tool's diff and so says all that the arguments do. Any other preview may leave
    /// something out, so an approver shows the arguments beside it.
    pub fn diff(&self) -> Option<&str> {
        self.preview.as_deref().filter(|preview| self.writes_files && preview.starts_with("--- "))
    }

    /// The patterns to offer for [`Ruling::for_patterns`], which together cover this call. There are none if no
    /// pattern can: it runs no command, or one with a substitution or a redirection to a file.
    pub fn patterns(&self) -> Vec<CommandPattern> {
        let mut patterns = Vec::new();
        for command in &self.commands {
            if let SimpleCommand::Plain(words) | SimpleCommand::Reader(words, _) = command
                && let Some(pattern) = pattern_for(words)
                && !patterns.contains(&pattern)
            {
                patterns.push(pattern);
            }
        }
        if self.is_covered_by(&patterns) { patterns } else { Vec::new() }
    }

    /// Whether each of its commands surely matches one of `patterns`, as a rule in `allow` would have to.
    pub fn is_covered_by(&self, patterns: &[CommandPattern]) -> bool {
        let is_covered = |command: &SimpleCommand| match command {
            SimpleCommand::Plain(words) | SimpleCommand::Reader(words, _) => {
                patterns.iter().any(|pattern| pattern.matches(words) == Match::Yes)
            }
            SimpleCommand::Loaded(_) => false,
            // The command that would start this one is in the list too, and is judged there.
            SimpleCommand::Implied(_) => true,
        };
        let has_command =
            self.commands.iter().any(|command| matches!(command, SimpleCommand::Plain(_) | SimpleCommand::Reader(..)));
        has_command && !self.is_sensitive && self.commands.iter().all(is_covered)
    }
}

/// Programs whose second word says what they do. For any other, it may be a file.
const HAVE_SUBCOMMANDS: [&str; 16] = [
    "bun", "bundle", "cargo", "deno", "docker", "dotnet", "gh", "git", "go", "kubectl", "npm", "pip", "pnpm", "poetry",
    "uv", "yarn",
];
/// Subcommands that go on to name any program or script.
const RUN_ANYTHING: [&str; 5] = ["dlx", "eval", "exec", "run", "x"];

/// `cargo test *` for a program with a subcommand. Any other command gets exactly its own words, since `rm *` or
/// `python *` would grant far more than what the person has seen.
fn pattern_for(words: &[Word]) -> Option<CommandPattern> {
    let quoted = |word: &Word| match word {
        Word::Literal(text) if !text.contains(['*', '\'']) => Some(format!("'{text}'")),
        _ => None,
    };
    let is_subcommand = |program: &str, word: &str| {
        let is_name = word.starts_with(|c: char| c.is_ascii_lowercase());
        is_name && HAVE_SUBCOMMANDS.contains(&program) && !RUN_ANYTHING.contains(&word)
    };
    let text = match words {
        [first @ Word::Literal(program), second @ Word::Literal(word), ..] if is_subcommand(program, word) => {
            format!("{} {} *", quoted(first)?, quoted(second)?)
        }
        _ => words.iter().map(quoted).collect::<Option<Vec<_>>>()?.join(" "),
    };
    text.parse().ok()
}

/// A [`Decision`], with what may go with it: the reason for a no, or the commands that a yes also covers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ruling {
    decision: Decision,
    reason: Option<String>,
    patterns: Vec<CommandPattern>,
}

impl Ruling {
    /// A no. The model is told the reason, unless that is blank.
    pub fn deny(reason: impl Into<String>) -> Self {
        let reason = Some(reason.into()).filter(|reason| !reason.trim().is_empty());
        Self { reason, ..Decision::Deny.into() }
    }

    /// A yes to this call, and to every later call of its tool that these patterns cover, whichever agent of the
    /// conversation makes it. It only answers asks: what the rules deny stays denied.
    pub fn for_patterns(patterns: Vec<CommandPattern>) -> Self {
        Self { patterns, ..Decision::Once.into() }
    }

    /// What becomes of the call.
    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// The reason that was given for a no, if any.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// The commands that need no further approval.
    pub fn patterns(&self) -> &[CommandPattern] {
        &self.patterns
    }

    /// Whether the call may run.
    pub fn is_granted(&self) -> bool {
        self.decision.is_granted()
    }

    /// What a model is told about a call that this does not grant.
    pub fn refusal(&self) -> String {
        match &self.reason {
            Some(reason) => format!("Refused: the user did not approve this call, and said: {reason}"),
            None => "Refused: the user did not approve this call.".to_owned(),
        }
    }
}

impl From<Decision> for Ruling {
    fn from(decision: Decision) -> Self {
        Self { decision, reason: None, patterns: Vec::new() }
    }
}

/// An approver's answer. No grant spreads to a parent, a sibling or a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decision {
    /// The call does not run.
    Deny,
    /// This call runs.
    Once,
    /// This call runs, and so do this agent's further calls of the same tool, for this long or until its turn ends.
    ForAgent(Duration),
}

impl Decision {
    /// How many minutes Depute's own approvers grant when a person answers "for this agent".
    pub const USUAL_MINUTES: u64 = 10;

    /// Whether the call may run. It lists the answers that allow, so a new variant refuses.
    pub const fn is_granted(self) -> bool {
        matches!(self, Self::Once | Self::ForAgent(_))
    }
}
