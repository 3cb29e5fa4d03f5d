//! The first SIGTERM lets what is under way finish, and leaves the rest to resume.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::Child,
};

use rustix::process::Signal;
use serde_json::json;

use crate::{
    project::{Project, eventually, exit_code, shell, signal},
    rpc::{delegate_over_mcp, request, response, send},
};

/// The lead and the worker both run a command that waits for the file `go`, and then another.
fn project() -> Project {
    let waiting = shell("touch begun; until [ -e go ]; do sleep 0.02; done; echo once >>first");
    let steps = |model| {
        format!(
            "[[{model}]]\ncalls = [{waiting}]\n[[{model}]]\ncalls = [{}]\n[[{model}]]\ntext = 'Done'\n",
            shell("touch second")
        )
    };
    let project = Project::new(&["lead", "worker"].map(steps).concat(), "permissions.allow = ['read', 'shell']");
    project.give_worker_a_shell();
    project
}

/// Sends SIGTERM during the first command, and returns once the drain has begun.
fn begin_drain(project: &Project, child: &mut Child) {
    eventually("the first command", || project.path("begun").exists());
    signal(child, Signal::TERM);
    let mut messages = BufReader::new(child.stderr.as_mut().unwrap()).lines();
    assert!(messages.any(|line| line.unwrap().starts_with("draining")));
}

#[track_caller]
fn check_drains_and_resumes(project: &Project, mut child: Child) {
    begin_drain(project, &mut child);
    fs::write(project.path("go"), "").unwrap();
    assert_eq!(exit_code(&mut child), Some(130));
    assert!(project.path("first").exists() && !project.path("second").exists());

    let resumed = project.run(&["resume"], "");
    assert!(project.path("second").exists(), "{}", resumed.err);
    assert_eq!(fs::read_to_string(project.path("first")).unwrap(), "once\n");
}

#[test]
fn a_run_drains() {
    let project = project();
    check_drains_and_resumes(&project, project.start(&["run", "Go"]));
}

#[test]
fn a_chat_drains_its_turn_and_its_background_agents() {
    for line in ["Go", "/agent spawn worker Go"] {
        let project = project();
        let mut child = project.start(&["chat"]);
        send(&mut child, line);
        check_drains_and_resumes(&project, child);
    }
}

#[test]
fn a_schedule_drains() {
    let project = project();
    fs::write(project.path("jobs.toml"), "[[job]]\nid = 'j'\ncron = '0 9 * * *'\nagent = 'worker'\ntask = 'Go'")
        .unwrap();
    check_drains_and_resumes(&project, project.start(&["schedule", "run", "--once", "jobs.toml"]));
}

#[test]
fn the_mcp_server_drains() {
    let project = project();
    let mut child = project.start(&["mcp"]);
    delegate_over_mcp(&mut child, "Go");
    check_drains_and_resumes(&project, child);
}

#[test]
fn the_acp_agent_drains() {
    let project = project();
    let mut child = project.start(&["acp"]);
    request(&mut child, 1, "initialize", json!({"protocolVersion": 1}));
    response(&mut child);
    request(&mut child, 2, "session/new", json!({"cwd": project.path(""), "mcpServers": []}));
    let session = response(&mut child)["result"]["sessionId"].take();
    request(&mut child, 3, "session/prompt", json!({"sessionId": session, "prompt": [{"type": "text", "text": "Go"}]}));
    check_drains_and_resumes(&project, child);
}

#[test]
fn the_end_of_the_grace_period_or_a_second_signal_stops_the_command() {
    for (grace, signals_again) in [("10ms", false), ("1h", true)] {
        let project = project();
        let mut child = project.start(&["run", "--grace", grace, "Go"]);
        begin_drain(&project, &mut child);
        if signals_again {
            signal(&child, Signal::TERM);
        }
        assert_eq!(exit_code(&mut child), Some(130));
        assert_eq!(project.json(&["runs"])[0]["status"], "interrupted");
    }
}
