//! What an agent asks for. What it gets is decided later, by the control plane.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use depute_config::{
    Budget, Effort, IsolationMode, ModelSelector, Paths, PermissionMode, ToolRule, ToolRules, Verification,
};
use serde::{Deserialize, Serialize};

use crate::{Format, diagnostic::Finding};

/// One agent, whichever format it came from. The journal stores it, so its serialized form is kept readable.
///
/// ```
/// use depute_definitions::AgentDefinition;
///
/// let fixer = AgentDefinition::new("fixer", "Fixes one failing test.")
///     .with_instructions("Change as little as you can.")
///     .with_tools(["read", "write", "shell(cargo test *)"])?
///     .with_targets(["reviewer"]);
/// # Ok::<(), depute_config::InvalidValue>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AgentDefinition {
    /// Its id. It may have slashes: `team/reviewer`.
    pub name: String,
    /// When to use it, for the model that chooses among agents.
    pub description: String,
    /// Its system prompt.
    pub instructions: Arc<str>,
    /// Whether it is told its folder, the date, its commands and its limits.
    #[serde(default = "yes", skip_serializing_if = "is_true")]
    pub briefing: bool,
    /// Whether it is given the project's `AGENTS.md` and its like.
    #[serde(default = "yes", skip_serializing_if = "is_true")]
    pub project_instructions: bool,
    /// The skills whose instructions it has from the start.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skills: Vec<String>,
    /// The file that it came from.
    #[serde(skip)]
    pub path: Option<PathBuf>,
    /// The product that it was written for, whose settings in the repository bind it. Unset only where a journal did not
    /// record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<Format>,
    /// The external agent that does its work, in place of a model and Depute's own loop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external: Option<String>,
    /// Its model. Unset, it takes its parent's.
    pub model: Option<ModelSelector>,
    /// How hard its model should think.
    pub effort: Option<Effort>,
    /// Its model's sampling temperature.
    pub temperature: Option<f64>,
    /// The tools that it asks for.
    pub tools: ToolRules,
    /// More lists of rules, all of which a call must pass too. They bind whatever it grants as well. Two lists with
    /// path rules cannot be merged into one, so another product's lists are kept here side by side.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<ToolRules>,
    /// The tools that it may hand to its children. Unset, they are its own.
    pub can_grant: Option<ToolRules>,
    /// Whom it may delegate to.
    pub can_delegate_to: Targets,
    /// Whom it may hand the conversation to, when it is the lead.
    pub can_handoff_to: Vec<String>,
    /// Whether [`Targets::All`] includes it. If not, it must be named.
    pub listed: bool,
    /// Its mode, if stricter than its parent's.
    pub permission_mode: Option<PermissionMode>,
    /// Where it works, if further apart than the settings say.
    pub isolation: IsolationMode,
    /// Whether a delegation to it returns at once unless the call says otherwise.
    pub background: bool,
    /// Its limit on model requests, if lower than the settings'.
    pub max_steps: Option<usize>,
    /// Its limit on working time, if lower than the settings'.
    #[serde(with = "depute_config::duration::optional")]
    pub timeout: Option<Duration>,
    /// What it and its descendants may spend together.
    pub budget: Budget,
    /// How its work is verified, unless its task says otherwise.
    #[serde(default, skip_serializing_if = "Verification::is_unset")]
    pub verification: Verification,
    /// The JSON Schema that its answer must fit, unless its task gives one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result_schema: Option<serde_json::Value>,
}

/// The agents that an agent may delegate to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Targets {
    /// Every [`listed`](AgentDefinition::listed) definition.
    All,
    /// These, each by its exact id or a unique trailing name.
    Named(Vec<String>),
}

impl AgentDefinition {
    /// An agent that reads files, takes its parent's model, and delegates to nobody.
    pub fn new(name: impl Into<String>, description: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            instructions: Arc::default(),
            briefing: true,
            project_instructions: true,
            skills: Vec::new(),
            path: None,
            format: Some(Format::Native),
            external: None,
            model: None,
            effort: None,
            temperature: None,
            tools: ToolRules::allowing([ToolRule::named("read")]),
            limits: Vec::new(),
            can_grant: None,
            can_delegate_to: Targets::Named(Vec::new()),
            can_handoff_to: Vec::new(),
            listed: true,
            permission_mode: None,
            isolation: IsolationMode::None,
            background: false,
            max_steps: None,
            timeout: None,
            budget: Budget::default(),
            verification: Verification::default(),
            result_schema: None,
        }
    }

    /// The lead of a run that names none. It may use and grant the whole ceiling, and delegate to every definition.
    pub fn built_in_lead() -> Self {
        let instructions = "You lead this task. Where agents are offered, delegate the parts that stand on their own, \
            several in one step if they are independent, and give each all that it needs to know. Check each \
            result's status, and say so in your answer if a part was not completed.";
        let lead = Self::new("lead", "The built-in lead.").with_instructions(instructions);
        Self { tools: ToolRules::everything(), can_delegate_to: Targets::All, ..lead }
    }

    /// Has the external agent of this name do its work. It then asks to read, write and run commands, of
    /// which it gets what its parent may grant. [`with_tools`](Self::with_tools) after this asks for less.
    #[must_use]
    pub fn with_external(self, name: impl Into<String>) -> Self {
        Self { external: Some(name.into()), tools: external_tools(), ..self }
    }

    /// Sets the system prompt.
    #[must_use]
    pub fn with_instructions(self, instructions: impl Into<Arc<str>>) -> Self {
        Self { instructions: instructions.into(), ..self }
    }

    /// Sets the model: `provider/model`, an alias, or a chain.
    #[must_use]
    pub fn with_model(self, model: impl Into<ModelSelector>) -> Self {
        Self { model: Some(model.into()), ..self }
    }

    /// Sets the tools that it asks for, as a definition file names them.
    pub fn with_tools<'a>(self, rules: impl IntoIterator<Item = &'a str>) -> Result<Self, depute_config::InvalidValue> {
        Ok(Self { tools: allowlist(rules)?, ..self })
    }

    /// Sets the tools that it may hand to its children.
    pub fn with_grant<'a>(self, rules: impl IntoIterator<Item = &'a str>) -> Result<Self, depute_config::InvalidValue> {
        Ok(Self { can_grant: Some(allowlist(rules)?), ..self })
    }

    /// Sets how its work is verified.
    #[must_use]
    pub fn with_verification(self, verification: Verification) -> Self {
        Self { verification, ..self }
    }

    /// Sets whom it may delegate to.
    #[must_use]
    pub fn with_targets(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { can_delegate_to: Targets::Named(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Makes its relative path rules start from `folder`, and not from the workspace.
    pub(crate) fn start_paths_from(&mut self, folder: &Path, paths: &Paths) -> Result<(), Finding> {
        for rules in [&mut self.tools].into_iter().chain(&mut self.can_grant).chain(&mut self.limits) {
            let rebased = rules.starting_from(folder, paths.user_home.as_deref());
            *rules = rebased.map_err(|error| Finding::new(None, error.to_string(), "shorten the pattern"))?;
        }
        Ok(())
    }
}

/// What an external agent asks for unless its definition says less.
pub(crate) fn external_tools() -> ToolRules {
    ToolRules::allowing(["read", "write", "shell"].map(ToolRule::named))
}

fn yes() -> bool {
    true
}

fn is_true(flag: &bool) -> bool {
    *flag
}

fn allowlist<'a>(rules: impl IntoIterator<Item = &'a str>) -> Result<ToolRules, depute_config::InvalidValue> {
    Ok(ToolRules::allowing(rules.into_iter().map(str::parse).collect::<Result<Vec<_>, _>>()?))
}
