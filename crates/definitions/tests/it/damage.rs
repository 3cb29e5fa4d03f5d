//! No text panics the loader, and no slip in a header gives an agent more.

use depute_config::PermissionMode;
use depute_definitions::{Format, Severity};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

use crate::{allowed, load, only, verdicts};

/// In each, a lost restriction would leave the agent with more. None denies by a pattern, since a slip in a
/// pattern makes another sound one.
const SAMPLES: &[(Format, &str)] = &[
    (Format::Native, "---\nname: a\ndescription: Helps.\ntools: [grep]\npermission_mode: plan\n---\nGo.\n"),
    (Format::ClaudeCode, "---\nname: a\ndescription: Helps.\ntools: Read, Bash(git log:*)\ncolor: red\n---\nGo.\n"),
    (Format::ClaudeCode, "---\ndescription: Use: it\nuser: \"hi\"\ntools:\n  - Read\n  - Grep\n---\nGo.\n---\nOn.\n"),
    (Format::ClaudeCode, "---\ndescription: |\n  Helps.\ndisallowedTools: Write, Edit, Bash\n---\nGo.\n"),
    (Format::ClaudeCode, "---\ndescription: \"Helps.\"\npermissionMode: plan\nmodel: \"opus\"\n---\nGo.\n"),
    (Format::ClaudeCode, "---\ndescription: Helps.\nhooks:\n  PreToolUse:\n    - matcher: Bash\n---\nGo.\n"),
    (Format::Codex, "name = \"a\"\nsandbox_mode = \"read-only\"\ndeveloper_instructions = \"\"\"\nGo.\n\"\"\"\n"),
    (Format::OpenCode, "---\ndescription: Helps.\npermission:\n  edit: deny\n  bash: deny\n---\nGo.\n"),
    (Format::OpenCode, "---\nmode: subagent\ntools:\n  write: false\n  bash: false\n---\nGo.\n"),
    (Format::GeminiCli, "---\nname: a\ndescription: Helps.\ntools:\n  - read_file\nmax_turns: 5\n---\nGo.\n"),
    (Format::Copilot, "---\ndescription: 'Helps.'\ntools: ['read', 'search']\nmodel: 'GPT-5'\n---\nGo.\n"),
];

/// What a slip may put in. `#` is missing, because to comment a restriction out is to remove it.
const SLIPS: &[&str] = &[
    "", " ", "  ", "\t", ":", ": ", ",", "-", "\"", "'", "[", "]", "{", "}", "(", ")", "*", "&", "!", "|", ">", "=",
    "x", "s", "é", "\0", "\u{a0}", "\u{feff}",
];

#[derive(Clone, Debug)]
enum Damage {
    Insert(&'static str),
    Replace(&'static str),
    Swap,
    RepeatLine,
    InsertLine(&'static str),
    Truncate,
}

fn damage() -> impl Strategy<Value = Damage> {
    prop_oneof![
        8 => prop::sample::select(SLIPS).prop_map(Damage::Insert),
        8 => prop::sample::select(SLIPS).prop_map(Damage::Replace),
        1 => Just(Damage::Swap),
        1 => Just(Damage::RepeatLine),
        2 => prop::sample::select(&["---", "...", "", "prose", "<<<<<<< HEAD", "note: \"open"][..]).prop_map(Damage::InsertLine),
        1 => Just(Damage::Truncate),
    ]
}

fn apply(text: &str, at: usize, damage: &Damage) -> String {
    let (before, after) = text.split_at(at);
    let start = before.rfind('\n').map_or(0, |end| end + 1);
    let with_line = |line: &str| format!("{}{line}\n{}", &text[..start], &text[start..]);
    match damage {
        Damage::Insert(slip) => format!("{before}{slip}{after}"),
        Damage::Replace(slip) => format!("{before}{slip}{}", &after[1..]),
        Damage::Swap => format!("{before}{}{}{}", &after[1..2], &after[..1], &after[2..]),
        Damage::RepeatLine => with_line(text[start..].lines().next().unwrap()),
        Damage::InsertLine(line) => with_line(line),
        // TOML has no closing mark, so a restriction that is cut off whole leaves no trace.
        Damage::Truncate => text[..at.max(text.find("read-only").unwrap_or(0))].to_owned(),
    }
}

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(config(3000))]

    #[test]
    fn damage_to_a_header_never_widens_its_agent(
        (format, text) in prop::sample::select(SAMPLES), at: Index, damage in damage(),
    ) {
        let damaged = apply(text, at.index(text.len() - 1), &damage);
        let (sound, found) = (only(&load(format, text)), load(format, &damaged));
        let Some(agent) = found.definitions.iter().next() else {
            prop_assert!(found.diagnostics.iter().any(|it| it.severity > Severity::Note), "{damaged}");
            return Ok(());
        };
        let tools = allowed(&agent.tools);
        prop_assert!(verdicts(&agent.tools).zip(verdicts(&sound.tools)).all(|(is, was)| is <= was), "{damaged}{tools}");
        let only_reads = agent.permission_mode == Some(PermissionMode::Plan) || "read glob grep".contains(&tools);
        prop_assert!(only_reads || sound.permission_mode.is_none(), "{damaged}{tools}");
    }

    #[test]
    fn no_text_panics_the_loader_or_its_diagnostics(
        (format, text) in prop::sample::select(SAMPLES),
        at: Index,
        noise in "([-:,#&*!|>'\"=?(){}\\[\\]/ \t\r\n]|\\PC|tools|hooks|permission|Bash|mcp__|<<){0,12}",
    ) {
        let (before, after) = text.split_at(at.index(text.len()));
        let found = load(format, &format!("{before}{noise}{after}"));
        prop_assert!(!found.definitions.is_empty() || !found.diagnostics.is_empty());
        for diagnostic in &found.diagnostics {
            prop_assert!(!diagnostic.to_string().contains(char::is_control));
            prop_assert!(!diagnostic.render(false).contains(|c: char| c.is_control() && c != '\n'));
        }
    }
}
