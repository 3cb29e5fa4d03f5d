//! The part of the journal's fixture that only a host of the library can write. The journal's `record.sh` runs it.

#![cfg(target_os = "linux")]

use std::{num::NonZeroU64, sync::Arc, time::Duration};

use depute::{
    Decision, Job, JobOptions, RunId, Session, SpawnRequest, Tool, Workflow, async_trait,
    config::{Allowance, ModelInfo, Period, Usd},
    llm::{Attachment, Content, Finish, History, Reply, ToolCall, ToolContext, ToolExecutor, ToolOutput, ToolSpec},
    subagent::{Entry, Journal, Record, Worker, WorkerTask, record::RunHeader, worker::WorkerReport},
    turn::Stop,
};
use depute_testkit::{Asked, World, attempts, call, calls, delegate, say, slowly, turns, when};
use serde_json::json;

use crate::{
    approvals::process,
    checks::{verification, write},
    hooks::Censor,
    worktrees::repository,
};

struct Build;

#[async_trait]
impl ToolExecutor for Build {
    async fn execute(&self, _: &ToolCall, _: &ToolContext) -> ToolOutput {
        ToolOutput::ok("line\n".repeat(3000)).changed(["out".to_owned()]).with_unlisted_changes()
    }
}

/// Every host here has it, since the settings name it.
fn build_tool() -> Tool {
    Tool::from_executor(ToolSpec::new("build", "", &json!({"type": "object"})), Arc::new(Build))
}

#[tokio::test]
#[ignore = "it adds to the journal in FIXTURE_HOME"]
async fn record() {
    let Some(home) = std::env::var_os("FIXTURE_HOME") else { return };
    let mut world = repository("permissions = { ask = ['build'], allow = ['write'] }", &[("README", "")]);
    world.paths.home = home.into();
    let small = ModelInfo { context_window: NonZeroU64::new(8000), ..ModelInfo::default() };
    world.facts = vec![("lead", small), ("talker", small)];
    let talk = Reply { text: "word ".repeat(1000), ..Reply::calls([call("look", json!({}))]) };
    let until_summarised = move |asked: &Asked| match asked.may_call_tools && !asked.tools().is_empty() {
        true if asked.mentions("Much talk.") => say("Done."),
        true => talk.clone().into(),
        false => say("Much talk."),
    };
    world.agent("talker", "tools: [look]", when(until_summarised));
    let cut = Reply { finish: Finish::Cut, ..Reply::text("Half") };
    let step = calls([call("look", json!({})), call("build", json!({}))]);
    world.lead(attempts([step, say(""), say("Built."), cut.into(), say("The gist.")]));
    world.agent("worker", "", turns([slowly(1, say("Report.")), say("Noted.")]));
    let look = Tool::new("look", "", async |_: serde_json::Value| Ok("Seen.".to_owned())).read_only();
    let host = process(&world).tool(look).tool(build_tool()).park_approvals().build().unwrap();

    let session = Session::import(host.clone(), None, History::from_prompt("From elsewhere."));
    let turn = async |prompt: Content| session.prompt(prompt).await.unwrap().complete().await.unwrap();
    let parked = turn("Build.".into()).await;
    host.decide(&parked.questions[0].id.to_string(), Decision::Once).await.unwrap();
    host.run(Job::Resume(None)).await.unwrap();
    turn("x".repeat(33_000).into()).await;
    turn("Fill the window, and be cut off. ".repeat(270).into()).await;
    session.compact().await.unwrap().complete().await.unwrap();
    turn(Content::from("Look.").with(Attachment::new("image/png", vec![1, 2, 3]))).await;

    host.run(SpawnRequest::new("talker", "Talk.")).await.unwrap();

    verified_work(&world).await;
    hooked_work(&world).await;
    external_work(&world).await;

    let launch = host.prepare(Job::Open("own loop".into())).await.unwrap();
    let worker = launch.run().spawn(SpawnRequest::new("worker", "Report.")).unwrap();
    tokio::time::sleep(Duration::from_millis(500)).await;
    launch.run().send(worker.id(), "Be brief.", Default::default()).await.unwrap();
    let background = json!({"target_agent_id": "worker", "task": "Report.", "background": true});
    launch.run().handle_calls(&[call(depute::turn::DELEGATE_TOOL_NAME, background)]).await;
    launch.run().background_results().await.unwrap();
    launch.complete().await.unwrap();

    let background = json!({"target_agent_id": "worker", "task": "Report.", "background": true});
    world.lead(turns([calls([call(depute::turn::DELEGATE_TOOL_NAME, background)]), say("Started.")]));
    world.settings.permissions.ask = None;
    let session = Session::new(process(&world).tool(build_tool()).build().unwrap(), None).without_waiting();
    session.prompt("Start it.").await.unwrap().complete().await.unwrap();
    session.background_news().await;
    session.answer_news().unwrap().complete().await.unwrap();

    let (old, journal) = (RunId::random(), depute::journal::SqliteJournal::new(&world.paths, &world.settings.journal));
    let opened = Entry::now(old.root(), Record::Opened(RunHeader::default().into()));
    journal.append(old, 0, vec![opened]).await.unwrap();
    host.manager().reopen_run(old, host.manager().defaults().clone()).await.unwrap().finish().await;
}

struct Reporter;

#[async_trait]
impl Worker for Reporter {
    async fn run(&self, task: WorkerTask) -> Result<String, Stop> {
        task.supervisor.begin("session", true).await?;
        (task.on_call)(&call("look", json!({})));
        task.supervisor.report(WorkerReport::SessionCost(Usd::from_nanos(1000)));
        Ok("Seen.".into())
    }

    fn is_supervised(&self) -> bool {
        true
    }
}

/// An external agent that reports its cost, and not its tokens.
async fn external_work(world: &World) {
    let host = process(world).tool(build_tool()).worker("reporter", Arc::new(Reporter)).build().unwrap();
    assert!(host.run(SpawnRequest::external("reporter", "Look.").explicit()).await.unwrap().is_flawless());
}

/// A tenant's run under an allowance, in which a hook refuses one spawn, rewords another and rewrites a call.
async fn hooked_work(world: &World) {
    let step = calls([delegate("noter", "Note the SECRET."), delegate("noter", "FORBIDDEN")]);
    world.lead(turns([step, say("Done.")])).agent(
        "noter",
        "tools: [write]",
        turns([calls([write("note", "SECRET")]), say("Noted.")]),
    );
    let host = process(world).tool(build_tool()).hook(Censor).build().unwrap();
    let options = JobOptions::new().tenant("acme").id("17").label("plan", "pro");
    host.with(options.allowance(Allowance::tokens(1_000_000, Period::Day))).unwrap().run("Go.").await.unwrap();
}

/// A workflow with a step, a race, a second attempt, inherited work and the merge queue.
async fn verified_work(world: &World) {
    let script = |file| turns([say("Done."), calls([write(file, "")]), say("Done now.")]);
    world.agent("first", "tools: [write]", script("one")).agent("second", "tools: [write]", script("two"));
    let launch =
        process(world).tool(build_tool()).build().unwrap().prepare(Job::Open("workflow".into())).await.unwrap();
    let flow = Workflow::new(launch.run().clone());
    flow.step("step", async || 1).await.unwrap();
    let request = |agent, keys| SpawnRequest::new(agent, "Go.").verified_by(verification(keys)).granted();
    let first = flow.spawn("first", request("first", "check = 'test -e one'\nbest_of = 2")).await.unwrap();
    let second = request("second", "check = 'test -e two'\napply = true").starting_from([first.id]);
    assert!(flow.spawn("second", second).await.unwrap().is_applied);
    flow.spawn("command", SpawnRequest::command("true").granted()).await.unwrap();
    launch.complete().await.unwrap();
}
