//! Kills the real binary at random moments, resumes it, and checks that nothing was lost or done twice.
//!
//! A *round* is one run, from its prompt to its answer. Each process that works on it is one *life*.

mod message;
mod referee;
mod script;
mod server;

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::ExitStatus,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use self::{referee::MAX_CONCURRENT, server::Server};
use crate::{
    project::Project,
    scratch::{KillOnDrop, Report, Scratch},
};

/// A life that is not meant to be killed has hung if it takes longer.
const PATIENCE: Duration = Duration::from_secs(60);

const MAX_KILLS_IN_A_ROUND: usize = 4;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How often to kill it
    #[arg(long, default_value_t = 200)]
    kills: usize,
    /// Chooses the moments, as shares of the time that a whole run takes
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The binary to kill [default: a fresh debug build]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

#[derive(Default)]
struct Tally {
    kills: usize,
    kills_of_resumes: usize,
    requests: usize,
    repeats: usize,
    interrupted_calls: usize,
}

pub(crate) fn run(project: &Project, args: Args) -> Result<()> {
    let (binary, server) = (project.binary(args.binary)?, Server::start()?);
    let (mut rng, mut tally, mut rounds) = (fastrand::Rng::with_seed(args.seed), Tally::default(), 0);
    let mut whole = Duration::MAX;
    for _ in 0..3 {
        let start = Instant::now();
        play(&binary, &server, &[], &mut Tally::default()).context("in a run with no kill")?;
        whole = whole.min(start.elapsed());
    }
    while tally.kills < args.kills {
        rounds += 1;
        // The kills of one round fall at independent points of the whole run's progress.
        let count = rng.usize(1..=MAX_KILLS_IN_A_ROUND).min(args.kills - tally.kills);
        let mut points: Vec<_> = (0..count).map(|_| whole.mul_f64(rng.f64())).chain([Duration::ZERO]).collect();
        points.sort();
        let lifetimes: Vec<_> = points.array_windows().map(|[from, to]| *to - *from).collect();
        play(&binary, &server, &lifetimes, &mut tally)
            .with_context(|| format!("in round {rounds} of seed {}, killed after {lifetimes:?}", args.seed))?;
    }
    let Tally { kills, kills_of_resumes, requests, repeats, interrupted_calls } = tally;
    println!("{kills} kills, {kills_of_resumes} of them during a resume; all {rounds} runs gave the right answer");
    println!("{requests} requests, of which {repeats} repeated one that was in flight");
    println!("{interrupted_calls} calls were reported as interrupted, and every side effect happened once");
    Ok(())
}

/// Plays one round, in which a life is killed after each of `lifetimes`.
fn play(binary: &Path, server: &Server, lifetimes: &[Duration], tally: &mut Tally) -> Result<()> {
    let scratch = Scratch::new(binary)?;
    script::prepare(&scratch)?;
    server.referee().begin_round();
    let answer = Round { scratch: &scratch, server }.live_to_the_end(lifetimes, tally);
    // What the server saw go wrong is the cause of whatever followed.
    let verdict = server.referee().end_round(tally).and(answer).and_then(|report| script::check(&scratch, &report));
    verdict.with_context(|| format!("the files are kept in {}", scratch.keep().display()))
}

struct Round<'a> {
    scratch: &'a Scratch,
    server: &'a Server,
}

impl Round<'_> {
    fn live_to_the_end(&self, lifetimes: &[Duration], tally: &mut Tally) -> Result<Report> {
        let (mut lifetimes, mut is_resume) = (lifetimes.iter(), false);
        loop {
            let lifetime = lifetimes.next();
            let args: &[_] = if is_resume { &["resume"] } else { &["run", "--agent", "lead", script::PROMPT] };
            match self.live(args, *lifetime.unwrap_or(&PATIENCE))? {
                None => {
                    ensure!(lifetime.is_some(), "it hung:\n{}", self.printed("stderr")?);
                    tally.kills += 1;
                    tally.kills_of_resumes += usize::from(is_resume);
                    is_resume = true;
                }
                // It was killed before it had recorded or asked anything, so the user types the prompt again.
                Some(status) if is_resume && status.code() == Some(2) && self.server.referee().is_silent() => {
                    is_resume = false;
                }
                Some(status) => {
                    ensure!(status.success(), "`depute {}` failed ({status}):\n{}", args[0], self.printed("stderr")?);
                    return Ok(serde_json::from_str(&self.printed("stdout")?)?);
                }
            }
        }
    }

    /// Runs one process for at most `lifetime`. `None` if it was killed.
    fn live(&self, args: &[&str], lifetime: Duration) -> Result<Option<ExitStatus>> {
        let life = self.server.referee().begin_life();
        self.scratch.configure(&format!(
            r#"model = "crash/model"
            providers.crash = {{ kind = "openai", base_url = "http://{}/{life}", max_retries = 0 }}
            agents = {{ max_spawn_depth = 2, max_concurrent = {MAX_CONCURRENT} }}
            permissions.allow = ["write", "shell"]"#,
            self.server.address
        ))?;
        let file = |name| File::create(self.scratch.home().join(name));
        let mut child = KillOnDrop(self.scratch.depute(args).stdout(file("stdout")?).stderr(file("stderr")?).spawn()?);
        let deadline = Instant::now() + lifetime;
        while let Some(left) = deadline.checked_duration_since(Instant::now())
            && child.0.try_wait()?.is_none()
        {
            thread::sleep(left.min(Duration::from_millis(5)));
        }
        child.0.kill()?;
        Ok(Some(child.0.wait()?).filter(|status| status.code().is_some() || Instant::now() < deadline))
    }

    fn printed(&self, stream: &str) -> Result<String> {
        Ok(fs::read_to_string(self.scratch.home().join(stream))?)
    }
}
