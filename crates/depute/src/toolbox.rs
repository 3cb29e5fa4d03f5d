//! Sends each call to the executor whose tool it is.

use std::{collections::HashMap, sync::Arc};

use depute_config::Access;
use depute_llm::{SimpleCommand, ToolCall, ToolContext, ToolExecutor, ToolOutput, ToolPolicy, ToolSpec, async_trait};

use crate::Tool;

#[derive(Clone, Default)]
pub(crate) struct Toolbox {
    pub(crate) specs: Vec<ToolSpec>,
    executors: HashMap<String, Arc<dyn ToolExecutor>>,
}

impl Toolbox {
    /// Adds a tool, unless its name is taken.
    pub(crate) fn add(&mut self, Tool { spec, executor }: Tool) -> bool {
        let is_new = !self.executors.contains_key(spec.name());
        if is_new {
            self.executors.insert(spec.name().to_owned(), executor);
            self.specs.push(spec);
        }
        is_new
    }
}

#[async_trait]
impl ToolExecutor for Toolbox {
    async fn execute(&self, call: &ToolCall, context: &ToolContext) -> ToolOutput {
        match self.executors.get(&call.name) {
            Some(executor) => executor.execute(call, context).await,
            None => ToolOutput::error(format!("There is no tool `{}`.", call.name)),
        }
    }

    fn commands(&self, call: &ToolCall) -> Vec<SimpleCommand> {
        self.executors.get(&call.name).map_or_else(|| vec![SimpleCommand::unknown()], |it| it.commands(call))
    }

    fn verdict(&self, call: &ToolCall, context: &ToolContext, policy: &ToolPolicy) -> Access {
        match self.executors.get(&call.name) {
            Some(executor) => executor.verdict(call, context, policy),
            None => policy.verdict(|| self.commands(call)),
        }
    }

    async fn preview(&self, call: &ToolCall, context: &ToolContext) -> Option<String> {
        self.executors.get(&call.name)?.preview(call, context).await
    }
}
