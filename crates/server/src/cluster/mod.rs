//! The server as one node of a cluster: Postgres holds the tasks and the journal, and Temporal decides who runs what.

mod changes;
mod runner;
mod tasks;
mod worker;

use std::{env, num::NonZeroUsize, sync::Arc, time::Duration};

use depute_cluster::{Address, Cluster, ClusterError};
use depute_postgres::{PostgresJournal, PostgresSettings};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::{runner::TemporalRunner, tasks::PostgresTasks, worker::Worker};
use crate::{
    config::{Config, POSTGRES_PASSWORD, TEMPORAL_KEY},
    error::Error,
    http,
    service::Service,
    task_api::TaskApi,
};

/// How long after the grace period a worker goes on trying to record its runs and to give them back to Temporal.
const HAND_BACK_TIMEOUT: Duration = Duration::from_secs(4);

/// The flags that make the server a node of a cluster.
#[derive(clap::Args)]
#[group(id = "cluster", requires_all = ["postgres", "temporal"])]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Args {
    /// The database, as postgres://USER@HOST/NAME; its password is read from PGPASSWORD
    #[arg(long, value_name = "URL", required = false)]
    postgres: String,
    /// The scheduler, as http://HOST:7233/NAMESPACE, or https; a key is read from TEMPORAL_API_KEY
    #[arg(long, value_name = "URL", required = false)]
    temporal: String,
    /// Makes this node do only one of the two jobs
    #[arg(long)]
    role: Option<Role>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Role {
    /// Answers callers, and runs no agent
    Api,
    /// Runs agents, and serves only health and metrics
    Worker,
}

/// Serves until `stop` fires and the runs have drained. Those that are unfinished then go on at other workers.
pub(crate) async fn run(
    args: Args,
    config: Config,
    listener: TcpListener,
    grace: Duration,
    stop: CancellationToken,
) -> Result<(), Error> {
    let Some(connected) = stop.run_until_cancelled(connect(&args, &config)).await else { return Ok(()) };
    let Connections { journal, tasks, cluster } = connected?;
    let service = Service::new(config, Some(journal.clone().into()), tasks.clone())?;
    let runner = Arc::new(TemporalRunner::new(cluster.clone(), tasks.clone()));
    let api = TaskApi::new(service.clone(), runner.clone());
    let routes =
        if args.role == Some(Role::Worker) { http::probes(service.clone())? } else { http::routes(api.clone())? };
    let is_worker = args.role != Some(Role::Api);
    if is_worker {
        cluster.keep_schedules(&worker::recurring_jobs(&service)?).await?;
    }

    let working = async {
        let _stop_if_it_fails = stop.drop_guard_ref();
        if !is_worker {
            stop.cancelled().await;
            return Ok(());
        }
        let slots = NonZeroUsize::try_from(service.config().server.max_runs).unwrap_or(NonZeroUsize::MAX);
        let worker = Worker::new(api.clone(), journal, tasks, runner.clone());
        cluster.work(Arc::new(worker), slots, &stop).await
    };
    let chores_and_drain = async {
        stop.run_until_cancelled(async { tokio::join!(runner.catch_up_forever(), service.prune_forever()) }).await;
        service.drain(grace).await;
    };
    let out_of_time = async {
        stop.cancelled().await;
        tokio::time::sleep(grace.saturating_add(HAND_BACK_TIMEOUT)).await;
        Err(ClusterError::Temporal("not all runs could be given back; they move as if this worker had died".into()))
    };
    // Callers are served while the runs drain, so that those who wait get what does finish.
    let until_drained = async {
        let _close_afterwards = api.closing().drop_guard_ref();
        tokio::select! {
            ended = async { tokio::join!(working, chores_and_drain).0 } => ended,
            failure = out_of_time => failure,
        }
    };
    let (drained, ()) = tokio::join!(until_drained, http::serve(listener, routes, api.closing()));
    Ok(drained?)
}

struct Connections {
    journal: PostgresJournal,
    tasks: Arc<PostgresTasks>,
    cluster: Cluster,
}

async fn connect(args: &Args, config: &Config) -> Result<Connections, Error> {
    // Not parsed by clap, whose errors would show the password.
    let database = args.postgres.parse::<PostgresSettings>().map_err(|error| Error::Setup(error.to_string()))?;
    let mut database = database.keep(config.settings.journal.keep);
    let address: Address = args.temporal.parse()?;
    if let Ok(password) = env::var(POSTGRES_PASSWORD) {
        database = database.default_password(&password);
    }
    let journal = PostgresJournal::connect(database).await?;
    let tasks = Arc::new(PostgresTasks::open(journal.database()).await?);
    let api_key = env::var(TEMPORAL_KEY).ok().filter(|key| !key.is_empty());
    let cluster = Cluster::connect(address, api_key).await?;
    Ok(Connections { journal, tasks, cluster })
}
