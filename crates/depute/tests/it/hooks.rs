//! Hooks written in Rust: what they see, and what comes of their vetoes and changes.

use std::sync::{Arc, Mutex};

use depute::{
    Caller, Calling, Decision, EventKind, Finishing, Hook, Job, JobOptions, SpawnRequest, Spawning, Status, Veto,
    async_trait,
    llm::{Reply, ToolCall, ToolResult},
    subagent::Journal,
    turn::{RefusalReason, delegation::HANDOFF_TOOL_NAME},
};
use depute_testkit::{World, attempts, call, calls, delegate, say, turns, when};
use serde_json::json;

use crate::checks::write;

/// Refuses whatever says FORBIDDEN, and puts `redacted` in place of SECRET.
pub(crate) struct Censor;

fn censored(text: &str) -> Result<String, Veto> {
    if text.contains("FORBIDDEN") { Err(Veto::new("THE-REASON")) } else { Ok(text.replace("SECRET", "redacted")) }
}

#[async_trait]
impl Hook for Censor {
    async fn before_spawn(&self, _: &Caller, spawn: &mut Spawning) -> Result<(), Veto> {
        censored(&spawn.name)?;
        spawn.task = censored(&spawn.task)?;
        Ok(())
    }

    async fn before_call(&self, _: &Caller, call: &mut Calling) -> Result<(), Veto> {
        if !call.tool.starts_with("__") {
            call.arguments = serde_json::from_str(&censored(&call.arguments.to_string())?)?;
        }
        Ok(())
    }

    async fn after_call(&self, _: &Caller, _: &ToolCall, result: &mut ToolResult) -> Result<(), Veto> {
        result.content = censored(&result.content)?.into();
        Ok(())
    }

    async fn before_finish(&self, _: &Caller, answer: &mut Finishing) -> Result<(), Veto> {
        answer.text = censored(&answer.text)?;
        Ok(())
    }
}

#[derive(Clone, Default)]
struct Audit(Arc<Mutex<Vec<String>>>);

impl Audit {
    fn note(&self, caller: &Caller, what: String) -> Result<(), Veto> {
        let (tenant, data) = (caller.tenant().unwrap(), caller.data::<u8>().unwrap());
        self.0.lock().unwrap().push(format!("{tenant} {data} {} {what}", caller.name()));
        Ok(())
    }
}

#[async_trait]
impl Hook for Audit {
    async fn before_spawn(&self, parent: &Caller, spawn: &mut Spawning) -> Result<(), Veto> {
        self.note(parent, format!("starts {}", spawn.name))
    }

    async fn before_call(&self, caller: &Caller, call: &mut Calling) -> Result<(), Veto> {
        self.note(caller, format!("calls {}", call.tool))
    }

    async fn after_call(&self, caller: &Caller, call: &ToolCall, _: &mut ToolResult) -> Result<(), Veto> {
        self.note(caller, format!("has called {}", call.name))
    }

    async fn before_finish(&self, caller: &Caller, answer: &mut Finishing) -> Result<(), Veto> {
        self.note(caller, format!("says {}", answer.text))
    }
}

async fn censored_run(world: &World, job: impl Into<Job>) -> depute::RunReport {
    world.builder().hook(Censor).build().unwrap().run(job).await.unwrap()
}

#[tokio::test]
async fn a_hook_sees_each_step_of_every_descendant_once_and_in_order() {
    let (world, audit) = (World::new("agents.max_spawn_depth = 2"), Audit::default());
    world.lead(turns([calls([delegate("middle", "go")]), say("a")])).put("f", "");
    world.agent("middle", "can_delegate_to: [leaf]", turns([calls([delegate("leaf", "go")]), say("b")]));
    world.agent("leaf", "", turns([calls([call("read_file", json!({"path": "f"}))]), say("c")]));
    let host = world.builder().hook(audit.clone()).build().unwrap();

    assert!(host.with(JobOptions::new().tenant("acme").data(7_u8)).unwrap().run("go").await.unwrap().is_flawless());

    let expected = [
        "lead calls __delegate_to",
        "lead starts middle",
        "middle calls __delegate_to",
        "middle starts leaf",
        "leaf calls read_file",
        "leaf has called read_file",
        "leaf says c",
        "middle has called __delegate_to",
        "middle says b",
        "lead has called __delegate_to",
        "lead says a",
    ];
    assert_eq!(*audit.0.lock().unwrap(), expected.map(|line| format!("acme 7 {line}")));
}

#[tokio::test]
async fn a_vetoed_spawn_is_a_refusal_on_every_path() {
    let world = World::new("");
    let handoff = call(HANDOFF_TOOL_NAME, json!({"target_agent_id": "FORBIDDEN"}));
    world.agent("worker", "", say("ok")).agent("FORBIDDEN", "", say("ok"));
    world.agent("greeter", "can_handoff_to: [FORBIDDEN]", turns([calls([handoff]), say("done")]));
    world.lead(turns([calls([delegate("worker", "FORBIDDEN")]), say("done")]));
    let greeting = depute::Prompt { agent: Some("greeter".into()), .."go".into() };

    for job in [Job::from("go"), SpawnRequest::new("worker", "FORBIDDEN").into(), greeting.into()] {
        let report = censored_run(&world, job).await;
        let refusals: Vec<_> = report.refusals.iter().map(|it| (it.reason, &*it.message)).collect();
        assert_eq!((refusals, report.delegations.len()), (vec![(RefusalReason::Hook, "THE-REASON")], 0));
    }
    let told = &world.models.last("lead").delegations(0)[0];
    assert_eq!(*told, json!({"status": "refused", "reason": "hook", "error": "THE-REASON"}));
    assert!(world.models.asked("worker").is_empty() && world.models.asked("FORBIDDEN").is_empty());
}

#[tokio::test]
async fn a_reworded_task_and_a_reworded_message_are_all_that_the_agent_reads() {
    let world = World::new("");
    world.agent("worker", "", say("ok"));
    let id = censored_run(&world, SpawnRequest::new("worker", "The SECRET.")).await.delegations[0].id.to_string();
    let resume =
        |text: &str| Job::ResumeAgent { id: id.clone(), prompt: Some(text.into()), origin: Default::default() };

    censored_run(&world, resume("Another SECRET.")).await;
    let asked = world.models.last("worker");
    assert!(asked.task() == "The redacted." && asked.mentions("Another redacted.") && !asked.mentions("SECRET"));
    assert_eq!((censored_run(&world, resume("FORBIDDEN")).await.status, world.models.count()), (Status::Refused, 2));
}

#[tokio::test]
async fn calls_are_vetoed_and_rewritten_and_a_rewritten_one_is_judged_again() {
    let world = World::new("permissions = { allow = ['write'], deny = ['write(redacted)'] }");
    world.lead(turns([calls([write("a", "FORBIDDEN"), write("b", "SECRET"), write("SECRET", "")]), say("done")]));

    censored_run(&world, "go").await;

    let files = ["a", "b", "SECRET", "redacted"].map(|path| world.content(path));
    assert_eq!(files, [None, Some("redacted\n".into()), None, None]);
    let asked = world.models.last("lead");
    assert_eq!(asked.results(0)[0], "Refused by a hook: THE-REASON");
    assert!(asked.results(0)[2].ends_with("denies it"), "{:?}", asked.results(0));
}

#[tokio::test]
async fn a_redacted_result_reaches_neither_the_model_nor_the_journal() {
    let world = World::new("");
    let read = |path| call("read_file", json!({"path": path}));
    world.put("a", "SECRET").put("b", "FORBIDDEN").lead(turns([calls([read("a"), read("b")]), say("done")]));

    let report = censored_run(&world, "go").await;

    let entries = format!("{:?}", world.journal.load(report.run).await.unwrap());
    assert!(!entries.contains("SECRET") && !entries.contains("FORBIDDEN"));
    let asked = world.models.last("lead");
    assert!(asked.results(0)[0].contains("redacted") && asked.results(0)[1].ends_with("THE-REASON"));
}

#[tokio::test]
async fn a_person_is_asked_about_the_rewritten_call_and_todays_hooks_can_still_veto_it() {
    struct Closed;
    #[async_trait]
    impl Hook for Closed {
        async fn before_call(&self, _: &Caller, _: &mut Calling) -> Result<(), Veto> {
            Err(Veto::new("closed"))
        }
    }
    for (is_closed, expected) in [(false, Some("redacted\n".to_owned())), (true, None)] {
        let world = World::new("");
        world.lead(turns([calls([write("a", "SECRET")]), say("done")]));
        let host = world.builder().hook(Censor).park_approvals().build().unwrap();
        let question = host.run("go").await.unwrap().questions.remove(0);
        assert!(question.call.arguments.contains("redacted"));
        host.decide(&question.id.to_string(), Decision::Once).await.unwrap();

        let later = if is_closed { world.builder().hook(Closed) } else { world.builder() };
        assert_eq!(later.build().unwrap().run(Job::Resume(None)).await.unwrap().status, Status::Completed);
        assert_eq!(world.content("a"), expected);
    }
}

#[tokio::test]
async fn a_vetoed_answer_goes_back_and_no_event_shows_what_a_hook_keeps_back() {
    let world = World::new("");
    world.lead(attempts([say("FORBIDDEN"), say("The SECRET.")]));
    let launch = world.builder().hook(Censor).build().unwrap().prepare("go").await.unwrap();
    let mut events = launch.run().subscribe();

    assert_eq!(&*launch.complete().await.unwrap().output, "The redacted.");

    assert!(world.models.last("lead").mentions("THE-REASON"));
    let mut texts = Vec::new();
    while let Some(event) = events.next().await {
        assert!(!["SECRET", "FORBIDDEN"].iter().any(|word| format!("{event:?}").contains(word)), "{event:?}");
        if let EventKind::Text { text } = event.kind {
            texts.push(text);
        }
    }
    assert_eq!(texts, ["The redacted."]);
}

#[tokio::test]
async fn an_agent_whose_answers_are_always_vetoed_fails_with_none() {
    let world = World::new("");
    let report = censored_run(world.lead(say("FORBIDDEN")), "go").await;
    assert_eq!((report.status, &*report.output, world.models.count()), (Status::Failed, "", 5));
    assert!(report.error.unwrap().contains("THE-REASON"));
}

#[tokio::test]
async fn the_last_words_of_an_agent_that_stops_early_pass_the_hooks_too() {
    let world = World::new("agents.max_steps = 1");
    let look = call("glob", json!({"pattern": "*"}));
    world.agent("worker", "", when(move |_| Reply { text: "A SECRET.".into(), ..Reply::calls([look.clone()]) }.into()));
    let report = censored_run(&world, SpawnRequest::new("worker", "go")).await;
    assert_eq!((report.status, &*report.output), (Status::StepLimit, "A redacted."));
}

#[tokio::test(start_paused = true)]
async fn what_a_live_agent_has_said_is_not_shown_and_a_hosts_own_loop_is_bound_too() {
    let world = World::new("");
    let talk = Reply { text: "A SECRET.".into(), ..Reply::calls([call("glob", json!({"pattern": "*"}))]) };
    let host = world
        .agent("worker", "", turns([talk.into(), depute_testkit::never()]))
        .builder()
        .hook(Censor)
        .build()
        .unwrap();
    let launch = host.prepare(Job::Open("own loop".into())).await.unwrap();
    let worker = launch.run().spawn(SpawnRequest::new("worker", "go")).unwrap();
    while world.models.count() < 2 {
        tokio::task::yield_now().await;
    }

    assert!(
        !format!("{:?} {:?}", host.manager().list(), host.stored_run(None).await.unwrap().report).contains("SECRET")
    );
    assert_eq!(&*launch.run().cancel(worker.id()).unwrap().wait().await.result, "A redacted.");
    let results = launch.run().handle_calls(&[delegate("SECRET", "go")]).await;
    assert!(!results[0].content.contains("SECRET"), "{results:?}");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_check_is_no_way_around_a_hook() {
    let world = World::new("permissions.allow = ['shell', 'write']");
    let checked = json!({"target_agent_id": "worker", "task": "go", "check": "touch FORBID''DEN SECRET"});
    world.lead(turns([calls([call(depute::turn::DELEGATE_TOOL_NAME, checked)]), say("done")]));
    censored_run(world.agent("worker", "tools: [write]", say("ok")), "go").await;
    assert_eq!((world.content("SECRET"), world.content("redacted")), (None, Some(String::new())));
}
