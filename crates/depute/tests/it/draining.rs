//! Winding a run down so that nothing is lost or repeated.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use depute::{Host, Job, RunReport, SpawnRequest, Status, Tool};
use depute_testkit::{World, attempts, call, calls, delegate, never, say, slowly, turns};
use serde_json::json;
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);

/// Drains the host a second after the job began.
async fn drained(host: &Host, job: impl Into<Job>, grace: Duration) -> RunReport {
    let draining = async {
        sleep(SECOND).await;
        host.drain(grace).await;
    };
    tokio::join!(host.run(job), draining).0.unwrap()
}

#[tokio::test(start_paused = true)]
async fn what_is_under_way_finishes_nothing_new_starts_and_a_resume_repeats_nothing() {
    let (world, effects) = (World::new(""), Arc::new(AtomicUsize::new(0)));
    let pay = || call("pay", json!({}));
    world.agent("thinker", "tools: [pay]", turns([slowly(10, calls([pay()])), say("ok")]));
    world.agent("payer", "tools: [pay]", turns([calls([pay(), pay()]), say("ok")]));
    world.lead(turns([calls([delegate("thinker", "go"), delegate("payer", "go")]), say("done")]));
    let host = || {
        let effects = effects.clone();
        let tool = Tool::new("pay", "", move |_: serde_json::Value| {
            effects.fetch_add(1, SeqCst);
            async {
                sleep(5 * SECOND).await;
                Ok("paid".to_owned())
            }
        });
        world.builder().tool(tool).build().unwrap()
    };
    let began = Instant::now();

    let report = drained(&host(), "go", 60 * SECOND).await;

    assert_eq!((report.status, began.elapsed().as_secs()), (Status::Interrupted, 10));
    assert_eq!((world.models.count(), effects.load(SeqCst)), (3, 1));
    assert!(host().run(Job::Resume(None)).await.unwrap().is_flawless());
    assert_eq!((world.models.count(), effects.load(SeqCst)), (6, 3));
    assert_eq!(world.models.last("payer").results(0), ["paid", "paid"]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_outlasts_the_grace_is_given_up() {
    let world = World::new("");
    world.lead(attempts([never(), say("done")]));
    let began = Instant::now();
    assert_eq!(
        (drained(&world.host(), "go", 30 * SECOND).await.status, began.elapsed().as_secs()),
        (Status::Interrupted, 31)
    );
    assert!(world.run(Job::Resume(None)).await.is_flawless());
}

#[tokio::test(start_paused = true)]
async fn a_resumed_agent_has_only_what_is_left_of_its_timeout() {
    let world = World::new("agents.timeout = '1m'");
    world.agent("worker", "", turns([slowly(40, calls([call("glob", json!({"pattern": "*"}))])), never()]));
    drained(&world.host(), SpawnRequest::new("worker", "go"), 45 * SECOND).await;
    let began = Instant::now();
    assert_eq!(world.run(Job::Resume(None)).await.status, Status::TimedOut);
    assert_eq!(began.elapsed().as_secs_f64().round(), 20.0);
}
