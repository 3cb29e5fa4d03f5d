//! A test that every [`Journal`] must pass.

mod owners;
mod tenants;

use std::path::Path;

use depute_llm::Message;
use depute_turn_runner::AgentId;

pub use self::owners::check_owners;
use crate::{
    Entry, Journal, JournalError, Record, RunId, RunQuery, Worktree,
    record::{Role, RunHeader, Spawn, Start},
};

/// Checks an empty journal against the trait's contract. An error is one that the journal gave where it should not.
///
/// # Panics
/// If the journal gives a wrong answer.
pub async fn check(journal: &dyn Journal) -> Result<(), JournalError> {
    entries_come_back_whole_and_in_order(journal).await?;
    only_one_of_two_owners_continues_a_run(journal).await?;
    runs_are_found_latest_first(journal).await?;
    runs_with_unapplied_work_are_found(journal).await?;
    tenants::runs_are_found_by_all_their_conditions(journal).await?;
    if let Some(accounts) = journal.accounts() {
        tenants::blocks_and_postings_hold_an_allowance(journal, accounts).await?;
        tenants::rival_runs_stay_within_every_quota(accounts).await?;
    }
    Ok(())
}

async fn entries_come_back_whole_and_in_order(journal: &dyn Journal) -> Result<(), JournalError> {
    let run = RunId::random();
    assert!(journal.load(run).await?.is_empty(), "an unknown run has no entries");
    let texts = ["", "a\nb\r\n\0\"\\ é😀", &"long ".repeat(100_000)];
    let mut entries = vec![opened(run, "/order")];
    entries.extend(texts.map(|text| entry(run.root(), Record::Message(Message::user(text)))));
    journal.append(run, 0, entries[..3].to_vec()).await?;
    journal.append(run, 3, entries[3..].to_vec()).await?;
    assert!(format!("{:?}", journal.load(run).await?) == format!("{entries:?}"), "entries come back as they went in");
    for seq in 0..=5 {
        let rest = entries.get(seq..).unwrap_or_default();
        assert!(
            format!("{:?}", journal.load_from(run, seq as u64).await?) == format!("{rest:?}"),
            "also from {seq} on"
        );
    }
    Ok(())
}

async fn only_one_of_two_owners_continues_a_run(journal: &dyn Journal) -> Result<(), JournalError> {
    let run = RunId::random();
    let append = |seq| journal.append(run, seq, vec![entry(run.root(), Record::Reopened); 2]);
    assert_eq!(append(1).await, Err(JournalError::Conflict(run)), "a run starts at 0");
    journal.append(run, 0, vec![opened(run, "/owners")]).await?;
    for seq in [0, 2] {
        assert_eq!(append(seq).await, Err(JournalError::Conflict(run)), "a wrong sequence number is a conflict");
    }
    assert_eq!(journal.append(run, 1, Vec::new()).await, Ok(()), "an empty append adds nothing");
    assert_eq!(journal.append(run, 2, Vec::new()).await, Err(JournalError::Conflict(run)), "but it is checked");
    let (first, second) = tokio::join!(append(1), append(1));
    assert!(first.is_ok() != second.is_ok(), "exactly one of two rival appends wins");
    assert_eq!(journal.load(run).await?.len(), 3, "a refused append leaves nothing");
    Ok(())
}

async fn runs_are_found_latest_first(journal: &dyn Journal) -> Result<(), JournalError> {
    let (old, new, agent, folder) = (RunId::random(), RunId::random(), AgentId::random(), Path::new("/find"));
    let role = Role::External("x".into());
    let start = Start::default();
    let prompt = "".into();
    let spawn = Spawn {
        parent: old.root(),
        role,
        start,
        prompt,
        forked: false,
        assurance: None,
        candidate_of: None,
        starts_from: Vec::new(),
        label: None,
        isolated: false,
        result_schema: None,
    };
    journal.append(old, 0, vec![opened(old, "/find")]).await?;
    journal.append(new, 0, vec![opened(new, "/find")]).await?;
    journal.append(old, 1, vec![entry(agent, Record::Spawned(spawn.into()))]).await?;

    assert_eq!(journal.find(RunQuery::Workspace(folder), 9).await?, [new, old]);
    assert_eq!(journal.find(RunQuery::Workspace(folder), 1).await?, [new]);
    assert_eq!(journal.find(RunQuery::Run(&format!("{old:.9}").to_uppercase()), 9).await?, [old]);
    assert_eq!(journal.find(RunQuery::Agent(&format!("{agent:.9}")), 9).await?, [old]);
    for prefix in ["", "%", "*", "_"] {
        assert_eq!(journal.find(RunQuery::Run(prefix), 9).await?, [], "`{prefix}` is no prefix of an id");
        assert_eq!(journal.find(RunQuery::Agent(prefix), 9).await?, [], "`{prefix}` is no prefix of an id");
    }

    let closed = |run: RunId, unfinished| vec![entry(run.root(), Record::Closed { unfinished, unapplied: false })];
    journal.append(new, 1, closed(new, false)).await?;
    journal.append(old, 2, closed(old, true)).await?;
    assert_eq!(journal.find(RunQuery::Unfinished(folder), 9).await?, [old]);
    journal.append(new, 2, vec![entry(new.root(), Record::Reopened)]).await?;
    assert_eq!(journal.find(RunQuery::Unfinished(folder), 9).await?, [new, old], "a reopened run is unfinished");
    Ok(())
}

async fn runs_with_unapplied_work_are_found(journal: &dyn Journal) -> Result<(), JournalError> {
    let closed = |unapplied| Record::Closed { unfinished: false, unapplied };
    let mut expected = Vec::new();
    for ending in [vec![closed(true)], Vec::new(), vec![closed(false), Record::Reopened]] {
        let run = RunId::random();
        let made = Record::WorktreeMade(Worktree { path: "/worktree".into(), state: serde_json::Value::Null }.into());
        journal.append(run, 0, vec![opened(run, "/unapplied")]).await?;
        for (record, seq) in [made].into_iter().chain(ending).zip(1..) {
            journal.append(run, seq, vec![entry(run.root(), record)]).await?;
        }
        expected.insert(0, run);
    }
    assert_eq!(journal.find_unapplied(Path::new("/unapplied")).await?, expected, "open runs may hold work too");
    assert_eq!(journal.find_unapplied(Path::new("/elsewhere")).await?, []);
    Ok(())
}

fn opened(run: RunId, workspace: &str) -> Entry {
    entry(run.root(), Record::Opened(RunHeader { workspace: workspace.into(), ..RunHeader::default() }.into()))
}

fn entry(agent: AgentId, record: Record) -> Entry {
    Entry::now(agent, record)
}
