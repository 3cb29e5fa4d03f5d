//! A set of definitions with distinct names.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{AgentDefinition, ClaudeHooks, Restriction};

/// Definitions by name, in the order of their names. When collected, a later one replaces an earlier namesake.
#[derive(Clone, Debug, Default)]
pub struct Definitions {
    loaded: BTreeMap<String, Arc<AgentDefinition>>,
    withheld: BTreeSet<String>,
    pub(crate) restrictions: Vec<Restriction>,
    pub(crate) claude_hooks: Vec<ClaudeHooks>,
}

impl Definitions {
    /// Adds a definition, in place of any with the same name.
    pub fn insert(&mut self, definition: AgentDefinition) {
        // A changed copy of a file's definition still has the tools that the file's hooks guard.
        let is_replaced = |hooks: &ClaudeHooks| {
            hooks.agent() == Some(&definition.name) && definition.path.as_deref() != Some(hooks.path())
        };
        self.claude_hooks.retain(|hooks| !is_replaced(hooks));
        self.loaded.insert(definition.name.clone(), Arc::new(definition));
    }

    /// Adds each of `fallbacks` whose name no agent answers to and no file holds. `team/Explore` answers to `explore`,
    /// and a fallback that took the name from it could have wider permissions.
    pub fn insert_unless_shadowed(&mut self, fallbacks: &Self) {
        for (name, fallback) in &fallbacks.loaded {
            let trailing = |own: &'_ String| own.rsplit('/').next().is_some_and(|last| last.eq_ignore_ascii_case(name));
            if !self.loaded.keys().chain(&self.withheld).any(trailing) {
                self.loaded.insert(name.clone(), fallback.clone());
            }
        }
    }

    /// The definition with exactly this name.
    pub fn get(&self, name: &str) -> Option<&Arc<AgentDefinition>> {
        self.loaded.get(name)
    }

    /// Whether a file that is broken or disabled holds this name. No other agent may then answer to it, not even by a
    /// trailing name, since that one could have wider permissions.
    pub fn is_withheld(&self, name: &str) -> bool {
        self.withheld.contains(&name.to_lowercase()) && self.get(name).is_none()
    }

    /// Removes a definition, and [withholds](Self::is_withheld) its name.
    pub(crate) fn take_out(&mut self, name: &str) {
        self.loaded.remove(name);
        self.withhold(name);
    }

    pub(crate) fn withhold(&mut self, name: &str) {
        self.withheld.insert(name.to_lowercase());
    }

    /// What the repository's settings for other products take away, from any agent.
    pub fn restrictions(&self) -> &[Restriction] {
        &self.restrictions
    }

    /// The restrictions that bind `agent`, which need not be in this set. They are kept apart from the definitions so
    /// that an agent that comes back from a journal is bound by today's.
    pub fn restrictions_on<'a>(&'a self, agent: &'a AgentDefinition) -> impl Iterator<Item = &'a Restriction> {
        let format = agent.format.or_else(|| self.get(&agent.name)?.format);
        self.restrictions.iter().filter(move |restriction| restriction.binds(format, &agent.name))
    }

    /// The command hooks that [`discover_with_hooks`](crate::discover_with_hooks) has found, trusted or not.
    pub fn claude_hooks(&self) -> &[ClaudeHooks] {
        &self.claude_hooks
    }

    /// The definitions, in the order of their names.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<AgentDefinition>> + Clone {
        self.loaded.values()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.loaded.is_empty()
    }
}

impl FromIterator<AgentDefinition> for Definitions {
    fn from_iter<I: IntoIterator<Item = AgentDefinition>>(definitions: I) -> Self {
        let mut set = Self::default();
        for definition in definitions {
            set.insert(definition);
        }
        set
    }
}
