//! Serves the delegation tools, for an agent's turn or for a host with a model loop of its own.

use std::sync::Arc;

use depute_config::{Access, SpawnOrigin};
use depute_control_plane::{ResolvedAgent, WriteRights};
use depute_llm::ToolCall;
use depute_turn_runner::{
    AgentId, Answer, ApprovalRequest, Approver, ChildAction, ChildCall, Pending, Refusal, SUBAGENT_TOOL_NAME,
    render_answers,
};
use futures_util::FutureExt;

use crate::{
    AgentError, AgentHandle, Record, SpawnRequest, Start, apply_rights,
    control::Control,
    error::only,
    life::Life,
    state::{AgentState, Served},
    tree::Tree,
};

/// What an agent is being told.
#[derive(Debug, Default)]
pub(crate) struct Delivery {
    children: Vec<AgentId>,
    pub(crate) messages: usize,
}

impl Delivery {
    /// Adds the background children whose final results are among `answers`.
    pub(crate) fn add(&mut self, tree: &Tree, answers: &[Answer]) {
        let core = tree.core.lock();
        self.children.extend(answers.iter().filter_map(|answer| match answer {
            Answer::Agent { record, .. } if !record.status.is_live() => {
                let child = &core.state.agents[&record.id];
                // The answer to `diff` or `apply` has other text in place of the result.
                (child.is_owed && child.record.result == record.result).then_some(record.id)
            }
            _ => None,
        }));
    }

    pub(crate) fn record(self, tree: &Tree, id: AgentId) {
        if self.messages > 0 || !self.children.is_empty() {
            tree.record(id, Record::Delivered { children: self.children, messages: self.messages });
        }
    }
}

/// Whoever calls a delegation tool: an agent, or the host standing in for the built-in lead.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub(crate) tree: &'a Arc<Tree>,
    pub(crate) life: Option<&'a Life>,
}

/// What came of a message.
pub(crate) enum Sending {
    /// The running agent will read it.
    Posted(AgentHandle),
    /// The agent started a new turn on it.
    Resumed(AgentHandle),
}

impl Caller<'_> {
    fn id(self) -> AgentId {
        self.life.map_or(self.tree.id.root(), Life::id)
    }

    pub(crate) fn delegate(
        self,
        request: SpawnRequest,
        resolve: impl FnOnce(&str) -> Result<ResolvedAgent, Refusal>,
    ) -> Pending {
        match self.tree.spawn(self.life, request, resolve) {
            Err(refusal) => Pending::Ready(Answer::Refused(refusal)),
            Ok(handle) if self.tree.core.lock().state.agents[&handle.id].start.background => self.now(handle.id, 0),
            Ok(handle) => when_done(handle),
        }
    }

    /// Serves `__subagent`, which reaches only the caller's own children.
    pub(crate) async fn steer(self, key: Option<&str>, call: ChildCall) -> Pending {
        self.try_steer(key, call).await.unwrap_or_else(|error| match error {
            AgentError::Refused(refusal) => Pending::Ready(Answer::Refused(refusal)),
            other => Pending::Ready(Answer::Error(other.to_string())),
        })
    }

    async fn try_steer(self, key: Option<&str>, call: ChildCall) -> Result<Pending, AgentError> {
        let (id, offset) = (self.child(call.id.trim())?, call.offset.unwrap_or(0));
        Ok(match (call.action, call.text) {
            (ChildAction::Wait, _) => when_done(self.tree.core.lock().handle(id)),
            (ChildAction::Read, _) => self.now(id, offset),
            (ChildAction::Cancel, _) => when_done(self.tree.cancel_agent(id, "its parent cancelled it")),
            (ChildAction::Send, None) => Pending::Ready(Answer::Error("`send` needs `text`.".into())),
            (ChildAction::Send, Some(text)) => match self.send(key, id, text.into(), SpawnOrigin::Autonomous).await? {
                Sending::Posted(_) => self.now(id, 0),
                Sending::Resumed(handle) => when_done(handle),
            },
            (ChildAction::Diff, _) => self.saying(id, self.tree.changes(id).await?.diff, offset),
            (ChildAction::Apply, _) => match self.apply(id).await {
                // A parent whose call was interrupted cannot know that it took effect, so to ask again is no mistake.
                Err(AgentError::AlreadyApplied(_)) => self.saying(id, "Its changes are already applied.".into(), 0),
                other => other?,
            },
        })
    }

    /// Gives a message to a running agent, or admits a stopped one again.
    pub(crate) async fn send(
        self,
        key: Option<&str>,
        id: AgentId,
        text: Arc<str>,
        origin: SpawnOrigin,
    ) -> Result<Sending, AgentError> {
        let (tree, key) = (self.tree, key.map(str::to_owned));
        loop {
            let ending = {
                let core = &mut *tree.core.lock();
                match key.as_ref().and_then(|key| core.state.agents[&self.id()].served.get(key)) {
                    Some(&Served::Sent(id)) => return Ok(Sending::Posted(core.handle(id))),
                    Some(&Served::Started(id)) => return Ok(Sending::Resumed(tree.reattach(core, self.life, id)?)),
                    Some(&Served::Refused(index)) => return Err(core.state.refusals[index].clone().into()),
                    Some(Served::HandedOff) | None => {}
                }
                let agent = &core.state.agents[&id];
                agent.profile().ok_or(AgentError::External(id))?;
                // After a handoff, the lead's children may have tools that it could not grant.
                if self.life.and_then(Life::profile).is_some_and(|own| agent.granted_by != Some(own.index)) {
                    return Err(AgentError::NotOwn(id));
                }
                let Some(control) = core.live.get(&id).cloned() else {
                    let start = Start { origin, key, by_host: self.life.is_none(), background: false };
                    return Ok(Sending::Resumed(tree.resume(core, self.life, id, start, Some(text))?));
                };
                if !control.cancel.is_cancelled() {
                    tree.commit(core, id, Record::Sent { key, text });
                    return Ok(Sending::Posted(control.handle.clone()));
                }
                control
            };
            // An agent that is ending needs no slot, so the caller may keep its own.
            ending.handle.done.wait().await;
        }
    }

    async fn apply(self, id: AgentId) -> Result<Pending, AgentError> {
        // Checked before anyone is asked, so that the diff that is approved is the one that is merged.
        self.tree.check_vacant(id)?;
        if let Some(why) = self.refusal_to_apply(id).await? {
            return Ok(Pending::Ready(Answer::Error(format!("Refused: {why}."))));
        }
        let applied = self.tree.apply(id).await?;
        Ok(if applied.conflicts.is_empty() {
            self.saying(id, format!("Applied to: {}", applied.files.join(", ")), 0)
        } else {
            let files = applied.conflicts.join(", ");
            Pending::Ready(Answer::Error(format!("The merge has conflicts, with both sides kept, in: {files}")))
        })
    }

    /// Why the caller may not apply the worktree of `id`, if it may not. Where a rule says so, the user is asked.
    async fn refusal_to_apply(self, id: AgentId) -> Result<Option<String>, AgentError> {
        let ceiling = self.tree.options.resolver.ceiling();
        let authority = self.life.and_then(Life::profile).map_or(ceiling, |profile| &profile.agent.authority);
        let rights = WriteRights::of(authority);
        // An inspection is slow, so it is made only if the verdict or the user needs it.
        match rights.on_every_file() {
            Some(Access::Allow) => return Ok(None),
            Some(Access::Deny) => return Ok(Some("`apply` needs the right to write files".into())),
            Some(Access::Ask) | None => {}
        }
        let changes = self.tree.changes(id).await?;
        match apply_rights::strictest(&rights, &self.tree.options, &changes.files) {
            None | Some((Access::Allow, _)) => return Ok(None),
            Some((Access::Deny, file)) => {
                return Ok(Some(format!("`apply` needs the right to write `{file}`, so nothing is applied")));
            }
            Some((Access::Ask, _)) => {}
        }
        let call = ToolCall::new(SUBAGENT_TOOL_NAME, serde_json::json!({"action": "apply", "id": id}));
        let request = ApprovalRequest::new(call, Some(changes.diff));
        let decision = match self.life {
            Some(life) => life.approve(request).await,
            None => self.tree.ask(self.id(), request).await,
        };
        Ok((!decision.is_granted()).then(|| "the user did not approve this call".into()))
    }

    /// The results that the caller is still owed by background children that have stopped.
    pub(crate) fn owed_results(self, delivery: &mut Delivery) -> Option<String> {
        let core = self.tree.core.lock();
        let children = core.state.agents[&self.id()].children.iter().map(|child| &core.state.agents[child]);
        let owed: Vec<_> = children.filter(|child| child.is_owed && !child.record.status.is_live()).collect();
        delivery.children.extend(owed.iter().map(|child| child.record.id));
        let answers: Vec<_> = owed.iter().map(|child| Answer::from(child.record.clone())).collect();
        let results = render_answers(&answers, self.tree.config.max_result_bytes).join("\n");
        (!owed.is_empty())
            .then(|| format!("Your background agents have stopped. Answer with their results:\n{results}"))
    }

    pub(crate) fn live_children(self, wanted: impl Fn(&Control, &AgentState) -> bool) -> Vec<AgentHandle> {
        let core = self.tree.core.lock();
        let live = core.state.agents[&self.id()].children.iter().filter_map(|child| core.live.get(child));
        live.filter(|it| wanted(it, &core.state.agents[&it.handle.id])).map(|it| it.handle.clone()).collect()
    }

    fn child(self, prefix: &str) -> Result<AgentId, AgentError> {
        let state = &self.tree.core.lock().state;
        let is_child =
            |id: &AgentId| *id != self.id() && state.agents.contains_key(id) && state.parent_of(*id) == self.id();
        let by_prefix =
            || only(prefix, state.agents[&self.id()].children.iter().copied().filter(|id| id.starts_with(prefix)));
        prefix.parse().ok().filter(is_child).map_or_else(by_prefix, Ok)
    }

    fn now(self, id: AgentId, offset: usize) -> Pending {
        let record = self.tree.core.lock().state.agents[&id].record.clone().into();
        Pending::Ready(Answer::Agent { record, offset })
    }

    /// How the child stands, with `text` in place of its result.
    fn saying(self, id: AgentId, text: String, offset: usize) -> Pending {
        let mut record = Box::new(self.tree.core.lock().state.agents[&id].record.clone());
        record.result = text.into();
        Pending::Ready(Answer::Agent { record, offset })
    }
}

pub(crate) fn when_done(handle: AgentHandle) -> Pending {
    match handle.done.get() {
        Some(record) => Pending::Ready(Answer::Agent { record: record.clone(), offset: 0 }),
        None => Pending::Waiting(async move { handle.wait().await.into() }.boxed()),
    }
}

/// Agents run in tasks of their own, so waiting for one after the other loses no time.
pub(crate) async fn answers(pending: Vec<Pending>) -> Vec<Answer> {
    let mut answers = Vec::with_capacity(pending.len());
    for pending in pending {
        answers.push(pending.answer().await);
    }
    answers
}
