//! Agent definitions for Depute, from files or from code.
//!
//! [`discover`] loads the usual folders, [`parse`] one text, and [`AgentDefinition::new`] starts one in code. Files
//! written for other products keep those products' meaning (see [`Format`]). A restriction that cannot be read or
//! enforced narrows its agent or stops it from loading, with a [`Diagnostic`]; it never widens it.
//!
//! ```
//! use depute_definitions::{Format, parse};
//!
//! let text = "---\ndescription: Reviews a change.\ntools: [read]\n---\nBe brief.";
//! let found = parse("reviewer.md".as_ref(), text, Format::Native);
//! assert!(found.diagnostics.is_empty());
//! assert_eq!(found.definitions.get("reviewer").map(|agent| &*agent.instructions), Some("Be brief."));
//! ```
//!
//! All that reads a file needs the cargo feature `files`, which is on by default.
#![cfg_attr(not(feature = "files"), allow(dead_code, reason = "the shared types have parts that only files fill"))]

mod built_in;
mod claude_hooks;
mod connectors;
mod definition;
mod diagnostic;
#[cfg(feature = "files")]
mod discover;
#[cfg(feature = "files")]
mod draft;
mod external;
mod file_tools;
#[cfg(feature = "files")]
mod folder;
mod format;
#[cfg(feature = "files")]
mod formats;
mod hidden;
#[cfg(feature = "files")]
mod instructions;
#[cfg(feature = "files")]
mod load;
mod names;
#[cfg(feature = "files")]
mod narrow;
#[cfg(feature = "files")]
mod paths;
mod restrictions;
#[cfg(feature = "files")]
mod schemas;
mod set;
#[cfg(feature = "files")]
mod skills;
#[cfg(feature = "files")]
mod syntax;
mod targets;

pub use built_in::built_in;
pub use claude_hooks::{ClaudeEvent, ClaudeHook, ClaudeHooks, HookCondition};
pub use connectors::{check_connectors, check_mcp_files};
pub use definition::{AgentDefinition, Targets};
pub use diagnostic::{Diagnostic, Location, Severity};
#[cfg(feature = "files")]
pub use discover::{Discovery, discover, discover_restrictions, discover_with_hooks, parse};
pub use external::link_external_agents;
pub use format::Format;
pub use hidden::{HiddenFolders, check_hidden_folders};
#[cfg(feature = "files")]
pub use instructions::InstructionText;
pub use restrictions::Restriction;
#[cfg(feature = "files")]
pub use schemas::check_result_schemas;
pub use set::Definitions;
#[cfg(feature = "files")]
pub use skills::{Skill, discover_skills};
