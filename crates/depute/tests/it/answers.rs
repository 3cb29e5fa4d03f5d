//! What counts as an answer, and what a parent is told beside it.

use depute::{
    Job, SpawnRequest, Status,
    llm::{LlmErrorKind, Reply},
};
use depute_testkit::{World, calls, delegate, fail, say, slowly, turns};
use depute_turn_runner::{ResultSchema, delegation::Delegation};
use serde_json::json;

const CALL_AS_TEXT: &str = r#"<tool_call>{"name": "glob", "arguments": {"pattern": "*"}}</tool_call>"#;

#[tokio::test]
async fn an_empty_answer_or_a_call_written_as_text_gets_one_nudge_and_then_fails() {
    for lapse in [" \n", "<think>Hm.</think>", CALL_AS_TEXT] {
        let world = World::new("");
        world.agent("stubborn", "", say(lapse)).agent("quick", "", turns([say(lapse), say("Found it.")]));
        let stubborn = world.run(SpawnRequest::new("stubborn", "go")).await;
        assert_eq!((stubborn.status, world.models.asked("stubborn").len()), (Status::Failed, 2));
        let quick = world.run(SpawnRequest::new("quick", "go")).await;
        assert_eq!((quick.status, &*quick.output), (Status::Completed, "Found it."));
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_message_adds_to_a_finished_report_and_does_not_replace_it() {
    for (next, status, result) in [
        (say("Noted."), Status::Completed, "FINDINGS\n\nNoted."),
        (Reply::text("").into(), Status::Completed, "FINDINGS"),
        (fail(LlmErrorKind::Permanent), Status::Failed, "FINDINGS"),
    ] {
        let world = World::new("");
        let host = world.agent("worker", "", turns([slowly(5, say("FINDINGS")), next])).host();
        let worker = host.manager().spawn(SpawnRequest::new("worker", "go")).await.unwrap();
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        host.manager().send(worker.id(), "Be brief.").await.unwrap();
        let record = worker.wait().await;
        assert_eq!((record.status, &*record.result), (status, result));
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_message_does_not_replace_an_answer_to_a_schema() {
    for next in [r#"{"ack": true}"#, "Noted."] {
        let world = World::new("");
        let host = world.agent("worker", "", turns([slowly(5, say(r#"{"bugs": 3}"#)), say(next)])).host();
        let mut delegation = Delegation::new("worker", "go");
        delegation.result_schema = Some(ResultSchema::try_from(json!({"type": "object"})).unwrap());
        let worker = host.manager().spawn(SpawnRequest::from(delegation)).await.unwrap();
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        host.manager().send(worker.id(), "Be brief.").await.unwrap();
        let record = worker.wait().await;
        assert_eq!((record.status, &*record.result), (Status::Completed, r#"{"bugs": 3}"#));
    }
}

#[tokio::test]
async fn a_parent_is_told_of_its_childs_helpers_that_failed_or_were_refused() {
    let world = World::new("agents.max_spawn_depth = 2");
    let asks = turns([calls([delegate("broken", "a"), delegate("nobody", "b")]), say("All went well.")]);
    world.agent("broken", "", fail(LlmErrorKind::Permanent)).agent("middle", "can_delegate_to: [broken]", asks);
    world.lead(turns([calls([delegate("middle", "go")]), say("done")])).run("go").await;
    let told = &world.models.last("lead").delegations(0)[0];
    assert_eq!(
        [&told["status"], &told["helpers_unfinished"], &told["helpers_refused"]],
        [&json!("completed"), &json!(1), &json!(1)]
    );
}

#[tokio::test]
async fn a_hosts_own_loop_does_not_take_its_last_childs_status() {
    let world = World::new("");
    let host = world.agent("broken", "", fail(LlmErrorKind::Permanent)).host();
    let launch = host.prepare(Job::Open("mine".into())).await.unwrap();
    launch.run().handle_calls(&[delegate("broken", "go")]).await;
    let report = launch.complete().await.unwrap();
    assert_eq!((report.status, &report.error, report.is_flawless()), (Status::Completed, &None, false));
    assert_eq!(host.stored_run(None).await.unwrap().report, report);
}
