//! Leases, and requests to their holders.

use std::{
    env,
    io::{self, BufRead, BufReader},
    process::{Command, Stdio},
    time::Duration,
};

use depute_config::{JournalSettings, Paths};
use depute_journal::SqliteJournal;
use depute_subagent::{AgentId, JournalError, Owners, RunId};
use tokio::time::timeout;

use crate::Home;

const RUN: &str = "00000000000000aa";

#[tokio::test]
async fn a_run_has_one_owner_until_its_lease_is_dropped() {
    let (home, run) = (Home::new(), RunId::random());
    let (first, second) = (home.journal(), home.journal());
    let lease = first.claim(run).await.unwrap();
    for journal in [&first, &second] {
        assert_eq!(journal.claim(run).await.err(), Some(JournalError::Owned(run)));
        assert_eq!(journal.is_owned(run).await, Ok(true));
    }
    second.request_cancel(run, run.root()).await.unwrap();
    drop(lease);
    assert_eq!(second.is_owned(run).await, Ok(false));
    assert_eq!(home.files_in("owners"), [""; 0]);
    assert!(second.claim(run).await.is_ok());
}

#[tokio::test]
async fn looking_at_a_run_never_makes_a_claim_fail() {
    let (home, run) = (Home::new(), RunId::random());
    let (owner, onlooker) = (home.journal(), home.journal());
    drop(owner.claim(run).await.unwrap());
    for _ in 0..300 {
        // The file of an owner that died is what a look locks.
        std::fs::write(home.path().join(format!("owners/{run}.lock")), "").unwrap();
        let (look, lease) = tokio::join!(onlooker.is_owned(run), owner.claim(run));
        assert!(look.is_ok() && lease.is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn each_request_reaches_the_present_owner_once_and_no_later_one() {
    let (home, run, agents) = (Home::new(), RunId::random(), [AgentId::random(), AgentId::random()]);
    let (owner, other) = (home.journal(), home.journal());
    let mut lease = owner.claim(run).await.unwrap();
    for agent in agents {
        let (asked, sent) = tokio::join!(lease.cancel_request(), other.request_cancel(run, agent));
        assert_eq!((asked, sent), (agent, Ok(())));
    }
    drop(lease);
    other.request_cancel(run, agents[0]).await.unwrap();
    let mut later = owner.claim(run).await.unwrap();
    assert!(timeout(Duration::from_secs(1), later.cancel_request()).await.is_err());
}

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn a_lease_dies_with_its_process_although_a_child_of_that_lives_on() {
    let (home, run) = (Home::new(), RUN.parse().unwrap());
    let mut owner = Command::new(env::current_exe().unwrap())
        .args(["--exact", "owners::own_a_run_until_killed", "--ignored", "--nocapture"])
        .env("OWNER_HOME", home.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (_keeps_the_child_alive, output) = (owner.stdin.take(), BufReader::new(owner.stdout.take().unwrap()));
    assert!(output.lines().any(|line| line.unwrap().ends_with("claimed")));
    let journal = home.journal();
    assert_eq!(journal.is_owned(run).await, Ok(true));
    journal.request_cancel(run, run.root()).await.unwrap();

    owner.kill().unwrap();
    owner.wait().unwrap();
    assert_eq!(journal.is_owned(run).await, Ok(false));
    let mut lease = journal.claim(run).await.unwrap();
    assert!(timeout(Duration::from_secs(1), lease.cancel_request()).await.is_err(), "that was for the dead owner");
    assert_eq!(home.files_in("owners"), [format!("{run}.lock")], "the dead owner's other lock file is swept");
}

#[tokio::test]
#[ignore = "the other process of the test above"]
async fn own_a_run_until_killed() -> io::Result<()> {
    let Some(home) = env::var_os("OWNER_HOME") else { return Ok(()) };
    let paths = Paths { workspace: "/w".into(), home: home.into(), user_home: None };
    let journal = SqliteJournal::new(&paths, &JournalSettings::default());
    let _leases = [journal.claim(RUN.parse().unwrap()).await.unwrap(), journal.claim(RunId::random()).await.unwrap()];
    let mut child = Command::new("sh").args(["-c", "echo claimed; exec cat"]).spawn()?;
    child.wait().map(drop)
}
