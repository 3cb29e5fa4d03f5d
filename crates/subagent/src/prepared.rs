//! A resolved agent at one place in a tree, built once and shared by all the siblings that follow it.

use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use depute_config::{SpawnOrigin, SubAgentConfig};
use depute_control_plane::{ModelError, ResolvedAgent, Resolver, saved::SavedAgent};
use depute_definitions::Targets;
use depute_llm::{ToolSpec, Tuning};
use depute_turn_runner::{
    DelegateDescriptor, Refusal, RefusalReason, ToolKey,
    delegation::{OfferedTargets, narrow_tools},
    engine::Assignment,
    find_descriptor,
};
use parking_lot::Mutex;

use crate::briefer::Briefing;

/// The checks of the gate that are the same for every target, and so also decide whether any target is offered.
pub(crate) fn refusal_before_target(config: &SubAgentConfig, origin: SpawnOrigin, depth: u32) -> Option<RefusalReason> {
    let is_permitted = match origin {
        SpawnOrigin::Explicit => config.delegation_mode.permits_explicit(),
        SpawnOrigin::Autonomous => config.delegation_mode.permits_autonomous(),
    };
    if is_permitted {
        (depth > config.max_spawn_depth).then_some(RefusalReason::DepthLimit)
    } else if config.delegation_mode.permits_explicit() {
        Some(RefusalReason::ExplicitOnly)
    } else {
        Some(RefusalReason::DelegationDisabled)
    }
}

#[derive(Debug)]
pub(crate) struct PreparedAgent {
    /// The place of its [`Record::Profile`](crate::Record::Profile) among those of the run.
    profile: usize,
    resolved: ResolvedAgent,
    depth: u32,
    /// The quarter of its window, as that was known when it was prepared. Its briefing is fitted to it.
    room: usize,
    /// The size of the longest section that a briefing of it has had.
    longest_section: AtomicUsize,
    /// Built by the first agent that runs, so that the run's lock is not held meanwhile.
    offer: OnceLock<Offer>,
    /// For the siblings in the workspace, and for those in worktrees, whose briefings differ in that.
    assignments: [OnceLock<Assignment>; 2],
    children: PreparedChildren,
}

impl PreparedAgent {
    pub(crate) fn new(profile: usize, resolved: ResolvedAgent, depth: u32) -> Arc<Self> {
        Arc::new(Self {
            profile,
            room: resolved.quarter_of_window(),
            longest_section: AtomicUsize::new(0),
            resolved,
            depth,
            offer: OnceLock::new(),
            assignments: Default::default(),
            children: PreparedChildren::default(),
        })
    }

    pub(crate) fn profile(&self) -> usize {
        self.profile
    }

    pub(crate) fn resolved(&self) -> &ResolvedAgent {
        &self.resolved
    }

    pub(crate) fn children(&self) -> &PreparedChildren {
        &self.children
    }

    /// This agent with a briefing that is made anew, if its server has since named a window that is too small
    /// for the old one. A short briefing would come out the same, and so would the request that was refused.
    pub(crate) fn for_smaller_window(&self) -> Option<Arc<Self>> {
        let room = self.resolved.quarter_of_window();
        // No section is fitted to less than half of the room.
        let may_shrink = self.longest_section.load(Relaxed) > room / 2;
        (room < self.room && may_shrink).then(|| self.changed_to(self.profile, self.resolved.clone()))
    }

    /// This agent on another model, at the same depth in the tree.
    pub(crate) fn changed_to(&self, profile: usize, resolved: ResolvedAgent) -> Arc<Self> {
        Self::new(profile, resolved, self.depth)
    }

    /// This agent, with no more tools than its definition gives now. New work does not outlast an edit that narrows it.
    pub(crate) fn within_todays_definition(self: Arc<Self>, resolver: &Resolver) -> Arc<Self> {
        let Some(narrowed) = resolver.within_edits(&self.resolved) else { return self };
        Self::new(self.profile, narrowed, self.depth)
    }

    /// The agents behind its targets.
    pub(crate) fn offer(&self, resolver: &Resolver, config: &SubAgentConfig) -> &Offer {
        self.offer.get_or_init(|| Offer::new(resolver, config, Some(&self.resolved), self.depth))
    }

    /// What the driver runs it from. `brief` is called only for the first sibling in such a folder.
    pub(crate) fn assignment(
        &self,
        resolver: &Resolver,
        config: &SubAgentConfig,
        is_in_worktree: bool,
        brief: impl FnOnce(&DelegateDescriptor) -> Briefing,
    ) -> &Assignment {
        self.assignments[usize::from(is_in_worktree)].get_or_init(|| {
            let definition = &self.resolved.definition;
            let mut descriptor = self.resolved.descriptor();
            descriptor.max_steps = descriptor.max_steps.min(config.max_steps);
            let briefing = brief(&descriptor);
            let longest_section = briefing.sections.iter().map(String::len).max().unwrap_or(0);
            self.longest_section.fetch_max(longest_section, Relaxed);
            briefing.add_to(&mut descriptor);
            let tuning = Tuning { effort: definition.effort, temperature: definition.temperature };
            Assignment::new(descriptor, tuning, self.offer(resolver, config).targets(config))
        })
    }
}

/// The agents that one caller is offered. There are none where mode or depth would refuse them.
#[derive(Debug, Default)]
pub(crate) struct Offer {
    delegates: OfferedAgents,
    handoffs: OfferedAgents,
    can_fork: bool,
    models: Vec<String>,
}

impl Offer {
    /// The offer to `caller`, which stands at `depth`, or else to a host that stands in for the built-in lead.
    pub(crate) fn new(
        resolver: &Resolver,
        config: &SubAgentConfig,
        caller: Option<&ResolvedAgent>,
        depth: u32,
    ) -> Self {
        if refusal_before_target(config, SpawnOrigin::Autonomous, depth + 1).is_some() {
            return Self::default();
        }
        let delegate_names = caller.map_or(&Targets::All, |caller| &caller.definition.can_delegate_to);
        let delegates = resolver.targets(delegate_names, caller);
        // Only a lead has a conversation to hand off.
        let handoffs = caller.filter(|_| depth == 0).map(|lead| lead.definition.can_handoff_to.clone());
        let mut handoffs = resolver.targets(&Targets::Named(handoffs.unwrap_or_default()), caller).offered;
        handoffs.retain(ResolvedAgent::can_lead);
        Self {
            delegates: OfferedAgents::new(delegates.offered),
            handoffs: OfferedAgents::new(handoffs),
            can_fork: caller.is_some(),
            models: resolver.usable_aliases(),
        }
    }

    pub(crate) fn targets(&self, config: &SubAgentConfig) -> OfferedTargets {
        let definitions = self.delegates.agents.iter().chain(&self.handoffs.agents).map(|agent| &agent.definition);
        let mut targets = OfferedTargets::default();
        targets.descriptors = self.delegates.descriptors.clone();
        targets.handoffs = self.handoffs.descriptors.iter().map(|descriptor| descriptor.agent_id.clone()).collect();
        targets.descriptions = definitions.map(|agent| (agent.name.clone(), agent.description.clone())).collect();
        targets.max_result_bytes = config.max_result_bytes;
        targets.is_managed = true;
        targets.can_fork = self.can_fork;
        targets.models.clone_from(&self.models);
        targets
    }

    pub(crate) fn delegate(&self, name: &str) -> Result<&ResolvedAgent, Refusal> {
        self.delegates.find(name)
    }

    pub(crate) fn handoff(&self, name: &str) -> Result<&ResolvedAgent, Refusal> {
        self.handoffs.find(name)
    }
}

/// Agents, and their descriptors in the same order.
#[derive(Debug, Default)]
struct OfferedAgents {
    agents: Vec<ResolvedAgent>,
    descriptors: Vec<DelegateDescriptor>,
}

impl OfferedAgents {
    fn new(agents: Vec<ResolvedAgent>) -> Self {
        Self { descriptors: agents.iter().map(ResolvedAgent::outline).collect(), agents }
    }

    fn find(&self, name: &str) -> Result<&ResolvedAgent, Refusal> {
        let found = find_descriptor(&self.descriptors, name).map_err(|error| Refusal::unmatched(name, &error))?;
        let agent = self.agents.iter().find(|agent| agent.definition.name == found.agent_id);
        agent.ok_or_else(|| Refusal::new(name, RefusalReason::UnknownTarget))
    }
}

/// The prepared agents that one caller has started or resumed.
#[derive(Debug, Default)]
pub(crate) struct PreparedChildren {
    /// A definition has several only if its callers chose other models or efforts.
    by_name: Mutex<HashMap<String, Vec<Arc<PreparedAgent>>>>,
    /// By profile and depth.
    by_profile: Mutex<HashMap<(usize, u32), Arc<PreparedAgent>>>,
}

impl PreparedChildren {
    /// The prepared form of `agent`. If there is none yet, `record` records its profile and gives the place of that.
    pub(crate) fn prepare(
        &self,
        agent: &ResolvedAgent,
        depth: u32,
        record: impl FnOnce() -> usize,
    ) -> Arc<PreparedAgent> {
        let is_same = |known: &&Arc<PreparedAgent>| {
            known.resolved.definition.effort == agent.definition.effort && known.resolved.models == agent.models
        };
        if let Some(known) = self.by_name.lock().get(&agent.definition.name).and_then(|all| all.iter().find(is_same)) {
            return known.clone();
        }
        let prepared = PreparedAgent::new(record(), agent.clone(), depth);
        self.by_name.lock().entry(agent.definition.name.clone()).or_default().push(prepared.clone());
        self.by_profile.lock().insert((prepared.profile, depth), prepared.clone());
        prepared
    }

    /// The prepared form of a recorded profile. It gets no more than it had, than today's ceiling gives, or than
    /// `parent` can grant today.
    pub(crate) fn restore(
        &self,
        resolver: &Resolver,
        parent: Option<&ResolvedAgent>,
        profile: usize,
        saved: &SavedAgent,
        depth: u32,
    ) -> Result<Arc<PreparedAgent>, ModelError> {
        if let Some(known) = self.by_profile.lock().get(&(profile, depth)) {
            return Ok(known.clone());
        }
        let resolved = match parent {
            Some(parent) => resolver.restore(&within_grant(saved, parent))?,
            None => resolver.restore(saved)?,
        };
        let prepared = PreparedAgent::new(profile, resolved, depth);
        self.by_profile.lock().insert((profile, depth), prepared.clone());
        Ok(prepared)
    }
}

/// A lead follows today's definition at each prompt, so it may have less to grant than when it started `child`.
fn within_grant(child: &SavedAgent, parent: &ResolvedAgent) -> SavedAgent {
    let keys = |tools: Vec<ToolSpec>| tools.iter().map(ToolKey::from).collect();
    let mut narrowed = child.clone();
    narrowed.tools = keys(narrow_tools(parent.authority.grant(), &child.tools));
    narrowed.grant = keys(narrow_tools(parent.authority.grant(), &child.grant));
    narrowed.path_denials = child.path_denials.limited_by(parent.authority.path_denials());
    let mode = parent.authority.mode();
    narrowed.definition.permission_mode = Some(child.definition.permission_mode.map_or(mode, |own| own.min(mode)));
    narrowed
}
