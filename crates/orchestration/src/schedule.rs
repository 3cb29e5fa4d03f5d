//! A schedule: jobs with cron expressions, and the waiting between their firings.

use std::{fmt, ops::ControlFlow, path::Path, sync::Arc, time::Duration};

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Year},
};
use depute_config::{ConfigError, text::read_text};
use depute_subagent::SpawnRequest;
use futures_util::{StreamExt, stream::FuturesUnordered};
use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};
use serde::Deserialize;
use toml::Spanned;

use crate::source::{Entry, Source};

/// The longest sleep. Timers do not follow the wall clock when it is set, or while the machine is suspended.
const CLOCK_CHECK: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScheduleFile {
    #[serde(default)]
    job: Vec<Spanned<Written>>,
}

/// A job as its file has it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    id: String,
    cron: String,
    timezone: Option<String>,
    agent: String,
    task: String,
}

/// A task, and the times at which it is due.
#[derive(Clone, Debug)]
pub struct ScheduledJob {
    written: Written,
    cron: Cron,
    zone: TimeZone,
}

/// Jobs whose ids are unique, and each of which has a time to come.
#[derive(Clone)]
pub struct Schedule {
    jobs: Vec<ScheduledJob>,
    source: Source,
    clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

/// What a job is about to wait for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wait {
    /// Its next firing, in its own time zone.
    pub until: ZonedDateTime,
    /// Whether any firing was passed over since its last, because that one began late or was still running.
    pub has_skipped: bool,
}

impl ScheduledJob {
    fn new(written: Written) -> Result<Self, String> {
        // As in Vixie cron, a job with no wildcard in its time fires once on a day when the clocks change.
        let parser = CronParser::builder().year(Year::Disallowed).fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = parser.parse(&written.cron).map_err(|error| format!("`cron = {:?}`: {error}", written.cron))?;
        let zone = match &written.timezone {
            Some(name) => TimeZone::get(name).map_err(|_| format!("`{name}` is no time zone, as `Europe/Oslo` is"))?,
            None => TimeZone::system(),
        };
        let job = Self { written, cron, zone };
        job.next_after(Timestamp::now()).ok_or_else(|| format!("`cron = {:?}` never comes", job.written.cron))?;
        Ok(job)
    }

    /// Its name within the schedule.
    pub fn id(&self) -> &str {
        &self.written.id
    }

    /// Its cron expression, as it was written.
    pub fn cron(&self) -> &str {
        &self.written.cron
    }

    /// The IANA name of its time zone, unless that is the system's and has none.
    pub fn time_zone(&self) -> Option<&str> {
        self.zone.iana_name()
    }

    /// What each firing asks of the gate.
    pub fn request(&self) -> SpawnRequest {
        SpawnRequest::new(&self.written.agent, &self.written.task)
    }

    fn next_after(&self, time: Timestamp) -> Option<ZonedDateTime> {
        let second = Timestamp::from_second(time.as_second()).ok()?;
        self.cron.find_next_occurrence(&second.to_zoned_datetime(self.zone.clone()), false).ok()
    }

    fn entry(&self) -> Entry<'_> {
        Entry { id: &self.written.id, agent: &self.written.agent, task: &self.written.task }
    }
}

impl Schedule {
    /// Reads and checks a TOML file of `[[job]]`s.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::parse(&read_text(path)?, &path.display().to_string())
    }

    /// Parses and checks the text of the file `name`.
    pub fn parse(text: &str, name: &str) -> Result<Self, ConfigError> {
        let (source, written) = Source::parse(text, name, |file: ScheduleFile| file.job)?;
        let job = |(index, written)| ScheduledJob::new(written).map_err(|why| source.error(index, why));
        let jobs = written.into_iter().enumerate().map(job).collect::<Result<Vec<_>, _>>()?;
        source.index("job", jobs.iter().map(ScheduledJob::entry))?;
        Ok(Self { jobs, source, clock: Arc::new(Timestamp::now) })
    }

    /// Has the schedule go by another wall clock than the system's.
    #[must_use]
    pub fn with_clock(self, clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self { clock: Arc::new(clock), ..self }
    }

    /// Its jobs, in the order in which they were written.
    pub fn jobs(&self) -> &[ScheduledJob] {
        &self.jobs
    }

    /// Looks up each agent that it names. An error gets the place of the first job that names it.
    pub fn agents<T, E: fmt::Display>(&self, find: impl Fn(&str) -> Result<T, E>) -> Result<Vec<T>, ConfigError> {
        self.source.agents(self.jobs.iter().map(|job| job.entry().agent).enumerate(), find)
    }

    /// Calls `fire` whenever a job is due, until that has broken for every job. Dropping the future drops the calls.
    ///
    /// A job never overlaps itself: times that pass while it runs are skipped. Times that pass while the machine
    /// sleeps give one late firing. No time fires twice, even if the clock is set back.
    pub async fn keep<'a, F: Future<Output = ControlFlow<()>>>(
        &'a self,
        on_wait: impl Fn(&'a ScheduledJob, Wait),
        fire: impl Fn(&'a ScheduledJob) -> F,
    ) {
        let on_wait = &on_wait;
        let fire = &fire;
        let keep_job = |job: &'a ScheduledJob| async move {
            let mut last = (self.clock)();
            while let Some(until) = job.next_after(last.max((self.clock)())) {
                let due = until.timestamp();
                let has_skipped = job.next_after(last).is_some_and(|first| first < until);
                on_wait(job, Wait { until, has_skipped });
                self.sleep_until(due).await;
                if fire(job).await.is_break() {
                    return;
                }
                last = due;
            }
        };
        self.jobs.iter().map(keep_job).collect::<FuturesUnordered<_>>().collect().await
    }

    async fn sleep_until(&self, due: Timestamp) {
        while let left = due.duration_since((self.clock)())
            && left.is_positive()
        {
            tokio::time::sleep(left.unsigned_abs().min(CLOCK_CHECK)).await;
        }
    }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Schedule").field("jobs", &self.jobs).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::{
        cell::RefCell,
        sync::atomic::{AtomicI64, Ordering::Relaxed},
    };

    use jiff::SignedDuration;
    use tokio::time::{Instant, sleep};

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn parse(cron: &str, zone: &str) -> Result<Schedule, ConfigError> {
        Schedule::parse(
            &format!("\n[[job]]\nid = 'j'\nagent = 'a'\ntask = 't'\ncron = '{cron}'\ntimezone = '{zone}'"),
            "s",
        )
    }

    /// A job in Oslo, under a wall clock that follows tokio's and can be set.
    struct Bench {
        schedule: Schedule,
        minutes_ahead: Arc<AtomicI64>,
    }

    impl Bench {
        fn new(cron: &str, start: &str) -> Self {
            let (start, begun) = (start.parse::<Timestamp>().unwrap(), Instant::now());
            let minutes_ahead = Arc::new(AtomicI64::new(0));
            let ahead = minutes_ahead.clone();
            let clock = move || start + begun.elapsed() + SignedDuration::from_mins(ahead.load(Relaxed));
            Self { schedule: parse(cron, "Europe/Oslo").unwrap().with_clock(clock), minutes_ahead }
        }

        /// The UTC times of `count` firings that each take `length`, with "skip" where any was passed over.
        async fn firings(&self, count: usize, length: Duration) -> Vec<String> {
            let log = &RefCell::new(Vec::new());
            let on_wait = |_, wait: Wait| log.borrow_mut().extend(wait.has_skipped.then(|| "skip".to_owned()));
            let fire = |_| async move {
                log.borrow_mut().push((self.schedule.clock)().strftime("%d %H:%M").to_string());
                sleep(length).await;
                let fired = log.borrow().iter().filter(|line| *line != "skip").count();
                if fired < count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            };
            self.schedule.keep(on_wait, fire).await;
            log.take()
        }

        async fn set_clock(&self, after: Duration, minutes_ahead: i64) {
            sleep(after).await;
            self.minutes_ahead.store(minutes_ahead, Relaxed);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_daily_job_fires_once_on_the_days_when_the_clocks_change() {
        let spring = Bench::new("30 2 * * *", "2027-03-27T00:00Z").firings(3, Duration::ZERO).await;
        assert_eq!(spring, ["27 01:30", "28 01:00", "29 00:30"]);
        let autumn = Bench::new("30 2 * * *", "2027-10-30T00:00Z").firings(3, Duration::ZERO).await;
        assert_eq!(autumn, ["30 00:30", "31 00:30", "01 01:30"]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_hourly_job_fires_in_both_passes_of_a_repeated_hour() {
        let firings = Bench::new("30 * * * *", "2027-10-31T00:00Z").firings(3, Duration::ZERO).await;
        assert_eq!(firings, ["31 00:30", "31 01:30", "31 02:30"]);
    }

    #[tokio::test(start_paused = true)]
    async fn times_that_pass_while_a_job_runs_are_skipped() {
        let firings = Bench::new("*/10 * * * *", "2027-01-01T00:05Z").firings(2, 25 * MINUTE).await;
        assert_eq!(firings, ["01 00:10", "skip", "01 00:40"]);
    }

    #[tokio::test(start_paused = true)]
    async fn times_that_pass_while_the_machine_sleeps_give_one_late_firing() {
        let bench = Bench::new("0 * * * *", "2027-01-01T00:05Z");
        let suspension = bench.set_clock(10 * MINUTE + Duration::from_secs(1), 300);
        let (firings, ()) = tokio::join!(bench.firings(2, MINUTE), suspension);
        assert_eq!(firings, ["01 05:15", "skip", "01 06:00"]);
    }

    #[tokio::test(start_paused = true)]
    async fn no_time_fires_twice_when_the_clock_is_set_back() {
        let bench = Bench::new("0 * * * *", "2027-01-01T00:55Z");
        let (firings, ()) = tokio::join!(bench.firings(2, 2 * MINUTE), bench.set_clock(6 * MINUTE, -30));
        assert_eq!(firings, ["01 01:00", "01 02:00"]);
    }

    #[test]
    fn a_job_that_could_never_fire_is_an_error_with_its_line() {
        let error = |cron, zone| parse(cron, zone).unwrap_err().to_string();
        assert_eq!(error("0 0 30 2 *", "UTC"), "s:2: `cron = \"0 0 30 2 *\"` never comes");
        assert_eq!(error("@daily", "Oslo"), "s:2: `Oslo` is no time zone, as `Europe/Oslo` is");
        assert!(error("61 * * * *", "UTC").starts_with("s:2: `cron = \"61 * * * *\"`: "));
        assert!(parse("0 9 * * mon-fri", "europe/oslo").is_ok());
    }
}
