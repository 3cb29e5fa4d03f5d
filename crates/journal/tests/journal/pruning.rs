//! Which old runs go, and when.

use std::time::Duration;

use depute_subagent::{Entry, Journal, Record, RunId, RunQuery};

use crate::{Home, begin, opened};

const DAY: Duration = Duration::from_secs(24 * 3600);

const SETTLED: Record = Record::Closed { unfinished: false, unapplied: false };

/// Stores a run in which `records` happened ten days ago.
async fn old_run(journal: &impl Journal, records: &[Record]) -> RunId {
    let run = RunId::random();
    let entries = [opened(run, "/old")].into_iter().chain(records.iter().map(|it| Entry::now(run.root(), it.clone())));
    let aged = entries.map(|entry| Entry { at: entry.at - 10 * DAY.as_millis() as u64, ..entry });
    journal.append(run, 0, aged.collect()).await.unwrap();
    run
}

async fn old_runs_after_a_start(home: &Home, keep: Duration) -> Vec<RunId> {
    begin(&home.keeping(keep)).await;
    home.journal().find(RunQuery::Workspace("/old".as_ref()), 99).await.unwrap()
}

#[tokio::test]
async fn a_settled_run_is_kept_as_long_as_the_setting_says() {
    let home = Home::new();
    let run = old_run(&home.journal(), &[SETTLED]).await;
    assert_eq!(old_runs_after_a_start(&home, Duration::MAX).await, [run]);
    assert_eq!(old_runs_after_a_start(&home, 11 * DAY).await, [run]);
    assert_eq!(old_runs_after_a_start(&home, 9 * DAY).await, []);
    assert_eq!(home.count("chunks"), 3, "only the new runs' entries are left");
}

#[tokio::test]
async fn a_run_with_work_to_resume_or_apply_is_never_pruned() {
    let home = Home::new();
    let journal = home.journal();
    let reopened = old_run(&journal, &[SETTLED]).await;
    journal.append(reopened, 2, vec![Entry::now(reopened.root(), Record::Reopened)]).await.unwrap();
    let crashed = old_run(&journal, &[]).await;
    let unfinished = old_run(&journal, &[Record::Closed { unfinished: true, unapplied: false }]).await;
    let unapplied = old_run(&journal, &[Record::Closed { unfinished: false, unapplied: true }]).await;
    old_run(&journal, &[SETTLED]).await;
    assert_eq!(old_runs_after_a_start(&home, Duration::ZERO).await, [unapplied, unfinished, crashed, reopened]);
}

#[tokio::test]
async fn one_start_prunes_at_most_eight_runs() {
    let home = Home::new();
    let journal = home.journal();
    for _ in 0..10 {
        old_run(&journal, &[SETTLED]).await;
    }
    assert_eq!(old_runs_after_a_start(&home, DAY).await.len(), 2);
    assert_eq!(old_runs_after_a_start(&home, DAY).await.len(), 0);
}
