//! What an agent may use and grant. Every function here can only narrow.

use depute_config::{Access, PermissionMode, ToolRule, ToolRules};
use depute_definitions::AgentDefinition;
use depute_llm::{ToolPolicy, ToolSpec, group};
use depute_turn_runner::{ToolKey, is_reserved_name, narrow_tools};
use serde::{Deserialize, Serialize};

use crate::{DropReason, Note};

/// The built-in that stands for the provider's own web search. No model ever sees it as a tool.
pub const NATIVE_SEARCH_GROUNDING: &str = "web_search";

/// An agent's tools, what it may pass on, and its mode. Only a [`Resolver`](crate::Resolver) makes one.
#[derive(Clone, Debug)]
pub struct Authority {
    tools: Vec<ToolSpec>,
    /// Asks are still open here, because a child's stricter mode may answer them differently.
    grant: Vec<ToolSpec>,
    mode: PermissionMode,
    can_ask: bool,
}

/// A ceiling as plain data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SavedCeiling {
    /// What could be granted.
    pub grant: Vec<ToolKey>,
    /// The loosest mode.
    pub mode: PermissionMode,
}

impl From<&Authority> for SavedCeiling {
    fn from(ceiling: &Authority) -> Self {
        Self { grant: ceiling.grant.iter().map(ToolKey::from).collect(), mode: ceiling.mode }
    }
}

impl Authority {
    /// The ceiling: what the built-in lead may use and grant.
    pub(crate) fn ceiling(catalog: &[ToolSpec], rules: &ToolRules, mode: PermissionMode, can_ask: bool) -> Self {
        let mut ceiling = Self { tools: Vec::new(), grant: narrow(catalog, rules), mode, can_ask };
        ceiling.tools = ceiling.usable(ceiling.grant.clone());
        ceiling
    }

    /// What `definition` gets as a child of this.
    pub(crate) fn child(&self, definition: &AgentDefinition) -> Self {
        let own = narrow(&self.grant, &definition.tools);
        let grant = definition.can_grant.as_ref().map_or_else(|| own.clone(), |rules| narrow(&self.grant, rules));
        let mode = definition.permission_mode.map_or(self.mode, |mode| mode.min(self.mode));
        let mut child = Self { tools: Vec::new(), grant, mode, can_ask: self.can_ask };
        child.tools = child.usable(own);
        child
    }

    /// This, less whatever an earlier life of the same agent did not have.
    pub(crate) fn within(self, tools: &[ToolKey], grant: &[ToolKey]) -> Self {
        Self { tools: self.usable(narrow_tools(&self.tools, tools)), grant: narrow_tools(&self.grant, grant), ..self }
    }

    /// This ceiling, less whatever an earlier one did not hold.
    pub(crate) fn under(&self, earlier: &SavedCeiling) -> Self {
        let grant = narrow_tools(&self.grant, &earlier.grant);
        Self::ceiling(&grant, &ToolRules::everything(), self.mode.min(earlier.mode), self.can_ask)
    }

    /// The tools that it may use, [`NATIVE_SEARCH_GROUNDING`] among them if it has that.
    pub fn tools(&self) -> &[ToolSpec] {
        &self.tools
    }

    /// The tools that it may give a child, before the child's mode is applied.
    pub fn grant(&self) -> &[ToolSpec] {
        &self.grant
    }

    /// Its mode.
    pub fn mode(&self) -> PermissionMode {
        self.mode
    }

    /// Its tools as `name`, or as `name(pattern)` for each pattern that one is limited to.
    pub fn tool_names(&self) -> Vec<String> {
        let names = |tool: &ToolSpec| match tool.policy.limited_to() {
            Some(patterns) => patterns.iter().map(|pattern| format!("{}({pattern})", tool.name())).collect(),
            None => vec![tool.name().to_owned()],
        };
        self.tools.iter().flat_map(names).collect()
    }

    /// Whether the provider's own search is switched on for it.
    pub fn native_search_allowed(&self) -> bool {
        self.tools.iter().any(|tool| tool.name() == NATIVE_SEARCH_GROUNDING)
    }

    /// The best verdict on writing files that it, or a child, could get. Merging a worktree needs this right.
    pub fn right_to_write(&self) -> Access {
        self.best_of(|tool| tool.is_in(group::WRITE))
    }

    /// Whether it, or a child, could change its folder with a file tool or the shell.
    pub fn can_change_files(&self) -> bool {
        self.best_of(|tool| tool.is_in(group::WRITE) || tool.name() == "shell") != Access::Deny
    }

    fn best_of(&self, wanted: impl Fn(&ToolSpec) -> bool) -> Access {
        let tools = self.tools.iter().chain(&self.grant).filter(|tool| wanted(tool));
        tools.map(|tool| self.under_mode(tool).best()).max().unwrap_or(Access::Deny)
    }

    fn usable(&self, mut tools: Vec<ToolSpec>) -> Vec<ToolSpec> {
        tools.retain_mut(|tool| {
            tool.policy = self.under_mode(tool);
            is_offered(tool)
        });
        tools
    }

    fn under_mode(&self, tool: &ToolSpec) -> ToolPolicy {
        let answer = match self.mode {
            PermissionMode::Plan if !tool.is_read_only() => return ToolPolicy::of(tool, &ToolRules::default()),
            PermissionMode::BypassPermissions => Access::Allow,
            PermissionMode::AcceptEdits if tool.is_in(group::WRITE) => Access::Allow,
            // `plan` is the stricter of the two, so it cannot ask for what `dont_ask` refuses.
            PermissionMode::Plan | PermissionMode::DontAsk => Access::Deny,
            // The provider runs its search without a call that could wait for approval.
            _ if !self.can_ask || tool.name() == NATIVE_SEARCH_GROUNDING => Access::Deny,
            PermissionMode::Default | PermissionMode::AcceptEdits => Access::Ask,
        };
        tool.policy.answering_asks(answer)
    }
}

/// The steps by which a tool gets from the host to an agent.
pub(crate) struct Descent<'a> {
    pub(crate) catalog: &'a [ToolSpec],
    pub(crate) ceiling: &'a Authority,
    pub(crate) parent: &'a Authority,
    pub(crate) own: &'a Authority,
}

impl Descent<'_> {
    /// Says at which step each thing that `definition` asks for was lost.
    pub(crate) fn explain(&self, definition: &AgentDefinition) -> Vec<Note> {
        let mut notes = Vec::new();
        if let Some(asked) = definition.permission_mode.filter(|&asked| asked != self.own.mode) {
            notes.push(Note::ModeNarrowed { asked, given: self.own.mode });
        }
        let asked = narrow(self.catalog, &definition.tools);
        for (rule, _) in definition.tools.iter().filter(|&(_, access)| access != Access::Deny) {
            if !self.catalog.iter().any(|tool| tool.is_covered_by(rule)) {
                notes.push(Note::ToolDropped { tool: rule.clone(), reason: DropReason::NoSuchTool });
            }
            // `*` asks for whatever the parent may grant, and nothing beyond.
            let offered = |tool: &&ToolSpec| rule.name() != "*" || find(&self.parent.grant, tool).is_some();
            for tool in asked.iter().filter(|tool| tool.is_covered_by(rule)).filter(offered) {
                notes.extend(self.loss(tool, rule).filter(|note| !notes.contains(note)));
            }
        }
        notes
    }

    fn loss(&self, tool: &ToolSpec, rule: &ToolRule) -> Option<Note> {
        let asked = if rule.pattern().is_some() { rule.clone() } else { ToolRule::named(tool.name()) };
        let wish = ToolPolicy::of(tool, &ToolRules::allowing([asked.clone()]));
        let passes = |tools: &[ToolSpec]| find(tools, tool).map(|it| it.policy.and(&wish)).filter(allows_something);
        let reason = match passes(&self.own.tools) {
            Some(given) if given.limited_to() == wish.limited_to() => return None,
            Some(_) => return Some(Note::ToolNarrowed(asked)),
            None if passes(&self.ceiling.grant).is_none() => DropReason::AboveCeiling,
            None if passes(&self.parent.grant).is_none() => DropReason::NotGranted,
            None if self.own.mode == PermissionMode::Plan && !tool.is_read_only() => DropReason::PlanMode,
            None => DropReason::CannotAsk,
        };
        Some(Note::ToolDropped { tool: asked, reason })
    }
}

fn find<'a>(tools: &'a [ToolSpec], tool: &ToolSpec) -> Option<&'a ToolSpec> {
    tools.iter().find(|own| own.name() == tool.name())
}

fn narrow(tools: &[ToolSpec], rules: &ToolRules) -> Vec<ToolSpec> {
    let narrowed = tools.iter().map(|tool| {
        let mut tool = tool.clone();
        tool.policy = tool.policy.and(&ToolPolicy::of(&tool, rules));
        tool
    });
    narrowed.filter(is_offered).collect()
}

fn is_offered(tool: &ToolSpec) -> bool {
    allows_something(&tool.policy) && !is_reserved_name(tool.name())
}

fn allows_something(policy: &ToolPolicy) -> bool {
    policy.best() != Access::Deny && policy.limited_to().is_none_or(|patterns| !patterns.is_empty())
}
