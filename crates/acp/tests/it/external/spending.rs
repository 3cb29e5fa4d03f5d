//! An external agent's record holds what it reports, and that counts against budgets and allowances.

use depute::{Status, config::Usd, llm::Usage};
use serde_json::json;

use super::*;

fn cents(count: u64) -> Option<Usd> {
    Some(Usd::from_nanos(count * 10_000_000))
}

#[tokio::test]
async fn the_cost_of_a_session_is_counted_once_and_the_tokens_of_its_turns_add_up() {
    let world =
        playing(MAY_WRITE, &format!("echo $turn > turn; {CALL}; cost 0.$turn; say Done.; stop_with_tokens 100"));
    let report = host(world.builder()).run(verified("check = 'grep 2 turn'")).await.unwrap();
    let record = &report.delegations[0];
    assert_eq!((record.cost_usd, record.usage, record.tool_calls), (cents(20), Usage::new(200, 20), 2));
    assert!(!report.spending.is_incomplete());
}

#[tokio::test]
async fn what_it_does_not_report_is_unknown_and_not_zero() {
    let fields = async |script| {
        let report = serde_json::to_value(run(&playing("", script)).await).unwrap();
        let of = |it: &Value| json!([it["usage"]["input_tokens"], it["cost_usd"], it["incomplete"]]);
        assert_eq!(of(&report), of(&report["delegations"][0]));
        of(&report)
    };
    assert_eq!(fields(DONE).await, json!([null, null, true]));
    assert_eq!(fields("say Done.; stop_with_tokens 5").await, json!([5, null, true]));
    assert_eq!(fields("cost 0.5; say Done.; stop end_turn").await, json!([null, 0.5, true]));
}

#[tokio::test]
async fn its_tokens_count_even_if_its_stop_reason_is_unknown() {
    let report = run(&playing("", "stop_with_tokens 5 | sed s/end_turn/made_up/")).await;
    assert_eq!((report.status, report.delegations[0].usage), (Status::Failed, Usage::new(5, 10)));
}

/// Waits to be told to stop, and does.
const STOPS_WHEN_TOLD: &str = "receive; stop cancelled";

#[tokio::test]
async fn it_is_stopped_as_soon_as_it_reports_a_cost_beyond_a_budget_or_an_allowance() {
    for settings in ["budget.usd = 1", "allowance = { usd = 1, per = 'day' }"] {
        let world = playing(settings, &format!("cost 0.5; cost 1.5; {STOPS_WHEN_TOLD}"));
        let report = run(&world).await;
        assert_eq!((report.status, report.cost_usd), (Status::BudgetExhausted, cents(150)), "{settings}");
        assert_eq!(requests(&world, "session/cancel").len(), 1);
    }
}

#[tokio::test]
async fn it_does_not_start_once_its_tokens_have_used_up_the_allowance() {
    let world = playing("allowance = { tokens = 1000, per = 'day' }", "say Done.; stop_with_tokens 2000");
    let statuses = [run(&world).await.status, run(&world).await.status];
    assert_eq!((statuses, prompts(&world).len()), ([Status::Completed, Status::BudgetExhausted], 1));
}

#[tokio::test]
async fn a_definitions_steps_limit_its_calls() {
    let calls = ["a", "b", "c"].map(|id| CALL.replace(r#""c""#, &format!(r#""{id}""#))).join("; ");
    let world = playing("", &format!("{calls}; {STOPS_WHEN_TOLD}"));
    world.put(".depute/agents/guest.md", "---\ndescription: Helps.\nexternal: guest\nmax_steps: 2\n---\n");
    assert_eq!(run(&world).await.status, Status::StepLimit);
}

#[tokio::test]
async fn an_interrupted_agent_gets_the_time_to_say_what_it_spent_and_keeps_its_last_words() {
    let world = playing("", &format!("say Half; {CALL}; receive; cost 0.3; stop_with_tokens 70"));
    let report = interrupted(&world).await;
    assert_eq!((report.status, report.cost_usd, report.usage.total()), (Status::Interrupted, cents(30), 80));
    assert_eq!(&*report.delegations[0].result, "Half");
}

#[tokio::test]
async fn a_cost_that_dips_within_a_turn_is_not_charged_again() {
    let world = playing("", &format!("cost 0.5; cost 0; cost 0.6; {DONE}"));
    assert_eq!(run(&world).await.cost_usd, cents(60));
}

#[tokio::test]
async fn the_accounts_are_incomplete_for_as_long_as_a_turn_has_not_reported() {
    let world = playing("", &format!("{CALL}; receive; cost 0.1; stop_with_tokens 5"));
    let host = host(world.builder());
    let is_incomplete = async || {
        let sums = host.usage(&Default::default()).await.unwrap();
        sums.iter().any(|sum| sum.spending.is_incomplete())
    };
    let launch = host.prepare(task()).await.unwrap();
    let run = launch.run().clone();
    let mut events = run.subscribe();
    let meanwhile = async {
        while !matches!(events.next().await.unwrap().kind, EventKind::Calling { .. }) {}
        assert!(is_incomplete().await);
        run.cancel_all();
    };
    tokio::join!(launch.complete(), meanwhile).0.unwrap();
    assert!(!is_incomplete().await);
}
