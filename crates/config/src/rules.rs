//! Rules that name tools, and the `[permissions]` table made of them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{CommandPattern, InvalidValue, PermissionMode, keyword::keywords};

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

/// Names tools: one (`grep`), a group (`read`, `mcp__docs`), a prefix (`mcp__docs__get_*`), all (`*`), or some
/// shell commands (`shell(cargo test *)`). Letter case does not count in a name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ToolRule {
    name: String,
    pattern: Option<CommandPattern>,
}

impl ToolRule {
    /// Every call of the tool or group with this name.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), pattern: None }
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
        self.pattern.as_ref()
    }

    /// Whether the rule speaks of the tool or group with this name.
    pub fn covers(&self, name: &str) -> bool {
        match self.name.strip_suffix('*') {
            Some(prefix) => starts_with(name, prefix),
            None => self.name.eq_ignore_ascii_case(name),
        }
    }

    /// Whether the rule could cover a tool named `{group}__…`, when the group's tools are not known yet.
    fn reaches_into(&self, group: &str) -> bool {
        self.covers(group) || starts_with(&self.name, &format!("{group}_"))
    }
}

fn starts_with(text: &str, prefix: &str) -> bool {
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
        let pattern: CommandPattern = rest.strip_suffix(')').ok_or_else(|| invalid("lacks its `)`"))?.parse()?;
        if !name.trim().eq_ignore_ascii_case("shell") {
            return Err(invalid("has a pattern, which only `shell` takes"));
        }
        Ok(Self { name: "shell".into(), pattern: (!pattern.matches_everything()).then_some(pattern) })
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
        match &self.pattern {
            Some(pattern) => write!(f, "{}({pattern})", self.name),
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
        for text in ["", "write(src/*)", "shell(ls", "read, write", "read write", "a*b"] {
            assert!(text.parse::<ToolRule>().is_err(), "{text}");
        }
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
