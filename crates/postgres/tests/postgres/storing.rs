//! Entries, leases and their removal.

use depute::{
    config::Day,
    subagent::{
        Accounts, Entry, Journal, JournalError, Owners, Record, RunId,
        accounts::{Amount, BlockChange, BlockId, Draw},
        conformance,
        journal::RunFilter,
    },
};

use crate::{Fresh, opened, said};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres"]
async fn it_conforms_whatever_the_databases_defaults_are() {
    let fresh = Fresh::new().await;
    let name = fresh.url.rsplit('/').next().unwrap();
    fresh.execute(&format!("ALTER DATABASE {name} SET default_transaction_isolation = 'repeatable read'")).await;
    fresh.execute(&format!("ALTER DATABASE {name} SET synchronous_commit = off")).await;
    let journal = fresh.journal().await;
    conformance::check(&journal).await.unwrap();
    conformance::check_owners(&journal, &fresh.journal().await).await.unwrap();
    assert!(journal.database().holds("SELECT current_setting('synchronous_commit') = 'on'", &[]).await.unwrap());
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_dead_owners_run_can_be_claimed_once_its_lease_has_expired() {
    let (fresh, run) = (Fresh::new().await, RunId::random());
    let journal = fresh.journal().await;
    fresh.execute(&format!("SELECT depute.claim('{run}', 3600)")).await;
    assert_eq!(journal.claim(run).await.err(), Some(JournalError::Owned(run)));
    assert_eq!(journal.append(run, 0, vec![opened(run)]).await, Err(JournalError::Conflict(run)));

    fresh.execute("UPDATE depute.leases SET expires_at = now()").await;
    let _lease = journal.claim(run).await.unwrap();
    journal.append(run, 0, vec![opened(run)]).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_late_owner_goes_on_unless_someone_has_taken_it_for_dead() {
    let (fresh, run) = (Fresh::new().await, RunId::random());
    let journal = fresh.journal().await;
    let _lease = journal.claim(run).await.unwrap();
    fresh.execute("UPDATE depute.leases SET expires_at = now()").await;
    journal.append(run, 0, vec![opened(run)]).await.unwrap();
    while fresh.count("leases WHERE expires_at > now()").await == 0 {}

    // Whoever hears that a run has no owner may hand out its share of an allowance.
    fresh.execute(&format!("UPDATE depute.leases SET expires_at = now(); SELECT depute.is_owned('{run}')")).await;
    assert_eq!(journal.append(run, 1, vec![said(run, "late")]).await, Err(JournalError::Conflict(run)));
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn an_owner_whose_run_has_moved_draws_nothing_from_an_allowance() {
    let (fresh, run) = (Fresh::new().await, RunId::random());
    let (first, second) = (fresh.journal().await, fresh.journal().await);
    let draw = || {
        let (block, day, amount) = (BlockId::random(), Day::from_number(1), Amount { tokens: 1, nanos: 0 });
        BlockChange::Draw(Draw { block, run, tenant: None, day, amount, quotas: Vec::new() })
    };
    let _lost = first.claim(run).await.unwrap();
    second.revoke(run).await.unwrap();
    let _taken = second.claim(run).await.unwrap();

    assert_eq!(first.change_block(draw()).await, Err(JournalError::Conflict(run)));
    assert_eq!(second.change_block(draw()).await, Ok(true));
    assert_eq!(fresh.count("blocks").await, 1);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_missing_or_garbled_row_is_damage_and_not_a_shorter_run() {
    let fresh = Fresh::new().await;
    let journal = fresh.journal().await;
    let harms = ["DELETE FROM depute.chunks", "UPDATE depute.chunks SET entries = '[{'"];
    for (harm, length) in harms.into_iter().flat_map(|harm| [1, 2, 3].map(|length| (harm, length))) {
        let run = RunId::random();
        for (seq, entry) in (0..).zip([opened(run), said(run, "one"), said(run, "two")]) {
            journal.append(run, seq, vec![entry]).await.unwrap();
        }
        let key = format!("(SELECT key FROM depute.runs WHERE id = '{run}')");
        fresh.execute(&format!("{harm} WHERE length = {length} AND run = {key}")).await;
        let message = journal.load(run).await.unwrap_err().to_string();
        assert!(message.contains(&format!("damaged: entry {} of run {run}", length - 1)), "{message}");
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn only_old_runs_with_nothing_left_to_do_are_pruned() {
    let fresh = Fresh::new().await;
    let journal = fresh.journal().await;
    let mut runs = Vec::new();
    for (is_old, unfinished, unapplied) in
        [(true, false, false), (false, false, false), (true, true, false), (true, false, true)]
    {
        let run = RunId::random();
        let closed = Entry::now(run.root(), Record::Closed { unfinished, unapplied });
        let closed = Entry { at: if is_old { 1 } else { closed.at }, ..closed };
        journal.append(run, 0, vec![opened(run), closed]).await.unwrap();
        runs.insert(0, run);
    }
    fresh.keep_up_until("runs", 3).await;
    assert_eq!(journal.search(&RunFilter::default(), 9).await.unwrap(), runs[..3]);
    assert_eq!(fresh.count("chunks").await, 3);

    let _keeps_nothing = depute_postgres::PostgresJournal::connect(fresh.settings().keep(Default::default())).await;
    fresh.keep_up_until("runs", 2).await;
}
