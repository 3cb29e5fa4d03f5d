//! Serves the delegation tools, for an agent's turn or for a host with a model loop of its own.

use std::{borrow::Cow, sync::Arc, time::Duration};

use async_trait::async_trait;
use depute_config::SpawnOrigin;
use depute_turn_runner::{
    AgentId, HandoffRequest, Stop,
    delegation::{Answer, ChildAction, ChildCall, Delegation, Delegator, DelegatorCall, News, Pending},
};
use futures_util::{FutureExt, future::select_all};
use tokio::time::{Instant, timeout_at};

use crate::{
    Activity, AgentError, AgentHandle, Record, SpawnRequest,
    agent::LiveAgent,
    closing,
    error::single_match,
    gate::{Admission, Admitted, Gate},
    hook::Spawning,
    live::LiveRun,
    prepared::Offer,
    record::Start,
    state::{KeyOutcome, races},
    task::{hooking, listing, permission::refusal_to_apply},
    worktrees::{apply, folders},
};

/// Starts an admitted agent's task. It is passed in, because that task in turn serves its own children here.
pub(crate) type Launcher = fn(Admission) -> AgentHandle;

/// The children of one caller: an agent, or the host standing in for the built-in lead.
#[derive(Clone, Copy)]
pub(crate) struct Children<'a> {
    run: &'a Arc<LiveRun>,
    parent: Option<&'a LiveAgent>,
    launch: Launcher,
}

/// What came of a message.
pub(crate) enum Sending {
    /// The running agent will read it.
    Posted(AgentHandle),
    /// The agent started a new turn on it.
    Resumed(AgentHandle),
}

impl<'a> Children<'a> {
    pub(crate) fn of(parent: &'a LiveAgent, launch: Launcher) -> Self {
        Self { run: parent.run(), parent: Some(parent), launch }
    }

    pub(crate) fn of_host(run: &'a Arc<LiveRun>, launch: Launcher) -> Self {
        Self { run, parent: None, launch }
    }

    /// Sets a call going. One with a `key` finds what an earlier call with that key did, also before a crash.
    pub(crate) async fn serve(self, key: Option<&str>, call: DelegatorCall) -> Pending {
        let served = match call {
            DelegatorCall::Delegate(delegation) => self.delegate(key, delegation),
            DelegatorCall::Child(call) => Box::pin(self.steer(key, call)).await,
            DelegatorCall::Handoff(request) => Box::pin(self.hand_off(key, &request)).await,
        };
        served.unwrap_or_else(|error| match error {
            AgentError::Refused(refusal) => Pending::Ready(Answer::Refused(refusal)),
            other => Pending::Ready(Answer::Error(other.to_string())),
        })
    }

    /// The handle of an agent that the gate has admitted, now or before.
    pub(crate) fn start(self, admitted: Admitted) -> AgentHandle {
        match admitted {
            Admitted::Now(admission) => (self.launch)(admission),
            Admitted::Before(handle) => handle,
            Admitted::Candidates(admissions, handle) => {
                for admission in admissions {
                    (self.launch)(admission);
                }
                handle
            }
        }
    }

    /// Gives a message to a running agent, or admits a stopped one again.
    pub(crate) async fn send(
        self,
        key: Option<&str>,
        id: AgentId,
        text: Arc<str>,
        origin: SpawnOrigin,
    ) -> Result<Sending, AgentError> {
        let key = key.map(str::to_owned);
        loop {
            let ending = {
                let guard = &mut self.run.lock();
                let caller = guard.agent(self.id());
                match caller.served_under(key.as_deref()) {
                    Some(&KeyOutcome::Sent(id)) => return Ok(Sending::Posted(guard.handle(id))),
                    Some(&KeyOutcome::Started(id)) => {
                        return Ok(Sending::Resumed(self.start(self.gate().reattach(guard, id)?)));
                    }
                    Some(&KeyOutcome::Refused(index)) => return Err(guard.state().refusals[index].clone().into()),
                    Some(KeyOutcome::HandedOff) | None => {}
                }
                let agent = guard.agent(id);
                if agent.profile().is_none() {
                    return Err(AgentError::External(id));
                }
                // After a handoff, the lead's children may have tools that it could not grant.
                if self.parent.is_some() && agent.spawned_after_handoffs != Some(caller.handoffs) {
                    return Err(AgentError::NotOwn(id));
                }
                let Some(control) = guard.control(id).cloned() else {
                    let start = Start { origin, key, by_host: self.parent.is_none(), ..Start::default() };
                    let admission = self.gate().resume(guard, id, start, Some(text))?;
                    return Ok(Sending::Resumed((self.launch)(admission)));
                };
                if !control.is_ending() {
                    guard.commit(id, Record::Sent { key, text });
                    return Ok(Sending::Posted(control.handle().clone()));
                }
                control
            };
            // It will read no more messages, so it is resumed once it has stopped. An agent that is ending needs no
            // slot, so the caller may keep its own.
            ending.handle().stopped().await;
        }
    }

    /// Restarts the interrupted background children, which no open call will ask for again.
    pub(crate) fn revive(self) {
        let guard = &mut self.run.lock();
        let is_due = |id: &&AgentId| guard.agent(**id).is_owed && guard.agent(**id).can_continue();
        let due: Vec<_> = guard.agent(self.id()).children.iter().filter(is_due).copied().collect();
        for id in due {
            // If it is refused, that is recorded, and the parent is told that it was interrupted.
            if let Ok(admitted) = self.gate().reattach(guard, id) {
                self.start(admitted);
            }
        }
    }

    /// Waits for the background children whose results the caller has not been told.
    pub(crate) async fn await_owed(self) {
        let running = {
            let guard = self.run.lock();
            // With nothing owed, an agent that has its answer may end with it, even if a drain has just stopped the run.
            if !guard.agent(self.id()).children.iter().any(|&child| guard.agent(child).is_owed) {
                return;
            }
            guard.live_children(self.id(), |_, child| child.is_owed)
        };
        self.answers(running.into_iter().map(|handle| self.when_done(handle)).collect()).await;
    }

    /// Waits for begun calls. An agent gives up its slot meanwhile.
    pub(crate) async fn answers(self, pending: Vec<Pending>) -> Vec<Answer> {
        let has_to_wait = pending.iter().any(|pending| matches!(pending, Pending::Waiting(_)));
        // Agents run in tasks of their own, so waiting for one after the other loses no time.
        let gathering = async {
            let mut answers = Vec::with_capacity(pending.len());
            for pending in pending {
                answers.push(pending.answer().await);
            }
            answers
        };
        let Some(parent) = self.parent else { return gathering.await };
        let answers = if has_to_wait {
            parent.without_slot(Activity::AwaitingChildren, gathering).await
        } else {
            gathering.await
        };
        parent.control().clear_awaited();
        if parent.check_not_stopping().is_err() {
            // The children stopped because this agent is stopping. To record that as their answer would keep a
            // resumed run from continuing them.
            std::future::pending::<()>().await;
        }
        answers
    }

    /// The background children whose final results are among `answers`.
    pub(crate) fn delivered_by(self, answers: &[Answer]) -> Vec<AgentId> {
        let guard = self.run.lock();
        let delivered = answers.iter().filter_map(|answer| match answer {
            Answer::Agent { record, .. } if !record.status.is_live() => {
                let child = guard.agent(record.id);
                // The answer to `diff` or `apply` has other text in place of the result.
                (child.is_owed && child.record.result == record.result).then_some(record.id)
            }
            _ => None,
        });
        delivered.collect()
    }

    fn delegate(self, key: Option<&str>, delegation: Delegation) -> Result<Pending, AgentError> {
        let offer = self.offer();
        let request = SpawnRequest { key: key.map(str::to_owned), ..delegation.into() };
        let handle = self.start(self.gate().spawn(&request, |name| offer.delegate(name).map(Cow::Borrowed))?);
        let is_background = self.run.lock().agent(handle.id()).start.background;
        Ok(if is_background { self.present_state(handle.id(), 0) } else { self.when_done(handle) })
    }

    async fn hand_off(self, key: Option<&str>, request: &HandoffRequest) -> Result<Pending, AgentError> {
        let Some(key) = key.filter(|_| self.parent.is_some_and(|parent| parent.is_lead())) else {
            return Ok(Pending::Ready(Answer::Error("Only the lead can hand the conversation off.".into())));
        };
        let mut target = self.offer().handoff(&request.child_agent_id);
        if let Ok(agent) = target {
            let id = self.id();
            let name = agent.definition.name.as_str().into();
            let mut spawn = Spawning { id, name, task: request.reason.clone().unwrap_or_default(), is_resumed: false };
            target = hooking::ask_about_spawn(self.run, id, &mut spawn).await.map(|()| agent);
        }
        self.gate().hand_off(key, &request.child_agent_id, || target)?;
        Ok(Pending::Ready(Answer::HandedOff))
    }

    /// Serves `__subagent`, which reaches only the caller's own children.
    async fn steer(self, key: Option<&str>, call: ChildCall) -> Result<Pending, AgentError> {
        let seconds = call.timeout.filter(|&seconds| seconds > 0.0);
        let timeout = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let written_id = call.id.as_deref().map(str::trim).filter(|id| !id.is_empty());
        let id = match (call.action, written_id) {
            (ChildAction::List, _) => {
                return Ok(Pending::Ready(Answer::Text(listing::list(self.run.lock().state(), self.id()))));
            }
            (ChildAction::Wait, None) => return Ok(self.with_timeout(timeout, self.when_any_is_done(), None)),
            (_, None) => return Ok(Pending::Ready(Answer::Error("That action needs `id`; `list` shows them.".into()))),
            (_, Some(id)) => self.find_child(id)?,
        };
        let offset = call.offset.unwrap_or(0);
        Ok(match (call.action, call.text) {
            (ChildAction::Wait, _) => {
                let handle = self.run.lock().task_handle(id);
                self.with_timeout(timeout, self.when_done(handle), Some(id))
            }
            (ChildAction::Read, _) => self.present_state(id, offset),
            (ChildAction::Cancel, _) => {
                let handle = self.run.lock().cancel(id, "its parent cancelled it");
                self.when_done(handle)
            }
            (ChildAction::Send, None) => Pending::Ready(Answer::Error("`send` needs `text`.".into())),
            (ChildAction::Send, Some(text)) => match self.send(key, id, text.into(), SpawnOrigin::Autonomous).await? {
                Sending::Posted(_) => self.present_state(id, 0),
                Sending::Resumed(handle) => self.when_done(handle),
            },
            (ChildAction::Diff, _) => self.state_with_text(id, folders::changes(self.run, id).await?.diff, offset),
            (ChildAction::Apply, _) => match self.apply(key, id).await {
                // A parent whose call was interrupted cannot know that it took effect, so to ask again is no mistake.
                Err(AgentError::AlreadyApplied(_)) => {
                    self.state_with_text(id, "Its changes are already applied.".into(), 0)
                }
                other => other?,
            },
            (ChildAction::Discard, _) => {
                apply::discard(self.run, id).await?;
                self.state_with_text(id, "Its changes are discarded.".into(), 0)
            }
            _ => Pending::Ready(Answer::Error("This host has no such action.".into())),
        })
    }

    async fn apply(self, key: Option<&str>, id: AgentId) -> Result<Pending, AgentError> {
        let error = |text: String| Ok(Pending::Ready(Answer::Error(text)));
        // Checked before anyone is asked, so that the diff that is approved is the one that is merged.
        folders::check_vacant(self.run, id)?;
        if self.run.lock().agent(id).has_unverified_work() {
            let refusal = "Refused: its work has not passed its check, so only a person can apply it. `send` it back \
                           to mend the work, or `discard` that.";
            return error(refusal.into());
        }
        let ceiling = self.run.options().resolver.ceiling();
        let authority = self.parent.and_then(LiveAgent::resolved).map_or(ceiling, |parent| &parent.authority);
        if let Some(refusal) = refusal_to_apply(self.run, self.parent, key, authority, id).await? {
            return error(refusal);
        }
        if let Err(stop) = self.begin_apply(key).await {
            return error(format!("Not run: {}.", stop.message));
        }
        let applied = apply::apply(self.run, id).await?;
        if applied.conflicts.is_empty() {
            return Ok(self.state_with_text(id, format!("Applied to: {}", applied.files.join(", ")), 0));
        }
        error(format!(
            "The merge has conflicts in: {}. Each has both sides between markers, or else is as it was, and the agent's \
             side is then only in its worktree.",
            applied.conflicts.join(", ")
        ))
    }

    async fn begin_apply(self, key: Option<&str>) -> Result<(), Stop> {
        match self.parent.zip(key) {
            Some((parent, call)) => parent.begin_side_effects(vec![Record::Began(call.to_owned())]).await,
            None if self.run.lock().is_draining() => Err(Stop::failed("the run is being drained")),
            None => Ok(()),
        }
    }

    fn id(self) -> AgentId {
        self.parent.map_or(self.run.id().root(), LiveAgent::id)
    }

    fn gate(self) -> Gate<'a> {
        Gate::new(self.run, self.parent)
    }

    fn offer(self) -> &'a Offer {
        match self.parent.and_then(LiveAgent::prepared) {
            Some(prepared) => prepared.offer(&self.run.options().resolver, self.run.config()),
            None => self.run.host_offer(),
        }
    }

    /// The caller's child with this id. A whole id is looked up, so that it costs no walk through all the children.
    fn find_child(self, prefix: &str) -> Result<AgentId, AgentError> {
        let guard = self.run.lock();
        let state = guard.state();
        let is_child =
            |id: &AgentId| *id != self.id() && state.agents.contains_key(id) && state.parent_of(*id) == self.id();
        if let Some(id) = prefix.parse().ok().filter(is_child) {
            return Ok(id);
        }
        let children = guard.agent(self.id()).children.iter().copied();
        single_match(prefix, children.filter(|id| id.starts_with(prefix)))
    }

    /// The child's final record. The parent's control learns whom it waits for, which tells when the run may park.
    fn when_done(self, handle: AgentHandle) -> Pending {
        if let Some(record) = handle.record() {
            return Pending::Ready(record.clone().into());
        }
        if let Some(parent) = self.parent {
            let candidates = races::candidates(self.run.lock().state(), handle.id());
            for candidate in candidates {
                parent.control().will_await(candidate);
            }
        }
        Pending::Waiting(async move { handle.wait().await.into() }.boxed())
    }

    /// The first child to stop, of those whose results the caller has not been told.
    fn when_any_is_done(self) -> Pending {
        let guard = self.run.lock();
        let children = guard.agent(self.id()).children.iter().map(|&child| guard.agent(child));
        let due = children.filter(|child| child.is_owed || child.record.status.is_live());
        let handles: Vec<_> = due.map(|child| guard.handle(child.record.id)).collect();
        if let Some(stopped) = handles.iter().find_map(AgentHandle::record) {
            return Pending::Ready(stopped.clone().into());
        }
        if handles.is_empty() {
            return Pending::Ready(Answer::Error(
                "None of your agents is running, and you have all their results.".into(),
            ));
        }
        if let Some(parent) = self.parent {
            parent.control().will_await_first_of(handles.iter().map(AgentHandle::id).collect());
        }
        let waits = handles.into_iter().map(|handle| async move { handle.wait().await }.boxed());
        Pending::Waiting(select_all(waits).map(|(record, ..)| record.into()).boxed())
    }

    /// Gives a wait up after `timeout`, and then says how the awaited child stands, or else all of them.
    fn with_timeout(self, timeout: Option<Duration>, pending: Pending, child: Option<AgentId>) -> Pending {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let Some(deadline) = deadline else { return pending };
        let Pending::Waiting(waiting) = pending else { return pending };
        let run = self.run.clone();
        let caller = self.id();
        let standing = move |_| match child {
            Some(child) => run.lock().agent(child).record.clone().into(),
            None => Answer::Text(format!("None has stopped yet. {}", listing::list(run.lock().state(), caller))),
        };
        Pending::Waiting(timeout_at(deadline, waiting).map(|answer| answer.unwrap_or_else(standing)).boxed())
    }

    /// How the child stands now, with its result from `offset` on.
    fn present_state(self, id: AgentId, offset: usize) -> Pending {
        let record = self.run.lock().agent(id).record.clone().into();
        Pending::Ready(Answer::Agent { record, offset })
    }

    /// How the child stands, with `text` in place of its result.
    fn state_with_text(self, id: AgentId, text: String, offset: usize) -> Pending {
        let mut record = Box::new(self.run.lock().agent(id).record.clone());
        record.result = text.into();
        Pending::Ready(Answer::Agent { record, offset })
    }
}

/// What an agent is about to be told counts as delivered only with the message that tells it, so that a crash between
/// the two neither loses nor repeats it.
#[async_trait]
impl Delegator for Children<'_> {
    async fn begin(&self, call_id: &str, call: DelegatorCall) -> Pending {
        self.serve(Some(call_id), call).await
    }

    async fn wait(&self, pending: Vec<Pending>) -> Vec<Answer> {
        let answers = self.answers(pending).await;
        let children = self.delivered_by(&answers);
        if !children.is_empty() {
            self.run.record(self.id(), Record::Delivering { children, messages: 0 });
        }
        answers
    }

    async fn news(&self, finishing: bool, room: &(dyn Fn(usize) -> usize + Sync)) -> Option<News> {
        let mut allowance = self.run.config().max_result_bytes;
        if finishing {
            if !self.parent.is_some_and(LiveAgent::may_rest) {
                Box::pin(self.await_owed()).await;
            }
            let owed = closing::owed(self.run.lock().state(), self.id()).count();
            if owed > 0 {
                allowance = allowance.min(room(owed));
            }
        }
        let mut guard = self.run.lock();
        let owed = if finishing { closing::owed_results(guard.state(), self.id(), allowance) } else { None };
        let mailbox = &guard.agent(self.id()).mailbox;
        let (children, news) = match owed {
            None if mailbox.is_empty() => return None,
            None => (Vec::new(), News::Messages(mailbox.join("\n\n"))),
            Some((children, text)) if mailbox.is_empty() => (children, News::Results(text)),
            Some((children, text)) => (children, News::Messages(format!("{text}\n\n{}", mailbox.join("\n\n")))),
        };
        let messages = mailbox.len();
        guard.commit(self.id(), Record::Delivering { children, messages });
        Some(news)
    }
}
