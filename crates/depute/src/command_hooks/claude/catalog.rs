//! Claude Code's hooks as a host has last read them, and whom each binds.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use depute_config::{Paths, patterns::FilePath, trust::Trust};
use depute_definitions::{ClaudeEvent, ClaudeHook, ClaudeHooks, Definitions, Format};
use depute_tools::{HookCommand, HookRunner};

use super::{calls::ClaudeCall, matcher::Matcher};

/// The names under which the run itself leads, runs commands and checks. No file defines them.
const UNDEFINED_AGENTS: [&str; 3] = ["lead", "command", "check"];

pub(in crate::command_hooks) struct Catalog {
    pub(super) entries: Vec<Entry>,
    pub(super) runner: Arc<HookRunner>,
    pub(super) user_home: Option<PathBuf>,
    definitions: Arc<Definitions>,
}

/// One hook of one file.
pub(super) struct Entry {
    pub(super) hook: ClaudeHook,
    pub(super) file: PathBuf,
    /// The agent whose file it is in, unless it is in the settings.
    pub(super) agent: Option<String>,
    pub(super) matcher: Matcher,
    /// `None` until the user trusts the hook's file.
    pub(super) command: Option<HookCommand>,
}

impl Catalog {
    /// `None` if there are no hooks. From here on, agents cannot change the scripts of those that are trusted.
    pub(in crate::command_hooks) fn new(
        definitions: &Arc<Definitions>,
        paths: &Paths,
        runner: &Arc<HookRunner>,
    ) -> Option<Self> {
        let entries_of = |file: &ClaudeHooks| {
            let entry = |hook: &ClaudeHook| Entry {
                hook: hook.clone(),
                file: file.path().into(),
                agent: file.agent().map(str::to_owned),
                matcher: Matcher::new(&hook.matcher),
                command: (file.trust() == Trust::Trusted).then(|| runner.prepare(&line_of(hook), file.folder())),
            };
            file.hooks().iter().map(entry).collect::<Vec<_>>()
        };
        let entries: Vec<_> = definitions.claude_hooks().iter().flat_map(entries_of).collect();
        (!entries.is_empty()).then(|| Self {
            entries,
            runner: runner.clone(),
            user_home: paths.user_home.clone(),
            definitions: definitions.clone(),
        })
    }

    /// Whether the agent of this name was written for Claude Code.
    pub(super) fn is_claudes(&self, name: &str) -> bool {
        self.definitions.get(name).is_some_and(|agent| agent.format == Some(Format::ClaudeCode))
    }

    /// Whether the agent was written for Claude Code, or may have been: one can be resumed after its file has gone.
    pub(super) fn may_be_claudes(&self, name: &str) -> bool {
        self.is_claudes(name) || (self.definitions.get(name).is_none() && !UNDEFINED_AGENTS.contains(&name))
    }

    /// Whether a hook could send some agent's answer back.
    pub(super) fn has_stop_hooks(&self) -> bool {
        let is_stop = |entry: &Entry| matches!(entry.hook.event, ClaudeEvent::Stop | ClaudeEvent::SubagentStop);
        self.entries.iter().any(|entry| is_stop(entry) && entry.command.is_some())
            && self.definitions.iter().any(|agent| agent.format == Some(Format::ClaudeCode))
    }
}

impl Entry {
    /// Whether its matcher and its `if` take in the call.
    pub(super) fn sees(&self, call: &ClaudeCall, user_home: Option<&Path>) -> bool {
        if !call.names().any(|name| self.matcher.matches(name)) {
            return false;
        }
        let Some(condition) = &self.hook.condition else { return true };
        let covers_line = |line| HookRunner::commands_in(line).iter().any(|it| condition.covers_command(it.words()));
        let covers_file = |(path, command): (&Path, &HookCommand)| {
            condition.covers_file(FilePath { path, is_folder: false, workspace: command.folder(), user_home })
        };
        condition.covers_tool(call.name())
            && call.command_line().is_none_or(covers_line)
            && call.file().zip(self.command.as_ref()).is_none_or(covers_file)
    }
}

/// The hook as a line of bash. With `args`, each word stays one word, in which only the project's folder is filled in.
fn line_of(hook: &ClaudeHook) -> String {
    const PLACEHOLDER: &str = "${CLAUDE_PROJECT_DIR}";
    let Some(args) = &hook.args else { return hook.command.clone() };
    let quoted = |word: &String| {
        let pieces = word.split(PLACEHOLDER).map(|piece| format!("'{}'", piece.replace('\'', r"'\''")));
        pieces.collect::<Vec<_>>().join(&format!("\"{PLACEHOLDER}\""))
    };
    [&hook.command].into_iter().chain(args).map(quoted).collect::<Vec<_>>().join(" ")
}
