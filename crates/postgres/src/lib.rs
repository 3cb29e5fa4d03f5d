//! Depute's Postgres journal: the runs of every machine that shares a database, who owns each, and what they have spent.
//!
//! ```no_run
//! use depute::{Host, Paths, Settings};
//! use depute_postgres::PostgresJournal;
//!
//! # async fn example(settings: Settings, paths: Paths) -> Result<(), Box<dyn std::error::Error>> {
//! let journal = PostgresJournal::connect("postgres://depute@db.example/depute".parse()?).await?;
//! let host = Host::builder(settings, paths).storage(journal).build()?;
//! # Ok(()) }
//! ```

mod accounts;
mod append;
mod columns;
mod database;
mod errors;
mod journal;
mod leases;
mod lines;
mod read;
mod settings;
mod tls;
mod upkeep;

pub use database::{Database, Parameters};
pub use journal::PostgresJournal;
pub use settings::{InvalidUrl, PostgresSettings};
pub use tokio_postgres::Row;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/postgres.md")]
struct Manual;
