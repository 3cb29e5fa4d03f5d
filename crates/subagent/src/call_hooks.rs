//! Puts an agent's calls and their results to its run's [`Hook`]s.

use std::sync::Arc;

use async_trait::async_trait;
use depute_config::Access;
use depute_llm::{ToolCall, ToolContext, ToolExecutor, ToolOutput, ToolResult};
use depute_turn_runner::hooks::CallScreen;
use serde_json::Value;

use crate::hook::{Caller, Calling, Hook};

/// The hooks, as one agent's calls meet them.
pub(crate) struct CallHooks<'a> {
    hooks: &'a [Arc<dyn Hook>],
    caller: &'a Caller,
}

impl<'a> CallHooks<'a> {
    /// `None` if there are none.
    pub(crate) fn new(hooks: &'a [Arc<dyn Hook>], caller: &'a Caller) -> Option<Self> {
        (!hooks.is_empty()).then_some(Self { hooks, caller })
    }

    /// Makes a call of the run's own, such as a check. A model can choose its command, so the hooks must bind it too.
    /// Nobody can be asked by now, so a rewritten call must be one that its rules allow outright.
    pub(crate) async fn execute(
        &self,
        tools: &dyn ToolExecutor,
        mut call: ToolCall,
        context: &ToolContext,
    ) -> ToolOutput {
        match self.before(&call).await {
            Err(why) => return ToolOutput::error(why),
            Ok(None) => {}
            Ok(Some(arguments)) => {
                call.arguments = arguments;
                if tools.verdict(&call, context, &context.policy(&call.name)) != Access::Allow {
                    return ToolOutput::error("Refused: as a hook has changed it, this call is not permitted.");
                }
            }
        }
        let mut output = tools.execute(&call, context).await;
        let mut result = ToolResult { is_error: output.is_error, ..ToolResult::ok(&call, output.content.as_str()) };
        self.after(&call, &mut result).await;
        output.content = result.content.to_string();
        // No hook can make a failed check pass.
        output.is_error |= result.is_error;
        output
    }
}

#[async_trait]
impl CallScreen for CallHooks<'_> {
    async fn before(&self, call: &ToolCall) -> Result<Option<String>, String> {
        let written: Value = call.parse()?;
        let mut calling =
            Calling { id: call.id.as_str().into(), tool: call.name.as_str().into(), arguments: written.clone() };
        for hook in self.hooks {
            let verdict = hook.before_call(self.caller, &mut calling).await;
            verdict.map_err(|veto| format!("Refused by a hook: {}", veto.reason()))?;
        }
        Ok((calling.arguments != written).then(|| calling.arguments.to_string()))
    }

    async fn after(&self, call: &ToolCall, result: &mut ToolResult) {
        for hook in self.hooks {
            if let Err(veto) = hook.after_call(self.caller, call, result).await {
                *result =
                    ToolResult::error(call, format!("The call ran, and a hook refused its result: {}", veto.reason()));
                break;
            }
        }
        // The history pairs a result with its call by these.
        result.call_id.clone_from(&call.id);
        result.name.clone_from(&call.name);
    }
}
