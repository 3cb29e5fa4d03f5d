//! Finds the step at which an agent lost each thing that it asked for.

use std::slice;

use depute_config::{Access, PermissionMode, ToolRule, ToolRules, patterns::Match};
use depute_definitions::{AgentDefinition, Restriction};
use depute_llm::{ToolPolicy, ToolSpec};

use crate::{
    Authority, DropReason, Note,
    scope::{allows_something, narrow},
};

/// The steps by which a tool gets from the host to an agent.
pub(crate) struct Descent<'a> {
    /// All that the host has.
    pub(crate) catalog: &'a [ToolSpec],
    /// What the host's permissions leave of that.
    pub(crate) ceiling: &'a Authority,
    pub(crate) parent: &'a Authority,
    /// The repository's limits on this agent.
    pub(crate) restrictions: &'a [&'a Restriction],
    /// What the agent has got in the end.
    pub(crate) own: &'a Authority,
}

impl Descent<'_> {
    /// Says at which step each thing that `definition` asks for was lost.
    pub(crate) fn explain(&self, definition: &AgentDefinition) -> Vec<Note> {
        let mut notes = Vec::new();
        if let Some(asked) = definition.permission_mode.filter(|&asked| asked != self.own.mode()) {
            notes.push(Note::ModeNarrowed { asked, given: self.own.mode() });
        }
        let asked = narrow(self.catalog, definition.limits.iter().chain([&definition.tools]));
        for (rule, _) in definition.tools.iter().filter(|&(_, access)| access != Access::Deny) {
            if !self.catalog.iter().any(|tool| tool.is_covered_by(rule)) {
                notes.push(Note::ToolDropped { tool: rule.clone(), reason: DropReason::NoSuchTool });
            }
            for tool in asked.iter().filter(|tool| tool.is_covered_by(rule)) {
                for wish in self.wishes(tool, rule) {
                    if let Some(note) = self.loss(tool, wish)
                        && !notes.contains(&note)
                    {
                        notes.push(note);
                    }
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
            if granted.policy.limited_to().is_some() || granted.policy.limited_to_hosts().is_some() {
                return Vec::new();
            }
            paths = paths.or_else(|| granted.policy.limited_to_paths());
        }
        match paths {
            Some(rules) => rules.into_iter().cloned().collect(),
            None => vec![ToolRule::named(tool.name())],
        }
    }

    /// Why the agent did not get all that it `asked` of `tool`, if it did not.
    fn loss(&self, tool: &ToolSpec, asked: ToolRule) -> Option<Note> {
        let wish = ToolPolicy::of(tool, &ToolRules::allowing([asked.clone()]));
        // What one step's tools leave of the wish, if anything.
        let passes =
            |tools: &[ToolSpec]| find(tools, tool).map(|found| found.policy.and(&wish)).filter(allows_something);
        let is_whole = |given: &ToolPolicy| match asked.paths() {
            Some((_, pattern)) => given.admits(pattern) == Match::Yes,
            None if given.limited_to_hosts() != wish.limited_to_hosts() => false,
            None => given.limited_to() == wish.limited_to() && given.limited_to_paths().is_none(),
        };
        let given = passes(self.own.tools());
        if given.as_ref().is_some_and(is_whole) {
            return None;
        }
        let granted = passes(self.parent.grant());
        // No flag lifts a restriction, so those are named before the ceiling is.
        for restriction in self.restrictions {
            let restricted = narrow(slice::from_ref(tool), restriction.limits().iter());
            let is_cause = match (passes(&restricted), &granted) {
                (None, _) => true,
                (Some(left), Some(granted)) if given.is_some() => is_whole(granted) && !is_whole(&left),
                // The restriction has made it need an approval, which could not be had.
                (Some(left), Some(granted)) => granted.best() == Access::Allow && left.best() == Access::Ask,
                (Some(_), None) => false,
            };
            if is_cause {
                return Some(Note::ToolRestricted { tool: asked, file: restriction.path().to_owned() });
            }
        }
        let reason = match given {
            Some(_) => return Some(Note::ToolNarrowed(asked)),
            None if passes(self.ceiling.grant()).is_none() => DropReason::AboveCeiling,
            None if granted.is_none() => DropReason::NotGranted,
            None if self.own.mode() == PermissionMode::Plan && !tool.is_read_only() => DropReason::PlanMode,
            None => DropReason::CannotAsk,
        };
        Some(Note::ToolDropped { tool: asked, reason })
    }
}

fn find<'a>(tools: &'a [ToolSpec], tool: &ToolSpec) -> Option<&'a ToolSpec> {
    tools.iter().find(|own| own.name() == tool.name())
}
