//! Runs with side effects, while the parts of the cluster are killed, frozen, cut off and restarted.

mod script;

use std::{
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use nix::sys::signal::Signal;

use self::script::{ASKS, Script, right_answer};
use super::{
    caller::{Caller, Task},
    process::wait_for,
    site::{API, Site, WORKERS},
};

const SETTINGS: &str = "permissions = { allow = ['shell'], ask = ['write'] }
    agents.max_concurrent = 64
    models.'script/usual'.max_output_tokens = 100";
/// For each fault: the runs of the tenant `ample`, which must all complete, and those of a tenant of the fault's own, whose
/// allowance of tokens pays for about half of them.
const AMPLE_RUNS: usize = 26;
const SHORT_RUNS: usize = 6;
const SHORT_ALLOWANCE: usize = 40_000;
/// The heartbeat timeout, and 2 seconds.
const LONGEST_MOVE: Duration = Duration::from_secs(12);
/// Longer than a lease lasts, and than a run tries a write again.
const LONG_OUTAGE: Duration = Duration::from_secs(18);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Fault {
    /// SIGTERM to each worker in turn
    Drain,
    /// SIGKILL to a worker
    Kill,
    /// A worker is suspended until its runs have moved
    Freeze,
    /// A worker still reaches Postgres, but not Temporal, until its runs have moved
    CutFromTemporal,
    /// The reverse
    CutFromPostgres,
    /// Postgres crashes, and is started again at once
    RestartPostgres,
    /// The same, after 18 seconds
    PostgresOutage,
    /// Temporal is killed, and started again after 10 seconds
    TemporalOutage,
    /// SIGKILL to the API node while it takes tasks
    KillApi,
}

struct Submitted {
    caller: Caller,
    prompt: String,
    task: Task,
}

/// Unless it `is_timed`, a run may take any time to move.
pub(super) fn run(binary: &Path, faults: &[Fault], is_timed: bool) -> Result<()> {
    let short_settings = format!("allowance = {{ tokens = {SHORT_ALLOWANCE}, per = 'month' }}\nmax_runs = 4");
    let short_names: Vec<&str> = (0..faults.len()).map(|round| &*format!("short{round}").leak()).collect();
    let mut tenants = vec![("ample", "allowance = { tokens = 1_000_000_000, per = 'month' }")];
    tenants.extend(short_names.iter().map(|&name| (name, &*short_settings)));

    Site::new(binary, Script::default(), SETTINGS, &tenants)?.run(|site| {
        println!("fault            completed  over allowance  of it billed  repeated requests  moved in");
        for (&fault, short) in faults.iter().zip(short_names) {
            let moved_in = one_round(site, short, fault).with_context(|| format!("under the fault {fault:?}"))?;
            let is_late = is_timed && fault == Fault::Kill && moved_in > Some(LONGEST_MOVE);
            ensure!(!is_late, "a killed worker's run stood still for more than {LONGEST_MOVE:?}");
        }
        let (appended, in_doubt) = site.model.model().check_effects(&site.path(""))?;
        println!("{appended} lines were appended, each once, and {in_doubt} calls were reported as in doubt");
        Ok(())
    })
}

/// Prints a row of the table, and gives its last column.
fn one_round(site: &mut Site<Script>, short: &'static str, fault: Fault) -> Result<Option<Duration>> {
    let began = Instant::now();
    // A worker that reaches Postgres would finish short runs before Temporal missed it.
    let latency = Duration::from_secs(if fault == Fault::CutFromTemporal { 4 } else { 1 });
    site.model.model().latency = latency;
    site.model.model().repeats = 0;
    let prompt = |tenant, number| format!("{tenant}-{short}x{number}{}", if number % 4 == 3 { ASKS } else { "" });
    let mut tasks = Vec::new();
    for (tenant, count) in [("ample", AMPLE_RUNS), (short, SHORT_RUNS)] {
        for number in 0..count {
            tasks.push(submit(site.caller(tenant), prompt(tenant, number))?);
        }
    }
    wait_for("every run to begin", || {
        Ok((0..AMPLE_RUNS).all(|number| site.model.model().requests.contains_key(&prompt("ample", number))))
    })?;
    thread::sleep(Duration::from_millis(fastrand::u64(0..2000)));

    let moved_in = inflict(site, fault, began, &mut tasks)?;
    site.model.model().latency = Duration::from_millis(50);
    let completed = see_through(&mut tasks)?;
    let model = site.model.model();
    let (stopped, billed, repeats) = (tasks.len() - completed, model.tokens[short], model.repeats);
    let (name, moved) = (format!("{fault:?}"), moved_in.map_or(String::new(), |time| format!("{time:.1?}")));
    println!("{name:16}{completed:>10}{stopped:>16}{:>13}%{repeats:>19}{moved:>10}", billed * 100 / SHORT_ALLOWANCE);
    ensure!(billed <= SHORT_ALLOWANCE, "the model has billed {billed} tokens, which is more than the allowance");
    ensure!(stopped > 0, "the allowance was never reached, and so not tried");
    ensure!(repeats == 0 || !matches!(fault, Fault::Drain | Fault::KillApi), "{repeats} requests were sent again");
    Ok(moved_in)
}

/// Sends the message again until it is taken, as a client would.
fn submit(caller: Caller, prompt: String) -> Result<Submitted> {
    let mut answer = caller.submit(&prompt);
    let taken = wait_for("a task to be taken", || {
        if answer.is_err() {
            answer = caller.submit(&prompt);
        }
        Ok(answer.is_ok())
    });
    let task = answer?;
    taken.map(|()| Submitted { caller, prompt, task })
}

/// Causes a fault and mends it. If it makes a worker's runs move, this gives how long the last of them took to go on.
fn inflict(
    site: &mut Site<Script>,
    fault: Fault,
    began: Instant,
    tasks: &mut Vec<Submitted>,
) -> Result<Option<Duration>> {
    // A run that asks may be parked, and one of `short` may have ended.
    let runs_on = |worker: usize| {
        let mut runs = site.model.model().runs_on(site.nodes[worker].client, began);
        runs.retain(|prompt| prompt.starts_with("ample") && !prompt.ends_with(ASKS));
        (worker, runs)
    };
    let (victim, runs) = WORKERS.map(runs_on).into_iter().max_by_key(|(_, runs)| runs.len()).context("no worker")?;
    let (client, struck) = (site.nodes[victim].client, Instant::now());
    let until_moved = |site: &Site<Script>| {
        wait_for("a worker's runs to move", || {
            let model = site.model.model();
            Ok(runs.iter().all(|run| model.answered.contains(run) || model.moved_at(run, client, struck).is_some()))
        })?;
        let last = runs.iter().filter_map(|run| site.model.model().moved_at(run, client, struck)).max();
        last.map(|last| Some(last - struck)).context("the fault came too late for any run to move")
    };
    let mut moved_in = None;
    match fault {
        Fault::Drain | Fault::Kill => {
            site.stop(victim, if fault == Fault::Kill { Signal::SIGKILL } else { Signal::SIGTERM })?;
            moved_in = until_moved(site)?;
            site.start(victim)?;
            if fault == Fault::Drain {
                site.stop(1 - victim, Signal::SIGTERM).and_then(|()| site.start(1 - victim))?;
            }
        }
        Fault::Freeze => {
            site.nodes[victim].process()?.signal(Signal::SIGSTOP)?;
            moved_in = until_moved(site)?;
            site.nodes[victim].process()?.signal(Signal::SIGCONT)?;
        }
        Fault::CutFromTemporal | Fault::CutFromPostgres => {
            let node = &site.nodes[victim];
            let link = if fault == Fault::CutFromTemporal { &node.to_temporal } else { &node.to_postgres };
            link.set_cut(true);
            moved_in = until_moved(site)?;
            link.set_cut(false);
        }
        Fault::RestartPostgres | Fault::PostgresOutage => {
            site.postgres.crash()?;
            thread::sleep(if fault == Fault::PostgresOutage { LONG_OUTAGE } else { Duration::ZERO });
            site.postgres.resume()?;
        }
        Fault::TemporalOutage => tasks.push(submit_without_temporal(site, tasks)?),
        Fault::KillApi => tasks.extend(submit_to_a_dying_node(site, tasks)?),
    }
    Ok(moved_in)
}

/// Its caller gets an error, and does not try again. The task was stored, so it must run all the same.
fn submit_without_temporal(site: &mut Site<Script>, earlier: &[Submitted]) -> Result<Submitted> {
    let (caller, prompt) = (site.caller("ample"), format!("ample-after{}", earlier[0].task.id()));
    let began = Instant::now();
    site.temporal.kill()?;
    ensure!(caller.submit(&prompt).is_err(), "a task was taken without Temporal");
    thread::sleep(Duration::from_secs(10).saturating_sub(began.elapsed()));
    site.temporal.resume()?;
    wait_for("a stored task to reach Temporal", || Ok(site.model.model().requests.contains_key(&prompt)))?;
    submit(caller, prompt)
}

fn submit_to_a_dying_node(site: &mut Site<Script>, earlier: &[Submitted]) -> Result<Vec<Submitted>> {
    let (caller, id) = (site.caller("ample"), earlier[0].task.id());
    thread::scope(|scope| {
        let callers: Vec<_> =
            (0..8).map(|n| scope.spawn(move || submit(caller, format!("ample-after{id}x{n}")))).collect();
        thread::sleep(Duration::from_millis(fastrand::u64(0..30)));
        site.stop(API, Signal::SIGKILL).and_then(|()| site.start(API))?;
        callers.into_iter().map(|caller| caller.join().ok().context("a caller has panicked")?).collect()
    })
}

/// Approves what is asked until every task has ended, checks how each did, and gives how many have completed.
fn see_through(tasks: &mut [Submitted]) -> Result<usize> {
    let mut completed = 0;
    let mut open: Vec<_> = tasks.iter_mut().collect();
    let ended = wait_for("every task to end", || {
        thread::sleep(Duration::from_millis(200));
        for submitted in std::mem::take(&mut open) {
            let Submitted { caller, prompt, task } = submitted;
            // The API node may not have its connections back yet.
            if let Ok(now) = caller.get(task.id()) {
                *task = now;
            }
            match task.state() {
                "COMPLETED" if task.answer() == right_answer(prompt) => completed += 1,
                _ if caller.tenant != "ample" && task.text("/metadata/status") == "budget_exhausted" => {}
                "INPUT_REQUIRED" => {
                    drop(caller.approve(task));
                    open.push(submitted);
                }
                "SUBMITTED" | "WORKING" => open.push(submitted),
                _ => bail!("{prompt} has ended wrongly: {}", task.0),
            }
        }
        Ok(open.is_empty())
    });
    ended.map(|()| completed).with_context(|| format!("the first that is open: {:?}", open.first().map(|it| &it.task)))
}
