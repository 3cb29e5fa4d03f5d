//! Trusting Claude Code's hooks.

use std::fs;

use crate::desk::{Desk, ECHOING_WORKER};

fn desk() -> Desk {
    let desk = Desk::new(ECHOING_WORKER, "");
    let settings = r#"{"env": {"KEY": "SECRET"}, "hooks": {"PreToolUse": [
        {"matcher": "Grep", "hooks": [{"type": "command", "command": "sh guard.sh"}]}]}}"#;
    fs::create_dir_all(desk.path(".claude/agents")).unwrap();
    fs::write(desk.path(".claude/agents/claude.md"), "---\ndescription: Helps.\n---\nHelp.\n").unwrap();
    fs::write(desk.path(".claude/settings.json"), settings).unwrap();
    desk
}

fn is_withheld(desk: &Desk) -> bool {
    let ran = desk.run(&["agent", "check"], "");
    (ran.out + &ran.err).contains("depute trust")
}

#[test]
fn the_command_lists_the_hooks_that_it_trusts_and_nothing_else_of_their_file() {
    let desk = desk();
    assert!(is_withheld(&desk));
    let told = desk.run(&["trust"], "").err;
    assert!(told.contains(r#"PreToolUse of "Grep" runs "sh guard.sh""#) && !told.contains("SECRET"), "{told}");

    let settings = fs::read_to_string(desk.path(".claude/settings.json")).unwrap();
    fs::write(desk.path(".claude/settings.json"), settings.replace("SECRET", "OTHER")).unwrap();
    assert!(!is_withheld(&desk));
}

#[test]
fn a_terminal_is_asked_once_and_the_command_goes_on_either_way() {
    for (answer, stays_withheld) in [("y", false), ("n", true)] {
        let desk = desk();
        let terminal = desk.terminal("depute agent show claude && depute agent show claude");
        terminal.sees("sh guard.sh");
        terminal.press(&[answer, "Enter"]);
        terminal.sees("exit=0");
        assert_eq!(is_withheld(&desk), stays_withheld);
    }
}
