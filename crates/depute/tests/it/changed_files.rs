//! A list of changed files is exact or unknown, and a worktree is listed exactly while it may hold work.

use depute::{
    Run, SpawnOrigin, SpawnRequest, Status,
    subagent::{Journal, Record},
    text,
};
use depute_testkit::{calls, delegate, never, say, turns};
use serde_json::{Value, json};

use crate::workshop::{APART, Workshop, command, field, reopen, spawn, start, touch};

const SHARED: &str = "tools: [touch, command]";

/// Lets the run go on until `model` has been asked `count` times.
async fn reach(shop: &Workshop, model: &str, count: usize) {
    while shop.world.models.log().iter().filter(|asked| asked.model == model).count() < count {
        tokio::task::yield_now().await;
    }
}

/// A run that was interrupted while the agent `slow` waited for its model.
async fn interrupted(shop: &Workshop) -> Run {
    shop.world.agent("slow", APART, never());
    let run = start(&shop.manager()).await;
    run.spawn(SpawnRequest::new("slow", "go")).unwrap();
    reach(shop, "slow", 1).await;
    run.interrupt();
    run.finish().await;
    run
}

#[tokio::test]
async fn a_command_in_a_shared_folder_makes_the_list_unknown_for_good() {
    let shop = Workshop::new();
    shop.world.agent("mixed", SHARED, turns([calls([command("a"), touch("b")]), say("ok")]));
    shop.world.agent("tidy", SHARED, turns([calls([touch("c")]), say("ok")]));
    shop.world.agent("idle", SHARED, say("ok"));
    let children = ["mixed", "tidy", "idle"].map(|name| delegate(name, "go"));
    let header = format!("{SHARED}\ncan_delegate_to: [mixed, tidy, idle]");
    shop.world.agent("parent", &header, turns([calls(children), say("ok")]));

    let records = spawn(&shop.manager(), "parent").await.delegations;

    let lists: Vec<_> = records[1..].iter().map(|record| field(record, "files_changed")).collect();
    assert_eq!(lists, [Value::Null, json!(["c"]), json!([])]);
    assert_eq!(field(&records[1], "known_files_changed"), json!(["b"]));
    assert!(text::details(&records[1]).contains("(and perhaps others)"));
    let told = shop.world.models.last("parent").delegations(0);
    let lists: Vec<_> = told.iter().map(|child| child.get("files_changed")).collect();
    assert_eq!(lists, [Some(&Value::Null), Some(&json!(["c"])), None]);
    assert_eq!(told[0]["known_files_changed"], json!(["b"]));
}

#[tokio::test]
async fn a_kill_in_mid_call_makes_the_list_unknown() {
    let shop = Workshop::new();
    shop.world.agent("writer", SHARED, turns([calls([touch("a")]), say("ok")]));
    let killed = spawn(&shop.manager_losing(|record| matches!(record, Record::FilesChanged(_))), "writer").await;

    let record = shop.manager().status(killed.delegations[0].id).await.unwrap();

    assert_eq!((record.status, record.exact_files_changed()), (Status::Interrupted, None));
    assert!(text::details(&record).contains("(not known)"));
}

#[tokio::test]
async fn a_worktree_is_unknown_while_a_descendant_acts_in_it_and_exact_once_it_is_inspected() {
    let shop = Workshop::new();
    let header = format!("{APART}\ncan_delegate_to: [child]");
    shop.world.agent("parent", &header, turns([calls([delegate("child", "go")]), say("ok")]));
    shop.world.agent("child", SHARED, turns([calls([touch("a")]), say("ok"), calls([touch("b")]), never()]));
    let run = start(&shop.manager()).await;
    let parent = run.spawn(SpawnRequest::new("parent", "go")).unwrap().wait().await;
    assert_eq!(field(&parent, "files_changed"), json!(["a"]));

    let child = run.resume(run.list()[1].id, None, SpawnOrigin::Explicit).unwrap();
    reach(&shop, "child", 4).await;
    assert_eq!(run.status(parent.id).unwrap().exact_files_changed(), None);

    run.cancel(child.id()).unwrap().wait().await;
    assert_eq!(field(&run.status(parent.id).unwrap(), "files_changed"), json!(["a", "b"]));
}

#[tokio::test]
async fn after_a_kill_the_worktree_itself_says_whether_there_is_work() {
    for (made, files) in [("a", json!(["a"])), ("", json!([]))] {
        let shop = Workshop::new();
        shop.world.agent("worker", APART, turns([calls([command(made)]), say("ok")]));
        let killed = spawn(&shop.manager_losing(|it| matches!(it, Record::WorktreeChanged(_))), "worker").await;
        let (manager, id) = (shop.manager(), killed.delegations[0].id);

        let read = manager.status(id).await.unwrap();
        let listed = manager.unapplied(&shop.world.paths.workspace, &[]).await.unwrap();

        assert_eq!((field(&read, "files_changed"), read.worktree.is_some()), (files, !made.is_empty()));
        assert_eq!(listed.len(), made.len());
        assert_eq!(reopen(&manager, killed.run).await.status(id).unwrap(), read);
    }
}

#[tokio::test]
async fn an_interrupted_agents_unchanged_worktree_is_kept_for_its_resume_but_not_listed() {
    let shop = Workshop::new();
    let run = interrupted(&shop).await;
    assert_eq!((run.finish().await.unapplied().count(), shop.worktrees().len()), (0, 1));
    let last = shop.world.journal.load(run.id()).await.unwrap().pop().unwrap();
    assert!(matches!(last.record, Record::Closed { unfinished: true, unapplied: false }));

    shop.world.agent("slow", APART, turns([calls([command("a")]), say("ok")]));
    let resumed = reopen(&shop.manager(), run.id()).await;
    resumed.continue_unfinished().unwrap();
    assert_eq!((resumed.finish().await.unapplied().count(), shop.worktrees().len()), (1, 1));
}

#[tokio::test]
async fn cancelling_an_interrupted_agent_removes_its_unchanged_worktree() {
    let shop = Workshop::new();
    let id = interrupted(&shop).await.list()[0].id;
    let record = shop.manager().cancel(id).await.unwrap();
    assert_eq!((record.status, record.worktree, shop.worktrees().len()), (Status::Cancelled, None, 0));
    assert!(shop.folders.keeps_nothing());
}

#[tokio::test]
async fn the_unchanged_worktree_of_a_parent_goes_with_the_child_that_outlived_it() {
    let shop = Workshop::new();
    let header = format!("{APART}\ncan_delegate_to: [child]");
    shop.world.agent("parent", &header, turns([calls([touch("a"), delegate("child", "go")]), say("ok")]));
    shop.world.agent("child", SHARED, turns([say("ok"), never()]));
    let run = start(&shop.manager()).await;
    let parent = run.spawn(SpawnRequest::new("parent", "go")).unwrap().wait().await;
    let child = run.resume(run.list()[1].id, None, SpawnOrigin::Explicit).unwrap();
    reach(&shop, "child", 2).await;
    std::fs::remove_file(parent.worktree.unwrap().join("a")).unwrap();
    run.resume(parent.id, None, SpawnOrigin::Explicit).unwrap().wait().await;
    assert_eq!(shop.worktrees().len(), 1, "the child still works there");

    run.cancel(child.id()).unwrap();

    assert_eq!((run.finish().await.unapplied().count(), shop.worktrees().len()), (0, 0));
}

#[tokio::test]
async fn work_stays_listed_through_later_runs_until_it_is_settled() {
    let shop = Workshop::new();
    shop.world.agent("worker", APART, turns([calls([command("a")]), say("ok")])).agent("idle", "", say("ok"));
    let first = spawn(&shop.manager(), "worker").await;
    spawn(&shop.manager(), "idle").await;
    let listed = async || {
        let agents = shop.world.host().recent_agents().await.unwrap();
        agents.iter().map(|agent| agent.agent_id.to_string()).collect::<Vec<_>>()
    };
    assert_eq!(listed().await, ["idle", "worker"]);

    let run = reopen(&shop.manager(), first.run).await;
    run.discard(first.delegations[0].id).await.unwrap();
    run.finish().await;
    assert_eq!(listed().await, ["idle"]);
}
