//! An agent's checks and its right to apply, as the gate has found them to be within its parent's authority.

use std::{path::Path, sync::Arc};

use depute_config::{Access, verification::Check};
use depute_control_plane::{Authority, ResolvedAgent, file_rights::WriteRights};
use depute_llm::{ToolCall, ToolContext, ToolOutput, ToolPolicy, ToolSpec};
use depute_turn_runner::{Refusal, RefusalReason};

use crate::{
    RunOptions,
    call_hooks::CallHooks,
    check_function::{CheckFunction, Submission},
    hook::Caller,
    record::Assurance,
};

/// Runs one agent's checks. It is made anew at each admission, so that today's rules bind a resumed agent's check too.
pub(crate) struct Verifier {
    assurance: Arc<Assurance>,
    checks: Vec<ReadyCheck>,
    /// Whose right to write the apply needs, unless a person asked for it.
    applies_as: Option<Authority>,
    /// What the agent may write, if that is only some paths.
    limited_rights: Option<WriteRights>,
}

/// Where a command runs, and what for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CommandSite {
    /// It is a check, in a copy that is thrown away.
    Copy,
    /// It is a check in the agent's own folder, where what it writes stays.
    Folder,
    /// It is a plan's task, whose standard output is read.
    Task,
}

/// A check, with what runs it.
pub(crate) enum ReadyCheck {
    Command {
        line: String,
        tool: ToolSpec,
        /// Holds it to the paths that the agent may write, where it has no copy.
        limit: Option<ToolPolicy>,
        needs_approval: bool,
    },
    Function {
        name: String,
        function: Arc<dyn CheckFunction>,
    },
}

impl Verifier {
    /// Refuses checks and an apply that are beyond `parent`. `own` is the agent `name`, and `None` for a mere command.
    pub(crate) fn new(
        options: &RunOptions,
        parent: &Authority,
        name: &str,
        own: Option<&ResolvedAgent>,
        assurance: Arc<Assurance>,
    ) -> Result<Self, Refusal> {
        let refuse = |message| Refusal { message, ..Refusal::new(name, RefusalReason::NotPermitted) };
        let rights = own.map(|own| WriteRights::of(&own.authority));
        let limit = rights.as_ref().and_then(WriteRights::as_limit_on_commands);
        let mut checks = Vec::with_capacity(assurance.checks.len());
        for (index, check) in assurance.checks.iter().enumerate() {
            // A check that a person gave is not held to the parent's rules.
            let is_granted = index == 0 && assurance.is_check_granted;
            let tools = options.resolver.command_tools((!is_granted).then_some(parent), own);
            checks.push(ReadyCheck::new(options, check, tools, limit.clone()).map_err(refuse)?);
        }

        let applies_as = (assurance.applies && !assurance.is_apply_granted).then(|| parent.clone());
        if applies_as.as_ref().is_some_and(|parent| WriteRights::of(parent).on_every_file() == Some(Access::Deny)) {
            return Err(refuse("`apply` needs the right to write files (`--allow write`)".into()));
        }
        Ok(Self { assurance, checks, applies_as, limited_rights: rights.filter(|_| limit.is_some()) })
    }

    pub(crate) fn assurance(&self) -> &Assurance {
        &self.assurance
    }

    pub(crate) fn checks(&self) -> &[ReadyCheck] {
        &self.checks
    }

    pub(crate) fn has_command(&self) -> bool {
        self.checks.iter().any(|check| matches!(check, ReadyCheck::Command { .. }))
    }

    pub(crate) fn limited_rights(&self) -> Option<&WriteRights> {
        self.limited_rights.as_ref()
    }

    pub(crate) fn applies_as(&self) -> Option<&Authority> {
        self.applies_as.as_ref()
    }
}

impl ReadyCheck {
    /// `tools` are the forms of the shell that it may use. The error says why it cannot run.
    fn new(
        options: &RunOptions,
        check: &Check,
        tools: Vec<ToolSpec>,
        limit: Option<ToolPolicy>,
    ) -> Result<Self, String> {
        let line = match check {
            Check::Function { function: name } => {
                let function = options.checks.get(name).ok_or_else(|| format!("the host has no check `{name}`"))?;
                return Ok(Self::Function { name: name.clone(), function: function.clone() });
            }
            Check::Command(line) if line.trim().is_empty() => return Err("its command is empty".into()),
            Check::Command(line) => line,
        };
        let judged = tools.into_iter().map(|tool| {
            let context = context_of(&tool, options.workspace.clone());
            (options.tools.verdict(&call_of(&tool, line), &context, &tool.policy), tool)
        });
        // Of the shell's forms, the one that the rules treat best runs the command.
        match judged.max_by_key(|(verdict, _)| *verdict) {
            Some((Access::Deny, _)) | None => Err(format!(
                "`{line:.200}` is no command that its parent may run or grant; allow it, as with `--allow shell`"
            )),
            Some((verdict, tool)) => {
                Ok(Self::Command { line: line.clone(), tool, limit, needs_approval: verdict == Access::Ask })
            }
        }
    }

    /// The command, or the function's name.
    pub(crate) fn name(&self) -> &str {
        let (Self::Command { line: name, .. } | Self::Function { name, .. }) = self;
        name
    }

    /// The call that a person must approve first, if any.
    pub(crate) fn call_to_approve(&self) -> Option<ToolCall> {
        match self {
            Self::Command { line, tool, needs_approval: true, .. } => Some(call_of(tool, line)),
            _ => None,
        }
    }

    /// Runs it on `work`. Dropping the future ends a command's processes.
    pub(crate) async fn run(
        &self,
        options: &RunOptions,
        caller: Caller,
        work: Submission,
        place: CommandSite,
    ) -> ToolOutput {
        match self {
            Self::Command { line, tool, limit, .. } => {
                let mut tool = tool.clone();
                if let Some(limit) = limit.as_ref().filter(|_| place == CommandSite::Folder) {
                    tool.policy = tool.policy.limited_by(limit);
                }
                let context = context_of(&tool, work.folder).with_data(caller.clone());
                let context = if place == CommandSite::Task { context.for_program() } else { context };
                let call = call_of(&tool, line);
                match CallHooks::new(&options.hooks, &caller) {
                    Some(hooks) => Box::pin(hooks.execute(&*options.tools, call, &context)).await,
                    None => options.tools.execute(&call, &context).await,
                }
            }
            Self::Function { function, .. } => function.check(work).await.map(|()| String::new()).into(),
        }
    }
}

fn call_of(tool: &ToolSpec, line: &str) -> ToolCall {
    ToolCall::new(tool.name(), serde_json::json!({"command": line}))
}

fn context_of(tool: &ToolSpec, folder: Arc<Path>) -> ToolContext {
    ToolContext::new("check", folder).with_tools([tool.clone()])
}
