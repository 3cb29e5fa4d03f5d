//! A set of definitions with distinct names.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::AgentDefinition;

/// Definitions by name, in the order of their names. When collected, a later one replaces an earlier namesake.
#[derive(Clone, Debug, Default)]
pub struct Definitions {
    loaded: BTreeMap<String, Arc<AgentDefinition>>,
    withheld: BTreeSet<String>,
}

impl Definitions {
    /// Adds a definition, in place of any with the same name.
    pub fn insert(&mut self, definition: AgentDefinition) {
        self.loaded.insert(definition.name.clone(), Arc::new(definition));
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

    pub(crate) fn withhold(&mut self, name: &str) {
        self.withheld.insert(name.to_lowercase());
    }

    /// All of them.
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
        definitions.into_iter().for_each(|definition| set.insert(definition));
        set
    }
}
