//! The part of the test that is about tenants: finding and deleting their runs, and keeping their accounts.

use depute_config::{Allowance, Day, Period};
use depute_llm::Usage;
use depute_turn_runner::{Charge, Spending};
use futures_util::future::join_all;

use super::entry;
use crate::{
    Accounts, Entry, Journal, JournalError, Record, RunId, Tenant,
    accounts::{BlockChange, BlockId, Draw, Posting, Postings},
    amount::Amount,
    identity::Identity,
    journal::{Deletion, RunFilter},
    quota::Quota,
    record::{FORMAT, RunHeader},
};

pub(super) async fn runs_are_found_by_all_their_conditions(journal: &dyn Journal) -> Result<(), JournalError> {
    let [first, second, other] = [(); 3].map(|()| RunId::random());
    for (at, (run, tenant)) in (1..).zip([(first, "a%"), (second, "a%"), (other, "ab")]) {
        journal.append(run, 0, vec![Entry { at, ..opened(run, tenant) }]).await?;
    }
    journal.append(second, 1, vec![closed(second)]).await?;

    let of_tenant = RunFilter { tenant: Some("a%".into()), ..RunFilter::default() };
    let cases = [
        (of_tenant.clone(), vec![second, first]),
        (RunFilter { only_unfinished: true, ..of_tenant.clone() }, vec![first]),
        (RunFilter { workspace: Some("/tenants".into()), ..of_tenant.clone() }, vec![second, first]),
        (RunFilter { workspace: Some("/elsewhere".into()), ..of_tenant.clone() }, vec![]),
        (RunFilter { run_prefix: Some(other.to_string()), ..of_tenant.clone() }, vec![]),
    ];
    for (filter, expected) in cases {
        assert_eq!(journal.search(&filter, 9).await?, expected, "{filter:?}");
    }
    let unfinished = journal.search(&RunFilter::unfinished(), usize::MAX).await?;
    assert!(unfinished.contains(&first) && unfinished.contains(&other) && !unfinished.contains(&second));

    match journal.delete(&Deletion::Run(first)).await {
        Err(JournalError::Unsupported(_)) => return Ok(()),
        deleted => deleted?,
    }
    assert!(journal.load(first).await?.is_empty(), "a deleted run has no entries");
    assert_eq!(journal.search(&of_tenant, 9).await?, [second], "and is not found");
    Ok(())
}

pub(super) async fn blocks_and_postings_hold_an_allowance(
    journal: &dyn Journal,
    accounts: &dyn Accounts,
) -> Result<(), JournalError> {
    let run = RunId::random();
    let block = BlockId::random();
    let day = Day::from_number(20_000);
    let quota = Quota { tenant: Some("payer".into()), allowance: Allowance::tokens(100, Period::Month) };
    let draw = |block, count| {
        let tenant = quota.tenant.clone();
        let quotas = vec![quota.clone()];
        accounts.change_block(BlockChange::Draw(Draw { block, run, tenant, day, amount: tokens(count), quotas }))
    };
    let span = quota.span(day);
    let left = async || accounts.standing(&span).await.map(|standing| standing.left_of(&quota).tokens);
    let post = |seq, entry, posting| {
        let mut postings = Postings::of(&identity("payer"));
        postings.add(posting);
        accounts.append_and_post(run, seq, vec![entry], postings)
    };

    let (first, second) = tokio::join!(draw(block, 60), draw(block, 60));
    assert!(first? != second?, "exactly one of two rival draws fits");
    let reserving = Posting::reserving(day, "p/m".into(), Some(block), spending(50));
    assert_eq!(post(1, opened(run, "payer"), reserving.clone()).await, Err(JournalError::Conflict(run)));
    post(0, opened(run, "payer"), reserving.clone()).await?;
    let standing = accounts.standing(&span).await?;
    let held: Vec<_> = standing.blocks.iter().map(|it| (it.id, it.run, it.free, it.in_flight)).collect();
    assert_eq!(held, [(block, run, tokens(10), tokens(50))], "a reservation comes out of its block, once");
    assert_eq!(left().await?, 40);

    let spare = BlockId::random();
    assert!(draw(spare, 40).await? && !draw(spare, 1).await?, "all that is left can be drawn, and no more");
    accounts.change_block(BlockChange::End(spare)).await?;
    post(1, closed(run), reserving.settling(spending(20))).await?;
    assert_eq!(left().await?, 80, "a closed run gives its blocks back");
    let next_month = quota.span(Day::from_number(20_031));
    assert_eq!(accounts.standing(&next_month).await?.posted, tokens(0), "a new period starts afresh");

    let lines = accounts.lines(&span).await?;
    let found: Vec<_> = lines.iter().map(|it| (it.day, &*it.model, &it.labels, it.balance.spending())).collect();
    assert_eq!(found, [(day, "p/m", &identity("payer").labels, spending(20))]);
    if journal.delete(&Deletion::Spending("payer".into())).await.is_ok() {
        assert!(accounts.lines(&span).await?.is_empty() && left().await? == 100, "a tenant's spending is gone");
        let of_all = Quota { tenant: None, ..quota.clone() }.span(day);
        assert_eq!(accounts.standing(&of_all).await?.posted, tokens(20), "but not from the sum of all runs");
        let lines = accounts.lines(&of_all).await?;
        let found: Vec<_> = lines.iter().map(|it| (&it.tenant, it.labels.len(), it.balance.spending())).collect();
        assert_eq!(found, [(&None, 0, spending(20))], "where it no longer has a name");
    }
    Ok(())
}

/// It comes last, in a later year, since the spending of all runs counts.
pub(super) async fn rival_runs_stay_within_every_quota(accounts: &dyn Accounts) -> Result<(), JournalError> {
    let day = Day::from_number(21_000);
    let quota = |tenant, most| Quota { tenant, allowance: Allowance::tokens(most, Period::Day) };
    let of_all = quota(None, 100);
    let of_tenant = |name: &str| quota(Some(name.into()), 70);
    let spend_ten = async |tenant: &str| {
        let run = RunId::random();
        let block = BlockId::random();
        let quotas = vec![of_tenant(tenant), of_all.clone()];
        let draw = Draw { block, run, tenant: Some(tenant.into()), day, amount: tokens(10), quotas };
        if !accounts.change_block(BlockChange::Draw(draw)).await? {
            return Ok(0);
        }
        let mut postings = Postings::of(&identity(tenant));
        postings.add(Posting::reserving(day, "p/m".into(), Some(block), spending(10)));
        accounts.append_and_post(run, 0, vec![opened(run, tenant)], postings).await.map(|()| 10)
    };
    let spend_at_once =
        async |tenant| join_all([tenant; 24].map(&spend_ten)).await.into_iter().sum::<Result<u64, JournalError>>();
    assert_eq!(spend_at_once("first\0").await, Ok(70), "a tenant's own quota holds");
    assert_eq!(spend_at_once("second").await, Ok(30), "and so does that of all runs");

    assert_eq!(accounts.standing(&of_all.span(day)).await?.posted, tokens(100));
    let lines = accounts.lines(&of_tenant("second").span(day)).await?;
    assert_eq!(lines.iter().map(|line| line.balance.spending()).collect::<Vec<_>>(), [spending(30)]);
    Ok(())
}

fn identity(tenant: &str) -> Identity {
    Identity { tenant: Some(Tenant::from(tenant)), caller_id: None, labels: [("plan".into(), "'\"".into())].into() }
}

fn opened(run: RunId, tenant: &str) -> Entry {
    let workspace = "/tenants".into();
    let identity = identity(tenant);
    let header = RunHeader { workspace, identity, format: Some(FORMAT), ..RunHeader::default() };
    entry(run.root(), Record::Opened(header.into()))
}

fn closed(run: RunId) -> Entry {
    entry(run.root(), Record::Closed { unfinished: false, unapplied: false })
}

fn tokens(count: u64) -> Amount {
    Amount { tokens: count, nanos: 0 }
}

fn spending(count: u64) -> Spending {
    Spending::exact(Charge { usage: Usage::new(count, 0), ..Charge::ZERO })
}
