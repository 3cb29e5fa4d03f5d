//! A turn as plain data, which another process binds to its own providers and tools.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use depute_config::Access;
use depute_llm::{DynProvider, History, ModelRef, ProviderRegistry, Route, ToolPolicy, ToolSpec};
use serde::{Deserialize, Serialize};

use crate::{DelegateDescriptor, RunTurnOptions, is_reserved_name};

/// A turn that can be stored or sent. It names providers and tools by key, and holds no secret and no code.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TurnInput {
    /// The agent that takes the turn.
    pub agent: DescriptorInput,
    /// The conversation so far.
    pub history: History,
    /// Whom it may delegate to.
    #[serde(default)]
    pub delegate_descriptors: Vec<DescriptorInput>,
    /// What the model is told about each of them, by id.
    #[serde(default)]
    pub descriptions: BTreeMap<String, String>,
}

impl TurnInput {
    /// The provider and options with which [`run_turn_with`](crate::run_turn_with) runs this turn here.
    pub fn bind(&self, local: &Bindings<'_>) -> Result<(Arc<DynProvider>, RunTurnOptions), UnknownProvider> {
        let agent = self.agent.bind(local)?;
        let mut options = RunTurnOptions::from(&agent);
        options.delegate_descriptors = resolve_delegate_descriptors(&self.delegate_descriptors, local)?;
        options.descriptions = self.descriptions.clone();
        Ok((agent.provider, options))
    }
}

/// A [`DelegateDescriptor`] with keys in place of its provider and tools.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DescriptorInput {
    /// The name by which it is called.
    pub agent_id: String,
    /// Its system prompt.
    pub instructions: Option<String>,
    /// Its first choice of model.
    pub model: ModelRef,
    /// The models to fail over to. Those whose provider is not registered are passed over.
    #[serde(default)]
    pub fallbacks: Vec<ModelRef>,
    /// Its tools.
    pub tools: Vec<ToolKey>,
    /// How many model requests it asks for.
    pub max_steps: usize,
    /// Whether it asks for the provider's own web search.
    #[serde(default)]
    pub native_search_allowed: bool,
}

impl DescriptorInput {
    fn bind(&self, local: &Bindings<'_>) -> Result<DelegateDescriptor, UnknownProvider> {
        let endpoint = |model: &ModelRef| local.providers.endpoint(&model.provider).cloned();
        let first = endpoint(&self.model).ok_or_else(|| UnknownProvider(self.model.clone()))?;
        let fallbacks = self.fallbacks.iter().filter_map(|model| Some(Route::new(endpoint(model)?, &model.model)));
        Ok(DelegateDescriptor {
            agent_id: self.agent_id.clone(),
            instructions: self.instructions.clone(),
            provider_name: first.name().to_owned(),
            provider: Arc::new(DynProvider::chain(first, fallbacks.collect())),
            model: self.model.model.to_string(),
            tool_specs: narrow_tools(local.tools, &self.tools),
            max_steps: self.max_steps.min(local.max_steps),
            native_search_allowed: self.native_search_allowed && local.native_search_allowed,
        })
    }
}

impl From<&DelegateDescriptor> for DescriptorInput {
    fn from(descriptor: &DelegateDescriptor) -> Self {
        let fallbacks = descriptor.provider.routes(&descriptor.model).into_iter().skip(1);
        Self {
            agent_id: descriptor.agent_id.clone(),
            instructions: descriptor.instructions.clone(),
            model: ModelRef {
                provider: descriptor.provider_name.as_str().into(),
                model: descriptor.model.as_str().into(),
            },
            fallbacks: fallbacks.map(|route| route.model).collect(),
            tools: descriptor.tool_specs.iter().map(ToolKey::from).collect(),
            max_steps: descriptor.max_steps,
            native_search_allowed: descriptor.native_search_allowed,
        }
    }
}

/// A tool by name, with the rules that it was given under.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolKey {
    /// The tool's name.
    pub name: String,
    /// Rules that apply on top of the local ones.
    #[serde(default)]
    pub policy: ToolPolicy,
}

impl From<&ToolSpec> for ToolKey {
    fn from(spec: &ToolSpec) -> Self {
        Self { name: spec.name().to_owned(), policy: spec.policy.clone() }
    }
}

/// What this process is willing to give a turn that came from elsewhere.
#[derive(Clone, Copy, Debug)]
pub struct Bindings<'a> {
    /// Its providers.
    pub providers: &'a ProviderRegistry,
    /// Its tools, each with the widest policy that it allows.
    pub tools: &'a [ToolSpec],
    /// The most model requests that one agent gets.
    pub max_steps: usize,
    /// Whether an agent may have the provider's own web search.
    pub native_search_allowed: bool,
}

/// A model whose provider this process does not have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the provider of `{0}` is not registered here")]
pub struct UnknownProvider(pub ModelRef);

/// Binds descriptors to this process. Whatever they say, none gets more than `local` gives.
pub fn resolve_delegate_descriptors(
    descriptors: &[DescriptorInput],
    local: &Bindings<'_>,
) -> Result<Vec<DelegateDescriptor>, UnknownProvider> {
    descriptors.iter().map(|descriptor| descriptor.bind(local)).collect()
}

/// Keeps the `tools` that `keys` name, each under its own rules and the key's.
pub fn narrow_tools(tools: &[ToolSpec], keys: &[ToolKey]) -> Vec<ToolSpec> {
    let policies: HashMap<_, _> = keys.iter().map(|key| (key.name.as_str(), &key.policy)).collect();
    let narrowed = tools.iter().filter(|tool| !is_reserved_name(tool.name())).filter_map(|tool| {
        let mut tool = tool.clone();
        tool.policy = tool.policy.and(policies.get(tool.name())?);
        Some(tool)
    });
    narrowed.filter(|tool| tool.policy.best() != Access::Deny).collect()
}
