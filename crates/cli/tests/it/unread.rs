//! Readers of stdout and stderr who stop, leave or fail.

use std::io::{BufRead, BufReader, Write};

use rustix::process::Signal;

use crate::project::{ECHOING_WORKER, Project, eventually, exit_code, lead_with, signal};

/// A run whose events are several times what a pipe holds.
fn talkative_desk() -> Project {
    let task = "word ".repeat(200);
    Project::new(&(lead_with(&[task.as_str(); 60]) + ECHOING_WORKER), "")
}

#[test]
fn the_result_arrives_while_nobody_reads_the_events_and_a_signal_ends_the_wait() {
    let project = talkative_desk();
    let mut child = project.start(&["run", "--events", "--json", "Go"]);
    let mut result = String::new();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut result).unwrap();
    assert!(result.contains(r#""status":"completed""#), "{result:.200}");
    signal(&child, Signal::TERM);
    assert!(matches!(exit_code(&mut child), Some(0 | 130)));
}

#[test]
fn a_reader_who_comes_late_gets_every_event() {
    let project = talkative_desk();
    let child = project.start(&["run", "--events", "Go"]);
    eventually("the run's end", || project.run(&["log"], "").out.contains("UTC, completed"));
    let events = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
    assert_eq!(events.matches(r#""event":"finished""#).count(), 61);
}

#[test]
fn events_beyond_the_backlog_are_dropped_and_counted() {
    let worker = format!("[[worker]]\ntext = '{}'\n", "word ".repeat(3000));
    let project = Project::new(&(lead_with(&["a"; 100]).repeat(7) + &worker), "agents.max_spawns = 100");
    let mut child = project.start(&["chat", "--events", "--json"]);
    child.stdin.take().unwrap().write_all("Go\n".repeat(7).as_bytes()).unwrap();
    assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().take(7).count(), 7);
    let events = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
    assert!(events.contains(r#""event":"lagged""#), "{} bytes", events.len());
    assert!((8 << 20..9 << 20).contains(&events.len()), "{} bytes", events.len());
}

#[test]
fn a_chat_goes_on_while_nobody_reads_its_answers_and_still_heeds_a_signal() {
    let project =
        Project::new(&format!("[[lead]]\ntext = '{}'\n[[lead]]\ntext = 'THE-END'\n", "word ".repeat(20_000)), "");
    let mut child = project.start(&["chat"]);
    child.stdin.as_mut().unwrap().write_all(b"one\ntwo\n").unwrap();
    eventually("the second answer", || project.run(&["log"], "").out.contains("THE-END"));
    signal(&child, Signal::TERM);
    assert_eq!(exit_code(&mut child), Some(130));
}

#[test]
#[cfg(target_os = "linux")]
fn a_result_that_cannot_be_written_is_an_error_and_a_reader_who_left_is_none() {
    let project = Project::new("[[lead]]\ntext = 'Done'\n", "");
    assert!(project.terminal("depute run Go >/dev/full").sees("exit=1").contains("error: standard output: "));
    let mut child = project.start(&["run", "Go"]);
    drop(child.stdout.take());
    assert_eq!(exit_code(&mut child), Some(0));
}
