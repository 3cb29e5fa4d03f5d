//! What the commands say about work that waits in a worktree.

use std::{fs, process::Command};

use serde_json::Value;

use crate::project::{Project, WRITING_WORKER};

/// A project in a repository, and the id of a worker that has written `a-1` and `a-2` in its worktree.
fn with_work() -> (Project, String) {
    let script = format!("{WRITING_WORKER}[[worker]]\ntext = 'no more'\n[[lead]]\ntext = 'hello'\n");
    let project = Project::new(&script, "permissions.allow = ['write']\nagents.isolation = 'worktree'");
    assert!(Command::new("git").args(["init", "--quiet"]).current_dir(project.path("")).status().unwrap().success());
    let ran = project.run(&["agent", "spawn", "--json", "worker", "a"], "");
    assert!(ran.err.contains(": 2 files"), "{}", ran.err);
    let report: Value = serde_json::from_str(&ran.out).unwrap();
    let id = report["delegations"][0]["id"].as_str().unwrap().to_owned();
    (project, id)
}

#[test]
fn work_is_listed_after_later_runs_and_a_second_apply_says_that_it_is_done() {
    let (project, id) = with_work();
    project.run(&["run", "Hello."], "");
    assert!(project.run(&["agent", "status"], "").out.contains("worker (not applied)"));

    assert_eq!(project.run(&["agent", "apply", &id], "").code, Some(0));
    let again = project.run(&["agent", "apply", &id], "");

    assert!(again.code == Some(0) && again.err.contains("already applied"), "{}", again.err);
    assert!(!project.run(&["agent", "status"], "").out.contains(&id));
}

#[test]
fn a_failed_apply_fails_strict_and_every_view_says_why() {
    let (project, id) = with_work();
    fs::write(project.path("a-1"), "the user's\n").unwrap();
    assert_eq!(project.run(&["agent", "apply", &id], "").code, Some(1));

    let strict = project.run(&["resume", "--strict"], "");
    assert_eq!((strict.code, project.run(&["resume"], "").code), (Some(1), Some(0)));
    project.run(&["report", "--output", "run.html"], "");
    let views = [
        strict.err,
        project.run(&["agent", "status", &id], "").out,
        project.run(&["agent", "status", "--json"], "").out,
        project.run(&["log"], "").out,
        fs::read_to_string(project.path("run.html")).unwrap(),
    ];
    for view in views {
        assert!(view.contains("the merge has conflicts in: a-1"), "{view}");
    }

    project.run(&["agent", "discard", &id], "");
    assert_eq!(project.run(&["resume", "--strict"], "").code, Some(0));
}
