//! Matches other products' delegation rules against the names that loaded.

use std::collections::{BTreeMap, BTreeSet};

use wildmatch::WildMatch;

use crate::{AgentDefinition, ClaudeHooks, Targets};

/// Allows or denies delegation to the agents that a name or a glob matches.
#[derive(Clone, Debug)]
pub(crate) struct TargetRule {
    pub(crate) glob: String,
    pub(crate) allows: bool,
}

/// The first rule that matches decides, and a name that none matches is denied.
pub(crate) type TargetRules = Vec<TargetRule>;

impl TargetRule {
    pub(crate) fn new(glob: impl Into<String>, allows: bool) -> Self {
        Self { glob: glob.into(), allows }
    }

    pub(crate) fn for_everyone(allows: bool) -> Self {
        Self::new("*", allows)
    }

    pub(crate) fn is_for_everyone(&self) -> bool {
        self.glob == "*"
    }

    pub(crate) fn allows_everyone(&self) -> bool {
        self.allows && self.is_for_everyone()
    }

    fn has_wildcard(&self) -> bool {
        self.glob.contains(['*', '?'])
    }

    /// Whether the rule, whose glob `matcher` stands for, speaks of the agent `name`. A denial also holds where its
    /// name would find this agent as a trailing name.
    pub(crate) fn speaks_of(&self, name: &str, matcher: &WildMatch) -> bool {
        let trailing = name.rsplit('/').next().unwrap_or(name);
        matcher.matches(name) || (!self.allows && matcher.matches(trailing))
    }
}

/// A definition whose targets may depend on which other agents there are.
#[derive(Debug)]
pub(crate) struct Unlinked {
    pub(crate) definition: AgentDefinition,
    /// Another name that files of its format may call it by.
    pub(crate) label: Option<String>,
    /// A target must pass all of these. With none, the definition's own targets stand.
    pub(crate) delegation: Vec<TargetRules>,
    pub(crate) hooks: Option<ClaudeHooks>,
}

/// The agents that have loaded, against which delegation rules are matched.
pub(crate) struct Directory {
    /// Each agent's name, and whether a bare `*` includes it.
    agents: Vec<(String, bool)>,
    /// Names and labels in lower case, and the agent that each stands for.
    aliases: BTreeMap<String, String>,
}

impl Directory {
    pub(crate) fn of<'a>(agents: impl Iterator<Item = &'a Unlinked> + Clone) -> Self {
        let name = |agent: &Unlinked| agent.definition.name.clone();
        let labels = agents.clone().filter_map(|agent| Some((agent.label.as_ref()?.to_lowercase(), name(agent))));
        let names = agents.clone().map(|agent| (name(agent).to_lowercase(), name(agent)));
        let aliases = labels.chain(names).collect();
        let mut agents: Vec<_> = agents.map(|agent| (name(agent), agent.definition.listed)).collect();
        agents.sort();
        Self { agents, aliases }
    }

    /// The definition, with its delegation rules turned into the names that they allow.
    pub(crate) fn link(&self, Unlinked { mut definition, delegation, .. }: Unlinked) -> AgentDefinition {
        if let Some(targets) = delegation.iter().map(|rules| self.targets(rules)).reduce(common) {
            definition.can_delegate_to = targets;
            definition.can_handoff_to = definition.can_handoff_to.iter().map(|name| self.id(name).into()).collect();
        }
        definition
    }

    /// The agent that a file means, perhaps by its label or with a `plugin:` before it.
    fn id<'a>(&'a self, written: &'a str) -> &'a str {
        if self.agents.binary_search_by(|(name, _)| name.as_str().cmp(written)).is_ok() {
            return written;
        }
        let find = |name: &str| self.aliases.get(&name.to_lowercase());
        find(written).or_else(|| find(written.rsplit_once(':')?.1)).map_or(written, String::as_str)
    }

    /// The agents that one list of rules allows.
    fn targets(&self, rules: &[TargetRule]) -> Targets {
        // No rule after a bare `*` can ever decide.
        let rules = match rules.iter().position(TargetRule::is_for_everyone) {
            Some(last) => &rules[..=last],
            None => rules,
        };
        if matches!(rules, [only] if only.allows_everyone()) {
            return Targets::All;
        }

        // A name that is spelled out stays a target even if no such agent has loaded, so that the user hears of it.
        let mut candidates = Vec::new();
        let allowing = || rules.iter().filter(|rule| rule.allows);
        candidates.extend(allowing().filter(|rule| !rule.has_wildcard()).map(|rule| (self.id(&rule.glob), true)));
        if allowing().any(TargetRule::has_wildcard) {
            candidates.extend(self.agents.iter().map(|(name, is_listed)| (name.as_str(), *is_listed)));
        }

        let matchers: Vec<_> = rules.iter().map(|rule| WildMatch::new_case_insensitive(self.id(&rule.glob))).collect();
        let mut allowed = BTreeSet::new();
        for (name, is_listed) in candidates {
            let deciding = rules.iter().zip(&matchers).find(|(rule, matcher)| rule.speaks_of(name, matcher));
            if deciding.is_some_and(|(rule, _)| rule.allows && (is_listed || !rule.is_for_everyone())) {
                allowed.insert(name);
            }
        }
        Targets::Named(allowed.into_iter().map(str::to_owned).collect())
    }
}

/// The targets that both allow. Named ones are in order.
fn common(a: Targets, b: Targets) -> Targets {
    match (a, b) {
        (Targets::All, other) | (other, Targets::All) => other,
        (Targets::Named(mut a), Targets::Named(b)) => {
            a.retain(|name| b.binary_search(name).is_ok());
            Targets::Named(a)
        }
    }
}
