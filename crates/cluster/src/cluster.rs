//! The connection to Temporal, and what a node does with it.

use std::{fmt, num::NonZeroUsize, pin::pin, sync::Arc, time::Duration};

use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, TlsOptions, WorkflowIdConflictPolicy, WorkflowStartOptions,
};
use temporalio_common::worker::WorkerDeploymentOptions;
use temporalio_sdk::{
    Runtime, Worker, WorkerOptions,
    runtime::{
        PollerBehavior,
        worker_tuner::{FixedSizeSlotSupplier, TunerHolder},
    },
};
use tokio_util::sync::CancellationToken;

use crate::{
    Address, ClusterError, Driver, RecurringJob, Ticket,
    activities::{Activities, HEARTBEAT_EVERY},
    schedules,
    workflows::{self, FiringWorkflow, RunWorkflow},
};

/// How long Temporal's answer to a connection or a wake-up is waited for.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// A step of a workflow takes a moment, and waits for nothing but Temporal.
const WORKFLOW_SLOTS: usize = 32;

/// One queue of one Temporal namespace. Clones share the connection, which is made again whenever it breaks.
#[derive(Clone)]
pub struct Cluster {
    client: Client,
    queue: String,
}

impl Cluster {
    /// Connects, and checks that Temporal answers. Dropping the future changes nothing.
    pub async fn connect(address: Address, api_key: Option<String>) -> Result<Self, ClusterError> {
        let tls = (address.server.scheme() == "https").then(TlsOptions::default);
        let options = ConnectionOptions::new(address.server).maybe_tls_options(tls).maybe_api_key(api_key);
        let connection = with_timeout(Connection::connect(options.build())).await?;
        let client = Client::new(connection, ClientOptions::new(address.namespace).build());
        Ok(Self { client: client.map_err(ClusterError::from_sdk)?, queue: address.queue })
    }

    /// Has some worker [drive](Driver::drive) the run after this call, also if one is driving it now, and again until it
    /// has stopped. After an error, or if the future is dropped, that may or may not happen.
    pub async fn wake(&self, ticket: Ticket) -> Result<(), ClusterError> {
        let options = WorkflowStartOptions::new(&self.queue, &ticket.run)
            .id_conflict_policy(WorkflowIdConflictPolicy::UseExisting)
            .priority(workflows::priority(&ticket.tenant))
            .build();
        let waking = self.client.signal_with_start_workflow(RunWorkflow::run, ticket, RunWorkflow::wake, (), options);
        with_timeout(waking).await.map(drop)
    }

    /// Makes these jobs the queue's only schedules. Dropping the future may leave some undone.
    pub async fn keep_schedules(&self, jobs: &[RecurringJob]) -> Result<(), ClusterError> {
        schedules::keep(&self.client, &self.queue, jobs).await
    }

    /// Gives the driver up to `slots` runs at a time. Once `stop` fires it takes no more, and returns when the driver
    /// has returned them all and Temporal knows. If the future is dropped, they move as if this process had died.
    pub async fn work(
        &self,
        driver: Arc<dyn Driver>,
        slots: NonZeroUsize,
        stop: &CancellationToken,
    ) -> Result<(), ClusterError> {
        let tuner = TunerHolder::builder()
            .activity_task_slot_supplier(FixedSizeSlotSupplier::new(slots.get()))
            .workflow_task_slot_supplier(FixedSizeSlotSupplier::new(WORKFLOW_SLOTS))
            .local_activity_task_slot_supplier(FixedSizeSlotSupplier::new(1))
            .nexus_task_slot_supplier(FixedSizeSlotSupplier::new(1));
        let options = WorkerOptions::new(&self.queue)
            .tuner(tuner.build())
            // A cached workflow sticks to its worker, and a wake-up would wait 10 seconds for one that has died.
            .max_cached_workflows(0)
            // A worker that falls silent leaves its polls open, and each swallows a task for one more timeout.
            .activity_task_poller_behavior(PollerBehavior::SimpleMaximum(1))
            .workflow_task_poller_behavior(PollerBehavior::SimpleMaximum(2))
            .max_heartbeat_throttle_interval(HEARTBEAT_EVERY)
            // The default is a checksum of the whole program, which takes a while.
            .deployment_options(WorkerDeploymentOptions::from_build_id(env!("CARGO_PKG_VERSION").into()))
            .register_activities(Activities(driver))
            .register_workflow::<RunWorkflow>()
            .and_then(|options| options.register_workflow::<FiringWorkflow>())
            .map_err(ClusterError::from_sdk)?;
        let runtime = Runtime::from_current_tokio(Default::default()).map_err(ClusterError::from_sdk)?;
        let mut worker = Worker::new(&runtime, self.client.clone(), options.build()).map_err(ClusterError::from_sdk)?;
        let begin_shutdown = worker.shutdown_handle();
        let mut working = pin!(worker.run());
        if let Some(ended) = stop.run_until_cancelled(&mut working).await {
            return ended.map_err(ClusterError::from_sdk);
        }
        begin_shutdown();
        working.await.map_err(ClusterError::from_sdk)
    }
}

async fn with_timeout<T>(call: impl Future<Output = Result<T, impl std::error::Error>>) -> Result<T, ClusterError> {
    let no_answer = |_| ClusterError::Temporal(format!("it has not answered for {CALL_TIMEOUT:?}"));
    tokio::time::timeout(CALL_TIMEOUT, call).await.map_err(no_answer)?.map_err(ClusterError::from_sdk)
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("queue", &self.queue).finish_non_exhaustive()
    }
}
