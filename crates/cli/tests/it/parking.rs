//! Questions that wait in the journal, and the commands that list and decide them.

use serde_json::{Value, json};

use crate::{
    project::{Project, WRITING_WORKER, eventually, exit_code, lead_with, shell},
    rpc::{delegate_over_mcp, response},
};

const ONE_WRITE: &str = "[[worker]]
calls = [{ tool = 'write_file', arguments = { path = '{{task}}', content = \"\\u001b[2J<script>\" } }]
[[worker]]
text = '{{results}}'
";

fn parked(tasks: &[&str]) -> Project {
    let project = Project::new(&(lead_with(tasks) + ONE_WRITE), "");
    let ran = project.run(&["run", "--approvals", "park", "Go"], "");
    assert_eq!(ran.code, Some(4), "{}", ran.err);
    assert!(ran.err.contains("depute approve ID") && ran.err.contains("continue with `depute resume "), "{}", ran.err);
    project
}

fn question_about(project: &Project, path: &str) -> String {
    let questions = project.json(&["approvals"]);
    let question = questions.as_array().unwrap().iter().find(|it| it["arguments"]["path"] == path);
    question.unwrap()["id"].as_str().unwrap().to_owned()
}

#[test]
fn a_parked_run_goes_on_with_a_yes_and_a_reasoned_no() {
    let project = parked(&["a", "b"]);
    let approved = project.run(&["approve", &question_about(&project, "a")], "");
    assert!(approved.err.starts_with("the run has 1 open question left; continue with"), "{}", approved.err);
    assert_eq!(project.json(&["resume"])["status"], "awaiting_approval");
    assert!(project.path("a").exists());

    assert_eq!(project.run(&["deny", &question_about(&project, "b"), "not", "that", "one"], "").code, Some(0));
    let resumed = project.run(&["resume"], "");
    assert!(resumed.code == Some(0) && resumed.out.contains("not that one"), "{}{}", resumed.out, resumed.err);
    assert!(!project.path("b").exists());
    assert_eq!(project.json(&["approvals"]), json!([]));
    let log = project.run(&["log"], "").out;
    assert!(
        ["asks to call write_file", "approved", "denied\n           not that one"].iter().all(|it| log.contains(it)),
        "{log}"
    );
}

#[test]
fn a_question_is_decided_once_and_an_unknown_one_is_bad_usage() {
    let project = parked(&["a"]);
    let id = question_about(&project, "a");
    assert_eq!(project.run(&["deny", &id], "").code, Some(0));
    for id in [id.as_str(), "nonsense", ""] {
        assert_eq!(project.run(&["approve", id], "").code, Some(2), "{id}");
    }
    project.run(&["resume"], "");
    assert!(!project.path("a").exists());
}

#[test]
fn every_view_shows_an_open_question_and_its_text_stays_text() {
    let project = parked(&["a"]);
    let id = question_about(&project, "a");
    let listed = project.run(&["approvals"], "").out;
    assert!(listed.starts_with(&id) && listed.contains("│ +\\u{1b}[2J<script>"), "{listed}");
    let runs = project.run(&["runs"], "").out;
    assert!(runs.contains("awaiting_approval") && runs.contains("Go (1 open question)"), "{runs}");
    let log = project.run(&["log"], "").out;
    assert!(log.contains(&format!("open question {id:.8}")) && !log.contains('\x1b'), "{log}");

    project.run(&["report", "--output", "page.html"], "");
    let page = std::fs::read_to_string(project.path("page.html")).unwrap();
    assert!(page.contains(&id) && !page.contains("<script>") && !page.contains("not completed"));
}

#[test]
fn a_plain_resume_keeps_the_flags_of_the_run() {
    let script =
        format!("[[other]]\ncalls = [{}]\n", shell("sleep 0")) + &lead_with(&["a"]).replace("[[lead]]", "[[other]]");
    let project = Project::new(&(script + WRITING_WORKER), "");
    let flags = ["--approvals", "park", "--allow", "write(a-*)", "--model", "stub/other"];
    assert_eq!(project.run(&[&["run", "Go"][..], &flags].concat(), "").code, Some(4));
    project.run(&["approve", project.json(&["approvals"])[0]["id"].as_str().unwrap()], "");
    assert_eq!(project.json(&["resume"])["output"], Value::from("Lead: wrote a"));
    assert!(project.path("a-2").exists());
}

#[test]
fn a_plain_resume_is_strict_if_its_run_was() {
    let project = Project::new(&(lead_with(&["a"]) + ONE_WRITE), "");
    assert_eq!(project.run(&["run", "--approvals", "park", "--strict", "Go"], "").code, Some(4));
    let resumed = project.run(&["resume", "--delegation-mode", "disabled", "--json"], "");
    let report: Value = serde_json::from_str(&resumed.out).unwrap();
    assert_eq!((&report["status"], resumed.code), (&Value::from("completed"), Some(1)));
}

#[test]
fn a_plain_resume_takes_the_settings_file_of_the_run_unless_that_has_changed() {
    let project = Project::new(&(lead_with(&["a"]).replace("[[lead]]", "[[other]]") + ONE_WRITE), "");
    let write_settings = |text| std::fs::write(project.path("../more.toml"), text).unwrap();
    write_settings("model = 'stub/other'");
    assert_eq!(project.run(&["run", "--approvals", "park", "--config", "../more.toml", "Go"], "").code, Some(4));
    project.run(&["approve", &question_about(&project, "a")], "");

    write_settings("model = 'stub/worker'");
    let refused = project.run(&["resume"], "");
    assert!(refused.code == Some(2) && refused.err.contains("more.toml`, which has changed"), "{}", refused.err);
    write_settings("model = 'stub/other'");
    assert_eq!(project.run(&["resume"], "").code, Some(0));
}

#[test]
fn a_scripted_chat_stops_at_a_prompt_that_parks() {
    let project = Project::new(&(lead_with(&["a"]) + ONE_WRITE), "");
    assert_eq!(project.run(&["chat", "--approvals", "park"], "one\ntwo\n").code, Some(4));
    assert_eq!(project.json(&["approvals"]).as_array().unwrap().len(), 1);
    assert!(project.run(&["chat", "--continue"], "").err.contains("its last prompt is awaiting_approval"));
}

#[test]
fn questions_and_decisions_are_events() {
    let project = Project::new(&(lead_with(&["a"]) + WRITING_WORKER), "");
    let terminal = project.terminal("depute run --events Go");
    terminal.sees("Allow?");
    terminal.press(&["a", "Enter"]);
    let screen = terminal.sees("exit=0").replace('\n', "");
    assert!(screen.contains(r#""event":"asked""#) && screen.contains(r#""is_granted":true"#), "{screen}");
}

#[test]
fn under_mcp_a_question_waits_and_the_client_gets_the_result_once_it_is_approved() {
    let project = Project::new(ONE_WRITE, "");
    let mut server = project.start(&["mcp", "--approvals", "park"]);
    delegate_over_mcp(&mut server, "a");
    eventually("the question", || project.json(&["approvals"]) != json!([]));
    project.run(&["approve", &question_about(&project, "a")], "");
    assert!(response(&mut server).to_string().contains("completed") && project.path("a").exists());
    drop(server.stdin.take());
    assert_eq!(exit_code(&mut server), Some(0));
}
