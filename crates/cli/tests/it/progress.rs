//! What stderr shows while a run goes on.

use serde_json::Value;

use crate::project::{ECHOING_WORKER, Project, flaky_model, lead_with};

fn two_tasks() -> Project {
    Project::new(&(lead_with(&["plain", r"odd\u001b[2J\u009b"]) + ECHOING_WORKER), "")
}

#[test]
fn a_pipe_gets_harmless_lines_and_stdout_gets_the_answer_as_it_is() {
    let ran = two_tasks().run(&["run", "Go"], "");
    assert_eq!(ran.out, "Lead: did plain\n\ndid odd\x1b[2J\u{9b}\n");
    assert!(ran.err.contains(": odd\u{fffd}[2J\u{fffd}\n"), "{}", ran.err);
    assert_eq!(ran.err.matches(" completed\n").count(), 2);
}

#[test]
fn with_events_stderr_is_json_lines_and_stdout_is_still_one_object() {
    let ran = two_tasks().run(&["run", "--events", "--json", "Go"], "");
    let result: Value = serde_json::from_str(&ran.out).unwrap();
    let events: Vec<Value> = ran.err.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let named = |name: &'static str| events.iter().filter(move |event| event["event"] == name);
    assert_eq!(named("started").map(|it| &it["task"]).collect::<Vec<_>>(), ["", "plain", "odd\x1b[2J\u{9b}"]);
    assert!(named("finished").count() == 3 && named("finished").all(|it| it["run"] == result["run"]));
    assert!(named("message").count() > 0 && !ran.err.contains('\u{9b}'));
}

#[test]
fn a_failed_attempt_is_reported() {
    let ran = Project::new(ECHOING_WORKER, &flaky_model()).run(&["run", "--model", "flaky/m", "Go"], "");
    assert_eq!(ran.out, "Whole\n");
    assert!(ran.err.contains("an attempt on flaky/m failed"), "{}", ran.err);
}

#[test]
fn a_warning_about_an_agent_is_given_once() {
    let project = two_tasks();
    let definition = "---\nname: worker\ndescription: Works.\nmodel: [absent/m, stub/worker]\n---\nWork.";
    std::fs::write(project.path(".depute/agents/worker.md"), definition).unwrap();
    assert_eq!(project.run(&["run", "Go"], "").err.matches("warning: agent `worker`").count(), 1);
}

#[test]
fn a_terminal_is_left_with_one_tree_that_counts_what_it_has_no_room_for() {
    let project = Project::new(&(lead_with(&["task"; 300]) + ECHOING_WORKER), "agents.max_spawns = 300");
    let terminal = project.terminal("depute run Go >/dev/null");
    let screen = terminal.sees("exit=0");
    assert_eq!(screen.matches("├ worker").count(), 21, "{screen}");
    assert!(screen.contains("… and 278 completed") && terminal.is_styled(), "{screen}");
}

#[test]
fn no_color_keeps_the_tree_and_a_dumb_terminal_gets_lines() {
    for (variable, has_tree) in [("NO_COLOR=1", true), ("TERM=dumb", false)] {
        let project = two_tasks();
        let terminal = project.terminal(&format!("export {variable}; depute run Go"));
        let screen = terminal.sees("exit=0");
        assert_eq!(screen.contains("└ worker"), has_tree, "{screen}");
        assert!(screen.starts_with("run ") && !terminal.is_styled(), "{screen}");
    }
}
