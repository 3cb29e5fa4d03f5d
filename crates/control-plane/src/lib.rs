//! Resolves agent definitions to models and tools, with reasons. It is pure: no I/O, no clock, no state.
//!
//! A [`Resolver`] holds what a run has: definitions, providers and the ceiling. From a definition and its parent
//! it makes a [`ResolvedAgent`], which can never use or grant more than that parent could grant.
//!
//! ```
//! use depute_config::{PermissionMode, SubAgentConfig, ToolRule, ToolRules};
//! use depute_control_plane::{Resolver, definitions::{AgentDefinition, Definitions}};
//! use depute_turn_runner::llm::{ProviderRegistry, ToolSpec};
//!
//! let tools = ["look", "deploy"].map(|name| ToolSpec::new(name, "", &Default::default()));
//! let ceiling = ToolRules::allowing([ToolRule::named("look")]);
//! let resolver = Resolver::new(Definitions::default(), ProviderRegistry::default(), SubAgentConfig::default())
//!     .with_ceiling(tools.into(), &ceiling, PermissionMode::Default, false);
//!
//! let eager = AgentDefinition::new("eager", "Ships it.").with_tools(["look", "deploy"])?;
//! assert_eq!(resolver.authority(&eager, None).tool_names(), ["look"]);
//! assert_eq!(resolver.explain(&eager, None)[0].to_string(), "`deploy` is dropped: `[permissions]` does not allow it");
//! # Ok::<(), depute_config::InvalidValue>(())
//! ```

mod agent;
mod confinement;
mod descent;
mod merging;
mod model;
mod note;
mod resolver;
pub mod saved;
mod scope;

pub use agent::ResolvedAgent;
pub use depute_definitions as definitions;
pub use model::{ModelChoice, ModelError};
pub use note::{DropReason, Note};
pub use resolver::{ResolvedTargets, Resolver, find_definition};
pub use scope::{Authority, NATIVE_SEARCH_GROUNDING};

/// An [`Authority`] over files, for what no tool's policy can judge: an external agent's work, and a worktree's merge.
pub mod file_rights {
    pub use crate::{confinement::Confinement, merging::WriteRights};
}
