//! Depute's settings, delegation and permission modes, and their loading.
//!
//! [`Settings`] is plain data with safe defaults. A host builds it in code, parses it from one TOML text, or lets
//! [`Loader`] merge the usual layers.
//!
//! ```
//! use depute_config::{DelegationMode, Settings};
//!
//! let settings: Settings = "[agents]\ndelegation_mode = 'explicit_request_only'".parse()?;
//! assert!(settings.agents.effective_mode().permits_explicit());
//! assert!(!settings.agents.effective_mode().permits_autonomous());
//! # Ok::<(), depute_config::ConfigError>(())
//! ```
//!
//! The root has the settings and their usual values. The modules have the parts of single tables, and what the
//! crates that enforce the settings work with.

mod agents;
mod allowance;
mod budget;
pub mod connector;
pub mod duration;
mod error;
pub mod external;
mod file;
pub mod hooks;
mod host;
mod keyword;
mod known_models;
mod load;
pub mod mcp_file;
mod mode;
mod model;
mod path_pattern;
mod paths;
mod pattern;
mod project;
mod rebase;
mod rules;
mod settings;
pub mod trust;
pub mod verification;

pub use agents::SubAgentConfig;
pub use allowance::{Allowance, Day, Period};
pub use budget::{Budget, TokenLimit, Usd};
pub use connector::ConnectorSettings;
pub use error::{ConfigError, InvalidValue};
pub use external::ExternalSettings;
pub use file::parse_toml;
pub use load::Loader;
pub use mode::{DelegationMode, IsolationMode, PermissionMode, SpawnOrigin};
pub use model::{Effort, ExtraFields, ModelInfo, ModelSelector, Price, ProviderKind, ProviderSettings};
pub use paths::{Paths, WORKSPACE_SETTINGS};
pub use rules::{Access, Permissions, ToolRule, ToolRules};
pub use settings::{JournalSettings, SandboxSettings, Settings, WorktreeSettings};
pub use verification::Verification;

/// The patterns inside a [`ToolRule`]: for commands, for paths and for hosts. A tool needs them to judge its own calls.
pub mod patterns {
    pub use crate::{
        host::HostPattern,
        path_pattern::{FilePath, FileUse, PathPattern},
        pattern::{CommandPattern, Match, Word},
    };
}

/// What all the crates do with the text that users write: read a file, notice a change, and suggest a spelling.
pub mod text {
    pub use crate::{
        error::nearest,
        file::{digest, read_text},
    };
}
