//! Says which commands, paths and hosts a policy allows, in words for a model's briefing and for a refusal.

use std::fmt;

use depute_config::{Access, patterns::CommandPattern};

use super::{Reach, ToolPolicy};

/// It is empty for a policy that sets no such limit.
impl fmt::Display for ToolPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sentences = Vec::new();
        let limits = self.0.iter().map(|layer| layer.allowed_paths()).filter(|rules| !rules.is_empty());
        for rules in limits {
            let opening = if sentences.is_empty() { "Allowed" } else { "Within that, only" };
            sentences.push(format!("{opening}: {}.", list(&rules)));
        }
        sentences.extend(self.limited_to().map(|allowed| on_patterns(&allowed)));
        sentences.extend(on_readers(self));
        sentences.extend(self.limited_to_hosts().map(|hosts| format!("Allowed hosts: {}.", list(&hosts))));

        let denied: Vec<_> =
            self.0.iter().flat_map(|layer| layer.patterns_with(|access| access == Access::Deny)).collect();
        if !denied.is_empty() {
            sentences.push(format!("Denied: {}, and any command that could expand to one of these.", list(&denied)));
        }
        let denied: Vec<_> =
            self.0.iter().flat_map(|layer| layer.hosts_with(|access| access == Access::Deny)).collect();
        if !denied.is_empty() {
            sentences.push(format!("Denied hosts: {}.", list(&denied)));
        }
        let denied = self.denied_paths();
        if !denied.is_empty() {
            sentences.push(format!("Denied paths: {}.", list(&denied)));
        }
        f.write_str(&sentences.join(" "))
    }
}

fn on_patterns(allowed: &[&CommandPattern]) -> String {
    let mut text = format!(
        "Allowed: {}. Each part of a pipeline or list must match, with no `cd`, substitution or redirection to a file.",
        list(allowed)
    );
    if allowed.iter().any(|pattern| pattern.to_string().contains(['/', '.'])) {
        text += " A pattern that names a path holds only without `cwd`.";
    }
    text
}

/// What runs though no rule names it, if there is anything that does not run at once.
fn on_readers(policy: &ToolPolicy) -> Option<String> {
    let others = policy.0.iter().map(|layer| layer.otherwise).min().filter(|&access| access != Access::Allow)?;
    let widest = policy.widest_reach();
    let is_free = |reach| policy.0.iter().all(|layer| layer.on_unnamed_reader(reach, widest) == Access::Allow);
    let examples = match [Reach::History, Reach::Files, Reach::Input].into_iter().find(|&reach| is_free(reach))? {
        Reach::History => Some("`ls`, `cat`, `grep`, `find`, `git status`, `git diff`, `git log`"),
        Reach::Files => Some("`ls`, `cat`, `grep`, `find`, `git status`"),
        Reach::Input => None,
    };
    let opening = if others == Access::Ask { "No approval is needed for" } else { "Also allowed:" };
    let filters = "a filter such as `| tail` or `| grep x` after an allowed command";
    Some(match examples {
        Some(examples) => {
            format!("{opening} a line whose commands all only read the project ({examples}), and {filters}.")
        }
        None => format!("{opening} {filters}."),
    })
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
