//! The vocabulary that Depute's model providers and tools share. Nothing here does I/O.
//!
//! A host plugs in a model by implementing [`LlmProvider`], which makes one attempt at one request, and tools by
//! implementing [`ToolExecutor`]. Retries, failover, budgets and permissions are applied around them.

mod content;
mod context;
mod data;
mod elision;
mod endpoint;
mod error;
mod executor;
mod history;
mod message;
mod provider;
mod registry;
pub mod sizing;
mod tally;
mod tool;
mod usage;

pub use async_trait::async_trait;
pub use content::{Attachment, AttachmentHash, Content};
pub use context::ToolContext;
pub use data::Data;
pub use depute_config::patterns::{FilePath, FileUse, PathPattern};
pub use endpoint::{DynProvider, Endpoint, Place, Route};
pub use error::{LlmError, LlmErrorKind};
pub use executor::{ToolExecutor, ToolOutput};
pub use history::{History, OutOfOrder};
pub use message::{Finish, Message, ModelRef, Reply, ToolCall, ToolResult};
pub use provider::{LlmProvider, Preamble, Request, Tuning};
pub use registry::ProviderRegistry;
pub use tally::{Rate, Tallied, Tally};
pub use tool::{Reach, SimpleCommand, ToolPolicy, ToolSpec, group};
pub use usage::Usage;
