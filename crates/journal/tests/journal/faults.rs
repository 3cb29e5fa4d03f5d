//! Journals that are locked, damaged or too new.

use std::fs;

use depute_subagent::{Journal, JournalError, RunId, RunQuery};

use crate::{Home, begin, opened, said};

#[track_caller]
fn assert_explains(home: &Home, error: &JournalError, words: &str) {
    let text = error.to_string();
    assert!(text.contains(home.database().to_str().unwrap()) && text.contains(words), "{text}");
}

/// Checks that reading and writing both fail with these words, and change nothing.
async fn assert_refused(home: &Home, words: &str) {
    let (before, journal, run) = (fs::read(home.database()).unwrap(), home.journal(), RunId::random());
    assert_explains(home, &journal.append(run, 0, vec![opened(run, "/w")]).await.unwrap_err(), words);
    assert_explains(home, &journal.find(RunQuery::Workspace("/w".as_ref()), 1).await.unwrap_err(), words);
    drop(journal);
    assert!(fs::read(home.database()).unwrap() == before);
}

#[tokio::test]
async fn a_newer_journal_is_left_untouched() {
    let home = Home::new();
    begin(&home.journal()).await;
    home.sql().execute_batch("PRAGMA user_version = 3").unwrap();
    assert_refused(&home, "has format 3, and this version of Depute knows none after 2; upgrade").await;
    assert_eq!(home.files_in(""), ["journal.db", "journal.lock"]);
}

#[tokio::test]
async fn a_file_that_is_no_whole_journal_is_left_untouched() {
    let home = Home::new();
    begin(&home.journal()).await;
    let whole = fs::read(home.database()).unwrap();
    for content in [&whole[..5000], &[b'x'; 5000], &[]] {
        fs::write(home.database(), content).unwrap();
        assert_refused(&home, "move it away").await;
    }
    home.sql().execute_batch("CREATE TABLE recipes (name)").unwrap();
    assert_refused(&home, "not a journal of Depute's").await;
}

#[tokio::test]
async fn moving_a_damaged_journal_away_starts_an_empty_one() {
    let home = Home::new();
    let first = home.journal();
    begin(&first).await;
    let log = fs::read(home.path().join("journal.db-wal")).unwrap();
    drop(first);
    fs::remove_file(home.database()).unwrap();
    fs::write(home.path().join("journal.db-wal"), log).unwrap();

    let run = begin(&home.journal()).await;
    assert_eq!(home.journal().find(RunQuery::Workspace("/w".as_ref()), 9).await, Ok(vec![run]));
}

#[tokio::test]
async fn a_damaged_row_or_a_gap_is_named_and_spares_other_runs() {
    let unreadable = format!("UPDATE chunks SET entries = '[1]', crc32 = {} WHERE seq = 1", crc32fast::hash(b"[1]"));
    for (harm, words) in [
        ("UPDATE chunks SET entries = replace(entries, 'yes', 'no!')", "entry 1 of run RUN is in a row that fails"),
        (&unreadable, "entry 1 of run RUN is in a row that cannot be read"),
        ("DELETE FROM chunks WHERE seq = 1", "entry 1 of run RUN is missing"),
        ("DELETE FROM chunks WHERE seq = 2", "entry 2 of run RUN is missing"),
    ] {
        let home = Home::new();
        let journal = home.journal();
        let (run, other) = (begin(&journal).await, begin(&journal).await);
        for seq in [1, 2] {
            journal.append(run, seq, vec![said(run, "yes")]).await.unwrap();
        }
        home.sql().execute_batch(harm).unwrap();
        let error = journal.load(run).await.unwrap_err();
        assert!(matches!(error, JournalError::Damaged(_)));
        assert_explains(&home, &error, &words.replace("RUN", &run.to_string()));
        assert_eq!(journal.load(other).await.unwrap().len(), 1);
    }
}

#[tokio::test]
async fn a_locked_journal_can_be_read_and_takes_appends_again_once_it_is_free() {
    let home = Home::new();
    let journal = home.journal();
    let run = begin(&journal).await;
    let lock = home.sql();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_explains(&home, &journal.append(run, 1, vec![said(run, "x")]).await.unwrap_err(), "locked for 5s");
    assert_eq!(journal.load(run).await.unwrap().len(), 1);
    drop(lock);
    journal.append(run, 1, vec![said(run, "x")]).await.unwrap();
}
