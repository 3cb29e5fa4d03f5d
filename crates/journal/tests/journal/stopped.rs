//! A process that is stopped while it holds the journal's locks.
#![cfg(unix)]

use std::{
    env,
    fs::File,
    io::{self, BufRead, BufReader},
    path::PathBuf,
    process::{Command, Stdio},
};

use depute_subagent::{Journal, Owners, RunId};
use rusqlite::Connection;

use crate::{Home, begin, said};

#[tokio::test]
async fn every_wait_for_a_stopped_process_ends_and_names_the_file_and_reading_goes_on() {
    let home = Home::new();
    let journal = home.journal();
    let run = begin(&journal).await;
    let lease = journal.claim(run).await.unwrap();
    let mut holder = Command::new(env::current_exe().unwrap())
        .args(["--exact", "stopped::hold_the_locks_until_killed", "--ignored", "--nocapture"])
        .env("HOLDER_HOME", home.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    assert!(BufReader::new(holder.stdout.take().unwrap()).lines().any(|line| line.unwrap().ends_with("locked")));
    assert!(Command::new("sh").arg("-c").arg(format!("kill -STOP {}", holder.id())).status().unwrap().success());

    let other = home.journal();
    let (appended, claimed, looked, asked, loaded) = tokio::join!(
        other.append(run, 1, vec![said(run, "x")]),
        other.claim(RunId::random()),
        other.is_owned(run),
        other.request_cancel(run, run.root()),
        other.load(run),
    );
    drop(lease);
    holder.kill().unwrap();
    holder.wait().unwrap();

    let errors = [appended.err(), claimed.err(), looked.err(), asked.err()];
    for (error, file) in errors.into_iter().zip(["journal.db", "journal.lock", "journal.lock", "journal.lock"]) {
        let text = error.unwrap().to_string();
        assert!(text.contains(&format!("{file} locked for 5s; it may be suspended")), "{text}");
    }
    assert_eq!(loaded.unwrap().len(), 1);
    assert!(other.claim(run).await.is_ok() && other.append(run, 1, vec![said(run, "x")]).await.is_ok());
}

#[test]
#[ignore = "the other process of the test above"]
fn hold_the_locks_until_killed() {
    let Some(home) = env::var_os("HOLDER_HOME").map(PathBuf::from) else { return };
    let guard = File::open(home.join("journal.lock")).unwrap();
    guard.lock().unwrap();
    let db = Connection::open(home.join("journal.db")).unwrap();
    db.execute_batch("BEGIN IMMEDIATE").unwrap();
    println!("locked");
    io::stdin().read_line(&mut String::new()).unwrap();
}
