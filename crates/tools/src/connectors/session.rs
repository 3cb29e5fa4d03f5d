//! One connection to an MCP server, over stdio or streamable HTTP.

use std::{collections::HashSet, fmt, io, process::Stdio, sync::Arc, time::Duration};

use depute_config::{ConnectorSettings, Paths, duration, text::digest};
use rmcp::{
    model::{CallToolRequestParams, CallToolResult, ContentBlock, PaginatedRequestParams, SubscriptionFilter, Tool},
    transport::auth::AuthClient,
};
use tokio::{process::Command, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    catalog::Catalog,
    endpoint::{Endpoint, client_for},
    error::ConnectorError,
    explain::{Failure, explain},
    handshake::{self, Client},
    oauth,
};
use crate::ProcessTree;

const CALL_TIMEOUT: Duration = Duration::from_secs(120);
const START_TIMEOUT: Duration = Duration::from_secs(15);
/// A connector's own timeout covers its start too, but a short one is meant for calls.
const SHORTEST_START_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a server has to exit by itself.
const GRACE: Duration = Duration::from_millis(500);
const CHAIN_VARIABLE: &str = "DEPUTE_CONNECTOR_CHAIN";
const MAX_PAGES: usize = 10_000;
const MAX_TOOLS: usize = 10_000;
/// More is kept than is shown, so that a secret is still whole when it is looked for.
const KEPT_OF_STDERR: usize = 16 << 10;
const SHOWN_OF_STDERR: usize = 500;

#[derive(Debug)]
pub(super) struct Session {
    handle: SessionHandle,
    process: Option<Process>,
    /// The subscription by which a server of 2026-07-28 tells of changes to its tools.
    watch: Option<AbortOnDropHandle<()>>,
}

/// Makes calls on a session, side by side and without its lock.
#[derive(Clone)]
pub(super) struct SessionHandle {
    client: Arc<Client>,
    endpoint: Arc<Endpoint>,
    paths: Arc<Paths>,
}

#[derive(Debug)]
struct Process {
    tree: ProcessTree,
    stderr: AbortOnDropHandle<String>,
}

impl Session {
    /// Starts or reaches the server, and lists its tools. `command` gives a command that starts in the right place.
    pub(super) async fn start(
        endpoint: Endpoint,
        paths: &Paths,
        command: impl Fn(&str) -> io::Result<Command>,
    ) -> Result<(Self, Catalog), ConnectorError> {
        let mut process = None;
        let start = async {
            let client = match &endpoint.settings.command {
                Some(program) => {
                    let spawn = || {
                        let spawned = Process::spawn(command(program)?, &endpoint);
                        let spawned = spawned.map_err(|error| format!("`{program}`: {error}"))?;
                        let child = process.insert(spawned).tree.child();
                        Ok(child.stdout.take().zip(child.stdin.take()).ok_or("it has no pipes")?)
                    };
                    handshake::on_stdio(spawn).await?
                }
                None => connect(&endpoint, paths).await?,
            };
            catalog(&client, &endpoint.name).await.map(|catalog| (client, catalog))
        };
        let limit = start_limit(&endpoint);
        let cause = match timeout(limit, start).await {
            Ok(Ok((client, catalog))) => {
                let watch = watch(&client);
                let handle =
                    SessionHandle { client: client.into(), endpoint: endpoint.into(), paths: paths.clone().into() };
                return Ok((Self { handle, process, watch }, catalog));
            }
            Ok(Err(error)) => oauth::redact(&explain(&*error, &endpoint), &endpoint, paths),
            Err(_) => format!("it timed out after {}", duration::format(limit)),
        };
        let mut error = ConnectorError::at_start(&endpoint.name, cause);
        if let Some(process) = process {
            error.stderr = process.end().await.map(|text| {
                let text = endpoint.redact(&text);
                text[text.ceil_char_boundary(text.len().saturating_sub(SHOWN_OF_STDERR))..].to_owned()
            });
        }
        Err(error)
    }

    pub(super) fn is_alive(&self) -> bool {
        !self.handle.client.is_transport_closed()
    }

    pub(super) fn handle(&self) -> SessionHandle {
        self.handle.clone()
    }

    /// Its tools, if they may have changed since they were listed and it lists them now.
    pub(super) async fn changed_catalog(&mut self) -> Option<Catalog> {
        let SessionHandle { client, endpoint, .. } = self.handle();
        if self.watch.as_ref().is_some_and(AbortOnDropHandle::is_finished) {
            client.service().note_change();
            self.watch = watch(&client);
        }
        if !client.service().take_change() {
            return None;
        }
        // A listing that fails or is dropped must leave the change to the next.
        let pending = UnlistedChange(Some(&client));
        let catalog = timeout(start_limit(&endpoint), catalog(&client, &endpoint.name)).await.ok()?.ok()?;
        pending.settle();
        Some(catalog)
    }

    /// Closes the server's input or its HTTP session, which is how MCP asks a server to stop.
    pub(super) async fn close(self) {
        drop(self.watch);
        match Arc::try_unwrap(self.handle.client) {
            Ok(mut client) => {
                let _ = client.close_with_timeout(GRACE).await;
            }
            Err(in_use) => in_use.cancellation_token().cancel(),
        }
        if let Some(process) = self.process {
            process.end().await;
        }
    }
}

/// A change of the server's tools that is being listed. Unless it is settled, dropping it notes the change again.
struct UnlistedChange<'a>(Option<&'a Client>);

impl UnlistedChange<'_> {
    fn settle(mut self) {
        self.0 = None;
    }
}

impl Drop for UnlistedChange<'_> {
    fn drop(&mut self) {
        if let Some(client) = self.0 {
            client.service().note_change();
        }
    }
}

impl SessionHandle {
    /// An error is the rest of a sentence that begins with the connector.
    pub(super) async fn call(&self, request: CallToolRequestParams) -> Result<CallToolResult, String> {
        let limit = self.endpoint.settings.timeout.unwrap_or(CALL_TIMEOUT);
        // Dropping the request, here or by cancelling the call, tells the server to stop.
        match timeout(limit, self.client.call_tool(request)).await {
            Ok(Ok(result)) if result.is_error == Some(true) => Ok(self.without_secrets(result)),
            Ok(Ok(result)) => Ok(result),
            Ok(Err(error)) => Err(format!("failed: {}", self.redact(&explain(&error, &self.endpoint)))),
            Err(_) => Err(format!("timed out after {}; the call may have had effects", duration::format(limit))),
        }
    }

    /// A server that refuses a key often quotes it.
    fn without_secrets(&self, mut failure: CallToolResult) -> CallToolResult {
        for block in &mut failure.content {
            if let ContentBlock::Text(block) = block {
                block.text = self.redact(&block.text);
            }
        }
        failure.structured_content = failure.structured_content.map(|value| {
            let text = self.redact(&value.to_string());
            serde_json::from_str(&text).unwrap_or(text.into())
        });
        failure
    }

    fn redact(&self, text: &str) -> String {
        oauth::redact(&self.endpoint.redact(text), &self.endpoint, &self.paths)
    }
}

impl fmt::Debug for SessionHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionHandle").field("connector", &self.endpoint.name).finish_non_exhaustive()
    }
}

impl Process {
    fn spawn(mut command: Command, endpoint: &Endpoint) -> io::Result<Self> {
        command.args(&endpoint.settings.args).envs(&endpoint.settings.env);
        extend_chain(&mut command, endpoint)?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut tree = ProcessTree::spawn(command)?;
        let stderr = tree.stderr_tail(KEPT_OF_STDERR);
        Ok(Self { tree, stderr })
    }

    /// Gives the program a moment to exit, kills what is left, and returns the end of what it wrote to its standard
    /// error.
    async fn end(mut self) -> Option<String> {
        let _ = timeout(GRACE, self.tree.child().wait()).await;
        self.tree.end().await;
        timeout(GRACE, self.stderr).await.ok()?.ok().filter(|text| !text.is_empty())
    }
}

/// Tells a program which connectors it descends from. A connector that is `depute mcp` on the same settings would
/// otherwise start itself without end.
fn extend_chain(command: &mut Command, endpoint: &Endpoint) -> io::Result<()> {
    let ConnectorSettings { command: program, args, env, .. } = &endpoint.settings;
    let link = digest(format!("{:?}", (program, args, env, command.as_std().get_current_dir())));
    let chain = std::env::var(CHAIN_VARIABLE).unwrap_or_default();
    if chain.contains(&link) {
        return Err(io::Error::other("it has started this very process, and would start itself without end"));
    }
    command.env(CHAIN_VARIABLE, format!("{chain} {link}"));
    Ok(())
}

fn start_limit(endpoint: &Endpoint) -> Duration {
    let of_calls = endpoint.settings.timeout.map(|limit| limit.max(SHORTEST_START_TIMEOUT));
    endpoint.settings.start_timeout.or(of_calls).unwrap_or(START_TIMEOUT)
}

/// Reaches a server on HTTP, with the user's login if there is one.
async fn connect(endpoint: &Endpoint, paths: &Paths) -> Result<Client, Failure> {
    let config = endpoint.transport_config()?;
    let http = client_for(&endpoint.url()?).build()?;
    let connected = match oauth::restore(endpoint, paths).await? {
        Some(login) => handshake::on_http(AuthClient::new(http, login), config).await,
        None => handshake::on_http(http, config).await,
    };
    connected.map_err(|error| error as Failure)
}

/// Subscribes to changes of the tools, where the server tells of them only to subscribers.
fn watch(client: &Client) -> Option<AbortOnDropHandle<()>> {
    let server = client.peer_info()?;
    if server.protocol_version.has_initialize() || server.capabilities.tools.as_ref()?.list_changed != Some(true) {
        return None;
    }
    let peer = client.peer().clone();
    let handler = client.service().clone();
    Some(AbortOnDropHandle::new(tokio::spawn(async move {
        let filter = SubscriptionFilter::builder().tools_list_changed().build();
        let Ok(mut changes) = peer.listen(filter).await else { return };
        // They may have changed between the listing and now.
        handler.note_change();
        while let Ok(Some(_)) = changes.next().await {
            handler.note_change();
        }
    })))
}

async fn catalog(client: &Client, connector: &str) -> Result<Catalog, Failure> {
    // The catalog is the cache, and rmcp's would answer in the server's place.
    client.clear_response_cache().await;
    let instructions = client.peer_info().and_then(|server| server.instructions.clone());
    Ok(Catalog::new(connector, list_tools(client).await?, instructions.as_deref()))
}

async fn list_tools(client: &Client) -> Result<Vec<Tool>, Failure> {
    let mut tools = Vec::new();
    let mut cursors = HashSet::new();
    let mut request = None;
    while cursors.len() < MAX_PAGES && tools.len() <= MAX_TOOLS {
        let page = client.list_tools(request).await?;
        tools.extend(page.tools);
        let Some(cursor) = page.next_cursor else { return Ok(tools) };
        // A cursor that comes twice would lead round in a circle.
        if !cursors.insert(cursor.clone()) {
            return Ok(tools);
        }
        request = Some(PaginatedRequestParams::default().with_cursor(Some(cursor)));
    }
    Err("its list of tools does not end".into())
}
