//! The `[hooks.NAME]` tables: commands that see what agents are about to do.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::Deserialize;

use crate::{InvalidValue, ToolRule, keyword::keywords};

keywords! {
    /// When a hook runs.
    #[non_exhaustive]
    pub enum HookEvent {
        /// A sub-agent has been admitted, and has done nothing yet.
        BeforeSpawn = "before_spawn",
        /// A call is about to be approved or run.
        BeforeCall = "before_call",
        /// A call has run, and nobody has its result yet.
        AfterCall = "after_call",
        /// An agent has answered, and nobody has the answer yet.
        BeforeFinish = "before_finish",
    }
}

/// A `[hooks.NAME]` table.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct HookSettings {
    /// The table's name. Hooks from different files may share one.
    #[serde(skip)]
    pub name: String,
    /// When it runs.
    pub on: HookEvent,
    /// The tools and groups whose calls it sees. Unset, all.
    pub tools: Option<Vec<ToolRule>>,
    /// The agents that it sees, by name. Unset, all.
    pub agents: Option<Vec<String>>,
    /// A line for bash.
    pub command: String,
    /// How long the command may run.
    #[serde(default = "usual_timeout", with = "crate::duration")]
    pub timeout: Duration,
    /// Where the command starts: the folder of the project's file that holds it. Unset, the workspace.
    #[serde(skip)]
    pub folder: Option<PathBuf>,
}

fn usual_timeout() -> Duration {
    Duration::from_secs(60)
}

impl HookSettings {
    /// What would keep it from ever running as it was meant to.
    fn fault(&self) -> Option<String> {
        let is_about_calls = matches!(self.on, HookEvent::BeforeCall | HookEvent::AfterCall);
        if self.command.trim().is_empty() {
            return Some("`command` is empty".into());
        }
        if self.timeout.is_zero() {
            return Some("`timeout` must be more than zero".into());
        }
        if self.tools.is_some() && !is_about_calls {
            return Some(format!("`tools` has no meaning for `{}`", self.on));
        }
        if self.tools.as_ref().is_some_and(Vec::is_empty) || self.agents.as_ref().is_some_and(Vec::is_empty) {
            return Some("an empty list matches nothing; leave it out to match all".into());
        }
        let limited = self.tools.iter().flatten().find(|rule| !rule.is_bare())?;
        Some(format!("`tools` takes no pattern: write `{}`, and let the command read `arguments`", limited.name()))
    }
}

/// The hooks of all layers of settings, in the order in which they run: those of one file by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "BTreeMap<String, HookSettings>")]
pub struct Hooks(Vec<HookSettings>);

impl Hooks {
    /// The hooks, in the order in which they run.
    pub fn iter(&self) -> impl Iterator<Item = &HookSettings> {
        self.0.iter()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds the hooks of a later layer. They replace none, and run first, so that the user's own hooks see what a
    /// project's have changed.
    pub(crate) fn add_layer(&mut self, layer: Self, folder: Option<PathBuf>) {
        let placed = layer.0.into_iter().map(|hook| HookSettings { folder: folder.clone(), ..hook });
        let new: Vec<_> = placed.filter(|hook| !self.0.contains(hook)).collect();
        self.0.splice(..0, new);
    }
}

impl TryFrom<BTreeMap<String, HookSettings>> for Hooks {
    type Error = InvalidValue;

    fn try_from(tables: BTreeMap<String, HookSettings>) -> Result<Self, InvalidValue> {
        let mut hooks = Vec::with_capacity(tables.len());
        for (name, hook) in tables {
            if let Some(fault) = hook.fault() {
                return Err(InvalidValue(format!("hooks.{name}: {fault}")));
            }
            // To bash, a carriage return is part of a word.
            let command = hook.command.replace("\r\n", "\n");
            hooks.push(HookSettings { name, command, ..hook });
        }
        Ok(Self(hooks))
    }
}

#[cfg(test)]
mod tests {
    use crate::Settings;

    #[test]
    fn a_hook_that_could_not_do_what_it_says_is_an_error() {
        let check = |keys: &str, expected: &str| {
            let error = format!("hooks.guard = {{ {keys} }}").parse::<Settings>().unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        };
        check("on = 'before_cal', command = 'x'", "did you mean `before_call`?");
        check("on = 'before_call', command = 'x', tool = ['write']", "did you mean `tools`?");
        check("command = 'x'", "missing field `on`");
        check("on = 'before_call', command = ' '", "hooks.guard: `command` is empty");
        check("on = 'before_call', command = 'x', timeout = '0s'", "more than zero");
        check("on = 'before_spawn', command = 'x', tools = ['write']", "no meaning for `before_spawn`");
        check("on = 'before_call', command = 'x', agents = []", "matches nothing");
        check("on = 'before_call', command = 'x', tools = ['shell(rm *)']", "write `shell`");
    }
}
