//! Matches other products' delegation rules against the names that loaded.

use std::collections::{BTreeMap, BTreeSet};

use wildmatch::WildMatch;

use crate::{AgentDefinition, ClaudeHooks, Targets};

/// Names or globs, and whether each allows. The first that matches decides, and a name that none matches is denied.
pub(crate) type TargetRules = Vec<(String, bool)>;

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

    fn targets(&self, rules: &[(String, bool)]) -> Targets {
        let is_glob = |name: &str| name.contains(['*', '?']);
        // No rule after a bare `*` can ever decide.
        let rules = match rules.iter().position(|(glob, _)| glob == "*") {
            Some(last) => &rules[..=last],
            None => rules,
        };
        if matches!(rules, [(glob, true)] if glob == "*") {
            return Targets::All;
        }
        let matchers: Vec<_> = rules.iter().map(|(name, _)| WildMatch::new_case_insensitive(self.id(name))).collect();
        let allowed = |name: &str, listed: bool| {
            // A denial also holds where its name would find this agent as a trailing name.
            let trailing = name.rsplit('/').next().unwrap_or(name);
            let mut rules = rules.iter().zip(&matchers);
            let rule = rules.find(|((_, allows), glob)| glob.matches(name) || (!allows && glob.matches(trailing)));
            rule.is_some_and(|((glob, allows), _)| *allows && (listed || glob != "*"))
        };
        let allowing = || rules.iter().filter(|(_, allows)| *allows).map(|(name, _)| name.as_str());
        let named = allowing().filter(|name| !is_glob(name)).map(|name| (self.id(name), true));
        let agents = if allowing().any(is_glob) { self.agents.as_slice() } else { &[] };
        let candidates = named.chain(agents.iter().map(|(name, listed)| (name.as_str(), *listed)));
        let names: BTreeSet<_> =
            candidates.filter(|&(name, listed)| allowed(name, listed)).map(|(name, _)| name).collect();
        Targets::Named(names.into_iter().map(str::to_owned).collect())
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
