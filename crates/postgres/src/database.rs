//! The pool of connections, on which every wait ends.

use std::{fmt, num::NonZeroUsize, time::Duration};

use deadpool_postgres::{Client, Hook, HookError, Manager, Pool, Runtime};
use depute_subagent::JournalError;
use tokio::time::timeout;
use tokio_postgres::{NoTls, Row, config::SslMode, types::ToSql};

use crate::{PostgresSettings, errors, tls};

/// How long a connection is waited for, and then how long an answer.
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// What the statements rely on, whatever the database's defaults are. A side effect starts once its record is
/// committed, so a commit must mean the disk.
const SESSION_SETTINGS: &str = "
    SET default_transaction_isolation = 'read committed';
    SET statement_timeout = '10s';
    SET idle_in_transaction_session_timeout = '10s';
    SET client_min_messages = 'warning';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// The values of `$1`, `$2` and so on in a statement.
pub type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

/// A journal's pool of connections, for a host that keeps tables of its own beside it. Clones share the pool.
#[derive(Clone)]
pub struct Database {
    pool: Pool,
}

impl Database {
    /// Connects only when it is first used.
    pub(crate) fn new(settings: &PostgresSettings, connections: NonZeroUsize) -> Result<Self, JournalError> {
        let config = settings.config.clone();
        let manager = match config.get_ssl_mode() {
            SslMode::Disable => Manager::new(config, NoTls),
            _ => Manager::new(config, tls::connector(settings.root_certificates.as_deref())?),
        };
        let set_up = Hook::async_fn(|client: &mut deadpool_postgres::ClientWrapper, _| {
            Box::pin(async { client.batch_execute(SESSION_SETTINGS).await.map_err(HookError::Backend) })
        });
        let builder = Pool::builder(manager).max_size(connections.get()).post_create(set_up);
        let pool = builder.runtime(Runtime::Tokio1).create_timeout(Some(CONNECT_TIMEOUT)).build();
        Ok(Self { pool: pool.map_err(|error| JournalError::Io(error.to_string()))? })
    }

    /// Runs one statement as a transaction of its own, and gives its rows. Each connection prepares it only once.
    ///
    /// It waits 10 seconds for a connection, and as long for the answer. After an error that
    /// [may pass](JournalError::may_pass), or if the future is dropped, the statement may or may not have had its effect.
    pub async fn query(&self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>, JournalError> {
        let client = self.connection().await?;
        let querying = async {
            let statement = client.prepare_cached(sql).await.map_err(errors::of_query)?;
            client.query(&statement, parameters).await.map_err(errors::of_query)
        };
        let rows = with_timeout(querying).await;
        self.release(client, &rows);
        rows
    }

    /// The same for a statement that gives one truth value. No row means false.
    pub async fn holds(&self, sql: &str, parameters: Parameters<'_>) -> Result<bool, JournalError> {
        let rows = self.query(sql, parameters).await?;
        rows.first().map_or(Ok(false), |row| row.try_get(0)).map_err(errors::of_query)
    }

    /// Brings the tables of one `component` up to date. Each of `steps` is SQL that runs once, in their order, so a later
    /// version may only add steps. Any number of processes may do this at once.
    ///
    /// It fails with [`JournalError::NewerFormat`] if more steps have run than these. Dropping the future changes nothing.
    pub async fn migrate(&self, component: &str, steps: &[&str]) -> Result<(), JournalError> {
        let mut client = self.connection().await?;
        let applied = apply_steps(&mut client, component, steps).await.map_err(errors::of_query)?;
        if applied > steps.len() {
            let known = steps.len();
            let why = format!("its {component} has format {applied}, and this version of Depute knows only {known}");
            return Err(JournalError::NewerFormat(why));
        }
        Ok(())
    }

    pub(crate) async fn connection(&self) -> Result<Client, JournalError> {
        with_timeout(async { self.pool.get().await.map_err(errors::of_pool) }).await
    }

    /// Gives a connection back to the pool, unless `result` says that Postgres was unavailable.
    ///
    /// Then the idle connections are closed with it. What has broken one has probably broken them all, and each would
    /// cost another failure to find out.
    pub(crate) fn release<T>(&self, client: Client, result: &Result<T, JournalError>) {
        if matches!(result, Err(JournalError::Unavailable(_))) {
            drop(Client::take(client));
            drop(self.pool.retain(|_, _| false));
        }
    }
}

/// Fails with [`JournalError::Unavailable`] if `work` takes longer than an answer may. The server's own timeouts do not
/// help when the network is silent.
pub(crate) async fn with_timeout<T>(work: impl Future<Output = Result<T, JournalError>>) -> Result<T, JournalError> {
    let no_answer = |_| JournalError::Unavailable(format!("Postgres has not answered for {QUERY_TIMEOUT:?}"));
    timeout(QUERY_TIMEOUT, work).await.map_err(no_answer)?
}

/// Gives how many steps had run before. If none is left, it needs no right to create anything.
async fn apply_steps(client: &mut Client, component: &str, steps: &[&str]) -> Result<usize, tokio_postgres::Error> {
    let transaction = client.transaction().await?;
    let lock =
        "SET LOCAL statement_timeout = 0; SELECT pg_advisory_xact_lock(hashtextextended('depute migrations', 0))";
    transaction.batch_execute(lock).await?;
    // The catalog is read as a table, since a session's caches would miss what was made while it waited for the lock.
    let sql = "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'depute'),
                      EXISTS (SELECT FROM pg_tables WHERE schemaname = 'depute' AND tablename = 'migrations')";
    let exists = transaction.query_one(sql, &[]).await?;
    let has_schema: bool = exists.get(0);
    let has_table: bool = exists.get(1);
    if !has_schema {
        transaction.batch_execute("CREATE SCHEMA depute").await?;
    }
    if !has_table {
        let sql = "CREATE TABLE depute.migrations (component text, step bigint, PRIMARY KEY (component, step))";
        transaction.batch_execute(sql).await?;
    }
    let sql = "SELECT count(*) FROM depute.migrations WHERE component = $1";
    let applied = transaction.query_one(sql, &[&component]).await?.get::<_, i64>(0) as usize;
    for (step, number) in steps.iter().zip(1_i64..).skip(applied) {
        transaction.batch_execute(step).await?;
        transaction.execute("INSERT INTO depute.migrations VALUES ($1, $2)", &[&component, &number]).await?;
    }
    transaction.commit().await.map(|()| applied)
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database").field("pool", &self.pool.status()).finish()
    }
}
