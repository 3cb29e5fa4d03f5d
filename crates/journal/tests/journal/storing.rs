//! Appending and reading, alone and beside others.

use std::{fs, sync::Barrier, thread};

use depute_subagent::{Entry, Journal, JournalError, Owners, Record, RunId, RunQuery, conformance};
use futures_util::future::join_all;

use crate::{Home, begin, opened, said};

#[tokio::test]
async fn it_conforms() {
    let home = Home::new();
    conformance::check(&home.journal()).await.unwrap();
    conformance::check_owners(&home.journal(), &home.journal()).await.unwrap();
}

#[tokio::test]
async fn reading_a_journal_that_does_not_exist_makes_nothing() {
    let (home, run) = (Home::new(), RunId::random());
    let journal = home.journal();
    assert!(journal.load(run).await.unwrap().is_empty());
    assert_eq!(journal.find(RunQuery::Workspace("/w".as_ref()), 9).await, Ok(vec![]));
    assert_eq!(journal.is_owned(run).await, Ok(false));
    assert_eq!(journal.request_cancel(run, run.root()).await, Ok(()));
    assert!(!home.path().exists());

    let run = begin(&home.journal()).await;
    assert_eq!(journal.load(run).await.unwrap().len(), 1, "it sees a journal that is made later");
}

#[tokio::test]
async fn a_large_append_is_split_into_rows_and_comes_back_whole() {
    let (home, run) = (Home::new(), RunId::random());
    let mut entries = vec![opened(run, "/w"), Entry::now(run.root(), Record::Acting(None))];
    entries.extend((0..1000).map(|n| said(run, &n.to_string().repeat(100))));
    home.journal().append(run, 0, entries.clone()).await.unwrap();
    assert!((2..10).contains(&home.count("chunks")));
    assert!(format!("{:?}", home.journal().load(run).await.unwrap()) == format!("{entries:?}"));
}

#[tokio::test]
async fn a_conflict_fails_no_other_append_of_its_transaction() {
    let home = Home::new();
    let journal = home.journal();
    begin(&journal).await;
    // While the database is locked, the appends pile up.
    let lock = home.sql();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    let runs: Vec<_> = (0..20).map(|n| (RunId::random(), n % 2)).collect();
    let appends = join_all(runs.iter().map(|&(run, seq)| journal.append(run, seq, vec![opened(run, "/w")])));
    let (outcomes, ()) = tokio::join!(biased; appends, async { drop(lock) });
    let expected = runs.iter().map(|&(run, seq)| if seq == 0 { Ok(()) } else { Err(JournalError::Conflict(run)) });
    assert_eq!(outcomes, expected.collect::<Vec<_>>());
    assert_eq!(home.count("runs"), 11);
}

#[test]
fn journals_that_start_at_once_share_one_database() {
    let (home, start) = (Home::new(), Barrier::new(8));
    let work = || {
        let (journal, runtime) = (home.journal(), tokio::runtime::Builder::new_current_thread().build().unwrap());
        start.wait();
        let run = runtime.block_on(begin(&journal));
        (1..20).for_each(|seq| runtime.block_on(journal.append(run, seq, vec![said(run, "x")])).unwrap());
    };
    thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(work))));
    assert_eq!((home.count("runs"), home.count("chunks")), (8, 160));
}

#[tokio::test]
async fn a_workspace_is_found_however_its_path_is_spelled() {
    let home = Home::new();
    let run = begin(&home.journal()).await;
    assert_eq!(home.journal().find(RunQuery::Unfinished("/./w/".as_ref()), usize::MAX).await, Ok(vec![run]));
}

#[cfg(unix)]
#[tokio::test]
async fn every_file_is_for_its_user_alone() {
    use std::os::unix::fs::PermissionsExt;

    let home = Home::new();
    let journal = home.journal();
    let run = begin(&journal).await;
    let _lease = journal.claim(run).await.unwrap();
    journal.request_cancel(run, run.root()).await.unwrap();
    let (lock, requests) = (format!("owners/{run}.lock"), format!("owners/{run}.cancel"));
    for name in ["journal.db", "journal.db-wal", "journal.db-shm", "journal.lock", &lock, &requests] {
        assert_eq!(fs::metadata(home.path().join(name)).unwrap().permissions().mode() & 0o777, 0o600, "{name}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn an_append_with_an_entry_that_has_no_json_leaves_nothing() {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

    let (home, run) = (Home::new(), RunId::random());
    let entries = vec![said(run, &"x".repeat(100_000)), opened(run, OsStr::from_bytes(b"/\xff"))];
    let error = home.journal().append(run, 0, entries).await.unwrap_err();
    assert!(error.to_string().contains("invalid UTF-8"), "{error}");
    assert_eq!((home.count("runs"), home.count("chunks")), (0, 0));
}
