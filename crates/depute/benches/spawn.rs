//! Spawn to result through the library, with a provider in memory: `cargo bench -p depute --no-default-features`.

use std::{error::Error, fs, time::Instant};

use depute::{
    AgentDefinition, Host, Paths, SpawnRequest, Status, async_trait,
    llm::{Endpoint, LlmError, LlmProvider, Reply, Request, Usage},
};
use tokio::{runtime::Builder, task::JoinSet};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

struct Prompt;

#[async_trait]
impl LlmProvider for Prompt {
    async fn complete(&self, _: Request<'_>) -> std::result::Result<Reply, LlmError> {
        Ok(Reply { usage: Some(Usage::new(20, 2)), ..Reply::text("done") })
    }
}

fn main() -> Result<()> {
    for (name, threads, clients, has_idle_subscriber) in
        [("one at a time", 0, 1, false), ("500 at once, two threads", 2, 500, false), ("idle subscriber", 0, 1, true)]
    {
        let runtime = match threads {
            0 => Builder::new_current_thread().enable_all().build()?,
            threads => Builder::new_multi_thread().worker_threads(threads).enable_all().build()?,
        };
        for runs in [10_000, 100_000] {
            let host = host()?;
            let _subscriber = has_idle_subscriber.then(|| host.manager().subscribe());
            let start = Instant::now();
            runtime.block_on(async {
                let clients: JoinSet<_> = (0..clients).map(|_| client(host.clone(), runs / clients)).collect();
                clients.join_all().await.into_iter().collect::<Result<()>>()
            })?;
            println!("{runs:7} runs, {name:26} {:8.1?} each, {} resident", start.elapsed() / runs, resident());
        }
    }
    Ok(())
}

fn host() -> Result<Host> {
    let settings = "model = 'memory/m'\njournal.enabled = false".parse()?;
    let builder = Host::builder(settings, Paths::from_env()?).without_agent_files();
    Ok(builder.provider(Endpoint::new("memory", Prompt)).agent(AgentDefinition::new("worker", "")).build()?)
}

async fn client(host: Host, runs: u32) -> Result<()> {
    for _ in 0..runs {
        let record = host.manager().spawn(SpawnRequest::new("worker", "go")).await?.wait().await;
        assert_eq!((record.status, &*record.result), (Status::Completed, "done"));
    }
    Ok(())
}

fn resident() -> String {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap_or("an unknown amount").trim().to_owned()
}
