//! The providers that a process can reach, and the aliases for their models.

use std::{collections::BTreeMap, sync::Arc};

use depute_config::ModelSelector;

use crate::{Endpoint, Route};

/// Endpoints and aliases by name. Letter case does not count in either name. Clones share the endpoints.
#[derive(Clone, Debug, Default)]
pub struct ProviderRegistry {
    endpoints: BTreeMap<String, Arc<Endpoint>>,
    aliases: BTreeMap<String, ModelSelector>,
    default_model: Option<ModelSelector>,
}

impl ProviderRegistry {
    /// Adds an endpoint, in place of any with the same name.
    #[must_use]
    pub fn with(mut self, endpoint: Endpoint) -> Self {
        self.endpoints.insert(endpoint.name().to_lowercase(), Arc::new(endpoint));
        self
    }

    /// Adds an alias, in place of any with the same name.
    #[must_use]
    pub fn with_alias(mut self, name: &str, models: ModelSelector) -> Self {
        self.aliases.insert(name.to_lowercase(), models);
        self
    }

    /// Sets the model of a lead that names none.
    #[must_use]
    pub fn with_default_model(mut self, models: impl Into<ModelSelector>) -> Self {
        self.default_model = Some(models.into());
        self
    }

    /// Binds each endpoint by the limits of the one in `others` that has its name: see [`Endpoint::share_limits_with`].
    pub fn share_limits_with(&self, others: &Self) {
        for (name, endpoint) in &self.endpoints {
            if let Some(other) = others.endpoints.get(name) {
                endpoint.share_limits_with(other);
            }
        }
    }

    /// The endpoint with this key.
    pub fn endpoint(&self, name: &str) -> Option<&Arc<Endpoint>> {
        self.endpoints.get(&name.to_lowercase())
    }

    /// The keys of all endpoints.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.endpoints.values().map(|endpoint| endpoint.name())
    }

    /// What an alias stands for.
    pub fn alias(&self, name: &str) -> Option<&ModelSelector> {
        self.aliases.get(&name.to_lowercase())
    }

    /// The names of all aliases.
    pub fn aliases(&self) -> impl Iterator<Item = &str> {
        self.aliases.keys().map(String::as_str)
    }

    /// The model of a lead that names none.
    pub fn default_model(&self) -> Option<&ModelSelector> {
        self.default_model.as_ref()
    }

    /// The route to `provider/model`, split at the first slash, if that provider is registered.
    pub fn route(&self, name: &str) -> Option<Route> {
        let (provider, model) = name.split_once('/').filter(|(_, model)| !model.is_empty())?;
        Some(Route::new(self.endpoint(provider)?.clone(), model))
    }
}
