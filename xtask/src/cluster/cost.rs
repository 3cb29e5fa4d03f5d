//! The CPU that the cluster spends on a fan-out, beside pydantic-ai on DBOS, and on a run that does next to nothing.

use std::{
    fs,
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{
    site::{Cpu, Site},
    turns::{Echo, time_one},
};
use crate::{
    model_server::{Function, Message, Model, Request},
    project::{Project, Run, command},
};

const PEER_PACKAGES: [&str; 2] = ["pydantic-ai-slim[openai,dbos]==2.85.0", "dbos==3.9.0"];
const PEER_SCRIPT: &str = "xtask/bench/dbos_peer.py";
/// The number that the peer's requests carry.
const PEER: usize = 0;
const WORKERS: usize = 32;
const READS: usize = 4;
const FILE_BYTES: usize = 4096;
const ROUNDS: u32 = 10;
const PEER_ROUNDS: u32 = 3;
const LEAST_RATIO: f64 = 20.0;

/// A lead delegates to all its workers in one step. Each reads a file once in each of its steps, and then answers.
#[derive(Default)]
struct FanOut {
    requests: usize,
}

impl Model for FanOut {
    fn answer(&mut self, request: Request) -> Option<Message> {
        self.requests += 1;
        let (task, results) = (request.task(), request.results());
        let calls = match task.strip_prefix("part ") {
            Some(part) if results.len() == READS => {
                let has_read = results.iter().all(|result| result.len() >= FILE_BYTES);
                return has_read.then(|| Message::answer(format!("<{part}>")));
            }
            Some(_) => vec![Function::new("read_file", &json!({"path": format!("data-{}.txt", results.len())}))],
            None if results.is_empty() => (0..WORKERS).map(|part| delegation(request.client, part)).collect(),
            None => {
                let has_all = (0..WORKERS).all(|part| results.iter().any(|it| it.contains(&format!("<{part}>"))));
                return has_all.then(|| Message::answer(task));
            }
        };
        Some(Message::calling(&request.call_prefix(), calls))
    }
}

fn delegation(client: usize, part: usize) -> Function {
    let task = format!("part {part}");
    match client {
        PEER => Function::new("delegate", &json!({"task": task})),
        _ => Function::new("__delegate_to", &json!({"target_agent_id": "explore", "task": task})),
    }
}

/// Only an optimised build is held to the target.
pub(super) fn beside_the_peer(project: &Project, binary: &Path, is_optimised: bool) -> Result<()> {
    let packages = project.target.join("dbos-peer");
    if !packages.join("dbos").exists() {
        command("python3")
            .args(["-m", "pip", "install", "--quiet", "--target"])
            .arg(&packages)
            .args(PEER_PACKAGES)
            .run()?;
    }
    let settings = format!("agents.max_concurrent = {WORKERS}");
    let site = Site::new(binary, FanOut::default(), &settings, &[("acme", "")])?;
    for step in 0..READS {
        fs::write(
            site.path(&format!("acme/data-{step}.txt")),
            format!("{:63}\n", "Some data.").repeat(FILE_BYTES / 64),
        )?;
    }
    site.run(|site| {
        let caller = site.caller("acme");
        (0..4).try_for_each(|round| time_one(caller, &format!("warm-up {round}")).map(drop))?;
        let before = site.cpu()?;
        (0..ROUNDS).try_for_each(|round| time_one(caller, &format!("round {round}")).map(drop))?;
        println!("CPU for one fan-out of {WORKERS} workers with {READS} steps each");
        let own = print_shares("depute", &before, &site.cpu()?, ROUNDS);

        // The first round, which also loads the packages and makes the tables, drops out of the difference.
        let warm_up = run_peer(project, site, &packages, 1)?;
        let longer = run_peer(project, site, &packages, 1 + PEER_ROUNDS)?;
        let peer = print_shares("pydantic-ai on DBOS", &warm_up, &longer, PEER_ROUNDS);

        let (requests, runs) = (site.model.model().requests, 4 + ROUNDS + 2 + PEER_ROUNDS);
        ensure!(requests == runs as usize * (2 + WORKERS * (READS + 1)), "{runs} runs made {requests} requests");
        let ratio = peer.div_duration_f64(own);
        println!("the peer takes {ratio:.1} times as much; the target for an optimised build is {LEAST_RATIO}");
        ensure!(ratio >= LEAST_RATIO || !is_optimised, "the target is missed");
        Ok(())
    })
}

/// The CPU of the peer's process and of Postgres, in a database of its own.
fn run_peer(
    project: &Project,
    site: &Site<FanOut>,
    packages: &Path,
    rounds: u32,
) -> Result<[(&'static str, Duration); 2]> {
    let database = format!("peer{rounds}");
    site.postgres.ask("postgres", &format!("CREATE DATABASE {database}"))?;
    let python = command("python3").args(["-c", "import sys; print(sys.executable)"]).read()?;
    let mut peer = Command::new(python.trim());
    peer.env_clear().env("HOME", site.path("acme")).env("PYTHONPATH", packages).current_dir(site.path("acme"));
    peer.env("DATABASE_URL", format!("{}/{database}?sslmode=disable", site.postgres.url()));
    peer.arg(project.root.join(PEER_SCRIPT)).args([site.model.url(PEER), rounds.to_string()]);

    let before = site.postgres.process()?.cpu()?;
    let printed = peer.read()?;
    let seconds = printed.lines().last().context("the peer has printed nothing")?.parse()?;
    Ok([("Python", Duration::from_secs_f64(seconds)), ("Postgres", site.postgres.process()?.cpu()? - before)])
}

/// Keeps the cluster busy with runs of one request each.
pub(super) fn of_small_runs(binary: &Path) -> Result<()> {
    const CALLERS: u32 = 32;
    const EACH: u32 = 20;
    let tenant = ("acme", "allowance = { tokens = 1_000_000_000, per = 'month' }");
    Site::new(binary, Echo::taking(Duration::ZERO), "", &[tenant])?.run(|site| {
        let caller = site.caller("acme");
        let load = |name: &str, each: u32| {
            thread::scope(|scope| {
                let call = |own| (0..each).try_for_each(|n| time_one(caller, &format!("{name} {own} {n}")).map(drop));
                let callers: Vec<_> = (0..CALLERS).map(|own| scope.spawn(move || call(own))).collect();
                callers.into_iter().try_for_each(|caller| caller.join().ok().context("a caller has panicked")?)
            })
        };
        load("warm-up", 2)?;
        let size = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables";
        let (bytes, before, began): (_, Cpu, _) = (site.count(size)?, site.cpu()?, Instant::now());
        load("run", EACH)?;
        let (took, runs) = (began.elapsed(), CALLERS * EACH);
        println!("CPU for one run of one request, from {runs} runs by {CALLERS} callers");
        print_shares("depute", &before, &site.cpu()?, runs);
        let (rate, bytes) = (f64::from(runs) / took.as_secs_f64(), (site.count(size)? - bytes) / u64::from(runs));
        println!("{rate:.1} runs a second, each of which adds {bytes} bytes to Postgres");
        Ok(())
    })
}

/// Prints what each part has spent on one of `runs`, and gives the sum.
fn print_shares(name: &str, before: &[(&str, Duration)], after: &[(&str, Duration)], runs: u32) -> Duration {
    let share = |((part, before), (_, after)): (&(_, _), &(_, Duration))| (*part, after.saturating_sub(*before) / runs);
    let shares: Vec<(&str, _)> = before.iter().zip(after).map(share).collect();
    let total = shares.iter().map(|(_, share)| *share).sum();
    let parts: Vec<_> = shares.iter().map(|(part, share)| format!("{part} {share:.1?}")).collect();
    println!("{name:>20} {total:>9.1?} = {}", parts.join(" + "));
    total
}
