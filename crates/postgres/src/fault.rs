//! Sorts what Postgres and the network report into errors that may pass and those that will not.

use std::{error::Error, io, iter};

use deadpool_postgres::PoolError;
use depute_subagent::JournalError;
use serde::{Serialize, de::DeserializeOwned};
use tokio_postgres::error::SqlState;

pub(crate) fn of_query(error: tokio_postgres::Error) -> JournalError {
    let Some(reported) = error.as_db_error() else {
        let message = format!("Postgres: {}", with_causes(&error));
        return if is_network_failure(&error) { JournalError::Unavailable(message) } else { JournalError::Io(message) };
    };
    // The detail is left out, since it may quote a row.
    let message = format!("Postgres: {}", reported.message());
    let state = reported.code();
    // The classes are those of appendix A of Postgres's manual. A server that has become a standby is read-only.
    let may_pass = ["08", "25", "40", "53", "57"].iter().any(|class| state.code().starts_with(class));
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

pub(crate) fn to_json(value: &impl Serialize) -> Result<String, JournalError> {
    serde_json::to_string(value).map_err(|error| JournalError::Io(format!("a value cannot be recorded: {error}")))
}

pub(crate) fn from_json<T: DeserializeOwned>(json: &[u8]) -> Result<T, JournalError> {
    serde_json::from_slice(json).map_err(|error| JournalError::Damaged(format!("a row cannot be read: {error}")))
}

pub(crate) fn parse_id<T: std::str::FromStr>(id: &str) -> Result<T, JournalError> {
    id.parse().map_err(|_| JournalError::Damaged(format!("{id:?} is not an id")))
}
