//! Plans and schedules on a host.

use std::{cell::RefCell, time::Duration};

use depute::{
    Job, JobEvent, RunReport, SpawnOrigin, Status, Timing,
    config::DelegationMode,
    llm::LlmErrorKind,
    orchestration::{Plan, Schedule, Task, jiff::Timestamp},
    turn::RefusalReason,
};
use depute_testkit::{World, attempts, fail, never, say, slowly};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

/// A plan in which each task is done by the agent of the same name.
fn plan(tasks: &[(&str, &[&str])]) -> Plan {
    let entry =
        |(id, needs): &(_, _)| format!("[[task]]\nid = '{id}'\nagent = '{id}'\ntask = 'Go.'\nneeds = {needs:?}\n");
    Plan::parse(&tasks.iter().map(entry).collect::<String>(), "plan.toml").unwrap()
}

/// A world whose agents each take ten seconds to answer `RESULT-name`.
fn world(settings: &str, agents: &[&str]) -> World {
    let world = World::new(settings);
    for name in agents {
        world.agent(name, "", slowly(10, say(format!("RESULT-{name}"))));
    }
    world
}

fn schedule(jobs: &[&str]) -> Schedule {
    let entry =
        |id| format!("[[job]]\nid = '{id}'\ncron = '0 * * * *'\ntimezone = 'UTC'\nagent = '{id}'\ntask = 'Go.'\n");
    let began = Instant::now();
    let schedule = Schedule::parse(&jobs.iter().map(entry).collect::<String>(), "jobs.toml").unwrap();
    schedule.with_clock(move || Timestamp::UNIX_EPOCH + began.elapsed())
}

/// The reports of the firings of the first three and a half hours.
async fn firings(world: &World, jobs: &[&str], timing: Timing) -> Vec<RunReport> {
    let (host, schedule, reports) = (world.host(), schedule(jobs), RefCell::new(Vec::new()));
    let keeping = host.keep_schedule(&schedule, timing, |_, event| {
        if let JobEvent::Fired(report) = event {
            reports.borrow_mut().push(report.unwrap());
        }
    });
    timeout(Duration::from_mins(210), keeping).await.unwrap_or(Ok(())).unwrap();
    reports.take()
}

#[tokio::test(start_paused = true)]
async fn a_task_starts_as_soon_as_it_can_and_gets_only_the_results_that_it_needs() {
    let world = world("", &["root", "left", "join"]);
    world.agent("slow", "", slowly(25, say("RESULT-slow")));
    let began = Instant::now();
    let report = world
        .run(plan(&[("join", &["left", "slow", "left"]), ("left", &["root"]), ("root", &[]), ("slow", &[])]))
        .await;
    assert_eq!((report.status, &*report.output), (Status::Completed, "RESULT-join"));
    let starts = ["root", "slow", "left", "join"].map(|name| (world.models.last(name).at - began).as_secs());
    assert_eq!(starts, [0, 0, 10, 25]);
    let given =
        ["RESULT-left", "RESULT-slow", "RESULT-root"].map(|it| world.models.last("join").task().matches(it).count());
    assert_eq!(given, [1, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_task_skips_its_dependants_and_nothing_else() {
    let world = world("", &["next", "last", "free", "late"]);
    world.agent("bad", "", fail(LlmErrorKind::Permanent));
    let tasks =
        plan(&[("bad", &[]), ("next", &["bad"]), ("last", &["next", "late"]), ("free", &[]), ("late", &["free"])]);
    let report = world.run(tasks).await;
    assert_eq!((report.status, &*report.output), (Status::Failed, "## late\n\nRESULT-late"));
    let bad = report.delegations[0].id;
    assert_eq!(
        report.error.unwrap(),
        format!("tasks that did not complete: `bad` ({bad:.8} failed); skipped: `next`, `last`")
    );
    assert_eq!(world.models.count(), 3);
}

#[tokio::test(start_paused = true)]
async fn the_results_that_a_task_is_given_share_max_result_bytes() {
    let world = world("[agents]\nmax_result_bytes = 100", &["join"]);
    world.agent("a", "", say("%".repeat(5000))).agent("b", "", say("~".repeat(30)));
    world.run(plan(&[("a", &[]), ("b", &[]), ("join", &["a", "b"])])).await;
    let asked = world.models.last("join");
    assert_eq!(['%', '~'].map(|it| asked.task().matches(it).count()), [70, 30]);
    assert!(asked.mentions(r#""truncated":true"#));
}

#[tokio::test(start_paused = true)]
async fn an_unknown_agent_is_an_error_with_its_line_before_any_request() {
    let world = world("", &["known"]);
    let error = world.host().run(plan(&[("known", &[]), ("missing", &[])])).await.unwrap_err();
    assert!(error.to_string().starts_with("plan.toml:6: agent `missing`"), "{error}");
    let error =
        world.host().keep_schedule(&schedule(&["known", "missing"]), Timing::Once, |_, _| {}).await.unwrap_err();
    assert!(error.to_string().starts_with("jobs.toml:7: agent `missing`"), "{error}");
    assert_eq!(world.models.count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_refusing_mode_refuses_each_task_tried_once_and_a_schedule_at_once() {
    for (setting, reason) in [
        ("delegation_mode = 'explicit_request_only'", RefusalReason::ExplicitOnly),
        ("delegation_mode = 'disabled'", RefusalReason::DelegationDisabled),
        ("enabled = false", RefusalReason::DelegationDisabled),
    ] {
        let (world, began) = (world(&format!("[agents]\n{setting}"), &["a", "b", "c"]), Instant::now());
        let mut reports = firings(&world, &["a"], Timing::AsScheduled).await;
        reports.push(world.run(plan(&[("a", &[]), ("b", &[]), ("c", &["a"])])).await);
        let reasons = |it: &RunReport| (it.status, it.refusals.iter().map(|it| it.reason).collect::<Vec<_>>());
        let expected = [(Status::Refused, vec![reason]), (Status::Refused, vec![reason; 2])];
        assert_eq!(reports.iter().map(reasons).collect::<Vec<_>>(), expected);
        assert_eq!((world.models.count(), began.elapsed()), (0, Duration::ZERO));
    }
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_plan_goes_on_without_repeating_a_task_even_after_a_refused_resume() {
    let mut world = world("", &["first", "last"]);
    world.agent("middle", "", attempts([never(), say("RESULT-middle")]));
    let launch =
        world.host().prepare(plan(&[("first", &[]), ("middle", &["first"]), ("last", &["middle"])])).await.unwrap();
    let run = launch.run().clone();
    let (report, ()) = tokio::join!(launch.complete(), async {
        sleep(Duration::from_secs(15)).await;
        run.interrupt();
    });
    assert_eq!(report.unwrap().status, Status::Interrupted);

    world.settings.agents.delegation_mode = DelegationMode::ExplicitRequestOnly;
    assert_eq!(world.run(Job::Resume(None)).await.status, Status::Refused);
    world.settings.agents.delegation_mode = DelegationMode::Proactive;
    for _ in 0..2 {
        let report = world.run(Job::Resume(None)).await;
        assert_eq!((report.run, &*report.output, report.delegations.len()), (run.id(), "RESULT-last", 3));
        assert_eq!(["first", "middle", "last"].map(|name| world.models.asked(name).len()), [1, 2, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_refused_by_a_limit_runs_on_resume_once_the_limit_is_raised() {
    let mut world = world("[agents]\nmax_spawns = 1", &["a", "b"]);
    assert_eq!(world.run(plan(&[("a", &[]), ("b", &["a"])])).await.refusals[0].reason, RefusalReason::SpawnLimit);
    world.settings.agents.max_spawns = 2;
    assert_eq!(&*world.run(Job::Resume(None)).await.output, "RESULT-b");
    assert!(world.models.count() == 2 && world.models.last("b").mentions("RESULT-a"));
}

#[tokio::test(start_paused = true)]
async fn skipped_tasks_run_on_resume_once_the_failed_one_is_brought_to_an_end() {
    let world = world("", &["next"]);
    world.agent("bad", "", attempts([fail(LlmErrorKind::Permanent), say("MENDED")]));
    let id = world.run(plan(&[("bad", &[]), ("next", &["bad"])])).await.delegations[0].id.to_string();
    assert_eq!((world.run(Job::Resume(None)).await.status, world.models.count()), (Status::Failed, 1));
    world.run(Job::ResumeAgent { id, prompt: None, origin: SpawnOrigin::Explicit }).await;
    assert!(world.run(Job::Resume(None)).await.is_flawless() && world.models.last("next").mentions("MENDED"));
}

#[tokio::test(start_paused = true)]
async fn thousands_of_tasks_run_side_by_side_or_as_a_chain() {
    const TASKS: usize = 2000;
    for (is_chain, peak) in [(false, 8), (true, 1)] {
        let world = world(&format!("[agents]\nmax_spawns = {TASKS}"), &["worker"]);
        let needs = |n: usize| Vec::from_iter(n.checked_sub(1).filter(|_| is_chain).map(|it| it.to_string()));
        let task = |n: usize| Task {
            id: n.to_string(),
            agent: "worker".into(),
            task: "Go.".into(),
            needs: needs(n),
            ..Task::default()
        };
        let report = world.run(Plan::new("big", (0..TASKS).map(task).collect()).unwrap()).await;
        assert_eq!((report.is_flawless(), world.models.count(), world.models.peak()), (true, TASKS, peak));
    }
}

#[tokio::test(start_paused = true)]
async fn a_draft_is_corrected_to_known_agents_and_given_as_a_plan_file() {
    let world = world("", &["worker"]);
    let written = |agent, needs: &[&str]| {
        let tasks = json!([{"id": "a", "agent": agent, "task": "Say \"hi\".\nThen stop.", "needs": needs}]);
        say(json!({"task": tasks}).to_string())
    };
    world.lead(attempts([written("nobody", &[]), written("worker", &[]), written("worker", &["a"])]));
    let report = world.run(Job::DraftPlan("Greet.".into())).await;
    assert_eq!(Plan::parse(&report.output, "draft").unwrap().tasks()[0].task, "Say \"hi\".\nThen stop.");
    assert!(report.is_flawless() && report.delegations.is_empty());
    assert!(!world.models.last("lead").tools().iter().any(|tool| tool.starts_with("__")));

    let report = world.run(Job::DraftPlan("Greet.".into())).await;
    assert_eq!(
        (report.status, report.error.unwrap()),
        (Status::Failed, "the draft:1: there is a cycle: `a` needs `a`".into())
    );
}

#[tokio::test(start_paused = true)]
async fn a_draft_can_have_commands_items_and_checks() {
    let world = world("", &["worker"]);
    let tasks = json!([
        {"id": "a", "run": "./list"},
        {
            "id": "b", "agent": "worker", "task": "Fix {{item}}.", "each": {"result": "a"}, "check": "./test {{item}}",
            "attempts": 2, "best_of": 2, "apply": true, "result_schema": r#"{"type":"array"}"#,
        },
    ]);
    world.lead(say(json!({"task": tasks}).to_string()));
    let report = world.run(Job::DraftPlan("Fix.".into())).await;
    assert_eq!(Plan::parse(&report.output, "").unwrap().tasks(), serde_json::from_value::<Vec<Task>>(tasks).unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_draft_that_was_cut_short_is_resumed_to_a_plan_file() {
    let world = world("", &["worker"]);
    let written = json!({"task": [{"id": "a", "agent": "worker", "task": "Go."}]});
    world.lead(attempts([fail(LlmErrorKind::Permanent), say(written.to_string())]));
    assert_eq!(world.run(Job::DraftPlan("Greet.".into())).await.status, Status::Failed);
    for _ in 0..2 {
        assert!(world.run(Job::Resume(None)).await.output.starts_with("[[task]]"));
        assert_eq!(world.models.count(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn each_firing_is_a_run_with_limits_of_its_own() {
    let world = world("[agents]\nmax_spawns = 1\n[budget]\ntime = '15s'", &["a", "b"]);
    assert_eq!(firings(&world, &["a", "b"], Timing::Once).await.len(), 2);
    let reports = firings(&world, &["a", "b"], Timing::AsScheduled).await;
    assert!(reports.iter().all(RunReport::is_flawless));
    assert_eq!(reports.iter().map(|it| it.run).collect::<std::collections::HashSet<_>>().len(), 6);
}

#[tokio::test]
async fn a_plan_that_outgrows_the_spawn_limit_is_warned_of_and_fails() {
    let world = World::new("agents.max_spawns = 1");
    world.agent("a", "", say("ok"));
    let tasks = "task = [{ id = 'x', agent = 'a', task = 'go' }, { id = 'y', agent = 'a', task = 'go' }]";
    let launch = world.host().prepare(Plan::parse(tasks, "").unwrap()).await.unwrap();
    assert_eq!(launch.notices(), [depute::Notice::TooManyTasks(1)]);
    assert_eq!(launch.complete().await.unwrap().status, Status::Failed);
}

#[tokio::test]
async fn a_task_that_was_refused_and_then_completed_leaves_no_refusal_in_the_report() {
    let mut world = World::new("agents.max_spawns = 1");
    world.agent("worker", "", say("ok"));
    let text = "[[task]]\nid = 'a'\nagent = 'worker'\neach = ['x', 'y']\ntask = '{{item}}'";
    assert_eq!(world.run(Plan::parse(text, "plan").unwrap()).await.refusals.len(), 1);

    world.settings.agents.max_spawns = 2;
    let retried = world.run(Job::Retry(None)).await;
    assert!(retried.is_flawless(), "{retried:?}");
}
