//! What a run's first record says of it.

use std::path::PathBuf;

use depute_config::{Budget, IsolationMode};
use depute_control_plane::saved::SavedCeiling;
use serde::{Deserialize, Serialize};

use crate::{Tenant, identity::Identity, quota::Quota};

/// What is known of a run from its start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunHeader {
    /// The folder that it works in.
    pub workspace: PathBuf,
    /// A line for people: the prompt or the command.
    pub title: String,
    /// Whose it is, and what its caller calls it.
    #[serde(flatten)]
    pub identity: Identity,
    /// For a run with a caller's id, its [`job_digest`](crate::RunOptions::job_digest), by which another job under the same id is noticed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_digest: Option<String>,
    /// What it may use and spend. In a [`StoredRun`](crate::StoredRun), these are the terms of the latest prompt.
    #[serde(flatten)]
    pub terms: Terms,
    /// What the host needs to continue it, if the host drives it: a plan, say.
    pub program: Option<serde_json::Value>,
    /// The format in which it was begun. Format 1 did not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<u32>,
}

impl RunHeader {
    /// The tenant that reaches the run. Format 1 knew a tenant only by its workspace.
    pub fn tenant(&self) -> Option<Tenant> {
        let of_workspace = || self.format.is_none().then(|| Tenant::of_workspace(&self.workspace));
        self.identity.tenant.clone().or_else(of_workspace)
    }
}

/// What a command or a prompt was given, and so what a resume of it keeps.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Terms {
    /// Its budget. A later owner keeps each limit for which it has none of its own.
    pub budget: Budget,
    /// Its ceiling. A later owner grants no more.
    pub ceiling: Option<SavedCeiling>,
    /// Where its agents that can change files work. A later owner keeps them at least as far apart.
    pub isolation: IsolationMode,
    /// Whether it [parks](crate::RunOptions::parks) its questions.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub parks: bool,
    /// Its tenant's allowances. A later owner that has none for that tenant keeps them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub quotas: Vec<Quota>,
    /// The host's [overrides](crate::RunOptions::overrides) of its settings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overrides: Option<serde_json::Value>,
}
