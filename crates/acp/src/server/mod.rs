//! The agent's end of a connection: which request goes to which session.

mod approval;
mod bookmark;
mod commands;
mod diff;
mod editor;
mod listing;
mod live_runs;
mod modes;
mod prompt;
mod render;
mod replay;
mod session;
mod view;
mod workspace;

use std::{
    collections::HashMap,
    fmt, io,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use agent_client_protocol::{
    Agent, Client, Error, ErrorCode, on_receive_notification, on_receive_request,
    schema::ProtocolVersion,
    v1::{
        ConnectionTo, Responder,
        schema::{
            AgentCapabilities, CancelNotification, CloseSessionRequest, CloseSessionResponse, InitializeRequest,
            InitializeResponse, ListSessionsRequest, ListSessionsResponse, LoadSessionRequest, LoadSessionResponse,
            McpCapabilities, McpServer, NewSessionRequest, NewSessionResponse, PromptCapabilities, PromptRequest,
            PromptResponse, ResumeSessionRequest, ResumeSessionResponse, SessionCapabilities, SessionCloseCapabilities,
            SessionId, SessionListCapabilities, SessionResumeCapabilities, SetSessionModeRequest,
            SetSessionModeResponse,
        },
    },
};
use depute::{Host, HostBuilder, RunId};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};

pub use self::workspace::Workspace;
use self::{editor::Editor, live_runs::LiveRuns, session::Session};
use crate::wire::{identity, transport};

type Configure = dyn Fn(Workspace) -> Result<HostBuilder, depute::Error> + Send + Sync;

/// An ACP agent for one client. Each session has a host of its own, and all share the first one's manager.
pub struct Server {
    configure: Box<Configure>,
    /// The first session's host, whose manager all later ones share.
    first: OnceLock<Host>,
    sessions: Mutex<HashMap<SessionId, Arc<Session>>>,
    live_runs: Arc<LiveRuns>,
    client_shows_notices: OnceLock<bool>,
}

impl Server {
    /// `configure` starts the host of each new session; its error goes to the client. The server adds the approver.
    pub fn new(configure: impl Fn(Workspace) -> Result<HostBuilder, depute::Error> + Send + Sync + 'static) -> Self {
        Self {
            configure: Box::new(configure),
            first: OnceLock::new(),
            sessions: Mutex::default(),
            live_runs: Arc::default(),
            client_shows_notices: OnceLock::new(),
        }
    }

    /// Answers the client until `input` ends, and then [shuts down](Self::shutdown).
    ///
    /// Dropping the future interrupts the runs, without waiting until they are recorded.
    pub async fn serve(
        &self,
        input: impl AsyncRead + Send + 'static,
        output: impl AsyncWrite + Send + 'static,
    ) -> io::Result<()> {
        let connection = Agent
            .v1()
            .on_receive_request(
                async |request: InitializeRequest, responder, _| responder.respond(self.initialize(request)),
                on_receive_request!(),
            )
            .on_receive_request(
                async |request: NewSessionRequest, responder, client| self.new_session(request, responder, client),
                on_receive_request!(),
            )
            .on_receive_request(
                async |request: LoadSessionRequest, responder, client| self.load(request, responder, client).await,
                on_receive_request!(),
            )
            .on_receive_request(
                async |request: ResumeSessionRequest, responder, client| self.resume(request, responder, client).await,
                on_receive_request!(),
            )
            .on_receive_request(
                async |request: ListSessionsRequest, responder, client: ConnectionTo<Client>| {
                    let page = self.list(request)?;
                    client.spawn(async { responder.respond_with_result(page.await) })
                },
                on_receive_request!(),
            )
            .on_receive_request(
                async |request: SetSessionModeRequest, responder, _| {
                    self.session(&request.session_id)?.set_mode(&request.mode_id)?;
                    responder.respond(SetSessionModeResponse::new())
                },
                on_receive_request!(),
            )
            .on_receive_request(
                async |request: PromptRequest, responder, client: ConnectionTo<Client>| {
                    let turn = self.session(&request.session_id)?.prompt(request.prompt, responder.cancellation());
                    client.spawn(async { responder.respond_with_result(turn.await.map(PromptResponse::new)) })
                },
                on_receive_request!(),
            )
            .on_receive_request(
                async |request: CloseSessionRequest, responder, client| {
                    self.close(&request.session_id, responder, &client)
                },
                on_receive_request!(),
            )
            .on_receive_notification(
                async |notification: CancelNotification, _| {
                    if let Ok(session) = self.session(&notification.session_id) {
                        session.cancel();
                    }
                    Ok(())
                },
                on_receive_notification!(),
            )
            .connect_with(transport(input, output), async |client| {
                client.incoming_closed().await;
                // Before the last output is flushed, which a client that has left may never read.
                self.shutdown().await;
                Ok(())
            });
        let ended = connection.await;
        self.shutdown().await;
        ended.map_err(io::Error::other)
    }

    /// Lets no run start a request or a side effect, gives those under way `grace` to finish, and waits until each run
    /// is recorded. Keep polling [`serve`](Self::serve) meanwhile. Dropping the future does not take the drain back.
    pub async fn drain(&self, grace: Duration) {
        // All sessions share the first one's manager.
        if let Some(first) = self.first.get() {
            first.drain(grace).await;
        }
    }

    /// Interrupts every run, waits until each is recorded, and ends the connectors. Dropping the future does not
    /// take the interruption back.
    pub async fn shutdown(&self) {
        let hosts: Vec<_> = self.sessions.lock().drain().map(|(_, session)| session.host().clone()).collect();
        join_all(hosts.iter().chain(self.first.get()).map(Host::shutdown)).await;
    }

    /// Version 1 is the answer to any version, and the client decides whether that will do.
    fn initialize(&self, request: InitializeRequest) -> InitializeResponse {
        let shows_notices = request.client_capabilities.session.is_some_and(|session| session.notices.is_some());
        self.client_shows_notices.get_or_init(|| shows_notices);
        let sessions = SessionCapabilities::new()
            .close(SessionCloseCapabilities::new())
            .list(SessionListCapabilities::new())
            .resume(SessionResumeCapabilities::new());
        let capabilities = AgentCapabilities::new()
            .load_session(true)
            .prompt_capabilities(PromptCapabilities::new().embedded_context(true).image(true))
            .mcp_capabilities(McpCapabilities::new().http(true))
            .session_capabilities(sessions);
        InitializeResponse::new(ProtocolVersion::V1).agent_capabilities(capabilities).agent_info(identity())
    }

    fn new_session(
        &self,
        request: NewSessionRequest,
        responder: Responder<NewSessionResponse>,
        client: ConnectionTo<Client>,
    ) -> Result<(), Error> {
        let id = SessionId::new(RunId::random().to_string());
        let session = self.register(self.open(id, request.cwd, &request.mcp_servers, client)?);
        responder.respond(NewSessionResponse::new(session.id().clone()).modes(session.initial_modes()))?;
        // Only now does the client know the session.
        session.advertise_commands();
        Ok(())
    }

    async fn load(
        &self,
        request: LoadSessionRequest,
        responder: Responder<LoadSessionResponse>,
        client: ConnectionTo<Client>,
    ) -> Result<(), Error> {
        let session = self.reopen(request.session_id, request.cwd, &request.mcp_servers, client).await?;
        session.replay().await?;
        responder.respond(LoadSessionResponse::new().modes(session.initial_modes()))?;
        session.advertise_commands();
        Ok(())
    }

    async fn resume(
        &self,
        request: ResumeSessionRequest,
        responder: Responder<ResumeSessionResponse>,
        client: ConnectionTo<Client>,
    ) -> Result<(), Error> {
        let session = self.reopen(request.session_id, request.cwd, &request.mcp_servers, client).await?;
        responder.respond(ResumeSessionResponse::new().modes(session.initial_modes()))?;
        session.advertise_commands();
        Ok(())
    }

    fn close(
        &self,
        id: &SessionId,
        responder: Responder<CloseSessionResponse>,
        client: &ConnectionTo<Client>,
    ) -> Result<(), Error> {
        let session = self.session(id)?;
        self.sessions.lock().remove(id);
        session.cancel();
        responder.respond(CloseSessionResponse::new())?;
        client.spawn(async move {
            session.close().await;
            Ok(())
        })
    }

    /// Takes up the conversation that `id` stands for, in place of any open session with that id.
    async fn reopen(
        &self,
        id: SessionId,
        cwd: PathBuf,
        servers: &[McpServer],
        client: ConnectionTo<Client>,
    ) -> Result<Arc<Session>, Error> {
        let earlier = self.session(&id).ok();
        let session = self.open(id, cwd, servers, client)?;
        if let Some(earlier) = &earlier {
            // What its turn has done must be recorded before the conversation is read.
            earlier.end_turn().await;
        }
        let session = self.register(session.resume().await?);
        if let Some(earlier) = earlier {
            earlier.close().await;
        }
        Ok(session)
    }

    /// Builds a session and its host. The client cannot address it until it is [registered](Self::register).
    fn open(
        &self,
        id: SessionId,
        cwd: PathBuf,
        servers: &[McpServer],
        client: ConnectionTo<Client>,
    ) -> Result<Session, Error> {
        let (workspace, mut warnings) = Workspace::of(&cwd, servers)?;
        let editor = Editor::new(id, cwd, client, self.client_shows_notices.get() == Some(&true));
        let mut builder = (self.configure)(workspace).map_err(failed)?;
        if let Some(first) = self.first.get() {
            warnings.extend(workspace::check_shared(builder.settings(), first.settings()).map_err(failed)?);
            builder = builder.beside(first);
        }
        Session::new(builder, editor, warnings, self.live_runs.clone()).map_err(failed)
    }

    /// Before the first session, the journal is found by the settings of the folder that is listed, or else of ours.
    fn list(
        &self,
        request: ListSessionsRequest,
    ) -> Result<impl Future<Output = Result<ListSessionsResponse, Error>> + use<>, Error> {
        let workspace_at = |cwd: &PathBuf| Workspace::of(cwd, &[]).map(|(workspace, _)| workspace);
        let listed = request.cwd.as_ref().map(workspace_at).transpose()?;
        let folder = listed.as_ref().map(|workspace| workspace.folder.clone());
        let build = |workspace| (self.configure)(workspace).and_then(HostBuilder::build).map_err(failed);
        let host = match (self.first.get(), listed) {
            (Some(first), _) => first.clone(),
            (None, Some(workspace)) => build(workspace)?,
            (None, None) => build(workspace_at(&std::env::current_dir().map_err(failed)?)?)?,
        };
        Ok(async move { listing::list(&host, folder, request).await })
    }

    /// Lets the client address `session`, in place of any earlier one with its id.
    fn register(&self, session: Session) -> Arc<Session> {
        session.save_bookmark();
        self.first.get_or_init(|| {
            bookmark::prune(session.host());
            session.host().clone()
        });
        let session = Arc::new(session);
        self.sessions.lock().insert(session.id().clone(), session.clone());
        session
    }

    fn session(&self, id: &SessionId) -> Result<Arc<Session>, Error> {
        self.sessions.lock().get(id).cloned().ok_or_else(|| invalid(format_args!("there is no session `{id}`")))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("sessions", &self.sessions.lock().len()).finish_non_exhaustive()
    }
}

/// The cause goes in the message, which is what clients show.
fn failed(cause: impl ToString) -> Error {
    Error::new(ErrorCode::INTERNAL_ERROR, cause.to_string())
}

fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorCode::INVALID_PARAMS, cause.to_string())
}
