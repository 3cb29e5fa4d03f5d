//! Finds the step at which an agent lost each thing that it asked for.

use depute_config::{Access, Match, PermissionMode, ToolRule, ToolRules};
use depute_definitions::AgentDefinition;
use depute_llm::{ToolPolicy, ToolSpec};

use crate::{
    Authority, DropReason, Note,
    scope::{allows_something, narrow},
};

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
        if let Some(asked) = definition.permission_mode.filter(|&asked| asked != self.own.mode()) {
            notes.push(Note::ModeNarrowed { asked, given: self.own.mode() });
        }
        let asked = narrow(self.catalog, &definition.tools, &definition.limits);
        for (rule, _) in definition.tools.iter().filter(|&(_, access)| access != Access::Deny) {
            if !self.catalog.iter().any(|tool| tool.is_covered_by(rule)) {
                notes.push(Note::ToolDropped { tool: rule.clone(), reason: DropReason::NoSuchTool });
            }
            for tool in asked.iter().filter(|tool| tool.is_covered_by(rule)) {
                for wish in self.wishes(tool, rule) {
                    notes.extend(self.loss(tool, wish).filter(|note| !notes.contains(note)));
                }
            }
        }
        let denied = self.own.denied_paths();
        if !denied.is_empty() {
            notes.push(Note::PathsDenied(denied));
        }
        notes
    }

    /// What `rule` asks of `tool`, whose policy holds all of the definition's lists.
    fn wishes(&self, tool: &ToolSpec, rule: &ToolRule) -> Vec<ToolRule> {
        if !rule.is_bare() {
            return vec![rule.clone()];
        }
        let mut paths = tool.policy.limited_to_paths();
        // `*` asks for whatever the parent may grant, and nothing beyond.
        if rule.name() == "*" {
            let Some(granted) = find(self.parent.grant(), tool) else { return Vec::new() };
            paths = paths.or_else(|| granted.policy.limited_to_paths());
        }
        match paths {
            Some(rules) => rules.into_iter().cloned().collect(),
            None => vec![ToolRule::named(tool.name())],
        }
    }

    fn loss(&self, tool: &ToolSpec, asked: ToolRule) -> Option<Note> {
        let wish = ToolPolicy::of(tool, &ToolRules::allowing([asked.clone()]));
        let passes = |tools: &[ToolSpec]| find(tools, tool).map(|it| it.policy.and(&wish)).filter(allows_something);
        let is_whole = |given: &ToolPolicy| match asked.paths() {
            Some((_, pattern)) => given.admits(pattern) == Match::Yes,
            None => given.limited_to() == wish.limited_to() && given.limited_to_paths().is_none(),
        };
        let reason = match passes(self.own.tools()) {
            Some(given) if is_whole(&given) => return None,
            Some(_) => return Some(Note::ToolNarrowed(asked)),
            None if passes(self.ceiling.grant()).is_none() => DropReason::AboveCeiling,
            None if passes(self.parent.grant()).is_none() => DropReason::NotGranted,
            None if self.own.mode() == PermissionMode::Plan && !tool.is_read_only() => DropReason::PlanMode,
            None => DropReason::CannotAsk,
        };
        Some(Note::ToolDropped { tool: asked, reason })
    }
}

fn find<'a>(tools: &'a [ToolSpec], tool: &ToolSpec) -> Option<&'a ToolSpec> {
    tools.iter().find(|own| own.name() == tool.name())
}
