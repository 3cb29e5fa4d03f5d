//! The heavy adapters. This is the one place that knows which features are on.

#![allow(unused, reason = "what is used depends on the features")]

use std::{path::PathBuf, sync::Arc};

use depute_config::{Paths, Settings};
use depute_definitions::Skill;
use depute_llm::{ProviderRegistry, ToolPolicy};
use depute_subagent::{Isolation, Storage};

use crate::{Error, Tool};

pub(crate) fn providers(
    settings: &Settings,
    paths: &Paths,
    variables: &dyn Fn(&str) -> Option<String>,
) -> Result<ProviderRegistry, Error> {
    cfg_select! {
        feature = "providers" => {
            Ok(depute_providers::registry(settings, &paths.workspace, variables)?)
        }
        _ => {
            let mut registry = ProviderRegistry::default();
            for (alias, model) in &settings.aliases {
                registry = registry.with_alias(alias, model.clone());
            }
            if let Some(model) = &settings.model {
                registry = registry.with_default_model(model.clone());
            }
            Ok(registry)
        }
    }
}

/// The environment variables that no command, connector or external agent may see.
pub(crate) fn secret_variables(settings: &Settings) -> Vec<String> {
    let mut names = provider_variables(settings);
    #[cfg(feature = "connectors")]
    names.extend(depute_tools::Connectors::secret_variables(settings));
    names
}

fn provider_variables(settings: &Settings) -> Vec<String> {
    cfg_select! {
        feature = "providers" => { depute_providers::secret_variables(settings) }
        _ => { settings.providers.values().filter_map(|provider| provider.api_key_env.clone()).collect() }
    }
}

/// The built-in tools, and what agents are told of the files that those tools judge.
#[derive(Clone)]
pub(crate) struct BuiltIn {
    #[cfg(feature = "tools")]
    tools: Arc<depute_tools::BuiltinTools>,
    #[cfg(feature = "tools")]
    instructions: Arc<depute_tools::Instructions>,
    #[cfg(feature = "tools")]
    skills: Option<Arc<depute_tools::Skills>>,
}

#[cfg(feature = "tools")]
impl BuiltIn {
    /// Makes the tools, after clearing away what those of a killed process have left.
    pub(crate) fn new(settings: &Settings, paths: &Paths) -> Self {
        #[cfg(feature = "shell")]
        depute_tools::clear_leftovers(settings, paths);
        let tools = Arc::new(depute_tools::BuiltinTools::new(settings, paths, secret_variables(settings)));
        Self { instructions: depute_tools::Instructions::new(&tools).into(), tools, skills: None }
    }

    /// Every built-in tool but `skill`, which [`skill_tool`](Self::skill_tool) gives.
    pub(crate) fn tools(&self) -> Vec<Tool> {
        self.tools.specs().into_iter().map(|spec| Tool::from_executor(spec, self.tools.clone())).collect()
    }

    pub(crate) fn set_skills(&mut self, skills: Vec<Skill>) {
        self.skills = (!skills.is_empty()).then(|| depute_tools::Skills::new(&self.tools, skills).into());
    }

    pub(crate) fn skill_tool(&self) -> Option<Tool> {
        Some(Tool::from_executor(depute_tools::Skills::spec(), self.skills.clone()?))
    }

    pub(crate) fn skill_list(&self, denials: &ToolPolicy, preloaded: &[String], max_bytes: usize) -> Option<String> {
        self.skills.as_ref()?.list(denials, preloaded, max_bytes)
    }

    pub(crate) fn preloaded_skill(&self, name: &str, denials: &ToolPolicy) -> Option<String> {
        self.skills.as_ref()?.preload(name, denials)
    }

    /// A copy for a new run, which reads the project's instructions again.
    pub(crate) fn afresh(&self) -> Self {
        Self { instructions: self.instructions.afresh().into(), ..self.clone() }
    }

    pub(crate) fn instructions(
        &self,
        denials: &ToolPolicy,
        reading: Option<&ToolPolicy>,
        max_bytes: usize,
    ) -> Option<String> {
        self.instructions.section(denials, reading, max_bytes)
    }

    pub(crate) fn git_state(paths: &Paths, hidden: &[PathBuf]) -> Option<String> {
        Some(depute_tools::git_state(paths, hidden).unwrap_or_else(|| "no repository".into()))
    }
}

/// Without the file tools there is no judge of files, so none is read.
#[cfg(not(feature = "tools"))]
impl BuiltIn {
    pub(crate) fn new(_: &Settings, _: &Paths) -> Self {
        Self {}
    }

    pub(crate) fn tools(&self) -> Vec<Tool> {
        Vec::new()
    }

    pub(crate) fn set_skills(&mut self, _: Vec<Skill>) {}

    pub(crate) fn skill_tool(&self) -> Option<Tool> {
        None
    }

    pub(crate) fn skill_list(&self, _: &ToolPolicy, _: &[String], _: usize) -> Option<String> {
        None
    }

    pub(crate) fn preloaded_skill(&self, _: &str, _: &ToolPolicy) -> Option<String> {
        None
    }

    pub(crate) fn afresh(&self) -> Self {
        Self {}
    }

    pub(crate) fn instructions(&self, _: &ToolPolicy, _: Option<&ToolPolicy>, _: usize) -> Option<String> {
        None
    }

    pub(crate) fn git_state(_: &Paths, _: &[PathBuf]) -> Option<String> {
        None
    }
}

pub(crate) fn matching_files(settings: &Settings, paths: &Paths, glob: &str) -> std::io::Result<Vec<String>> {
    cfg_select! {
        feature = "tools" => { depute_tools::matching_files(settings, paths, glob) }
        _ => { Err(std::io::Error::other("a glob needs a host that was built with the `tools` feature")) }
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
                let specs = self.0.specs(name).await.map_err(|error| error.cause())?;
                Ok(specs.iter().map(|spec| Tool::from_executor(spec.clone(), self.0.clone())).collect())
            }
            _ => { Err("this host was built without the `connectors` feature".into()) }
        }
    }

    pub(crate) fn instructions(&self, name: &str) -> Option<Arc<str>> {
        cfg_select! {
            feature = "connectors" => { self.0.instructions(name) }
            _ => { None }
        }
    }

    pub(crate) async fn shutdown(&self) {
        #[cfg(feature = "connectors")]
        self.0.shutdown().await;
    }
}
