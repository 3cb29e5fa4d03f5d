//! A chat is one run: going back to it, its slash commands, and `runs` and `log` on it.

use crate::project::{ECHOING_WORKER, Project, WRITING_WORKER, lead_with};

/// Each reply says how many came before it in the history, and what the history began with.
const COUNTING: &str = "
[[lead]]
text = '1 {{task}}'
[[lead]]
text = '2 {{task}}'
[[lead]]
text = '3 {{task}}'
";

fn prompts_of_each_run(project: &Project) -> Vec<u64> {
    project.json(&["runs"]).as_array().unwrap().iter().map(|run| run["prompts"].as_u64().unwrap()).collect()
}

#[test]
fn a_chat_is_one_run_which_later_processes_go_on_with() {
    let project = Project::new(COUNTING, "");
    assert_eq!(project.run(&["chat"], "old\nmore\n").out, "1 old\n2 old\n");
    let old = project.json(&["runs"])[0]["run"].as_str().unwrap().to_owned();
    project.run(&["chat"], "new\n");
    assert_eq!(project.run(&["chat", "--continue"], "again\n").out, "2 new\n");
    assert_eq!(project.run(&["chat", "--resume", &old[..6]], "last\n").out, "3 old\n");
    assert_eq!(prompts_of_each_run(&project).iter().sum::<u64>(), 5);

    let log = project.run(&["log", &old], "").out;
    let said: Vec<_> = log.lines().filter_map(|line| line.strip_prefix("           ")).collect();
    assert_eq!(said, ["old", "1 old", "more", "2 old", "last", "3 old"], "{log}");
}

#[test]
fn going_on_with_what_is_no_conversation_is_bad_usage() {
    let project = Project::new(ECHOING_WORKER, "");
    assert_eq!(project.run(&["chat", "--continue"], "").code, Some(2));
    let spawn = project.json(&["agent", "spawn", "worker", "x"]);
    assert_eq!(project.run(&["chat", "--resume", spawn["run"].as_str().unwrap()], "").code, Some(2));
    assert_eq!(project.run(&["chat", "--continue", "--agent", "worker"], "").code, Some(2));
}

#[test]
fn clear_starts_another_conversation_and_an_unknown_command_is_no_prompt() {
    let project = Project::new(COUNTING, "");
    let ran = project.run(&["chat"], "one\n/frobnicate\n/clear\ntwo\n");
    assert!(ran.code == Some(2) && ran.out.starts_with("1 one\n") && ran.out.ends_with("1 two\n"), "{}", ran.out);
    assert_eq!(prompts_of_each_run(&project), [1, 1]);
}

#[test]
fn cost_is_that_of_the_whole_conversation() {
    let project = Project::new(COUNTING, "");
    project.run(&["chat"], "one\ntwo\n");
    let runs = project.run(&["runs"], "").out;
    let cost = runs.split_whitespace().find(|word| word.starts_with('$')).unwrap();
    let told = project.run(&["chat", "--continue"], "/cost\n").out;
    assert!(told.contains(cost), "{told}{runs}");
}

#[test]
fn model_shows_and_changes_who_answers_and_the_history_stays() {
    let project = Project::new(&format!("{COUNTING}[[worker]]\n[[worker]]\ntext = 'other: {{{{task}}}}'"), "");
    let ran = project.run(&["chat"], "/model\none\n/model stub/worker\ntwo\n/model nobody/m\n");
    assert!(ran.out.contains("stub/lead") && ran.out.ends_with("other: one\n"), "{}{}", ran.out, ran.err);
    assert_eq!(ran.code, Some(2));
}

#[test]
fn compact_replaces_the_history_with_a_summary() {
    let project = Project::new(COUNTING, "");
    let ran = project.run(&["chat"], "one\n/compact\ntwo\n");
    let after = ran.out.strip_prefix("1 one\n2 one\n").unwrap_or_else(|| panic!("{}{}", ran.out, ran.err));
    assert!(!after.starts_with('3') && after.contains("2 one"), "{after}");
}

#[test]
fn runs_lists_the_latest_first_with_titles_as_text() {
    let project = Project::new(COUNTING, "");
    assert_eq!(project.json(&["runs"]), serde_json::json!([]));
    for prompt in ["first", "second\x1b[2J\nline"] {
        project.run(&["run", prompt], "");
    }
    let ran = project.run(&["runs", "--limit", "1"], "");
    assert!(ran.out.lines().count() == 2 && ran.out.ends_with("  second\u{fffd}[2J line\n"), "{}", ran.out);
    assert!(ran.err.contains("earlier runs"));
}

#[test]
fn log_takes_an_agents_id_and_then_shows_that_agent_alone() {
    let project = Project::new(&(lead_with(&["a", "b"]) + ECHOING_WORKER), "");
    let run = project.json(&["run", "Go"]);
    let id = run["delegations"][0]["id"].as_str().unwrap();
    let log = project.run(&["log", &id[..8]], "").out;
    assert!(log.contains("did a") && !log.contains("did b"), "{log}");
    assert!(project.json(&["log", id]).as_array().unwrap().iter().all(|entry| entry["agent"] == id));
}

#[test]
fn log_follows_a_live_run_to_its_end_and_prints_each_part_once() {
    let project = Project::new(&(lead_with(&["a"]) + WRITING_WORKER), "");
    let running = project.terminal("depute run Go");
    running.sees("Allow?");
    let following = project.terminal("depute log --follow");
    following.sees("asks to call write_file");
    running.press(&["a", "Enter"]);
    let log = following.sees("exit=0");
    assert_eq!([log.matches("calls __delegate_to").count(), log.matches("Lead: wrote a").count()], [1, 1], "{log}");
    let lines = project.run(&["log", "--follow", "--json"], "").out.lines().count();
    assert_eq!(lines, project.json(&["log"]).as_array().unwrap().len());
}

#[test]
fn the_tree_of_a_turn_leaves_out_the_workers_of_earlier_turns() {
    let project = Project::new(&(lead_with(&["early"]) + &lead_with(&["late"]) + ECHOING_WORKER), "");
    project.run(&["chat"], "one\n");
    let screen = project.terminal("echo two | depute chat --continue").sees("exit=0");
    assert!(screen.contains("└ worker") && !screen.contains("├ worker"), "{screen}");
    assert!(screen.contains(" 2 steps "), "{screen}");
}
