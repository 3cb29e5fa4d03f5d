//! Which calls of one tool may run: one layer of rules for the ceiling and for each ancestor that narrowed it.

mod layer;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, fmt, sync::Arc};

use depute_config::{Access, CommandPattern, FilePath, FileUse, Match, PathPattern, ToolRule, ToolRules, Word};
use serde::{Deserialize, Serialize};

use self::layer::Layer;
use crate::ToolSpec;

/// One simple command out of a parsed command line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SimpleCommand {
    /// A command that does no more than its words say.
    Plain(Vec<Word>),
    /// A command with a substitution, a redirection to a file or the like. A pattern can forbid it, but not allow it.
    Loaded(Vec<Word>),
    /// A command that another would start, as `env rm x` starts `rm x`. It counts only where a pattern forbids it.
    Implied(Vec<Word>),
}

impl SimpleCommand {
    /// Stands for a command line that could not be understood, and so could be anything.
    pub fn unknown() -> Self {
        Self::Loaded(vec![Word::Dynamic])
    }
}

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

    /// The policy with every ask answered beforehand.
    #[must_use]
    pub fn answering_asks(&self, answer: Access) -> Self {
        Self::from_layers(self.0.iter().map(|layer| Arc::new(layer.answering_asks(answer))))
    }

    /// The policy that asks only before it [opens](Self::opens) a secret or a protected file.
    #[must_use]
    pub fn asking_only_to_open(&self) -> Self {
        let answered = |layer: &Arc<Layer>| match layer.has_openings() {
            true => layer.clone(),
            false => Arc::new(layer.answering_asks(Access::Allow)),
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

    /// Whether any answer depends on a path. If not, a tool can skip asking about each file.
    pub fn has_path_rules(&self) -> bool {
        self.0.iter().any(|layer| layer.has_path_rules())
    }

    /// The verdict on one call, whatever files it uses: path rules allow nothing here. `commands` is called only if a
    /// layer has patterns of commands.
    pub fn verdict(&self, commands: impl FnOnce() -> Vec<SimpleCommand>) -> Access {
        let has_patterns = self.0.iter().any(|layer| !layer.patterns.is_empty());
        let commands = if has_patterns { commands() } else { Vec::new() };
        let of_layer =
            |layer: &Arc<Layer>| commands.iter().map(|c| layer.on_command(c)).min().unwrap_or(layer.otherwise);
        self.0.iter().map(of_layer).min().unwrap_or(Access::Allow)
    }

    /// No call gets a better verdict than this. `Deny` means that the tool is not worth offering.
    pub fn best(&self) -> Access {
        self.0.iter().filter_map(|layer| layer.verdicts().max()).min().unwrap_or(Access::Allow)
    }

    /// The patterns of commands outside which nothing runs, or `None` if the tool is not limited to such patterns.
    pub fn limited_to(&self) -> Option<Vec<&CommandPattern>> {
        let is_limiting = |layer: &&Arc<Layer>| layer.otherwise == Access::Deny && layer.allowed_paths().is_empty();
        let mut limiting = self.0.iter().filter(is_limiting).peekable();
        limiting.peek()?;
        let mut patterns = Vec::new();
        // Two patterns are either disjoint or one holds the other, so what all layers share is among their own.
        for pattern in limiting.flat_map(|layer| layer.patterns_with(|access| access != Access::Deny)) {
            let shared = |layer: &Arc<Layer>| {
                layer
                    .patterns
                    .iter()
                    .find(|(own, _)| own.contains(pattern))
                    .map_or(layer.otherwise, |(_, access)| *access)
            };
            if self.0.iter().all(|layer| shared(layer) != Access::Deny) && !patterns.contains(&pattern) {
                patterns.push(pattern);
            }
        }
        Some(patterns)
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
        let (outer_paths, inner_paths) = (outer.paths()?.1, inner.paths()?.1);
        match (outer_paths.covers(inner_paths), inner_paths.covers(outer_paths)) {
            (Match::No, _) | (_, Match::No) => None,
            (Match::Maybe, Match::Yes) => Some(outer),
            _ => Some(inner),
        }
    };
    distinct(inner.iter().flat_map(|inner| outer.iter().filter_map(|outer| narrower(outer, inner))))
}

fn distinct<'a>(rules: impl Iterator<Item = &'a ToolRule>) -> Vec<&'a ToolRule> {
    let mut seen = HashSet::new();
    rules.filter(|rule| seen.insert(*rule)).collect()
}

/// Says which commands may run and which paths may be used, in words for a model.
impl fmt::Display for ToolPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sentences = Vec::new();
        let limits = self.0.iter().map(|layer| layer.allowed_paths()).filter(|rules| !rules.is_empty());
        for rules in limits {
            let opening = if sentences.is_empty() { "Allowed" } else { "Within that, only" };
            sentences.push(format!("{opening}: {}.", list(&rules)));
        }
        if let Some(allowed) = self.limited_to() {
            sentences.push(format!("Allowed: {}.", list(&allowed)));
            sentences.push(
                "Each part of a pipeline or list must match, with no substitution or redirection to a file.".into(),
            );
        }
        let denied: Vec<_> = self.0.iter().flat_map(|layer| layer.patterns_with(|a| a == Access::Deny)).collect();
        if !denied.is_empty() {
            sentences.push(format!("Denied: {}, and any command that could expand to one of these.", list(&denied)));
        }
        let denied = self.denied_paths();
        if !denied.is_empty() {
            sentences.push(format!("Denied paths: {}.", list(&denied)));
        }
        f.write_str(&sentences.join(" "))
    }
}

fn list(items: &[impl fmt::Display]) -> String {
    /// An ignore file can hold thousands of rules, and every refusal goes into the model's history.
    const SHOWN: usize = 100;
    let mut shown: Vec<_> = items.iter().take(SHOWN).map(|item| format!("`{item}`")).collect();
    if items.len() > SHOWN {
        shown.push(format!("and {} more", items.len() - SHOWN));
    }
    shown.join(", ")
}
