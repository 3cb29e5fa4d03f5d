//! The SQLite journal on real files. Two journals on one folder stand for two processes, as their locks are apart.
#![cfg(test)]

mod faults;
mod format;
mod owners;
mod pruning;
mod stopped;
mod storing;

use std::{fs, path::PathBuf, time::Duration};

use depute_config::{JournalSettings, Paths};
use depute_journal::SqliteJournal;
use depute_llm::Message;
use depute_subagent::{Entry, Journal, Record, RunId, record::RunHeader};
use rusqlite::Connection;
use tempfile::TempDir;

/// A `$DEPUTE_HOME` that does not exist yet.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("home")
    }

    fn database(&self) -> PathBuf {
        self.path().join("journal.db")
    }

    fn journal(&self) -> SqliteJournal {
        self.keeping(JournalSettings::default().keep)
    }

    fn keeping(&self, keep: Duration) -> SqliteJournal {
        let paths = Paths { workspace: "/w".into(), home: self.path(), user_home: None };
        SqliteJournal::new(&paths, &JournalSettings { enabled: true, keep })
    }

    fn sql(&self) -> Connection {
        Connection::open(self.database()).unwrap()
    }

    fn count(&self, table: &str) -> u32 {
        self.sql().query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
    }

    fn files_in(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path().join(folder)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

fn opened(run: RunId, workspace: impl Into<PathBuf>) -> Entry {
    Entry::now(run.root(), Record::Opened(RunHeader { workspace: workspace.into(), ..RunHeader::default() }.into()))
}

fn said(run: RunId, text: &str) -> Entry {
    Entry::now(run.root(), Record::Message(Message::user(text)))
}

/// Begins a run, which then has one entry.
async fn begin(journal: &SqliteJournal) -> RunId {
    let run = RunId::random();
    journal.append(run, 0, vec![opened(run, "/w")]).await.unwrap();
    run
}
