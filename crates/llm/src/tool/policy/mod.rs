//! Which calls of one tool may run: one layer of rules for the ceiling and for each ancestor that narrowed it.

mod command;
mod layer;
#[cfg(test)]
mod tests;
mod wording;

use std::{collections::HashSet, hash::Hash, sync::Arc};

use depute_config::{
    Access, ToolRule, ToolRules,
    patterns::{CommandPattern, FilePath, FileUse, HostPattern, Match, PathPattern},
};
use serde::{Deserialize, Serialize};

pub use self::command::{Reach, SimpleCommand};
use self::layer::{Layer, Readers};
use crate::ToolSpec;

/// The rules on one tool's calls. A call gets the strictest verdict of any layer; with no layer, it is allowed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolPolicy(Vec<Arc<Layer>>);

impl ToolPolicy {
    /// What `rules` say about `tool`, taken as a ceiling: they also decide which files it [`opens`](Self::opens).
    pub fn of(tool: &ToolSpec, rules: &ToolRules) -> Self {
        Self::from_layers([Layer::of(tool, rules), Layer::of_openings(tool, rules)].map(Arc::new))
    }

    /// The policy with a definition's `rules` on top. They can take calls away, and open no file.
    #[must_use]
    pub fn narrowed(&self, tool: &ToolSpec, rules: &ToolRules) -> Self {
        Self::from_layers(self.0.iter().cloned().chain([Arc::new(Layer::of(tool, rules))]))
    }

    /// The policy with the limits of `other` on top. It opens the files that this one does, whatever `other` opens.
    #[must_use]
    pub fn limited_by(&self, other: &Self) -> Self {
        let limits = other.0.iter().filter(|layer| !layer.has_openings());
        Self::from_layers(self.0.iter().chain(limits).cloned())
    }

    /// The policy that allows only what both allow, and opens only what both open.
    #[must_use]
    pub fn and(&self, other: &Self) -> Self {
        let both_open = self.openings().next().is_some() && other.openings().next().is_some();
        let layers = self.0.iter().chain(&other.0).filter(|layer| both_open || !layer.has_openings());
        Self::from_layers(layers.cloned())
    }

    /// The policy that allows any command, but denies and opens the same paths as this one.
    #[must_use]
    pub fn only_on_paths(&self) -> Self {
        Self::from_layers(self.0.iter().map(|layer| Arc::new(layer.only_on_paths())))
    }

    /// The policy with every ask answered beforehand.
    #[must_use]
    pub fn answering_asks(&self, answer: Access) -> Self {
        Self::from_layers(self.0.iter().map(|layer| Arc::new(layer.answering_asks(answer))))
    }

    /// The policy that asks only before it [opens](Self::opens) a secret or a protected file.
    #[must_use]
    pub fn asking_only_to_open(&self) -> Self {
        let answered = |layer: &Arc<Layer>| {
            if layer.has_openings() { layer.clone() } else { Arc::new(layer.answering_asks(Access::Allow)) }
        };
        Self::from_layers(self.0.iter().map(answered))
    }

    /// A file tool's verdict on one file. In each layer the first path rule that matches decides, or else the rule on
    /// the tool. A file whose reading is denied by path cannot be written either.
    pub fn on_file(&self, file_use: FileUse, file: FilePath<'_>) -> Access {
        self.0.iter().map(|layer| layer.on_file(file_use, file)).min().unwrap_or(Access::Allow)
    }

    /// The rule that denies this use of the file by its path, if one does. Only such rules bind commands.
    pub fn denial(&self, file_use: FileUse, file: FilePath<'_>) -> Option<ToolRule> {
        self.0.iter().find_map(|layer| layer.denial(file_use, file)).cloned()
    }

    /// Whether the ceiling grants this use of the file by [name](PathPattern::names), as a hidden secret or a
    /// protected file needs. It says nothing of the other rules, which must allow the call as well.
    pub fn opens(&self, file_use: FileUse, file: FilePath<'_>) -> Access {
        self.openings().map(|layer| layer.opens(file_use, file)).min().unwrap_or(Access::Deny)
    }

    /// The verdict on fetching from one [exact](HostPattern::exact) host. In each layer the first rule on hosts that
    /// matches decides, or else the rule on the tool.
    pub fn on_host(&self, host: &HostPattern) -> Access {
        self.0.iter().map(|layer| layer.on_host(host).unwrap_or(layer.otherwise)).min().unwrap_or(Access::Allow)
    }

    /// The strictest verdict of the rules that speak of this very host. Only those bind an address that a name leads to.
    pub fn on_address(&self, address: &HostPattern) -> Access {
        self.0.iter().filter_map(|layer| layer.on_host(address)).min().unwrap_or(Access::Allow)
    }

    /// Whether the ceiling grants this host by name, as a private one needs. The other rules must allow it as well.
    pub fn opens_host(&self, host: &HostPattern) -> Access {
        self.openings().map(|layer| layer.opens_host(host)).min().unwrap_or(Access::Deny)
    }

    /// Whether any answer depends on a path. If not, a tool can skip asking about each file.
    pub fn has_path_rules(&self) -> bool {
        self.0.iter().any(|layer| layer.has_path_rules())
    }

    /// The verdict on one call, whatever files or hosts it uses: rules on those allow nothing here. `commands` is
    /// called only if the verdict can depend on them.
    pub fn verdict(&self, commands: impl FnOnce() -> Vec<SimpleCommand>) -> Access {
        if !self.0.iter().any(|layer| layer.tells_commands_apart()) {
            return self.0.iter().map(|layer| layer.otherwise).min().unwrap_or(Access::Allow);
        }
        let commands = commands();
        let widest = self.widest_reach();
        let of_layer = |layer: &Arc<Layer>| {
            let verdicts = commands.iter().map(|command| layer.on_command(command, widest));
            verdicts.min().unwrap_or(layer.otherwise)
        };
        self.0.iter().map(of_layer).min().unwrap_or(Access::Allow)
    }

    /// The commands of a line as a grant for patterns must cover them: without the filters that need no grant.
    pub fn needing_a_grant(&self, mut commands: Vec<SimpleCommand>) -> Vec<SimpleCommand> {
        commands.retain(|command| {
            let is_filter = matches!(command, SimpleCommand::Reader(_, Reach::Input));
            !is_filter || self.verdict(|| vec![command.clone()]) != Access::Allow
        });
        commands
    }

    /// The most that a command may show without a rule of its own. What one layer keeps from the file tools, no other
    /// layer may give away through the shell.
    fn widest_reach(&self) -> Reach {
        let denies_reading = |rule: &ToolRule| matches!(rule.paths(), Some((FileUse::Read, _)));
        if self.0.iter().any(|layer| layer.readers == Readers::FilesWithheld) {
            Reach::Input
        } else if self.0.iter().flat_map(|layer| layer.denied_paths()).any(denies_reading) {
            Reach::Files
        } else {
            Reach::History
        }
    }

    /// No call gets a better verdict than this. `Deny` means that the tool is not worth offering.
    pub fn best(&self) -> Access {
        self.0.iter().filter_map(|layer| layer.verdicts().max()).min().unwrap_or(Access::Allow)
    }

    /// The patterns of commands outside which nothing runs, or `None` if the tool is not limited to such patterns.
    pub fn limited_to(&self) -> Option<Vec<&CommandPattern>> {
        let is_limiting = |layer: &&Arc<Layer>| {
            layer.otherwise == Access::Deny && layer.allowed_paths().is_empty() && layer.allowed_hosts().is_empty()
        };
        let mut limiting = self.0.iter().filter(is_limiting).peekable();
        limiting.peek()?;
        let mut patterns = Vec::new();
        // Two patterns are either disjoint or one holds the other, so what all layers share is among their own.
        for pattern in limiting.flat_map(|layer| layer.patterns_with(|access| access != Access::Deny)) {
            let is_shared = self.0.iter().all(|layer| layer.on_pattern(pattern) != Access::Deny);
            if is_shared && !patterns.contains(&pattern) {
                patterns.push(pattern);
            }
        }
        Some(patterns)
    }

    /// The hosts outside which nothing is fetched, or `None` if the tool is not limited to hosts.
    pub fn limited_to_hosts(&self) -> Option<Vec<&HostPattern>> {
        let named: Vec<_> = self.0.iter().flat_map(|layer| layer.allowed_hosts()).collect();
        // As with commands, two patterns are either disjoint or one holds the other.
        let shared = named.iter().copied().filter(|hosts| self.on_host(hosts) != Access::Deny);
        (!named.is_empty()).then(|| distinct(shared))
    }

    /// The path rules outside which nothing runs, or `None` if the tool is not limited to paths. Where two layers'
    /// patterns overlap in a way that no one pattern says, the later layer's stands for both.
    pub fn limited_to_paths(&self) -> Option<Vec<&ToolRule>> {
        let limits = self.0.iter().map(|layer| layer.allowed_paths()).filter(|rules| !rules.is_empty());
        let mut rules = limits.reduce(|outer, inner| overlap(&outer, &inner))?;
        rules.retain(|rule| rule.paths().is_some_and(|(_, pattern)| self.admits(pattern) != Match::No));
        Some(rules)
    }

    /// Whether a file tool is left all of these paths, or none of them. Denials of only some of them do not count.
    pub fn admits(&self, paths: &PathPattern) -> Match {
        self.0.iter().map(|layer| layer.admits(paths)).min().unwrap_or(Match::Yes)
    }

    /// The rules of all layers that deny by path, each once.
    pub fn denied_paths(&self) -> Vec<&ToolRule> {
        distinct(self.0.iter().flat_map(|layer| layer.denied_paths()))
    }

    fn openings(&self) -> impl Iterator<Item = &Arc<Layer>> {
        self.0.iter().filter(|layer| layer.has_openings())
    }

    /// Leaves out layers that change nothing, so that a policy does not grow with the depth of its agent.
    fn from_layers(layers: impl IntoIterator<Item = Arc<Layer>>) -> Self {
        let mut kept = Vec::new();
        for layer in layers {
            if !layer.changes_nothing() && !kept.contains(&layer) {
                kept.push(layer);
            }
        }
        Self(kept)
    }
}

/// For each pair of path rules that can match the same file, the narrower one.
fn overlap<'a>(outer: &[&'a ToolRule], inner: &[&'a ToolRule]) -> Vec<&'a ToolRule> {
    let narrower = |outer: &'a ToolRule, inner: &'a ToolRule| {
        let outer_paths = outer.paths()?.1;
        let inner_paths = inner.paths()?.1;
        match (outer_paths.covers(inner_paths), inner_paths.covers(outer_paths)) {
            (Match::No, _) | (_, Match::No) => None,
            (Match::Maybe, Match::Yes) => Some(outer),
            _ => Some(inner),
        }
    };
    distinct(inner.iter().flat_map(|inner| outer.iter().filter_map(|outer| narrower(outer, inner))))
}

fn distinct<'a, T: Eq + Hash>(rules: impl Iterator<Item = &'a T>) -> Vec<&'a T> {
    let mut seen = HashSet::new();
    rules.filter(|rule| seen.insert(*rule)).collect()
}
