//! A journal that a real `depute` wrote in format 1 stays readable. `fixtures/record.sh` made it.

use std::{collections::BTreeSet, fs};

use depute_subagent::{Entry, Journal, Record, RunId, RunQuery, StoredRun};
use serde_json::Value;

use crate::{Home, begin};

fn recorded() -> Home {
    let home = Home::new();
    fs::create_dir(home.path()).unwrap();
    home.sql().execute_batch(include_str!("../fixtures/format-1.sql")).unwrap();
    home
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
async fn its_runs_open_whole() {
    let home = recorded();
    let runs = runs(&home).await;
    let [prompt, plan] = &runs[..] else { panic!("{runs:?}") };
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

#[tokio::test]
async fn no_field_of_its_entries_is_passed_over() {
    let home = recorded();
    let stored = column(&home, "SELECT value FROM chunks, json_each(entries) ORDER BY run, seq, key");
    let read: Vec<Entry> = runs(&home).await.into_iter().flat_map(|run| run.entries).collect();
    assert_eq!(read.len(), stored.len());
    for (read, stored) in read.iter().zip(stored) {
        assert_eq!(serde_json::to_value(read).unwrap(), serde_json::from_str::<Value>(&stored).unwrap());
    }
}

#[test]
fn it_holds_every_kind_of_record() {
    // Serde's complaint about an unknown kind lists those that there are.
    let complaint = serde_json::from_str::<Record>(r#""?""#).unwrap_err().to_string();
    let known: BTreeSet<_> = complaint.split('`').skip(3).step_by(2).map(String::from).collect();
    let kinds = "SELECT coalesce(record.key, record.value)
                 FROM chunks, json_each(entries) AS entry, json_each(entry.value -> 'record') AS record";
    assert_eq!(BTreeSet::from_iter(column(&recorded(), kinds)), known);
}

#[tokio::test]
async fn a_new_journal_has_its_schema() {
    let new = Home::new();
    begin(&new.journal()).await;
    let schema = |home| column(home, "SELECT sql FROM sqlite_schema WHERE sql NOTNULL ORDER BY name");
    assert_eq!(schema(&new), schema(&recorded()));
}
