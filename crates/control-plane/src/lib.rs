//! Resolves agent definitions to models and tools, with reasons. It is pure: no I/O, no clock, no state.
//!
//! A [`Resolver`] holds what a run has: definitions, providers and the ceiling. From a definition and its parent
//! it makes a [`ResolvedAgent`], which can never use or grant more than that parent could grant.

mod agent;
mod model;
mod note;
mod resolver;
mod scope;

pub use agent::{ResolvedAgent, SavedAgent};
pub use model::{ModelChoice, ModelError};
pub use note::{DropReason, Note};
pub use resolver::{ResolvedTargets, Resolver, find_definition};
pub use scope::{Authority, NATIVE_SEARCH_GROUNDING, SavedCeiling};
