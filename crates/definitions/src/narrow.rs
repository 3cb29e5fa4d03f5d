//! Arithmetic on tool rules. Whatever cannot be said exactly is rounded towards less.

use std::collections::HashSet;

use depute_config::{Access, ToolRule, ToolRules, patterns::FileUse};

use crate::file_tools;

pub(crate) const WRITING: &[&str] = &["write", "shell"];

/// Whether `outer` covers every call that `inner` does. Two rules either nest or have no call in common,
/// unless one is limited to paths; neither may be.
pub(crate) fn contains(outer: &ToolRule, inner: &ToolRule) -> bool {
    let name = inner.name();
    let group = file_tools::use_of(name).map(FileUse::group);
    let in_connector = || name.match_indices("__").any(|(end, _)| end > 3 && outer.covers(&name[..end]));
    let has_tool = outer.covers(name) || group.is_some_and(|group| outer.covers(group)) || in_connector();
    let has_hosts = outer.hosts().is_none_or(|outer| inner.hosts().is_some_and(|inner| outer.contains(inner)));
    let has_commands =
        || outer.pattern().is_none_or(|outer| inner.pattern().is_some_and(|inner| outer.contains(inner)));
    has_tool && has_hosts && has_commands()
}

/// The rules that give each call the stricter of two verdicts. Neither list may have path rules.
pub(crate) fn intersect(a: &ToolRules, b: &ToolRules) -> ToolRules {
    let mut rules = Vec::new();
    let mut seen = HashSet::new();
    for (left, left_access) in a.iter() {
        for (right, right_access) in b.iter() {
            let shared = if contains(right, left) { Some(left) } else { contains(left, right).then_some(right) };
            if let Some(rule) = shared
                && seen.insert(rule)
            {
                rules.push((rule.clone(), left_access.min(right_access)));
            }
            // `right` decides every call of `left`, so no later rule of `b` has a say in them.
            if shared == Some(left) {
                break;
            }
        }
    }
    // What no rule covers is denied anyway.
    while rules.pop_if(|(_, access)| *access == Access::Deny).is_some() {}
    rules.into_iter().collect()
}

/// Everything, but these only as `access` says.
pub(crate) fn except(access: Access, rules: impl IntoIterator<Item = ToolRule>) -> ToolRules {
    ToolRules::default().then(access, rules).then(Access::Allow, [ToolRule::any()])
}

pub(crate) fn named<'a>(names: &'a [&str]) -> impl Iterator<Item = ToolRule> + use<'a> {
    names.iter().copied().map(ToolRule::named)
}

/// The nearest rules to a glob over a command's text, as other products write them. Ours match whole words.
pub(crate) struct ShellGlob {
    /// It matches nothing that the glob does not.
    pub(crate) within: Option<ToolRule>,
    /// It matches all that the glob does.
    pub(crate) around: ToolRule,
}

impl ShellGlob {
    pub(crate) fn new(glob: &str) -> Self {
        let glob = glob.trim();
        let special = |text: &str| text.contains(['?', '#', ';', '|', '&', '<', '>', '(', ')']);
        let rule = |pattern: &str| format!("shell({pattern})").parse::<ToolRule>().ok().filter(|_| !special(pattern));
        if let Some(exact) = rule(glob) {
            return Self { within: Some(exact.clone()), around: exact };
        }
        let is_fixed = |word: &&str| !special(word) && !word.contains(['*', '"', '\'', '\\']);
        let fixed: Vec<_> = glob.split_whitespace().take_while(is_fixed).chain(["*"]).collect();
        Self {
            within: glob.strip_suffix('*').and_then(|start| rule(&format!("{} *", start.trim_end_matches('*')))),
            around: rule(&fixed.join(" ")).unwrap_or_else(|| ToolRule::named("shell")),
        }
    }

    pub(crate) fn is_exact(&self) -> bool {
        self.within.as_ref() == Some(&self.around)
    }
}
