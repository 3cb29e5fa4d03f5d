//! The `depute-server` command: Depute for many tenants, over the A2A protocol.
//!
//! A request passes `http`, is read by `protocol`, and is stored as a task by `task_api`. A `Runner` then has `drive`
//! take that task through its run. The two sides meet only in the `TaskStore` and the journal, so they can be on
//! different machines. `single` has the runner and the store of a server that is one process, and `cluster` those of a
//! node.

mod account;
mod cluster;
mod config;
mod drive;
mod error;
mod http;
mod metrics;
mod protocol;
mod redaction;
mod runner;
mod service;
mod single;
mod store;
mod task;
mod task_api;
mod tokens;
mod watch;

use std::{io, path::PathBuf, process::ExitCode, time::Duration};

use clap::Parser;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tracing::Level;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{config::Config, error::Error};

/// The exit status for bad settings, as for bad flags.
const BAD_SETUP: u8 = 2;
/// The exit status after a second signal.
const INTERRUPTED: i32 = 130;

/// Serves Depute's agents to many tenants, over the A2A protocol.
#[derive(Parser)]
#[command(version)]
struct Args {
    /// Where to listen, such as 127.0.0.1:8080; port 0 takes a free one
    #[arg(long, value_name = "ADDRESS")]
    listen: String,
    /// The settings, with the tenants
    #[arg(long, value_name = "FILE", default_value = "depute-server.toml")]
    config: PathBuf,
    /// How long requests and calls that are under way may go on after SIGTERM
    #[arg(long, value_name = "DURATION", default_value = "25s", value_parser = depute::config::duration::parse)]
    grace: Duration,
    #[command(flatten)]
    cluster: Option<cluster::Args>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    depute::providers::raise_file_limit();
    let levels = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO).with_default(Level::WARN);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(false)
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(levels).with(lines).init();
    match run(args).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            if error.may_pass() { ExitCode::FAILURE } else { BAD_SETUP.into() }
        }
    }
}

async fn run(args: Args) -> Result<(), Error> {
    let stop = stop_on_signal().map_err(|error| Error::Setup(format!("signals cannot be handled: {error}")))?;
    let config = Config::load(&args.config)?;
    let listener = TcpListener::bind(&args.listen).await;
    let listener = listener.map_err(|error| Error::Setup(format!("--listen {}: {error}", args.listen)))?;
    match args.cluster {
        Some(node) => cluster::run(node, config, listener, args.grace, stop).await,
        None => single::run(config, listener, args.grace, stop).await,
    }
}

/// A token that fires at the first SIGTERM or Ctrl-C. The second ends the process, which loses no more than a crash.
fn stop_on_signal() -> io::Result<CancellationToken> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = CancellationToken::new();
    let asked = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if asked.is_cancelled() {
                std::process::exit(INTERRUPTED);
            }
            tracing::info!("draining; a second signal stops at once");
            asked.cancel();
        }
    });
    Ok(stop)
}
