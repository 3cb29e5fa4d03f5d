//! Library hosts that share nothing but the database.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use depute::{
    Decision, Host, Job, JobOptions, Status, Tool, UsageQuery,
    config::{Allowance, Period},
    subagent::Owners,
};
use depute_testkit::{World, call, calls, say, turns};
use futures_util::future::join_all;
use serde_json::json;

use crate::Fresh;

/// A lead that calls `pay` twice, one step after the other.
fn paying(settings: &str) -> World {
    let world = World::new(settings);
    let pay = || calls([call("pay", json!({}))]);
    world.lead(turns([pay(), pay(), say("Paid.")]));
    world
}

fn counted(payments: &Arc<AtomicUsize>) -> Tool {
    let payments = payments.clone();
    Tool::from_fn("pay", "Pays.", async move |(), _| Ok(payments.fetch_add(1, SeqCst)))
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_parked_run_is_approved_on_a_second_machine_and_resumed_on_a_third() {
    let (fresh, world, payments) = (Fresh::new().await, paying("permissions.ask = ['pay']"), Arc::default());
    let machine = async || {
        let builder = world.builder().storage(fresh.journal().await);
        builder.tool(counted(&payments)).park_approvals().build().unwrap()
    };
    let mut report = machine().await.run("Pay.").await.unwrap();
    for paid in 0..2 {
        assert_eq!((report.status, payments.load(SeqCst)), (Status::AwaitingApproval, paid));
        let approving = machine().await;
        let question = approving.questions().await.unwrap().remove(0);
        approving.decide(&question.id.to_string(), Decision::Once).await.unwrap();
        report = machine().await.run(Job::Resume(Some(report.run.to_string()))).await.unwrap();
    }
    assert_eq!((report.status, &*report.output, payments.load(SeqCst)), (Status::Completed, "Paid.", 2));
    assert_eq!(fresh.count("leases").await, 0);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_run_outlasts_the_loss_of_all_its_connections() {
    let (fresh, world) = (Arc::new(Fresh::new().await), paying(""));
    let builder = world.builder().storage(fresh.journal().await);
    let cut = Tool::from_fn("pay", "Pays.", async move |(), _| {
        let others = "pg_stat_activity WHERE application_name = 'depute' AND datname = current_database()";
        fresh.execute(&format!("SELECT pg_terminate_backend(pid) FROM {others}")).await;
        Ok("done")
    });
    let report = builder.tool(cut).build().unwrap().run("Pay.").await.unwrap();
    assert_eq!((report.status, &*report.output), (Status::Completed, "Paid."));
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn an_owner_whose_run_was_taken_starts_no_more_side_effects() {
    let (fresh, world, payments) = (Fresh::new().await, paying(""), Arc::new(AtomicUsize::new(0)));
    let (scheduler, first_payments) = (fresh.journal().await, payments.clone());
    let pay_and_lose_the_run = Tool::from_fn("pay", "Pays.", async move |(), caller: depute::Caller| {
        scheduler.revoke(caller.run()).await?;
        Ok(first_payments.fetch_add(1, SeqCst))
    });
    let old = world.builder().storage(fresh.journal().await).tool(pay_and_lose_the_run).build().unwrap();
    let report = old.run("Pay.").await.unwrap();
    assert_eq!((report.status, payments.load(SeqCst)), (Status::Failed, 1));

    let new = world.builder().storage(fresh.journal().await).tool(counted(&payments)).build().unwrap();
    let report = new.run(Job::Resume(Some(report.run.to_string()))).await.unwrap();
    assert_eq!((report.status, payments.load(SeqCst)), (Status::Completed, 2));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres"]
async fn an_allowance_holds_across_machines_and_usage_is_the_same_once_it_is_folded() {
    const ALLOWANCE: u64 = 20_000;
    let (fresh, world) = (Fresh::new().await, paying(""));
    let options = JobOptions::new().tenant("acme").allowance(Allowance::tokens(ALLOWANCE, Period::Month));
    let mut hosts: Vec<Host> = Vec::new();
    for _ in 0..3 {
        let builder = world.builder().storage(fresh.journal().await).tool(counted(&Arc::default()));
        hosts.push(builder.build().unwrap().with(options.clone()).unwrap());
    }
    let mut reports = Vec::new();
    while reports.iter().all(|report: &depute::RunReport| report.status != Status::BudgetExhausted) {
        let round = hosts.iter().cycle().take(12).map(|host| host.run("Pay."));
        reports.extend(join_all(round).await.into_iter().map(Result::unwrap));
    }
    assert!(reports.iter().any(|report| report.status == Status::Completed));
    assert!(reports.iter().all(|report| matches!(report.status, Status::Completed | Status::BudgetExhausted)));

    let used = async || hosts[0].usage(&UsageQuery::default()).await.unwrap()[0].spending.total().usage.total();
    let spent: u64 = reports.iter().map(|report| report.spending.total().usage.total()).sum();
    assert!(spent <= ALLOWANCE, "{spent}");
    assert_eq!(used().await, spent);
    fresh.keep_up_until("postings", 0).await;
    assert_eq!(used().await, spent);
}
