//! The one gate. [`Gate::admit`] decides every start, resume and handoff, and only this module makes the
//! [`Admission`] that a launch takes.

use std::{borrow::Cow, sync::Arc};

use depute_config::{BestOf, Candidate, IsolationMode, SpawnOrigin};
use depute_control_plane::{ModelError, ResolvedAgent};
use depute_llm::ToolSpec;
use depute_turn_runner::{AgentId, Estimate, Refusal, RefusalReason, Status};
use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::{
    AgentHandle, Record, Role, Spawn, SpawnRequest, Start,
    agent::{AgentKind, LiveAgent},
    closing,
    ledger::Payer,
    live::{LiveRun, RunGuard},
    order::Order,
    prepared::{PreparedAgent, PreparedChildren, refusal_before_target},
    request::Kind,
    state::{Served, races},
    vetting::{Found, Vetted, Vetter, unavailable},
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

/// What the gate needs to know.
struct Application<'a> {
    key: Option<&'a String>,
    name: &'a str,
    origin: SpawnOrigin,
    depth: u32,
    /// False for work that was counted before it was interrupted.
    is_new_work: bool,
    /// A person listed it.
    is_uncounted: bool,
    /// The agent whose budgets would pay.
    payer: AgentId,
    /// The size of the history that its first request would carry.
    bytes: usize,
}

/// One of the agents that a request asks for.
struct Entrant<'r> {
    request: &'r SpawnRequest,
    candidate: Option<&'r Candidate>,
    id: AgentId,
    /// The first of the candidates, if there are several.
    group: Option<AgentId>,
}

/// What the gate weighs of a target.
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

impl Target for Vetted<(Found<'_>, Order)> {
    fn agent(&self) -> Option<&ResolvedAgent> {
        self.target.0.agent()
    }
}

/// The gate, as one caller stands before it.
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
        application: &Application<'_>,
        find: impl FnOnce(&RunGuard<'_>) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let &Application { key, name, origin, depth, is_new_work, is_uncounted, .. } = application;
        let refuse = |reason| Err(Refusal::new(name, reason));
        let check = |guard: &mut RunGuard<'_>| {
            if guard.is_closed() {
                let message = "the run has ended".into();
                return Err(Refusal { message, ..Refusal::new(name, RefusalReason::DelegationDisabled) });
            }
            if let Some(reason) = refusal_before_target(self.run.config(), origin, depth) {
                return refuse(reason);
            }
            let target = find(guard)?;
            if is_new_work && !is_uncounted && guard.spawns() >= self.run.config().max_spawns {
                return refuse(RefusalReason::SpawnLimit);
            }
            if !self.can_afford(guard, application, target.agent()) {
                return refuse(RefusalReason::BudgetExhausted);
            }
            Ok(target)
        };
        check(guard).inspect_err(|refusal| {
            guard.commit(self.caller_id(), Record::Refused { key: key.cloned(), refusal: refusal.clone().into() });
        })
    }

    /// Whether there is time left, and room for a first request. Interrupted work is let through while anything is
    /// left, since it may have an answer that needs no request.
    fn can_afford(
        self,
        guard: &mut RunGuard<'_>,
        application: &Application<'_>,
        agent: Option<&ResolvedAgent>,
    ) -> bool {
        let payer = Payer { account: guard.account(application.payer), is_lead: false };
        let fits = |agent: &ResolvedAgent| {
            if agent.is_external() {
                return !self.run.ledger().is_used_up(payer);
            }
            let tools: usize = agent.authority.tools().iter().map(ToolSpec::size).sum();
            let bytes = (application.bytes + tools + agent.definition.instructions.len()) as u64;
            let input = if application.is_new_work { bytes + Estimate::FRAMING_TOKENS } else { 0 };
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
        match request.key.as_ref().and_then(|key| guard.agent(self.caller_id()).served.get(key)) {
            Some(&Served::Started(id)) => return self.reattach_all(guard, id),
            Some(&Served::Refused(index)) => return Err(guard.state().refusals[index].clone()),
            _ => {}
        }
        let own = named.iter().flatten().find_map(|agent| agent.definition.verification.best_of.as_ref());
        let candidates = request.verification.best_of.as_ref().or(own).map_or(&[][..], BestOf::candidates);
        let first = AgentId::random();
        let group = (candidates.len() > 1).then_some(first);
        let mut enter = |candidate: Option<&Candidate>, id| {
            let find = || self.vetter().find(request, named.as_ref(), candidate, &resolve);
            self.spawn_one(guard, &Entrant { request, candidate, id, group }, find)
        };
        let admission = enter(candidates.first(), first)?;
        if group.is_none() {
            return Ok(Admitted::Now(admission));
        }
        // A later candidate's refusal is recorded, and the others race without it.
        let others = candidates[1..].iter().filter_map(|candidate| enter(Some(candidate), AgentId::random()).ok());
        let admissions = std::iter::once(admission).chain(others).collect();
        Ok(Admitted::Candidates(admissions, guard.task_handle(first)))
    }

    fn spawn_one(
        self,
        guard: &mut RunGuard<'_>,
        entrant: &Entrant<'_>,
        find: impl FnOnce() -> Result<Vetted<(Found<'a>, Order)>, Refusal>,
    ) -> Result<Admission, Refusal> {
        let (&Entrant { request, candidate, id, group }, parent) = (entrant, self.caller_id());
        let delegation = &request.delegation;
        let depth = guard.agent(parent).record.depth + 1;
        let forked = delegation.fork == Some(true);
        let inherited_bytes = if forked { guard.agent(parent).thread.history().size() } else { 0 };
        let own_bytes =
            delegation.task.len() + delegation.context.as_ref().map_or(0, String::len) + request.inputs.len();
        let key = request.key.as_ref().filter(|_| group.is_none_or(|first| first == id));
        let is_uncounted = request.is_listed && !self.run.config().limits_listed_work();
        let application = Application {
            key,
            name: candidate.and_then(Candidate::agent).unwrap_or(request.target()),
            origin: request.origin,
            depth,
            is_new_work: true,
            is_uncounted,
            payer: parent,
            bytes: own_bytes + inherited_bytes,
        };
        let Vetted { target: (found, order), verifier } = self.admit(guard, &application, |_| find())?;
        let setting = self.run.config().isolation;
        let (kind, role, isolation, background) = match found {
            Found::Other(kind, role) => (kind, role, setting, false),
            Found::Resolved(agent) => {
                let prepared = self.children().prepare(&agent, depth, || guard.record_profile(&agent));
                let role = Role::Profile(prepared.profile());
                (AgentKind::Defined(prepared), role, agent.isolation(setting), agent.definition.background)
            }
        };
        let starts_from: Vec<_> =
            request.starts_from.iter().copied().filter(|id| guard.state().agents.contains_key(id)).collect();
        let has_rivals_or_sources = group.is_some() || !inheritance::sources(guard.state(), &starts_from).is_empty();
        let background = delegation.background.unwrap_or(background && self.caller.is_some());
        let by_host = self.caller.is_none();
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
            prompt: order.prompt,
            forked,
            isolated: order.needs_worktree || has_rivals_or_sources || isolation == IsolationMode::Worktree,
            result_schema: order.result_schema,
            assurance: order.assurance,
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
        let (name, depth, role) = (agent.record.agent_id.clone(), agent.record.depth, agent.role.clone());
        // A command takes no message. It simply runs again.
        let prompt = prompt.filter(|_| agent.profile().is_some());
        let application = Application {
            key: start.key.as_ref(),
            name: &name,
            origin: start.origin,
            depth,
            is_new_work: prompt.is_some(),
            is_uncounted: start.is_uncounted,
            payer: id,
            bytes: agent.thread.history().size(),
        };
        let vetted = self.admit(guard, &application, |guard| {
            let kind = match role {
                Some(Role::Profile(profile)) => {
                    let restored = self.restore(guard, profile, depth).map_err(|error| unavailable(&name, error))?;
                    self.vetter().check_worker(restored.resolved())?;
                    let resolver = &self.run.options().resolver;
                    AgentKind::Defined(if prompt.is_some() {
                        restored.within_todays_definition(resolver)
                    } else {
                        restored
                    })
                }
                Some(Role::Command) => AgentKind::Command,
                Some(Role::Check) => AgentKind::Check,
                Some(Role::External(_)) | None => {
                    return Err(unavailable(&name, "the journal has no session of this external agent"));
                }
            };
            let mut vetted = Vetted { target: kind, verifier: None };
            vetted.verifier =
                self.vetter().verifier(&name, vetted.agent(), guard.agent(id).progress.assurance.as_ref())?;
            Ok(vetted)
        })?;
        // What an agent was about to do when it was stopped for good is not done behind the new prompt's back.
        if !guard.agent(id).record.status.is_resumable()
            && let Some(results) = closing::open_step(guard.state(), id, self.run.config().max_result_bytes)
        {
            guard.commit(id, Record::Message(results));
        }
        guard.commit(id, Record::Resumed { start, prompt });
        Ok(self.admission(guard, id, vetted))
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
        if admission.is_err() && self.caller.is_some() && guard.agent(id).questions.open().next().is_some() {
            guard.cancel(id, "it was refused when the run was resumed");
        }
        admission.map(Admitted::Now)
    }

    /// The same for all the candidates of the task of `id`.
    pub(crate) fn reattach_all(self, guard: &mut RunGuard<'_>, id: AgentId) -> Result<Admitted, Refusal> {
        self.for_candidates(guard, id, |guard, candidate| self.reattach(guard, candidate))
    }

    /// Gives a task that had ended without completing another chance, with its history and its worktree.
    pub(crate) fn retry(self, guard: &mut RunGuard<'_>, id: AgentId) -> Result<Admitted, Refusal> {
        self.for_candidates(guard, id, |guard, candidate| {
            let agent = guard.agent(candidate);
            let prompt = match agent.record.status {
                _ if agent.record.has_lost() || !agent.can_be_resumed() => return self.reattach(guard, candidate),
                Status::Completed | Status::Queued | Status::Running => return self.reattach(guard, candidate),
                // To retry a command in doubt is to run it again, which only an ended one does.
                _ if agent.can_continue() && !agent.progress.has_begun_command => {
                    return self.reattach(guard, candidate);
                }
                // The request that failed is simply made again.
                Status::Failed | Status::BudgetExhausted if !agent.thread.has_answered() => None,
                _ => Some(closing::retry_prompt(&agent.record).into()),
            };
            let start = Start { is_retry: true, ..agent.start.clone() };
            guard.cancel(candidate, "it was interrupted");
            self.resume(guard, candidate, start, prompt).map(Admitted::Now)
        })
    }

    /// It fails only if the gate refuses them all.
    fn for_candidates(
        self,
        guard: &mut RunGuard<'_>,
        id: AgentId,
        admit: impl Fn(&mut RunGuard<'_>, AgentId) -> Result<Admitted, Refusal>,
    ) -> Result<Admitted, Refusal> {
        if guard.agent(id).record.candidacy.is_none() {
            return admit(guard, id);
        }
        let (mut admissions, mut refusal) = (Vec::new(), None);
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
        let (root, key) = (self.run.id().root(), key.to_owned());
        let guard = &mut self.run.lock();
        if let Some(&Served::Refused(index)) = guard.state().root().served.get(&key) {
            return Err(guard.state().refusals[index].clone());
        }
        let origin = SpawnOrigin::Autonomous;
        let application = Application {
            key: Some(&key),
            name,
            origin,
            depth: 1,
            is_new_work: true,
            is_uncounted: false,
            payer: root,
            bytes: 0,
        };
        let agent = self.admit(guard, &application, |_| find())?;
        let profile = guard.record_profile(agent);
        guard.commit(root, Record::HandedOff { profile, key: Some(key) });
        Ok(())
    }

    /// The admission of the lead, which `record` makes live. A lead is no sub-agent, so no check applies to it.
    pub(crate) fn seat_lead(self, guard: &mut RunGuard<'_>, lead: Arc<PreparedAgent>, record: Record) -> Admission {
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
        let parent = self.caller.and_then(LiveAgent::prepared).map(PreparedAgent::resolved);
        let saved = &guard.state().profiles[profile];
        self.children().restore(&self.run.options().resolver, parent, (profile, saved), depth)
    }

    fn admission(self, guard: &mut RunGuard<'_>, id: AgentId, vetted: Vetted<AgentKind>) -> Admission {
        let control = guard.add_control(id, self.caller.map(LiveAgent::id));
        let above = self.caller.map_or(self.run.span(), LiveAgent::span);
        let agent = LiveAgent::new(self.run, guard, control, vetted.target, above).verified_by(vetted.verifier);
        Admission { agent, keeps_run_open: self.run.tasks().token() }
    }

    fn vetter(self) -> Vetter<'a> {
        Vetter::new(self.run.options(), self.caller.and_then(LiveAgent::prepared).map(PreparedAgent::resolved))
    }

    fn caller_id(self) -> AgentId {
        self.caller.map_or(self.run.id().root(), LiveAgent::id)
    }

    fn children(self) -> &'a PreparedChildren {
        self.caller.and_then(LiveAgent::prepared).map_or(self.run.host_children(), PreparedAgent::children)
    }
}
