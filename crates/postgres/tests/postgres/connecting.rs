//! Migrations, the pool and TLS.

use std::{env, fs, num::NonZeroUsize};

use depute::subagent::JournalError;
use depute_postgres::PostgresJournal;
use futures_util::future::join_all;

use crate::Fresh;

async fn connect(url: &str) -> Result<PostgresJournal, JournalError> {
    PostgresJournal::connect(url.parse().unwrap()).await
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn processes_that_start_together_migrate_once() {
    let fresh = Fresh::new().await;
    let journals = join_all([(); 6].map(|()| fresh.journal())).await;
    assert_eq!(fresh.count("migrations").await, 1);

    let (database, steps) =
        (journals[0].database(), ["CREATE TABLE depute.own (n int)", "INSERT INTO depute.own VALUES (1)"]);
    database.migrate("host", &steps[..1]).await.unwrap();
    for _ in 0..2 {
        database.migrate("host", &steps).await.unwrap();
    }
    assert_eq!(fresh.count("own").await, 1);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_database_that_a_later_version_has_upgraded_is_refused() {
    let fresh = Fresh::new().await;
    fresh.journal().await;
    fresh.execute("INSERT INTO depute.migrations SELECT 'journal', max(step) + 1 FROM depute.migrations").await;
    assert!(matches!(connect(&fresh.url).await, Err(JournalError::NewerFormat(_))));
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn the_pool_opens_no_more_connections_than_it_may() {
    let fresh = Fresh::new().await;
    let journal = PostgresJournal::connect(fresh.settings().connections(NonZeroUsize::new(2).unwrap())).await.unwrap();
    let asks = (0..20).map(|_| journal.database().query("SELECT pg_backend_pid() FROM pg_sleep(0.01)", &[]));
    let mut backends: Vec<i32> = join_all(asks).await.into_iter().map(|rows| rows.unwrap()[0].get(0)).collect();
    backends.sort_unstable();
    backends.dedup();
    assert!(backends.len() <= 2, "{backends:?}");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn tls_is_used_only_with_a_trusted_certificate_for_the_hosts_name() {
    let (fresh, root) = (Fresh::new().await, env::var("DEPUTE_TEST_POSTGRES_ROOT").unwrap());
    let by_name = fresh.url.replace("127.0.0.1", "localhost");
    let saved_on_windows = tempfile::NamedTempFile::new().unwrap();
    fs::write(&saved_on_windows, format!("\u{feff}{}", fs::read_to_string(&root).unwrap().replace('\n', "\r\n")))
        .unwrap();
    for file in [root.as_str(), saved_on_windows.path().to_str().unwrap()] {
        let journal = connect(&format!("{by_name}?sslmode=verify-full&sslrootcert={file}")).await.unwrap();
        let sql = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
        assert!(journal.database().holds(sql, &[]).await.unwrap());
    }

    let refused = [
        (format!("{by_name}?sslmode=require"), "certificate"),
        (format!("{}?sslrootcert={root}", fresh.url), "not valid for name"),
        (format!("{by_name}?sslrootcert={root}.missing"), ".missing cannot be used"),
    ];
    for (url, cause) in refused {
        let error = connect(&url).await.unwrap_err();
        assert!(error.to_string().contains(cause) && !error.may_pass(), "{url}: {error:?}");
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_database_that_does_not_exist_is_named_and_not_tried_again() {
    let error = connect(&format!("{}_gone", Fresh::new().await.url)).await.unwrap_err();
    assert!(error.to_string().contains("_gone\" does not exist") && !error.may_pass(), "{error:?}");
}
