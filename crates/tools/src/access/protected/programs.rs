//! The files in a project that settings name as something to run.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use depute_config::ConnectorSettings;
use serde_json::Value;

use super::scripts;
use crate::{git::Config, setup::Setup};

/// The last parts of the git settings whose value is a command.
const GIT_COMMAND_KEYS: &[&str] = &[
    "askpass",
    "clean",
    "cmd",
    "command",
    "driver",
    "editor",
    "external",
    "fsmonitor",
    "helper",
    "pager",
    "process",
    "program",
    "smudge",
    "sshcommand",
    "textconv",
];

const GIT_HOOKS: &str = "applypatch-msg commit-msg fsmonitor-watchman post-applypatch post-checkout post-commit \
    post-index-change post-merge post-receive post-rewrite post-update pre-applypatch pre-auto-gc pre-commit \
    pre-merge-commit pre-push pre-rebase pre-receive prepare-commit-msg proc-receive push-to-checkout \
    reference-transaction sendemail-validate update";

/// Other agent hosts' servers and hooks, each with a `command` and perhaps `args` and `cwd`.
const HOST_SETTINGS: [&str; 7] = [
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".cursor/mcp.json",
    ".gemini/settings.json",
    ".mcp.json",
    ".vscode/mcp.json",
    "opencode.json",
];

/// The hooks, the included files and the scripts that the configuration of the repository at `top` names.
pub(super) fn run_by_git(setup: &Setup, config: &Config, top: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = config.includes(setup).collect();
    for entry in &config.entries {
        let last_part = entry.key.rsplit('.').next().unwrap_or_default();
        if entry.key == "core.hookspath" {
            paths.extend(hooks_in(&entry.path_from(top, setup), top));
        } else if GIT_COMMAND_KEYS.contains(&last_part) || entry.key.starts_with("pager.") {
            paths.extend(scripts::of_line(&entry.value, top, setup.places()));
        }
    }
    paths
}

/// The files that Depute's own connectors and external agents are started from. They run unconfined.
pub(super) fn run_by_depute(setup: &Setup) -> Vec<PathBuf> {
    let Setup { settings, paths, .. } = setup;
    let mut files = Vec::new();
    for connector in settings.connectors.values() {
        let folder = paths.resolve(connector.cwd.as_deref().unwrap_or(Path::new("")));
        // A variable that is not set stays as it is written, and is taken for the folder.
        let expanded = connector.expanded(|name| env::var(name).ok());
        let connector = expanded.as_ref().unwrap_or(connector);
        files.extend(scripts::of_program(connector.command.iter().chain(&connector.args), &folder, setup.places()));
    }
    for agent in settings.external.values() {
        let words = [&agent.command].into_iter().chain(&agent.args);
        files.extend(scripts::of_program(words, &paths.workspace, setup.places()));
    }
    files
}

/// The files that other agent hosts run when they are started in `folder`.
pub(super) fn run_by_other_hosts(setup: &Setup, folder: &Path) -> Vec<PathBuf> {
    let read = |name: &&str| {
        let file = folder.join(name);
        if !file.is_file() {
            return None;
        }
        let text = fs::read_to_string(file).ok()?;
        jsonc_parser::parse_to_serde_value(text.trim_start_matches('\u{feff}'), &Default::default()).ok()
    };
    let mut unvisited: Vec<Value> = HOST_SETTINGS.iter().filter_map(read).collect();
    let mut files = Vec::new();
    while let Some(value) = unvisited.pop() {
        files.extend(run_by_entry(setup, &value, folder));
        match value {
            Value::Array(items) => unvisited.extend(items),
            Value::Object(fields) => unvisited.extend(fields.into_values()),
            _ => {}
        }
    }
    files
}

/// What one server or hook of another host runs. Any other value runs nothing.
fn run_by_entry(setup: &Setup, entry: &Value, folder: &Path) -> Vec<PathBuf> {
    let texts = |key: &str| {
        let values = entry[key].as_array().map_or(std::slice::from_ref(&entry[key]), Vec::as_slice);
        values.iter().filter_map(Value::as_str).map(with_defaults).collect::<Vec<_>>()
    };
    let words = [texts("command"), texts("args")].concat();
    if words.is_empty() {
        return Vec::new();
    }
    // What is left of `${workspaceFolder}/server` begins with a slash.
    let named = texts("cwd").into_iter().flat_map(|cwd| [folder.join(cwd.trim_start_matches('/')), folder.join(cwd)]);
    let mut files = Vec::new();
    for start in named.chain([folder.to_owned()]) {
        // The entry does not say whether its `command` is the path of a program or a line for a shell.
        files.extend(scripts::of_program(&words, &start, setup.places()));
        if let Some(line) = entry["command"].as_str() {
            files.extend(scripts::of_line(line, &start, setup.places()));
        }
    }
    files
}

/// `text` with each `${NAME:-default}` at its default, and without each `${NAME}`: the other host's values are unknown.
fn with_defaults(text: &str) -> String {
    let written = ConnectorSettings { command: Some(text.into()), ..Default::default() };
    written.expanded(|_| Some(String::new())).ok().and_then(|expanded| expanded.command).unwrap_or_default()
}

/// The folder of hooks; or, if that is the whole checkout, the files in it that git would take for hooks.
fn hooks_in(folder: &Path, top: &Path) -> Vec<PathBuf> {
    if top.starts_with(folder) {
        GIT_HOOKS.split(' ').map(|hook| folder.join(hook)).collect()
    } else {
        vec![folder.into()]
    }
}
