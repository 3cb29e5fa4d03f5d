//! Trusting a project's settings files from a subfolder.

use std::fs;

use crate::project::{ECHOING_WORKER, Project};

/// A repository whose top is above the workspace, with a settings file in each.
fn project() -> Project {
    let project = Project::new(ECHOING_WORKER, "");
    fs::write(project.path("../.git"), "gitdir: elsewhere").unwrap();
    fs::write(project.path("../depute.toml"), "permissions.deny = ['grep']").unwrap();
    fs::write(project.path("depute.toml"), "permissions.deny = ['glob']").unwrap();
    project
}

#[test]
fn the_command_trusts_and_names_every_file_from_the_top_down() {
    let project = project();
    assert_eq!(project.run(&["agent", "list"], "").code, Some(2));
    assert_eq!(project.run(&["trust"], "").err.matches("depute.toml is trusted").count(), 2);
    let shown = project.run(&["agent", "show", "worker"], "").out;
    assert!(shown.contains("`grep` is dropped") && shown.contains("`glob` is dropped"), "{shown}");
}

#[test]
fn a_terminal_is_asked_about_each_file_in_turn() {
    let project = project();
    let terminal = project.terminal("depute agent list");
    for rule in ["grep", "glob"] {
        terminal.sees(rule);
        terminal.press(&["y", "Enter"]);
    }
    terminal.sees("exit=0");
}
