//! opencode's `.opencode/agents`: ordered rules, of which the last that matches wins.

use depute_config::{Access, ToolRule};
use wildmatch::WildMatch;

use super::{Keys, lists};
use crate::{
    Format,
    diagnostic::{Finding, Place},
    draft::{Draft, steps, temperature},
    names::{self, DELEGATION, NOTHING},
    narrow::{self, ShellGlob, contains},
    syntax::{Field, Node, Value},
    targets::TargetRules,
};

pub(super) const KEYS: Keys = Keys {
    restricting: &["permission", "permissions", "steps", "maxSteps", "disable", "disabled", "hooks"],
    other: &["mode", "temperature", "reasoningEffort"],
    unused: &["color", "hidden", "top_p", "variant", "textVerbosity"],
};

const FORMAT: Option<Format> = Some(Format::OpenCode);

pub(super) fn read(draft: &mut Draft<'_>) -> Result<(), Finding> {
    for key in ["disable", "disabled"] {
        draft.disabled |= draft.strict(key, Node::flag)?.unwrap_or(false);
    }
    if draft.disabled {
        draft.note(None, "the file disables this agent", "remove `disable` to use it");
    }
    draft.agent.max_steps =
        [draft.strict("steps", steps)?, draft.strict("maxSteps", steps)?].into_iter().flatten().min();
    draft.agent.listed = !draft.lenient("mode", Node::text).is_some_and(|mode| mode.eq_ignore_ascii_case("primary"));
    draft.agent.temperature = draft.lenient("temperature", temperature);
    draft.agent.effort = draft.lenient("reasoningEffort", |node| node.parsed(str::parse));

    let mut rules = Rules { tools: vec![(ToolRule::any(), Access::Allow)], targets: vec![("*".into(), true)] };
    if let Some(Node { value: Value::Map(switches), .. }) = draft.one("tools")? {
        for switch in switches {
            rules.add_switch(switch, draft)?;
        }
    }
    match (draft.one("permission")?, draft.one("permissions")?) {
        (Some(_), Some(again)) => {
            return Err(Finding::new(again.at, "`permission` is given twice", "keep one of the two"));
        }
        (Some(node), _) | (_, Some(node)) => rules.add_permission(node, draft)?,
        (None, None) => {}
    }
    draft.limit(&rules.tools.into_iter().rev().collect());
    draft.limit_targets(rules.targets.into_iter().rev());
    Ok(())
}

/// In opencode's order: later ones win.
struct Rules {
    tools: Vec<(ToolRule, Access)>,
    targets: TargetRules,
}

impl Rules {
    /// One line of the older `tools` table. A tool that it switches off by name stays off, whatever follows.
    fn add_switch(&mut self, Field { key, at, node }: &Field, draft: &mut Draft<'_>) -> Result<(), Finding> {
        let access = if node.flag()? { Access::Allow } else { Access::Deny };
        let subject = Subject::of(key, access).reported(key, *at, draft);
        if access == Access::Deny && subject.is_built_in {
            draft.deny(if is_edit_alias(key) { alias_rules(key) } else { subject.tools.clone() });
        }
        self.add(&subject, access);
        Ok(())
    }

    fn add_permission(&mut self, node: &Node, draft: &mut Draft<'_>) -> Result<(), Finding> {
        let Value::Map(fields) = &node.value else {
            let access = verdict(node).map_err(|_| node.expected("a table such as `edit: deny`, or one verdict"))?;
            self.add(&Subject::of("*", access), access);
            return Ok(());
        };
        for Field { key, at, node } in fields {
            let whole = [Field { key: "*".into(), at: *at, node: node.clone() }];
            let conditions = if let Value::Map(conditions) = &node.value { conditions.as_slice() } else { &whole };
            for condition in conditions {
                let access = verdict(&condition.node).unwrap_or_else(|finding| {
                    // Nothing is known of what the rule meant, so no other may lift this.
                    let subject = Subject::of(key, Access::Deny);
                    draft.deny(subject.tools);
                    draft.limit_targets([("*".into(), !subject.delegates)]);
                    draft.warn_of(finding, &format!("`{key}` is denied"));
                    Access::Deny
                });
                if !is_edit_alias(key) {
                    self.add_condition(&Subject::of(key, access).reported(key, *at, draft), condition, access, draft);
                } else if access != Access::Allow {
                    // opencode ignores these keys in favour of `edit`, so they grant nothing; but their intent is plain.
                    draft.limit(&narrow::except(access, alias_rules(key)));
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, subject: &Subject, access: Access) {
        for rule in &subject.tools {
            if subject.is_guess { self.hold(rule.clone(), access) } else { self.tools.push((rule.clone(), access)) }
        }
        self.targets.extend(subject.delegates.then(|| ("*".into(), access == Access::Allow)));
    }

    /// A rule for some commands, paths or agents.
    fn add_condition(&mut self, subject: &Subject, condition: &Field, access: Access, draft: &mut Draft<'_>) {
        let Field { key: glob, at, .. } = condition;
        if subject.delegates && subject.is_built_in && access == Access::Ask {
            draft.warn(*at, "a delegation cannot ask for approval, so it is denied", "write `allow` or `deny`");
        }
        if ["*", "**", "**/*"].contains(&glob.as_str()) {
            return self.add(subject, access);
        }
        self.targets.extend(subject.delegates.then(|| (glob.clone(), access == Access::Allow)));
        if subject.tools == [ToolRule::named("shell")] {
            let commands = ShellGlob::new(glob);
            let within = commands.within.clone();
            match access {
                Access::Allow => drop(lists::allowed_commands(*at, glob, commands, draft)),
                Access::Ask | Access::Deny => self.hold(lists::held_commands(*at, glob, commands, draft), access),
            }
            self.tools.extend(within.map(|rule| (rule, access)));
        } else if !subject.tools.is_empty() {
            let outcome = if access == Access::Allow { "allows nothing" } else { "holds for the whole tool" };
            let message = format!("only `bash` and `task` take patterns here, so `{glob}` {outcome}");
            draft.warn(*at, message, "give the whole tool one verdict");
            for rule in subject.tools.iter().filter(|_| access != Access::Allow) {
                self.hold(ToolRule::named(lists::reach(rule.name())), access);
            }
        }
    }

    /// Adds a rule that covers more than was written, so it must not lift an earlier, stricter one.
    fn hold(&mut self, rule: ToolRule, mut access: Access) {
        for (earlier, verdict) in self.tools.iter().rev() {
            let is_last = contains(earlier, &rule);
            if is_last || contains(&rule, earlier) {
                access = access.min(*verdict);
            }
            if is_last {
                break;
            }
        }
        self.tools.push((rule, access));
    }
}

/// What a key of `permission` or `tools` speaks of.
struct Subject {
    tools: Vec<ToolRule>,
    delegates: bool,
    /// Whether the key is exactly one of opencode's own tools.
    is_built_in: bool,
    /// Whether `tools` may cover more than the key does.
    is_guess: bool,
    /// Our names for the tools that the key only resembles.
    resembled: Vec<&'static str>,
}

impl Subject {
    fn of(key: &str, access: Access) -> Self {
        let glob = WildMatch::new_case_insensitive(key);
        let mut ours: Vec<_> = names::tools(FORMAT).filter(|(name, _)| glob.matches(name)).map(|it| it.1).collect();
        let is_built_in = !ours.is_empty() && !key.contains(['*', '?']);
        let is_prefix = !key.trim_end_matches('*').contains(['*', '?']);
        let is_guess = access != Access::Allow && (ours.is_empty() || !is_prefix);
        // `docs_*` is a connector's tools, where `bsh` is a slip.
        let mut resembled = if is_guess && !key.ends_with("_*") { names::resembling(FORMAT, key) } else { Vec::new() };
        resembled.retain(|tool| *tool != NOTHING && !ours.contains(tool));
        ours.extend(&resembled);
        let delegates = ours.contains(&DELEGATION);
        let writes = ours.contains(&"write_file") && ours.contains(&"edit_file");
        let ours = ours.into_iter().filter(|ours| ![DELEGATION, NOTHING].contains(ours));
        let ours =
            ours.map(|tool| if writes && tool.ends_with("_file") && tool != "read_file" { "write" } else { tool });
        let mut tools: Vec<_> = ours.map(ToolRule::named).collect();
        tools.dedup();
        match key {
            "*" => tools = vec![ToolRule::any()],
            _ if is_built_in => {}
            _ if is_prefix => tools.extend(lists::joined_connector(key).into_iter().chain(custom(key, access))),
            _ => tools.extend(is_guess.then(|| ToolRule::named("mcp__*"))),
        }
        Self { tools, delegates, is_built_in, is_guess, resembled }
    }

    fn reported(self, key: &str, at: Place, draft: &mut Draft<'_>) -> Self {
        if !self.resembled.is_empty() {
            draft.warn(at, format!("`{key}` is taken to mean `{}`", self.resembled.join("`, `")), "check the spelling");
        }
        self
    }
}

/// The rule for a tool that a host may add. It allows nothing, as the name could be one of ours by chance.
fn custom(key: &str, access: Access) -> Option<ToolRule> {
    (access != Access::Allow).then(|| ToolRule::named(key))
}

fn is_edit_alias(key: &str) -> bool {
    !key.eq_ignore_ascii_case("edit") && names::ours(FORMAT, key).contains(&"edit_file")
}

fn alias_rules(key: &str) -> Vec<ToolRule> {
    vec![ToolRule::named(if key.eq_ignore_ascii_case("write") { "write_file" } else { "edit_file" })]
}

fn verdict(node: &Node) -> Result<Access, Finding> {
    let by_flag = || node.flag().map(|on| if on { Access::Allow } else { Access::Deny });
    node.parsed(str::parse).or_else(|_| by_flag()).map_err(|_| node.expected("`allow`, `ask` or `deny`"))
}
