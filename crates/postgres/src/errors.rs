//! Sorts what Postgres and the network report into errors that may pass and those that will not.

use std::{error::Error, io, iter};

use deadpool_postgres::PoolError;
use depute_subagent::JournalError;
use tokio_postgres::error::SqlState;

/// The classes of SQLSTATE that a later attempt may not meet, from appendix A of Postgres's manual.
const TRANSIENT_CLASSES: [&str; 5] = [
    "08", // Connection exception.
    "25", // Invalid transaction state, as on a server that has become a read-only standby.
    "40", // Transaction rollback, as after a deadlock.
    "53", // Insufficient resources.
    "57", // Operator intervention, such as a shutdown or a statement's timeout.
];

pub(crate) fn of_query(error: tokio_postgres::Error) -> JournalError {
    let Some(reported) = error.as_db_error() else {
        let message = format!("Postgres: {}", with_causes(&error));
        return if is_network_failure(&error) { JournalError::Unavailable(message) } else { JournalError::Io(message) };
    };
    // The detail is left out, since it may quote a row.
    let message = format!("Postgres: {}", reported.message());
    let state = reported.code();
    let may_pass = TRANSIENT_CLASSES.iter().any(|class| state.code().starts_with(class));
    match *state {
        SqlState::DISK_FULL => JournalError::Full(message),
        SqlState::LOCK_NOT_AVAILABLE => JournalError::Locked(message),
        SqlState::DATA_CORRUPTED | SqlState::INDEX_CORRUPTED => JournalError::Damaged(message),
        _ if may_pass => JournalError::Unavailable(message),
        _ => JournalError::Io(message),
    }
}

pub(crate) fn of_pool(error: PoolError) -> JournalError {
    match error {
        PoolError::Backend(error) => of_query(error),
        other => JournalError::Unavailable(format!("Postgres: {other}")),
    }
}

/// A certificate that is not trusted arrives as an I/O error too, but trying again will not help.
fn is_network_failure(error: &tokio_postgres::Error) -> bool {
    let io_error = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    let is_about_tls = |error: &io::Error| error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>());
    error.is_closed() || io_error.is_some_and(|error| !is_about_tls(error))
}

/// The messages of `tokio-postgres` say only what it was doing. The reason is in their causes.
pub(crate) fn with_causes(error: &dyn Error) -> String {
    let causes = iter::successors(Some(error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
