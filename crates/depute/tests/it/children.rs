//! Background work, `__subagent`, handoff, and what a parent is told.

use depute::{Job, Prompt, Status, llm::ToolCall, turn::RefusalReason};
use depute_testkit::{Script, World, call, calls, delegate, never, say, slowly, subagent, turns, when};
use serde_json::json;

fn background(target: &str) -> ToolCall {
    call("__delegate_to", json!({"target_agent_id": target, "task": "go", "background": true}))
}

/// Acts on the first child of the first step.
fn steer(action: &'static str, text: Option<&'static str>) -> Script {
    when(move |asked| calls([subagent(action, &asked.delegations(0)[0], text)]))
}

fn says_whether_it_saw(text: &'static str) -> Script {
    when(move |asked| say(if asked.mentions(text) { format!("saw {text}") } else { "blind".into() }))
}

#[tokio::test(start_paused = true)]
async fn a_parent_that_answers_early_gets_each_result_once() {
    let world = World::new("");
    world.agent("a", "", slowly(5, say("FIRST"))).agent("b", "background: true", slowly(9, say("SECOND")));
    world.lead(turns([
        calls([background("a"), delegate("b", "go")]),
        steer("wait", None),
        says_whether_it_saw("SECOND"),
    ]));
    assert_eq!(&*world.run("go").await.output, "saw SECOND");
    let last = world.models.last("lead");
    assert_eq!((last.step(), format!("{:?}", last.messages).matches("FIRST").count()), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn a_message_reaches_a_running_child_even_during_its_last_request() {
    let world = World::new("");
    world.agent("a", "", slowly(5, says_whether_it_saw("NEWS")));
    world.lead(turns([
        calls([background("a")]),
        slowly(1, steer("send", Some("NEWS"))),
        steer("wait", None),
        say("done"),
    ]));
    assert!(world.run("go").await.delegations[0].result.ends_with("\n\nsaw NEWS"));
}

#[tokio::test]
async fn a_message_to_a_finished_child_counts_as_a_spawn() {
    let world = World::new("agents.max_spawns = 2");
    world.agent("a", "", says_whether_it_saw("MORE"));
    world.lead(turns([
        calls([delegate("a", "go")]),
        steer("send", Some("MORE")),
        steer("send", Some("AGAIN")),
        say("done"),
    ]));
    let report = world.run("go").await;
    assert_eq!(world.models.last("lead").delegations(1)[0]["result"], "saw MORE");
    assert_eq!((report.delegations.len(), report.refusals[0].reason), (1, RefusalReason::SpawnLimit));
}

#[tokio::test(start_paused = true)]
async fn a_parent_cancels_its_child_but_cannot_reach_a_sibling() {
    let world = World::new("agents.max_spawn_depth = 2");
    world.agent("stuck", "", never());
    let meddle = when(|asked| calls([subagent("cancel", &json!({"id": asked.task()}), None)]));
    world.agent("meddler", "can_delegate_to: [stuck]", turns([meddle, say("ok")]));
    let point = when(|asked| calls([delegate("meddler", asked.delegations(0)[0]["id"].as_str().unwrap())]));
    world.lead(turns([calls([background("stuck")]), point, steer("read", None), steer("cancel", None), say("done")]));
    world.run("go").await;
    assert!(world.models.last("meddler").results(0)[0].contains("within reach"));
    let lead = world.models.last("lead");
    assert_eq!([2, 3].map(|step| lead.delegations(step)[0]["status"].clone()), ["running", "cancelled"]);
}

#[tokio::test]
async fn one_steps_results_share_the_allowance_across_a_barrier_and_the_rest_can_be_read() {
    let world = World::new("agents.max_result_bytes = 9\npermissions.allow = ['write']");
    world.agent("a", "", say("ééééé"));
    let write = call("write_file", json!({"path": "x", "content": ""}));
    let read_on = when(|asked| {
        let first: serde_json::Value = serde_json::from_str(asked.results(0)[0]).unwrap();
        calls([call("__subagent", json!({"action": "read", "id": first["id"], "offset": first["next_offset"]}))])
    });
    world.lead(turns([calls([delegate("a", "1"), write, delegate("a", "2")]), read_on, say("done")]));
    world.run("go").await;
    let lead = world.models.last("lead");
    assert!([0, 2].iter().all(|&index| lead.results(0)[index].contains(r#""result":"éé","#)));
    assert_eq!(lead.delegations(1)[0]["result"], "ééé");
}

#[tokio::test]
async fn an_answer_that_breaks_its_schema_gets_one_correction() {
    let world = World::new("");
    let ask = |target| {
        call("__delegate_to", json!({"target_agent_id": target, "task": "go", "result_schema": {"type": "integer"}}))
    };
    world.lead(turns([calls([ask("learner"), ask("stubborn")]), say("done")]));
    world.agent("learner", "", turns([say("three"), say("```json\n3\n```")])).agent("stubborn", "", say("three"));
    let ends: Vec<_> =
        world.run("go").await.delegations.into_iter().map(|it| (it.status, it.steps, it.result)).collect();
    assert_eq!(ends, [(Status::Completed, 2, "3".into()), (Status::Failed, 2, "three".into())]);
    assert!(world.models.last("learner").task().contains("integer"));
}

#[tokio::test]
async fn a_handoff_passes_the_gate_and_continues_the_conversation_with_no_wider_scope() {
    let mut world = World::new("permissions.allow = ['write']");
    let hand_off = call("__handoff_to", json!({"target_agent_id": "billing"}));
    world.agent("triage", "tools: [glob]\ncan_handoff_to: [team/billing]", turns([calls([hand_off]), say("kept")]));
    world.agent("team/billing", "tools: [read, write]", says_whether_it_saw("REFUND"));
    let prompt = Prompt { agent: Some("triage".into()), .."REFUND".into() };

    let launch = world.host().prepare(prompt.clone()).await.unwrap();
    let run = launch.run().clone();
    assert_eq!(&*launch.complete().await.unwrap().output, "saw REFUND");
    world.run(Job::Turn(run.conversation().unwrap().continued("thanks").into())).await;
    assert_eq!(world.models.asked("team/billing").iter().map(|it| it.tools()).collect::<Vec<_>>(), [["glob"]; 2]);

    world.settings.agents.enabled = false;
    let refused = world.run(prompt).await;
    assert_eq!((&*refused.output, refused.refusals[0].reason), ("kept", RefusalReason::DelegationDisabled));
}

#[tokio::test]
async fn among_thousands_of_targets_the_spec_is_bounded_and_each_can_be_found_and_called() {
    let world = World::new("");
    let find = call("__find_agents", json!({"query": "topic1987"}));
    world.lead(when(move |asked| match (asked.task(), asked.step()) {
        ("go", 0) => calls([find.clone(), delegate("specialist-1987", "task")]),
        _ => say("done"),
    }));
    let agent =
        |n| depute::AgentDefinition::new(format!("specialist-{n}"), format!("Knows topic{n}. {}", "x ".repeat(900)));
    let host = (0..2000).map(agent).fold(world.builder(), |builder, agent| builder.agent(agent)).build().unwrap();
    assert!(host.run("go").await.unwrap().is_flawless());
    let lead = world.models.last("lead");
    assert!(lead.preamble.tools().iter().all(|tool| tool.description().len() < 17 << 10));
    assert!(lead.results(0)[0].contains("- specialist-1987: Knows"));
}

#[tokio::test]
async fn after_a_handoff_the_new_lead_cannot_use_the_old_leads_children() {
    let world = World::new("permissions.allow = ['write']");
    let hand_off = call("__handoff_to", json!({"target_agent_id": "reader"}));
    let header = "tools: [read, write]\ncan_delegate_to: [fixer]\ncan_handoff_to: [reader]";
    world.agent("boss", header, turns([calls([delegate("fixer", "go")]), calls([hand_off])]));
    world.agent("reader", "", turns([never(), never(), steer("send", Some("write")), say("done")]));
    world.agent("fixer", "tools: [write]", say("ok")).run(Prompt { agent: Some("boss".into()), .."go".into() }).await;
    assert!(world.models.last("reader").results(2)[0].contains("started by another agent"));
    assert_eq!(world.models.asked("fixer").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_handoff_target_keeps_its_own_time() {
    let world = World::new("");
    world.agent("boss", "can_handoff_to: [hasty]", calls([call("__handoff_to", json!({"target_agent_id": "hasty"}))]));
    world.agent("hasty", "budget: { time: 5s }", slowly(9, say("late")));
    assert_eq!(world.run(Prompt { agent: Some("boss".into()), .."go".into() }).await.status, Status::BudgetExhausted);
}

#[tokio::test(start_paused = true)]
async fn the_turn_after_a_cancelled_one_knows_what_its_children_did() {
    let world = World::new("");
    world.agent("fast", "", say("FAST")).agent("stuck", "", never());
    world.lead(turns([calls([delegate("fast", "go"), delegate("stuck", "go")]), say("done")]));
    let launch = world.host().prepare("go").await.unwrap();
    let run = launch.run().clone();
    let cancel = async {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        run.cancel_all();
    };
    tokio::join!(launch.complete(), cancel).0.unwrap();
    world.run(Job::Turn(run.conversation().unwrap().continued("again").into())).await;
    let told = world.models.last("lead").delegations(0);
    assert_eq!([&told[0]["result"], &told[1]["status"]], ["FAST", "cancelled"]);
}

#[tokio::test]
async fn a_hosts_own_loop_gets_the_same_agent_for_the_same_call() {
    let world = World::new("");
    world.agent("a", "", say("ok"));
    let launch = world.host().prepare(Job::Open("own loop".into())).await.unwrap();
    for task in ["one", "one", "two"] {
        launch.run().handle_calls(&[ToolCall { id: "call_0".into(), ..delegate("a", task) }]).await;
    }
    assert_eq!(launch.complete().await.unwrap().delegations.len(), 2);
}

#[tokio::test]
async fn a_queued_worker_does_not_overwrite_what_a_sibling_made_meanwhile() {
    let world = World::new("agents.max_concurrent = 1\npermissions.allow = ['write']");
    let write = when(|asked| calls([call("write_file", json!({"path": "NOTES", "content": asked.task()}))]));
    world.agent("a", "tools: [write]", turns([write, say("ok")]));
    world.lead(turns([calls([delegate("a", "first"), delegate("a", "second")]), say("done")])).run("go").await;
    assert_eq!(world.content("NOTES").unwrap(), "first");
}
