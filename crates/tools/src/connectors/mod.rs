//! MCP servers as tools.

mod catalog;
mod endpoint;
mod error;
mod explain;
mod handshake;
mod oauth;
mod result;
mod schema;
mod session;

use std::{collections::BTreeMap, io, path::PathBuf, sync::Arc, time::Duration};

use depute_config::{ConnectorSettings, Paths, Settings};
use depute_llm::{ToolCall, ToolContext, ToolExecutor, ToolOutput, ToolSpec, async_trait};
use futures_util::{FutureExt, future::join_all};
use parking_lot::RwLock;
use rmcp::model::{CallToolRequestParams, JsonObject};
use tokio::{process::Command, sync::Mutex, time::Instant};
use tokio_util::sync::CancellationToken;

use self::{
    catalog::Catalog,
    endpoint::Endpoint,
    session::{Session, SessionHandle},
};
pub use self::{error::ConnectorError, oauth::ConnectorLogin};
use crate::{Environment, folder::Folder, folders::Folders, setup::Setup};

/// How long a failed start is remembered, so that the agents queued behind it do not each wait for another.
const RETRY_AFTER: Duration = Duration::from_secs(30);

/// The `[connectors]` of the settings. Each server starts on first need and is shared by all agents, except that an
/// agent in a worktree gets a stdio server of its own, which sees the worktree in the workspace's place.
///
/// A server that has died is started again for the next call; no call is ever repeated. Servers end with
/// [`shutdown`](Self::shutdown), when this is dropped, and when this process is killed.
#[derive(Debug)]
pub struct Connectors {
    servers: BTreeMap<String, Server>,
    environment: Environment,
    setup: Arc<Setup>,
    closing: CancellationToken,
}

#[derive(Debug)]
struct Server {
    name: String,
    settings: ConnectorSettings,
    state: Mutex<State>,
    /// The latest listing. A run keeps the specs that it began with, so the scopes resolved against those stay true.
    catalog: RwLock<Option<Catalog>>,
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Idle,
    Running(Box<Session>),
    Failed(ConnectorError, Instant),
}

/// The servers of an agent in a worktree, by name. They end when the agent stops.
#[derive(Default)]
struct OwnServers(Mutex<BTreeMap<String, State>>);

impl Connectors {
    /// Prepares the connectors, without I/O. No server inherits the `secret_variables`.
    pub fn new(settings: &Settings, paths: &Paths, secret_variables: Vec<String>) -> Self {
        let server = |(name, settings): (&String, &ConnectorSettings)| {
            let settings = settings.clone();
            (name.clone(), Server { name: name.clone(), settings, state: Mutex::default(), catalog: RwLock::default() })
        };
        Self {
            servers: settings.connectors.iter().map(server).collect(),
            environment: Environment::new(secret_variables.clone()),
            setup: Arc::new(Setup::new(settings, paths, secret_variables)),
            closing: CancellationToken::new(),
        }
    }

    /// The variables that the connectors read, which no command should see. `HOME` and its kin are not among them.
    pub fn secret_variables(settings: &Settings) -> Vec<String> {
        settings.connectors.values().flat_map(endpoint::secret_variables).collect()
    }

    /// The tools of one connector, which the first call starts. They are listed again once the server has said that
    /// they have changed. Dropping the future abandons the start.
    pub async fn specs(&self, name: &str) -> Result<Arc<[ToolSpec]>, ConnectorError> {
        let server = self.servers.get(name).ok_or_else(|| ConnectorError::unknown(name))?;
        if let State::Running(session) = &mut *server.state.lock().await
            && let Some(Some(catalog)) = self.closing.run_until_cancelled(session.changed_catalog()).await
        {
            *server.catalog.write() = Some(catalog);
        }
        // A start sets the catalog, so this goes round twice at most.
        loop {
            if let Some(catalog) = &*server.catalog.read() {
                return Ok(catalog.specs.clone());
            }
            self.shared_session(server).await?;
        }
    }

    /// What a server says about using its tools, once [`specs`](Self::specs) has started it. It is not bounded.
    pub fn instructions(&self, name: &str) -> Option<Arc<str>> {
        self.servers.get(name)?.catalog.read().as_ref()?.instructions.clone()
    }

    /// Lets each server exit by itself, briefly, and then kills what is left. None starts afterwards.
    pub async fn shutdown(&self) {
        self.closing.cancel();
        join_all(self.servers.values().map(async |server| {
            if let State::Running(session) = std::mem::take(&mut *server.state.lock().await) {
                session.close().await;
            }
        }))
        .await;
    }

    /// The instance of a server that this agent is to use.
    async fn session_for(&self, server: &Server, context: &ToolContext) -> Result<SessionHandle, ConnectorError> {
        if server.settings.command.is_none() || !Folder::is_worktree(&self.setup, context.folder()) {
            return self.shared_session(server).await;
        }
        let folder = Folders::default().of(&self.setup, context);
        let folder = folder.map_err(|error| ConnectorError::new(&server.name, format!("has no folder: {error}")))?;
        let own = context.state::<OwnServers>();
        let mut own = own.0.lock().await;
        let state = own.entry(server.name.clone()).or_default();
        let start_in = self.start_folder(server);
        // What one agent's instance lists is not for the others.
        let (handle, _) =
            self.ensure_running(server, state, |command| folder.enter_view(command.as_std_mut(), &start_in)).await?;
        Ok(handle)
    }

    /// The instance that all agents share. After a success, `server.catalog` is set.
    async fn shared_session(&self, server: &Server) -> Result<SessionHandle, ConnectorError> {
        let place = |command: &mut Command| {
            command.current_dir(self.start_folder(server));
            Ok(())
        };
        let mut state = server.state.lock().await;
        let (handle, catalog) = self.ensure_running(server, &mut state, place).await?;
        if catalog.is_some() {
            *server.catalog.write() = catalog;
        }
        Ok(handle)
    }

    fn start_folder(&self, server: &Server) -> PathBuf {
        let paths = &self.setup.paths;
        server.settings.cwd.as_ref().map_or_else(|| paths.workspace.clone(), |folder| paths.resolve(folder))
    }

    /// Starts the instance unless it runs, and then gives its catalog too. `place` says where its program starts.
    async fn ensure_running(
        &self,
        server: &Server,
        state: &mut State,
        place: impl Fn(&mut Command) -> io::Result<()> + Sync,
    ) -> Result<(SessionHandle, Option<Catalog>), ConnectorError> {
        match &*state {
            State::Running(session) if session.is_alive() => return Ok((session.handle(), None)),
            State::Failed(error, at) if at.elapsed() < RETRY_AFTER => return Err(error.clone()),
            _ => *state = State::Idle,
        }
        let endpoint = Endpoint::new(&server.name, &server.settings);
        let endpoint = endpoint.map_err(|error| ConnectorError::at_start(&server.name, error))?;
        let command = |program: &str| {
            let mut command = self.environment.command(program);
            place(&mut command).map(|()| command)
        };
        // It is large and seldom needed, and its type is so deep that a host's own futures would overflow the compiler.
        let start = Session::start(endpoint, &self.setup.paths, command).boxed();
        let started = self.closing.run_until_cancelled(start).await;
        let started = started.ok_or_else(|| ConnectorError::new(&server.name, "has been shut down"))?;
        let (session, catalog) = match started {
            Ok(started) => started,
            Err(error) => {
                *state = State::Failed(error.clone(), Instant::now());
                return Err(error);
            }
        };
        let handle = session.handle();
        *state = State::Running(Box::new(session));
        Ok((handle, Some(catalog)))
    }

    async fn call(&self, call: &ToolCall, context: &ToolContext) -> Result<ToolOutput, String> {
        let real_name = |server: &Server| Some(server.catalog.read().as_ref()?.real_name(&call.name)?.to_owned());
        let found = self.servers.values().find_map(|server| Some((server, real_name(server)?)));
        let (server, tool) = found.ok_or_else(|| format!("No connector has a tool `{}`.", call.name))?;
        let request = CallToolRequestParams::new(tool).with_arguments(call.parse::<JsonObject>()?);
        let failed = |reason: String| format!("The connector `{}` {reason}", server.name);
        let handle = self.session_for(server, context).await.map_err(|error| failed(error.reason))?;
        let result = handle.call(request).await.map_err(failed)?;
        Ok(result::output(result).await)
    }
}

#[async_trait]
impl ToolExecutor for Connectors {
    async fn execute(&self, call: &ToolCall, context: &ToolContext) -> ToolOutput {
        let output = self.call(call, context).await.unwrap_or_else(ToolOutput::error);
        // A server does not say which files it has changed.
        output.with_unlisted_changes()
    }
}
