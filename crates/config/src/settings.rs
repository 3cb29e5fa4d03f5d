//! The whole settings file, and the tables that configure adapters.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU64,
    path::PathBuf,
    str::FromStr,
    time::Duration,
};

use serde::Deserialize;

use crate::{
    Allowance, Budget, ConfigError, ConnectorSettings, ExternalSettings, ModelInfo, ModelSelector, Permissions,
    ProviderSettings, SubAgentConfig, agents::sets_max_spawns, hooks::Hooks, parse_toml,
};

/// Everything that a user can set. [`FromStr`] parses one TOML text; [`Loader`](crate::Loader) merges several.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The lead's model, which sub-agents inherit.
    pub model: Option<ModelSelector>,
    /// Model APIs, by the name that stands before the slash.
    pub providers: BTreeMap<String, ProviderSettings>,
    /// Short names for models and chains.
    pub aliases: BTreeMap<String, ModelSelector>,
    /// Facts about models, by `provider/model`. They override the bundled ones.
    pub models: BTreeMap<String, ModelInfo>,
    /// The gate and the limits on sub-agents.
    pub agents: SubAgentConfig,
    /// What one run may spend.
    pub budget: Budget,
    /// What all the runs of one journal may spend together.
    pub allowance: Option<Allowance>,
    /// The ceiling.
    pub permissions: Permissions,
    /// How `shell` is confined.
    pub sandbox: SandboxSettings,
    /// How worktrees are prepared.
    pub worktree: WorktreeSettings,
    /// MCP servers, whose tools are named `mcp__NAME__TOOL`.
    pub connectors: BTreeMap<String, ConnectorSettings>,
    /// Other programs that work as sub-agents, over ACP.
    pub external: BTreeMap<String, ExternalSettings>,
    /// Commands that can record, refuse and rewrite what agents do.
    pub hooks: Hooks,
    /// Whether and for how long runs are recorded.
    pub journal: JournalSettings,
    /// The file that [`Loader::file`](crate::Loader::file) named, which agents must not change.
    #[serde(skip)]
    pub named_file: Option<PathBuf>,
}

impl Settings {
    /// Checks what only the merged layers can show.
    pub(crate) fn validated(self) -> Result<Self, ConfigError> {
        if let Some(name) = self.models.keys().find(|name| !name.contains('/')) {
            return Err(ConfigError::invalid(format!("models.\"{name}\""), "name the model as \"provider/model\""));
        }
        if let Some((name, fault)) = self.connectors.iter().find_map(|(name, table)| Some((name, table.fault()?))) {
            return Err(ConfigError::invalid(format!("connectors.{name}"), fault));
        }
        if let Some((name, fault)) = self.external.iter().find_map(|(name, table)| Some((name, table.fault(name)?))) {
            return Err(ConfigError::invalid(format!("external.{name}"), fault));
        }
        if self.allowance.is_some_and(|allowance| allowance.tokens.is_none() && allowance.usd.is_none()) {
            return Err(ConfigError::invalid("allowance", "set `tokens`, `usd` or both"));
        }
        if let Some(name) = self.aliases.keys().find(|name| self.leads_nowhere(name)) {
            return Err(ConfigError::invalid(format!("aliases.{name}"), "it leads only to aliases, never to a model"));
        }
        Ok(self)
    }

    /// Whether every name that `alias` leads to is another alias, as in a cycle.
    fn leads_nowhere(&self, alias: &str) -> bool {
        let mut seen = BTreeSet::new();
        let mut names = vec![alias];
        while let Some(name) = names.pop() {
            let Some(models) = self.aliases.get(name) else { return false };
            names.extend(models.names().iter().map(String::as_str).filter(|&name| seen.insert(name)));
        }
        true
    }
}

impl FromStr for Settings {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let mut settings: Self = parse_toml(text, "settings")?;
        settings.agents.is_max_spawns_set = sets_max_spawns(&parse_toml(text, "settings")?);
        settings.validated()
    }
}

/// The `[sandbox]` table.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxSettings {
    /// Whether `shell` runs in an OS sandbox.
    pub enabled: bool,
    /// Whether sandboxed commands may use the network.
    pub network: bool,
    /// Whether sandboxed commands may connect to the host's Unix sockets, besides their own.
    pub unix_sockets: bool,
    /// More folders and files that sandboxed commands may read, as in the home folder, which is otherwise hidden.
    pub readable: Vec<PathBuf>,
    /// More folders that sandboxed commands may write.
    pub writable: Vec<PathBuf>,
    /// Folders that sandboxed commands find empty, apart from what other settings show below them.
    pub hidden: Vec<PathBuf>,
    /// More environment variables that commands may see, by name.
    pub env: Vec<String>,
    /// The memory that one command's processes may hold together, in MiB. Unset, three quarters of the machine's.
    pub max_memory_mib: Option<NonZeroU64>,
    /// How many processes and threads one command may have at once.
    pub max_processes: NonZeroU64,
}

impl Default for SandboxSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            network: false,
            unix_sockets: false,
            readable: Vec::new(),
            writable: Vec::new(),
            hidden: Vec::new(),
            env: Vec::new(),
            max_memory_mib: None,
            max_processes: const { NonZeroU64::new(8192).unwrap() },
        }
    }
}

/// The `[worktree]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorktreeSettings {
    /// Ignored files to bring along, as globs.
    pub copy: Vec<String>,
    /// A shell command that runs in each new worktree.
    pub setup: Option<String>,
}

/// The `[journal]` table.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JournalSettings {
    /// Whether runs are recorded, and so can be resumed.
    pub enabled: bool,
    /// How long a finished run with no unapplied work is kept.
    #[serde(with = "crate::duration")]
    pub keep: Duration,
}

impl Default for JournalSettings {
    fn default() -> Self {
        Self { enabled: true, keep: Duration::from_secs(30 * 24 * 3600) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_max_spawns_that_is_written_limits_listed_work_even_at_its_default_value() {
        let limits_listed_work = |text: &str| text.parse::<Settings>().unwrap().agents.limits_listed_work();
        assert!(limits_listed_work("agents.max_spawns = 100"));
        assert!(!limits_listed_work("agents.max_steps = 100"));
    }
}
