//! From a model selector to a chain of registered models. Provider and model always change together.

use std::sync::Arc;

use async_trait::async_trait;
use depute_config::{ModelInfo, ModelSelector};
use depute_llm::{DynProvider, Endpoint, LlmError, LlmErrorKind, LlmProvider, ProviderRegistry, Reply, Request, Route};

use crate::Note;

/// How deep aliases may refer to aliases.
const MAX_ALIAS_DEPTH: usize = 8;

/// The models that an agent uses: its first choice, and those that it fails over to.
#[derive(Clone, Debug)]
pub struct ModelChoice {
    first: Route,
    provider: Arc<DynProvider>,
}

impl ModelChoice {
    /// The registered models that `selector` names, with no fallback to a parent's.
    pub(crate) fn of(selector: &ModelSelector, providers: &ProviderRegistry) -> Result<Self, ModelError> {
        Expansion::of(selector, providers).choice(selector, providers)
    }

    /// The first choice.
    pub fn first(&self) -> &Route {
        &self.first
    }

    /// The first choice and its fallbacks, in order.
    pub fn routes(&self) -> Vec<Route> {
        self.provider.routes(&self.first.model.model)
    }

    /// The choice of an external agent, which picks its model itself. Records name it `external/NAME`.
    pub(crate) fn external(name: &str) -> Self {
        let endpoint = Arc::new(Endpoint::new("external", ExternalPlaceholder));
        Self { first: Route::new(endpoint.clone(), name), provider: Arc::new(DynProvider::chain(endpoint, Vec::new())) }
    }

    pub(crate) fn provider(&self) -> &Arc<DynProvider> {
        &self.provider
    }
}

/// Stands where an external agent's provider would. Only a host that runs descriptors without a manager can reach it.
struct ExternalPlaceholder;

#[async_trait]
impl LlmProvider for ExternalPlaceholder {
    async fn complete(&self, _: Request<'_>) -> Result<Reply, LlmError> {
        Err(LlmError::new(LlmErrorKind::Permanent, "only a `SubAgentManager` can run an external agent"))
    }

    fn model_info(&self, _: &str) -> ModelInfo {
        ModelInfo::default()
    }
}

/// Two choices are equal if they name the same models in the same order.
impl PartialEq for ModelChoice {
    fn eq(&self, other: &Self) -> bool {
        let models = |choice: &Self| choice.routes().into_iter().map(|route| route.model);
        // Siblings share one provider, so that the usual case compares no lists.
        self.first.model == other.first.model
            && (Arc::ptr_eq(&self.provider, &other.provider) || models(self).eq(models(other)))
    }
}

/// A host that is built in code reads no key variable unasked, so advice to set one would mislead its author.
const KEYS_IN_CODE: &str = " (only in Rust, on `Host::builder`: call `api_key` or `process_environment`)";

/// An agent that has no model to run on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ModelError {
    /// It would take its parent's, and there is none.
    #[error(
        "no model is configured: set `model` in depute.toml, or set one of \
         ANTHROPIC_API_KEY, OPENAI_API_KEY, GEMINI_API_KEY and OPENROUTER_API_KEY{KEYS_IN_CODE}"
    )]
    NotConfigured,
    /// Its parent chose a model by a name that is no alias.
    #[error("`{name}` is no alias of a model; leave `model` out, or choose from: [{aliases}]")]
    NoAlias {
        /// The name.
        name: String,
        /// The aliases that there are.
        aliases: String,
    },
    /// Its parent chose a model or an effort for an agent that picks its own.
    #[error("it is an external agent, which picks its own model; leave `model` and `effort` out")]
    External,
    /// Nothing that it names is registered.
    #[error(
        "the model `{selector}` is no alias and names no registered provider (registered: {registered}); set that \
         provider's key variable, such as ANTHROPIC_API_KEY for `anthropic` and `sonnet`, or add a \
         `[providers.NAME]` table{KEYS_IN_CODE}"
    )]
    Unregistered {
        /// What it names.
        selector: ModelSelector,
        /// The providers that there are.
        registered: String,
    },
}

/// What a selector comes to.
#[derive(Default)]
pub(crate) struct Expansion {
    routes: Vec<Route>,
    aliases_seen: Vec<String>,
    pub(crate) notes: Vec<Note>,
    /// It names `inherit`, or a bare name that is no alias.
    pub(crate) may_inherit: bool,
}

impl Expansion {
    pub(crate) fn of(selector: &ModelSelector, providers: &ProviderRegistry) -> Self {
        let mut expansion = Self::default();
        expansion.add(selector, providers, MAX_ALIAS_DEPTH);
        expansion
    }

    /// Adds the models that `selector` names. An alias is followed once, so that a cycle of aliases ends.
    fn add(&mut self, selector: &ModelSelector, providers: &ProviderRegistry, depth: usize) {
        for name in selector.names() {
            if let Some(alias) = providers.alias(name)
                && depth > 0
                && !self.aliases_seen.contains(name)
            {
                self.aliases_seen.push(name.clone());
                self.add(alias, providers, depth - 1);
            } else if let Some(route) = providers.route(name) {
                if !self.routes.iter().any(|known| known.model == route.model) {
                    self.routes.push(route);
                }
            } else if name.contains('/') {
                self.notes.push(Note::ModelPassedOver(name.clone()));
            } else if !self.aliases_seen.contains(name) {
                self.may_inherit = true;
                if !name.eq_ignore_ascii_case("inherit") {
                    self.notes.push(Note::UnknownAlias(name.clone()));
                }
            }
        }
    }

    /// The models that were found. The arguments only word the error, if there are none.
    pub(crate) fn choice(
        &self,
        selector: &ModelSelector,
        providers: &ProviderRegistry,
    ) -> Result<ModelChoice, ModelError> {
        let (first, fallbacks) = self.routes.split_first().ok_or_else(|| ModelError::Unregistered {
            selector: selector.clone(),
            registered: providers.names().collect::<Vec<_>>().join(", "),
        })?;
        let provider = Arc::new(DynProvider::chain(first.endpoint.clone(), fallbacks.to_vec()));
        Ok(ModelChoice { first: first.clone(), provider })
    }
}
