//! A resolved agent at one place in a tree, built once and shared by all the siblings that follow it.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use depute_config::SpawnOrigin;
use depute_control_plane::{ModelError, ResolvedAgent, ResolvedTargets};
use depute_definitions::Targets;
use depute_llm::Tuning;
use depute_turn_runner::{FindError, PreparedTurn, RunTurnOptions, find_by_name};

use crate::{
    Record,
    tree::{Core, Tree},
};

#[derive(Debug)]
pub(crate) struct Profile {
    /// The place of its [`Record::Profile`] among those of the run.
    pub(crate) index: usize,
    pub(crate) agent: ResolvedAgent,
    depth: u32,
    targets: OnceLock<ResolvedTargets>,
    prepared: OnceLock<PreparedTurn>,
}

#[derive(Debug, Default)]
pub(crate) struct Profiles {
    by_index: HashMap<usize, Arc<Profile>>,
    /// By the parent's profile and their own depth, then by name.
    by_name: HashMap<(Option<usize>, u32), HashMap<String, Arc<Profile>>>,
}

impl Profile {
    pub(crate) fn target(&self, tree: &Tree, name: &str) -> Result<ResolvedAgent, FindError> {
        pick(self.targets(tree), name)
    }

    pub(crate) fn handoff_target(&self, tree: &Tree, name: &str) -> Result<ResolvedAgent, FindError> {
        pick(&self.handoff_targets(tree), name)
    }

    /// Its tools and targets. It is offered no target that mode or depth would refuse.
    pub(crate) fn prepared(&self, tree: &Tree) -> &PreparedTurn {
        self.prepared.get_or_init(|| {
            let (descriptor, definition) = (self.agent.descriptor(), &self.agent.definition);
            let mut options = RunTurnOptions::from(&descriptor);
            options.max_steps = options.max_steps.min(tree.config.max_steps);
            options.tuning = Tuning { effort: definition.effort, temperature: definition.temperature };
            if tree.refusal_before_target(SpawnOrigin::Autonomous, self.depth + 1).is_none() {
                offer(tree, &mut options, self.targets(tree));
                for ResolvedAgent { definition, .. } in self.handoff_targets(tree).offered {
                    options.handoff_targets.push(definition.name.clone());
                    options.descriptions.insert(definition.name.clone(), definition.description.clone());
                }
            }
            options.max_result_bytes = tree.config.max_result_bytes;
            PreparedTurn::new(&descriptor.provider, options)
        })
    }

    fn targets(&self, tree: &Tree) -> &ResolvedTargets {
        let resolve = || tree.options.resolver.targets(&self.agent.definition.can_delegate_to, Some(&self.agent));
        self.targets.get_or_init(resolve)
    }

    /// Only a lead has a conversation to hand off.
    fn handoff_targets(&self, tree: &Tree) -> ResolvedTargets {
        let names = if self.depth == 0 { self.agent.definition.can_handoff_to.clone() } else { Vec::new() };
        let mut targets = tree.options.resolver.targets(&Targets::Named(names), Some(&self.agent));
        targets.offered.retain(ResolvedAgent::can_lead);
        targets
    }
}

pub(crate) fn pick(targets: &ResolvedTargets, name: &str) -> Result<ResolvedAgent, FindError> {
    find_by_name(&targets.offered, name, |agent| &agent.definition.name).cloned()
}

pub(crate) fn offer(tree: &Tree, options: &mut RunTurnOptions, targets: &ResolvedTargets) {
    let described = targets.offered.iter().map(|it| (it.definition.name.clone(), it.definition.description.clone()));
    options.descriptions.extend(described);
    options.delegate_descriptors = targets.offered.iter().map(ResolvedAgent::outline).collect();
    options.max_result_bytes = tree.config.max_result_bytes;
    options.managed = true;
}

impl Profiles {
    /// The profile of exactly this name, if this parent has had one made.
    pub(crate) fn known(&self, parent: Option<&Profile>, depth: u32, name: &str) -> Option<Arc<Profile>> {
        self.by_name.get(&(parent.map(|parent| parent.index), depth))?.get(name).cloned()
    }

    fn insert(&mut self, index: usize, agent: ResolvedAgent, depth: u32) -> Arc<Profile> {
        let profile = Arc::new(Profile { index, agent, depth, targets: OnceLock::new(), prepared: OnceLock::new() });
        self.by_index.insert(index, profile.clone());
        profile
    }
}

impl Tree {
    /// Records a newly resolved agent, and keeps it for the next time that `parent` asks for it.
    pub(crate) fn add_profile(
        &self,
        core: &mut Core,
        parent: Option<&Profile>,
        depth: u32,
        agent: ResolvedAgent,
    ) -> Arc<Profile> {
        let index = core.state.profiles.len();
        self.commit(core, self.id.root(), Record::Profile(agent.save().into()));
        let profile = core.profiles.insert(index, agent, depth);
        let siblings = core.profiles.by_name.entry((parent.map(|parent| parent.index), depth)).or_default();
        siblings.insert(profile.agent.definition.name.clone(), profile.clone());
        profile
    }

    /// A recorded profile. One that an earlier owner recorded is narrowed to today's ceiling.
    pub(crate) fn profile(&self, core: &mut Core, index: usize, depth: u32) -> Result<Arc<Profile>, ModelError> {
        if let Some(profile) = core.profiles.by_index.get(&index) {
            return Ok(profile.clone());
        }
        let agent = self.options.resolver.restore(&core.state.profiles[index])?;
        Ok(core.profiles.insert(index, agent, depth))
    }
}
