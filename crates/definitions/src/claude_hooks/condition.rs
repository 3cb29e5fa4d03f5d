//! A hook's `if`: one of Claude Code's permission rules, such as `Bash(git *)` or `Edit(*.ts)`.

use depute_config::patterns::{FilePath, PathPattern, Word};
use wildmatch::WildMatch;

/// The calls that a hook is limited to. Where it cannot be told whether a call is one, the hook runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HookCondition(String);

impl HookCondition {
    pub(super) fn new(written: &str) -> Self {
        Self(written.to_owned())
    }

    /// The rule as written.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether it speaks of the tool that Claude Code calls so.
    pub fn covers_tool(&self, tool: &str) -> bool {
        let name = self.0.split('(').next().unwrap_or_default().trim();
        let is_in_group = match name {
            "Edit" => tool == "Write",
            "Read" => ["Glob", "Grep"].contains(&tool),
            "Task" => tool == "Agent",
            _ => tool.strip_prefix(name).is_some_and(|rest| rest.starts_with("__")),
        };
        is_in_group || WildMatch::new(name).matches(tool)
    }

    /// Whether it may hold for one simple command.
    pub fn covers_command(&self, words: &[Word]) -> bool {
        let Some(glob) = self.argument() else { return true };
        // `git:*` is the older spelling of `git *`.
        let glob = glob.strip_suffix(":*").map_or_else(|| glob.to_owned(), |start| format!("{start} *"));
        let known: Vec<_> = words
            .iter()
            .map_while(|word| match word {
                Word::Literal(text) => Some(text.as_str()),
                Word::Dynamic => None,
            })
            .collect();
        let text = known.join(" ");
        if known.len() < words.len() {
            // The rest of the command is not known, so it may match unless the two starts differ.
            let fixed = glob.split(['*', '?']).next().unwrap_or_default();
            return fixed.starts_with(&text) || text.starts_with(fixed);
        }
        WildMatch::new(&glob).matches(&text) || glob.strip_suffix(" *") == Some(&text)
    }

    /// Whether it may hold for a file.
    pub fn covers_file(&self, file: FilePath<'_>) -> bool {
        let pattern = self.argument().and_then(|pattern| pattern.parse::<PathPattern>().ok());
        pattern.is_none_or(|pattern| pattern.matches(file))
    }

    fn argument(&self) -> Option<&str> {
        let (_tool, argument) = self.0.strip_suffix(')')?.split_once('(')?;
        Some(argument.trim())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_holds_for_each_command_that_it_could_mean() {
        let holds = |rule: &str, line: &str| {
            let word = |text: &str| if text == "$X" { Word::Dynamic } else { Word::Literal(text.into()) };
            HookCondition::new(rule).covers_command(&line.split(' ').map(word).collect::<Vec<_>>())
        };
        for line in ["git push", "git push -f", "git $X", "$X push", "git push origin $X"] {
            assert!(holds("Bash(git push *)", line) && holds("Bash(git push:*)", line), "{line}");
        }
        for line in ["git pull", "git pushy", "ls $X"] {
            assert!(!holds("Bash(git push *)", line) && holds("Bash", line), "{line}");
        }
    }
}
