//! An agent with everything decided, and the form in which a journal keeps one.

use std::{sync::Arc, time::Duration};

use depute_config::{IsolationMode, ModelSelector};
use depute_definitions::AgentDefinition;
use depute_turn_runner::{DelegateDescriptor, ToolKey};
use serde::{Deserialize, Serialize};

use crate::{Authority, ModelChoice, NATIVE_SEARCH_GROUNDING};

/// A definition, resolved under one parent.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ResolvedAgent {
    /// What it asked for.
    pub definition: Arc<AgentDefinition>,
    /// What it may use and grant.
    pub authority: Authority,
    /// What it runs on.
    pub models: ModelChoice,
    /// How many model requests it gets.
    pub max_steps: usize,
    /// How long it may work as a sub-agent.
    pub timeout: Duration,
    /// Where it works as a sub-agent, unless the call asks for more.
    pub isolation: IsolationMode,
}

impl ResolvedAgent {
    /// What the turn runner needs of it.
    pub fn descriptor(&self) -> DelegateDescriptor {
        let (definition, model) = (&self.definition, &self.models.first().model);
        let tools = self.authority.tools().iter().filter(|tool| tool.name() != NATIVE_SEARCH_GROUNDING);
        DelegateDescriptor {
            agent_id: definition.name.clone(),
            instructions: (!definition.instructions.is_empty()).then(|| definition.instructions.to_string()),
            provider: self.models.provider().clone(),
            provider_name: model.provider.to_string(),
            model: model.model.to_string(),
            tool_specs: tools.cloned().collect(),
            max_steps: self.max_steps,
            native_search_allowed: self.authority.native_search_allowed(),
        }
    }

    /// What [`Resolver::restore`](crate::Resolver::restore) needs to bring it back.
    pub fn save(&self) -> SavedAgent {
        let mut definition = AgentDefinition::clone(&self.definition);
        definition.model = ModelSelector::chain(self.models.routes().iter().map(|route| route.model.to_string()));
        definition.permission_mode = Some(self.authority.mode());
        let keys = |tools: &[_]| tools.iter().map(ToolKey::from).collect();
        SavedAgent { definition, tools: keys(self.authority.tools()), grant: keys(self.authority.grant()) }
    }
}

/// A [`ResolvedAgent`] as plain data. It does not depend on the agent's file, which may change or go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SavedAgent {
    /// Its definition, with the model and mode that it got.
    pub definition: AgentDefinition,
    /// What it could use.
    pub tools: Vec<ToolKey>,
    /// What it could grant.
    pub grant: Vec<ToolKey>,
}
