//! Providers, models, and the ways to name them.

use std::{
    collections::BTreeMap,
    fmt,
    num::{NonZeroU64, NonZeroUsize},
    path::PathBuf,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{InvalidValue, Usd, keyword::keywords};

/// One or more of `provider/model` and aliases. Several are a failover chain, tried in order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "OneOrMany")]
pub struct ModelSelector(Vec<String>);

impl ModelSelector {
    /// A chain of these names, or `None` if there are none.
    pub fn chain(names: impl IntoIterator<Item = impl Into<String>>) -> Option<Self> {
        let names: Vec<_> = names.into_iter().map(Into::into).collect();
        (!names.is_empty()).then_some(Self(names))
    }

    /// The names, first choice first. Never empty.
    pub fn names(&self) -> &[String] {
        &self.0
    }
}

impl From<&str> for ModelSelector {
    fn from(name: &str) -> Self {
        Self(vec![name.to_owned()])
    }
}

impl fmt::Display for ModelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.join(", "))
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected \"provider/model\", an alias, or a list of them")]
enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl TryFrom<OneOrMany> for ModelSelector {
    type Error = InvalidValue;

    fn try_from(written: OneOrMany) -> Result<Self, InvalidValue> {
        match written {
            OneOrMany::One(name) => Ok(Self(vec![name])),
            OneOrMany::Many(names) => Self::chain(names).ok_or(InvalidValue("the list names no model".into())),
        }
    }
}

keywords! {
    /// The wire format that a provider speaks.
    pub enum ProviderKind {
        /// OpenAI chat completions, and the many servers that copy it.
        OpenAi = "openai",
        /// OpenAI Responses.
        OpenAiResponses = "openai_responses",
        /// Anthropic Messages.
        Anthropic = "anthropic",
        /// The Gemini API, with a key.
        Gemini = "gemini",
        /// Gemini and Claude on Vertex AI, with Google's default credentials.
        Vertex = "vertex",
        /// Claude on Amazon Bedrock.
        Bedrock = "bedrock",
        /// Ollama's own API, in which a request chooses its context window.
        Ollama = "ollama",
        /// An offline model that follows a script file.
        Stub = "stub",
    }
}

keywords! {
    /// How hard a model should think. A provider sends the nearest level that its API has.
    #[derive(PartialOrd, Ord)]
    pub enum Effort {
        /// No reasoning.
        None = "none",
        /// Hardly any.
        Minimal = "minimal",
        /// Little.
        Low = "low",
        /// Some.
        Medium = "medium",
        /// Much.
        High = "high",
        /// More than `High`.
        ExtraHigh = "xhigh",
        /// As much as the model can.
        Max = "max",
    }
}

/// A `[providers.NAME]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProviderSettings {
    /// The wire format. Only a provider with a well-known name may leave it out.
    pub kind: Option<ProviderKind>,
    /// Where the API is, if not at the vendor's own address.
    pub base_url: Option<String>,
    /// The environment variable that holds the key.
    pub api_key_env: Option<String>,
    /// Retries of one request before the next model in the chain is tried.
    pub max_retries: Option<u32>,
    /// How many requests may be in flight at once.
    pub max_concurrent: Option<NonZeroUsize>,
    /// How long a stream may stay silent.
    #[serde(with = "crate::duration::optional")]
    pub idle_timeout: Option<Duration>,
    /// How long one attempt at a request may take in all.
    #[serde(with = "crate::duration::optional")]
    pub request_timeout: Option<Duration>,
    /// Headers for every request.
    pub headers: ExtraFields<String>,
    /// Fields for every request's body.
    pub body: ExtraFields<toml::Value>,
    /// For `vertex`: the Google Cloud project.
    pub project: Option<String>,
    /// For `vertex` and `bedrock`: the region.
    pub location: Option<String>,
    /// For `stub`: the script file, relative to the workspace.
    pub script: Option<PathBuf>,
}

/// Values that a provider's table adds to its requests. `${NAME}` in a text stands for that environment variable.
///
/// They may be secrets, so `Debug` shows only their names.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct ExtraFields<T>(BTreeMap<String, T>);

impl<T> ExtraFields<T> {
    /// The values, by name.
    pub fn by_name(&self) -> &BTreeMap<String, T> {
        &self.0
    }
}

impl<T> From<BTreeMap<String, T>> for ExtraFields<T> {
    fn from(values: BTreeMap<String, T>) -> Self {
        Self(values)
    }
}

impl<T> Default for ExtraFields<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

// Only `nan` is unequal to itself, and no request can carry that.
impl<T: PartialEq> Eq for ExtraFields<T> {}

impl<T> fmt::Debug for ExtraFields<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// What is known about a model: a `[models."provider/model"]` table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelInfo {
    /// How many tokens of input and output fit.
    pub context_window: Option<NonZeroU64>,
    /// The output cap that requests carry.
    pub max_output_tokens: Option<NonZeroU64>,
    /// What tokens cost.
    pub price: Option<Price>,
}

impl ModelInfo {
    /// These facts, with the gaps filled from `other`.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self {
            context_window: self.context_window.or(other.context_window),
            max_output_tokens: self.max_output_tokens.or(other.max_output_tokens),
            price: self.price.or(other.price),
        }
    }
}

/// Dollars for a million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    /// Input that no cache served.
    pub input: Usd,
    /// Output, reasoning included.
    pub output: Usd,
    /// Input read from a cache. Unset, it costs as much as other input.
    pub cache_read: Option<Usd>,
    /// Input written to a cache. Unset, it costs as much as other input.
    pub cache_write: Option<Usd>,
    /// The fee for one search by the provider. This alone is not for a million.
    pub search: Option<Usd>,
}

impl Price {
    /// So many percent of the prices of tokens. The fee for a search stays as it is.
    #[must_use]
    pub fn percent(self, percent: u64) -> Self {
        Self {
            input: self.input.percent(percent),
            output: self.output.percent(percent),
            cache_read: self.cache_read.map(|price| price.percent(percent)),
            cache_write: self.cache_write.map(|price| price.percent(percent)),
            search: self.search,
        }
    }
}
