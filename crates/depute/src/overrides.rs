//! What one command lays over the settings, and a resume of its run keeps.

use std::path::PathBuf;

use depute_config::{
    Access, Budget, DelegationMode, IsolationMode, ModelSelector, PermissionMode, Settings, ToolRule, Usd,
};
use depute_subagent::{JournalError, StoredRun};
use serde::{Deserialize, Serialize};

/// Changes to the settings that hold for one command, as its flags do. Give them to
/// [`HostBuilder::overrides`](crate::HostBuilder::overrides).
///
/// They are stored with each run, and [`Job::Resume`](crate::Job::Resume) lays them over today's settings again. Today's
/// denials and gate still apply, and a resumed run never gets more than it had.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Overrides {
    /// Added to `permissions.allow`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<ToolRule>,
    /// In place of `permissions.mode`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permission_mode: Option<PermissionMode>,
    /// In place of `model`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelSelector>,
    /// In place of `agents.isolation`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub isolation: Option<IsolationMode>,
    /// In place of `agents.delegation_mode`. On a resume it can only tighten that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delegation_mode: Option<DelegationMode>,
    /// In place of `budget.usd`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_usd: Option<Usd>,
    /// Each of its limits in place of that of `budget`.
    #[serde(skip_serializing_if = "has_no_limit")]
    pub budget: Budget,
    /// The file of settings that the command was given. It is only stored: whoever resumes the run decides whether
    /// to load it again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settings_file: Option<SettingsFile>,
    /// Whether the command counts a run that is not flawless as a failure. It too is only stored.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub strict: bool,
}

fn has_no_limit(budget: &Budget) -> bool {
    *budget == Budget::default()
}

/// A file of settings, as it was when a run began.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SettingsFile {
    /// Its absolute path.
    pub path: PathBuf,
    /// A digest of its content, by which a change can be noticed.
    pub digest: String,
}

impl Overrides {
    /// The overrides that a run's latest prompt or command was given.
    pub fn of(run: &StoredRun) -> Result<Self, JournalError> {
        let Some(stored) = &run.header.terms.overrides else { return Ok(Self::of_format_1(run).unwrap_or_default()) };
        let damaged = |error| JournalError::Damaged(format!("in run {}, the overrides: {error}", run.report.run));
        Self::deserialize(stored).map_err(damaged)
    }

    /// Format 1 has no flags, but it has the tools that they led to. The stored ceiling still narrows each of them.
    fn of_format_1(run: &StoredRun) -> Option<Self> {
        if run.header.format.is_some() {
            return None;
        }
        let ceiling = run.header.terms.ceiling.as_ref()?;
        let allowed = ceiling.grant.iter().filter(|tool| tool.policy.best() == Access::Allow);
        Some(Self { allow: allowed.filter_map(|tool| tool.name.parse().ok()).collect(), ..Self::default() })
    }

    pub(crate) fn to_stored(&self) -> Option<serde_json::Value> {
        if *self == Self::default() { None } else { serde_json::to_value(self).ok() }
    }

    pub(crate) fn apply_to(&self, settings: &mut Settings) {
        settings.permissions.allow.extend(self.allow.iter().cloned());
        settings.permissions.mode = self.permission_mode.unwrap_or(settings.permissions.mode);
        settings.model = self.model.clone().or(settings.model.take());
        settings.agents.isolation = self.isolation.unwrap_or(settings.agents.isolation);
        settings.agents.delegation_mode = self.delegation_mode.unwrap_or(settings.agents.delegation_mode);
        settings.budget = self.budget.or(settings.budget);
        settings.budget.usd = self.max_usd.or(settings.budget.usd);
    }

    /// What a resume keeps of a run's stored overrides. Whatever the resuming command sets itself, in `today`, wins.
    /// `settings` already have `today` laid over them.
    pub(crate) fn kept_under(self, today: &Self, settings: &Settings) -> Self {
        let delegation_mode = self.delegation_mode.filter(|_| today.delegation_mode.is_none());
        let todays_limits = Budget { usd: today.max_usd.or(today.budget.usd), ..today.budget };
        Self {
            allow: self.allow,
            permission_mode: self.permission_mode.filter(|_| today.permission_mode.is_none()),
            model: self.model.filter(|_| today.model.is_none()),
            isolation: self.isolation.filter(|_| today.isolation.is_none()),
            delegation_mode: delegation_mode.map(|mode| mode.stricter(settings.agents.delegation_mode)),
            max_usd: self.max_usd.filter(|_| todays_limits.usd.is_none()),
            budget: todays_limits.or(self.budget),
            settings_file: None,
            strict: self.strict,
        }
    }
}
