//! Path patterns against examples, against themselves, and against git.

use std::{fs, path::PathBuf, process::Command};

use proptest::{prelude::*, sample::select};

use super::*;

/// A final `/` makes it a folder.
fn file(path: &str) -> FilePath<'_> {
    let user_home = Some("/home/me".as_ref());
    FilePath { path: path.as_ref(), is_folder: path.ends_with('/'), workspace: "/srv/app".as_ref(), user_home }
}

fn pattern(text: &str) -> PathPattern {
    text.parse().unwrap()
}

#[track_caller]
fn check(text: &str, matched: &[&str], missed: &[&str]) {
    for path in matched {
        assert!(pattern(text).matches(file(path)), "{text} should match {path}");
    }
    for path in missed {
        assert!(!pattern(text).matches(file(path)), "{text} should miss {path}");
    }
}

#[test]
fn a_pattern_starts_from_the_workspace_the_home_folder_or_the_root() {
    check(".env", &["/srv/app/.env", "/srv/app/a/.env", "/srv/app/.env/x"], &["/srv/.env", "/srv/app/.envrc"]);
    check("./.env", &["/srv/app/.env"], &["/srv/app/a/.env"]);
    check("./", &["/srv/app/", "/srv/app/a/b"], &["/srv/other"]);
    check("../lib/*.c", &["/srv/lib/a.c"], &["/srv/app/lib/a.c"]);
    check("~/.ssh", &["/home/me/.ssh/id"], &["/srv/app/~/.ssh", "/home/me/a/.ssh"]);
    check("//etc/*.conf", &["/etc/a.conf"], &["/srv/app/etc/a.conf"]);
    check("/etc", &["/srv/app/etc"], &["/etc"]);
}

#[test]
fn one_slash_before_the_workspace_or_the_home_folder_is_absolute_too() {
    check("/srv/app/key", &["/srv/app/key", "/srv/app/srv/app/key"], &["/srv/app/a/key"]);
    check("/home/me/notes/", &["/home/me/notes/a"], &["/home/me/notes"]);
    check("/srv/application", &[], &["/srv/application"]);
}

#[test]
fn only_a_last_name_with_a_literal_character_names_a_file() {
    let names = |text| pattern(text).names(file("/srv/app/src/.env.pem"));
    assert_eq!([".env.pem", "*.pem", "src/.env*", "//srv/**/.env.pem"].map(names), [true; 4]);
    assert_eq!(["**", "*", "src/**", "src/", "src", "src/*", "?*", "./"].map(names), [false; 8]);
}

#[test]
fn what_cannot_be_matched_is_refused_with_the_reason() {
    let long = "a".repeat(PathPattern::MAX_BYTES + 1);
    let cases = [(" ", "empty"), ("!a", "exception"), ("a/../b", "`..`"), ("~/../b", "`..`"), ("[a", "not closed")];
    for (text, reason) in cases.into_iter().chain([("a\\", "escapes nothing"), (&long, "4096 bytes")]) {
        let error = text.parse::<PathPattern>().unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn patterns_that_defeat_backtracking_end() {
    let deep = format!("/srv/app/{}", "a/".repeat(1000));
    check(&format!("{}b", "**/a/".repeat(500)), &[], &[&deep]);
    let long = format!("/srv/app/{}", "a".repeat(255));
    check(&format!("{}b", "*a".repeat(100)), &[], &[&long]);
}

#[test]
fn a_pattern_from_another_folder_keeps_its_meaning() {
    let rebased = |text| {
        let patterns = pattern(text).starting_from("/my [repo]*".as_ref(), Some("/home/me".as_ref())).unwrap();
        patterns.iter().map(ToString::to_string).collect::<Vec<_>>().join(" | ")
    };
    assert_eq!(rebased("build/"), r"//my \[repo]\*/**/build/");
    assert_eq!(rebased("./a/*.c"), r"//my \[repo]\*/a/*.c");
    assert_eq!(rebased("../a"), "//a");
    assert_eq!(rebased("~/a"), "~/a");
    assert_eq!(rebased("/home/me/a"), r"//my \[repo]\*/home/me/a | //home/me/a");
    check(&rebased(".env"), &["/my [repo]*/a/.env"], &["/my r/a/.env"]);
}

const NAMES: &[&str] = &["a", "b", "ab", ".a", "a.c", "A1", "*", "a b", "[a]", "!a", "a "];
const PARTS: &[&str] = &[
    "a",
    "b",
    "a",
    "*",
    "**",
    "**",
    "***",
    "?",
    "a*",
    "*b",
    "*.c",
    ".*",
    "*a**",
    "[ab]",
    "[!a]",
    "[^a]*",
    "[a-c]?",
    "[]a]",
    r"\*",
    r"\[a]",
    r"\!a",
    r"a\ ",
    "a b",
    "[[:upper:]][[:digit:]]",
    r"[\*b]",
];

fn patterns() -> impl Strategy<Value = String> {
    let slash = || select(&["", "", "/"][..]);
    (slash(), prop::collection::vec(select(PARTS), 1..4), slash())
        .prop_map(|(start, parts, end)| format!("{start}{}{end}", parts.join("/")))
}

/// Three levels of folders, each with files too.
fn tree() -> Vec<(PathBuf, bool)> {
    let mut entries = Vec::new();
    for (folder, subfolders) in [("", "a|b|.a"), ("a", "a|ab"), ("b", "b"), (".a", ""), ("a/a", "b"), ("a/a/b", "")] {
        let is_folder = |name| subfolders.split('|').any(|subfolder| subfolder == name);
        entries.extend(NAMES.iter().map(|&name| (Path::new(folder).join(name), is_folder(name))));
    }
    entries
}

fn git(folder: &Path) -> Command {
    let mut git = Command::new("git");
    git.current_dir(folder).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    git.env("GIT_CONFIG_NOSYSTEM", "1");
    git
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_pattern_matches_what_git_ignores_by_it() {
    let root = tempfile::tempdir().unwrap();
    let workspace = root.path();
    assert!(git(workspace).args(["init", "-q"]).status().unwrap().success());
    let tree = tree();
    for (path, is_folder) in &tree {
        let path = workspace.join(path);
        if *is_folder { fs::create_dir(path) } else { fs::write(path, "") }.unwrap();
    }
    proptest!(seeded(600), |(text in patterns())| {
        fs::write(workspace.join(".gitignore"), format!("{text}\n")).unwrap();
        let answer = git(workspace).args(["check-ignore", "--no-index"]).args(tree.iter().map(|it| &it.0)).output();
        let answer = String::from_utf8(answer.unwrap().stdout).unwrap();
        let ignored: Vec<_> = answer.lines().map(Path::new).collect();
        let rebased = &pattern(&text).starting_from(workspace, None).unwrap()[0];
        for (relative, is_folder) in &tree {
            let file = FilePath { path: &workspace.join(relative), is_folder: *is_folder, workspace, user_home: None };
            let expected = ignored.contains(&relative.as_path());
            prop_assert_eq!(pattern(&text).matches(file), expected, "{:?}", relative);
            prop_assert_eq!(rebased.matches(FilePath { workspace: &workspace.join("a"), ..file }), expected);
        }
    });
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn what_is_said_of_two_patterns_holds_for_every_file(outer in patterns(), inner in patterns()) {
        let (outer, inner) = (pattern(&outer), pattern(&inner));
        let said = outer.covers(&inner);
        for (relative, is_folder) in tree().into_iter().filter(|_| said != Match::Maybe) {
            let file = FilePath { path: &Path::new("/srv/app").join(relative), is_folder, ..file("") };
            prop_assert!(!inner.matches(file) || outer.matches(file) == (said == Match::Yes), "{:?}", file);
        }
    }

    #[test]
    fn any_text_is_refused_or_reads_back_as_it_prints(text in r"[a/.*?\[\]!^~\\ :é-]{0,10}") {
        if let Ok(pattern) = text.parse::<PathPattern>() {
            prop_assert!(pattern.starting_from("/top".as_ref(), None).is_ok());
            prop_assert_eq!(pattern.to_string().parse(), Ok(pattern));
        }
    }
}
