//! The journal on a real Postgres. Two journals on one database stand for two machines.
//!
//! `cargo xtask cluster journal` starts a server and runs these. `DEPUTE_TEST_POSTGRES` is its URL without a database,
//! and `DEPUTE_TEST_POSTGRES_ROOT` the file of the root that signed its certificate for `localhost`.
#![cfg(test)]

mod connecting;
mod hosts;
mod storing;

use std::env;

use depute::{
    llm::Message,
    subagent::{Entry, Record, RunId, record::RunHeader},
};
use depute_postgres::{PostgresJournal, PostgresSettings};
use tokio_postgres::{Client, NoTls};

/// An empty database.
struct Fresh {
    url: String,
}

impl Fresh {
    async fn new() -> Self {
        let server = env::var("DEPUTE_TEST_POSTGRES").expect("run these tests with `cargo xtask cluster journal`");
        let name = format!("test_{}", RunId::random());
        let existing = Self { url: format!("{server}/postgres") };
        existing.execute(&format!("CREATE DATABASE {name}")).await;
        Self { url: format!("{server}/{name}") }
    }

    fn settings(&self) -> PostgresSettings {
        self.url.parse().unwrap()
    }

    async fn journal(&self) -> PostgresJournal {
        PostgresJournal::connect(self.settings()).await.unwrap()
    }

    async fn client(&self) -> Client {
        let (client, connection) = tokio_postgres::connect(&self.url, NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }

    async fn execute(&self, sql: &str) {
        self.client().await.batch_execute(sql).await.unwrap();
    }

    async fn count(&self, table: &str) -> i64 {
        self.client().await.query_one(&format!("SELECT count(*) FROM depute.{table}"), &[]).await.unwrap().get(0)
    }

    /// Starts a journal, and waits until its first round of upkeep has left this many rows in a table.
    async fn keep_up_until(&self, table: &str, rows: i64) {
        let _journal = self.journal().await;
        let waiting = async { while self.count(table).await != rows {} };
        tokio::time::timeout(std::time::Duration::from_secs(60), waiting).await.unwrap();
    }
}

fn opened(run: RunId) -> Entry {
    Entry::now(run.root(), Record::Opened(RunHeader::default().into()))
}

fn said(run: RunId, text: &str) -> Entry {
    Entry::now(run.root(), Record::Message(Message::user(text)))
}
