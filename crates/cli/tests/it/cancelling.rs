//! `agent cancel`, when the process that runs the agent is suspended.

use rustix::process::Signal;

use crate::desk::{Desk, eventually, exit_code, shell, signal};

#[test]
fn cancel_gives_up_on_a_suspended_owner_and_the_request_stands() {
    let script = format!("[[worker]]\ncalls = [{}]", shell("touch begun; until [ -e never ]; do sleep 1; done"));
    let desk = Desk::new(&script, "");
    desk.give_worker_a_shell();
    let mut owner = desk.start(&["agent", "spawn", "worker", "--allow", "shell", "Go"]);
    eventually("the command", || desk.path("begun").exists());
    let agents = desk.json(&["agent", "status"]);

    signal(&owner, Signal::STOP);
    let ran = desk.run(&["agent", "cancel", agents[0]["id"].as_str().unwrap()], "");
    signal(&owner, Signal::CONT);
    assert!(ran.code == Some(1) && ran.err.contains("may be suspended"), "{}", ran.err);
    assert_eq!(exit_code(&mut owner), Some(1));
    assert_eq!(desk.json(&["agent", "status"])[0]["status"], "cancelled");
}
