//! The one gate. [`Gate::admit`] decides every start, resume and handoff, and only this module makes the
//! [`Admission`] that a launch takes.
//!
//! 1. A decision and its record are made under one hold of the run's lock, so two requests cannot both take the last
//!    spawn, and no agent is admitted to a run that has closed.
//! 2. Every refusal is recorded. A request with a key gets the same agent or the same refusal when it is made again.
//! 3. Nothing here waits. Slots, hooks and approvals are for the admitted agent's own task.

pub(crate) mod prospect;
pub(crate) mod terms;
pub(crate) mod vetting;

use std::{borrow::Cow, sync::Arc};

use depute_config::{
    IsolationMode, SpawnOrigin,
    verification::{BestOf, Candidate},
};
use depute_control_plane::{ModelError, ResolvedAgent};
use depute_llm::ToolSpec;
use depute_turn_runner::{AgentId, Estimate, Refusal, RefusalReason, Status};
use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;

use self::vetting::{Found, NewAgent, Vetted, Vetter, unavailable};
use crate::{
    AgentHandle, Record, SpawnRequest,
    agent::{AgentKind, LiveAgent},
    capacity::ledger::Payer,
    closing,
    live::{LiveRun, RunGuard},
    prepared::{PreparedAgent, PreparedChildren, refusal_before_target},
    record::{Role, Spawn, Start},
    request::Kind,
    state::{KeyOutcome, races},
    worktrees::inheritance,
};

/// An agent that is recorded as queued, and has no task yet. The run cannot close until it has been launched and has
/// ended.
#[must_use = "an admitted agent must be launched"]
pub(crate) struct Admission {
    agent: LiveAgent,
    keeps_run_open: TaskTrackerToken,
}

impl Admission {
    pub(crate) fn into_parts(self) -> (LiveAgent, TaskTrackerToken) {
        (self.agent, self.keeps_run_open)
    }
}

/// What came of asking for an agent.
#[must_use = "an admitted agent must be launched"]
pub(crate) enum Admitted {
    Now(Admission),
    /// The same request was admitted before, and its agent runs or has ended.
    Before(AgentHandle),
    /// These candidates are admitted now, and the handle waits for all of the task's.
    Candidates(Vec<Admission>, AgentHandle),
}

/// The facts about a start, a resume or a handoff on which the gate decides.
struct AdmissionFacts<'a> {
    /// The call or task that asks, under which a refusal is recorded.
    key: Option<&'a String>,
    name: &'a str,
    origin: SpawnOrigin,
    depth: u32,
    /// False for work that was counted before it was interrupted.
    is_new_work: bool,
    /// A person listed the work, so it does not count against `max_spawns`.
    is_uncounted: bool,
    /// The agent whose budgets would pay.
    payer: AgentId,
    /// The size of the history that its first request would carry.
    bytes: usize,
}

/// One of the agents that a request asks for.
struct RequestedAgent<'r> {
    request: &'r SpawnRequest,
    candidate: Option<&'r Candidate>,
    id: AgentId,
    /// The first of the candidates, if there are several.
    group: Option<AgentId>,
}

/// What a target check has found. The gate needs its agent, to tell whether a first request fits the budget.
trait Target {
    /// `None` for a command or a check, which only time bounds.
    fn agent(&self) -> Option<&ResolvedAgent>;
}

impl Target for &ResolvedAgent {
    fn agent(&self) -> Option<&ResolvedAgent> {
        Some(self)
    }
}

impl Target for Vetted<AgentKind> {
    fn agent(&self) -> Option<&ResolvedAgent> {
        if let AgentKind::Defined(prepared) = &self.target { Some(prepared.resolved()) } else { None }
    }
}

impl Target for Vetted<NewAgent<'_>> {
    fn agent(&self) -> Option<&ResolvedAgent> {
        self.target.found.agent()
    }
}

/// The gate, bound to the caller whose authority and budget it checks against.
#[derive(Clone, Copy)]
pub(crate) struct Gate<'a> {
    run: &'a Arc<LiveRun>,
    /// `None` for the host, which stands in for the built-in lead.
    caller: Option<&'a LiveAgent>,
}

impl<'a> Gate<'a> {
    pub(crate) fn new(run: &'a Arc<LiveRun>, caller: Option<&'a LiveAgent>) -> Self {
        Self { run, caller }
    }

    /// Checks mode, depth, target, spawn count and budget, in that order. `find` is the target check.
    fn admit<T: Target>(
        self,
        guard: &mut RunGuard<'_>,
        facts: &AdmissionFacts<'_>,
        find: impl FnOnce(&RunGuard<'_>) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let decision = self.decide(guard, facts, find);
        if let Err(refusal) = &decision {
            let refused = Record::Refused { key: facts.key.cloned(), refusal: refusal.clone().into() };
            guard.commit(self.caller_id(), refused);
        }
        decision
    }

    fn decide<T: Target>(
        self,
        guard: &mut RunGuard<'_>,
        facts: &AdmissionFacts<'_>,
        find: impl FnOnce(&RunGuard<'_>) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let name = facts.name;
        let config = self.run.config();
        if guard.is_closed() {
            let message = "the run has ended".into();
            return Err(Refusal { message, ..Refusal::new(name, RefusalReason::DelegationDisabled) });
        }
        if let Some(reason) = refusal_before_target(config, facts.origin, facts.depth) {
            return Err(Refusal::new(name, reason));
        }
        let target = find(guard)?;
        let is_counted = facts.is_new_work && !facts.is_uncounted;
        if is_counted && guard.spawns() >= config.max_spawns {
            return Err(Refusal::new(name, RefusalReason::SpawnLimit));
        }
        if !self.can_afford(guard, facts, target.agent()) {
            return Err(Refusal::new(name, RefusalReason::BudgetExhausted));
        }
        Ok(target)
    }

    /// Whether there is time left, and room for a first request. Interrupted work is let through while anything is
    /// left, since it may have an answer that needs no request.
    fn can_afford(self, guard: &mut RunGuard<'_>, facts: &AdmissionFacts<'_>, agent: Option<&ResolvedAgent>) -> bool {
        let payer = Payer { account: guard.account(facts.payer), is_lead: false };
        let fits = |agent: &ResolvedAgent| {
            if agent.is_external() {
                return !self.run.ledger().is_used_up(payer);
            }
            let tools: usize = agent.authority.tools().iter().map(ToolSpec::size).sum();
            // A token is at least one byte long, so the count of bytes bounds that of tokens.
            let bytes = (facts.bytes + tools + agent.definition.instructions.len()) as u64;
            let input = if facts.is_new_work { bytes + Estimate::FRAMING_TOKENS } else { 0 };
            self.run.ledger().has_room(payer, input, agent.models.first().info.price)
        };
        agent.is_none_or(fits) && guard.deadline(false).is_none_or(|end| Instant::now() < end)
    }

    /// Admits a new child of the caller, or several candidates. `resolve` finds a target among those that the caller has.
    pub(crate) fn spawn(
        self,
        request: &SpawnRequest,
        resolve: impl Fn(&str) -> Result<Cow<'a, ResolvedAgent>, Refusal>,
    ) -> Result<Admitted, Refusal> {
        let named = match request.kind {
            Kind::Definition => Some(resolve(request.target())),
            Kind::External => Some(self.vetter().bare_external(request.target())),
            Kind::Command | Kind::Check => None,
        };
        let guard = &mut self.run.lock();
        match guard.agent(self.caller_id()).served_under(request.key.as_deref()) {
            Some(&KeyOutcome::Started(id)) => return self.reattach_all(guard, id),
            Some(&KeyOutcome::Refused(index)) => return Err(guard.state().refusals[index].clone()),
            _ => {}
        }
        let named_agent = named.as_ref().and_then(|resolved| resolved.as_deref().ok());
        let candidates = request.best_of(named_agent).map_or(&[][..], BestOf::candidates);
        let first = AgentId::random();
        let group = (candidates.len() > 1).then_some(first);
        let mut spawn_candidate = |candidate: Option<&Candidate>, id| {
            let find = || self.vetter().find(request, named.as_ref(), candidate, &resolve);
            self.spawn_one(guard, &RequestedAgent { request, candidate, id, group }, find)
        };
        let admission = spawn_candidate(candidates.first(), first)?;
        if group.is_none() {
            return Ok(Admitted::Now(admission));
        }
        // A later candidate's refusal is recorded, and the others race without it.
        let others =
            candidates[1..].iter().filter_map(|candidate| spawn_candidate(Some(candidate), AgentId::random()).ok());
        let admissions = std::iter::once(admission).chain(others).collect();
        Ok(Admitted::Candidates(admissions, guard.task_handle(first)))
    }

    fn spawn_one(
        self,
        guard: &mut RunGuard<'_>,
        requested: &RequestedAgent<'_>,
        find: impl FnOnce() -> Result<Vetted<NewAgent<'a>>, Refusal>,
    ) -> Result<Admission, Refusal> {
        let &RequestedAgent { request, candidate, id, group } = requested;
        let parent = self.caller_id();
        let delegation = &request.delegation;
        let depth = guard.agent(parent).record.depth + 1;
        let forked = delegation.fork == Some(true);
        let inherited_bytes = if forked { guard.agent(parent).thread.history().size() } else { 0 };
        let own_bytes =
            delegation.task.len() + delegation.context.as_ref().map_or(0, String::len) + request.inputs.len();
        // Of several candidates only the first has the key. The others are found through it.
        let key = request.key.as_ref().filter(|_| group.is_none_or(|first| first == id));
        let is_uncounted = request.is_listed && !self.run.config().limits_listed_work();
        let facts = AdmissionFacts {
            key,
            name: candidate.and_then(Candidate::agent).unwrap_or(request.target()),
            origin: request.origin,
            depth,
            is_new_work: true,
            is_uncounted,
            payer: parent,
            bytes: own_bytes + inherited_bytes,
        };
        let Vetted { target: NewAgent { found, terms }, verifier } = self.admit(guard, &facts, |_| find())?;

        let mut isolation = self.run.config().isolation;
        let mut prefers_background = false;
        let (kind, role) = match found {
            Found::Other(kind, role) => (kind, role),
            Found::Resolved(agent) => {
                isolation = agent.isolation(isolation);
                prefers_background = agent.definition.background;
                let prepared = self.children().prepare(&agent, depth, || guard.record_profile(&agent));
                let role = Role::Profile(prepared.profile());
                (AgentKind::Defined(prepared), role)
            }
        };
        let starts_from: Vec<_> =
            request.starts_from.iter().copied().filter(|id| guard.state().agents.contains_key(id)).collect();
        let has_rivals_or_sources = group.is_some() || !inheritance::sources(guard.state(), &starts_from).is_empty();
        let by_host = self.caller.is_none();
        let background = delegation.background.unwrap_or(prefers_background && !by_host);
        let spawn = Spawn {
            parent,
            role,
            start: Start {
                origin: request.origin,
                key: key.cloned(),
                by_host,
                background,
                is_uncounted,
                is_retry: false,
            },
            prompt: terms.prompt,
            forked,
            isolated: terms.needs_worktree || has_rivals_or_sources || isolation == IsolationMode::Worktree,
            result_schema: terms.result_schema,
            assurance: terms.assurance,
            candidate_of: group,
            starts_from,
            label: request.label.clone(),
        };
        guard.commit(id, Record::Spawned(spawn.into()));
        Ok(self.admission(guard, id, Vetted { target: kind, verifier }))
    }

    /// Lets a stopped sub-agent go on: with a `prompt` as a new turn, and without one where it left off.
    pub(crate) fn resume(
        self,
        guard: &mut RunGuard<'_>,
        id: AgentId,
        start: Start,
        prompt: Option<Arc<str>>,
    ) -> Result<Admission, Refusal> {
        let agent = guard.agent(id);
        let name = agent.record.agent_id.clone();
        // A command takes no message. It simply runs again.
        let prompt = prompt.filter(|_| agent.profile().is_some());
        let facts = AdmissionFacts {
            key: start.key.as_ref(),
            name: &name,
            origin: start.origin,
            depth: agent.record.depth,
            is_new_work: prompt.is_some(),
            is_uncounted: start.is_uncounted,
            payer: id,
            bytes: agent.thread.history().size(),
        };
        let vetted = self.admit(guard, &facts, |guard| self.vet_again(guard, id, facts.is_new_work))?;
        // What an agent was about to do when it was stopped for good is not done behind the new prompt's back.
        if !guard.agent(id).record.status.is_resumable() {
            guard.close_open_step(id);
        }
        guard.commit(id, Record::Resumed { start, prompt });
        Ok(self.admission(guard, id, vetted))
    }

    /// The target check of a stopped agent: its recorded profile and its checks must be within today's authority.
    fn vet_again(self, guard: &RunGuard<'_>, id: AgentId, is_new_work: bool) -> Result<Vetted<AgentKind>, Refusal> {
        let agent = guard.agent(id);
        let name = &agent.record.agent_id;
        let kind = match agent.role {
            Some(Role::Profile(profile)) => {
                let restored = self.restore(guard, profile, agent.record.depth);
                let mut prepared = restored.map_err(|error| unavailable(name, error))?;
                self.vetter().check_worker(prepared.resolved())?;
                if is_new_work {
                    prepared = prepared.within_todays_definition(&self.run.options().resolver);
                }
                AgentKind::Defined(prepared)
            }
            Some(Role::Command) => AgentKind::Command,
            Some(Role::Check) => AgentKind::Check,
            Some(Role::External(_)) | None => {
                return Err(unavailable(name, "the journal has no session of this external agent"));
            }
        };
        let mut vetted = Vetted { target: kind, verifier: None };
        vetted.verifier = self.vetter().verifier(name, vetted.agent(), agent.progress.assurance.as_ref())?;
        Ok(vetted)
    }

    /// Finds an agent that was admitted before. If it was interrupted, it passes today's gate with its recorded
    /// origin, uncounted.
    pub(crate) fn reattach(self, guard: &mut RunGuard<'_>, id: AgentId) -> Result<Admitted, Refusal> {
        if guard.agent(id).can_continue() && guard.agent(id).record.has_lost() {
            guard.cancel(id, "another candidate passed first");
        }
        let agent = guard.agent(id);
        if !agent.can_continue() {
            return Ok(Admitted::Before(guard.handle(id)));
        }
        let start = Start { by_host: self.caller.is_none(), ..agent.start.clone() };
        let admission = self.resume(guard, id, start, None);
        // The caller's model is told of the refusal and goes on, so a decision would come too late.
        if admission.is_err() && self.caller.is_some() && guard.agent(id).questions.any_open() {
            guard.cancel(id, "it was refused when the run was resumed");
        }
        admission.map(Admitted::Now)
    }

    /// [Reattaches](Self::reattach) every candidate for the task of `id`.
    pub(crate) fn reattach_all(self, guard: &mut RunGuard<'_>, id: AgentId) -> Result<Admitted, Refusal> {
        self.for_candidates(guard, id, |guard, candidate| self.reattach(guard, candidate))
    }

    /// Gives a task that had ended without completing another chance, with its history and its worktree.
    pub(crate) fn retry(self, guard: &mut RunGuard<'_>, id: AgentId) -> Result<Admitted, Refusal> {
        self.for_candidates(guard, id, |guard, candidate| {
            let agent = guard.agent(candidate);
            let status = agent.record.status;
            let needs_no_retry = status == Status::Completed || status.is_live() || agent.record.has_lost();
            // To retry a command in doubt is to run it again, which only an ended one does.
            let simply_continues = agent.can_continue() && !agent.progress.has_begun_command;
            if needs_no_retry || simply_continues || !agent.can_be_resumed() {
                return self.reattach(guard, candidate);
            }
            // A request that failed is simply made again, with no new prompt.
            let request_failed =
                matches!(status, Status::Failed | Status::BudgetExhausted) && !agent.thread.has_answered();
            let prompt = (!request_failed).then(|| closing::retry_prompt(&agent.record).into());
            let start = Start { is_retry: true, ..agent.start.clone() };
            guard.cancel(candidate, "it was interrupted");
            self.resume(guard, candidate, start, prompt).map(Admitted::Now)
        })
    }

    /// Calls `admit` for each candidate for the task of `id`. A refusal is returned only if none is newly admitted.
    fn for_candidates(
        self,
        guard: &mut RunGuard<'_>,
        id: AgentId,
        admit: impl Fn(&mut RunGuard<'_>, AgentId) -> Result<Admitted, Refusal>,
    ) -> Result<Admitted, Refusal> {
        if guard.agent(id).record.candidacy.is_none() {
            return admit(guard, id);
        }
        let mut admissions = Vec::new();
        let mut refusal = None;
        for candidate in races::candidates(guard.state(), id) {
            match admit(guard, candidate) {
                Ok(Admitted::Now(admission)) => admissions.push(admission),
                Ok(_) => {}
                Err(refused) => refusal = Some(refused),
            }
        }
        match refusal.filter(|_| admissions.is_empty()) {
            Some(refusal) => Err(refusal),
            None => Ok(Admitted::Candidates(admissions, guard.task_handle(id))),
        }
    }

    /// Makes the lead another agent, which `find` gives with no more than the present one may grant.
    pub(crate) fn hand_off(
        self,
        key: &str,
        name: &str,
        find: impl FnOnce() -> Result<&'a ResolvedAgent, Refusal>,
    ) -> Result<(), Refusal> {
        let root = self.run.id().root();
        let key = key.to_owned();
        let guard = &mut self.run.lock();
        if let Some(&KeyOutcome::Refused(index)) = guard.state().root().served.get(&key) {
            return Err(guard.state().refusals[index].clone());
        }
        let facts = AdmissionFacts {
            key: Some(&key),
            name,
            origin: SpawnOrigin::Autonomous,
            depth: 1,
            is_new_work: true,
            is_uncounted: false,
            payer: root,
            bytes: 0,
        };
        let agent = self.admit(guard, &facts, |_| find())?;
        let profile = guard.record_profile(agent);
        guard.commit(root, Record::HandedOff { profile, key: Some(key) });
        Ok(())
    }

    /// The admission of the lead, which `record` makes live. A lead is no sub-agent, so no check applies to it.
    pub(crate) fn admit_lead(self, guard: &mut RunGuard<'_>, lead: Arc<PreparedAgent>, record: Record) -> Admission {
        let root = self.run.id().root();
        guard.commit(root, record);
        self.admission(guard, root, Vetted { target: AgentKind::Defined(lead), verifier: None })
    }

    /// A recorded profile, within what the caller can grant today.
    pub(crate) fn restore(
        self,
        guard: &RunGuard<'_>,
        profile: usize,
        depth: u32,
    ) -> Result<Arc<PreparedAgent>, ModelError> {
        let parent = self.caller.and_then(LiveAgent::resolved);
        let saved = &guard.state().profiles[profile];
        self.children().restore(&self.run.options().resolver, parent, profile, saved, depth)
    }

    fn admission(self, guard: &mut RunGuard<'_>, id: AgentId, vetted: Vetted<AgentKind>) -> Admission {
        let control = guard.add_control(id, self.caller.map(LiveAgent::id));
        let above = self.caller.map_or(self.run.span(), LiveAgent::span);
        let agent = LiveAgent::new(self.run, guard, control, vetted.target, above).verified_by(vetted.verifier);
        Admission { agent, keeps_run_open: self.run.tasks().token() }
    }

    fn vetter(self) -> Vetter<'a> {
        Vetter::new(self.run.options(), self.caller.and_then(LiveAgent::resolved))
    }

    fn caller_id(self) -> AgentId {
        self.caller.map_or(self.run.id().root(), LiveAgent::id)
    }

    fn children(self) -> &'a PreparedChildren {
        self.caller.and_then(LiveAgent::prepared).map_or(self.run.host_children(), PreparedAgent::children)
    }
}
