//! One life of an agent, from its launch to its last record. Every way out goes through [`Life::end`].

use std::{
    panic::AssertUnwindSafe,
    path::Path,
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use depute_llm::{History, Message, ToolContext};
use depute_turn_runner::{AgentId, Status, Stop, TurnServices, spans};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, sleep_until},
};
use tracing::{Instrument, Span, field::display};

use crate::{
    Activity, AgentHandle, EventKind, Outcome, Record, Reservation, Worker, WorkerTask,
    children::Delivery,
    control::{Control, Counted},
    gate::Pass,
    ledger::Payer,
    profile::Profile,
    tree::{Core, Tree},
};

/// How often a stopped clock with almost no time left is looked at again.
const IDLE_CHECK: Duration = Duration::from_millis(100);

/// What drives an agent.
#[derive(Clone)]
pub(crate) enum Mind {
    Own(Arc<Profile>),
    External(Arc<dyn Worker>),
}

/// It is the agent's `Delegator`, `TurnHooks` and `Approver`: see `delegator` and `hooks`.
pub(crate) struct Life {
    pub(crate) tree: Arc<Tree>,
    pub(crate) control: Arc<Control>,
    pub(crate) mind: Mind,
    pub(crate) payer: Payer,
    pub(crate) reservation: Mutex<Option<Reservation>>,
    /// What the agent is about to be told, to be recorded once its history holds it.
    pub(crate) delivery: Mutex<Delivery>,
    /// Stops the clock while a request waits for its provider.
    pub(crate) queueing: Mutex<Option<Counted>>,
    slot: Mutex<Option<OwnedSemaphorePermit>>,
    /// How long it may work, and what it means if it works longer.
    allowance: Option<(Duration, Status)>,
    deadline: Option<Instant>,
    launched: SystemTime,
    span: Span,
}

impl Life {
    /// Starts the task of an agent that is recorded as queued. Only the lead, which is no sub-agent, has no pass.
    pub(crate) fn launch(
        tree: &Arc<Tree>,
        core: &mut Core,
        id: AgentId,
        mind: Mind,
        caller: Option<&Life>,
        pass: Option<Pass>,
    ) -> AgentHandle {
        debug_assert_eq!(pass.is_none(), id == tree.id.root());
        // An agent that the host resumes still stops with the sub-agent above it, if that is live.
        let above = core.state.agents[&id].record.parent.and_then(|parent| core.live.get(&parent));
        let control = Control::new(id, caller.map(|caller| &caller.control).or(above).cloned(), &tree.cancel);
        let handle = control.handle.clone();
        core.live.insert(id, control.clone());
        let life = Self::new(tree, core, control, mind, caller.map_or(&tree.span, |caller| &caller.span));
        let (span, membership) = (life.span.clone(), life.control.join_parent());
        tree.tasks.spawn(life.live(membership).instrument(span));
        handle
    }

    fn new(tree: &Arc<Tree>, core: &mut Core, control: Arc<Control>, mind: Mind, above: &Span) -> Arc<Self> {
        let id = control.handle.id;
        let payer = Payer { account: tree.account(core, id), is_lead: id == tree.id.root() };
        if payer.is_lead {
            core.tenure.has_lead = true;
            tree.ledger.seat_lead(payer.account);
        }
        let agent = &core.state.agents[&id];
        let timeout = if let Mind::Own(profile) = &mind { profile.agent.definition.timeout } else { None };
        let timeout = timeout.unwrap_or(Duration::MAX).min(tree.config.timeout);
        let timeout = (!payer.is_lead).then_some((timeout, Status::TimedOut));
        // After a handoff the clock already holds the time that the agent has on record.
        let earlier = agent.worked.saturating_sub(control.worked().0);
        let budget = agent.budget.time.map(|time| (time.saturating_sub(earlier), Status::BudgetExhausted));
        let record = &agent.record;
        let span = spans::agent(above, &record.agent_id, &record.resolved_provider, &record.resolved_model);
        span.record("gen_ai.agent.id", display(id)).record("gen_ai.conversation.id", display(tree.id));
        Arc::new(Self {
            tree: tree.clone(),
            allowance: timeout.into_iter().chain(budget).min_by_key(|(time, _)| *time),
            deadline: tree.deadline(core, payer.is_lead),
            launched: SystemTime::now(),
            reservation: Mutex::default(),
            delivery: Mutex::default(),
            queueing: Mutex::default(),
            slot: Mutex::default(),
            control,
            mind,
            payer,
            span,
        })
    }

    pub(crate) fn id(&self) -> AgentId {
        self.control.handle.id
    }

    pub(crate) fn profile(&self) -> Option<&Profile> {
        if let Mind::Own(profile) = &self.mind { Some(profile) } else { None }
    }

    /// Gives up the slot while `waiting` runs, and then queues for one again.
    pub(crate) async fn without_slot<T>(&self, activity: Activity, waiting: impl Future<Output = T>) -> T {
        self.tree.record(self.id(), Record::Activity(activity));
        drop(self.slot.lock().take());
        let idle =
            if activity == Activity::AwaitingChildren { self.control.await_children() } else { self.control.stall() };
        let output = waiting.await;
        drop(idle);
        self.tree.record(self.id(), Record::Activity(Activity::Queued));
        self.take_slot().await;
        output
    }

    /// Fails if the agent has been told to stop. Its task will notice too, but perhaps only after this poll.
    pub(crate) fn check(&self) -> Result<(), Stop> {
        if self.control.cancel.is_cancelled() { Err(self.reason()) } else { Ok(()) }
    }

    async fn live(self: Arc<Self>, _membership: Option<Counted>) {
        let mut history = None;
        let ending = match self.unless_stopped(self.take_slot()).await {
            // Boxed, so that a queued agent is small.
            Ok(()) => unless_panicked(Box::pin(self.work(&mut history))).await.flatten(),
            Err(stop) => Err(stop),
        };
        Box::pin(self.end(ending, history)).await;
    }

    async fn take_slot(&self) {
        if !self.payer.is_lead {
            let slot = self.control.queue(self.tree.slots.acquire()).await;
            *self.slot.lock() = slot;
        }
        self.tree.record(self.id(), Record::Activity(Activity::Working));
    }

    async fn work(self: &Arc<Self>, history: &mut Option<Box<History>>) -> Result<Outcome, Stop> {
        let folder = self.folder().await?;
        *history = self.tree.core.lock().state.agents[&self.id()].history.take();
        let history = history.get_or_insert_default();
        match &self.mind {
            Mind::Own(profile) => self.take_turns(profile, folder, history).await,
            Mind::External(worker) => {
                self.unless_stopped(Box::pin(self.run_worker(&**worker, folder, history))).await?
            }
        }
    }

    /// Unlike other work, the making of a worktree is told to stop and then awaited, so that none is left unrecorded.
    async fn folder(&self) -> Result<Arc<Path>, Stop> {
        let mut making = pin!(self.tree.folder_for(self.id(), &self.control.cancel));
        let stop = match self.unless_stopped(&mut making).await {
            Ok(folder) => return folder,
            Err(stop) => stop,
        };
        self.control.stop(stop.clone());
        let _ = making.await;
        Err(stop)
    }

    /// Runs a turn, and another after each handoff or each message that came just too late for the last.
    async fn take_turns(
        self: &Arc<Self>,
        profile: &Arc<Profile>,
        folder: Arc<Path>,
        history: &mut History,
    ) -> Result<Outcome, Stop> {
        let (mut life, mut profile) = (self.clone(), profile.clone());
        self.revive_children();
        loop {
            let outcome = {
                let services = life.services(&folder, history);
                let turn = profile.prepared(&self.tree).run(history, services);
                // After a handoff the span and the allowance are no longer the task's own.
                life.unless_stopped(pin!(turn).instrument(life.span.clone())).await?
            };
            if outcome.handoff.is_some() {
                (life, profile) = life.unless_stopped(Box::pin(life.successor())).await??;
                continue;
            }
            let core = self.tree.core.lock();
            if outcome.status != Status::Completed || core.state.agents[&self.id()].mailbox.is_empty() {
                // Under the lock, so that a sender sees either an agent that will read, or one that is ending.
                self.control.cancel.cancel();
                return Ok(Outcome { status: outcome.status, output: outcome.text.into(), error: outcome.error });
            }
        }
    }

    fn services(self: &Arc<Self>, folder: &Arc<Path>, history: &History) -> TurnServices {
        let core = self.tree.core.lock();
        let agent = &core.state.agents[&self.id()];
        let mut services =
            TurnServices::new(agent.record.agent_id.clone(), self.tree.options.tools.clone(), folder.clone());
        let context = ToolContext::new(agent.record.agent_id.clone(), folder.clone());
        services.context = context.since(self.launched).after(history).into();
        (services.result_schema, services.steps_taken) = (agent.result_schema.clone(), agent.steps_this_turn);
        services.delegator = Some(self.clone());
        services.approver = Some(self.clone());
        services.hooks = self.clone();
        if self.payer.is_lead {
            let (tree, id) = (self.tree.clone(), self.id());
            services.on_text = Some(Arc::new(move |text| tree.emit(id, || EventKind::Text { text: text.to_owned() })));
        }
        services
    }

    /// The lead as it is after a handoff. Its children finish first, so that its accounts can be opened anew.
    async fn successor(&self) -> Result<(Arc<Self>, Arc<Profile>), Stop> {
        self.await_owed_children().await;
        let core = &mut *self.tree.core.lock();
        let index = core.state.root().profile().ok_or_else(|| Stop::failed("the run has no lead"))?;
        let profile = self.tree.profile(core, index, 0).map_err(Stop::failed)?;
        core.accounts.clear();
        let life = Self::new(&self.tree, core, self.control.clone(), Mind::Own(profile.clone()), &self.span);
        Ok((life, profile))
    }

    async fn run_worker(
        self: &Arc<Self>,
        worker: &dyn Worker,
        folder: Arc<Path>,
        history: &History,
    ) -> Result<Outcome, Stop> {
        let (tree, id) = (self.tree.clone(), self.id());
        tree.flush(tree.record(id, Record::Acting(None))).await.map_err(Stop::failed)?;
        let prompt = if let [Message::User(prompt), ..] = history.messages() { prompt.clone() } else { Arc::default() };
        let on_call = Box::new(move |call: &_| tree.emit(id, || EventKind::calling(call)));
        let output = worker.run(WorkerTask { prompt, folder, approver: self.clone(), on_call }).await?;
        Ok(Outcome { status: Status::Completed, output: output.into(), error: None })
    }

    /// Drops `work` as soon as the agent is cancelled or out of time.
    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Stop> {
        tokio::select! {
            biased;
            () = self.control.cancel.cancelled() => Err(self.reason()),
            stop = self.overtime() => Err(stop),
            output = work => Ok(output),
        }
    }

    async fn overtime(&self) -> Stop {
        loop {
            let (now, (worked, is_working)) = (Instant::now(), self.control.worked());
            if self.deadline.is_some_and(|end| end <= now) {
                return Stop::new(Status::BudgetExhausted, "the run's time is up");
            }
            let left = match self.allowance {
                Some((time, status)) if time <= worked => {
                    return Stop::new(status, format_args!("it used up its {}", depute_config::duration::format(time)));
                }
                Some((time, _)) if is_working => Some(time - worked),
                allowance => allowance.map(|(time, _)| IDLE_CHECK.max(time - worked)),
            };
            match left.and_then(|left| now.checked_add(left)).into_iter().chain(self.deadline).min() {
                Some(next) => sleep_until(next).await,
                None => std::future::pending().await,
            }
        }
    }

    fn reason(&self) -> Stop {
        let from_above = || Stop::new(Status::Cancelled, "the agent above it stopped");
        self.control.reason.get().cloned().or_else(|| self.tree.halted()).unwrap_or_else(from_above)
    }

    /// Frees the slot, stops the descendants, looks at the worktree, and only then records the end.
    async fn end(&self, ending: Result<Outcome, Stop>, mut history: Option<Box<History>>) {
        let (tree, id) = (&self.tree, self.id());
        drop((self.slot.lock().take(), self.queueing.lock().take()));
        self.control.cancel.cancel();
        for child in self.live_children(|control, _| control.cancel.is_cancelled()) {
            child.done.wait().await;
        }
        let mut outcome = ending.unwrap_or_else(|Stop { status, message }| Outcome {
            status,
            output: tree.core.lock().state.agents[&id].record.result.clone(),
            error: Some(message),
        });
        let left = unless_panicked(tree.leave_folder(id, outcome.status)).await;
        if let Err(Stop { message, .. }) = left.and_then(|left| left.map_err(Stop::failed)) {
            outcome.error.get_or_insert_with(|| format!("its worktree is left in place: {message}"));
        }
        if outcome.status != Status::Completed {
            spans::record_error(&self.span, outcome.status);
        }
        history.iter_mut().for_each(|history| history.forget_encoding());

        let core = &mut *tree.core.lock();
        tree.commit(core, id, Record::Finished(outcome.into()));
        core.live.remove(&id);
        let agent = &mut core.state.agents[&id];
        agent.history = history.or(agent.history.take());
        let _ = self.control.handle.done.set(agent.record.clone().into());
    }
}

/// A host's providers, tools and worktrees may panic. That stops one agent, and must not keep it from ending.
async fn unless_panicked<T>(work: impl Future<Output = T>) -> Result<T, Stop> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(|panic| Stop::panicked(&*panic))
}
