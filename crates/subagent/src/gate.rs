//! The one gate. [`Tree::admit`] decides every start, resume and handoff, and only it makes the [`Pass`] that they
//! need.

use std::sync::Arc;

use depute_config::{IsolationMode, SpawnOrigin};
use depute_control_plane::ResolvedAgent;
use depute_llm::ToolSpec;
use depute_turn_runner::{AgentId, Estimate, Refusal, RefusalReason, Status};
use tokio::time::Instant;

use crate::{
    AgentHandle, Record, Role, Spawn, SpawnRequest, Start, Worker,
    ledger::Payer,
    life::{Life, Mind},
    profile::Profile,
    state::Served,
    tree::{Core, Tree},
};

/// Proof that the gate admitted a sub-agent.
pub(crate) struct Pass(());

/// What the gate needs to know.
struct Application<'a> {
    /// The agent that asks, or the root for the host. A refusal is recorded under it.
    caller: AgentId,
    key: Option<&'a String>,
    name: &'a str,
    origin: SpawnOrigin,
    depth: u32,
    /// False for work that was counted before it was interrupted.
    is_counted: bool,
    /// The agent whose budgets would pay.
    payer: AgentId,
    /// The size of the history that its first request would carry.
    bytes: usize,
}

/// A target that has been found, and perhaps not recorded yet: a refusal leaves no other trace.
enum Found {
    Known(Arc<Profile>),
    New(Box<ResolvedAgent>),
    External(Arc<dyn Worker>),
}

/// What the gate weighs of a target.
trait Target {
    /// `None` if it runs its own loop, so that only time bounds it.
    fn agent(&self) -> Option<&ResolvedAgent>;
}

impl Target for ResolvedAgent {
    fn agent(&self) -> Option<&ResolvedAgent> {
        Some(self)
    }
}

impl Target for Arc<Profile> {
    fn agent(&self) -> Option<&ResolvedAgent> {
        Some(&self.agent)
    }
}

impl Target for Found {
    fn agent(&self) -> Option<&ResolvedAgent> {
        match self {
            Self::Known(profile) => profile.agent(),
            Self::New(agent) => Some(agent),
            Self::External(_) => None,
        }
    }
}

impl Tree {
    /// Checks mode, depth, target, spawn count and budget, in that order. `find` is the target check.
    fn admit<T: Target>(
        &self,
        core: &mut Core,
        application: &Application<'_>,
        find: impl FnOnce(&mut Core) -> Result<T, Refusal>,
    ) -> Result<(T, Pass), Refusal> {
        let &Application { caller, key, name, origin, depth, is_counted, .. } = application;
        let refuse = |reason| Err(Refusal::new(name, reason));
        let check = |core: &mut Core| {
            if core.tenure.is_over {
                let message = "the run has ended".into();
                return Err(Refusal { message, ..Refusal::new(name, RefusalReason::DelegationDisabled) });
            }
            if let Some(reason) = self.refusal_before_target(origin, depth) {
                return refuse(reason);
            }
            let target = find(core)?;
            if is_counted && core.state.spawns - core.tenure.spawns_before >= self.config.max_spawns {
                return refuse(RefusalReason::SpawnLimit);
            }
            if !self.can_afford(core, application, target.agent()) {
                return refuse(RefusalReason::BudgetExhausted);
            }
            Ok((target, Pass(())))
        };
        check(core).inspect_err(|refusal| {
            self.commit(core, caller, Record::Refused { key: key.cloned(), refusal: refusal.clone().into() });
        })
    }

    /// Whether there is time left, and room for a first request. Interrupted work is let through while anything is
    /// left, since it may have an answer that needs no request.
    fn can_afford(&self, core: &mut Core, application: &Application<'_>, agent: Option<&ResolvedAgent>) -> bool {
        let payer = Payer { account: self.account(core, application.payer), is_lead: false };
        let fits = |agent: &ResolvedAgent| {
            let tools: usize = agent.authority.tools().iter().map(ToolSpec::size).sum();
            let bytes = (application.bytes + tools + agent.definition.instructions.len()) as u64;
            let input = if application.is_counted { bytes + Estimate::FRAMING_TOKENS } else { 0 };
            self.ledger.has_room(payer, input, agent.models.first().info.price)
        };
        agent.is_none_or(fits) && self.deadline(core, false).is_none_or(|end| Instant::now() < end)
    }

    /// The checks that are the same for every target, and so also decide whether any target is offered.
    pub(crate) fn refusal_before_target(&self, origin: SpawnOrigin, depth: u32) -> Option<RefusalReason> {
        let is_permitted = match origin {
            SpawnOrigin::Explicit => self.config.delegation_mode.permits_explicit(),
            SpawnOrigin::Autonomous => self.config.delegation_mode.permits_autonomous(),
        };
        match is_permitted {
            false if self.config.delegation_mode.permits_explicit() => Some(RefusalReason::ExplicitOnly),
            false => Some(RefusalReason::DelegationDisabled),
            true => (depth > self.config.max_spawn_depth).then_some(RefusalReason::DepthLimit),
        }
    }

    /// Starts a new child of `caller`, or of the host. `resolve` finds its target among those that the caller has.
    pub(crate) fn spawn(
        self: &Arc<Self>,
        caller: Option<&Life>,
        request: SpawnRequest,
        resolve: impl FnOnce(&str) -> Result<ResolvedAgent, Refusal>,
    ) -> Result<AgentHandle, Refusal> {
        let SpawnRequest { delegation, origin, key, is_external } = request;
        let (name, parent) = (&*delegation.target_agent_id, caller.map_or(self.id.root(), Life::id));
        let (core, above) = (&mut *self.core.lock(), caller.and_then(Life::profile));
        match key.as_ref().and_then(|key| core.state.agents[&parent].served.get(key)) {
            Some(&Served::Started(id)) => return self.reattach(core, caller, id),
            Some(&Served::Refused(index)) => return Err(core.state.refusals[index].clone()),
            _ => {}
        }
        let (depth, prompt) = (core.state.agents[&parent].record.depth + 1, delegation.prompt());
        let (payer, bytes) = (parent, prompt.len());
        let application =
            Application { caller: parent, key: key.as_ref(), name, origin, depth, is_counted: true, payer, bytes };
        let (found, pass) = self.admit(core, &application, |core| {
            if is_external {
                return self.worker(name).map(Found::External);
            }
            // The host's commands reach agents that its model's calls do not, so its names are resolved each time.
            let known = caller.and_then(|_| core.profiles.known(above, depth, name));
            known.map_or_else(|| resolve(name).map(|agent| Found::New(agent.into())), |it| Ok(Found::Known(it)))
        })?;

        let mind = match found {
            Found::External(worker) => Mind::External(worker),
            Found::Known(profile) => Mind::Own(profile),
            Found::New(agent) => Mind::Own(match core.profiles.known(above, depth, &agent.definition.name) {
                Some(profile) => profile,
                None => self.add_profile(core, above, depth, *agent),
            }),
        };
        let (role, isolation, background) = match &mind {
            Mind::Own(it) => {
                (Role::Profile(it.index), it.agent.isolation(self.config.isolation), it.agent.definition.background)
            }
            Mind::External(_) => (Role::External(name.to_owned()), self.config.isolation, false),
        };
        let background = delegation.background.unwrap_or(background && caller.is_some());
        let spawn = Spawn {
            parent,
            role,
            start: Start { origin, key, by_host: caller.is_none(), background },
            prompt: prompt.into(),
            isolated: delegation.isolation.unwrap_or_default().max(isolation) == IsolationMode::Worktree,
            result_schema: delegation.result_schema,
        };
        let id = AgentId::random();
        self.commit(core, id, Record::Spawned(spawn.into()));
        Ok(Life::launch(self, core, id, mind, caller, Some(pass)))
    }

    /// Lets a stopped sub-agent go on: with a `prompt` as a new turn, and without one where it left off.
    pub(crate) fn resume(
        self: &Arc<Self>,
        core: &mut Core,
        caller: Option<&Life>,
        id: AgentId,
        start: Start,
        prompt: Option<Arc<str>>,
    ) -> Result<AgentHandle, Refusal> {
        let agent = &core.state.agents[&id];
        let (name, depth, index) = (agent.record.agent_id.clone(), agent.record.depth, agent.profile());
        let application = Application {
            caller: caller.map_or(self.id.root(), Life::id),
            key: start.key.as_ref(),
            name: &name,
            origin: start.origin,
            depth,
            is_counted: prompt.is_some(),
            payer: id,
            bytes: agent.history.as_ref().map_or(0, |history| history.size()),
        };
        let (profile, pass) = self.admit(core, &application, |core| {
            let index = index.ok_or_else(|| unavailable(&name, "an external agent cannot be resumed"))?;
            self.profile(core, index, depth).map_err(|error| unavailable(&name, error))
        })?;
        self.commit(core, id, Record::Resumed { start, prompt });
        Ok(Life::launch(self, core, id, Mind::Own(profile), caller, Some(pass)))
    }

    /// A handle on an agent that was admitted before. If it was interrupted, it passes today's gate with its recorded
    /// origin, uncounted.
    pub(crate) fn reattach(
        self: &Arc<Self>,
        core: &mut Core,
        caller: Option<&Life>,
        id: AgentId,
    ) -> Result<AgentHandle, Refusal> {
        let agent = &core.state.agents[&id];
        if agent.record.status == Status::Interrupted && agent.profile().is_some() {
            let start = Start { by_host: caller.is_none(), ..agent.start.clone() };
            return self.resume(core, caller, id, start, None);
        }
        Ok(core.handle(id))
    }

    /// Makes the lead another agent, with no more than the present one may grant.
    pub(crate) fn hand_off(&self, lead: &Profile, key: &str, name: &str) -> Result<(), Refusal> {
        let (core, root, key) = (&mut *self.core.lock(), self.id.root(), key.to_owned());
        match core.state.root().served.get(&key) {
            Some(Served::HandedOff) => return Ok(()),
            Some(&Served::Refused(index)) => return Err(core.state.refusals[index].clone()),
            _ => {}
        }
        let origin = SpawnOrigin::Autonomous;
        let application = Application {
            caller: root,
            key: Some(&key),
            name,
            origin,
            depth: 1,
            is_counted: true,
            payer: root,
            bytes: 0,
        };
        let find = |_: &mut Core| lead.handoff_target(self, name).map_err(|error| Refusal::unmatched(name, &error));
        let (agent, Pass(())) = self.admit(core, &application, find)?;
        let profile = self.add_profile(core, Some(lead), 0, agent).index;
        self.commit(core, root, Record::HandedOff { profile, key: Some(key) });
        Ok(())
    }

    fn worker(&self, name: &str) -> Result<Arc<dyn Worker>, Refusal> {
        let missing = || unavailable(name, "there is no external agent of that name (`[external.NAME]`)");
        self.options.workers.get(name).cloned().ok_or_else(missing)
    }
}

impl Core {
    /// A handle that waits for the agent's present life, or else gives its record at once.
    pub(crate) fn handle(&self, id: AgentId) -> AgentHandle {
        let stopped = || AgentHandle::finished(self.state.agents[&id].record.clone());
        self.live.get(&id).map_or_else(stopped, |control| control.handle.clone())
    }
}

pub(crate) fn unavailable(name: &str, why: impl ToString) -> Refusal {
    Refusal { message: why.to_string(), ..Refusal::new(name, RefusalReason::UnknownTarget) }
}
