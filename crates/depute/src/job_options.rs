//! What one caller adds to a host for its own runs.

use std::{any::Any, collections::BTreeMap, fmt, sync::Arc};

use depute_config::{Allowance, Budget};
use depute_llm::Data;
use depute_subagent::{Tenant, accounts::Quota};
use depute_turn_runner::Approver;

use crate::{Error, parts::Parts};

/// The options of one request to a service. Give them to [`Host::with`](crate::Host::with).
///
/// ```
/// use depute::{JobOptions, config::{Allowance, Period}};
///
/// struct Customer { email: String }
///
/// let options = JobOptions::new()
///     .tenant("acme")
///     .id("ticket-17")
///     .label("plan", "pro")
///     .allowance(Allowance::usd("100".parse()?, Period::Month))
///     .data(Customer { email: "ops@acme.example".into() });
/// # Ok::<(), depute::config::InvalidValue>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct JobOptions {
    tenant: Option<Tenant>,
    id: Option<String>,
    labels: BTreeMap<String, String>,
    budget: Budget,
    allowances: Vec<Allowance>,
    approver: Option<Arc<dyn Approver>>,
    parks: bool,
    data: Data,
    streams_workers: bool,
}

impl JobOptions {
    /// Options that change nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Says whose the runs are. The host then reaches no others: not by id, in a list, in events, or in usage.
    pub fn tenant(self, tenant: impl Into<Tenant>) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    /// Gives the run an id of the caller's own, so that to start it twice starts it once. A second [`Host::run`](crate::Host::run)
    /// waits for the first if that is live, continues it if it was interrupted, parked or out of budget, and else gives its report.
    ///
    /// Each tenant has its own ids. They need a journal, and last as long as their runs stay in it. Another prompt or
    /// task under the same id is [`Error::IdReused`].
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Adds a label, by which the run's spending can be found and split.
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(name.into(), value.into());
        self
    }

    /// Sets limits of the run's own, each in place of that of the settings. A resume keeps them.
    pub fn budget(self, budget: Budget) -> Self {
        Self { budget, ..self }
    }

    /// Adds an allowance that all the tenant's runs share, in this process and in others. It counts
    /// whatever they have spent in the period, also in runs that were not given it.
    pub fn allowance(mut self, allowance: Allowance) -> Self {
        self.allowances.push(allowance);
        self
    }

    /// Sets who answers the run's asks, in place of the host's approver or of its parking.
    pub fn approver(self, approver: Arc<dyn Approver>) -> Self {
        Self { approver: Some(approver), parks: false, ..self }
    }

    /// Lets the run's asks wait in the journal, as [`HostBuilder::park_approvals`](crate::HostBuilder::park_approvals) does.
    pub fn park_approvals(self) -> Self {
        Self { parks: true, ..self }
    }

    /// Adds a value that tools and hooks get from [`Caller::data`](crate::Caller::data), by its type. It is not stored.
    pub fn data<T: Any + Send + Sync>(mut self, value: T) -> Self {
        self.data.insert(value);
        self
    }

    /// Asks for the sub-agents' text as `text` events, beside the lead's.
    pub fn stream_workers(self) -> Self {
        Self { streams_workers: true, ..self }
    }

    /// Fails if a host whose tenant is `hosts_tenant` cannot take these options.
    pub(crate) fn check_fit(&self, hosts_tenant: Option<&Tenant>) -> Result<(), Error> {
        match (hosts_tenant, &self.tenant) {
            (Some(own), Some(asked)) if own != asked => Err(Error::AlreadyForTenant(own.clone())),
            (None, None) if !self.allowances.is_empty() => Err(Error::AllowanceWithoutTenant),
            _ => Ok(()),
        }
    }

    pub(crate) fn apply_to(self, parts: &mut Parts) {
        if self.tenant.is_some() && parts.identity.tenant.is_none() {
            parts.identity.tenant = self.tenant;
            parts.owns_connectors = false;
        }
        if self.id.is_some() {
            parts.identity.caller_id = self.id;
        }
        parts.identity.labels.extend(self.labels);
        let tenant = &parts.identity.tenant;
        parts.quotas.extend(self.allowances.into_iter().map(|allowance| Quota { tenant: tenant.clone(), allowance }));
        parts.overrides.budget = self.budget.or(parts.overrides.budget);
        parts.settings.budget = self.budget.or(parts.settings.budget);
        if self.approver.is_some() {
            parts.approver = self.approver;
            parts.parks = false;
        }
        parts.parks |= self.parks;
        parts.data.extend(&self.data);
        parts.streams_workers |= self.streams_workers;
    }
}

impl fmt::Debug for JobOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobOptions").field("tenant", &self.tenant).field("id", &self.id).finish_non_exhaustive()
    }
}
