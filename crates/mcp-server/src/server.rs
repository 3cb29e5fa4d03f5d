//! Presents a run's delegation tools as MCP tools.

use std::sync::Arc;

use depute::{
    llm::ToolSpec,
    turn::{
        DELEGATE_TOOL_NAME,
        delegation::{FIND_TOOL_NAME, SUBAGENT_TOOL_NAME},
    },
};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
    },
    service::RequestContext,
};

use crate::{
    call::{self, public_name},
    connection::Connection,
};

/// Any of these can be called, listed or not, so that it is the gate that says no.
const TOOLS: [&str; 3] = [DELEGATE_TOOL_NAME, SUBAGENT_TOOL_NAME, FIND_TOOL_NAME];
const LONG_CALLS: &str = "If the status is `queued` or `running`, the agent is still at work: call `subagent` with \
                          the action `wait` and its `id`, as often as it takes.";
/// A client may show its model only this until the model looks the tools up. It may also cut it, so keep it short.
const INSTRUCTIONS: &str = "Depute hands tasks to other agents, which work in this folder on models and with context \
    windows of their own. Use `delegate_to` for work that can be described on its own, such as searching or reviewing \
    code, or for several such tasks at once. Its description lists the agents. An agent sees nothing of your \
    conversation, so put all that it needs in `task` and `context`. Only the status `completed` means that the task was \
    finished. If a result is `truncated`, get the rest from `subagent`, with the action `read` (or `diff` again), the \
    agent's `id`, and `next_offset` as the `offset`.";
const IF_READING: &str = "The agents can only read: they change no file and run no command.";
const IF_ACTING: &str = "To have tasks done side by side, start each with `background`, and then `wait` for each. Give \
    `check` a command that the user has allowed, such as a test, and the agent goes on until that passes. Changes in a \
    worktree reach the folder only through the action `apply`.";

pub(crate) struct Server {
    connection: Arc<Connection>,
}

impl Server {
    pub(crate) fn new(connection: Arc<Connection>) -> Self {
        Self { connection }
    }

    fn instructions(&self) -> String {
        if self.connection.specs().is_empty() {
            return "Depute offers no tool here: it has no agent, or `agents.delegation_mode` is not `proactive`."
                .into();
        }
        let rights = if self.connection.only_reads() { IF_READING } else { IF_ACTING };
        format!("{INSTRUCTIONS} {LONG_CALLS} {rights}")
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("depute", env!("CARGO_PKG_VERSION")))
            .with_instructions(self.instructions())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = self.connection.specs().iter().map(|spec| tool(spec, self.connection.only_reads()));
        let tools: Result<_, _> = tools.collect();
        tools.map(ListToolsResult::with_all_items).map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let unknown = || ErrorData::invalid_params(format!("there is no tool `{:.64}`", request.name), None);
        let name = TOOLS.into_iter().find(|name| public_name(name) == request.name).ok_or_else(unknown)?;
        let result = call::serve(&self.connection, context, name, request.arguments.unwrap_or_default()).await;
        let content = vec![ContentBlock::text(&*result.content)];
        Ok(if result.is_error { CallToolResult::error(content) } else { CallToolResult::success(content) }.into())
    }
}

/// A lead's tool as an MCP tool. It is marked as read-only wherever that is true.
///
/// Clients run only read-only tools side by side, and Codex runs any other only with an approval.
fn tool(spec: &ToolSpec, only_reads: bool) -> Result<Tool, serde_json::Error> {
    let description = spec.description().replace(FIND_TOOL_NAME, public_name(FIND_TOOL_NAME));
    // Before the list of agents, since a client may cut a long description short.
    let description = description.replacen(" Agents:", &format!(" {LONG_CALLS} Agents:"), 1);
    let schema = Arc::new(serde_json::from_str(spec.parameters().get())?);
    let tool = Tool::new(public_name(spec.name()).to_owned(), description, schema);
    Ok(tool.with_annotations(ToolAnnotations::new().read_only(only_reads || spec.is_read_only())))
}
