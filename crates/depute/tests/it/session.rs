//! Conversations of many turns, and the slash commands.

use std::time::Duration;

use depute::{
    Error, Reply, RunReport, Session, SpawnOrigin, Status,
    front_end::SlashCommand,
    turn::{RefusalReason, delegation::HANDOFF_TOOL_NAME},
};
use depute_testkit::{World, attempts, call, calls, never, say, slowly};
use proptest::prelude::*;
use serde_json::json;
use tokio::time::sleep;

async fn turn(session: &Session, prompt: &str) -> RunReport {
    session.prompt(prompt).await.unwrap().complete().await.unwrap()
}

async fn reply(session: &Session, line: &str) -> Reply {
    session.command(SlashCommand::parse(line).unwrap().unwrap()).await.unwrap()
}

async fn text(session: &Session, line: &str) -> String {
    let Reply::Text(text) = reply(session, line).await else { panic!("`{line}` starts an agent") };
    text
}

async fn launched(session: &Session, line: &str) -> RunReport {
    let Reply::Launch(launch) = reply(session, line).await else { panic!("`{line}` starts no agent") };
    launch.complete().await.unwrap()
}

#[test]
fn a_line_is_a_command_a_mistake_or_a_prompt() {
    let spawn = SlashCommand::Spawn { name: "Fixer".into(), task: "Fix  it,\nplease".into() };
    assert_eq!(SlashCommand::parse(" /Agent\tSPAWN Fixer Fix  it,\nplease\r\n"), Some(Ok(spawn)));
    for prompt in ["/etc/hosts is wrong", "/tmp is full", "/agent/ is a folder", "agent list", "see /agent list", ""] {
        assert_eq!(SlashCommand::parse(prompt), None, "{prompt}");
    }
    let error = |line| SlashCommand::parse(line).unwrap().unwrap_err().to_string();
    assert_eq!(error("/agent spawn fixer"), "usage: /agent spawn NAME TASK");
    assert_eq!(error("/agent cancel a b"), "usage: /agent cancel ID");
    assert!(error("/agnet list").contains("did you mean `/agent list`?"));
    assert!(error("/agent stauts").contains("did you mean `/agent status`?"));
    assert!(error("/frobnicate it").contains("`/frobnicate` is no command"));
    for help in SlashCommand::HELP {
        assert!(matches!(SlashCommand::parse(&help.usage()), Some(Ok(_))), "{help:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_task_arrives_as_it_was_typed(task in "\\S(\\PC{0,40}\\S)?") {
        let parsed = SlashCommand::parse(&format!("/subagent spawn helper {task}"));
        prop_assert_eq!(parsed, Some(Ok(SlashCommand::SpawnExternal { name: "helper".into(), task })));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_turn_stays_in_the_conversation_and_one_that_never_began_does_not() {
    let world = World::new("");
    let session = Session::new(world.lead(attempts([say("one"), never(), say("three")])).host(), None);
    let first = turn(&session, "FIRST").await;

    let launch = session.prompt("SECOND").await.unwrap();
    assert!(matches!(session.prompt("too soon").await, Err(Error::Busy)));
    let run = launch.run().clone();
    let (second, ()) = tokio::join!(launch.complete(), async {
        sleep(Duration::from_secs(1)).await;
        run.cancel_all();
    });
    assert_eq!(second.unwrap().status, Status::Cancelled);
    drop(session.prompt("DROPPED").await.unwrap());

    assert_eq!(turn(&session, "THIRD").await.run, first.run);
    let asked = world.models.last("lead");
    assert_eq!(
        ["FIRST", "one", "SECOND", "DROPPED", "THIRD"].map(|it| asked.mentions(it)),
        [true, true, true, false, true]
    );
}

#[tokio::test(start_paused = true)]
async fn a_handoff_holds_for_later_turns() {
    let world = World::new("");
    let hand_off = calls([call(HANDOFF_TOOL_NAME, json!({"target_agent_id": "expert"}))]);
    world.agent("desk", "can_handoff_to: [expert]", hand_off).agent("expert", "", say("expert here"));
    let session = Session::new(world.host(), Some("desk".into()));
    turn(&session, "one").await;
    assert_eq!(&*turn(&session, "two").await.output, "expert here");
    assert_eq!(world.models.asked("desk").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn commands_are_explicit_and_looking_works_in_every_mode() {
    for (setting, is_admitted) in [
        ("delegation_mode = 'proactive'", true),
        ("delegation_mode = 'explicit_request_only'", true),
        ("delegation_mode = 'disabled'", false),
        ("enabled = false", false),
    ] {
        let mut world = World::new("");
        world.agent("worker", "", say("done"));
        let id = launched(&Session::new(world.host(), None), "/agent spawn worker Go.").await.delegations[0].id;
        world.settings.agents = format!("[agents]\n{setting}").parse::<depute::Settings>().unwrap().agents;
        let session = Session::new(world.host(), None);
        for line in ["/agent list", "/agent show worker", "/agent status", &format!("/agent status {id:.6}")] {
            assert!(text(&session, line).await.contains("worker"), "{line} under {setting}");
        }
        let (resume, send) = (format!("/agent resume {id}"), format!("/agent send {id} More."));
        for line in ["/agent spawn worker Go.", "/subagent spawn worker Go.", &resume, &send] {
            let report = launched(&session, line).await;
            match is_admitted {
                true => assert_eq!((&*report.output, report.delegations[0].origin), ("done", SpawnOrigin::Explicit)),
                false => assert_eq!(report.refusals[0].reason, RefusalReason::DelegationDisabled),
            }
        }
        assert_eq!(world.models.count(), if is_admitted { 5 } else { 1 }, "{setting}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_agent_in_the_background_can_be_sent_a_message_and_cancelled() {
    let world = World::new("");
    let session = Session::new(world.agent("worker", "", attempts([slowly(5, say("one")), never()])).host(), None);
    let (report, ()) = tokio::join!(launched(&session, "/agent spawn worker Go."), async {
        sleep(Duration::from_secs(1)).await;
        let id = session.host().manager().list()[0].id;
        assert_eq!(text(&session, &format!("/agent send {id:.6} ALSO THIS")).await, format!("sent to {id}"));
        sleep(Duration::from_secs(10)).await;
        assert!(text(&session, &format!("/agent cancel {id}")).await.contains("cancelled"));
    });
    assert!(report.status == Status::Cancelled && world.models.last("worker").mentions("ALSO THIS"));
}
