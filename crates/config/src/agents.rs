//! The `[agents]` table: the gate's mode and the limits on sub-agents.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use serde::Deserialize;

use crate::{DelegationMode, IsolationMode};

const DEFAULT_MAX_SPAWNS: usize = 100;

/// Whether sub-agents may start, how many, how deep and for how long. A limit of 0 admits nothing.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SubAgentConfig {
    /// The outer switch: when false, nothing is admitted whatever the mode says.
    pub enabled: bool,
    /// Who may start a sub-agent. Read it through [`effective_mode`](Self::effective_mode).
    pub delegation_mode: DelegationMode,
    /// How many sub-agents work at once, across all runs. The rest queue.
    pub max_concurrent: NonZeroUsize,
    /// The deepest level admitted. The lead is depth 0.
    pub max_spawn_depth: u32,
    /// How many sub-agents one run may start or resume.
    pub max_spawns: usize,
    /// Whether the text of the settings gave `max_spawns`, even to its default. Read it through
    /// [`limits_listed_work`](Self::limits_listed_work).
    #[serde(skip)]
    pub is_max_spawns_set: bool,
    /// Model requests for one agent, unless its definition asks for fewer.
    pub max_steps: usize,
    /// How long one sub-agent may work, not counting queueing and approvals.
    #[serde(with = "crate::duration")]
    pub timeout: Duration,
    /// The size of the results of one step's delegations, together.
    pub max_result_bytes: usize,
    /// Whether a target pinned only to unregistered providers takes its parent's model.
    pub provider_fallback: bool,
    /// Where the sub-agents that can write do their work.
    pub isolation: IsolationMode,
    /// More folders of definitions, relative to the workspace.
    pub dirs: Vec<PathBuf>,
    /// Whether `explore` and `general` serve beside the user's own agents.
    pub built_in: bool,
    /// Whether agents are told their folder, the date, their commands and their limits.
    pub briefing: bool,
    /// Whether agents are given the project's `AGENTS.md` and its like.
    pub project_instructions: bool,
    /// Whether skills are looked for.
    pub skills: bool,
}

impl SubAgentConfig {
    /// The mode that the gate applies: `Disabled` unless [`enabled`](Self::enabled).
    pub const fn effective_mode(&self) -> DelegationMode {
        if self.enabled { self.delegation_mode } else { DelegationMode::Disabled }
    }

    /// Whether the tasks and items that a person listed count against `max_spawns`. Its default is only there to stop a
    /// model that keeps delegating.
    pub const fn limits_listed_work(&self) -> bool {
        self.is_max_spawns_set || self.max_spawns != DEFAULT_MAX_SPAWNS
    }

    /// These settings, with the mode, each limit and the isolation tightened to `other`'s where that is stricter.
    #[must_use]
    pub fn stricter(&self, other: &Self) -> Self {
        Self {
            delegation_mode: self.effective_mode().stricter(other.effective_mode()),
            max_concurrent: self.max_concurrent.min(other.max_concurrent),
            max_spawn_depth: self.max_spawn_depth.min(other.max_spawn_depth),
            max_spawns: self.max_spawns.min(other.max_spawns),
            is_max_spawns_set: self.limits_listed_work() || other.limits_listed_work(),
            max_steps: self.max_steps.min(other.max_steps),
            timeout: self.timeout.min(other.timeout),
            max_result_bytes: self.max_result_bytes.min(other.max_result_bytes),
            isolation: self.isolation.max(other.isolation),
            ..self.clone()
        }
    }
}

/// Whether these settings, as they were written, give `agents.max_spawns`. Once they are parsed, a value that equals the
/// default looks like none.
pub(crate) fn sets_max_spawns(settings: &toml::Table) -> bool {
    settings.get("agents").is_some_and(|agents| agents.get("max_spawns").is_some())
}

impl Default for SubAgentConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            delegation_mode: DelegationMode::default(),
            max_concurrent: const { NonZeroUsize::new(8).unwrap() },
            max_spawn_depth: 1,
            max_spawns: DEFAULT_MAX_SPAWNS,
            is_max_spawns_set: false,
            max_steps: 100,
            timeout: Duration::from_secs(30 * 60),
            max_result_bytes: 65_536,
            provider_fallback: false,
            isolation: IsolationMode::None,
            dirs: Vec::new(),
            built_in: true,
            briefing: true,
            project_instructions: true,
            skills: true,
        }
    }
}
