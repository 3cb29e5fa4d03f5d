//! `map`, `plan run` and the flags of checks.

#![cfg(target_os = "linux")]

use std::fs;

use serde_json::{Value, json};

use crate::project::{ECHOING_WORKER, Project};

fn lines(out: &str, field: &str) -> Vec<String> {
    let line = |line| serde_json::from_str::<Value>(line).unwrap()[field].as_str().unwrap().to_owned();
    let mut lines: Vec<_> = out.lines().map(line).collect();
    lines.sort();
    lines
}

#[test]
fn a_map_takes_lines_as_people_save_them_or_a_glob() {
    let project = Project::new(ECHOING_WORKER, "");
    let ran = project.run(&["map", "worker", "<{{item}}>"], "\u{feff}a b\r\n\r\n  \n{{item}}");
    assert_eq!((ran.code, lines(&ran.out, "result")), (Some(0), vec!["did <a b>".into(), "did <{{item}}>".into()]));
    assert_eq!(lines(&project.run(&["map", "--glob", "*.toml", "worker", "Go"], "").out, "item"), ["script.toml"]);
    assert_eq!(project.run(&["map", "--glob", "*.none", "worker", "Go"], "").code, Some(2));
    let empty = project.run(&["map", "worker", "Go"], "");
    assert_eq!((empty.code, &*empty.out), (Some(2), ""));
    assert!(empty.err.contains("no items"), "{}", empty.err);
}

#[test]
fn a_flags_check_needs_no_rule_and_a_retry_mends_only_what_failed() {
    let project = Project::new(&ECHOING_WORKER.repeat(2), "");
    fs::write(project.path("it's here"), "").unwrap();
    let ran = project
        .run(&["map", "--check", "test -e {{item}} && touch ran", "--attempts", "1", "worker", "Go"], "it's here\nb");
    assert_eq!((ran.code, lines(&ran.out, "status")), (Some(1), vec!["check_failed".into(), "completed".into()]));
    assert!(
        ran.err.contains(" --retry`") && project.run(&["agent", "status"], "").out.contains("(check failed)"),
        "{}",
        ran.err
    );
    fs::write(project.path("b"), "").unwrap();
    assert_eq!(project.run(&["resume"], "").code, Some(1));
    let ran = project.run(&["resume", "--retry"], "");
    assert_eq!((ran.code, lines(&ran.out, "status")), (Some(0), vec!["completed".into(); 2]), "{}", ran.out);
}

#[test]
fn a_map_on_a_terminal_has_a_bar() {
    let project = Project::new(ECHOING_WORKER, "");
    let terminal = project.terminal(
        "printf 'a\\nb\\n' | depute map --check 'until test -e {{item}}; do sleep 0.05; done' worker Go >out",
    );
    fs::write(project.path("a"), "").unwrap();
    terminal.sees("█░░░░░░░░░░░░ 1/2");
    fs::write(project.path("b"), "").unwrap();
    terminal.sees("2 of 2 items completed");
}

#[test]
fn a_spawn_limit_that_is_set_to_its_default_binds_a_map_and_its_resume() {
    let project = Project::new(ECHOING_WORKER, "agents.max_spawns = 100");
    let completed = |out: &str| lines(out, "status").iter().filter(|status| *status == "completed").count();
    let ran = project.run(&["map", "worker", "Go"], &"item\n".repeat(120));
    assert_eq!((ran.code, completed(&ran.out), ran.out.lines().count()), (Some(1), 100, 120));
    assert_eq!(completed(&project.run(&["resume"], "").out), 100);
}

#[test]
fn a_spawn_that_could_not_finish_stops_before_any_run() {
    let project = Project::new(ECHOING_WORKER, "");
    for (flags, expected) in [
        (&["--apply"][..], "needs a git repository"),
        (&["--best-of", "2"], "needs a git repository"),
        (&["--attempts", "2"], "no effect"),
        (&["--check", " "], "it is empty"),
        (&["--check", "true", "--escalate-to", "stub/dear", "--max-usd", "1"], "a price for `stub/dear`"),
        (&["--best-of", "worker,@stub/dear", "--max-usd", "1"], "a price for `stub/dear`"),
    ] {
        let ran = project.run(&[&["agent", "spawn", "worker", "Go"], flags].concat(), "");
        assert!(ran.code == Some(2) && ran.err.contains(expected), "{flags:?}: {}", ran.err);
    }
    assert_eq!(project.json(&["runs"]), json!([]));
}

#[test]
fn a_result_with_a_schema_is_json() {
    let project = Project::new("[[worker]]\ntext = '[1]'", "");
    fs::write(project.path("schema.json"), r#"{"type": "array"}"#).unwrap();
    assert_eq!(
        project.json(&["agent", "spawn", "--result-schema", "schema.json", "worker", "Go"])["output_json"],
        json!([1])
    );
    assert!(
        project
            .run(&["map", "--result-schema", "schema.json", "worker", "Go"], "a")
            .out
            .contains(r#""result_json":[1]"#)
    );
}

#[test]
fn values_come_from_flags_before_defaults_and_a_dry_run_shows_them() {
    let project = Project::new(ECHOING_WORKER, "");
    let plan = "[vars]\na = 1\nb = 'B'\n[[task]]\nid = 't'\nagent = 'worker'\ntask = '{{vars.a}} {{vars.b}}'";
    fs::write(project.path("plan.toml"), plan).unwrap();
    let ran = project.run(&["plan", "run", "plan.toml", "--var", "b=x=y", "--dry-run"], "");
    assert!(ran.out.contains("1 x=y") && ran.out.contains("worker on stub/worker, with read_file"), "{}", ran.out);
    assert_eq!(project.json(&["runs"]), json!([]));
    assert_eq!(project.run(&["plan", "run", "plan.toml", "--var", "b=x=y"], "").out, "did 1 x=y\n");
    let unused = project.run(&["plan", "run", "plan.toml", "--var", "c=1"], "");
    assert!(unused.code == Some(2) && unused.err.contains("no task has `{{vars.c}}`"), "{}", unused.err);
}
