//! The executor of the built-in tools.

use std::sync::Arc;

use depute_config::{Paths, Settings};
use depute_llm::{ToolCall, ToolContext, ToolExecutor, ToolOutput, ToolSpec, async_trait};

#[cfg(feature = "shell")]
use crate::shell::{self, Shell};
use crate::{
    blocking::blocking,
    files::{
        read, search,
        write::{self, Change},
    },
    protected::Protection,
};

/// Runs `read_file`, `glob`, `grep`, `write_file`, `edit_file` and, with the `shell` feature, `shell`.
///
/// One value serves any number of agents, and holds nothing open between calls.
#[derive(Debug)]
pub struct BuiltinTools {
    protection: Arc<Protection>,
    #[cfg(feature = "shell")]
    shell: Shell,
}

impl BuiltinTools {
    /// Prepares the tools, without I/O. No command sees the `secret_variables`, whatever the settings say.
    #[cfg_attr(not(feature = "shell"), expect(unused_variables))]
    pub fn new(settings: &Settings, paths: &Paths, secret_variables: Vec<String>) -> Self {
        Self {
            protection: Arc::new(Protection::new(settings, paths)),
            #[cfg(feature = "shell")]
            shell: Shell::new(settings, paths, secret_variables),
        }
    }

    /// The tools, each with a policy that allows every call.
    pub fn specs(&self) -> Vec<ToolSpec> {
        let specs = [read::spec()].into_iter().chain(search::specs()).chain(write::specs());
        #[cfg(feature = "shell")]
        let specs = specs.chain([self.shell.spec()]);
        specs.collect()
    }

    async fn run(&self, call: &ToolCall, context: &ToolContext) -> Result<ToolOutput, String> {
        match call.name.as_str() {
            read::NAME => read::run(&self.protection.home, call.parse()?, context).await.map(ToolOutput::ok),
            name @ (search::GLOB | search::GREP) => {
                let search = if name == search::GLOB { search::glob } else { search::grep };
                let (protection, folder, call) = (self.protection.clone(), context.folder().clone(), call.parse()?);
                blocking(move |cancel| search(&protection.home, &folder, &call, cancel)).await.map(ToolOutput::ok)
            }
            write::WRITE | write::EDIT => {
                let (protection, change) = (self.protection.clone(), Change::new(call, context)?);
                Ok(blocking(move |_| change.make(&protection)).await)
            }
            // Boxed, or its large future would be part of every read's.
            #[cfg(feature = "shell")]
            shell::NAME => Box::pin(self.shell.execute(call.parse()?, context)).await,
            name => Err(format!("There is no built-in tool `{name}`.")),
        }
    }
}

#[async_trait]
impl ToolExecutor for BuiltinTools {
    async fn execute(&self, call: &ToolCall, context: &ToolContext) -> ToolOutput {
        self.run(call, context).await.unwrap_or_else(ToolOutput::error)
    }

    #[cfg(feature = "shell")]
    fn commands(&self, call: &ToolCall) -> Vec<depute_llm::SimpleCommand> {
        shell::commands(call)
    }

    async fn preview(&self, call: &ToolCall, context: &ToolContext) -> Option<String> {
        if ![write::WRITE, write::EDIT].contains(&call.name.as_str()) {
            return None;
        }
        let (protection, change) = (self.protection.clone(), Change::new(call, context).ok()?);
        blocking(move |_| change.diff(&protection)).await
    }
}
