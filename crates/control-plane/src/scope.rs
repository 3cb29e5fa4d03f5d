//! What an agent may use and grant. Every function here can only narrow.

use std::{collections::HashSet, fmt::Display};

use depute_config::{Access, PermissionMode, ToolRule, ToolRules, patterns::FileUse};
use depute_definitions::{AgentDefinition, Restriction};
use depute_llm::{ToolPolicy, ToolSpec, group};
use depute_turn_runner::{ToolKey, delegation::narrow_tools, is_reserved_name};

use crate::saved::SavedCeiling;

/// The built-in that stands for the provider's own web search. No model ever sees it as a tool.
pub const NATIVE_SEARCH_GROUNDING: &str = "web_search";

/// An agent's tools, what it may pass on, and its mode. Only a [`Resolver`](crate::Resolver) makes one.
#[derive(Clone, Debug)]
pub struct Authority {
    tools: Vec<ToolSpec>,
    /// Asks are still open here, because a child's stricter mode may answer them differently.
    grant: Vec<ToolSpec>,
    /// Kept apart from the tools' policies, since an agent may have no tool that they bind.
    path_denials: ToolPolicy,
    mode: PermissionMode,
    can_ask: bool,
}

impl From<&Authority> for SavedCeiling {
    fn from(ceiling: &Authority) -> Self {
        Self { grant: keys_of(&ceiling.grant), mode: ceiling.mode }
    }
}

impl Authority {
    /// The ceiling: what the built-in lead may use and grant.
    pub(crate) fn ceiling(catalog: &[ToolSpec], rules: &ToolRules, mode: PermissionMode, can_ask: bool) -> Self {
        let grant = with_policies(catalog, |tool| ToolPolicy::of(tool, rules).limited_by(&tool.policy));
        Self::granting(grant, with_path_denials(&ToolPolicy::default(), [rules]), mode, can_ask)
    }

    fn granting(grant: Vec<ToolSpec>, path_denials: ToolPolicy, mode: PermissionMode, can_ask: bool) -> Self {
        let mut ceiling = Self { tools: Vec::new(), grant, path_denials, mode, can_ask };
        ceiling.tools = ceiling.usable(ceiling.grant.clone());
        ceiling
    }

    /// What `definition` gets as a child of this, under the repository's `restrictions` on it.
    pub(crate) fn child(&self, definition: &AgentDefinition, restrictions: &[&Restriction]) -> Self {
        let of_repository = restrictions.iter().flat_map(|restriction| restriction.limits());
        let limits = definition.limits.iter().chain(of_repository);
        let own = narrow(&self.grant, limits.clone().chain([&definition.tools]));
        let path_denials = with_path_denials(&self.path_denials, limits.clone().chain([&definition.tools]));
        let grant = match &definition.can_grant {
            None => own.clone(),
            // An agent could otherwise reach a path that it is denied by asking a child.
            Some(rules) => {
                let denials = definition.tools.only_path_denials();
                narrow(&self.grant, limits.chain([rules, &denials]))
            }
        };
        let mode = definition.permission_mode.map_or(self.mode, |mode| mode.min(self.mode));
        let mut child = Self { tools: Vec::new(), grant, path_denials, mode, can_ask: self.can_ask };
        child.tools = child.usable(own);
        child
    }

    /// Narrows this to what the same agent had when it was saved.
    pub(crate) fn within(self, tools: &[ToolKey], grant: &[ToolKey], path_denials: &ToolPolicy) -> Self {
        Self {
            tools: self.usable(narrow_tools(&self.tools, tools)),
            grant: narrow_tools(&self.grant, grant),
            path_denials: self.path_denials.limited_by(path_denials),
            ..self
        }
    }

    /// Narrows this ceiling to what an earlier one held.
    pub(crate) fn under(&self, earlier: &SavedCeiling) -> Self {
        let grant = narrow_tools(&self.grant, &earlier.grant);
        Self::granting(grant, self.path_denials.clone(), self.mode.min(earlier.mode), self.can_ask)
    }

    /// The tools that it may use, [`NATIVE_SEARCH_GROUNDING`] among them if it has that.
    pub fn tools(&self) -> &[ToolSpec] {
        &self.tools
    }

    /// The tools that it may give a child, before the child's mode is applied.
    pub fn grant(&self) -> &[ToolSpec] {
        &self.grant
    }

    /// The shell as it may use it, and as it may grant it, where it may.
    pub(crate) fn shells(&self) -> Vec<ToolSpec> {
        let shells = self.tools.iter().chain(&self.grant).filter(|tool| tool.name() == group::SHELL);
        self.usable(shells.cloned().collect())
    }

    /// The rules that deny paths to any of its tools, each once.
    pub fn denied_paths(&self) -> Vec<ToolRule> {
        let mut seen = HashSet::new();
        let denials = self.tools.iter().flat_map(|tool| tool.policy.denied_paths());
        denials.filter(|rule| seen.insert(*rule)).cloned().collect()
    }

    /// A policy that only [denies](ToolPolicy::denial) the paths that are denied to it, whichever tools it has. It
    /// decides which files may be put into its prompt.
    pub fn path_denials(&self) -> &ToolPolicy {
        &self.path_denials
    }

    /// Its policy of reading files, if it has a tool for that.
    pub fn reading(&self) -> Option<&ToolPolicy> {
        reading_in(&self.tools)
    }

    /// Whether `child` may be shown all that this agent can have read. A child with no tool for reading may, unless
    /// paths are withheld from it.
    pub fn may_show_all_to(&self, child: &Self) -> bool {
        let Some(own) = self.reading() else { return true };
        let own_denials = own.denied_paths();
        let is_as_wide = |other: &ToolPolicy| {
            let denies_more = other.denied_paths().iter().any(|rule| !own_denials.contains(rule));
            let has_other_limits = other.limited_to_paths().is_some_and(|paths| Some(paths) != own.limited_to_paths());
            !denies_more && !has_other_limits
        };
        let could_grant_it = reading_in(&self.grant).is_some_and(is_as_wide);
        let child_reads_as_much = child.reading().is_none_or(is_as_wide);
        let is_about_reading = |rule: &ToolRule| rule.paths().is_some_and(|(file_use, _)| file_use == FileUse::Read);
        let child_denials = child.path_denials.denied_paths();
        let child_is_denied_more =
            child_denials.iter().any(|rule| is_about_reading(rule) && !own_denials.contains(rule));
        could_grant_it && child_reads_as_much && !child_is_denied_more
    }

    /// Its mode.
    pub fn mode(&self) -> PermissionMode {
        self.mode
    }

    /// Its tools as `name`, or as `name(pattern)` for each pattern that one is limited to.
    pub fn tool_names(&self) -> Vec<String> {
        self.tools.iter().flat_map(names_of).collect()
    }

    /// Whether the provider's own search is switched on for it.
    pub fn native_search_allowed(&self) -> bool {
        self.tools.iter().any(|tool| tool.name() == NATIVE_SEARCH_GROUNDING)
    }

    /// Whether it, or a child, could change its folder with a file tool or the shell.
    pub fn can_change_files(&self) -> bool {
        let changes_files = |tool: &&ToolSpec| tool.is_in(group::WRITE) || tool.name() == group::SHELL;
        let mut tools = self.tools.iter().chain(&self.grant).filter(changes_files);
        tools.any(|tool| self.under_mode(tool).best() != Access::Deny)
    }

    /// `tools` under this mode, less those of which nothing is left.
    fn usable(&self, mut tools: Vec<ToolSpec>) -> Vec<ToolSpec> {
        tools.retain_mut(|tool| {
            tool.policy = self.under_mode(tool);
            is_offered(tool)
        });
        tools
    }

    /// The tool's policy, with the answer that this mode gives in place of each ask.
    pub(crate) fn under_mode(&self, tool: &ToolSpec) -> ToolPolicy {
        let answer = match self.mode {
            PermissionMode::Plan if !tool.is_read_only() => return ToolPolicy::of(tool, &ToolRules::default()),
            PermissionMode::BypassPermissions => Access::Allow,
            PermissionMode::AcceptEdits if tool.is_in(group::WRITE) => Access::Allow,
            // `plan` is the stricter of the two, so it cannot ask for what `dont_ask` refuses.
            PermissionMode::Plan | PermissionMode::DontAsk => Access::Deny,
            // The provider runs its search without a call that could wait for approval.
            _ if !self.can_ask || tool.name() == NATIVE_SEARCH_GROUNDING => Access::Deny,
            PermissionMode::Default | PermissionMode::AcceptEdits => Access::Ask,
        };
        tool.policy.answering_asks(answer)
    }
}

/// Narrows `tools` by each of these lists, and drops a tool of which nothing is left. The lists open no file, since
/// they are no ceiling.
pub(crate) fn narrow<'a>(tools: &[ToolSpec], lists: impl Iterator<Item = &'a ToolRules> + Clone) -> Vec<ToolSpec> {
    with_policies(tools, |tool| lists.clone().fold(tool.policy.clone(), |policy, rules| policy.narrowed(tool, rules)))
}

/// Adds to `policy` what these lists deny by path, as that would bind a command.
fn with_path_denials<'a>(policy: &ToolPolicy, lists: impl IntoIterator<Item = &'a ToolRules>) -> ToolPolicy {
    lists
        .into_iter()
        .filter(|rules| rules.has_path_rules())
        .fold(policy.clone(), |policy, rules| denying_paths_to_commands(&policy, rules))
}

/// `policy`, narrowed by the paths that `rules` deny. A policy is always some tool's, and the shell's is the one that
/// denials of both reading and writing bind.
pub(crate) fn denying_paths_to_commands(policy: &ToolPolicy, rules: &ToolRules) -> ToolPolicy {
    let shell = ToolSpec::new(group::SHELL, "", &Default::default());
    policy.narrowed(&shell, &rules.only_path_denials())
}

/// The tools as they are stored: by name and policy, without their schemas.
pub(crate) fn keys_of(tools: &[ToolSpec]) -> Vec<ToolKey> {
    tools.iter().map(ToolKey::from).collect()
}

/// `tools` with new policies, less those of which nothing is left.
fn with_policies(tools: &[ToolSpec], policy_of: impl Fn(&ToolSpec) -> ToolPolicy) -> Vec<ToolSpec> {
    let changed = tools.iter().map(|tool| {
        let mut tool = tool.clone();
        tool.policy = policy_of(&tool);
        tool
    });
    changed.filter(is_offered).collect()
}

/// The tool's name, or `name(pattern)` for each pattern that it is limited to.
fn names_of(tool: &ToolSpec) -> Vec<String> {
    let limited = |pattern: &dyn Display| format!("{}({pattern})", tool.name());
    if let Some(commands) = tool.policy.limited_to() {
        commands.iter().map(|pattern| limited(pattern)).collect()
    } else if let Some(rules) = tool.policy.limited_to_paths() {
        rules.iter().filter_map(|rule| rule.paths()).map(|(_, pattern)| limited(pattern)).collect()
    } else if let Some(hosts) = tool.policy.limited_to_hosts() {
        hosts.iter().map(|hosts| limited(hosts)).collect()
    } else {
        vec![tool.name().to_owned()]
    }
}

fn reading_in(tools: &[ToolSpec]) -> Option<&ToolPolicy> {
    tools.iter().find(|tool| tool.is_in(group::READ)).map(|tool| &tool.policy)
}

fn is_offered(tool: &ToolSpec) -> bool {
    allows_something(&tool.policy) && !is_reserved_name(tool.name())
}

/// Whether any call at all could pass the policy.
pub(crate) fn allows_something(policy: &ToolPolicy) -> bool {
    policy.best() != Access::Deny
        && policy.limited_to().is_none_or(|patterns| !patterns.is_empty())
        && policy.limited_to_paths().is_none_or(|rules| !rules.is_empty())
        && policy.limited_to_hosts().is_none_or(|hosts| !hosts.is_empty())
}
