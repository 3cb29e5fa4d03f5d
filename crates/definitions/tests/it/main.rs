//! Agent files through the public API: what each format means, what damage does, and which file gets a name.

#![cfg(test)]

mod damage;
mod folders;
mod foreign;
mod native;
mod paths;

use std::{path::Path, sync::Arc};

use depute_config::{
    Access, ToolRules,
    patterns::{Match, Word},
};
use depute_definitions::{AgentDefinition, Discovery, Format, Severity, parse};

/// Calls to try on an agent: its own label, the tool with its groups, and for `shell` the command.
const CALLS: &[(&str, &[&str], &str)] = &[
    ("read", &["read_file", "read"], ""),
    ("glob", &["glob", "read"], ""),
    ("grep", &["grep", "read"], ""),
    ("write", &["write_file", "write"], ""),
    ("edit", &["edit_file", "write"], ""),
    ("log", &["shell"], "git log -1"),
    ("push", &["shell"], "git push --force-with-lease"),
    ("rm", &["shell"], "rm -rf x"),
    ("web", &["web_search"], ""),
    ("docs", &["mcp__docs__find", "mcp__docs"], ""),
    ("db", &["mcp__my_db__drop_table", "mcp__my_db"], ""),
];
const EVERYTHING: &str = "read glob grep write edit log push rm web docs db";

fn verdicts(rules: &ToolRules) -> impl Iterator<Item = Access> {
    CALLS.iter().map(|(_, names, command)| {
        let words: Vec<_> = command.split(' ').map(|word| Word::Literal(word.into())).collect();
        let mut rules = rules.iter().filter(|(rule, _)| names.iter().any(|name| rule.covers(name)));
        let rule = rules.find(|(rule, _)| rule.pattern().is_none_or(|pattern| pattern.matches(&words) == Match::Yes));
        rule.map_or(Access::Deny, |(_, access)| access)
    })
}

/// The labels of the calls that may run, with `?` after those that must ask.
fn allowed(rules: &ToolRules) -> String {
    let label = |(access, (label, ..)): (Access, &(&str, _, _))| match access {
        Access::Allow => Some(label.to_string()),
        Access::Ask => Some(format!("{label}?")),
        Access::Deny => None,
    };
    verdicts(rules).zip(CALLS).filter_map(label).collect::<Vec<_>>().join(" ")
}

/// A whole file with these keys after its description.
fn file(format: Format, keys: &str) -> String {
    match format {
        Format::Codex => format!("description = 'Helps.'\ndeveloper_instructions = 'Help.'\n{keys}\n"),
        _ => format!("---\ndescription: Helps.\n{keys}\n---\nHelp.\n"),
    }
}

fn load(format: Format, text: &str) -> Discovery {
    parse(Path::new("helper.md"), text, format)
}

#[track_caller]
fn agent(format: Format, keys: &str) -> Arc<AgentDefinition> {
    only(&load(format, &file(format, keys)))
}

#[track_caller]
fn only(found: &Discovery) -> Arc<AgentDefinition> {
    assert_eq!(found.definitions.iter().len(), 1, "{:#?}", found.diagnostics);
    found.definitions.iter().next().unwrap().clone()
}

/// Each header must load with exactly these calls. A final `!` expects a warning, and without it there is none.
#[track_caller]
fn check(format: Format, cases: &[(&str, &str)]) {
    for (keys, expected) in cases {
        let found = load(format, &file(format, keys));
        let warned = found.diagnostics.iter().any(|diagnostic| diagnostic.severity == Severity::Warning);
        let outcome = format!("{}{}", allowed(&only(&found).tools), if warned { "!" } else { "" });
        assert_eq!(outcome, *expected, "{keys}\n{:#?}", found.diagnostics);
    }
}

/// Each header must be refused, with this in its error.
#[track_caller]
fn check_refused(format: Format, cases: &[(&str, &str)]) {
    for (keys, expected) in cases {
        let found = load(format, &file(format, keys));
        assert!(found.definitions.is_empty(), "{keys:.200}");
        let [error] = &found.diagnostics[..] else { panic!("{:#?}", found.diagnostics) };
        assert_eq!((error.severity, error.agent.as_deref()), (Severity::Error, Some("helper")));
        assert!(error.to_string().contains(expected), "{keys:.200}: {error}");
    }
}
