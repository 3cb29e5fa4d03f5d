//! A conversation that goes on while background agents work, and what is shown of them meanwhile.

use std::time::Duration;

use depute::{
    Error, Job, Reply, RunReport, Session, SpawnRequest, Status, Tool,
    front_end::SlashCommand,
    llm::{Attachment, LlmErrorKind, Message},
    turn::DELEGATE_TOOL_NAME,
};
use depute_testkit::{Script, World, call, calls, delegate, fail, say, slowly, turns, when};
use serde_json::{Value, json};
use tokio::time::sleep;

/// Its lead starts a worker for each word after `start`, waits for one on `wait`, and fails on `fail`.
/// Otherwise it repeats what it was last told.
fn world(settings: &str) -> World {
    let world = World::new(settings);
    world.agent(
        "worker",
        "",
        when(|asked| slowly(asked.task().parse().unwrap(), say(format!("found-{}", asked.task())))),
    );
    world.lead(when(|asked| -> Script {
        let Some(Message::User(text)) = asked.messages.last() else { return say("Started.") };
        let start =
            |task| call(DELEGATE_TOOL_NAME, json!({"target_agent_id": "worker", "task": task, "background": true}));
        match text.strip_prefix("start ") {
            Some(tasks) => calls(tasks.split(' ').map(start)),
            None if &**text == "wait" => calls([delegate("worker", "30")]),
            None if &**text == "fail" => fail(LlmErrorKind::Permanent),
            None => say(format!("Heard: {text}")),
        }
    }));
    world
}

async fn turn(session: &Session, prompt: &str) -> RunReport {
    session.prompt(prompt).await.unwrap().complete().await.unwrap()
}

async fn next_news(session: &Session) -> RunReport {
    assert!(session.background_news().await);
    session.answer_news().unwrap().complete().await.unwrap()
}

fn statuses(report: &RunReport) -> Vec<Status> {
    report.delegations.iter().map(|agent| agent.status).collect()
}

#[tokio::test(start_paused = true)]
async fn prompts_go_on_while_agents_work_and_each_result_reaches_the_lead_once() {
    let world = world("agents.max_steps = 2");
    let session = Session::new(world.host(), None).without_waiting();
    let first = turn(&session, "start 60 600").await;
    assert_eq!((first.status, &*first.output), (Status::Completed, "Started."));
    for prompt in ["a", "b", "c"] {
        assert_eq!(*turn(&session, prompt).await.output, format!("Heard: {prompt}"));
    }
    assert!(session.answer_news().is_none());
    assert!(matches!(session.clear(), Err(Error::BackgroundAgents)));
    assert!(matches!(session.compact().await, Err(Error::BackgroundAgents)));

    let quick = next_news(&session).await;
    assert!(quick.output.contains("found-60"), "{}", quick.output);
    assert_eq!(statuses(&quick), [Status::Completed, Status::Running]);
    sleep(Duration::from_secs(600)).await;
    let last = turn(&session, "d").await;
    assert!(last.is_flawless() && !session.background_news().await);
    let told = format!("{:?}", world.models.last("lead").messages);
    assert_eq!(told.matches("found-600").count(), 1);

    assert_eq!(&*turn(&Session::open(world.host(), None).await.unwrap(), "e").await.output, "Heard: e");
}

#[tokio::test(start_paused = true)]
async fn a_prompt_that_fails_costs_no_background_work() {
    let world = world("");
    let session = Session::new(world.host(), None).without_waiting();
    turn(&session, "start 60").await;
    assert_eq!(turn(&session, "fail").await.status, Status::Failed);
    assert!(next_news(&session).await.output.contains("found-60"));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_turn_takes_only_its_own_agents_with_it() {
    let world = world("");
    let session = Session::new(world.host(), None).without_waiting();
    turn(&session, "start 600").await;
    let launch = session.prompt("wait").await.unwrap();
    let run = launch.run().clone();
    let (report, ()) = tokio::join!(launch.complete(), async {
        sleep(Duration::from_secs(5)).await;
        run.cancel_turn();
    });
    let report = report.unwrap();
    assert_eq!((report.status, statuses(&report)), (Status::Cancelled, vec![Status::Running, Status::Cancelled]));
    assert_eq!(&*turn(&session, "a").await.output, "Heard: a");
    assert!(next_news(&session).await.output.contains("found-600"));
}

#[tokio::test(start_paused = true)]
async fn a_session_that_is_dropped_leaves_its_background_agents_to_a_resume() {
    let (world, pause) = (world(""), Duration::from_secs(1));
    let host = world.host();
    let session = Session::new(host.clone(), None).without_waiting();
    turn(&session, "start 60").await;
    let run = session.background_run().unwrap();
    drop(session);
    sleep(pause).await;
    assert_eq!(run.finish().await.status, Status::Interrupted);
    let resumed = world.run(Job::Resume(None)).await;
    assert!(resumed.is_flawless() && resumed.output.contains("found-60"), "{resumed:?}");
}

#[tokio::test(start_paused = true)]
async fn a_lead_whose_time_runs_out_while_it_rests_is_reported_and_takes_the_next_prompt() {
    let world = world("budget.time = '100s'");
    let session = Session::new(world.host(), None).without_waiting();
    turn(&session, "start 600").await;
    sleep(Duration::from_secs(200)).await;
    assert_eq!(next_news(&session).await.status, Status::BudgetExhausted);
    assert_eq!(&*turn(&session, "a").await.output, "Heard: a");
}

#[tokio::test(start_paused = true)]
async fn the_lead_is_told_the_result_of_an_agent_that_the_user_started() {
    let world = world("");
    let session = Session::new(world.host(), None);
    let command = SlashCommand::parse("/agent spawn worker 5").unwrap().unwrap();
    let Reply::Launch(launch) = session.command(command).await.unwrap() else { panic!("nothing was launched") };
    launch.complete().await.unwrap();
    for prompt in ["a", "b"] {
        assert_eq!(*turn(&session, prompt).await.output, format!("Heard: {prompt}"));
    }
    assert_eq!(format!("{:?}", world.models.last("lead").messages).matches("found-5").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_agents_status_has_its_task_and_the_tool_that_it_is_in() {
    let world = World::new("");
    world.agent("worker", "tools: [nap]", turns([calls([call("nap", json!({}))]), slowly(10, say("Done."))]));
    let nap = Tool::new("nap", "", async |_: Value| {
        sleep(Duration::from_secs(10)).await;
        Ok(String::new())
    });
    let host = world.builder().tool(nap).build().unwrap();
    let agent = host.manager().spawn(SpawnRequest::new("worker", "Count the\nsheep.")).await.unwrap();
    for tool in [Some("nap"), None] {
        sleep(Duration::from_secs(7)).await;
        // Another host reads the journal, as another terminal would.
        let stored = depute::subagent::Journal::load(&*world.journal, host.manager().runs()[0].id()).await.unwrap();
        let read = depute::subagent::StoredRun::from_entries(host.manager().runs()[0].id(), stored, true).unwrap();
        let record = &read.report.delegations[0];
        assert_eq!(record.current_tool.as_deref(), tool);
        for shown in [depute::text::details(record), depute::text::table(&read.report.delegations)] {
            assert!(shown.contains("Count the sheep.") && shown.contains("nap") == tool.is_some(), "{shown}");
        }
    }
    assert_eq!(agent.wait().await.status, Status::Completed);
}

#[tokio::test]
async fn an_agents_task_keeps_its_attachment_in_the_journal() {
    let world = World::new("");
    let picture = Attachment::new("image/png", vec![1, 2, 3]);
    let report =
        world.agent("worker", "", say("Seen.")).run(SpawnRequest::new("worker", "Look.").with(picture.clone())).await;
    let entries = world.host().manager().inspect(report.run).await.unwrap().entries;
    let stored =
        entries.iter().filter(|it| matches!(&it.record, depute::subagent::Record::Attached(it) if **it == picture));
    assert_eq!(stored.count(), 1);
}
