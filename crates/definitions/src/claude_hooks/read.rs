//! Picks out of a file's `hooks` those that can be run.

use std::path::Path;

use depute_config::{Paths, duration, trust::Trust};

use super::{ClaudeEvent, ClaudeHook, ClaudeHooks, HookCondition, USUAL_TIMEOUT};
use crate::syntax::{Node, same_word};

/// The project in which a host would run a file's hooks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HookSite<'a> {
    pub(crate) paths: &'a Paths,
    pub(crate) folder: &'a Path,
}

/// What can be run of one file's hooks.
#[derive(Debug, Default)]
pub(crate) struct Runnable<'a> {
    hooks: Vec<ClaudeHook>,
    /// The groups, each a matcher and its hooks, of which every hook is among those.
    whole_groups: Vec<&'a Node>,
    pub(crate) has_left_some_out: bool,
}

impl<'a> Runnable<'a> {
    /// Adds the hooks of one `hooks` table.
    pub(crate) fn add(&mut self, table: &'a Node) {
        for field in table.fields().unwrap_or_default() {
            let event = ClaudeEvent::ALL.into_iter().find(|event| same_word(event.as_str(), &field.key));
            match (event, field.node.items()) {
                (Some(event), Ok(groups)) => {
                    for group in groups {
                        self.add_group(event, group);
                    }
                }
                _ => self.has_left_some_out = true,
            }
        }
    }

    fn add_group(&mut self, event: ClaudeEvent, group: &'a Node) {
        let handlers = group.get("hooks").and_then(|hooks| hooks.items().ok()).unwrap_or_default();
        let hooks: Vec<_> = handlers.iter().filter_map(|handler| command_hook(event, group, handler)).collect();
        if !hooks.is_empty() && hooks.len() == handlers.len() {
            self.whole_groups.push(group);
        } else {
            self.has_left_some_out = true;
        }
        self.hooks.extend(hooks);
    }

    /// Whether all of this very group can be run.
    pub(crate) fn has_all_of(&self, group: &Node) -> bool {
        self.whole_groups.iter().any(|whole| std::ptr::eq(*whole, group))
    }

    /// The hooks with the user's word on them, unless there are none.
    pub(crate) fn of_file(&self, path: &Path, site: HookSite<'_>) -> Option<ClaudeHooks> {
        if self.hooks.is_empty() {
            return None;
        }
        let mut file = ClaudeHooks {
            path: path.into(),
            folder: site.folder.into(),
            agent: None,
            hooks: self.hooks.clone(),
            trust: Trust::Unknown,
        };
        file.trust = site.paths.listing_trust(path, site.folder, &file.listing());
        Some(file)
    }
}

/// `None` for a hook of another type, and for one that cannot be read.
fn command_hook(event: ClaudeEvent, group: &Node, handler: &Node) -> Option<ClaudeHook> {
    // A key that is missing is empty or false. One that cannot be read gives `None`.
    let text = |node: &Node, key| match node.get(key) {
        Some(value) => value.text().ok().map(str::to_owned),
        None => Some(String::new()),
    };
    let flag = |key| handler.get(key).map_or(Some(false), |node| node.flag().ok());
    let command = text(handler, "command")?;
    let condition = text(handler, "if")?;
    let shell = text(handler, "shell")?;

    let is_for_bash = shell.is_empty() || same_word(&shell, "bash");
    // Claude Code never runs such a hook.
    let has_idle_condition = !condition.is_empty() && !event.is_about_a_call();
    if !same_word(&text(handler, "type")?, "command") || command.is_empty() || !is_for_bash || has_idle_condition {
        return None;
    }
    let args = match handler.get("args") {
        Some(args) => {
            Some(args.items().ok()?.iter().map(|arg| arg.text().ok().map(str::to_owned)).collect::<Option<_>>()?)
        }
        None => None,
    };
    let timeout = match text(handler, "timeout")?.as_str() {
        "" => USUAL_TIMEOUT,
        seconds => duration::parse(&format!("{seconds}s")).ok().filter(|length| !length.is_zero())?,
    };
    Some(ClaudeHook {
        event,
        matcher: text(group, "matcher")?,
        condition: (!condition.is_empty()).then(|| HookCondition::new(&condition)),
        command,
        args,
        timeout,
        is_async: flag("async")? || flag("asyncRewake")?,
        blocks_on_failure: same_word(&text(handler, "onFailure")?, "block"),
    })
}
