//! Agents and ceilings as a journal keeps them. The serialized form of these types is part of the journal's format.

use depute_config::PermissionMode;
use depute_definitions::AgentDefinition;
use depute_llm::ToolPolicy;
use depute_turn_runner::ToolKey;
use serde::{Deserialize, Serialize};

/// A [`ResolvedAgent`](crate::ResolvedAgent) as plain data. It does not depend on the agent's file, which may change or go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SavedAgent {
    /// Its definition, with the model and mode that it got.
    pub definition: AgentDefinition,
    /// What it could use.
    pub tools: Vec<ToolKey>,
    /// What it could grant.
    pub grant: Vec<ToolKey>,
    /// The paths that were denied to it.
    #[serde(default, skip_serializing_if = "denies_nothing")]
    pub path_denials: ToolPolicy,
}

fn denies_nothing(policy: &ToolPolicy) -> bool {
    !policy.has_path_rules()
}

/// A ceiling as plain data. [`Resolver::under`](crate::Resolver::under) keeps a resumed run within it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SavedCeiling {
    /// What could be granted.
    pub grant: Vec<ToolKey>,
    /// The loosest mode.
    pub mode: PermissionMode,
}
