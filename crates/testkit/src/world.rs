//! A fresh workspace with scripted agents, and hosts on it.

use std::{fs, sync::Arc};

use depute::{
    Host, HostBuilder, Job, Paths, RunReport, Settings,
    config::{ModelInfo, ModelSelector},
    llm::Endpoint,
    subagent::MemoryJournal,
};
use tempfile::TempDir;

use crate::{Models, Script};

/// What one test touches. The provider is `fake`, and the lead's model is `fake/lead`. Hosts built one after another
/// share the journal, as processes would.
#[derive(Debug)]
pub struct World {
    /// The settings of the next host.
    pub settings: Settings,
    /// The workspace and Depute's home, both in a temporary folder that goes when the world is dropped.
    pub paths: Paths,
    /// The scripted models, with the log of their requests.
    pub models: Models,
    /// The limits and prices of models, by name.
    pub facts: Vec<(&'static str, ModelInfo)>,
    /// The journal that all its hosts share.
    pub journal: Arc<MemoryJournal>,
    _root: TempDir,
}

impl World {
    /// A world with these settings, in TOML.
    pub fn new(settings: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let folder = |name| root.path().canonicalize().unwrap().join(name);
        let paths = Paths { workspace: folder("work"), home: folder("home"), user_home: None };
        fs::create_dir(&paths.workspace).unwrap();
        let mut settings: Settings = settings.parse().unwrap();
        settings.model.get_or_insert(ModelSelector::from("fake/lead"));
        Self { settings, paths, models: Models::default(), facts: Vec::new(), journal: Arc::default(), _root: root }
    }

    /// Scripts the built-in lead.
    pub fn lead(&self, script: Script) -> &Self {
        self.models.set("lead", script);
        self
    }

    /// Defines an agent, with more lines of header. Unless those name a model, it has its own: `fake/NAME`.
    pub fn agent(&self, name: &str, header: &str, script: Script) -> &Self {
        self.models.set(name, script);
        let model = if header.contains("model:") { String::new() } else { format!("model: fake/{name}\n") };
        let text = format!("---\nname: {name}\ndescription: Does one job.\n{model}{header}\n---\nYou are {name}.\n");
        self.put(&format!(".depute/agents/{}.md", name.replace('/', "-")), &text)
    }

    /// Writes a file of the workspace.
    pub fn put(&self, path: &str, text: &str) -> &Self {
        let path = self.paths.workspace.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }

    /// Reads a file of the workspace.
    pub fn content(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.paths.workspace.join(path)).ok()
    }

    /// The provider `fake`.
    pub fn endpoint(&self) -> Endpoint {
        let endpoint = self.models.endpoint("fake");
        self.facts.iter().fold(endpoint, |endpoint, &(model, info)| endpoint.with_model(model, info))
    }

    /// A builder with the settings, the provider and the journal.
    pub fn builder(&self) -> HostBuilder {
        Host::builder(self.settings.clone(), self.paths.clone()).provider(self.endpoint()).storage(self.journal.clone())
    }

    /// A host with nothing added.
    pub fn host(&self) -> Host {
        self.builder().build().unwrap()
    }

    /// Does a job on a fresh host.
    pub async fn run(&self, job: impl Into<Job>) -> RunReport {
        self.host().run(job).await.unwrap()
    }
}
