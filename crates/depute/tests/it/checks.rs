//! The runtime, not the model, decides whether work passes: checks, escalation, best-of and the merge queue.

#![cfg(target_os = "linux")]

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use depute::{
    AgentDefinition, Decision, DelegateRecord, Job, RunReport, SpawnRequest, Status, Submission,
    config::{Verification, verification::Check},
    llm::{Message, ToolCall},
    subagent::{Journal, MemoryJournal},
    turn::RefusalReason,
};
use depute_testkit::{Answers, Asked, Script, World, call, calls, delegate, never, say, turns, when};
use serde_json::json;

use crate::worktrees::repository;

const WRITING: &str = "permissions.allow = ['write']";
const IS_RIGHT: &str = "grep -qx right value || { echo WRONG-$((40 + 2)); exit 1; }";

pub(crate) fn write(path: &str, content: &str) -> ToolCall {
    call("write_file", json!({"path": path, "content": format!("{content}\n")}))
}

/// Writes one value for each attempt, and claims success each time. The last repeats.
fn writes<const N: usize>(values: [&'static str; N]) -> Script {
    when(move |asked| match asked.step() {
        step if step % 2 == 0 => calls([write("value", values[(step / 2).min(N - 1)])]),
        _ => say("All tests pass."),
    })
}

pub(crate) fn verification(toml: &str) -> Verification {
    depute::config::parse_toml(toml, "test").unwrap()
}

fn fix(keys: &str) -> SpawnRequest {
    let check = Verification { check: Some(IS_RIGHT.into()), ..verification(keys) };
    SpawnRequest::new("fixer", "Fix it.").verified_by(check).granted()
}

fn verdict(record: &DelegateRecord) -> (Status, bool, u32) {
    let check = record.check.as_deref().unwrap();
    (record.status, check.passed, check.attempts)
}

pub(crate) fn worktrees_on_disk(world: &World) -> usize {
    let entries = std::fs::read_dir(world.paths.home.join("worktrees")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir() && path.extension().is_none()).count()
}

#[tokio::test]
async fn a_failed_check_goes_back_to_the_agent_until_it_passes_or_has_no_attempt_left() {
    let world = World::new(WRITING);
    world.agent("fixer", "tools: [write]\nmax_steps: 2", writes(["wrong", "right"]));
    assert_eq!(verdict(&world.run(fix("")).await.delegations[0]), (Status::Completed, true, 2));
    assert!(world.models.last("fixer").mentions("WRONG-42"));

    let world = World::new(WRITING);
    world.agent("fixer", "tools: [write]", writes(["wrong"]));
    let report = world.run(fix("attempts = 2")).await;
    assert_eq!(
        (verdict(&report.delegations[0]), report.status),
        ((Status::CheckFailed, false, 2), Status::CheckFailed)
    );
    assert_eq!(world.models.count(), 4);
}

#[tokio::test]
async fn a_check_whose_program_is_not_installed_gets_no_more_attempts_unless_the_agent_could_supply_it() {
    for (check, attempts) in [
        ("no-such-program -q", 1),
        ("cd . && no-such-program 2>&1", 1),
        ("./no-such-program", 3),
        ("PATH=bin no-such-program", 3),
        ("true && no-such-program", 3),
        ("no-such-program || ./fallback", 3),
        ("no-such-program || ./fallback 2>/dev/null", 3),
        ("no-such-program; ./fallback 2>/dev/null", 3),
    ] {
        let world = World::new(WRITING);
        world.agent("fixer", "tools: [write]", say("Done."));
        let keys = verification(&format!("check = '{check}'"));
        let report = world.run(SpawnRequest::new("fixer", "go").verified_by(keys).granted()).await;
        let record = &report.delegations[0];
        assert_eq!(verdict(record), (Status::CheckFailed, false, attempts), "{check}");
        assert_eq!(record.error.as_ref().unwrap().contains("its program is not installed"), attempts == 1, "{check}");
    }
}

#[tokio::test]
async fn only_the_last_attempt_goes_to_the_stronger_model_which_has_the_history() {
    for (attempts, cheap_requests) in [(3, 4), (1, 0)] {
        let world = World::new(WRITING);
        world.agent("fixer", "tools: [write]", writes(["wrong"])).models.set("strong", writes(["right"]));
        let report = world.run(fix(&format!("attempts = {attempts}\nescalate_to = 'fake/strong'"))).await;
        assert_eq!((report.status, &*report.delegations[0].resolved_model), (Status::Completed, "strong"));
        assert_eq!(
            (world.models.asked("fixer").len(), world.models.asked("strong")[0].step()),
            (cheap_requests, cheap_requests)
        );
    }
    let world = World::new("");
    world.agent("fixer", "", say("ok"));
    assert_eq!((world.run(fix("escalate_to = 'absent/x'")).await.status, world.models.count()), (Status::Refused, 0));
}

pub(crate) fn checked_by(command: &str) -> AgentDefinition {
    let verification = Verification { check: Some(command.into()), ..verification("attempts = 1") };
    AgentDefinition::new("fixer", "Fixes.").with_model("fake/fixer").with_verification(verification)
}

#[tokio::test]
async fn a_check_that_no_person_gave_needs_a_rule_or_an_approval_before_any_request() {
    for (rules, decision, status) in [
        ("", None, Status::Refused),
        ("permissions.allow = ['shell(touch *)']", None, Status::Completed),
        ("permissions = { allow = ['shell'], mode = 'plan' }", None, Status::Refused),
        ("", Some(Decision::Deny), Status::Refused),
        ("", Some(Decision::Once), Status::Completed),
    ] {
        let world = World::new(rules);
        world.models.set("fixer", say("ok"));
        let builder = world.builder().agent(checked_by("touch ran"));
        let builder = decision.into_iter().fold(builder, |it, decision| it.approver(Answers::after(0, decision)));
        let report = builder.build().unwrap().run(SpawnRequest::new("fixer", "go").granted()).await.unwrap();
        let ran = status == Status::Completed;
        assert_eq!(
            (report.status, world.content("ran").is_some(), world.models.count() > 0),
            (status, ran, ran),
            "{rules}"
        );
    }
}

#[tokio::test]
async fn a_leads_check_is_added_to_the_definitions_and_is_held_to_the_leads_rules() {
    let world = World::new("permissions.allow = ['shell(true)', 'shell(false)']");
    let with_check = |check| call("__delegate_to", json!({"target_agent_id": "fixer", "task": "go", "check": check}));
    world
        .lead(turns([calls([with_check("true"), with_check("touch ran")]), say("done")]))
        .models
        .set("fixer", say("ok"));
    let report = world.builder().agent(checked_by("false")).build().unwrap().run("go").await.unwrap();
    let told = world.models.last("lead").delegations(0);
    assert_eq!((&told[0]["status"], &told[0]["check"]["passed"]), (&json!("check_failed"), &json!(false)));
    assert_eq!((report.refusals[0].reason, world.content("ran")), (RefusalReason::NotPermitted, None));
}

#[tokio::test]
async fn paths_that_are_denied_bind_even_a_check_that_a_person_gave() {
    let world = World::new("permissions.deny = ['write(tests/**)', 'read(private)']");
    world.put("tests/a", "kept").put("private", "SECRET").agent("fixer", "", say("ok"));
    let check = verification("attempts = 1\ncheck = 'touch other; cat private; echo gone > tests/a'");
    let report = world.run(SpawnRequest::new("fixer", "go").verified_by(check).granted()).await;
    assert_eq!((report.status, world.content("tests/a").unwrap()), (Status::CheckFailed, "kept".into()));
    assert!(
        world.content("other").is_some() && !report.delegations[0].check.as_ref().unwrap().output.contains("SECRET")
    );
}

#[tokio::test]
async fn a_check_can_be_a_rust_function() {
    let world = World::new("");
    world.agent("fixer", "", turns([say("41"), say("42")]));
    let is_42 = async |work: Submission| if &*work.answer == "42" { Ok(()) } else { Err("TOO-LOW".to_owned()) };
    let host = world.builder().check("is 42", is_42).build().unwrap();
    let request = |name| {
        SpawnRequest::new("fixer", "go")
            .verified_by(Verification { check: Some(Check::function(name)), ..verification("") })
    };
    assert_eq!(verdict(&host.run(request("is 42")).await.unwrap().delegations[0]), (Status::Completed, true, 2));
    assert!(world.models.last("fixer").mentions("TOO-LOW"));
    assert_eq!(host.run(request("other")).await.unwrap().status, Status::Refused);
}

#[tokio::test]
async fn the_first_candidate_to_pass_wins_and_the_others_stop_and_leave_nothing() {
    let world = repository(WRITING, &[("README", "")]);
    world.agent("fixer", "tools: [write]", writes(["wrong"])).models.set("strong", writes(["right"]));
    world.agent("stuck", "tools: [write]", turns([calls([write("value", "half")]), never()]));
    let report = world.run(fix("best_of = ['fixer', 'stuck', '@fake/strong']\nattempts = 1\napply = true")).await;
    assert_eq!((report.is_flawless(), world.content("value").unwrap()), (true, "right\n".into()), "{report:#?}");
    let [_, stuck, winner] = &report.delegations[..] else { panic!() };
    assert_eq!((stuck.status, stuck.has_lost(), winner.is_applied), (Status::Cancelled, true, true));
    assert_eq!((report.unapplied().count(), worktrees_on_disk(&world)), (0, 0));
}

#[tokio::test]
async fn if_no_candidate_passes_all_keep_their_work() {
    let world = repository(WRITING, &[("README", "")]);
    world.agent("fixer", "tools: [write]", writes(["wrong"]));
    let report = world.run(fix("best_of = 2\nattempts = 1\napply = true")).await;
    assert_eq!((report.status, report.unapplied().count(), world.content("value")), (Status::CheckFailed, 2, None));
}

#[tokio::test]
async fn a_lead_is_told_only_of_the_winner_also_in_the_background() {
    for background in [false, true] {
        let world = repository("permissions.allow = ['write', 'shell']", &[("README", "")]);
        let mut fixer = checked_by(IS_RIGHT).with_tools(["write"]).unwrap();
        fixer.verification.best_of = Some("fixer, @fake/strong".parse().unwrap());
        fixer.background = background;
        world.models.set("fixer", never());
        world.lead(turns([calls([delegate("fixer", "go")]), say("done")])).models.set("strong", writes(["right"]));
        let report = world.builder().agent(fixer).build().unwrap().run("go").await.unwrap();
        let last = world.models.last("lead");
        assert!(
            report.is_flawless() && last.mentions(&report.delegations[1].id.to_string()) && !last.mentions("cancelled")
        );
        assert_eq!((report.unapplied().count(), world.content("value")), (1, None));
    }
}

/// Starts all the agents before any can be applied.
pub(crate) async fn side_by_side(world: &World, agents: &[&str], keys: &str) -> RunReport {
    let launch = world.host().prepare(Job::Open("queue".into())).await.unwrap();
    for agent in agents {
        launch.run().spawn(SpawnRequest::new(*agent, "go").verified_by(verification(keys)).granted()).unwrap();
    }
    launch.complete().await.unwrap()
}

/// Holds back the first reply until every agent has its worktree.
pub(crate) fn together(barrier: &Arc<tokio::sync::Barrier>, script: Script) -> Script {
    let barrier = barrier.clone();
    Script::new(move |asked| {
        let (barrier, is_first, play) = (barrier.clone(), asked.step() == 0, script.play(asked));
        Box::pin(async move {
            if is_first {
                barrier.wait().await;
            }
            play.await
        })
    })
}

#[tokio::test]
async fn changes_that_only_pass_alone_are_not_both_applied_unless_the_second_is_mended() {
    for (attempts, applied) in [(1, 1), (2, 2)] {
        let world = repository(WRITING, &[("README", "")]);
        let barrier = Arc::new(tokio::sync::Barrier::new(2));
        for name in ["left", "right"] {
            let script = turns([calls([write(name, "")]), say("ok"), calls([write("peace", "")]), say("ok")]);
            world.agent(name, "tools: [write]", together(&barrier, script));
        }
        let keys =
            format!("apply = true\nattempts = {attempts}\ncheck = 'test -e peace || ! test -e left -a -e right'");
        let report = side_by_side(&world, &["left", "right"], &keys).await;
        assert_eq!(
            ["left", "right"].iter().filter(|name| world.content(name).is_some()).count(),
            applied,
            "{report:#?}"
        );
        assert_eq!((report.unfinished().count(), worktrees_on_disk(&world)), (2 - applied, 2 - applied));
        assert!(report.unfinished().all(|it| it.status == Status::CheckFailed && it.check.as_ref().unwrap().on_merged));
    }
}

#[tokio::test]
async fn a_conflict_goes_back_to_the_agent_and_markers_never_reach_the_user() {
    for (attempts, resolves) in [(1, true), (3, false), (3, true)] {
        let world = repository(WRITING, &[("value", "first\n")]);
        let barrier = Arc::new(tokio::sync::Barrier::new(2));
        for name in ["left", "right"] {
            let read = call("read_file", json!({"path": "value"}));
            let mend = if resolves { calls([write("value", "both")]) } else { say("ok") };
            let script = turns([calls([write("value", name)]), say("ok"), calls([read]), mend, say("ok")]);
            world.agent(name, "tools: [read, write]", together(&barrier, script));
        }
        let report = side_by_side(&world, &["left", "right"], &format!("apply = true\nattempts = {attempts}")).await;
        let (value, is_resolved) = (world.content("value").unwrap(), attempts > 1 && resolves);
        assert!(if is_resolved { value == "both\n" } else { value == "left\n" || value == "right\n" }, "{value}");
        assert_eq!([report.unfinished().count(), report.unapplied().count()], [usize::from(!is_resolved); 2]);
        assert_eq!(world.models.log().iter().any(|asked| asked.mentions("<<<<<<<")), attempts > 1);
    }
}

#[tokio::test]
async fn an_edit_by_the_user_during_the_check_is_merged_and_checked_too() {
    let world = repository(WRITING, &[("value", "1\n\n\n\n2\n")]);
    let edit = call("edit_file", json!({"path": "value", "old": "1", "new": "agent"}));
    world.agent("fixer", "tools: [write]", turns([calls([edit]), say("ok")]));
    let (seen, users_file) = (Arc::new(Mutex::new(Vec::new())), world.paths.workspace.join("value"));
    let own = seen.clone();
    let check = move |work: Submission| {
        let mut seen = own.lock().unwrap();
        seen.push(std::fs::read_to_string(work.folder.join("value")).unwrap());
        if seen.len() == 2 {
            std::fs::write(&users_file, "1\n\n\n\nuser\n").unwrap();
        }
        std::future::ready(Ok(()))
    };
    let request = SpawnRequest::new("fixer", "go").verified_by(verification("apply = true\ncheck.function = 'look'"));
    assert!(world.builder().check("look", check).build().unwrap().run(request).await.unwrap().is_flawless());
    assert_eq!(world.content("value").unwrap(), "agent\n\n\n\nuser\n");
    assert_eq!(seen.lock().unwrap().last(), world.content("value").as_ref());
}

#[tokio::test]
async fn an_edit_to_another_file_during_the_merged_check_is_checked_too_but_cannot_hold_the_work_up_for_ever() {
    // The first check is the one before the merge queue.
    for (edited_during, passes_with_edit, expected) in [
        (2..3, false, (Status::CheckFailed, 3, None)),
        (2..3, true, (Status::Completed, 3, Some("right\n".to_owned()))),
        (2..99, true, (Status::Completed, 4, Some("right\n".to_owned()))),
    ] {
        let world = repository(WRITING, &[("other", "")]);
        world.agent("fixer", "tools: [write]", writes(["right"]));
        let (runs, users_file) = (Arc::new(AtomicUsize::new(0)), world.paths.workspace.join("other"));
        let counted = runs.clone();
        let check = move |work: Submission| {
            let run = counted.fetch_add(1, SeqCst) + 1;
            if edited_during.contains(&run) {
                std::fs::write(&users_file, "x".repeat(run)).unwrap();
            }
            let sees_edit = !std::fs::read(work.folder.join("other")).unwrap().is_empty();
            std::future::ready(if sees_edit && !passes_with_edit { Err("broken".to_owned()) } else { Ok(()) })
        };
        let keys = verification("attempts = 1\napply = true\ncheck.function = 'look'");
        let host = world.builder().check("look", check).build().unwrap();
        let report = host.run(SpawnRequest::new("fixer", "go").verified_by(keys)).await.unwrap();
        assert_eq!((report.status, runs.load(SeqCst), world.content("value")), expected);
    }
}

#[tokio::test]
async fn an_apply_that_no_person_asked_for_needs_the_right_to_write_each_file() {
    let touch = call("shell", json!({"command": "touch allowed other"}));
    for (rules, status) in [("'shell'", Status::Refused), ("'shell', 'write(allowed)'", Status::Failed)] {
        let world = repository(&format!("permissions.allow = [{rules}]"), &[("README", "")]);
        world.agent("fixer", "tools: [shell]", turns([calls([touch.clone()]), say("ok")]));
        let report = world.run(SpawnRequest::new("fixer", "go").verified_by(verification("apply = true"))).await;
        assert_eq!((report.status, world.content("allowed")), (status, None));
    }
}

#[tokio::test]
async fn a_journal_cut_anywhere_in_the_attempts_resumes_with_no_reply_paid_twice() {
    let world = World::new("");
    world.agent("fixer", "", turns([say("40"), say("41")])).models.set("strong", say("42"));
    let asked = Arc::new(AtomicUsize::new(0));
    let host = |journal: Arc<MemoryJournal>| {
        let asked = asked.clone();
        let check = move |work: Submission| {
            asked.fetch_add(1, SeqCst);
            std::future::ready(if &*work.answer == "42" { Ok(()) } else { Err("no".to_owned()) })
        };
        world.builder().storage(journal).check("is 42", check).build().unwrap()
    };
    let keys = verification("check.function = 'is 42'\nescalate_to = 'fake/strong'");
    let whole = host(world.journal.clone()).run(SpawnRequest::new("fixer", "go").verified_by(keys)).await.unwrap();
    let entries = world.journal.load(whole.run).await.unwrap();
    let entries: Vec<depute::subagent::Entry> =
        serde_json::from_str(&serde_json::to_string(&entries).unwrap()).unwrap();
    for cut in 3..=entries.len() {
        let journal = Arc::new(MemoryJournal::default());
        journal.append(whole.run, 0, entries[..cut].to_vec()).await.unwrap();
        let resumed = host(journal).run(Job::Resume(None)).await.unwrap();
        let record = &resumed.delegations[0];
        assert_eq!(
            (verdict(record), record.steps, &*resumed.output),
            ((Status::Completed, true, 3), 3, "42"),
            "cut at {cut}"
        );
    }
    let feedback = |asked: &Asked| asked.messages.iter().filter(|it| matches!(it, Message::User(_))).count() - 1;
    assert!(world.models.asked("strong").iter().all(|asked| feedback(asked) == 2));
}
