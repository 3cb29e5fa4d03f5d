//! The trait of whoever keeps an agent's thread: a journalled run, or memory.

use std::sync::Arc;

use async_trait::async_trait;

use crate::{ApprovalRequest, Stop, Thread, ThreadRecord};

/// Keeps one agent's [`Thread`]. Parking and draining attach here: a store may simply not return.
#[async_trait]
pub trait ThreadStore: Send + Sync {
    /// The thread as it stands. Drop it before the next record, or that record has to copy the thread.
    fn thread(&self) -> Arc<Thread>;

    /// Applies a record, and keeps it. An illegal one is an error.
    fn record(&self, record: ThreadRecord) -> Result<(), Stop>;

    /// Records that calls start, and returns once a crash can no longer hide that. If the future is dropped, they may
    /// count as started although they never ran.
    async fn start(&self, records: Vec<ThreadRecord>) -> Result<(), Stop> {
        records.into_iter().try_for_each(|record| self.record(record))
    }

    /// Returns once the thread has a decision on the request's call. Dropping the future leaves the question open.
    async fn ask(&self, request: ApprovalRequest) -> Result<(), Stop>;
}
