//! Other products' path rules keep their meaning.

use std::{fs, path::Path, process::Command};

use depute_config::{Access, Paths, ToolRule, ToolRules, patterns::FilePath};
use depute_definitions::{
    AgentDefinition,
    Format::{self, ClaudeCode, OpenCode},
    discover_restrictions,
};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use crate::agent;

/// The strictest verdict of `lists` on one call of a file tool.
fn verdict<'a>(lists: impl Iterator<Item = &'a ToolRules>, tool: &str, path: &str) -> Access {
    let group = if ["write_file", "edit_file"].contains(&tool) { "write" } else { "read" };
    let workspace = Path::new("/w");
    let file = FilePath { path: &workspace.join(path), is_folder: false, workspace, user_home: Some("/h".as_ref()) };
    let decides = |rule: &ToolRule| {
        (rule.covers(tool) || rule.covers(group)) && rule.paths().is_none_or(|(_, pattern)| pattern.matches(file))
    };
    let of_list = |rules: &ToolRules| rules.iter().find(|(rule, _)| decides(rule)).map_or(Access::Deny, |it| it.1);
    lists.map(of_list).min().unwrap_or(Access::Allow)
}

/// Each of `paths` is allowed, or denied after a `-`, or asked about after a `?`.
#[track_caller]
fn check(format: Format, keys: &str, tool: &str, paths: &str) {
    let agent = agent(format, keys);
    for path in paths.split(' ') {
        let expected = match path.as_bytes()[0] {
            b'-' => Access::Deny,
            b'?' => Access::Ask,
            _ => Access::Allow,
        };
        let given = verdict(agent.limits.iter().chain([&agent.tools]), tool, path.trim_start_matches(['-', '?']));
        assert_eq!(given, expected, "{tool} {path} under {keys}: {:?}", agent.limits);
    }
}

#[test]
fn claude_code_allows_each_tool_its_own_paths() {
    let keys = "tools: Read(src/**), Grep, Write(docs/**), Edit(*.md), Edit(/top.txt)";
    check(ClaudeCode, keys, "read_file", "src/a -lib/src/a -docs/a");
    check(ClaudeCode, keys, "grep", "src/a docs/a");
    check(ClaudeCode, keys, "glob", "-src/a");
    check(ClaudeCode, keys, "write_file", "docs/a -a.md");
    check(ClaudeCode, keys, "edit_file", "a.md top.txt -a/top.txt -docs/a");
    check(ClaudeCode, "tools: Write(docs/**), Write", "write_file", "src/a");
}

#[test]
fn claude_code_denies_a_path_to_the_whole_group_and_no_other_path() {
    let keys = "disallowedTools: Read(./.env), Read(keys/**), Read(/out/**), Read(~/a), Read(//b), Write(a/b/**)";
    check(ClaudeCode, keys, "grep", "-.env -a/.env -keys/a -lib/keys/a -out/a lib/out/a -/h/a -/b a b");
    check(ClaudeCode, keys, "edit_file", "-a/b/c lib/a/b/c");
    check(ClaudeCode, "disallowedTools: Read(a[b), Wirte(c)", "read_file", "-a[b c");
    check(ClaudeCode, "disallowedTools: Wirte(c)", "write_file", "-c d");
}

#[test]
fn an_exception_frees_a_file_but_not_from_a_denied_folder() {
    let keys = "disallowedTools: Read(*.env), Read(!sample.env), Read(keys/**), Read(!keys/public/**)";
    check(ClaudeCode, keys, "read_file", "-a.env sample.env a/sample.env -a.env/sample.env -keys/public/a");
    check(ClaudeCode, "disallowedTools: Read(!a), Read(a)", "read_file", "-a");
}

#[test]
fn in_opencode_a_star_crosses_folders_and_the_last_match_wins() {
    let keys =
        "permission: {read: {'*.env': deny, '*.env.*': deny, '*.env.example': allow, 'a/*/key': ask}, grep: allow}";
    for tool in ["read_file", "grep"] {
        check(OpenCode, keys, tool, "-.env -a/b.env -a/.env.live a/.env.example ?a/b/c/key a/key src/a");
    }
    let keys =
        "permission: {'*': deny, edit: {'docs/*.md': allow, 'a*z': ask, '~/notes/*': allow}, read: {'src/*': allow}}";
    check(OpenCode, keys, "write_file", "docs/a.md docs/a/b.md -docs/a -lib/docs/a.md ?abz ?a/b/z /h/notes/a");
    check(OpenCode, keys, "read_file", "src/a/b -docs/a.md");
    check(OpenCode, keys, "grep", "-src/a");
    check(OpenCode, "permission: {edit: {'a': deny, '*': allow}}", "write_file", "a");
    check(OpenCode, "permission: {edit: {'a': allow}, '*': deny}", "write_file", "-a");
    check(OpenCode, "permission: {read: {'**/.env': deny, key: deny}}", "read_file", "-.env -a/.env -key a/key");
    check(OpenCode, "permission: {write: {'*.lock': deny}}", "write_file", "-a/b.lock a");
}

#[test]
fn no_path_rule_of_opencode_lifts_what_is_switched_off_or_misspelled() {
    check(OpenCode, "tools: {edit: false}\npermission: {edit: {'docs/*': allow}}", "edit_file", "-docs/a");
    check(OpenCode, "permission: {edit: {'docs/*': allow}, edt: deny}", "edit_file", "-docs/a");
    check(OpenCode, "permission: {edit: {'*': deny, 'docs/*': allow}, edt: ask}", "edit_file", "-a");
}

/// Which of `files` the lines, as a `.geminiignore`, keep from any agent.
fn hidden<'a>(folder: &Path, lines: &str, files: &[&'a str]) -> Vec<&'a str> {
    fs::write(folder.join(".geminiignore"), lines).unwrap();
    let found = discover_restrictions(&Paths { workspace: folder.into(), home: folder.into(), user_home: None });
    let agent = AgentDefinition::new("any", "");
    let limits = || found.definitions.restrictions_on(&agent).flat_map(|restriction| restriction.limits());
    files.iter().copied().filter(|path| verdict(limits(), "read_file", path) == Access::Deny).collect()
}

#[test]
fn the_usual_exceptions_of_an_ignore_file_are_kept() {
    let folder = tempfile::tempdir().unwrap();
    let check = |lines, files: &[&str], count| assert_eq!(hidden(folder.path(), lines, files), files[..count]);
    check("\u{feff}# notes\r\n\r\n*.md\r\n!README.md  \r\n", &["a.md", "README.md", "a/README.md", "# notes"], 1);
    check("/*\n!/src\n", &["a", "lib/a", "src/a/b"], 2);
    check("data/*\n!data/public/\n", &["data/a", "data/public/a"], 1);
    check("logs/**\n!.keep\n", &["logs/a", "logs/a/.keep", "logs/.keep"], 2);
    check("*.md\n!docs\n", &["docs/a.md"], 1);
}

#[test]
#[cfg(target_os = "linux")]
fn an_ignore_file_hides_at_least_what_git_would_ignore_by_it() {
    const FILES: &[&str] = &["c", "a.c", "a/c", "a/a.c", "a/b/c", "a/b/b.c", "b/a/c", "b/b", "b.c/a", "b.c/a.c"];
    let folder = tempfile::tempdir().unwrap();
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).env("GIT_CONFIG_NOSYSTEM", "1");
        String::from_utf8(git.current_dir(&folder).args(arguments).output().unwrap().stdout).unwrap()
    };
    git(&["init", "-q"]);
    for file in FILES.iter().map(|file| folder.path().join(file)) {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "").unwrap();
    }
    let names = prop::collection::vec(select(&["a", "b", "c", "*", "**", "*.c", "a.c", "b.c", "?"][..]), 1..3);
    let slash = || select(&["", "", "", "/"][..]);
    let pattern = (slash(), names, slash()).prop_map(|(start, names, end)| format!("{start}{}{end}", names.join("/")));
    let later = prop::collection::vec((select(&["!", "!", ""][..]), pattern.clone()), 1..4);
    let config =
        ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
    proptest!(config, |(first in pattern, later in later)| {
        let lines = later.iter().fold(first, |lines, (negation, pattern)| format!("{lines}\n{negation}{pattern}"));
        fs::write(folder.path().join(".gitignore"), &lines).unwrap();
        let hidden = hidden(folder.path(), &lines, FILES);
        for ignored in git(&["ls-files", "--others", "--ignored", "--exclude-standard"]).lines() {
            prop_assert!(hidden.contains(&ignored) || !FILES.contains(&ignored), "{ignored} under\n{lines}");
        }
    });
}
