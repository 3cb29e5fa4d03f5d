//! What the first release left in its journal goes on under this one.

use std::{path::Path, sync::Arc};

use depute::{
    AgentId, Job, RunId, Session, Status, async_trait,
    subagent::{
        Applied, CancellationToken, Changes, Ending, Entry, Isolation, IsolationError, Journal, Record, Worktree,
    },
};
use depute_testkit::{World, say};

const RUNS: &str = include_str!("../../../journal/tests/fixtures/format-1-runs.jsonl");

/// A world whose journal has those runs: two prompts of a chat, the killed run, and the one with a worktree.
async fn world_of_format_1() -> (World, Vec<RunId>) {
    let world = World::new("permissions.allow = ['write', 'shell']");
    let text = RUNS.replace("/ROOT", world.paths.workspace.parent().unwrap().to_str().unwrap());
    let entries: Vec<Entry> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut runs = Vec::new();
    for entries in entries.chunk_by(|_, next| !matches!(next.record, Record::Opened(_))) {
        let run = entries[0].agent.to_string().parse().unwrap();
        world.journal.append(run, 0, entries.to_vec()).await.unwrap();
        runs.push(run);
    }
    (world, runs)
}

#[tokio::test]
async fn its_runs_are_listed_as_they_ended() {
    let listed = world_of_format_1().await.0.host().runs(9).await.unwrap();
    let shown: Vec<_> = listed.iter().rev().map(|run| (run.status, run.unapplied.len())).collect();
    assert_eq!(
        shown,
        [(Status::Completed, 0), (Status::Completed, 0), (Status::Interrupted, 0), (Status::Completed, 1)]
    );
}

#[tokio::test]
async fn a_chat_goes_on_in_the_run_of_its_last_prompt() {
    let (world, runs) = world_of_format_1().await;
    let host = world.agent("talker", "", say("Third answer.")).host();
    let session = Session::open(host, Some(&runs[1].to_string())).await.unwrap();
    let report = session.prompt("Third prompt.").await.unwrap().complete().await.unwrap();
    assert_eq!((report.run, &*report.output), (runs[1], "Third answer."));
    assert_eq!((world.models.last("talker").task(), world.models.last("talker").messages.len()), ("First prompt.", 5));
}

#[tokio::test]
async fn an_interrupted_run_resumes_and_repeats_neither_finished_work_nor_its_command() {
    let (world, runs) = world_of_format_1().await;
    let report = world.lead(say("Done.")).agent("sleeper", "", say("Slept.")).run(Job::Resume(None)).await;
    assert_eq!((report.run, report.is_flawless(), world.models.count()), (runs[2], true, 2));
    assert!(world.models.last("sleeper").mentions("may or may not have taken effect"));
    assert!(world.models.last("lead").mentions("Answered."));
    assert_eq!(world.host().stored_run(Some(&runs[2].to_string())).await.unwrap().report, report);
}

/// Stands for the worktree on the disk, which a fixture cannot hold. The tools' own tests merge a real one.
struct OneNewFile;

#[async_trait]
impl Isolation for OneNewFile {
    async fn create(&self, _: AgentId, _: &Path, _: &CancellationToken) -> Result<Worktree, IsolationError> {
        Err(IsolationError("it exists already".into()))
    }

    async fn changes(&self, _: &Worktree) -> Result<Changes, IsolationError> {
        Ok(Changes { files: vec!["new.txt".into()], diff: String::new() })
    }

    async fn end(&self, worktree: &Worktree, _: Ending<'_>) -> Result<Applied, IsolationError> {
        Ok(Applied { files: self.changes(worktree).await?.files, conflicts: Vec::new() })
    }
}

#[tokio::test]
async fn an_unapplied_worktree_is_found_and_applied() {
    let (world, _) = world_of_format_1().await;
    let mut options = world.host().manager().defaults().clone();
    options.isolation = Some(Arc::new(OneNewFile));
    let manager = world.host().manager().with_defaults(options.clone());
    let unapplied = async || manager.unapplied(&world.paths.workspace, &[]).await.unwrap();
    let writer = unapplied().await[0].id.to_string();
    let (run, _) = manager.run_of(&writer, options).await.unwrap();
    assert_eq!(run.apply(&writer).await.unwrap().files, ["new.txt"]);
    run.finish().await;
    assert_eq!(unapplied().await, []);
}
