//! One cluster on loopback: a database, Temporal, two workers, an API node and a scripted model.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::{
    caller::{Caller, token_of},
    postgres::Postgres,
    process::Process,
    relay::Relay,
    temporal::Temporal,
};
use crate::{
    loopback::free_port,
    model_server::{Model, Server},
};

/// Places in [`Site::nodes`].
pub(super) const WORKERS: [usize; 2] = [0, 1];
pub(super) const API: usize = 2;

pub(super) struct Site<M> {
    pub(super) nodes: Vec<Node>,
    pub(super) model: Server<M>,
    pub(super) temporal: Temporal,
    pub(super) postgres: Postgres,
    /// Settings for all nodes, in place of those that it makes.
    pub(super) settings_file: Option<PathBuf>,
    binary: PathBuf,
    settings: String,
    tenants: Vec<&'static str>,
    /// How many nodes have been started.
    starts: usize,
    folder: TempDir,
}

pub(super) struct Node {
    process: Option<Process>,
    /// The number that the requests of its present process carry.
    pub(super) client: usize,
    pub(super) to_postgres: Relay,
    pub(super) to_temporal: Relay,
    port: u16,
}

impl Node {
    pub(super) fn process(&mut self) -> Result<&mut Process> {
        self.process.as_mut().context("the node is down")
    }
}

/// The CPU that each part has used.
pub(super) type Cpu = [(&'static str, Duration); 4];

impl<M: Model> Site<M> {
    /// It starts all but the nodes. `settings` are lines of the server's file, and each tenant comes with those of its table.
    pub(super) fn new(binary: &Path, model: M, settings: &str, tenants: &[(&'static str, &str)]) -> Result<Self> {
        let (postgres, temporal, folder) = (Postgres::start()?, Temporal::start()?, TempDir::with_prefix("depute-")?);
        let mut settings = format!("{settings}\nserver.requests_per_minute = 1000000\n");
        for (name, lines) in tenants {
            fs::create_dir(folder.path().join(name))?;
            let variable = variable_of(name);
            settings += &format!("[tenants.{name}]\ntoken_env = '{variable}'\nworkspace = '{name}'\n{lines}\n");
        }
        let node = |_| {
            let (to_postgres, to_temporal) = (Relay::start(postgres.port)?, Relay::start(temporal.port)?);
            Ok(Node { process: None, client: 0, to_postgres, to_temporal, port: free_port()? })
        };
        let nodes = (0..=API).map(node).collect::<Result<_>>()?;
        let (model, tenants) = (Server::start(model)?, tenants.iter().map(|(name, _)| *name).collect());
        Ok(Self {
            nodes,
            model,
            temporal,
            postgres,
            settings_file: None,
            binary: binary.to_owned(),
            settings,
            tenants,
            starts: 0,
            folder,
        })
    }

    /// A path beside the server's file. Each tenant's workspace is there, under its name.
    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Starts the nodes, and has `trial` use them. If that fails, their logs are kept.
    pub(super) fn run<T>(mut self, trial: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let started = (0..=API).try_for_each(|node| self.start(node));
        let result = started.and_then(|()| trial(&mut self)).and_then(|value| self.check_alive().map(|()| value));
        self.folder.disable_cleanup(result.is_err());
        result.with_context(|| format!("the nodes' logs are in {}", self.folder.path().display()))
    }

    /// Starts a node as if on a new machine, which shares only the workspaces with the others.
    pub(super) fn start(&mut self, index: usize) -> Result<()> {
        self.starts += 1;
        let (node, client) = (&self.nodes[index], self.starts);
        let (home, file) = (self.path(&format!("home-{client}")), self.path(&format!("node-{client}.toml")));
        fs::create_dir(&home)?;
        fs::write(&file, self.model.settings(client) + &self.settings)?;

        let mut server = Command::new(&self.binary);
        server.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", &home).env("DEPUTE_HOME", home.join("depute"));
        server.env("PGPASSWORD", &self.postgres.password);
        server.envs(self.tenants.iter().map(|name| (variable_of(name), token_of(name))));
        server
            .arg("--config")
            .arg(self.settings_file.as_ref().unwrap_or(&file))
            .args(["--role", if index == API { "api" } else { "worker" }]);
        server.arg(format!("--listen=127.0.0.1:{}", node.port));
        server.arg(format!("--postgres=postgres://depute@127.0.0.1:{}/postgres", node.to_postgres.port));
        server.arg(format!("--temporal=http://127.0.0.1:{}", node.to_temporal.port));
        let process = Process::start(&mut server, &self.path(&format!("node-{client}.log")))?;

        let probe = Caller { port: node.port, tenant: "nobody" };
        self.nodes[index].process = Some(process.until_ready(|| probe.call("GET", "/health", "").is_ok())?);
        self.nodes[index].client = client;
        Ok(())
    }

    /// After SIGTERM, the node must exit with 0.
    pub(super) fn stop(&mut self, index: usize, signal: Signal) -> Result<()> {
        let status = self.nodes[index].process.take().context("the node is down")?.stop(signal)?;
        ensure!(signal != Signal::SIGTERM || status == Some(0), "a node exited with {status:?} after SIGTERM");
        Ok(())
    }

    pub(super) fn caller(&self, tenant: &'static str) -> Caller {
        Caller { port: self.nodes[API].port, tenant }
    }

    /// The number that a query of the cluster's database gives.
    pub(super) fn count(&self, sql: &str) -> Result<u64> {
        Ok(self.postgres.ask("postgres", sql)?.parse()?)
    }

    pub(super) fn cpu(&mut self) -> Result<Cpu> {
        let mut of_node = |index: usize| self.nodes[index].process()?.cpu();
        Ok([
            ("workers", of_node(WORKERS[0])? + of_node(WORKERS[1])?),
            ("API node", of_node(API)?),
            ("Temporal", self.temporal.process()?.cpu()?),
            ("Postgres", self.postgres.process()?.cpu()?),
        ])
    }

    fn check_alive(&mut self) -> Result<()> {
        self.nodes.iter_mut().filter_map(|node| node.process.as_mut()).try_for_each(Process::check_alive)
    }
}

fn variable_of(tenant: &str) -> String {
    format!("{}_TOKEN", tenant.to_uppercase())
}
