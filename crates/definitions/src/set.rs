//! A set of definitions with distinct names.

use std::{collections::BTreeMap, sync::Arc};

use crate::AgentDefinition;

/// Definitions by name, in the order of their names. When collected, a later one replaces an earlier namesake.
#[derive(Clone, Debug, Default)]
pub struct Definitions(BTreeMap<String, Arc<AgentDefinition>>);

impl Definitions {
    /// Adds a definition, in place of any with the same name.
    pub fn insert(&mut self, definition: AgentDefinition) {
        self.0.insert(definition.name.clone(), Arc::new(definition));
    }

    /// The definition with exactly this name.
    pub fn get(&self, name: &str) -> Option<&Arc<AgentDefinition>> {
        self.0.get(name)
    }

    /// All of them.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<AgentDefinition>> + Clone {
        self.0.values()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<AgentDefinition> for Definitions {
    fn from_iter<I: IntoIterator<Item = AgentDefinition>>(definitions: I) -> Self {
        let mut set = Self::default();
        definitions.into_iter().for_each(|definition| set.insert(definition));
        set
    }
}
