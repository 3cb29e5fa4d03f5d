//! A [`Job::Open`](crate::Job::Open) that is prepared, and whose run may never be needed.

use depute_subagent::front_end::host_targets;
use depute_turn_runner::delegation::OfferedTargets;

use super::opening;
use crate::{Error, Host, Launch, Notice, preparer::Prepared};

/// All of a [`Job::Open`](crate::Job::Open) but its run. Nothing is recorded until [`open`](Self::open).
#[derive(Clone, Debug)]
pub struct Standby {
    host: Host,
    prepared: Prepared,
}

impl Standby {
    pub(super) async fn new(host: &Host, title: String) -> Result<Self, Error> {
        host.parts.check_ready()?;
        let prepared = host.preparer().all_workers().await?.titled(title);
        Ok(Self { host: host.clone(), prepared })
    }

    /// What the user should hear first.
    pub fn notices(&self) -> &[Notice] {
        &self.prepared.notices
    }

    /// Whom the host's own model is offered.
    pub fn targets(&self) -> OfferedTargets {
        host_targets(&self.prepared.options)
    }

    /// Whether nothing in the run could have a side effect.
    pub fn only_reads(&self) -> bool {
        self.prepared.options.only_reads()
    }

    /// Opens a run, which the host drives through [`Launch::run`]. Dropping the future opens nothing.
    pub async fn open(&self) -> Result<Launch, Error> {
        opening::open_for_own_loop(&self.host, self.prepared.clone()).await
    }
}
