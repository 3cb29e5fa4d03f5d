//! The heavy adapters. This is the one place that knows which features are on.

#![allow(unused, reason = "what is used depends on the features")]

use std::sync::Arc;

use depute_config::{Paths, Settings};
use depute_llm::ProviderRegistry;
use depute_subagent::{Isolation, Storage};

use crate::{Error, Tool};

pub(crate) fn providers(settings: &Settings, paths: &Paths) -> Result<ProviderRegistry, Error> {
    cfg_select! {
        feature = "providers" => {
            Ok(depute_providers::registry(settings, &paths.workspace, &|name| std::env::var(name).ok())?)
        }
        _ => {
            let aliases = settings.aliases.iter();
            let registry = aliases.fold(ProviderRegistry::default(), |it, (name, to)| it.with_alias(name, to.clone()));
            Ok(settings.model.iter().cloned().fold(registry, ProviderRegistry::with_default_model))
        }
    }
}

/// The environment variables that no command, connector or external agent may see.
pub(crate) fn secret_variables(settings: &Settings) -> Vec<String> {
    cfg_select! {
        feature = "providers" => { depute_providers::secret_variables(settings) }
        _ => { settings.providers.values().filter_map(|provider| provider.api_key_env.clone()).collect() }
    }
}

/// The built-in tools. First it clears away what those of a killed process have left.
pub(crate) fn built_in_tools(settings: &Settings, paths: &Paths) -> Vec<Tool> {
    #[cfg(feature = "shell")]
    depute_tools::clear_leftovers(settings, paths);
    cfg_select! {
        feature = "tools" => {
            let tools = Arc::new(depute_tools::BuiltinTools::new(settings, paths, secret_variables(settings)));
            tools.specs().into_iter().map(|spec| Tool::from_executor(spec, tools.clone())).collect()
        }
        _ => { Vec::new() }
    }
}

pub(crate) fn isolation(settings: &Settings, paths: &Paths) -> Option<Arc<dyn Isolation>> {
    cfg_select! {
        feature = "worktree" => {
            Some(Arc::new(depute_tools::Worktrees::new(settings, paths, secret_variables(settings))))
        }
        _ => { None }
    }
}

pub(crate) fn storage(settings: &Settings, paths: &Paths) -> Option<Storage> {
    cfg_select! {
        feature = "journal" => {
            let journal = Arc::new(depute_journal::SqliteJournal::new(paths, &settings.journal));
            settings.journal.enabled.then(|| Storage { journal: journal.clone(), owners: Some(journal) })
        }
        _ => { None }
    }
}

/// The MCP servers of the settings. Each starts when a run first needs it.
#[derive(Clone)]
pub(crate) struct Connectors(#[cfg(feature = "connectors")] Arc<depute_tools::Connectors>);

impl Connectors {
    pub(crate) fn new(settings: &Settings, paths: &Paths) -> Self {
        Self(
            #[cfg(feature = "connectors")]
            Arc::new(depute_tools::Connectors::new(settings, paths, secret_variables(settings))),
        )
    }

    pub(crate) async fn tools(&self, name: &str) -> Result<Vec<Tool>, String> {
        cfg_select! {
            feature = "connectors" => {
                let specs = self.0.specs(name).await.map_err(|error| error.to_string())?;
                Ok(specs.iter().map(|spec| Tool::from_executor(spec.clone(), self.0.clone())).collect())
            }
            _ => { Err("this host was built without the `connectors` feature".into()) }
        }
    }

    pub(crate) async fn shutdown(&self) {
        #[cfg(feature = "connectors")]
        self.0.shutdown().await;
    }
}
