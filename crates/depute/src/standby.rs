//! A [`Job::Open`](crate::Job::Open) that is prepared, and whose run may never be needed.

use depute_subagent::{RunOptions, front_end::host_targets};
use depute_turn_runner::delegation::OfferedTargets;

use crate::{Error, Host, Launch, Notice, job::Prepared};

/// All of a [`Job::Open`](crate::Job::Open) but its run. Nothing is recorded until [`open`](Self::open).
#[derive(Clone, Debug)]
pub struct Standby {
    host: Host,
    title: String,
    options: RunOptions,
    notices: Vec<Notice>,
}

impl Host {
    /// Checks every agent and starts the connectors that they could need, for a run with this title.
    pub async fn stand_by(&self, title: impl Into<String>) -> Result<Standby, Error> {
        self.check_ready()?;
        let Prepared { options, notices } = self.prepare_workers(self.definitions().iter().cloned()).await?;
        Ok(Standby { host: self.clone(), title: title.into(), options, notices })
    }
}

impl Standby {
    /// What the user should hear first.
    pub fn notices(&self) -> &[Notice] {
        &self.notices
    }

    /// Whom the host's own model is offered.
    pub fn targets(&self) -> OfferedTargets {
        host_targets(&self.options)
    }

    /// Whether nothing in the run could have a side effect.
    pub fn only_reads(&self) -> bool {
        self.options.only_reads()
    }

    /// Opens a run, which the host drives through [`Launch::run`]. Dropping the future opens nothing.
    pub async fn open(&self) -> Result<Launch, Error> {
        let prepared = Prepared { options: self.options.clone(), notices: self.notices.clone() };
        self.host.open_for_host(prepared, &self.title).await
    }
}
