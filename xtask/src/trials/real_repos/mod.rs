//! Scripted fixers mend real projects in worktrees, with no settings but the grants to write and to run commands.

mod projects;

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use serde_json::json;

use self::projects::{Bug, Kind, RealProject};
use super::{
    repository::{bash, commit_all},
    snapshot::{Snapshot, described},
    stub::{self, Script},
};
use crate::{
    project::{Project, Run, command},
    scratch::{Delegation, Scratch},
};

/// Stands between the results of a worker's three calls, in its answer.
const SEPARATOR: &str = "\n-- next call --\n";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The projects to try [default: all]
    projects: Vec<Kind>,
    /// The binary to try [default: a fresh debug build]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

/// An agent that runs a test, edits one file, and runs the test again.
struct Worker<'a> {
    name: String,
    bug: &'a Bug,
    /// Whether it removes the bug. If not, it brings it in.
    is_fixer: bool,
}

pub(super) fn run(project: &Project, args: Args) -> Result<()> {
    let binary = project.binary(args.binary)?;
    let cache = project.target.join("real-repos");
    fs::create_dir_all(&cache)?;
    let kinds = if args.projects.is_empty() { Kind::value_variants() } else { &args.projects };
    let mut failures = 0;
    for kind in kinds {
        let real = kind.project();
        let mut scratch = Scratch::new(&binary)?;
        match try_project(&mut scratch, &real, &cache) {
            Ok(()) => println!("{}: three fixes came back, and the breaker saw its test fail", real.title),
            Err(error) => {
                println!("{}: FAILED: {error:#}\nthe files are kept in {}", real.title, scratch.keep().display());
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "{failures} of {} projects failed", kinds.len());
    Ok(())
}

fn try_project(scratch: &mut Scratch, real: &RealProject, cache: &Path) -> Result<()> {
    let fixers = real.bugs.iter().zip(1..).map(|(bug, n)| Worker { name: format!("fixer{n}"), bug, is_fixer: true });
    let breaker = Worker { name: "breaker".into(), bug: &real.breakage, is_fixer: false };
    let workers: Vec<_> = fixers.chain([breaker]).collect();
    set_up(scratch, real, cache).context("in setting the project up")?;
    plant_bugs(scratch, real).context("in planting the bugs")?;
    script_workers(scratch, real, &workers)?;
    commit_all(scratch)?;

    let before = Snapshot::of(&scratch.workspace())?;
    let records = stub::complete(scratch, &["run", "Fix the failing tests."])?.delegations;
    let after = Snapshot::of(&scratch.workspace())?;
    ensure!(after == before, "the workers changed the user's folder: {}", before.difference(&after));

    let mut faults = Vec::new();
    for worker in &workers {
        let record = records.iter().find(|it| it.agent_id == worker.name).context("a worker did not start")?;
        faults.extend(check_worker(real, worker, record).err().map(|fault| format!("{}: {fault}", worker.name)));
        let verb = if worker.is_fixer { "apply" } else { "discard" };
        faults.extend(scratch.depute(&["agent", verb, &record.id]).read().err().map(|fault| fault.to_string()));
    }
    faults.extend(check_result(scratch, real, &before).err().map(|fault| format!("{fault:#}")));
    ensure!(faults.is_empty(), "\n{}", faults.join("\n"));
    Ok(())
}

/// Fetches and installs the project, and checks that its suite passes as it comes.
fn set_up(scratch: &mut Scratch, real: &RealProject, cache: &Path) -> Result<()> {
    // The registries' clients need the developer's own environment, for its mirrors, proxies and certificates.
    let mut install = command("bash");
    install.args(["-ec", &format!("exec >&2; {}", real.install)]).current_dir(scratch.workspace());
    install.env("CACHE", cache).env("PIP_CACHE_DIR", cache.join("pip")).env("npm_config_cache", cache.join("npm"));
    install.read()?;

    // The user has a home folder of their own, in which rustup and cargo would find nothing.
    let home = env::home_dir().context("there is no home folder")?;
    for (name, usual) in [("RUSTUP_HOME", ".rustup"), ("CARGO_HOME", ".cargo")] {
        scratch.export(name, env::var_os(name).unwrap_or_else(|| home.join(usual).into()));
    }
    if let Some(venv) = real.venv.map(|venv| scratch.workspace().join(venv)) {
        let path = env::var_os("PATH").unwrap_or_default();
        scratch.export("PATH", env::join_paths([venv.join("bin")].into_iter().chain(env::split_paths(&path)))?);
        scratch.export("VIRTUAL_ENV", venv);
    }
    bash(scratch, real.suite).read().map(drop)
}

/// Also runs the tests as the user would have, so that the caches hold the faulty code.
fn plant_bugs(scratch: &Scratch, real: &RealProject) -> Result<()> {
    for bug in &real.bugs {
        let path = scratch.workspace().join(real.path_of(bug));
        let text = fs::read_to_string(&path)?;
        ensure!(text.matches(bug.right).count() == 1, "{} does not hold `{}` exactly once", bug.file, bug.right);
        fs::write(path, text.replace(bug.right, bug.wrong))?;
    }
    for bug in &real.bugs {
        ensure!(bash(scratch, &real.test_of(bug)).read().is_err(), "`{}` does not notice its bug", bug.test);
    }
    Ok(())
}

fn script_workers(scratch: &Scratch, real: &RealProject, workers: &[Worker<'_>]) -> Result<()> {
    let mut script = Script::default();
    let mut delegations = Vec::new();
    for Worker { name, bug, is_fixer } in workers {
        let (old, new) = if *is_fixer { (bug.wrong, bug.right) } else { (bug.right, bug.wrong) };
        let edit = stub::call("edit_file", json!({"path": real.path_of(bug), "old": old, "new": new}));
        let test = stub::shell_with_status(&real.test_of(bug));
        let answer = ["{{result.1}}", "{{result.2}}", "{{result.3}}"].join(SEPARATOR);
        script.add(name, &[test.clone(), edit, test], &answer);
        stub::define_worker(scratch, name, "worktree")?;
        delegations.push(stub::call("__delegate_to", json!({"target_agent_id": name, "task": bug.test})));
    }
    script.add("lead", &delegations, "Done.");
    script.install(scratch)
}

fn check_worker(real: &RealProject, worker: &Worker<'_>, record: &Delegation) -> Result<()> {
    let results: Vec<_> = record.result.split(SEPARATOR).collect();
    let [first, _edit, second] = results[..] else { bail!("its answer is not its results: {results:?}") };
    let (failing, passing) = if worker.is_fixer { (first, second) } else { (second, first) };
    ensure!(stub::exit_status(passing) == Some(0), "its test failed on the right code:\n{}", tail(passing));
    // A test that could not even start also ends with an error.
    let has_failed = stub::exit_status(failing).is_some_and(|status| status != 0);
    let saw_the_bug = has_failed && failing.contains(worker.bug.symptom);
    ensure!(saw_the_bug, "its test did not fail with `{}` on the wrong code:\n{}", worker.bug.symptom, tail(failing));

    if let Some(own) = real.own_crate {
        let compiled = record.result.lines().filter_map(|line| line.trim().strip_prefix("Compiling "));
        let dependencies: Vec<_> = compiled.filter(|name| !name.starts_with(own)).collect();
        ensure!(dependencies.is_empty(), "it compiled dependencies: {dependencies:?}");
    }
    let expected = Some(vec![real.path_of(worker.bug)]);
    ensure!(record.files_changed == expected, "its `files_changed` is {:?}", record.files_changed);
    Ok(())
}

/// Checks that the applies changed nothing but the bugs, and that the project's suite passes.
fn check_result(scratch: &Scratch, real: &RealProject, before: &Snapshot) -> Result<()> {
    let after = Snapshot::of(&scratch.workspace())?;
    let mended: Vec<_> = real.bugs.iter().map(|bug| PathBuf::from(real.path_of(bug))).collect();
    let others: Vec<_> = before.differing_paths(&after).filter(|path| !mended.contains(path)).collect();
    ensure!(others.is_empty(), "the applies also changed {}", described(others));
    bash(scratch, real.suite).read().map(drop).context("the suite fails in the user's folder")
}

/// The last lines of a command's output.
fn tail(output: &str) -> String {
    let lines: Vec<_> = output.lines().collect();
    lines[lines.len().saturating_sub(12)..].iter().map(|line| format!("    {line}\n")).collect()
}
