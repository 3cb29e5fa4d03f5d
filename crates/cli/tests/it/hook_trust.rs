//! Trusting Claude Code's hooks.

use std::fs;

use crate::project::{ECHOING_WORKER, Project};

fn project() -> Project {
    let project = Project::new(ECHOING_WORKER, "");
    let settings = r#"{"env": {"KEY": "SECRET"}, "hooks": {"PreToolUse": [
        {"matcher": "Grep", "hooks": [{"type": "command", "command": "sh guard.sh"}]}]}}"#;
    fs::create_dir_all(project.path(".claude/agents")).unwrap();
    fs::write(project.path(".claude/agents/claude.md"), "---\ndescription: Helps.\n---\nHelp.\n").unwrap();
    fs::write(project.path(".claude/settings.json"), settings).unwrap();
    project
}

fn is_withheld(project: &Project) -> bool {
    let ran = project.run(&["agent", "check"], "");
    (ran.out + &ran.err).contains("depute trust")
}

#[test]
fn the_command_lists_the_hooks_that_it_trusts_and_nothing_else_of_their_file() {
    let project = project();
    assert!(is_withheld(&project));
    let told = project.run(&["trust"], "").err;
    assert!(told.contains(r#"PreToolUse of "Grep" runs "sh guard.sh""#) && !told.contains("SECRET"), "{told}");

    let settings = fs::read_to_string(project.path(".claude/settings.json")).unwrap();
    fs::write(project.path(".claude/settings.json"), settings.replace("SECRET", "OTHER")).unwrap();
    assert!(!is_withheld(&project));
}

#[test]
fn a_terminal_is_asked_once_and_the_command_goes_on_either_way() {
    for (answer, stays_withheld) in [("y", false), ("n", true)] {
        let project = project();
        let terminal = project.terminal("depute agent show claude && depute agent show claude");
        terminal.sees("sh guard.sh");
        terminal.press(&[answer, "Enter"]);
        terminal.sees("exit=0");
        assert_eq!(is_withheld(&project), stays_withheld);
    }
}
