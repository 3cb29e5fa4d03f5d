//! An agent with everything decided.

use std::sync::Arc;

use depute_config::{IsolationMode, ModelSelector};
use depute_definitions::AgentDefinition;
use depute_turn_runner::{DelegateDescriptor, InvalidSchema, ResultSchema};

use crate::{Authority, ModelChoice, NATIVE_SEARCH_GROUNDING, saved::SavedAgent, scope::keys_of};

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
}

impl ResolvedAgent {
    /// Where it works as a sub-agent, when `agents.isolation` is `setting`.
    pub fn isolation(&self, setting: IsolationMode) -> IsolationMode {
        // The setting is about changes, so it leaves an agent that only reads where it is.
        let by_setting = if self.authority.can_change_files() { setting } else { IsolationMode::None };
        self.definition.isolation.max(by_setting)
    }

    /// Whether another program does its work, so that its `models` only name that.
    pub fn is_external(&self) -> bool {
        self.definition.external.is_some()
    }

    /// Whether it can be a run's lead. A lead works in the workspace, so one that could change files must not have
    /// asked for a worktree. Nor is a lead's work checked, raced or applied, or done by an external agent.
    pub fn can_lead(&self) -> bool {
        let needs_worktree = self.definition.isolation != IsolationMode::None && self.authority.can_change_files();
        !needs_worktree && !self.is_external() && !self.definition.verification.needs_sub_agent()
    }

    /// About how many bytes of text fill a quarter of its first model's window: one for each token. Where the window
    /// is not known, there is no limit.
    pub fn quarter_of_window(&self) -> usize {
        let tokens = self.models.first().context_window();
        tokens.and_then(|tokens| tokens.try_into().ok()).unwrap_or(usize::MAX)
    }

    /// The schema that its definition gives its answer, if any.
    pub fn result_schema(&self) -> Option<Result<ResultSchema, InvalidSchema>> {
        self.definition.result_schema.clone().map(ResultSchema::try_from)
    }

    /// What the turn runner needs of it.
    pub fn descriptor(&self) -> DelegateDescriptor {
        let instructions = &self.definition.instructions;
        DelegateDescriptor {
            instructions: (!instructions.is_empty()).then(|| instructions.to_string()),
            ..self.outline()
        }
    }

    /// Its descriptor without a copy of its instructions, for a turn that offers it but leaves running it to a manager.
    pub fn outline(&self) -> DelegateDescriptor {
        let model = &self.models.first().model;
        let tools = self.authority.tools().iter().filter(|tool| tool.name() != NATIVE_SEARCH_GROUNDING);
        DelegateDescriptor {
            agent_id: self.definition.name.clone(),
            instructions: None,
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
        SavedAgent {
            definition,
            tools: keys_of(self.authority.tools()),
            grant: keys_of(self.authority.grant()),
            path_denials: self.authority.path_denials().clone(),
        }
    }
}
