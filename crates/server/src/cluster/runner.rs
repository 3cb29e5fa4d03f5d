//! The runner of a cluster: it hands tasks over to Temporal.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use depute_cluster::{Cluster, Ticket};

use super::tasks::PostgresTasks;
use crate::{
    error::Error,
    runner::Runner,
    task::{Task, now_ms},
};

/// How long whoever stored a task has to hand it over, before any node does.
const OVERDUE: Duration = Duration::from_secs(10);

/// Starts or wakes a task's workflow, and notes in the task's row that Temporal has heard of it.
pub(super) struct TemporalRunner {
    cluster: Cluster,
    tasks: Arc<PostgresTasks>,
}

impl TemporalRunner {
    pub(super) fn new(cluster: Cluster, tasks: Arc<PostgresTasks>) -> Self {
        Self { cluster, tasks }
    }

    /// Hands over the tasks that were stored while Temporal was away, or by a node that then died. It never returns.
    pub(super) async fn catch_up_forever(&self) {
        loop {
            if let Err(error) = self.catch_up().await {
                tracing::warn!("tasks may wait to be handed to Temporal: {error}");
            }
            tokio::time::sleep(OVERDUE).await;
        }
    }

    async fn catch_up(&self) -> Result<(), Error> {
        let before = now_ms().saturating_sub(OVERDUE.as_millis() as u64);
        while let overdue = self.tasks.not_handed_over(before).await?
            && !overdue.is_empty()
        {
            for task in &overdue {
                self.wake(task).await?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Runner for TemporalRunner {
    async fn wake(&self, task: &Task) -> Result<(), Error> {
        let ticket = Ticket { tenant: task.tenant.to_string(), run: task.run.to_string() };
        self.cluster.wake(ticket).await?;
        Ok(self.tasks.note_handed_over(task).await?)
    }
}
