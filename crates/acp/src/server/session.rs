//! One session: its prompts and commands, each from its arrival to its stop reason.

use std::{io, mem, path::PathBuf, sync::Arc};

use agent_client_protocol::{
    Error, RequestCancellation,
    v1::schema::{ContentBlock, SessionId, SessionModeId, SessionModeState, SessionUpdate, StopReason},
};
use depute::{
    Host, HostBuilder, Launch, Reply, RunId, RunReport, Status,
    front_end::SlashCommand,
    subagent::{Events, RunQuery},
};
use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    approval::{Ask, Relay},
    bookmark::Bookmark,
    commands,
    editor::Editor,
    failed, invalid,
    live_runs::LiveRuns,
    modes,
    prompt::Input,
    render::fenced,
    replay::replay,
    view::View,
};

/// One conversation of the editor's, with a host of its own.
pub(super) struct Session {
    conversation: depute::Session,
    editor: Editor,
    live_runs: Arc<LiveRuns>,
    /// Warnings wait for the first prompt, before which a client may show nothing.
    warnings: Mutex<Vec<String>>,
    /// The requests for approval. Its lock is also what limits the session to one turn at a time.
    asks: tokio::sync::Mutex<mpsc::UnboundedReceiver<Ask>>,
    /// Replaced at each cancellation, which so reaches the prompts that came before it and no other.
    cancel: Mutex<CancellationToken>,
    /// The token of the latest turn to have begun, which tells whether that turn is being cancelled.
    latest_turn: Mutex<CancellationToken>,
}

impl Session {
    pub(super) fn new(
        builder: HostBuilder,
        editor: Editor,
        warnings: Vec<String>,
        live_runs: Arc<LiveRuns>,
    ) -> Result<Self, depute::Error> {
        let (relay, asks) = Relay::new();
        let conversation = depute::Session::new(builder.approver(Arc::new(relay)).build()?, None);
        Ok(Self {
            conversation,
            editor,
            live_runs,
            warnings: warnings.into(),
            asks: asks.into(),
            cancel: Mutex::default(),
            latest_turn: Mutex::default(),
        })
    }

    /// Takes up the conversation that this session's id stands for.
    pub(super) async fn resume(mut self) -> Result<Self, Error> {
        let unknown = || invalid(format_args!("there is no session `{}`", self.id()));
        let run = match Bookmark::of(self.host(), self.id()).ok_or_else(unknown)?.read() {
            Ok(Some(run)) => run.to_string(),
            Ok(None) => return Ok(self),
            // A conversation's own id will do too, wherever it began.
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.id().to_string(),
            Err(error) => return Err(failed(error)),
        };
        self.conversation = depute::Session::open(self.host().clone(), Some(&run)).await.map_err(invalid)?;
        Ok(self)
    }

    /// Shows the conversation so far to the client.
    pub(super) async fn replay(&self) -> Result<(), Error> {
        if let Some(run) = self.conversation.id() {
            replay(&self.host().manager().inspect(run).await.map_err(failed)?, &self.editor);
        }
        Ok(())
    }

    pub(super) fn initial_modes(&self) -> SessionModeState {
        modes::initial_state(self.host().settings().permissions.mode)
    }

    pub(super) fn set_mode(&self, id: &SessionModeId) -> Result<(), Error> {
        let ceiling = self.host().settings().permissions.mode;
        let unoffered = || invalid(format!("`{id}` is no mode, or is looser than the settings' `{ceiling}`"));
        let mode = modes::offered(ceiling).find(|mode| mode.as_str() == &*id.0).ok_or_else(unoffered)?;
        self.conversation.set_permission_mode(mode);
        let has_turn_under_way = self.asks.try_lock().is_err();
        if has_turn_under_way {
            self.editor
                .warn(format!("the mode `{mode}` holds from the next prompt; cancel this one to have it sooner"));
        }
        Ok(())
    }

    pub(super) fn save_bookmark(&self) {
        let Some(bookmark) = Bookmark::of(self.host(), self.id()) else { return };
        if let Err(error) = bookmark.write(self.conversation.id()) {
            self.warnings.lock().push(format!("this session may not load again: {error}"));
        }
    }

    pub(super) fn id(&self) -> &SessionId {
        self.editor.session()
    }

    pub(super) fn host(&self) -> &Host {
        self.conversation.host()
    }

    pub(super) fn cancel(&self) {
        mem::take(&mut *self.cancel.lock()).cancel();
    }

    /// Cancels the turn under way, if there is one, and waits until it is over.
    pub(super) async fn end_turn(&self) {
        self.cancel();
        drop(self.asks.lock().await);
    }

    /// Ends its turn and its MCP servers.
    pub(super) async fn close(&self) {
        self.end_turn().await;
        self.host().end_connectors().await;
    }

    pub(super) fn advertise_commands(&self) {
        self.editor.send(SessionUpdate::AvailableCommandsUpdate(commands::available()));
    }

    /// Answers a prompt or a command.
    ///
    /// Any cancellation after this call counts, even before the future is first polled. Dropping the future
    /// interrupts the run.
    pub(super) fn prompt(
        self: Arc<Self>,
        blocks: Vec<ContentBlock>,
        request: RequestCancellation,
    ) -> impl Future<Output = Result<StopReason, Error>> {
        let cancel = self.cancel.lock().child_token();
        async move {
            let withdrawn = async {
                request.cancelled().await;
                cancel.cancel();
                std::future::pending().await
            };
            let reason = tokio::select! {
                reason = self.answer(&blocks, &cancel) => reason,
                never = withdrawn => never,
            };
            // The protocol wants this reason after a cancellation, whatever else went wrong.
            if cancel.is_cancelled() { Ok(StopReason::Cancelled) } else { reason }
        }
    }

    async fn answer(&self, blocks: &[ContentBlock], cancel: &CancellationToken) -> Result<StopReason, Error> {
        let input = Input::read(blocks, self.editor.cwd())?;
        let mut asks = match self.asks.try_lock() {
            Ok(asks) => asks,
            // A client need not wait for the end of a turn that it has cancelled.
            Err(_) if self.latest_turn.lock().is_cancelled() => self.asks.lock().await,
            Err(_) => return Err(invalid("this session is still answering a prompt")),
        };
        self.latest_turn.lock().clone_from(cancel);
        for warning in self.warnings.lock().drain(..) {
            self.editor.warn_once(warning);
        }
        let language = if matches!(input, Input::Command(SlashCommand::Diff { .. })) { "diff" } else { "" };
        let preparing = async {
            match input {
                Input::Prompt(content) => self.conversation.prompt(content).await.map(Reply::Launch),
                Input::Command(command) => self.command(command).await,
            }
        };
        let reply = cancel.run_until_cancelled(preparing).await;
        self.save_bookmark();
        match reply.transpose().map_err(failed)? {
            None => Ok(StopReason::Cancelled),
            Some(Reply::Text(text)) => {
                self.editor.say(fenced(language, &text));
                Ok(StopReason::EndTurn)
            }
            // Its asks would go to that session, and a cancellation here would end that session's turn.
            Some(Reply::Launch(launch)) if launch.shares_run() => {
                Err(failed("that agent belongs to a turn that another session has under way"))
            }
            Some(Reply::Launch(launch)) => self.stop_reason(&self.complete(launch, &mut asks, cancel).await?),
        }
    }

    /// Carries a command out, but keeps it from the agents of other folders, which the shared manager would reach.
    async fn command(&self, command: SlashCommand) -> Result<Reply, depute::Error> {
        let own_folder = &self.host().paths().workspace;
        if let Some(id) = commands::agent_named_by(&command)
            && let Some((run, workspace)) = self.find_agent(id).await?
            && workspace != *own_folder
        {
            return Err(depute::Error::OtherWorkspace { run, workspace });
        }
        if matches!(command, SlashCommand::Status { id: None }) && !self.has_journal() {
            return Ok(Reply::Text(depute::text::table(&self.live_runs.agents_in(own_folder))));
        }
        self.conversation.command(command).await
    }

    /// The run and the folder of the agent whose id starts with `id`. It gives `None` for an id that names no agent, or
    /// several: the command itself says what is wrong with that.
    async fn find_agent(&self, id: &str) -> Result<Option<(RunId, PathBuf)>, depute::Error> {
        // The journal may be off, or may not have a new agent yet.
        if let Some(live) = self.live_runs.find_agent(id) {
            return Ok(Some(live));
        }
        let manager = self.host().manager();
        let Ok(&[run]) = manager.find_runs(RunQuery::Agent(id), 2).await.as_deref() else { return Ok(None) };
        Ok(Some((run, manager.inspect(run).await?.header.workspace)))
    }

    fn has_journal(&self) -> bool {
        self.host().manager().storage().is_some()
    }

    /// Takes the run to its end, and shows it to the editor meanwhile.
    async fn complete(
        &self,
        launch: Launch,
        asks: &mut mpsc::UnboundedReceiver<Ask>,
        cancel: &CancellationToken,
    ) -> Result<RunReport, Error> {
        for notice in launch.notices() {
            self.editor.warn_once(notice.to_string());
        }
        let run = launch.run().clone();
        let _registration = self.live_runs.register(&run, &self.host().paths().workspace);
        let events = run.subscribe();
        let mut view = View::new(&self.editor, self.host(), run.clone());
        let cancelling = async {
            cancel.cancelled().await;
            run.cancel_all();
            std::future::pending().await
        };
        let (report, ()) = tokio::select! {
            biased;
            never = cancelling => never,
            ended = async { tokio::join!(launch.complete(), self.watch(&mut view, events, asks)) } => ended,
        };
        let report = report.map_err(failed)?;
        // Sub-agents may have spent more since the lead's last reply.
        view.show_usage();
        if !view.has_streamed_answer() && !report.output.is_empty() {
            self.editor.say(&*report.output);
        }
        Ok(report)
    }

    /// Shows events and puts asks to the person, until the run is over.
    async fn watch(&self, view: &mut View<'_>, mut events: Events, asks: &mut mpsc::UnboundedReceiver<Ask>) {
        let mut open = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                event = events.next() => match event {
                    Some(event) => view.show(event),
                    None => break,
                },
                Some(mut ask) = asks.recv() => if !ask.is_withdrawn() {
                    let call = view.show_ask(ask.request());
                    open.push(async move {
                        let shown = call.tool_call_id.clone();
                        let decision = ask.put_to(&self.editor, call).await;
                        (shown, decision, ask)
                    });
                },
                Some((shown, decision, ask)) = open.next() => {
                    view.show_decision(shown, ask.request(), decision);
                    ask.answer(decision);
                }
            }
        }
        // Whoever asked has stopped, so these end at once, as a no.
        while let Some((shown, decision, ask)) = open.next().await {
            view.show_decision(shown, ask.request(), decision);
        }
    }

    /// What the protocol has no reason for is an error, so that no failure passes for an answer. That includes the
    /// gate's refusal: at the reason `refusal` an editor drops the turn, and the explanation with it.
    fn stop_reason(&self, report: &RunReport) -> Result<StopReason, Error> {
        let status = report.status;
        let cause = match &report.error {
            Some(error) => format!("{status}: {error}"),
            None => status.to_string(),
        };
        let reason = match status {
            Status::Completed => return Ok(StopReason::EndTurn),
            Status::Cancelled => return Ok(StopReason::Cancelled),
            Status::StepLimit => StopReason::MaxTurnRequests,
            Status::BudgetExhausted | Status::ContextExhausted => StopReason::MaxTokens,
            _ => return Err(failed(cause).data(serde_json::json!({"run": report.run, "status": status}))),
        };
        self.editor.warn(cause);
        Ok(reason)
    }
}
