//! Which calls of one tool may run: one layer of rules for the ceiling and for each ancestor that narrowed it.

use std::{fmt, sync::Arc};

use depute_config::{Access, CommandPattern, Match, ToolRules, Word};
use serde::{Deserialize, Serialize};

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

/// Patterns in order, then the verdict on whatever they leave.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Layer {
    patterns: Vec<(CommandPattern, Access)>,
    otherwise: Access,
}

impl Layer {
    fn verdict(&self, command: &SimpleCommand) -> Access {
        let (words, best, otherwise) = match command {
            SimpleCommand::Plain(words) => (words, Match::Yes, self.otherwise),
            SimpleCommand::Loaded(words) => (words, Match::Maybe, self.otherwise),
            SimpleCommand::Implied(words) => (words, Match::Yes, Access::Allow),
        };
        // A pattern that only may match can tighten the verdict, but cannot settle it.
        let mut verdict = Access::Allow;
        for (pattern, access) in &self.patterns {
            match pattern.matches(words).min(best) {
                Match::Yes => return verdict.min(*access),
                Match::Maybe => verdict = verdict.min(*access),
                Match::No => {}
            }
        }
        verdict.min(otherwise)
    }

    fn verdicts(&self) -> impl Iterator<Item = Access> {
        self.patterns.iter().map(|(_, access)| *access).chain([self.otherwise])
    }

    fn patterns_with(&self, wanted: impl Fn(Access) -> bool) -> impl Iterator<Item = &CommandPattern> {
        self.patterns.iter().filter(move |(_, access)| wanted(*access)).map(|(pattern, _)| pattern)
    }
}

impl ToolPolicy {
    /// What `rules` say about `tool`.
    pub fn of(tool: &ToolSpec, rules: &ToolRules) -> Self {
        let mut layer = Layer { patterns: Vec::new(), otherwise: Access::Deny };
        for (rule, access) in rules.iter().filter(|(rule, _)| tool.is_covered_by(rule)) {
            let Some(pattern) = rule.pattern() else {
                layer.otherwise = access;
                break;
            };
            layer.patterns.push((pattern.clone(), access));
        }
        Self::from_layers([Arc::new(layer)])
    }

    /// The policy that allows only what both allow.
    #[must_use]
    pub fn and(&self, other: &Self) -> Self {
        Self::from_layers(self.0.iter().chain(&other.0).cloned())
    }

    /// The policy with every ask answered beforehand.
    #[must_use]
    pub fn answering_asks(&self, answer: Access) -> Self {
        let answered = |access| if access == Access::Ask { answer } else { access };
        Self::from_layers(self.0.iter().map(|layer| {
            let patterns = layer.patterns.iter().map(|(pattern, access)| (pattern.clone(), answered(*access)));
            Arc::new(Layer { patterns: patterns.collect(), otherwise: answered(layer.otherwise) })
        }))
    }

    /// The verdict on one call. `commands` is called only if a layer has patterns.
    pub fn verdict(&self, commands: impl FnOnce() -> Vec<SimpleCommand>) -> Access {
        let has_patterns = self.0.iter().any(|layer| !layer.patterns.is_empty());
        let commands = if has_patterns { commands() } else { Vec::new() };
        let of_layer = |layer: &Arc<Layer>| commands.iter().map(|c| layer.verdict(c)).min().unwrap_or(layer.otherwise);
        self.0.iter().map(of_layer).min().unwrap_or(Access::Allow)
    }

    /// No call gets a better verdict than this. `Deny` means that the tool is not worth offering.
    pub fn best(&self) -> Access {
        self.0.iter().filter_map(|layer| layer.verdicts().max()).min().unwrap_or(Access::Allow)
    }

    /// The patterns outside which nothing runs, or `None` if the tool is not limited to patterns.
    pub fn limited_to(&self) -> Option<Vec<&CommandPattern>> {
        let mut limiting = self.0.iter().filter(|layer| layer.otherwise == Access::Deny).peekable();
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

    /// Leaves out layers that change nothing, so that a policy does not grow with the depth of its agent.
    fn from_layers(layers: impl IntoIterator<Item = Arc<Layer>>) -> Self {
        let mut kept = Vec::new();
        for layer in layers {
            if layer.verdicts().any(|access| access != Access::Allow) && !kept.contains(&layer) {
                kept.push(layer);
            }
        }
        Self(kept)
    }
}

/// Says which commands may run, in words for a model.
impl fmt::Display for ToolPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |patterns: &[&CommandPattern]| patterns.iter().map(|p| format!("`{p}`")).collect::<Vec<_>>().join(", ");
        if let Some(allowed) = self.limited_to() {
            write!(f, "Allowed: {}. ", list(&allowed))?;
            f.write_str("Each part of a pipeline or list must match, with no substitution or redirection to a file. ")?;
        }
        let denied: Vec<_> = self.0.iter().flat_map(|layer| layer.patterns_with(|a| a == Access::Deny)).collect();
        if !denied.is_empty() {
            write!(f, "Denied: {}, and any command that could expand to one of these.", list(&denied))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use depute_config::Access::{Allow, Ask, Deny};

    use super::{SimpleCommand::*, *};

    fn policy(rules: &[(&str, Access)]) -> ToolPolicy {
        let rules = rules.iter().map(|(rule, access)| (rule.parse().unwrap(), *access)).collect();
        ToolPolicy::of(&ToolSpec::new("shell", "", &serde_json::json!({})), &rules)
    }

    fn words(text: &str) -> Vec<Word> {
        text.split(' ').map(|word| if word == "$" { Word::Dynamic } else { Word::Literal(word.into()) }).collect()
    }

    #[test]
    fn every_part_of_a_line_must_be_allowed_and_plain() {
        let policy = policy(&[("shell(ls *)", Allow)]);
        assert_eq!(policy.verdict(|| vec![Plain(words("ls a")), Plain(words("ls")), Implied(words("x"))]), Allow);
        assert_eq!(policy.verdict(|| vec![Plain(words("ls")), Plain(words("rm a"))]), Deny);
        assert_eq!(policy.verdict(|| vec![Loaded(words("ls a"))]), Deny);
        assert_eq!(policy.verdict(Vec::new), Deny);
    }

    #[test]
    fn a_denial_catches_whatever_might_match_it() {
        let policy = policy(&[("shell(rm *)", Deny), ("shell", Allow)]);
        for command in [Loaded(words("rm a")), Implied(words("rm a")), Plain(words("$ a")), SimpleCommand::unknown()] {
            assert_eq!(policy.verdict(|| vec![command]), Deny);
        }
        assert_eq!(policy.verdict(|| vec![Loaded(words("ls $"))]), Allow);
    }

    #[test]
    fn asks_can_be_answered_beforehand() {
        let policy = policy(&[("shell(ls *)", Allow), ("shell", Ask)]);
        let of_rm = |policy: &ToolPolicy| policy.verdict(|| vec![Plain(words("rm"))]);
        let (approved, refused) = (policy.answering_asks(Allow), policy.answering_asks(Deny));
        assert_eq!([&policy, &approved, &refused].map(of_rm), [Ask, Allow, Deny]);
        assert_eq!(refused.best(), Allow);
    }

    #[test]
    fn layers_leave_the_narrower_pattern() {
        let both =
            policy(&[("shell(git *)", Allow), ("shell(ls)", Allow)]).and(&policy(&[("shell(git log *)", Allow)]));
        assert_eq!(both.limited_to().unwrap(), [&"git log *".parse().unwrap()]);
        assert_eq!(both.and(&both), both);
    }
}
