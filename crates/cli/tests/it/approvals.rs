//! The approver, on a real terminal.

use crate::project::{Project, WRITING_WORKER, eventually, lead_with, shell};

/// The end of the question about a file with this one line.
fn question(line: &str) -> String {
    format!("│ +{line}\n[y] once, [a] any write_file call by this agent for 10 minutes\n")
}

fn project(tasks: &[&str]) -> Project {
    Project::new(&(lead_with(tasks) + WRITING_WORKER), "")
}

#[test]
fn yes_runs_one_call_and_no_stops_the_next() {
    let project = project(&["a"]);
    let terminal = project.terminal("depute run Go");
    assert!(terminal.sees(&question("first")).contains("lead > worker "));
    terminal.press(&["y", "Enter"]);
    terminal.sees(&question("second"));
    terminal.press(&["n", "Enter"]);
    terminal.sees("exit=0");
    assert!(project.path("a-1").exists() && !project.path("a-2").exists());
}

#[test]
fn a_grant_covers_that_agent_and_not_its_sibling() {
    let project = project(&["a", "b"]);
    let terminal = project.terminal("depute run Go");
    let (granted, sibling) = if terminal.sees("Allow?").contains("b/a-1") { ("a", "b") } else { ("b", "a") };
    terminal.press(&["a", "Enter"]);
    for (file, line) in [(1, "first"), (2, "second")] {
        terminal.sees(&format!("b/{sibling}-{file}\n│ @@ -0,0 +1 @@\n{}", question(line)));
        terminal.press(&["n", "Enter"]);
    }
    terminal.sees("exit=0");
    assert!(project.path(&format!("{granted}-2")).exists() && !project.path(&format!("{sibling}-1")).exists());
}

#[test]
fn keys_typed_early_answer_nothing_and_ctrl_c_interrupts_a_question() {
    let project = project(&["a"]);
    let terminal = project.terminal("until [ -e typed ]; do sleep 0.02; done; depute run Go");
    terminal.press(&["yes", "Enter", "yes"]);
    terminal.sees("yes\nyes");
    std::fs::write(project.path("typed"), "").unwrap();
    terminal.sees("Allow?");
    terminal.press(&["Enter"]);
    terminal.sees("Allow?\n[y]");
    terminal.press(&["C-c"]);
    assert!(terminal.sees("exit=130").contains("The question is withdrawn"));
    assert!(!project.path("a-1").exists());
}

#[test]
fn agent_show_has_the_tools_that_need_asking_only_where_someone_can_answer() {
    let project = project(&["a"]);
    let tools = |shown: String| shown.lines().find(|line| line.starts_with("tools")).unwrap().to_owned();
    assert!(tools(project.terminal("depute agent show worker").sees("exit=0")).contains("write_file"));
    assert!(!tools(project.run(&["agent", "show", "worker"], "").out).contains("write_file"));
}

#[test]
fn a_no_can_say_why() {
    let project =
        Project::new(&format!("[[lead]]\ncalls = [{}]\n[[lead]]\ntext = '{{{{results}}}}'", shell("touch a")), "");
    let terminal = project.terminal("depute run Go >answer");
    terminal.sees("Allow?");
    terminal.press(&["n Use The Other File", "Enter"]);
    terminal.sees("exit=0");
    assert!(std::fs::read_to_string(project.path("answer")).unwrap().contains("Use The Other File"));
}

#[test]
fn one_of_several_open_questions_can_be_skipped_and_another_answered_first() {
    let project = project(&["a", "b"]);
    let terminal = project.terminal("depute run Go");
    let (first, other) = if terminal.sees("Allow?").contains("b/a-1") { ("a", "b") } else { ("b", "a") };
    eventually("both questions", || project.json(&["approvals"]).as_array().unwrap().len() >= 2);
    terminal.press(&["s", "Enter"]);
    terminal.sees(&format!("b/{other}-1\n│ @@ -0,0 +1 @@\n│ +first\n[y] once\n"));
    terminal.press(&["y", "Enter"]);
    eventually("the other agent's file", || project.path(&format!("{other}-1")).exists());
    assert!(!project.path(&format!("{first}-1")).exists());
}

#[test]
fn a_question_that_is_decided_elsewhere_leaves_the_screen() {
    let project = project(&["a"]);
    let terminal = project.terminal("depute run Go");
    terminal.sees("Allow?");
    let questions = project.json(&["approvals"]);
    assert_eq!(project.run(&["approve", questions[0]["id"].as_str().unwrap()], "").code, Some(0));
    assert!(terminal.sees(&question("second")).contains("decided elsewhere"));
    assert!(project.path("a-1").exists());
}

#[test]
fn a_yes_for_a_pattern_lasts_the_whole_conversation_and_covers_nothing_else() {
    let turn = |command| format!("[[lead]]\ncalls = [{}]\n[[lead]]\ntext = 'Done: {command}'\n", shell(command));
    let project = Project::new(&["git init one", "git init two", "touch three"].map(turn).concat(), "");
    let terminal = project.terminal("echo one | depute chat --approvals park; depute resume; depute chat --continue");
    terminal.sees("[p] `git init *` by any agent, for this whole conversation\n");
    terminal.press(&["p", "Enter"]);
    terminal.sees("Ctrl-D leaves.\n>");
    terminal.press(&["two", "Enter"]);
    terminal.sees("Done: git init two\ncompleted");
    terminal.sees(")\n>");
    terminal.press(&["three", "Enter"]);
    terminal.sees("│ command: touch three");
    assert!(project.path("two").exists() && !project.path("three").exists());
}
