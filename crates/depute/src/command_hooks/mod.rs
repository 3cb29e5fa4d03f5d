//! The hooks that are commands: those of `[hooks]` in the settings (`own`), and those of Claude Code's files (`claude`).

#[cfg(feature = "shell")]
mod claude;
#[cfg(feature = "shell")]
mod own;

use std::{path::PathBuf, sync::Arc};

use depute_config::{ConfigError, Paths, Settings, ToolRule};
use depute_definitions::{Definitions, Discovery};
use depute_llm::ToolSpec;
use depute_subagent::hook::Hook;

/// A host's command hooks. Clones share the limit on how many run at once.
#[derive(Clone)]
pub(crate) struct CommandHooks {
    #[cfg(feature = "shell")]
    runner: Arc<depute_tools::HookRunner>,
    #[cfg(feature = "shell")]
    own: Arc<[own::Entry]>,
    #[cfg(feature = "shell")]
    claude: Option<Arc<claude::Catalog>>,
}

#[cfg(feature = "shell")]
impl CommandHooks {
    /// From here on, agents cannot change the scripts that the settings' hooks run. `fault_of_rule` says why a rule names no
    /// tool, if it does not.
    pub(crate) fn new(
        settings: &Settings,
        paths: &Paths,
        fault_of_rule: &dyn Fn(&ToolRule) -> Option<String>,
        secret_variables: Vec<String>,
    ) -> Result<Self, ConfigError> {
        let runner = depute_tools::HookRunner::new(settings, paths, secret_variables);
        let own = settings.hooks.iter().map(|hook| own::Entry::new(hook, fault_of_rule, &runner));
        Ok(Self { own: own.collect::<Result<_, _>>()?, runner: runner.into(), claude: None })
    }

    /// Reads the agent files, leaving agents the tools that trusted hooks guard. [`load_from`](Self::load_from) must be
    /// next.
    pub(crate) fn discover(paths: &Paths, dirs: &[PathBuf]) -> Discovery {
        depute_definitions::discover_with_hooks(paths, dirs)
    }

    /// Takes Claude Code's hooks from these definitions, in place of any earlier ones.
    pub(crate) fn load_from(&mut self, definitions: &Arc<Definitions>, paths: &Paths) {
        self.claude = claude::Catalog::new(definitions, paths, &self.runner).map(Arc::new);
        for hook in self.own.iter() {
            hook.warn_of_misspelled_agents(definitions);
        }
    }

    /// The hooks of a run that has these tools. Claude Code's come first, so that the settings' see what they rewrite.
    pub(crate) fn for_run(&self, tools: &[ToolSpec]) -> Vec<Arc<dyn Hook>> {
        let mut hooks: Vec<Arc<dyn Hook>> = Vec::new();
        if let Some(catalog) = &self.claude {
            hooks.push(Arc::new(claude::ClaudeCodeHooks::new(catalog.clone())));
        }
        if !self.own.is_empty() {
            hooks.push(Arc::new(own::OwnHooks::new(self.own.clone(), self.runner.clone(), tools)));
        }
        hooks
    }
}

/// Without the sandbox no command can run, so what Claude Code's hooks guard stays withheld.
#[cfg(not(feature = "shell"))]
impl CommandHooks {
    pub(crate) fn new(
        settings: &Settings,
        _: &Paths,
        _: &dyn Fn(&ToolRule) -> Option<String>,
        _: Vec<String>,
    ) -> Result<Self, ConfigError> {
        let Some(hook) = settings.hooks.iter().next() else { return Ok(Self {}) };
        let message = "a command hook needs a host that was built with the `shell` feature".into();
        Err(ConfigError::Invalid { place: format!("hooks.{}", hook.name), message })
    }

    pub(crate) fn discover(paths: &Paths, dirs: &[PathBuf]) -> Discovery {
        depute_definitions::discover(paths, dirs)
    }

    pub(crate) fn load_from(&mut self, _: &Arc<Definitions>, _: &Paths) {}

    pub(crate) fn for_run(&self, _: &[ToolSpec]) -> Vec<Arc<dyn Hook>> {
        Vec::new()
    }
}

/// The status by which a hook of either kind refuses.
#[cfg(feature = "shell")]
const REFUSAL: i32 = 2;

/// What a hook has printed, if that is one JSON object.
#[cfg(feature = "shell")]
fn printed_object(ran: &depute_tools::HookOutput) -> serde_json::Map<String, serde_json::Value> {
    serde_json::from_str(ran.output.trim_start_matches('\u{feff}')).unwrap_or_default()
}

/// Why a hook that has not refused did not succeed either.
#[cfg(feature = "shell")]
fn failure_reason(ran: &depute_tools::HookOutput) -> String {
    format!("{} {}", ran.failure.as_deref().unwrap_or_default(), ran.errors).trim().into()
}

#[cfg(all(test, not(feature = "shell")))]
mod tests {
    use super::*;

    #[test]
    fn a_host_that_cannot_run_a_hook_is_not_built() {
        let settings: Settings = "hooks.guard = { on = 'before_call', command = 'true' }".parse().unwrap();
        let paths = Paths { workspace: "/nowhere".into(), home: "/nowhere/home".into(), user_home: None };
        let error = crate::Host::builder(settings, paths).build().unwrap_err();
        assert!(error.to_string().contains("`shell` feature"), "{error}");
    }
}
