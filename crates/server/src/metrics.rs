//! What this process counts for Prometheus.

use std::sync::atomic::AtomicU64;

use depute::Tenant;
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::task::{State, Task};

type Labels = Vec<(&'static str, String)>;

pub(crate) struct Metrics {
    registry: Registry,
    requests: Family<Labels, Counter>,
    unfinished: Family<Labels, Gauge>,
    live: Family<Labels, Gauge>,
    ended: Family<Labels, Counter>,
    tokens: Family<Labels, Counter>,
    dollars: Family<Labels, Counter<f64, AtomicU64>>,
    seconds: Histogram,
}

/// Counts a run as live until it is dropped.
pub(crate) struct LiveRun(Gauge);

impl Drop for LiveRun {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("depute"),
            requests: Family::default(),
            unfinished: Family::default(),
            live: Family::default(),
            ended: Family::default(),
            tokens: Family::default(),
            dollars: Family::default(),
            seconds: Histogram::new(exponential_buckets(0.25, 4.0, 9)),
        };
        let registry = &mut metrics.registry;
        registry.register("requests", "Requests, by their HTTP status", metrics.requests.clone());
        registry.register("tasks", "Tasks that have not ended, in all processes", metrics.unfinished.clone());
        registry.register("live_runs", "Runs that this process drives", metrics.live.clone());
        registry.register("ended_tasks", "Tasks that this process has ended", metrics.ended.clone());
        registry.register("tokens", "Tokens that those tasks used", metrics.tokens.clone());
        registry.register("cost_usd", "What those of them cost whose models have prices", metrics.dollars.clone());
        registry.register("task_seconds", "The time from their submission to their end", metrics.seconds.clone());
        metrics
    }

    /// A request without a valid token has no tenant.
    pub(crate) fn count_request(&self, tenant: Option<&Tenant>, status: u16) {
        let tenant = tenant.map(Tenant::to_string).unwrap_or_default();
        self.requests.get_or_create(&vec![("tenant", tenant), ("code", status.to_string())]).inc();
    }

    pub(crate) fn count_live_run(&self, tenant: &Tenant) -> LiveRun {
        let gauge = self.live.get_or_create(&of_tenant(tenant)).clone();
        gauge.inc();
        LiveRun(gauge)
    }

    pub(crate) fn count_ending(&self, task: &Task) {
        self.ended.get_or_create(&of_state(&task.tenant, task.state)).inc();
        self.seconds.observe(task.updated_at.saturating_sub(task.submitted_at) as f64 / 1000.0);
        let Some(total) = task.details.spending.map(|spending| spending.total()) else { return };
        self.tokens.get_or_create(&of_tenant(&task.tenant)).inc_by(total.usage.total());
        if let Some(cost) = total.cost_usd {
            self.dollars.get_or_create(&of_tenant(&task.tenant)).inc_by(cost.nanos() as f64 / 1e9);
        }
    }

    pub(crate) fn set_unfinished(&self, tenant: &Tenant, state: State, count: u64) {
        self.unfinished.get_or_create(&of_state(tenant, state)).set(count as i64);
    }

    /// All of them, in the OpenMetrics text format.
    pub(crate) fn to_text(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode(&mut text, &self.registry);
        text
    }
}

fn of_tenant(tenant: &Tenant) -> Labels {
    vec![("tenant", tenant.to_string())]
}

fn of_state(tenant: &Tenant, state: State) -> Labels {
    vec![("tenant", tenant.to_string()), ("state", state.name().to_owned())]
}
