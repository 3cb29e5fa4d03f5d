//! Whose a run is, and what its caller calls it.

use std::{collections::BTreeMap, fmt, path::Path, sync::Arc};

use depute_config::text::digest;
use serde::{Deserialize, Serialize};

/// A customer, a team or a user of a host, whose runs and spending are kept apart from all others'. Any text can name
/// one, and letter case counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Tenant(Arc<str>);

impl Tenant {
    /// What the names that [`of_workspace`](Self::of_workspace) gives begin with.
    const WORKSPACE_PREFIX: &str = "workspace:";

    /// The tenant of a host that shares another's manager and names none. The runs that format 1 recorded in that
    /// workspace belong to it too.
    pub fn of_workspace(workspace: &Path) -> Self {
        let folder: std::path::PathBuf = workspace.components().collect();
        format!("{}{}", Self::WORKSPACE_PREFIX, folder.display()).into()
    }

    /// Its name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Tenant {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl From<String> for Tenant {
    fn from(name: String) -> Self {
        Self(name.into())
    }
}

impl fmt::Display for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// What the caller says about a run. It is stored when the run begins, and stays the same for all its later owners.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Identity {
    /// Whose it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<Tenant>,
    /// The caller's own id for it. Within one tenant, only one run can be started with each.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller_id: Option<String>,
    /// Names and values by which its spending can be found and grouped.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
}

impl Identity {
    /// The first 16 digits of a hash of the tenant and the caller's id, if there is such an id. That is the run's id,
    /// so two attempts to start the run meet at one lease and one first entry.
    pub(crate) fn hashed(&self) -> Option<String> {
        let named = serde_json::json!([self.tenant, self.caller_id.as_ref()?]);
        Some(digest(named.to_string())[..16].to_owned())
    }
}
