//! Agent definitions for Depute, from files or from code.

mod definition;
mod set;

pub use definition::{AgentDefinition, Targets};
pub use set::Definitions;
