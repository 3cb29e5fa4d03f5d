//! The journal says what became of a worktree, wherever its process stopped.

use std::{sync::Arc, time::Duration};

use depute::{
    AgentId, RunId, SpawnRequest, Status, async_trait,
    subagent::{AgentError, Applied, Journal, JournalError, Lease, Owners, Record, Storage, SubAgentManager},
};
use depute_testkit::{calls, delegate, never, say, subagent, turns, when};
use serde_json::json;

use crate::workshop::{APART, Workshop, command, field, reopen, spawn, start};

/// A finished run whose one agent has made `a` and `b` in its worktree.
async fn finished(shop: &Workshop) -> (RunId, AgentId) {
    shop.world.agent("worker", APART, turns([calls([command("a"), command("b")]), say("ok")]));
    let report = spawn(&shop.manager(), "worker").await;
    (report.run, report.delegations[0].id)
}

/// Defines `parent`, which has a worker make `a`, and applies that: again, if the call was interrupted.
fn define_applying_parent(shop: &Workshop) {
    shop.world.agent("worker", APART, turns([calls([command("a")]), say("ok")]));
    let apply = || when(|asked| calls([subagent("apply", &asked.delegations(0)[0], None)]));
    let retry = when(move |asked| if asked.mentions("call was interrupted") { apply() } else { say("ok") });
    let script = turns([calls([delegate("worker", "go")]), apply(), retry, say("ok")]);
    shop.world.agent("parent", "tools: [write, touch, command]\ncan_delegate_to: [worker]", script);
}

fn ends_an_apply(record: &Record) -> bool {
    matches!(record, Record::ApplyEnded(_))
}

#[tokio::test]
async fn an_isolation_may_forget_what_is_recorded_also_with_the_journal_off() {
    let shop = Workshop::new();
    define_applying_parent(&shop);
    shop.world.agent("idle", APART, say("ok"));
    for manager in [shop.manager(), shop.manager_on(None)] {
        assert!(spawn(&manager, "parent").await.is_flawless() && spawn(&manager, "idle").await.is_flawless());
        assert!(shop.folders.keeps_nothing() && shop.worktrees().is_empty());
        std::fs::remove_file(shop.world.paths.workspace.join("a")).unwrap();
    }
}

#[tokio::test]
async fn a_merge_that_the_journal_could_not_take_is_told_as_applied_then_and_later() {
    let shop = Workshop::new();
    let (run, id) = finished(&shop).await;
    let error = reopen(&shop.manager_losing(ends_an_apply), run).await.apply(id).await.unwrap_err().to_string();
    assert!(error.contains("were applied") && error.contains("the disk is full"), "{error}");

    let manager = shop.manager();
    assert_eq!(manager.status(id).await.unwrap().worktree, None);
    assert_eq!(manager.diff(id).await, Err(AgentError::AlreadyApplied(id)));
    assert!(!shop.folders.keeps_nothing(), "a reader leaves the receipt for an owner");

    let reopened = reopen(&manager, run).await;
    assert_eq!(reopened.apply(id).await, Err(AgentError::AlreadyApplied(id)));
    assert!(reopened.finish().await.is_flawless() && shop.folders.keeps_nothing());
    assert_eq!(manager.diff(id).await, Err(AgentError::AlreadyApplied(id)), "now the journal says so itself");
}

#[tokio::test]
async fn a_receipt_outlasts_an_owner_that_cannot_record_it_either() {
    let shop = Workshop::new();
    let (run, id) = finished(&shop).await;
    reopen(&shop.manager_losing(ends_an_apply), run).await.apply(id).await.unwrap_err();
    let again = reopen(&shop.manager_losing(ends_an_apply), run).await.apply(id).await;
    assert_eq!(again, Err(AgentError::AlreadyApplied(id)));
    assert_eq!(shop.manager().status(id).await.unwrap().worktree, None);
}

#[tokio::test]
async fn a_receipt_whose_record_was_written_goes_with_the_next_owner() {
    let shop = Workshop::new();
    let (run, id) = finished(&shop).await;
    let path = shop.manager().status(id).await.unwrap().worktree.unwrap();
    let applied = reopen(&shop.manager(), run).await.apply(id).await.unwrap();
    // As if the process had died between the record and its confirmation.
    shop.folders.receipts.lock().unwrap().insert(path, applied);

    reopen(&shop.manager(), run).await.finish().await;

    assert!(shop.folders.keeps_nothing());
}

#[tokio::test]
async fn a_parent_that_was_killed_in_its_apply_resumes_with_an_exact_list() {
    let shop = Workshop::new();
    define_applying_parent(&shop);
    let killed = spawn(&shop.manager_losing(ends_an_apply), "parent").await;

    let run = reopen(&shop.manager(), killed.run).await;
    run.continue_unfinished().unwrap();
    let report = run.finish().await;

    assert!(report.is_flawless() && report.unapplied().count() == 0, "{report:#?}");
    assert_eq!(field(&report.delegations[0], "files_changed"), json!(["a"]));
    assert!(shop.world.models.last("parent").mentions("already applied"));
}

#[tokio::test]
async fn without_a_receipt_a_killed_apply_has_failed_and_its_parents_files_are_unknown() {
    let shop = Workshop::without_receipts();
    define_applying_parent(&shop);
    let killed = spawn(&shop.manager_losing(ends_an_apply), "parent").await;
    let records = shop.manager().inspect(killed.run).await.unwrap().report.delegations;
    assert_eq!(records[0].exact_files_changed(), None);
    assert_eq!(records[1].apply_error.as_deref(), Some("the merge was interrupted"));
}

#[tokio::test]
async fn a_receipt_with_conflicts_is_a_failed_apply() {
    let shop = Workshop::new();
    let (run, id) = finished(&shop).await;
    shop.world.put("b", "the user's");
    let error = reopen(&shop.manager_losing(ends_an_apply), run).await.apply(id).await.unwrap_err().to_string();
    assert!(error.contains("were applied with conflicts in b"), "{error}");

    let read = shop.manager().inspect(run).await.unwrap().report;
    assert_eq!(field(&read.delegations[0], "apply_error"), "the merge has conflicts in: b");
    assert!(!read.is_flawless() && read.unapplied().count() == 1);
    assert_eq!(reopen(&shop.manager(), run).await.finish().await, read);
    assert!(shop.folders.keeps_nothing());
}

#[tokio::test]
async fn a_failed_apply_is_a_flaw_until_the_work_is_applied_or_discarded() {
    for is_discarded in [false, true] {
        let shop = Workshop::new();
        define_applying_parent(&shop);
        *shop.folders.next_error.lock().unwrap() = Some("no room");
        let report = spawn(&shop.manager(), "parent").await;
        let [parent, worker] = &report.delegations[..] else { panic!("{report:?}") };
        assert!(report.status == Status::Completed && !report.is_flawless());
        assert_eq!((worker.apply_error.as_deref(), field(parent, "files_changed")), (Some("no room"), json!([])));

        let run = reopen(&shop.manager(), report.run).await;
        if is_discarded {
            run.discard(worker.id).await.unwrap();
        } else {
            assert_eq!(run.apply(worker.id).await, Ok(Applied { files: vec!["a".into()], conflicts: Vec::new() }));
        }
        assert!(run.finish().await.is_flawless());
    }
}

#[tokio::test]
async fn an_agent_whose_unused_worktree_was_cleared_away_gets_a_new_one() {
    let shop = Workshop::new();
    shop.world.agent("worker", APART, turns([calls([command("a")]), say("ok")]));
    let killed = spawn(&shop.manager_losing(|it| matches!(it, Record::Reserved(_))), "worker").await;
    // As if the process had died between the record of the making and its confirmation.
    let path = shop.world.paths.home.join(killed.delegations[0].id.to_string());
    shop.folders.unconfirmed.lock().unwrap().push(path);
    shop.folders.clear_leftovers();

    let run = reopen(&shop.manager(), killed.run).await;
    run.continue_unfinished().unwrap();
    let report = run.finish().await;

    assert_eq!((report.status, field(&report.delegations[0], "files_changed")), (Status::Completed, json!(["a"])));
    assert!(shop.folders.keeps_nothing() && shop.world.content("a").is_none());
}

#[tokio::test]
async fn a_worktree_whose_making_was_not_recorded_is_not_confirmed() {
    let shop = Workshop::new();
    shop.world.agent("idle", APART, say("ok"));
    spawn(&shop.manager_losing(|it| matches!(it, Record::WorktreeMade(_))), "idle").await;
    assert_eq!(shop.folders.unconfirmed.lock().unwrap().len(), 1);
}

#[tokio::test]
async fn a_kill_in_the_removal_of_an_unchanged_worktree_leaves_no_agent_half_a_folder() {
    for shop in [Workshop::new(), Workshop::without_receipts()] {
        shop.world.agent("idle", APART, say("ok"));
        let killed = spawn(&shop.manager_losing(|it| matches!(it, Record::WorktreeEnded)), "idle").await;
        let half_removed = shop.world.paths.home.join(killed.delegations[0].id.to_string());
        std::fs::create_dir_all(half_removed.join("rest")).unwrap();
        assert_eq!(shop.manager().inspect(killed.run).await.unwrap().report.unapplied().count(), 0);

        let run = reopen(&shop.manager(), killed.run).await;
        run.continue_unfinished().unwrap();

        assert!(run.finish().await.is_flawless() && shop.worktrees().is_empty() && shop.folders.keeps_nothing());
    }
}

/// Says that every run has an owner, which never answers.
struct Suspended;

#[async_trait]
impl Owners for Suspended {
    async fn claim(&self, run: RunId) -> Result<Box<dyn Lease>, JournalError> {
        Err(JournalError::Owned(run))
    }

    async fn is_owned(&self, _: RunId) -> Result<bool, JournalError> {
        Ok(true)
    }

    async fn request_cancel(&self, _: RunId, _: AgentId) -> Result<(), JournalError> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancel_does_not_wait_for_ever_for_a_suspended_owner() {
    let shop = Workshop::new();
    shop.world.agent("slow", "", never());
    let owner = shop.manager();
    let run = start(&owner).await;
    let id = run.spawn(SpawnRequest::new("slow", "go")).unwrap().id();
    while shop.world.journal.load(run.id()).await.unwrap().len() < 3 {
        tokio::task::yield_now().await;
    }
    let storage = Storage { journal: shop.world.journal.clone(), owners: Some(Arc::new(Suspended)) };
    let other = SubAgentManager::new(owner.defaults().clone(), Some(storage));
    assert_eq!(other.cancel(id).await, Err(AgentError::OwnerUnresponsive { id, waited: Duration::from_secs(30) }));
}
