//! Keeps an agent's thread in its run's state, and so in the journal.

use std::sync::Arc;

use async_trait::async_trait;
use depute_turn_runner::{
    ApprovalRequest, Stop,
    engine::ThreadStore,
    thread::{Thread, ThreadRecord},
};

use crate::{Record, agent::LiveAgent, task::approvals};

/// The driver's [`ThreadStore`] for one agent of a run.
pub(crate) struct JournalledThread<'a>(pub(crate) &'a LiveAgent);

#[async_trait]
impl ThreadStore for JournalledThread<'_> {
    fn thread(&self) -> Arc<Thread> {
        self.0.run().lock().agent(self.0.id()).thread.clone()
    }

    fn record(&self, record: ThreadRecord) -> Result<(), Stop> {
        if let Some(record) = stored(record)? {
            self.0.record(record);
        }
        self.0.run().check_fault().map_err(Stop::failed)
    }

    async fn start(&self, records: Vec<ThreadRecord>) -> Result<(), Stop> {
        let records = records.into_iter().filter_map(|record| stored(record).transpose()).collect::<Result<_, _>>()?;
        self.0.begin_side_effects(records).await
    }

    async fn ask(&self, request: ApprovalRequest) -> Result<(), Stop> {
        let key = request.call.id.clone();
        approvals::ask(self.0.run(), Some(self.0), &key, request).await.map(drop)
    }
}

/// The run's record for one that the driver makes, unless the journal says as much already.
fn stored(record: ThreadRecord) -> Result<Option<Record>, Stop> {
    Ok(Some(match record {
        ThreadRecord::Briefed(fingerprint) => Record::Briefed(fingerprint),
        ThreadRecord::Capped(status) => Record::Capped(status),
        ThreadRecord::Message(message) => Record::Message(message),
        ThreadRecord::Reminded(reminder, text) => Record::Reminded { reminder, text },
        ThreadRecord::Reported => Record::Reported,
        ThreadRecord::Started { call, may_change_files: true } => Record::Acting(Some(call)),
        ThreadRecord::Started { call, may_change_files: false } => Record::Began(call),
        ThreadRecord::Changed { files, is_exact: true } => Record::FilesChanged(files),
        ThreadRecord::Changed { files, is_exact: false } if files.is_empty() => return Ok(None),
        ThreadRecord::Changed { files, is_exact: false } => Record::FilesKnown(files),
        ThreadRecord::Rewritten { call, arguments } => Record::Rewritten { call, arguments },
        ThreadRecord::Cut(cut) => Record::Cut(cut),
        ThreadRecord::Condensed { summary, kept } => Record::Condensed { summary, kept },
        ThreadRecord::Elided(bytes) => Record::Elided(bytes),
        ThreadRecord::Summarised(summary) => Record::Summarised(summary),
        // The gate recorded it, together with the new lead's profile.
        ThreadRecord::HandedOff(_) => return Ok(None),
        ThreadRecord::Imported(_)
        | ThreadRecord::Prompted { .. }
        | ThreadRecord::Withdrawn
        | ThreadRecord::Retried
        | ThreadRecord::Reworded(_)
        | ThreadRecord::Asked(_)
        | ThreadRecord::Decided { .. }
        | ThreadRecord::Doubted => return Err(Stop::failed("the driver made a record that only the run may make")),
    }))
}
