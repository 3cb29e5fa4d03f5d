//! Rules that name tools, and the `[permissions]` table made of them.

use std::{fmt, path::Path, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    InvalidValue, PermissionMode,
    keyword::keywords,
    patterns::{CommandPattern, FileUse, HostPattern, PathPattern},
};

keywords! {
    /// What a rule says about a call. Ordered strictest first.
    #[derive(PartialOrd, Ord)]
    pub enum Access {
        /// It does not run.
        Deny = "deny",
        /// It runs once approved.
        Ask = "ask",
        /// It runs.
        Allow = "allow",
    }
}

/// Names tools: one (`grep`), a group (`read`, `mcp__docs`), a prefix (`mcp__docs__get_*`), all (`*`), some
/// shell commands (`shell(cargo test *)`), a group for some paths (`read(.env)`, `write(docs/**)`), or the fetching of
/// pages from some hosts (`web_fetch(docs.rs)`). Letter case does not count in a name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ToolRule {
    name: String,
    limit: Option<Limit>,
}

/// What stands in a rule's parentheses.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Limit {
    Commands(CommandPattern),
    Paths(FileUse, PathPattern),
    Hosts(HostPattern),
}

impl ToolRule {
    /// Every call of the tool or group with this name.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), limit: None }
    }

    /// `read(PATTERN)` or `write(PATTERN)`.
    pub fn for_paths(file_use: FileUse, pattern: PathPattern) -> Self {
        Self { name: file_use.group().into(), limit: Some(Limit::Paths(file_use, pattern)) }
    }

    /// Every tool.
    pub fn any() -> Self {
        Self::named("*")
    }

    /// The name, without the pattern.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The commands that the rule is limited to.
    pub fn pattern(&self) -> Option<&CommandPattern> {
        match &self.limit {
            Some(Limit::Commands(pattern)) => Some(pattern),
            _ => None,
        }
    }

    /// The paths that the rule is limited to, and the use of them that it speaks of.
    pub fn paths(&self) -> Option<(FileUse, &PathPattern)> {
        match &self.limit {
            Some(Limit::Paths(file_use, pattern)) => Some((*file_use, pattern)),
            _ => None,
        }
    }

    /// The hosts that the rule is limited to.
    pub fn hosts(&self) -> Option<&HostPattern> {
        match &self.limit {
            Some(Limit::Hosts(pattern)) => Some(pattern),
            _ => None,
        }
    }

    /// Whether it is a name alone, limited to no commands, paths or hosts.
    pub fn is_bare(&self) -> bool {
        self.limit.is_none()
    }

    /// What the rule means in a file that lies in `folder`: see [`PathPattern::starting_from`].
    pub fn starting_from(&self, folder: &Path, user_home: Option<&Path>) -> Result<Vec<Self>, InvalidValue> {
        let Some((file_use, pattern)) = self.paths() else { return Ok(vec![self.clone()]) };
        let patterns = pattern.starting_from(folder, user_home)?;
        Ok(patterns.into_iter().map(|pattern| Self::for_paths(file_use, pattern)).collect())
    }

    /// Whether the rule speaks of the tool or group with this name.
    pub fn covers(&self, name: &str) -> bool {
        match self.name.strip_suffix('*') {
            Some(prefix) => starts_with_in_any_case(name, prefix),
            None => self.name.eq_ignore_ascii_case(name),
        }
    }

    /// Whether the rule could cover a tool named `{group}__…`, when the group's tools are not known yet.
    fn reaches_into(&self, group: &str) -> bool {
        self.covers(group) || starts_with_in_any_case(&self.name, &format!("{group}_"))
    }
}

fn starts_with_in_any_case(text: &str, prefix: &str) -> bool {
    text.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

impl FromStr for ToolRule {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let invalid = |why| InvalidValue(format!("the tool rule `{text}` {why}"));
        let Some((name, rest)) = text.trim().split_once('(') else {
            let name = text.trim();
            let stem = name.strip_suffix('*').unwrap_or(name);
            if name.is_empty() || stem.contains([',', ')', '*']) || (stem.contains(' ') && !stem.starts_with("mcp__")) {
                return Err(invalid("is not the name of one tool or group"));
            }
            return Ok(Self::named(name));
        };
        let pattern = rest.strip_suffix(')').ok_or_else(|| invalid("lacks its `)`"))?;
        match name.trim().to_ascii_lowercase().as_str() {
            "read" => Ok(Self::for_paths(FileUse::Read, pattern.parse()?)),
            "write" => Ok(Self::for_paths(FileUse::Write, pattern.parse()?)),
            "shell" => {
                let pattern: CommandPattern = pattern.parse()?;
                let limit = (!pattern.matches_everything()).then_some(Limit::Commands(pattern));
                Ok(Self { name: "shell".into(), limit })
            }
            "web_fetch" => {
                let limit = if pattern.trim() == "*" { None } else { Some(Limit::Hosts(pattern.parse()?)) };
                Ok(Self { name: "web_fetch".into(), limit })
            }
            _ => Err(invalid("has a pattern, which only `read`, `write`, `shell` and `web_fetch` take")),
        }
    }
}

impl TryFrom<String> for ToolRule {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        text.parse()
    }
}

impl From<ToolRule> for String {
    fn from(rule: ToolRule) -> Self {
        rule.to_string()
    }
}

impl fmt::Display for ToolRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.limit {
            Some(Limit::Commands(pattern)) => write!(f, "{}({pattern})", self.name),
            Some(Limit::Paths(_, pattern)) => write!(f, "{}({pattern})", self.name),
            Some(Limit::Hosts(pattern)) => write!(f, "{}({pattern})", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// Ordered rules: the first that covers a call decides, and a call that none covers is denied.
///
/// An allowlist, a denylist (denials, then `*`), nothing (empty) and everything (`*`) are all of this form.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolRules(Vec<(ToolRule, Access)>);

impl ToolRules {
    /// Allows these and nothing else.
    pub fn allowing(rules: impl IntoIterator<Item = ToolRule>) -> Self {
        Self::default().then(Access::Allow, rules)
    }

    /// Allows whatever the parent may grant.
    pub fn everything() -> Self {
        Self::allowing([ToolRule::any()])
    }

    /// Adds rules that count where no earlier one does.
    #[must_use]
    pub fn then(mut self, access: Access, rules: impl IntoIterator<Item = ToolRule>) -> Self {
        self.0.extend(rules.into_iter().map(|rule| (rule, access)));
        self
    }

    /// The rules, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&ToolRule, Access)> {
        self.0.iter().map(|(rule, access)| (rule, *access))
    }

    /// Whether any rule is limited to paths.
    pub fn has_path_rules(&self) -> bool {
        self.iter().any(|(rule, _)| rule.paths().is_some())
    }

    /// The path rules of one use that can take effect, in order. `is_covered` picks the bare rules that speak of the
    /// tool in question. One that allows or asks hides all that follows it. One that denies hides only what would
    /// allow, because a denial by path binds commands and a bare one does not.
    pub fn path_rules(&self, file_use: FileUse, is_covered: impl Fn(&ToolRule) -> bool) -> Vec<(ToolRule, Access)> {
        let mut found = Vec::new();
        let mut is_denied = false;
        for (rule, access) in self.iter() {
            if rule.is_bare() && is_covered(rule) {
                if access != Access::Deny && !is_denied {
                    break;
                }
                is_denied = true;
            }
            let is_of_use = rule.paths().is_some_and(|(own, _)| own == file_use);
            if is_of_use && (access == Access::Deny || !is_denied) {
                found.push((rule.clone(), access));
            }
        }
        found
    }

    /// The denials by path of one use, with the exceptions that stand before them as `Allow`.
    pub fn path_denials(&self, file_use: FileUse) -> Vec<(ToolRule, Access)> {
        let mut rules = self.path_rules(file_use, |rule| rule.covers(file_use.group()));
        // What stands after the last denial is an exception to nothing.
        while rules.pop_if(|(_, access)| *access != Access::Deny).is_some() {}
        for (_, access) in rules.iter_mut().filter(|(_, access)| *access == Access::Ask) {
            *access = Access::Allow;
        }
        rules
    }

    /// The rules that allow everything but the paths that these deny.
    #[must_use]
    pub fn only_path_denials(&self) -> Self {
        let denials: Self = FileUse::ALL.into_iter().flat_map(|file_use| self.path_denials(file_use)).collect();
        denials.then(Access::Allow, [ToolRule::any()])
    }

    /// What the rules mean in a file that lies in `folder`: see [`PathPattern::starting_from`].
    pub fn starting_from(&self, folder: &Path, user_home: Option<&Path>) -> Result<Self, InvalidValue> {
        let mut rebased = Self::default();
        for (rule, access) in self.iter() {
            rebased = rebased.then(access, rule.starting_from(folder, user_home)?);
        }
        Ok(rebased)
    }

    /// Whether some tool of a connector's group could be let through, so that the connector is worth starting.
    pub fn may_reach(&self, group: &str) -> bool {
        let decides = |&(rule, access): &(&ToolRule, Access)| match access {
            Access::Deny => rule.covers(group),
            Access::Ask | Access::Allow => rule.reaches_into(group),
        };
        self.iter().find(decides).is_some_and(|(_, access)| access != Access::Deny)
    }
}

impl FromIterator<(ToolRule, Access)> for ToolRules {
    fn from_iter<I: IntoIterator<Item = (ToolRule, Access)>>(rules: I) -> Self {
        Self(rules.into_iter().collect())
    }
}

/// The `[permissions]` table: the ceiling that no agent exceeds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Permissions {
    /// How asks are answered, unless an agent's own mode is stricter.
    pub mode: PermissionMode,
    /// What runs without asking.
    pub allow: Vec<ToolRule>,
    /// What runs once approved. Unset, it is `write` and `shell` where there is someone to ask, else nothing.
    pub ask: Option<Vec<ToolRule>>,
    /// What never runs. The lists of all layers add up.
    pub deny: Vec<ToolRule>,
}

impl Permissions {
    /// The ceiling as ordered rules: `deny`, `allow`, `ask`, and last the `baseline` that needs no mention.
    pub fn ceiling(&self, baseline: impl IntoIterator<Item = ToolRule>, has_approver: bool) -> ToolRules {
        let usual_asks = || ["write", "shell"].into_iter().filter(|_| has_approver).map(ToolRule::named).collect();
        ToolRules::default()
            .then(Access::Deny, self.deny.iter().cloned())
            .then(Access::Allow, self.allow.iter().cloned())
            .then(Access::Ask, self.ask.clone().unwrap_or_else(usual_asks))
            .then(Access::Allow, baseline)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(text: &str) -> ToolRule {
        text.parse().unwrap()
    }

    #[test]
    fn a_rule_covers_its_name_in_any_case_and_a_star_covers_a_prefix() {
        assert!(rule("Write").covers("write"));
        assert!(!rule("write").covers("write_file"));
        assert!(rule("mcp__docs__*").covers("mcp__docs__find"));
        assert_eq!(rule("Shell(*)"), rule("shell"));
    }

    #[test]
    fn a_rule_that_could_not_be_enforced_is_refused() {
        for text in ["", "grep(src/*)", "read()", "read(!a)", "shell(ls", "read, write", "read write", "a*b"] {
            assert!(text.parse::<ToolRule>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_path_rule_reads_back_as_it_prints() {
        assert_eq!(rule(" Read( app/(auth)/** )").to_string(), "read(app/(auth)/**)");
        assert_eq!(rule("write(docs/)").paths(), Some((FileUse::Write, &"docs/".parse().unwrap())));
    }

    #[test]
    fn a_connector_is_reachable_through_its_group_or_one_of_its_tools() {
        assert!(ToolRules::allowing([rule("mcp__docs__find")]).may_reach("mcp__docs"));
        assert!(!ToolRules::allowing([rule("mcp__docsite")]).may_reach("mcp__docs"));
        let denied = ToolRules::default().then(Access::Deny, [rule("mcp__docs")]).then(Access::Allow, [rule("*")]);
        assert!(!denied.may_reach("mcp__docs"));
        assert!(denied.may_reach("mcp__vault"));
    }
}
