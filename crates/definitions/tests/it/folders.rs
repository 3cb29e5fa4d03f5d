//! Which files are found, and which of them gets a name.

use std::{fs, path::PathBuf};

use depute_config::Paths;
use depute_definitions::{Discovery, Format, Severity, Targets, discover};
use tempfile::TempDir;

use crate::{EVERYTHING, allowed, file};

/// A workspace `work`, a `$DEPUTE_HOME` `data` and a home folder `home`.
struct Disk(TempDir);

impl Disk {
    /// Each file is a whole agent with these keys.
    fn with(files: &[(&str, &str)]) -> Self {
        let disk = Self(TempDir::new().unwrap());
        for (path, keys) in files {
            disk.write(path, file(if path.ends_with("toml") { Format::Codex } else { Format::Native }, keys));
        }
        disk
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    fn discover(&self, dirs: &[&str]) -> Discovery {
        let paths = Paths { workspace: self.path("work"), home: self.path("data"), user_home: Some(self.path("home")) };
        discover(&paths, &dirs.iter().map(PathBuf::from).collect::<Vec<_>>())
    }
}

fn names(found: &Discovery) -> Vec<&str> {
    found.definitions.iter().map(|agent| agent.name.as_str()).collect()
}

#[track_caller]
fn check_messages(found: &Discovery, expected: &[&str]) {
    let lines: Vec<_> = found.diagnostics.iter().map(ToString::to_string).collect();
    let agree = lines.len() == expected.len() && lines.iter().zip(expected).all(|(line, part)| line.contains(part));
    assert!(agree, "{lines:#?}");
}

#[test]
fn the_first_folder_keeps_a_name_and_the_rest_are_reported() {
    let order = [
        "work/.depute/agents/a.md",
        "work/.claude/agents/a.md",
        "work/.codex/agents/a.toml",
        "work/.opencode/agent/a.md",
        "work/.opencode/agents/a.md",
        "work/.gemini/agents/a.md",
        "work/.github/agents/a.agent.md",
        "work/more/a.md",
        "data/agents/a.md",
        "home/.claude/agents/a.md",
        "home/.codex/agents/a.toml",
        "home/.config/opencode/agent/a.md",
        "home/.config/opencode/agents/a.md",
        "home/.gemini/agents/a.md",
        "home/.copilot/agents/a.md",
    ];
    let disk = Disk::with(&order.map(|path| (path, "")));
    for (index, path) in order.iter().enumerate() {
        let found = disk.discover(&["more"]);
        assert_eq!(found.definitions.get("a").unwrap().path, Some(disk.path(path)));
        check_messages(&found, &vec!["`a` is shadowed by"; order.len() - index - 1]);
        fs::remove_file(disk.path(path)).unwrap();
    }
}

#[test]
fn a_broken_or_disabled_file_keeps_its_name_from_a_namesake() {
    let disk = Disk::with(&[
        ("work/.depute/agents/x.md", "name: a\ntols: []"),
        ("work/.opencode/agents/b.md", "disable: true"),
        ("home/.claude/agents/a.md", ""),
        ("home/.claude/agents/b.md", ""),
        ("home/.claude/agents/c.md", ""),
        ("home/.claude/agents/d.md", ""),
    ]);
    disk.write("work/.claude/agents/y.md", b"---\nname: c\ndescription: caf\xe9\n---\n");
    let found = disk.discover(&[]);
    assert_eq!(names(&found), ["d"]);
    check_messages(&found, &["`tols`", "not UTF-8", "disables", "did not load", "did not load", "did not load"]);
    assert_eq!(found.diagnostics[0].agent.as_deref(), Some("a"));
}

#[test]
fn namesakes_in_one_folder_go_by_their_paths() {
    let disk = Disk::with(&[("work/.claude/agents/old/b.md", "name: z"), ("work/.claude/agents/z.md", "name: z")]);
    let found = disk.discover(&[]);
    assert_eq!(names(&found), ["old/b", "z"]);
    check_messages(&found, &["so this agent is `old/b`"]);
}

#[test]
fn notes_are_skipped_quietly_but_a_lost_header_is_not() {
    let disk = Disk::with(&[("work/.claude/agents/README.md", ""), ("work/.claude/agents/A.MD", "")]);
    disk.write("work/.claude/agents/notes.md", "# Notes\n```\n---\ndescription: x\n---\n```\n");
    disk.write("work/.claude/agents/page.md", "---\ntitle: A page\n---\nText.");
    disk.write("work/.claude/agents/lost.md", "description: Helps.\n---\nHelp.");
    disk.write("work/.github/agents/bare.agent.md", "Help.");
    disk.write("work/.github/agents/pasted.agent.md", format!("```md\n{}```", file(Format::Copilot, "tools: [read]")));
    disk.write("work/.github/agents/unfenced.agent.md", "tools: [read]\nHelp.");
    disk.write("work/.claude/agents/empty.md", "");
    let found = disk.discover(&[]);
    assert_eq!(names(&found), ["A", "bare", "pasted", "unfenced"]);
    check_messages(&found, &["is empty", "outside any header", "no description", "no description", "has no tools"]);
    assert_eq!(allowed(&found.definitions.get("pasted").unwrap().tools), "read");
}

#[test]
fn in_a_named_folder_the_file_tells_its_format_and_a_guess_never_inherits() {
    let disk = Disk::with(&[
        ("home/more/ours.md", "tools: [Write, Bash]\ntimeout: 1m"),
        ("home/more/claude.md", "tools: Write, Bash(git log:*)"),
        ("home/more/gemini.md", "tools: [read_file, replace]"),
        ("home/more/plain.md", ""),
        ("home/more/unsure.md", "color: red"),
        ("home/more/codex.toml", ""),
        ("work/x/.claude/agents/sure.md", ""),
    ]);
    let found = disk.discover(&["~/more", "x/.claude/agents", "missing"]);
    let tools: Vec<_> = found.definitions.iter().map(|agent| (&*agent.name, allowed(&agent.tools))).collect();
    let expected = [
        ("claude", "write log"),
        ("codex", EVERYTHING),
        ("gemini", "read edit"),
        ("ours", "write edit"),
        ("plain", "read glob grep"),
        ("sure", EVERYTHING),
        ("unsure", "read glob grep"),
    ];
    assert_eq!(tools, expected.map(|(name, tools)| (name, tools.to_owned())));
    check_messages(&found, &["no built-in tool", "so it only reads", "missing: error"]);
}

#[test]
fn delegation_rules_are_matched_against_the_loaded_names() {
    let disk = Disk::with(&[
        ("work/.opencode/agents/boss.md", "permission:\n  task: {'*': deny, 'test-*': allow, test-b: deny}"),
        ("work/.opencode/agents/test-a.md", "mode: primary"),
        ("work/.opencode/agents/test-b.md", ""),
        ("work/.claude/agents/most.md", "disallowedTools: Agent(Boss)"),
        ("work/.claude/agents/plug.md", "tools: Agent(kit:most)"),
        ("work/.github/agents/vs.agent.md", "name: Shown Name\nagents: [shown name]"),
    ]);
    let found = disk.discover(&[]);
    let expected = [("boss", "test-a"), ("most", "most plug test-b vs"), ("plug", "most"), ("vs", "vs")];
    for (name, targets) in expected {
        let targets = Targets::Named(targets.split(' ').map(str::to_owned).collect());
        assert_eq!(found.definitions.get(name).unwrap().can_delegate_to, targets);
    }
}

#[cfg(unix)]
#[test]
fn odd_files_are_refused_and_hide_nothing() {
    use std::os::unix::fs::symlink;

    let disk = Disk::with(&[("work/.depute/agents/good.md", "")]);
    let at = |name: &str| disk.path(&format!("work/.depute/agents/{name}"));
    fs::File::create(at("big.md")).unwrap().set_len(1 << 32).unwrap();
    fs::create_dir_all(at(&"d/".repeat(20))).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(at("fifo.md")).status().unwrap().success());
    symlink(".", at("loop")).unwrap();
    symlink("self.md", at("self.md")).unwrap();

    let found = disk.discover(&[]);

    assert_eq!(names(&found), ["good"]);
    check_messages(&found, &["larger than 1 MiB", "nest over", "not a regular file", "loop", "symbolic links"]);
    assert!(found.diagnostics.iter().all(|diagnostic| diagnostic.severity == Severity::Error));
}

#[cfg(unix)]
#[test]
fn links_are_followed_once_and_bring_in_no_file_without_a_header() {
    use std::os::unix::fs::symlink;

    let disk = Disk::with(&[("work/.github/agents/a.md", ""), ("shared/b.md", "")]);
    disk.write("private", "Not for a model.");
    symlink(disk.path("private"), disk.path("work/.github/agents/c.agent.md")).unwrap();
    symlink(disk.path("shared"), disk.path("work/.github/agents/one")).unwrap();
    symlink(disk.path("shared"), disk.path("work/.github/agents/two")).unwrap();
    let found = disk.discover(&[".github/agents"]);
    assert_eq!(names(&found), ["a", "b"]);
    check_messages(&found, &[]);
}

#[test]
fn from_a_subfolder_the_nearest_agent_wins_and_paths_start_from_each_files_own_project_folder() {
    let disk = Disk::with(&[
        (".depute/agents/both.md", ""),
        (".depute/agents/upper.md", "tools: ['write(docs/**)']"),
        ("team/named.md", "tools: ['write(docs/**)']"),
        ("work/.claude/agents/both.md", ""),
        ("work/.depute/agents/lower.md", "tools: ['write(docs/**)']"),
    ]);
    assert_eq!(names(&disk.discover(&[])), ["both", "lower"]);
    disk.write(".git/HEAD", "");
    let top = disk.0.path().canonicalize().unwrap();

    let found = disk.discover(&[top.join("team").to_str().unwrap()]);

    let rule = |name| found.definitions.get(name).unwrap().tools.iter().next().unwrap().0.to_string();
    let from_top = format!("write(/{}/docs/**)", top.display());
    assert_eq!(["both", "lower", "named", "upper"].map(rule), ["*", "write(docs/**)", &from_top, &from_top]);
    check_messages(&found, &["`both` is shadowed"]);
}
