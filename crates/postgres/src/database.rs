//! The pool of connections, on which every wait ends.

use std::{fmt, num::NonZeroUsize, time::Duration};

use deadpool_postgres::{Client, Hook, HookError, Manager, Pool, Runtime};
use depute_subagent::JournalError;
use tokio::time::timeout;
use tokio_postgres::{NoTls, Row, config::SslMode, types::ToSql};

use crate::{PostgresSettings, fault, tls};

/// How long a connection is waited for, and then how long an answer.
const PATIENCE: Duration = Duration::from_secs(10);
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);

/// What the statements rely on, whatever the database's defaults are. A side effect starts once its record is
/// committed, so a commit must mean the disk.
const SESSION: &str = "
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
            Box::pin(async { client.batch_execute(SESSION).await.map_err(HookError::Backend) })
        });
        let builder = Pool::builder(manager).max_size(connections.get()).post_create(set_up);
        let pool = builder.runtime(Runtime::Tokio1).create_timeout(Some(CONNECT_PATIENCE)).build();
        Ok(Self { pool: pool.map_err(|error| JournalError::Io(error.to_string()))? })
    }

    /// Runs one statement as a transaction of its own, and gives its rows. Each connection prepares it only once.
    ///
    /// It waits 10 seconds for a connection, and as long for the answer. After an error that
    /// [may pass](JournalError::may_pass), or if the future is dropped, the statement may or may not have had its effect.
    pub async fn query(&self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>, JournalError> {
        let client = self.connection().await?;
        let asking = async {
            let statement = client.prepare_cached(sql).await?;
            client.query(&statement, parameters).await
        };
        let answer = timeout(PATIENCE, asking).await.map(|rows| rows.map_err(fault::of_query));
        self.settle(client, answer.ok())
    }

    /// The same for a statement that gives one truth value. No row means false.
    pub async fn holds(&self, sql: &str, parameters: Parameters<'_>) -> Result<bool, JournalError> {
        let rows = self.query(sql, parameters).await?;
        rows.first().map_or(Ok(false), |row| row.try_get(0)).map_err(fault::of_query)
    }

    /// Brings the tables of one `component` up to date. Each of `steps` is SQL that runs once, in their order, so a later
    /// version may only add steps. Any number of processes may do this at once.
    ///
    /// It fails with [`JournalError::NewerFormat`] if more steps have run than these. Dropping the future changes nothing.
    pub async fn migrate(&self, component: &str, steps: &[&str]) -> Result<(), JournalError> {
        let mut client = self.connection().await?;
        let applied = apply_steps(&mut client, component, steps).await.map_err(fault::of_query)?;
        if applied > steps.len() {
            let known = steps.len();
            let why = format!("its {component} has format {applied}, and this version of Depute knows only {known}");
            return Err(JournalError::NewerFormat(why));
        }
        Ok(())
    }

    pub(crate) async fn connection(&self) -> Result<Client, JournalError> {
        timeout(PATIENCE, self.pool.get()).await.map_err(|_| no_answer())?.map_err(fault::of_pool)
    }

    /// Gives a connection back after its `answer`, which is `None` if that did not come in time. What has broken one
    /// connection has probably broken those that are idle too, and each would cost another failure to find out.
    pub(crate) fn settle<T>(&self, client: Client, answer: Option<Result<T, JournalError>>) -> Result<T, JournalError> {
        let answer = answer.unwrap_or_else(|| Err(no_answer()));
        if matches!(answer, Err(JournalError::Unavailable(_))) {
            drop(Client::take(client));
            drop(self.pool.retain(|_, _| false));
        }
        answer
    }

    /// `None` if `work` takes longer than an answer may.
    pub(crate) async fn in_time<T>(work: impl Future<Output = T>) -> Option<T> {
        timeout(PATIENCE, work).await.ok()
    }
}

fn no_answer() -> JournalError {
    JournalError::Unavailable(format!("Postgres has not answered for {PATIENCE:?}"))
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
    if !exists.get::<_, bool>(0) {
        transaction.batch_execute("CREATE SCHEMA depute").await?;
    }
    if !exists.get::<_, bool>(1) {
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
