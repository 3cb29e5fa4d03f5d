//! How tenants share the workers: turns, `max_runs`, cancellations and schedules.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;

use super::{
    caller::Caller,
    process::wait_for,
    site::{Site, WORKERS},
};
use crate::model_server::{Message, Model, Request};

const QUEUED: u64 = 1000;
const RUN_TIME: Duration = Duration::from_secs(3);
const CAP: usize = 3;
const JOB: &str =
    "[[job]]\nid = 'tick'\ncron = '*/2 * * * * *'\ntimezone = 'Europe/Oslo'\nagent = 'general'\ntask = 'tick'";

/// Answers each task with itself, in one request.
pub(super) struct Echo {
    latency: Duration,
    /// Each task, and when it was asked.
    asked: Vec<(String, Instant)>,
}

impl Echo {
    pub(super) fn taking(latency: Duration) -> Self {
        Self { latency, asked: Vec::new() }
    }

    fn times_of(&self, prefix: &str) -> Vec<Instant> {
        self.asked.iter().filter(|(task, _)| task.starts_with(prefix)).map(|(_, at)| *at).collect()
    }
}

impl Model for Echo {
    fn answer(&mut self, request: Request) -> Option<Message> {
        self.asked.push((request.task().to_owned(), Instant::now()));
        Some(Message::answer(request.task()))
    }

    fn latency(&self) -> Duration {
        self.latency
    }
}

/// How long a run takes, as its caller sees it.
pub(super) fn time_one(caller: Caller, prompt: &str) -> Result<Duration> {
    let began = Instant::now();
    let task = caller.run(prompt)?;
    ensure!(task.answer() == prompt, "{prompt} has ended wrongly: {}", task.0);
    Ok(began.elapsed())
}

/// One tenant queues a thousand runs for eight places, and another then runs one at a time.
pub(super) fn fairness(binary: &Path) -> Result<()> {
    Site::new(binary, Echo::taking(RUN_TIME), "server.max_runs = 4", &[("big", ""), ("small", "")])?.run(|site| {
        let (big, small) = (site.caller("big"), site.caller("small"));
        time_one(small, "warm-up")?;
        let alone = time_one(small, "alone")?;
        let (mut submitted, mut longest) = (0, Duration::ZERO);
        for probe in 0..5 {
            // The surplus makes up for the runs that begin meanwhile.
            while let queued = site.count("SELECT count(*) FROM depute.tasks WHERE state = 'submitted'")?
                && queued < QUEUED
            {
                for _ in queued..QUEUED + 10 {
                    submitted += 1;
                    big.submit(&format!("flood {submitted}"))?;
                }
            }
            longest = longest.max(time_one(small, &format!("probe {probe}"))?);
        }
        let delay = longest.saturating_sub(alone);
        println!("a run takes {alone:.2?} alone, and at most {delay:.2?} more behind {QUEUED} of another tenant");
        ensure!(delay <= alone, "that is more than one run's time");
        Ok(())
    })
}

pub(super) fn caps_and_schedules(binary: &Path) -> Result<()> {
    let latency = Duration::from_millis(400);
    let tenants = [("capped", &*format!("max_runs = {CAP}")), ("timed", "schedule = 'jobs.toml'")];
    let site = Site::new(binary, Echo::taking(latency), "", &tenants)?;
    fs::write(site.path("jobs.toml"), JOB)?;
    let began = Instant::now();
    site.run(|site| {
        check_cap(site, latency)?;
        check_schedule(site, began)?;
        check_cancelling(site)
    })
}

fn check_cap(site: &Site<Echo>, latency: Duration) -> Result<()> {
    const RUNS: usize = 24;
    let caller = site.caller("capped");
    let tasks = (0..RUNS).map(|number| caller.submit(&format!("capped {number}"))).collect::<Result<Vec<_>>>()?;
    for task in tasks {
        wait_for("a capped tenant's runs", || Ok(caller.get(task.id())?.state() == "COMPLETED"))?;
    }
    let times = site.model.model().times_of("capped");
    let in_flight = |at: &Instant| times.iter().filter(|&&other| other <= *at && *at < other + latency).count();
    let most = times.iter().map(in_flight).max().unwrap_or_default();
    ensure!(times.len() == RUNS && most <= CAP, "{} requests came, up to {most} at once", times.len());
    println!("{RUNS} runs under `max_runs = {CAP}` ran {most} at a time");
    Ok(())
}

/// Both workers have the schedule. Once it is changed in the settings, a worker's start replaces it.
fn check_schedule(site: &mut Site<Echo>, began: Instant) -> Result<()> {
    wait_for("four firings", || Ok(site.model.model().times_of("tick").len() >= 4))?;
    let listed = || site.temporal.ask("schedule list --output jsonl");
    wait_for("one schedule to be listed", || Ok(listed()?.lines().count() == 1))?;
    let fired = site.count("SELECT count(*) FROM depute.tasks WHERE tenant = 'timed'")?;
    let periods = began.elapsed().as_secs() / 2 + 1;
    ensure!(fired <= periods, "a job has fired {fired} times in at most {periods} of its periods");
    println!("a job that two workers know fired {fired} times in at most {periods} of its periods");

    fs::write(site.path("jobs.toml"), JOB.replace("*/2 * * * * *", "0 9 29 feb 7"))?;
    site.stop(WORKERS[0], Signal::SIGTERM).and_then(|()| site.start(WORKERS[0]))?;
    wait_for("the changed job to replace the old", || {
        let listed = site.temporal.ask("schedule list --output jsonl")?;
        Ok(listed.lines().count() == 1 && listed.contains("0 9 29 feb 7"))
    })
}

/// A run on a worker and one that waits for its turn are cancelled through the API node, and the next in line goes on.
fn check_cancelling(site: &Site<Echo>) -> Result<()> {
    site.model.model().latency = Duration::from_secs(3600);
    let caller = site.caller("capped");
    let mut tasks = Vec::new();
    for number in 0..CAP + 2 {
        tasks.push(caller.submit(&format!("endless {number}"))?);
        let in_line = "SELECT count(*) FROM depute.tasks WHERE place IS NOT NULL";
        wait_for("a task to be in line", || Ok(site.count(in_line)? == number as u64 + 1))?;
    }
    wait_for("the first to begin", || Ok(site.model.model().times_of("endless").len() == CAP))?;
    let began = Instant::now();
    for task in [&tasks[CAP], &tasks[0]] {
        ensure!(caller.cancel(task.id())?.state() == "CANCELED", "a task was not cancelled");
    }
    let took = began.elapsed();
    let last = format!("endless {}", CAP + 1);
    wait_for("the next in line", || Ok(!site.model.model().times_of(&last).is_empty()))
        .context("after a cancellation")?;
    ensure!(site.model.model().times_of("endless").len() == CAP + 1, "a cancelled task has begun");
    println!("a waiting and a running task were cancelled in {took:.2?}");
    Ok(())
}
