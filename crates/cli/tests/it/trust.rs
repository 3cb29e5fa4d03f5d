//! Trusting a project's settings files from a subfolder.

use std::fs;

use crate::desk::{Desk, ECHOING_WORKER};

/// A repository whose top is above the workspace, with a settings file in each.
fn desk() -> Desk {
    let desk = Desk::new(ECHOING_WORKER, "");
    fs::write(desk.path("../.git"), "gitdir: elsewhere").unwrap();
    fs::write(desk.path("../depute.toml"), "permissions.deny = ['grep']").unwrap();
    fs::write(desk.path("depute.toml"), "permissions.deny = ['glob']").unwrap();
    desk
}

#[test]
fn the_command_trusts_and_names_every_file_from_the_top_down() {
    let desk = desk();
    assert_eq!(desk.run(&["agent", "list"], "").code, Some(2));
    assert_eq!(desk.run(&["trust"], "").err.matches("depute.toml is trusted").count(), 2);
    let shown = desk.run(&["agent", "show", "worker"], "").out;
    assert!(shown.contains("`grep` is dropped") && shown.contains("`glob` is dropped"), "{shown}");
}

#[test]
fn a_terminal_is_asked_about_each_file_in_turn() {
    let desk = desk();
    let terminal = desk.terminal("depute agent list");
    for rule in ["grep", "glob"] {
        terminal.sees(rule);
        terminal.press(&["y", "Enter"]);
    }
    terminal.sees("exit=0");
}
