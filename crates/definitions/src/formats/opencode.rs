//! opencode's `.opencode/agents` and `opencode.json`: ordered rules, of which the last that matches wins.

use depute_config::{Access, ToolRule, ToolRules, patterns::FileUse};
use wildmatch::WildMatch;

use super::{Keys, lists};
use crate::{
    Format,
    diagnostic::{Finding, Place},
    draft::{Draft, steps, temperature},
    file_tools,
    names::{self, DELEGATION, NOTHING},
    narrow::{self, ShellGlob, contains},
    paths::wildcard,
    syntax::{Field, Node, Value},
    targets::{TargetRule, TargetRules},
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
    read_rules(draft)
}

/// Reads what a settings file, or one agent's table in it, takes away.
pub(crate) fn read_settings(draft: &mut Draft<'_>) -> Result<(), Finding> {
    for key in ["disable", "disabled"] {
        if let Some(node) = draft.one(key)?
            && node.flag()?
        {
            draft.limit(&ToolRules::default());
            draft.forbid_delegation();
            draft.warn(node.at, "the agent is disabled, so it has no tools", format!("remove `{key}` to use it"));
        }
    }
    // `read_rules` passes over anything but a table, which here would lose a restriction.
    if let Some(tools) = draft.one("tools")? {
        tools.fields()?;
    }
    for policies in draft.all(&["policies"]) {
        for policy in policies.items()? {
            read_policy(policy, draft)?;
        }
    }
    read_rules(draft)
}

/// Reads one of the `policies`. It stands apart from all other rules, so none of them can lift it.
fn read_policy(policy: &Node, draft: &mut Draft<'_>) -> Result<(), Finding> {
    let mut rules = Rules::new();
    let text = |key| policy.get(key).and_then(|node| node.text().ok());
    if let Some(list) = policy.get("permissions") {
        rules.add_permission(list, draft)?;
    }
    if let (Some("tool.use" | "*"), Some(resource), Some(effect)) =
        (text("action"), text("resource"), policy.get("effect"))
    {
        let (action, resource) = resource.split_once(':').unwrap_or((resource, "*"));
        rules.add_rule(action, &Field { key: resource.into(), at: policy.at, node: effect.clone() }, draft);
    }
    rules.apply(draft);
    Ok(())
}

fn read_rules(draft: &mut Draft<'_>) -> Result<(), Finding> {
    let mut rules = Rules::new();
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
    rules.apply(draft);
    Ok(())
}

/// The rules that have been read so far, in opencode's order: later ones win.
struct Rules {
    tools: Vec<(ToolRule, Access)>,
    /// The rules on reading and writing, by path or for the whole group.
    files: Vec<(ToolRule, Access)>,
    /// The rules that cover more than was written, which no path rule lifts.
    widened: Vec<(ToolRule, Access)>,
    targets: TargetRules,
}

impl Rules {
    fn new() -> Self {
        let tools = vec![(ToolRule::any(), Access::Allow)];
        Self { tools, files: Vec::new(), widened: Vec::new(), targets: vec![TargetRule::for_everyone(true)] }
    }

    /// Narrows the draft by these rules. In ours the first that matches wins, so each list is reversed.
    fn apply(mut self, draft: &mut Draft<'_>) {
        for file_use in FileUse::ALL {
            let of_use = self.files.iter().rev().filter(|(rule, _)| rule.name() == file_use.group());
            let limit = ToolRules::from_iter(of_use.cloned()).then(Access::Allow, [ToolRule::any()]);
            let by_path = limit.path_rules(file_use, |_| true);
            if by_path.is_empty() {
                continue;
            }
            draft.limit(&limit);
            // The limit now decides for each path, so the tool must get as far as that.
            if by_path.iter().any(|(_, access)| *access != Access::Deny) {
                let tool = file_tool(file_use);
                let widened = self.widened.iter().filter(|(rule, _)| contains(rule, &tool) || contains(&tool, rule));
                let access = widened.map(|(_, access)| *access).min().unwrap_or(Access::Allow);
                self.tools.push((tool, access));
            }
        }
        draft.limit(&self.tools.into_iter().rev().collect());
        draft.limit_targets(self.targets.into_iter().rev());
    }

    /// One line of the older `tools` table. A tool that it switches off by name stays off, whatever follows.
    fn add_switch(&mut self, Field { key, at, node }: &Field, draft: &mut Draft<'_>) -> Result<(), Finding> {
        let access = if node.flag()? { Access::Allow } else { Access::Deny };
        let subject = Subject::of(key, access).warn_if_guessed(key, *at, draft);
        if access == Access::Deny && subject.is_built_in {
            draft.deny(if is_edit_alias(key) { alias_rules(key) } else { subject.tools.clone() });
        }
        self.add(&subject, access);
        Ok(())
    }

    fn add_permission(&mut self, node: &Node, draft: &mut Draft<'_>) -> Result<(), Finding> {
        const WANTED: &str =
            "a table such as `edit: deny`, one verdict, or rules with `action`, `resource` and `effect`";
        match &node.value {
            Value::Map(fields) => {
                for Field { key, at, node } in fields {
                    let whole = [Field { key: "*".into(), at: *at, node: node.clone() }];
                    let conditions = if let Value::Map(conditions) = &node.value { &conditions[..] } else { &whole };
                    for condition in conditions {
                        self.add_rule(key, condition, draft);
                    }
                }
            }
            Value::List(items) => {
                for item in items {
                    let part = |key| item.get(key).ok_or_else(|| item.expected(WANTED));
                    let resource = part("resource")?.text()?.to_owned();
                    let condition = Field { key: resource, at: item.at, node: part("effect")?.clone() };
                    self.add_rule(part("action")?.text()?, &condition, draft);
                }
            }
            _ => {
                let access = verdict(node).map_err(|_| node.expected(WANTED))?;
                self.add(&Subject::of("*", access), access);
            }
        }
        Ok(())
    }

    /// One verdict on the calls of `key` that match the condition's key.
    fn add_rule(&mut self, key: &str, condition: &Field, draft: &mut Draft<'_>) {
        // These are the names of opencode 2.
        let key = match key {
            "shell" => "bash",
            "subagent" => "task",
            other => other,
        };
        let access = verdict(&condition.node).unwrap_or_else(|finding| {
            // Nothing is known of what the rule meant, so no other may lift this.
            let subject = Subject::of(key, Access::Deny);
            draft.deny(subject.tools);
            draft.limit_targets([TargetRule::for_everyone(!subject.delegates)]);
            draft.warn_of(finding, &format!("`{key}` is denied"));
            Access::Deny
        });
        if !is_edit_alias(key) {
            let subject = Subject::of(key, access).warn_if_guessed(key, condition.at, draft);
            self.add_condition(&subject, condition, access, draft);
        } else if access != Access::Allow {
            // opencode ignores these keys in favour of `edit`, so they grant nothing; but their intent is plain.
            let glob = &condition.key;
            let by_path = if is_everything(glob) { None } else { path_rules(FileUse::Write, glob, access) };
            draft.limit(&narrow::except(access, by_path.unwrap_or_else(|| alias_rules(key))));
        }
    }

    fn add(&mut self, subject: &Subject, access: Access) {
        for rule in &subject.tools {
            if subject.is_guess {
                self.add_widened(rule.clone(), access);
                continue;
            }
            self.tools.push((rule.clone(), access));
            let uses = FileUse::ALL.into_iter().filter(|&file_use| contains(rule, &file_tool(file_use)));
            self.files.extend(uses.map(|file_use| (ToolRule::named(file_use.group()), access)));
        }
        if subject.delegates {
            self.targets.push(TargetRule::for_everyone(access == Access::Allow));
        }
    }

    /// A rule for some commands, paths or agents.
    fn add_condition(&mut self, subject: &Subject, condition: &Field, access: Access, draft: &mut Draft<'_>) {
        let Field { key: glob, at, .. } = condition;
        if subject.delegates && subject.is_built_in && access == Access::Ask {
            draft.warn(*at, "a delegation cannot ask for approval, so it is denied", "write `allow` or `deny`");
        }
        if is_everything(glob) {
            return self.add(subject, access);
        }
        if subject.delegates {
            self.targets.push(TargetRule::new(glob, access == Access::Allow));
        }
        if subject.tools == [ToolRule::named("shell")] {
            let commands = ShellGlob::new(glob);
            let within = commands.within.clone();
            match access {
                Access::Allow => {
                    // This is for its remarks. The rule that it gives is `within`, which is added below.
                    lists::allowed_commands(*at, glob, commands, draft);
                }
                Access::Ask | Access::Deny => {
                    self.add_widened(lists::restricted_commands(*at, glob, commands, draft), access)
                }
            }
            self.tools.extend(within.map(|rule| (rule, access)));
        } else if let Some(rules) = subject.file_use().and_then(|file_use| path_rules(file_use, glob, access)) {
            self.files.extend(rules.into_iter().map(|rule| (rule, access)));
        } else if !subject.tools.is_empty() {
            let outcome = if access == Access::Allow { "allows nothing" } else { "holds for the whole tool" };
            let message = format!("`{glob}` cannot be matched for this tool, so it {outcome}");
            draft.warn(*at, message, "give the whole tool one verdict");
            for rule in subject.tools.iter().filter(|_| access != Access::Allow) {
                // `grep` shows what `read_file` would, and `write_file` replaces what `edit_file` may not touch.
                let group = file_tools::use_of(rule.name()).filter(|_| !["glob", "grep"].contains(&rule.name()));
                self.add_widened(
                    group.map_or_else(|| rule.clone(), |file_use| ToolRule::named(file_use.group())),
                    access,
                );
            }
        }
    }

    /// Adds a rule that covers more than was written, so it must not lift an earlier, stricter one.
    fn add_widened(&mut self, rule: ToolRule, mut access: Access) {
        for (earlier, verdict) in self.tools.iter().rev() {
            let is_last = contains(earlier, &rule);
            if is_last || contains(&rule, earlier) {
                access = access.min(*verdict);
            }
            if is_last {
                break;
            }
        }
        self.widened.push((rule.clone(), access));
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
        let mut ours: Vec<_> =
            names::tools(FORMAT).filter(|(name, _)| glob.matches(name)).map(|(_, ours)| ours).collect();
        let is_built_in = !ours.is_empty() && !key.contains(['*', '?']);
        let is_prefix = !key.trim_end_matches('*').contains(['*', '?']);
        let is_guess = access != Access::Allow && (ours.is_empty() || !is_prefix);
        // `docs_*` is a connector's tools, where `bsh` is a slip.
        let mut resembled = if is_guess && !key.ends_with("_*") { names::resembling(FORMAT, key) } else { Vec::new() };
        resembled.retain(|tool| *tool != NOTHING && !ours.contains(tool));
        ours.extend(&resembled);
        let delegates = ours.contains(&DELEGATION);
        let mut tools = rules_for(&ours);
        match key {
            "*" => tools = vec![ToolRule::any()],
            _ if is_built_in => {}
            _ if is_prefix => tools.extend(lists::joined_connector(key).into_iter().chain(host_tool_rule(key, access))),
            _ if is_guess => tools.push(ToolRule::named("mcp__*")),
            _ => {}
        }
        Self { tools, delegates, is_built_in, is_guess, resembled }
    }

    /// The use of files that the key's patterns are paths for. Those of `glob` and `grep` are what is searched for.
    fn file_use(&self) -> Option<FileUse> {
        FileUse::ALL.into_iter().find(|&file_use| self.is_built_in && self.tools == [file_tool(file_use)])
    }

    /// Warns if the key only resembles the tools that it is taken for.
    fn warn_if_guessed(self, key: &str, at: Place, draft: &mut Draft<'_>) -> Self {
        if !self.resembled.is_empty() {
            draft.warn(at, format!("`{key}` is taken to mean `{}`", self.resembled.join("`, `")), "check the spelling");
        }
        self
    }
}

/// The rules that name these tools of ours. Where both tools that write are among them, their group stands for them.
fn rules_for(ours: &[&str]) -> Vec<ToolRule> {
    let writers = file_tools::tools_of(FileUse::Write);
    let has_all_writers = writers.iter().all(|writer| ours.contains(writer));
    let mut rules = Vec::new();
    for &tool in ours.iter().filter(|tool| names::is_tool(tool)) {
        let name = if has_all_writers && writers.contains(&tool) { FileUse::Write.group() } else { tool };
        rules.push(ToolRule::named(name));
    }
    rules.dedup();
    rules
}

/// What the keys `read` and `edit` stand for.
fn file_tool(file_use: FileUse) -> ToolRule {
    ToolRule::named(match file_use {
        FileUse::Read => "read_file",
        FileUse::Write => "write",
    })
}

fn is_everything(glob: &str) -> bool {
    ["*", "**", "**/*"].contains(&glob)
}

fn path_rules(file_use: FileUse, glob: &str, access: Access) -> Option<Vec<ToolRule>> {
    let patterns = wildcard::patterns(glob, access)?;
    Some(patterns.into_iter().map(|pattern| ToolRule::for_paths(file_use, pattern)).collect())
}

/// The rule for a tool that a host may add. It allows nothing, as the name could be one of ours by chance.
fn host_tool_rule(key: &str, access: Access) -> Option<ToolRule> {
    (access != Access::Allow).then(|| ToolRule::named(key))
}

/// Whether the key is one of those, such as `write` and `patch`, that opencode has folded into `edit`.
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
