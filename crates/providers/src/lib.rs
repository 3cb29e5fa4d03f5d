//! Streaming model providers for Depute: OpenAI chat completions and Responses, Anthropic Messages, Gemini and
//! Ollama, at their vendors and in the clouds, and a scripted offline model.
//!
//! [`registry`] turns settings and the usual key variables into providers. Each makes one attempt at a request;
//! retries, failover and budgets are the turn runner's.
//!
//! ```
//! let settings = "providers.local = { kind = 'openai', base_url = 'http://localhost:8080/v1' }".parse()?;
//! let providers = depute_providers::registry(&settings, ".".as_ref(), &|name| std::env::var(name).ok())?;
//! assert!(providers.route("local/qwen3").is_some());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! All the APIs share one transport (`transport`), one attempt (`api`), one reading of errors (`failure`) and one
//! memory of what models refuse (`lessons`). A wire format (`wire`) only encodes and decodes.

mod api;
mod auth;
mod failure;
mod lessons;
mod media;
mod pricing;
mod reader;
mod reasoning;
mod setup;
mod sse;
mod stub;
mod transport;
mod vendors;
mod wire;

pub use setup::{SetupError, registry, secret_variables};
pub use transport::raise_file_limit;

/// Looks up an environment variable.
type Env<'a> = &'a dyn Fn(&str) -> Option<String>;
