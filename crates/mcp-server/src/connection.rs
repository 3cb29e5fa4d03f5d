//! One client's run: when it opens, how it stays small, and when it is cancelled.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use depute::{
    AgentId, DelegateRecord, Launch, Run, front_end::Standby, llm::ToolSpec, turn::delegation::OfferedTargets,
};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, mpsc};

/// How many agents stay within the client's reach after it has had their results.
const KEPT_AGENTS: usize = 100;

/// What all the calls of one client share.
pub(crate) struct Connection {
    run: OnceCell<Run>,
    /// `None` if the run was open from the start.
    opener: Option<Opener>,
    specs: Vec<ToolSpec>,
    only_reads: bool,
    /// Whether the client's input has ended.
    has_ended: AtomicBool,
    /// Each open call holds a clone, so its count of references tells whether there is one.
    open_calls: Arc<()>,
    /// The agents that calls were about, the latest last.
    recent: Mutex<VecDeque<AgentId>>,
}

/// What it takes to open a connection's run at its first delegation.
pub(crate) struct Opener {
    pub(crate) standby: Standby,
    pub(crate) on_open: Box<dyn Fn(&Run) + Send + Sync>,
    /// The launch goes to the future that serves the connection, so that to drop that future interrupts the run.
    pub(crate) launches: mpsc::UnboundedSender<Launch>,
}

impl Connection {
    pub(crate) fn in_run(run: Run) -> Self {
        Self::new(run.tool_specs(), run.only_reads(), Some(run), None)
    }

    pub(crate) fn on_demand(opener: Opener) -> Self {
        Self::new(opener.standby.targets().specs(), opener.standby.only_reads(), None, Some(opener))
    }

    fn new(specs: Vec<ToolSpec>, only_reads: bool, run: Option<Run>, opener: Option<Opener>) -> Self {
        let run = OnceCell::new_with(run);
        Self {
            run,
            opener,
            specs,
            only_reads,
            has_ended: AtomicBool::new(false),
            open_calls: Arc::default(),
            recent: Mutex::default(),
        }
    }

    pub(crate) fn specs(&self) -> &[ToolSpec] {
        &self.specs
    }

    pub(crate) fn only_reads(&self) -> bool {
        self.only_reads
    }

    /// The connection's run, if one is open.
    pub(crate) fn run(&self) -> Option<&Run> {
        self.run.get()
    }

    /// The record of the one agent whose id starts with `id`.
    pub(crate) fn agent(&self, id: &str) -> Option<DelegateRecord> {
        self.run()?.status(id).ok()
    }

    /// The agents that the client can delegate to, while there is no run to ask.
    pub(crate) fn targets(&self) -> OfferedTargets {
        self.opener.as_ref().map(|opener| opener.standby.targets()).unwrap_or_default()
    }

    /// Opens its run, unless that is open. After an error, the next call tries again.
    pub(crate) async fn open(&self) -> Result<(), depute::Error> {
        let Some(opener) = &self.opener else { return Ok(()) };
        let opening = async || {
            let launch = opener.standby.open().await?;
            let run = launch.run().clone();
            (opener.on_open)(&run);
            // If nobody serves the connection any more, the launch is dropped, which interrupts the run.
            let _ = opener.launches.send(launch);
            Ok::<_, depute::Error>(run)
        };
        self.run.get_or_try_init(opening).await?;
        // The input may have ended while there was no run to cancel.
        self.cancel_if_ended();
        Ok(())
    }

    /// A call counts as open until this is dropped.
    #[must_use]
    pub(crate) fn begin_call(&self) -> Arc<()> {
        let open = self.open_calls.clone();
        self.cancel_if_ended();
        open
    }

    /// Cancels the agents that work, and any that an open call would yet start.
    pub(crate) fn end(&self) {
        self.has_ended.store(true, SeqCst);
        self.cancel_if_ended();
    }

    /// Once the input has ended, cancels whatever is under way. If nothing is, the run counts as complete.
    fn cancel_if_ended(&self) {
        if !self.has_ended.load(SeqCst) {
            return;
        }
        let Some(run) = self.run() else { return };
        let has_open_call = Arc::strong_count(&self.open_calls) > 1;
        if has_open_call || run.list().iter().any(|agent| agent.status.is_live()) {
            run.cancel_all();
        }
    }

    /// Notes that a call is about this agent, and releases the one that the client has left alone the longest.
    ///
    /// The run keeps one that still works or has something to hand over. The call that fetches that notes it again.
    pub(crate) fn note_use(&self, id: AgentId) {
        let mut recent = self.recent.lock();
        recent.retain(|&other| other != id);
        recent.push_back(id);
        if recent.len() > KEPT_AGENTS
            && let Some(oldest) = recent.pop_front()
            && let Some(run) = self.run()
        {
            run.release(oldest);
        }
    }
}
