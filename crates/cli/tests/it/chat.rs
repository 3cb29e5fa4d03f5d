//! `depute chat`, from a script and from a terminal.

use crate::project::{ECHOING_WORKER, Project, WRITING_WORKER, eventually, flaky_model, lead_with, shell};

const TWO_TURNS: &str = "[[lead]]\ntext = 'First: {{task}}'\n[[lead]]\ntext = 'Still: {{task}}'\n";

#[test]
fn a_script_has_one_conversation_and_gets_its_background_results() {
    let project = Project::new(&format!("{TWO_TURNS}{ECHOING_WORKER}"), "");
    let ran = project.run(&["chat"], "\u{feff}one\r\n\r\ntwo\r\n/agent spawn worker chores\n/quit\nnever read");
    assert_eq!((ran.code, ran.out.as_str()), (Some(0), "First: one\nStill: one\ndid chores\n"), "{}", ran.err);
}

#[test]
fn a_prompt_is_answered_while_the_leads_background_agent_works_and_its_result_follows() {
    let start = "{ tool = '__delegate_to', arguments = { target_agent_id = 'worker', task = 'a', background = true } }";
    let lead = format!(
        "lead = [{{ calls = [{start}] }}, {{ text = 'Started' }}, {{ text = 'Meanwhile' }}, {{ text = 'Heard' }}]"
    );
    let wait = shell("until test -e go; do sleep 0.1; done");
    let project = Project::new(&format!("{lead}\nworker = [{{ calls = [{wait}] }}, {{ text = 'Found it' }}]"), "");
    project.give_worker_a_shell();
    let terminal = project.terminal("depute chat --allow shell");
    terminal.sees("\n>");
    terminal.press(&["start", "Enter"]);
    terminal.sees("working in the background: 1 agent");
    terminal.press(&["more", "Enter"]);
    terminal.sees("Meanwhile\n");
    eventually("the worker's command", || project.run(&["agent", "status"], "").out.contains("[shell] a"));
    std::fs::write(project.path("go"), "").unwrap();
    terminal.sees("Heard\n");
    eventually("the end of the run", || project.json(&["runs"])[0]["status"] == "completed");
    assert!(project.run(&["log"], "").out.contains(r#""result":"Found it""#));
}

#[test]
fn a_script_goes_on_after_a_bad_line_and_exits_with_its_status() {
    let project = Project::new(&format!("{TWO_TURNS}{ECHOING_WORKER}"), "");
    let ran = project.run(&["chat"], "/agent spwan worker x\none\n");
    assert_eq!((ran.code, ran.out.as_str()), (Some(2), "First: one\n"));
    assert_eq!(project.run(&["chat", "--delegation-mode", "disabled"], "/agent spawn worker x\n").code, Some(3));
}

#[test]
fn the_text_of_a_failed_attempt_is_marked_on_a_terminal_and_kept_from_a_pipe() {
    let project = Project::new(ECHOING_WORKER, &flaky_model());
    assert_eq!(project.run(&["chat", "--model", "flaky/m"], "hi\n").out, "Whole\n");

    let project = Project::new(ECHOING_WORKER, &flaky_model());
    let screen = project.terminal("echo hi | depute chat --model flaky/m").sees("exit=0");
    assert!(screen.contains("\nVoid\nthat reply broke off, and does not count\nWhole\ncompleted"), "{screen}");
}

#[test]
fn ctrl_c_cancels_the_turn_and_the_next_line_reaches_the_lead() {
    let project = Project::new(&(lead_with(&["a"]) + WRITING_WORKER), "");
    let terminal = project.terminal("depute chat");
    terminal.sees("\n>");
    terminal.press(&["write it", "Enter"]);
    terminal.sees("Allow?");
    terminal.press(&["C-c"]);
    terminal.sees(")\n>");
    terminal.press(&["again", "Enter"]);
    // Ctrl-D means the end only to the line editor, so the prompt must be back.
    eventually("the next prompt", || terminal.sees("Lead: ").split_once("Lead: ").unwrap().1.contains(")\n>"));
    terminal.press(&["C-d"]);
    terminal.sees("exit=0");
    assert!(!project.path("a-1").exists());
}

#[test]
fn a_background_agent_asks_and_reports_at_the_prompt_and_a_half_typed_line_survives() {
    let project = Project::new(&format!("{TWO_TURNS}{WRITING_WORKER}"), "");
    let terminal = project.terminal("depute chat");
    terminal.sees("\n>");
    terminal.press(&["/agent spawn worker a", "Enter", "half"]);
    terminal.sees("Allow?");
    terminal.press(&["a", "Enter"]);
    terminal.sees("wrote a\n");
    terminal.sees(")\n> half");
    terminal.press(&[" and half", "Enter"]);
    terminal.sees("<result>\nwrote a\n</result>");
    assert_eq!(project.json(&["runs"])[0]["title"], "half and half");
    assert!(project.path("a-2").exists());
}

#[test]
fn a_question_that_is_withdrawn_takes_no_later_input() {
    let project = Project::new(&format!("{TWO_TURNS}{WRITING_WORKER}"), "");
    let terminal = project.terminal("export TERM=dumb; depute chat");
    terminal.sees("\n>");
    terminal.press(&["/agent spawn worker a", "Enter"]);
    let screen = terminal.sees("Allow?");
    terminal.press(&["ye"]);
    terminal.sees("Allow? ye");
    let id = &screen.split_once("> worker ").unwrap().1[..8];
    assert_eq!(project.run(&["agent", "cancel", id], "").code, Some(0));
    terminal.sees(")\n>");
    terminal.press(&["s", "Enter"]);
    terminal.sees("First: ");
    assert_eq!(project.json(&["runs"])[0]["title"], "s");
}

#[test]
fn the_up_key_brings_back_a_line_from_an_earlier_chat() {
    let project = Project::new(TWO_TURNS, "");
    let terminal = project.terminal("depute chat; echo later; depute chat");
    terminal.sees("\n>");
    terminal.press(&["remember me", "Enter"]);
    terminal.sees(")\n>");
    terminal.press(&["C-d"]);
    terminal.sees("later\n/help lists the commands. Ctrl-C cancels a turn, and Ctrl-D leaves.\n>");
    terminal.press(&["Up", " too", "Enter"]);
    terminal.sees("First: remember me too");
}
