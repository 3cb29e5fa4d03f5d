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

mod agents;
mod allowance;
mod budget;
mod connector;
pub mod duration;
mod error;
mod external;
mod file;
mod hooks;
mod host;
mod keyword;
mod known_models;
mod load;
mod mcp_file;
mod mode;
mod model;
mod path_pattern;
mod paths;
mod pattern;
mod project;
mod rebase;
mod rules;
mod settings;
mod trust;
mod verification;

pub use agents::SubAgentConfig;
pub use allowance::{Allowance, Day, Period};
pub use budget::{Budget, TokenLimit, Usd};
pub use connector::{ConnectorSettings, OAuthSettings, UnsetVariable};
pub use error::{ConfigError, InvalidValue, nearest};
pub use external::{ExternalSettings, Habits};
pub use file::{parse_toml, read_text};
pub use hooks::{HookEvent, HookSettings, Hooks};
pub use host::HostPattern;
pub use known_models::KNOWN_MODELS_DATE;
pub use load::Loader;
pub use mcp_file::McpFile;
pub use mode::{DelegationMode, IsolationMode, PermissionMode, SpawnOrigin};
pub use model::{Effort, ExtraFields, ModelInfo, ModelSelector, Price, ProviderKind, ProviderSettings};
pub use path_pattern::{FilePath, FileUse, PathPattern};
pub use paths::{Paths, WORKSPACE_SETTINGS};
pub use pattern::{CommandPattern, Match, Word};
pub use rules::{Access, Permissions, ToolRule, ToolRules};
pub use settings::{JournalSettings, SandboxSettings, Settings, WorktreeSettings};
pub use trust::{Trust, digest};
pub use verification::{BestOf, Candidate, Check, Verification};
