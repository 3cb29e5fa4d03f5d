//! Where a host's model providers and their keys come from.

use std::{collections::BTreeMap, sync::Arc};

use depute_config::{Paths, ProviderSettings, Settings};
use depute_llm::{Endpoint, ProviderRegistry};

use crate::{Error, adapters};

/// Looks a variable up.
pub(crate) type Variables = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;

#[derive(Default)]
pub(crate) struct ModelSources {
    /// The providers that were written in Rust.
    pub(crate) endpoints: Vec<Endpoint>,
    /// The keys that the builder was given, by the provider's name in lower case.
    pub(crate) keys: BTreeMap<String, String>,
    /// Unset, only the variables that the settings name are read from the process.
    pub(crate) variables: Option<Variables>,
}

impl ModelSources {
    pub(crate) fn registry(mut self, settings: &Settings, paths: &Paths) -> Result<ProviderRegistry, Error> {
        if let Some((provider, _)) = self.keys.iter().find(|(_, key)| key.trim().is_empty()) {
            return Err(Error::EmptyKey(provider.clone()));
        }
        let mut settings = settings.clone();
        let own: Vec<_> = self.endpoints.drain(..).map(|endpoint| with_its_models(endpoint, &mut settings)).collect();
        let variables = self.variables.take().unwrap_or_else(|| self.only_named_variables(&settings));
        let given = self.keys_as_variables(&mut settings);
        let lookup = |name: &str| given.get(name).cloned().or_else(|| variables(name));
        let configured = adapters::providers(&settings, paths, &lookup)?;
        Ok(own.into_iter().fold(configured, ProviderRegistry::with))
    }

    /// A look-up that reads from the process only the variables that the settings name.
    ///
    /// To name a variable is to ask for it, but only for that provider. Were `OPENAI_API_KEY` readable because one table
    /// names it, the provider `openai` would appear too. So such a key is taken as if it had been given by its value.
    fn only_named_variables(&mut self, settings: &Settings) -> Variables {
        for (provider, table) in &settings.providers {
            if let Some(key) = table.api_key_env.as_ref().and_then(|name| std::env::var(name).ok()) {
                self.keys.entry(provider.to_lowercase()).or_insert(key);
            }
        }
        let usual = adapters::secret_variables(&Settings::default());
        let mut named = adapters::secret_variables(settings);
        named.retain(|name| !usual.contains(name));
        Arc::new(move |name| if named.iter().any(|it| it == name) { std::env::var(name).ok() } else { None })
    }

    /// Providers read keys only from variables. So this points each provider that was given a key at a made-up
    /// variable, whose name errors may show, and returns those variables with their values.
    fn keys_as_variables(self, settings: &mut Settings) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::new();
        for (index, (provider, key)) in self.keys.into_iter().enumerate() {
            let written = settings.providers.keys().find(|name| name.eq_ignore_ascii_case(&provider)).cloned();
            let table: &mut ProviderSettings = settings.providers.entry(written.unwrap_or(provider)).or_default();
            let variable = format!("the_given_key_{}", index + 1);
            table.api_key_env = Some(variable.clone());
            variables.insert(variable, key);
        }
        variables
    }
}

/// Moves the `[models]` tables that are about `endpoint` from the settings to it.
fn with_its_models(mut endpoint: Endpoint, settings: &mut Settings) -> Endpoint {
    for (name, info) in std::mem::take(&mut settings.models) {
        match name.split_once('/').filter(|(provider, _)| provider.eq_ignore_ascii_case(endpoint.name())) {
            Some((_, model)) => endpoint = endpoint.with_model(model, info),
            None => {
                settings.models.insert(name, info);
            }
        }
    }
    endpoint
}
