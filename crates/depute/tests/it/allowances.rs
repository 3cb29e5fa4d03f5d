//! Allowances across runs and processes, with their property test, and the query of spending.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use depute::{
    AgentId, Decision, Error, Host, Job, JobOptions, RunId, SpawnRequest, Split, Status, Tool, UsageQuery, async_trait,
    config::{Allowance, Day, ModelInfo, Period, Usd},
    llm::{Endpoint, Finish, Reply, Usage},
    subagent::{
        Accounts, Entry, Journal, JournalError, Lease, MemoryJournal, Owners, RunQuery, Storage,
        accounts::{BlockChange, Line, Postings, Span, Standing},
    },
};
use depute_testkit::{Models, Script, World, call, calls, delegate, say, slowly, turns, when};
use futures_util::{FutureExt, future::join_all};
use proptest::prelude::*;
use serde_json::json;

use crate::{
    approvals::process,
    checks::write,
    forest::{on_paused_clock, seeded},
};

/// Uses its whole cap at every step, and never finishes.
fn greedy() -> Script {
    when(|asked| {
        let step = Reply::calls([call("glob", json!({"pattern": format!("{}*", asked.step())}))]);
        Reply { usage: Some(Usage::new(asked.input_tokens, asked.cap)), ..step }.into()
    })
}

fn with_real_prices(settings: &str) -> World {
    let mut world = World::new(settings);
    world.facts = ["lead", "worker"].map(|name| (name, ModelInfo::bundled("claude-sonnet-5-5"))).into();
    world
}

fn a_dollar_for(tenant: &str) -> JobOptions {
    JobOptions::new().tenant(tenant).allowance(Allowance::usd(Usd::from_nanos(1_000_000_000), Period::Month))
}

#[tokio::test]
async fn ten_runs_in_two_processes_share_a_tenants_last_dollar_and_another_tenant_has_its_own() {
    let world = with_real_prices("");
    world.lead(greedy());
    let services = [(); 2].map(|()| process(&world).build().unwrap());
    let hosts = services.each_ref().map(|service| service.with(a_dollar_for("acme")).unwrap());

    let reports: Vec<_> = join_all((0..10).map(|n| hosts[n % 2].run("go").map(Result::unwrap))).await;

    let spent: u64 = reports.iter().map(|report| report.cost_usd.unwrap().nanos()).sum();
    assert!((900_000_000..=1_000_000_000).contains(&spent), "{spent}");
    assert!(reports.iter().all(|report| report.status == Status::BudgetExhausted), "{reports:#?}");
    assert_eq!(
        hosts[0].usage(&UsageQuery::default()).await.unwrap()[0].spending.total().cost_usd.unwrap().nanos(),
        spent
    );
    world.lead(say("done"));
    assert!(services[0].with(a_dollar_for("other")).unwrap().run("go").await.unwrap().is_flawless());
}

#[tokio::test(start_paused = true)]
async fn small_workers_stay_parallel_under_an_allowance() {
    let world = with_real_prices("");
    world.lead(turns([calls((0..8).map(|n| delegate("worker", &n.to_string()))), say("done")]));
    let host = world.agent("worker", "", slowly(10, say("ok"))).host().with(a_dollar_for("acme")).unwrap();
    let reports = join_all((0..4).map(|_| host.run("go"))).await;
    assert!(reports.into_iter().all(|report| report.unwrap().is_flawless()));
    assert_eq!(world.models.peak(), 8);
}

#[tokio::test(start_paused = true)]
async fn a_parked_run_holds_nothing_and_a_resume_keeps_its_tenants_allowance() {
    let world = with_real_prices("");
    world.lead(turns([calls([write("a", "")]), greedy()])).agent("worker", "", greedy());
    let host = world.builder().park_approvals().build().unwrap();
    let acme = host.with(a_dollar_for("acme")).unwrap();
    let parked = acme.run("go").await.unwrap();
    let span = Span { tenant: None, since: Day::from_number(0) };
    assert_eq!(world.journal.standing(&span).await.unwrap().blocks, []);
    acme.run(SpawnRequest::new("worker", "go")).await.unwrap();

    host.decide(&parked.questions[0].id.to_string(), Decision::Once).await.unwrap();
    let resume = || Job::Resume(Some(parked.run.to_string()));
    assert!(matches!(host.run(resume()).await, Err(Error::OtherTenant { .. })));
    let resumed = host.for_tenant("acme").unwrap().run(resume()).await.unwrap();

    assert_eq!(resumed.status, Status::BudgetExhausted);
    assert!(world.journal.standing(&span).await.unwrap().posted.nanos <= 1_000_000_000);
}

#[tokio::test(start_paused = true)]
async fn a_nearly_spent_tenant_gets_whole_answers_in_turn_and_holds_no_slot_while_it_waits() {
    let world = with_real_prices("");
    let long_answer = when(|asked| {
        let finish = if asked.cap < 5000 { Finish::Cut } else { Finish::Complete };
        Reply { finish, usage: Some(Usage::new(asked.input_tokens, asked.cap.min(5000))), ..Reply::text("ok") }.into()
    });
    let host = world.agent("worker", "", slowly(100, long_answer)).agent("quick", "", say("ok")).host();
    let options = JobOptions::new().tenant("acme").allowance(Allowance::usd("0.2".parse().unwrap(), Period::Month));
    let acme = host.with(options).unwrap();
    let other = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        tokio::time::timeout(Duration::from_secs(1), host.run(SpawnRequest::new("quick", "go"))).await
    };

    let (reports, other) = tokio::join!(join_all((0..12).map(|_| acme.run(SpawnRequest::new("worker", "go")))), other);

    assert!(other.unwrap().unwrap().is_flawless());
    // Each whole answer costs five cents.
    assert_eq!(reports.into_iter().filter(|report| report.as_ref().unwrap().is_flawless()).count(), 3);
}

#[tokio::test]
async fn a_run_that_its_allowance_stopped_goes_on_under_its_id_once_there_is_more() {
    for job in [Job::from("go"), SpawnRequest::new("worker", "go").into()] {
        let world = World::new("");
        let host = world.lead(say("done")).agent("worker", "", say("ok")).host();
        for (tokens, status) in [(1, Status::BudgetExhausted), (1_000_000, Status::Completed)] {
            let options = JobOptions::new().tenant("acme").id("17").allowance(Allowance::tokens(tokens, Period::Day));
            assert_eq!(host.with(options).unwrap().run(job.clone()).await.unwrap().status, status);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_day_brings_a_new_allowance_also_to_a_run_that_is_under_way() {
    let world = World::new("allowance = { tokens = 50000, per = 'day' }");
    let launch = world.agent("worker", "", greedy()).host().prepare(Job::Open("long".into())).await.unwrap();
    for _ in 0..2 {
        let record = launch.run().spawn(SpawnRequest::new("worker", "go")).unwrap().wait().await;
        assert!(
            record.status == Status::BudgetExhausted && (45_000..=50_000).contains(&record.usage.total()),
            "{record:?}"
        );
        tokio::time::advance(Duration::from_secs(86_400)).await;
    }
}

#[tokio::test]
async fn an_allowance_needs_a_journal_and_one_of_dollars_a_price() {
    let world = World::new("allowance = { usd = 1, per = 'day' }\njournal.enabled = false");
    assert!(matches!(process(&world).build(), Err(Error::NoAccounts)));
    assert!(matches!(world.host().run("go").await, Err(Error::Unpriced(_))));
    let nobodys = JobOptions::new().allowance(Allowance::tokens(1, Period::Day));
    assert!(matches!(world.host().with(nobodys), Err(Error::AllowanceWithoutTenant)));
}

#[tokio::test]
async fn spending_is_found_and_split_by_tenant_label_model_and_period() {
    let world = World::new("");
    let costing = |tokens, script: Reply| Script::from(Reply { usage: Some(Usage::new(tokens, 10)), ..script });
    world.lead(costing(990, Reply::text("done"))).agent("worker", "", costing(490, Reply::text("ok")));
    let host = process(&world).build().unwrap();
    for (tenant, plan) in [("a", "pro"), ("a", "free"), ("b", "pro")] {
        host.with(JobOptions::new().tenant(tenant).label("plan", plan)).unwrap().run("go").await.unwrap();
    }
    host.run(SpawnRequest::new("worker", "go")).await.unwrap();

    let check = async |query: UsageQuery, expected: serde_json::Value| {
        let rows = host.usage(&query).await.unwrap();
        assert_eq!(
            json!(Vec::from_iter(rows.iter().map(|row| (&row.group, row.spending.total().usage.total())))),
            expected
        );
    };
    let all = UsageQuery::default;
    check(all(), json!([[{}, 3500]])).await;
    check(all().by(Split::Tenant), json!([[{}, 500], [{"tenant": "a"}, 2000], [{"tenant": "b"}, 1000]])).await;
    check(all().tenant("b").by(Split::Label("plan".into())), json!([[{"labels": {"plan": "pro"}}, 1000]])).await;
    check(all().label("plan", "pro").by(Split::Model), json!([[{"model": "fake/lead"}, 2000]])).await;
    let month = Period::Month.start(Day::today());
    check(all().model("Fake/Worker").by(Split::Period(Period::Month)), json!([[{"period": month}, 500]])).await;
    check(all().since(Day::from_number(Day::today().number() + 1)), json!([])).await;
    check(all().until(month), json!([])).await;
}

/// One process's way to a shared journal. Once it is killed, it can do nothing more, and its leases are gone.
struct Process {
    journal: Arc<MemoryJournal>,
    owners: Arc<Mutex<HashMap<RunId, Arc<AtomicBool>>>>,
    is_dead: Arc<AtomicBool>,
    rng: Mutex<fastrand::Rng>,
    /// While it is set, the sums cannot be read, and no block changed.
    has_outage: AtomicBool,
}

impl Process {
    fn alone(world: &World) -> Arc<Self> {
        let (journal, rng) = (world.journal.clone(), Mutex::new(fastrand::Rng::with_seed(1)));
        Arc::new(Self { journal, owners: Arc::default(), is_dead: Arc::default(), rng, has_outage: false.into() })
    }

    fn reach(&self) -> Result<(), JournalError> {
        if self.has_outage.load(SeqCst) { Err(JournalError::Unavailable("it is away".into())) } else { Ok(()) }
    }

    /// Each call takes a while, so that those of different processes interleave, and a kill can come on either side of it.
    async fn call<T>(&self, effect: impl Future<Output = T>) -> T {
        let pass_time = async || {
            let pause = self.rng.lock().unwrap().u64(0..20);
            tokio::time::sleep(Duration::from_millis(pause)).await;
            if self.is_dead.load(SeqCst) {
                std::future::pending::<()>().await;
            }
        };
        pass_time().await;
        let output = effect.await;
        pass_time().await;
        output
    }
}

#[async_trait]
impl Journal for Process {
    async fn append(&self, run: RunId, seq: u64, entries: Vec<Entry>) -> Result<(), JournalError> {
        self.call(self.journal.append(run, seq, entries)).await
    }

    async fn load(&self, run: RunId) -> Result<Vec<Entry>, JournalError> {
        self.call(self.journal.load(run)).await
    }

    async fn find(&self, query: RunQuery<'_>, limit: usize) -> Result<Vec<RunId>, JournalError> {
        self.call(self.journal.find(query, limit)).await
    }

    fn accounts(&self) -> Option<&dyn Accounts> {
        Some(self)
    }
}

#[async_trait]
impl Accounts for Process {
    async fn append_and_post(
        &self,
        run: RunId,
        seq: u64,
        entries: Vec<Entry>,
        postings: Postings,
    ) -> Result<(), JournalError> {
        self.call(self.journal.append_and_post(run, seq, entries, postings)).await
    }

    async fn standing(&self, span: &Span) -> Result<Standing, JournalError> {
        self.reach()?;
        self.call(self.journal.standing(span)).await
    }

    async fn change_block(&self, change: BlockChange) -> Result<bool, JournalError> {
        self.reach()?;
        self.call(self.journal.change_block(change)).await
    }

    async fn lines(&self, span: &Span) -> Result<Vec<Line>, JournalError> {
        self.call(self.journal.lines(span)).await
    }
}

struct Held(Arc<Mutex<HashMap<RunId, Arc<AtomicBool>>>>, RunId);

#[async_trait]
impl Lease for Held {
    async fn cancel_request(&mut self) -> AgentId {
        std::future::pending().await
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.0.lock().unwrap().remove(&self.1);
    }
}

#[async_trait]
impl Owners for Process {
    async fn claim(&self, run: RunId) -> Result<Box<dyn Lease>, JournalError> {
        if self.is_owned(run).await? {
            return Err(JournalError::Owned(run));
        }
        self.owners.lock().unwrap().insert(run, self.is_dead.clone());
        Ok(Box::new(Held(self.owners.clone(), run)))
    }

    async fn is_owned(&self, run: RunId) -> Result<bool, JournalError> {
        Ok(self.owners.lock().unwrap().get(&run).is_some_and(|is_dead| !is_dead.load(SeqCst)))
    }

    async fn request_cancel(&self, _: RunId, _: AgentId) -> Result<(), JournalError> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_cannot_reach_its_allowance_is_left_to_be_resumed_and_records_no_failure() {
    let world = World::new("");
    world.lead(say("Done."));
    let process = Process::alone(&world);
    process.has_outage.store(true, SeqCst);
    let options = JobOptions::new().tenant("acme").allowance(Allowance::tokens(1_000_000, Period::Day));
    let host = world.builder().storage(process.clone()).build().unwrap().with(options).unwrap();

    let report = host.run("go").await.unwrap();
    assert!(report.status == Status::Failed && report.error.unwrap().contains("it is away"));
    assert_eq!(host.manager().inspect(report.run).await.unwrap().report.status, Status::Interrupted);

    process.has_outage.store(false, SeqCst);
    assert_eq!(&*host.run(Job::Resume(Some(report.run.to_string()))).await.unwrap().output, "Done.");
}

#[tokio::test(start_paused = true)]
async fn a_block_that_an_outage_kept_from_ending_goes_back_while_its_run_lives() {
    let world = World::new("");
    world.lead(turns([calls([call("pause", json!({}))]), say("Done.")]));
    let process = Process::alone(&world);
    let blocks_seen = Arc::new(Mutex::new(Vec::new()));
    let (accounts, seen) = (process.clone(), blocks_seen.clone());
    let pause = Tool::from_fn("pause", "", async move |(): (), _| {
        for has_outage in [true, false] {
            accounts.has_outage.store(has_outage, SeqCst);
            tokio::time::sleep(Duration::from_secs(60)).await;
            let standing = accounts.journal.standing(&Span { tenant: None, since: Day::from_number(0) }).await?;
            seen.lock().unwrap().push(standing.blocks.len());
        }
        Ok("")
    });
    let options = JobOptions::new().tenant("acme").allowance(Allowance::tokens(1_000_000, Period::Day));
    let host = world.builder().storage(process).tool(pause).build().unwrap().with(options).unwrap();

    assert!(host.run("go").await.unwrap().is_flawless());

    assert_eq!(*blocks_seen.lock().unwrap(), [1, 0]);
}

/// Bills each request as it arrives, and goes on to the cap if its process dies before the end.
fn billing(seed: u64, billed: Arc<AtomicU64>, is_dead: Arc<AtomicBool>) -> Script {
    let rng = Mutex::new(fastrand::Rng::with_seed(seed));
    Script::new(move |asked| {
        let mut rng = rng.lock().unwrap();
        let usage =
            Usage::new(asked.input_tokens, if rng.bool() { asked.cap } else { rng.u64(1..=asked.cap.min(300)) });
        let mut reply = match (asked.model.as_str(), asked.step()) {
            ("lead", 0) => Reply::calls((0..rng.usize(1..5)).map(|n| delegate("worker", &n.to_string()))),
            ("worker", step) if step < rng.usize(0..6) => Reply::calls([call("nothing", json!({"step": step}))]),
            _ => Reply::text("ok"),
        };
        reply.usage = Some(usage);
        billed.fetch_add(usage.total(), SeqCst);
        let (billed, is_dead, rest, pause) =
            (billed.clone(), is_dead.clone(), asked.cap - usage.output_tokens, rng.u64(0..3000));
        async move {
            tokio::time::sleep(Duration::from_millis(pause)).await;
            billed.fetch_add(if is_dead.load(SeqCst) { rest } else { 0 }, SeqCst);
            Ok(reply)
        }
        .boxed()
    })
}

/// How many tokens are billed when random runs in random processes, some of them killed, use up `limit`.
async fn storm(seed: u64, limit: u64) -> u64 {
    let mut world = World::new(&format!("allowance = {{ tokens = {limit}, per = 'month' }}\nagents.briefing = false"));
    world.agent("worker", "tools: []", say(""));
    world.settings.agents.built_in = false;
    let (mut rng, billed, owners) =
        (fastrand::Rng::with_seed(seed), Arc::<AtomicU64>::default(), Arc::<Mutex<_>>::default());
    let start_process = |seed| {
        let (is_dead, models) = (Arc::<AtomicBool>::default(), Models::default());
        ["lead", "worker"]
            .into_iter()
            .for_each(|model| models.set(model, billing(seed, billed.clone(), is_dead.clone())));
        let rng = Mutex::new(fastrand::Rng::with_seed(seed));
        let process = Arc::new(Process {
            journal: world.journal.clone(),
            owners: owners.clone(),
            is_dead: is_dead.clone(),
            rng,
            has_outage: false.into(),
        });
        let storage = Storage { journal: process.clone(), owners: Some(process) };
        let host: Host = world.builder().provider(Endpoint::new("fake", models)).storage(storage).build().unwrap();
        (host, is_dead)
    };

    let mut survivors = Vec::new();
    for _ in 0..rng.usize(2..7) {
        let (host, is_dead) = start_process(rng.u64(..));
        let jobs = (0..rng.usize(1..5)).map(|_| if rng.u8(..4) == 0 { Job::Resume(None) } else { "go".into() });
        let runs: Vec<_> = jobs
            .map(|job| (host.clone(), job))
            .map(|(host, job)| tokio::spawn(async move { host.run(job).await }))
            .collect();
        tokio::time::sleep(Duration::from_millis(rng.u64(0..4000))).await;
        if rng.bool() { is_dead.store(true, SeqCst) } else { survivors.extend(runs) }
    }
    join_all(survivors).await;
    let (last, _) = start_process(seed);
    while last.run("go").await.unwrap().usage.total() > 0 {}
    tokio::time::sleep(Duration::from_secs(5)).await;
    billed.load(SeqCst)
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn an_allowance_is_never_passed_and_nine_tenths_of_it_can_be_spent(seed: u64, limit in 300_000..1_500_000_u64) {
        let billed = on_paused_clock(storm(seed, limit));
        prop_assert!(billed <= limit && billed >= limit / 10 * 9, "{billed} of {limit}");
    }
}
