//! The executor of the built-in tools.

use std::sync::Arc;

use depute_config::{Access, Paths, Settings, patterns::FileUse};
use depute_llm::{ToolCall, ToolContext, ToolExecutor, ToolOutput, ToolPolicy, ToolSpec, async_trait};
use serde::Deserialize;

#[cfg(feature = "shell")]
use crate::shell::{self, Shell};
#[cfg(feature = "web")]
use crate::web;
use crate::{
    access::FileAccess,
    blocking::blocking,
    files::{
        EDIT, READ, WRITE, permit, read, search,
        write::{self, WriteCall},
    },
    folders::Folders,
    setup::Setup,
};

/// Runs `read_file`, `glob`, `grep`, `write_file`, `edit_file` and, with their features, `shell` and `web_fetch`.
///
/// One value serves any number of agents. Each call is held to the path rules of [`ToolContext::policy`].
#[derive(Debug)]
pub struct BuiltinTools {
    setup: Arc<Setup>,
    folders: Folders,
    #[cfg(feature = "shell")]
    shell: Shell,
}

impl BuiltinTools {
    /// Prepares the tools, without I/O. No command sees the `secret_variables`, whatever the settings say.
    pub fn new(settings: &Settings, paths: &Paths, secret_variables: Vec<String>) -> Self {
        let setup = Arc::new(Setup::new(settings, paths, secret_variables));
        Self {
            #[cfg(feature = "shell")]
            shell: Shell::new(setup.clone()),
            folders: Folders::default(),
            setup,
        }
    }

    /// The tools, each with a policy that allows every call.
    pub fn specs(&self) -> Vec<ToolSpec> {
        let specs = [read::spec()].into_iter().chain(search::specs()).chain(write::specs());
        #[cfg(feature = "shell")]
        let specs = specs.chain([self.shell.spec()]);
        #[cfg(feature = "web")]
        let specs = specs.chain([web::spec()]);
        specs.collect()
    }

    pub(crate) fn setup(&self) -> &Arc<Setup> {
        &self.setup
    }

    async fn run(&self, call: &ToolCall, context: &ToolContext) -> Result<ToolOutput, String> {
        let access = || self.access(call, context);
        match call.name.as_str() {
            READ => read::run(access()?, call.parse()?, context).await,
            name @ (search::GLOB | search::GREP) => {
                let search = if name == search::GLOB { search::glob } else { search::grep };
                let access = access()?;
                let arguments = call.parse()?;
                blocking(move |cancel| search(&access, &arguments, cancel)).await.map(ToolOutput::ok)
            }
            WRITE | EDIT => {
                let write = WriteCall::new(access()?, call, context)?;
                Ok(blocking(move |_| write.run()).await)
            }
            // Boxed, or its large future would be part of every read's.
            #[cfg(feature = "shell")]
            shell::NAME => Box::pin(self.shell.execute(call.parse()?, access()?, context)).await,
            #[cfg(feature = "web")]
            web::NAME => Box::pin(web::run(call.parse()?, context)).await,
            name => Err(format!("There is no built-in tool `{name}`.")),
        }
    }

    /// The access of a call that has whatever approval its [`verdict`](Self::verdict) asked for.
    fn access(&self, call: &ToolCall, context: &ToolContext) -> Result<FileAccess, String> {
        let folder =
            self.folders.of(&self.setup, context).map_err(|error| format!("Cannot open your folder: {error}"))?;
        let mut access = FileAccess::new(self.setup.clone(), folder, context, &call.name);
        access.min_verdict = match call.name.as_str() {
            READ | WRITE | EDIT => Access::Ask,
            // An approval is for the call, so it opens no file that would need one of its own.
            search::GLOB | search::GREP => access.policy.best().max(Access::Ask),
            _ => Access::Allow,
        };
        Ok(access)
    }

    /// The verdict on a call that uses one file.
    fn verdict_on_file(&self, call: &ToolCall, context: &ToolContext, file_use: FileUse) -> Option<Access> {
        #[derive(Deserialize)]
        struct Arguments {
            path: String,
        }
        let Arguments { path } = call.parse().ok()?;
        Some(permit::verdict(&mut self.access(call, context).ok()?, file_use, &path))
    }
}

#[async_trait]
impl ToolExecutor for BuiltinTools {
    async fn execute(&self, call: &ToolCall, context: &ToolContext) -> ToolOutput {
        self.run(call, context).await.unwrap_or_else(ToolOutput::error)
    }

    #[cfg(feature = "shell")]
    fn commands(&self, call: &ToolCall) -> Vec<depute_llm::SimpleCommand> {
        self.shell.commands(call)
    }

    fn verdict(&self, call: &ToolCall, context: &ToolContext, policy: &ToolPolicy) -> Access {
        let on_file = match call.name.as_str() {
            #[cfg(feature = "web")]
            web::NAME => return web::verdict(call, policy),
            _ if !policy.has_path_rules() => None,
            READ => self.verdict_on_file(call, context, FileUse::Read),
            WRITE | EDIT => self.verdict_on_file(call, context, FileUse::Write),
            search::GLOB | search::GREP => Some(policy.best()),
            _ => None,
        };
        on_file.unwrap_or_else(|| policy.verdict(|| self.commands(call)))
    }

    async fn preview(&self, call: &ToolCall, context: &ToolContext) -> Option<String> {
        if ![WRITE, EDIT].contains(&call.name.as_str()) {
            return None;
        }
        let write = WriteCall::new(self.access(call, context).ok()?, call, context).ok()?;
        blocking(move |_| write.diff()).await
    }
}
