//! Presents a run's delegation tools as MCP tools.

use std::sync::Arc;

use depute::{
    Run,
    llm::ToolSpec,
    turn::{DELEGATE_TOOL_NAME, FIND_TOOL_NAME, SUBAGENT_TOOL_NAME},
};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
    },
    service::RequestContext,
};

use crate::call::Call;

/// Any of these can be called, listed or not, so that it is the gate that says no.
const TOOLS: [&str; 3] = [DELEGATE_TOOL_NAME, SUBAGENT_TOOL_NAME, FIND_TOOL_NAME];
const LONG_CALLS: &str = "If the status is `queued` or `running`, the agent is still at work: call `subagent` with \
                          the action `wait` and its `id`, as often as it takes.";

pub(crate) struct Server {
    run: Run,
}

impl Server {
    pub(crate) fn new(run: Run) -> Self {
        Self { run }
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("depute", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = self.run.tool_specs().iter().map(tool).collect::<Result<_, _>>();
        tools.map(ListToolsResult::with_all_items).map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let unknown = || ErrorData::invalid_params(format!("there is no tool `{:.64}`", request.name), None);
        let name = TOOLS.into_iter().find(|name| public(name) == request.name).ok_or_else(unknown)?;
        let result = Call { run: &self.run, context }.serve(name, request.arguments.unwrap_or_default()).await;
        let content = vec![ContentBlock::text(&*result.content)];
        Ok(if result.is_error { CallToolResult::error(content) } else { CallToolResult::success(content) }.into())
    }
}

fn public(name: &str) -> &str {
    name.trim_start_matches('_')
}

fn tool(spec: &ToolSpec) -> Result<Tool, serde_json::Error> {
    let description = spec.description().replace(FIND_TOOL_NAME, public(FIND_TOOL_NAME));
    // Before the list of agents, since a client may cut a long description short.
    let description = description.replacen(" Agents:", &format!(" {LONG_CALLS} Agents:"), 1);
    let schema = Arc::new(serde_json::from_str(spec.parameters().get())?);
    let tool = Tool::new(public(spec.name()).to_owned(), description, schema);
    Ok(tool.with_annotations(ToolAnnotations::new().read_only(spec.is_read_only())))
}
