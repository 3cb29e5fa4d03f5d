//! The approver, on a real terminal.

use crate::desk::{Desk, WRITING_WORKER, lead_with};

/// The end of the question about a file with this one line.
fn question(line: &str) -> String {
    format!(
        "│ +{line}\n[y] once, [a] any write_file call by this agent for 10 minutes, [n] no, [v] view the arguments\nAllow?"
    )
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
