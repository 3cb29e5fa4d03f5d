//! The approver, on a real terminal.

use crate::desk::{Desk, WRITING_WORKER, eventually, lead_with, shell};

/// The end of the question about a file with this one line.
fn question(line: &str) -> String {
    format!("│ +{line}\n[y] once, [a] any write_file call by this agent for 10 minutes\n")
}

fn desk(tasks: &[&str]) -> Desk {
    Desk::new(&(lead_with(tasks) + WRITING_WORKER), "")
}

#[test]
fn yes_runs_one_call_and_no_stops_the_next() {
    let desk = desk(&["a"]);
    let terminal = desk.terminal("depute run Go");
    assert!(terminal.sees(&question("first")).contains("lead > worker "));
    terminal.press(&["y", "Enter"]);
    terminal.sees(&question("second"));
    terminal.press(&["n", "Enter"]);
    terminal.sees("exit=0");
    assert!(desk.path("a-1").exists() && !desk.path("a-2").exists());
}

#[test]
fn a_grant_covers_that_agent_and_not_its_sibling() {
    let desk = desk(&["a", "b"]);
    let terminal = desk.terminal("depute run Go");
    let (granted, sibling) = if terminal.sees("Allow?").contains("b/a-1") { ("a", "b") } else { ("b", "a") };
    terminal.press(&["a", "Enter"]);
    for (file, line) in [(1, "first"), (2, "second")] {
        terminal.sees(&format!("b/{sibling}-{file}\n│ @@ -0,0 +1 @@\n{}", question(line)));
        terminal.press(&["n", "Enter"]);
    }
    terminal.sees("exit=0");
    assert!(desk.path(&format!("{granted}-2")).exists() && !desk.path(&format!("{sibling}-1")).exists());
}

#[test]
fn keys_typed_early_answer_nothing_and_ctrl_c_interrupts_a_question() {
    let desk = desk(&["a"]);
    let terminal = desk.terminal("until [ -e typed ]; do sleep 0.02; done; depute run Go");
    terminal.press(&["yes", "Enter", "yes"]);
    terminal.sees("yes\nyes");
    std::fs::write(desk.path("typed"), "").unwrap();
    terminal.sees("Allow?");
    terminal.press(&["Enter"]);
    terminal.sees("Allow?\n[y]");
    terminal.press(&["C-c"]);
    assert!(terminal.sees("exit=130").contains("The question is withdrawn"));
    assert!(!desk.path("a-1").exists());
}

#[test]
fn agent_show_has_the_tools_that_need_asking_only_where_someone_can_answer() {
    let desk = desk(&["a"]);
    let tools = |shown: String| shown.lines().find(|line| line.starts_with("tools")).unwrap().to_owned();
    assert!(tools(desk.terminal("depute agent show worker").sees("exit=0")).contains("write_file"));
    assert!(!tools(desk.run(&["agent", "show", "worker"], "").out).contains("write_file"));
}

#[test]
fn a_no_can_say_why() {
    let desk = Desk::new(&format!("[[lead]]\ncalls = [{}]\n[[lead]]\ntext = '{{{{results}}}}'", shell("touch a")), "");
    let terminal = desk.terminal("depute run Go >answer");
    terminal.sees("Allow?");
    terminal.press(&["n Use The Other File", "Enter"]);
    terminal.sees("exit=0");
    assert!(std::fs::read_to_string(desk.path("answer")).unwrap().contains("Use The Other File"));
}

#[test]
fn one_of_several_open_questions_can_be_skipped_and_another_answered_first() {
    let desk = desk(&["a", "b"]);
    let terminal = desk.terminal("depute run Go");
    let (first, other) = if terminal.sees("Allow?").contains("b/a-1") { ("a", "b") } else { ("b", "a") };
    eventually("both questions", || desk.json(&["approvals"]).as_array().unwrap().len() >= 2);
    terminal.press(&["s", "Enter"]);
    terminal.sees(&format!("b/{other}-1\n│ @@ -0,0 +1 @@\n│ +first\n[y] once\n"));
    terminal.press(&["y", "Enter"]);
    eventually("the other agent's file", || desk.path(&format!("{other}-1")).exists());
    assert!(!desk.path(&format!("{first}-1")).exists());
}

#[test]
fn a_question_that_is_decided_elsewhere_leaves_the_screen() {
    let desk = desk(&["a"]);
    let terminal = desk.terminal("depute run Go");
    terminal.sees("Allow?");
    let questions = desk.json(&["approvals"]);
    assert_eq!(desk.run(&["approve", questions[0]["id"].as_str().unwrap()], "").code, Some(0));
    assert!(terminal.sees(&question("second")).contains("decided elsewhere"));
    assert!(desk.path("a-1").exists());
}

#[test]
fn a_yes_for_a_pattern_lasts_the_whole_conversation_and_covers_nothing_else() {
    let turn = |command| format!("[[lead]]\ncalls = [{}]\n[[lead]]\ntext = 'Done: {command}'\n", shell(command));
    let desk = Desk::new(&["git init one", "git init two", "touch three"].map(turn).concat(), "");
    let terminal = desk.terminal("echo one | depute chat --approvals park; depute resume; depute chat --continue");
    terminal.sees("[p] `git init *` by any agent, for this whole conversation\n");
    terminal.press(&["p", "Enter"]);
    terminal.sees("Ctrl-D leaves.\n>");
    terminal.press(&["two", "Enter"]);
    terminal.sees("Done: git init two\ncompleted");
    terminal.sees(")\n>");
    terminal.press(&["three", "Enter"]);
    terminal.sees("│ command: touch three");
    assert!(desk.path("two").exists() && !desk.path("three").exists());
}
