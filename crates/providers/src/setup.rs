//! Builds the registry of providers from settings and the environment.

mod extras;
mod plan;

use std::{num::NonZeroU64, path::Path};

use depute_config::{
    ConfigError, ModelInfo, ModelSelector, Price, ProviderKind, ProviderSettings, Settings, text::nearest,
};
use depute_llm::{Endpoint, ProviderRegistry};

use self::plan::Plan;
use crate::{
    Env,
    api::Unusable,
    stub::Stub,
    vendors::{ANTHROPIC, ANTHROPIC_ALIASES, VENDORS, Vendor},
};

/// Room for a step that passes on all that its delegations may return.
const STUB_OUTPUT_CAP: Option<NonZeroU64> = NonZeroU64::new(32_768);

/// Settings from which no provider can be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// A table is wrong.
    #[error("{place}: {message}")]
    Invalid {
        /// The table, such as `providers.local`.
        place: String,
        /// What is wrong with it.
        message: String,
    },
    /// A stub's script could not be read.
    #[error(transparent)]
    Script(#[from] ConfigError),
}

/// Why a provider cannot work.
enum PlanError {
    /// Its table is wrong, which stops every command.
    Settings(String),
    /// A variable is missing or wrong, which matters only if the provider is used.
    Environment(String),
}

/// The providers, aliases and default model that `settings` and the usual key variables give.
///
/// `env` looks up an environment variable, and a stub's script is found from `workspace`. Nothing is contacted. A
/// key that is missing is no error here: it fails the requests that need it.
pub fn registry(
    settings: &Settings,
    workspace: &Path,
    env: &dyn Fn(&str) -> Option<String>,
) -> Result<ProviderRegistry, SetupError> {
    let env: Env<'_> = &|name| env(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
    let has_key = |vendor: &Vendor| vendor.keys.is_empty() || key_rank(vendor, env).is_some();
    let no_table = ProviderSettings::default();

    let implied = VENDORS.into_iter().filter(|vendor| has_key(vendor) && table_of(settings, vendor).is_none());
    let tables = settings.providers.iter().map(|(name, table)| (name.as_str(), table));
    let mut registry = ProviderRegistry::default();
    for (name, table) in implied.map(|vendor| (vendor.name, &no_table)).chain(tables) {
        let endpoint = endpoint(name, table, workspace, env)?;
        registry = registry.with(limited(endpoint, table, settings));
    }
    check_models(settings, &registry)?;

    if registry.endpoint(ANTHROPIC.name).is_some() {
        for (alias, model) in ANTHROPIC_ALIASES {
            registry = registry.with_alias(alias, selector(&ANTHROPIC, model));
        }
    }
    for (alias, models) in &settings.aliases {
        registry = registry.with_alias(alias, models.clone());
    }
    Ok(match settings.model.clone().or_else(|| default_model(settings, env)) {
        Some(model) => registry.with_default_model(model),
        None => registry,
    })
}

/// The default model of the first vendor that has a key.
fn default_model(settings: &Settings, env: Env<'_>) -> Option<ModelSelector> {
    // A vendor's usual variable counts before any vendor's other one: GOOGLE_API_KEY may well be for maps.
    let rank = |vendor: &Vendor| match table_of(settings, vendor) {
        Some(table) if table.kind == Some(ProviderKind::Stub) => None,
        Some(ProviderSettings { api_key_env: Some(name), .. }) => env(name).map(|_| 0),
        _ => key_rank(vendor, env),
    };
    let ready = VENDORS.into_iter().filter_map(|vendor| Some((rank(vendor)?, vendor, vendor.default_model?)));
    let (_, vendor, model) = ready.min_by_key(|(rank, ..)| *rank)?;
    Some(selector(vendor, model))
}

/// The place, among the vendor's key variables, of the first that is set.
fn key_rank(vendor: &Vendor, env: Env<'_>) -> Option<usize> {
    vendor.keys.iter().position(|(name, _)| env(name).is_some())
}

fn table_of<'a>(settings: &'a Settings, vendor: &Vendor) -> Option<&'a ProviderSettings> {
    let (_, table) = settings.providers.iter().find(|(name, _)| name.eq_ignore_ascii_case(vendor.name))?;
    Some(table)
}

/// The names of the environment variables that hold providers' keys, which no tool or connector should see.
pub fn secret_variables(settings: &Settings) -> Vec<String> {
    let usual = VENDORS.iter().flat_map(|vendor| vendor.keys).map(|(name, _)| name.to_string());
    let named =
        settings.providers.values().flat_map(|it| extras::variables(it).into_iter().chain(it.api_key_env.clone()));
    let mut names: Vec<_> = usual.chain(named).collect();
    names.sort();
    names.dedup();
    names
}

fn selector(vendor: &Vendor, model: &str) -> ModelSelector {
    format!("{}/{model}", vendor.name).as_str().into()
}

fn endpoint(name: &str, table: &ProviderSettings, workspace: &Path, env: Env<'_>) -> Result<Endpoint, SetupError> {
    let invalid = |message| SetupError::Invalid { place: format!("providers.{name}"), message };
    let plan = Plan::new(name, table, env).map_err(invalid)?;
    if plan.kind == ProviderKind::Stub {
        let script = table.script.as_ref().ok_or_else(|| invalid("set `script` to the stub's script file".into()))?;
        let stub = Stub::load(&workspace.join(script))?;
        let models: Vec<_> = stub.models().map(String::from).collect();
        let free =
            ModelInfo { price: Some(Price::default()), max_output_tokens: STUB_OUTPUT_CAP, context_window: None };
        return Ok(models.into_iter().fold(Endpoint::new(name, stub), |it, model| it.with_model(model, free)));
    }
    Ok(match plan.api() {
        Ok(api) => Endpoint::new(name, api),
        Err(PlanError::Settings(message)) => return Err(invalid(message)),
        Err(PlanError::Environment(why)) => {
            Endpoint::new(name, Unusable { why: format!("provider `{name}`: {why}"), seller: plan.seller() })
        }
    })
}

/// Applies the table's limits, and the `[models]` tables that are about this provider.
fn limited(mut endpoint: Endpoint, table: &ProviderSettings, settings: &Settings) -> Endpoint {
    if let Some(retries) = table.max_retries {
        endpoint = endpoint.with_max_retries(retries);
    }
    if let Some(limit) = table.max_concurrent {
        endpoint = endpoint.with_max_concurrent(limit);
    }
    if let Some(timeout) = table.request_timeout {
        endpoint = endpoint.with_request_timeout(timeout);
    }
    for (name, info) in &settings.models {
        if let Some((_, model)) = name.split_once('/').filter(|(own, _)| own.eq_ignore_ascii_case(endpoint.name())) {
            endpoint = endpoint.with_model(model, *info);
        }
    }
    endpoint
}

/// Fails if a `[models]` table names no provider, which would silently lose a model its price and limits.
fn check_models(settings: &Settings, registry: &ProviderRegistry) -> Result<(), SetupError> {
    for name in settings.models.keys() {
        let provider = name.split('/').next().unwrap_or_default();
        if registry.endpoint(provider).is_none() && Vendor::named(provider).is_none() {
            let known = registry.names().chain(VENDORS.iter().map(|vendor| vendor.name));
            let hint = nearest(provider, known).map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
            let message = format!("there is no provider `{provider}`{hint}");
            return Err(SetupError::Invalid { place: format!("models.\"{name}\""), message });
        }
    }
    Ok(())
}
