//! What the commands say about work that waits in a worktree.

use std::{fs, process::Command};

use serde_json::Value;

use crate::desk::{Desk, WRITING_WORKER};

/// A desk in a repository, and the id of a worker that has written `a-1` and `a-2` in its worktree.
fn with_work() -> (Desk, String) {
    let script = format!("{WRITING_WORKER}[[worker]]\ntext = 'no more'\n[[lead]]\ntext = 'hello'\n");
    let desk = Desk::new(&script, "permissions.allow = ['write']\nagents.isolation = 'worktree'");
    assert!(Command::new("git").args(["init", "--quiet"]).current_dir(desk.path("")).status().unwrap().success());
    let ran = desk.run(&["agent", "spawn", "--json", "worker", "a"], "");
    assert!(ran.err.contains(": 2 files"), "{}", ran.err);
    let report: Value = serde_json::from_str(&ran.out).unwrap();
    let id = report["delegations"][0]["id"].as_str().unwrap().to_owned();
    (desk, id)
}

#[test]
fn work_is_listed_after_later_runs_and_a_second_apply_says_that_it_is_done() {
    let (desk, id) = with_work();
    desk.run(&["run", "Hello."], "");
    assert!(desk.run(&["agent", "status"], "").out.contains("worker (not applied)"));

    assert_eq!(desk.run(&["agent", "apply", &id], "").code, Some(0));
    let again = desk.run(&["agent", "apply", &id], "");

    assert!(again.code == Some(0) && again.err.contains("already applied"), "{}", again.err);
    assert!(!desk.run(&["agent", "status"], "").out.contains(&id));
}

#[test]
fn a_failed_apply_fails_strict_and_every_view_says_why() {
    let (desk, id) = with_work();
    fs::write(desk.path("a-1"), "the user's\n").unwrap();
    assert_eq!(desk.run(&["agent", "apply", &id], "").code, Some(1));

    let strict = desk.run(&["resume", "--strict"], "");
    assert_eq!((strict.code, desk.run(&["resume"], "").code), (Some(1), Some(0)));
    desk.run(&["report", "--output", "run.html"], "");
    let views = [
        strict.err,
        desk.run(&["agent", "status", &id], "").out,
        desk.run(&["agent", "status", "--json"], "").out,
        desk.run(&["log"], "").out,
        fs::read_to_string(desk.path("run.html")).unwrap(),
    ];
    for view in views {
        assert!(view.contains("the merge has conflicts in: a-1"), "{view}");
    }

    desk.run(&["agent", "discard", &id], "");
    assert_eq!(desk.run(&["resume", "--strict"], "").code, Some(0));
}
