//! Journals that a real `depute` wrote stay readable, and an old one is upgraded. `fixtures/record.sh` made them.

use std::{collections::BTreeSet, fs};

use depute_subagent::{Entry, Journal, Record, RunId, RunQuery, StoredRun, Worktree};
use serde_json::Value;

use crate::{Home, begin, opened};

const FORMAT_1: &str = include_str!("../fixtures/format-1.sql");
const FORMAT_2: &str = include_str!("../fixtures/format-2.sql");

fn recorded(fixture: &str) -> Home {
    let home = Home::new();
    fs::create_dir(home.path()).unwrap();
    home.sql().execute_batch(fixture).unwrap();
    home
}

fn format(home: &Home) -> u32 {
    home.sql().pragma_query_value(None, "user_version", |row| row.get(0)).unwrap()
}

fn schema(home: &Home) -> Vec<String> {
    column(home, "SELECT sql FROM sqlite_schema WHERE sql NOTNULL ORDER BY name")
}

fn column(home: &Home, sql: &str) -> Vec<String> {
    home.sql().prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

async fn runs(home: &Home) -> Vec<StoredRun> {
    let mut runs = Vec::new();
    for id in column(home, "SELECT id FROM runs ORDER BY key") {
        let run: RunId = id.parse().unwrap();
        runs.push(StoredRun::from_entries(run, home.journal().load(run).await.unwrap(), false).unwrap());
    }
    runs
}

#[tokio::test]
async fn their_runs_open_whole() {
    for fixture in [FORMAT_1, FORMAT_2] {
        let home = recorded(fixture);
        let runs = runs(&home).await;
        let [prompt, plan, ..] = &runs[..] else { panic!("{runs:?}") };
        let results = |run: &StoredRun| -> Vec<_> {
            run.agents().map(|agent| format!("{} {}: {}", agent.agent_id, agent.status, agent.result)).collect()
        };
        assert_eq!(
            results(prompt),
            ["lead completed: All done.", "sleeper completed: Slept.", r#"writer completed: {"wrote": 0}"#]
        );
        assert_eq!(prompt.report.refusals.len(), 1);
        assert_eq!(results(plan), ["reader completed: Read."]);

        let writer = prompt.report.delegations[1].id.to_string();
        assert_eq!(home.journal().find(RunQuery::Agent(&writer), 9).await, Ok(vec![prompt.report.run]));
    }
}

#[tokio::test]
async fn no_field_of_their_entries_is_passed_over() {
    for fixture in [FORMAT_1, FORMAT_2] {
        let home = recorded(fixture);
        let stored = column(&home, "SELECT value FROM chunks, json_each(entries) ORDER BY run, seq, key");
        let read: Vec<Entry> = runs(&home).await.into_iter().flat_map(|run| run.entries).collect();
        assert_eq!(read.len(), stored.len());
        for (read, stored) in read.iter().zip(stored) {
            assert_eq!(serde_json::to_value(read).unwrap(), serde_json::from_str::<Value>(&stored).unwrap());
        }
    }
}

#[test]
fn the_latest_holds_every_kind_of_record_that_is_still_written() {
    // Serde's complaint about an unknown kind lists those that there are.
    let complaint = serde_json::from_str::<Record>(r#""?""#).unwrap_err().to_string();
    let mut known: BTreeSet<_> = complaint.split('`').skip(3).step_by(2).map(String::from).collect();
    known.remove("led");
    let kinds = "SELECT coalesce(record.key, record.value)
                 FROM chunks, json_each(entries) AS entry, json_each(entry.value -> 'record') AS record";
    assert_eq!(BTreeSet::from_iter(column(&recorded(FORMAT_2), kinds)), known);
}

#[tokio::test]
async fn a_new_journal_and_an_upgraded_one_have_the_schema_of_the_latest() {
    for home in [Home::new(), recorded(FORMAT_1)] {
        begin(&home.journal()).await;
        assert_eq!((format(&home), schema(&home)), (2, schema(&recorded(FORMAT_2))));
    }
}

#[tokio::test]
async fn what_a_command_changed_in_format_1_is_unknown() {
    let records = runs(&recorded(FORMAT_1)).await.remove(0).report.delegations;
    assert_eq!(records[0].exact_files_changed(), None);
    assert_eq!(records[1].exact_files_changed(), Some(&BTreeSet::from(["new.txt".into()])));
}

#[tokio::test]
async fn unapplied_work_of_format_1_is_found_before_and_after_the_upgrade_which_only_an_append_makes() {
    let home = recorded(FORMAT_1);
    home.sql().execute_batch("UPDATE runs SET settled_at = NULL WHERE key = 1").unwrap();
    let (journal, old) = (home.journal(), runs(&home).await.remove(0));
    let (workspace, expected) = (&old.header.workspace, Ok(vec![old.report.run]));
    assert_eq!((&journal.find_unapplied(workspace).await, format(&home)), (&expected, 1));

    let run = RunId::random();
    journal.append(run, 0, vec![opened(run, workspace)]).await.unwrap();
    assert_eq!((&journal.find_unapplied(workspace).await, format(&home)), (&expected, 2));

    let made = Record::WorktreeMade(Worktree { path: "/tree".into(), state: Value::Null }.into());
    journal.append(run, 1, vec![Entry::now(run.root(), made)]).await.unwrap();
    assert_eq!(journal.find_unapplied(workspace).await, Ok(vec![run, old.report.run]));
}

#[tokio::test]
async fn an_upgrade_that_is_cut_short_anywhere_leaves_one_whole_format_or_the_other() {
    let home = recorded(FORMAT_1);
    // Else the append would prune the fixture's runs, once they are old enough.
    home.sql().execute_batch("UPDATE runs SET settled_at = NULL").unwrap();
    let reports = async |home: &Home| runs(home).await.into_iter().take(2).map(|run| run.report).collect::<Vec<_>>();
    let (before, database) = (reports(&home).await, fs::read(home.database()).unwrap());
    let schemas = [FORMAT_1, FORMAT_2].map(|fixture| schema(&recorded(fixture)));
    let upgrader = home.journal();
    begin(&upgrader).await;
    let log = fs::read(home.path().join("journal.db-wal")).unwrap();

    let mut formats = BTreeSet::new();
    for cut in (0..log.len()).step_by(2048) {
        let crashed = Home::new();
        fs::create_dir(crashed.path()).unwrap();
        fs::write(crashed.database(), &database).unwrap();
        fs::write(crashed.path().join("journal.db-wal"), &log[..cut]).unwrap();

        assert_eq!(reports(&crashed).await, before);
        assert_eq!(schema(&crashed), schemas[format(&crashed) as usize - 1]);
        formats.insert(format(&crashed));
        begin(&crashed.journal()).await;
        assert_eq!((format(&crashed), reports(&crashed).await), (2, before.clone()));
    }
    assert_eq!(formats, BTreeSet::from([1, 2]));
}

#[tokio::test]
async fn processes_that_upgrade_at_once_all_get_their_appends_in() {
    let home = recorded(FORMAT_1);
    let journals = [(); 4].map(|()| home.journal());
    futures_util::future::join_all(journals.iter().map(begin)).await;
    assert_eq!(format(&home), 2);
}
