//! Token and dollar budgets, held by reservation.
//!
//! 1. Accounts form a tree: the run's at the root, and one for each agent whose definition has a budget.
//! 2. A reservation is taken from an account and all those above it at once, under one lock, so that in each of
//!    them `spent + reserved <= limit`. Only what external agents report, after the fact, can pass that.
//! 3. A request waits only for an account in which something is reserved.
//! 4. A reservation is held only while its request is in flight, and a request in flight waits for nothing of ours.
//!
//! By 3 and 4, every wait here ends.
//!
//! A model's whole output cap can cost more than a dollar, and is seldom used. So a request gets only a *share* as its
//! cap: the requests that can be in flight at once divide half of what is left. It gets more if it says that it needs it.

use std::sync::Arc;

use depute_config::{Budget, Price};
use depute_llm::Usage;
use depute_turn_runner::{Charge, Estimate, Status, Stop};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::amount::{Amount, LEAST_OUTPUT};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AccountId(usize);

impl AccountId {
    pub(crate) const RUN: Self = Self(0);
}

/// Who pays for a request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Payer {
    pub(crate) account: AccountId,
    pub(crate) is_lead: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Ledger(Mutex<Vec<Account>>);

#[derive(Debug)]
struct Account {
    parent: Option<AccountId>,
    limit: Amount,
    spent: Amount,
    reserved: Amount,
    /// The part of `reserved` that is for output caps.
    caps: Amount,
    /// How many requests can draw on it at once.
    sharers: u64,
    /// A lead draws on it, so its last tenth is out of the workers' reach.
    has_lead: bool,
    waiters: Arc<Waiters>,
}

/// The requests that wait for room in one account. Only the first in line tries again after a settlement.
#[derive(Debug, Default)]
struct Waiters {
    line: tokio::sync::Mutex<()>,
    settled: Notify,
}

/// What one request holds, until it is given to [`Ledger::settle`].
#[derive(Debug)]
#[must_use]
pub(crate) struct Hold {
    account: AccountId,
    cap: u64,
    /// All that is reserved: the input, the fees and the output cap.
    whole: Amount,
    /// The part of `whole` that is for the output cap.
    for_cap: Amount,
}

impl Hold {
    /// The output cap that the request must carry.
    pub(crate) fn cap(&self) -> u64 {
        self.cap
    }
}

/// Why a request got no reservation.
enum Refused {
    /// Other reservations are in the way, in the account that has these waiters.
    ForNow(Arc<Waiters>),
    /// It would not fit even with nothing else reserved.
    ForGood(Stop),
}

impl Ledger {
    /// The first account to be opened is the run's. At most `sharers` requests draw on it at once.
    pub(crate) fn open(
        &self,
        parent: Option<AccountId>,
        budget: Budget,
        sharers: usize,
        spent: impl Iterator<Item = Charge>,
    ) -> AccountId {
        let limit = Amount::limit(budget.tokens, budget.usd);
        let spent = spent.map(Amount::from).fold(Amount::default(), Amount::plus);
        let mut accounts = self.0.lock();
        accounts.push(Account {
            parent,
            limit,
            spent,
            reserved: Amount::default(),
            caps: Amount::default(),
            sharers: sharers.max(1) as u64,
            has_lead: false,
            waiters: Arc::default(),
        });
        AccountId(accounts.len() - 1)
    }

    /// Keeps the last tenth of this account, and of those above it, for the lead.
    pub(crate) fn keep_share_for_lead(&self, account: AccountId) {
        self.update(account, |account| account.has_lead = true);
    }

    /// Whether a request with this much input could ever fit.
    pub(crate) fn has_room(&self, payer: Payer, input_tokens: u64, price: Option<Price>) -> bool {
        let estimate = Estimate { price, ..Estimate::new("", input_tokens, LEAST_OUTPUT) };
        chain(&self.0.lock(), payer.account).all(|account| account.left(payer).room(&estimate) >= LEAST_OUTPUT)
    }

    /// How much more input than the estimate's is left to pay for.
    pub(crate) fn headroom(&self, payer: Payer, estimate: &Estimate<'_>) -> u64 {
        let more = |account: &Account| account.left(payer).headroom(estimate);
        chain(&self.0.lock(), payer.account).map(more).min().unwrap_or(u64::MAX)
    }

    /// Whether every request that can be in flight could hold this input and these fees, beside its output cap.
    pub(crate) fn fits_share(&self, payer: Payer, estimate: &Estimate<'_>) -> bool {
        chain(&self.0.lock(), payer.account).all(|account| account.left(payer).has_share_for(estimate, account.sharers))
    }

    /// Waits while other reservations are in the way. Dropping the future holds nothing.
    pub(crate) async fn reserve(&self, payer: Payer, estimate: &Estimate<'_>) -> Result<Hold, Stop> {
        let mut attempt = self.try_reserve(payer, estimate);
        loop {
            let waiters = match attempt {
                Ok(hold) => return Ok(hold),
                Err(Refused::ForGood(stop)) => return Err(stop),
                Err(Refused::ForNow(waiters)) => waiters,
            };
            let _first = waiters.line.lock().await;
            // The first in line keeps its place for as long as this same account is what holds it up.
            attempt = loop {
                let settled = waiters.settled.notified();
                match self.try_reserve(payer, estimate) {
                    Err(Refused::ForNow(other)) if Arc::ptr_eq(&other, &waiters) => settled.await,
                    other => break other,
                }
            };
        }
    }

    /// Frees the hold, and keeps `spent` of it.
    pub(crate) fn settle(&self, hold: &Hold, spent: Charge) {
        self.update(hold.account, |account| {
            account.reserved = account.reserved.minus(hold.whole);
            account.caps = account.caps.minus(hold.for_cap);
            account.spent = account.spent.plus(spent.into());
            account.waiters.settled.notify_waiters();
        });
    }

    /// Counts what an external agent reports. Nothing was reserved for it, so it may pass a limit.
    pub(crate) fn charge(&self, payer: Payer, spent: Charge) {
        self.update(payer.account, |account| account.spent = account.spent.plus(spent.into()));
    }

    /// Whether any account has no tokens or no money left.
    pub(crate) fn is_used_up(&self, payer: Payer) -> bool {
        chain(&self.0.lock(), payer.account).any(|account| account.left(payer).lacks_a_part())
    }

    fn try_reserve(&self, payer: Payer, estimate: &Estimate<'_>) -> Result<Hold, Refused> {
        let mut accounts = self.0.lock();
        let mut cap = estimate.output_tokens;
        for account in chain(&accounts, payer.account) {
            cap = cap.min(account.cap_for(payer, estimate).map_err(Refused::ForGood)?);
        }
        let in_the_way = |account: &&Account| account.left(payer).minus(account.reserved).room(estimate) < cap;
        if let Some(account) = chain(&accounts, payer.account).find(in_the_way) {
            return Err(Refused::ForNow(account.waiters.clone()));
        }
        let whole = estimate.bound(cap).into();
        let for_cap = Charge::priced(Usage::new(0, cap), estimate.price.as_ref()).into();
        update(&mut accounts, payer.account, |account| {
            account.reserved = account.reserved.plus(whole);
            account.caps = account.caps.plus(for_cap);
        });
        Ok(Hold { account: payer.account, cap, whole, for_cap })
    }

    fn update(&self, from: AccountId, change: impl Fn(&mut Account)) {
        update(&mut self.0.lock(), from, change);
    }
}

/// The account `from` and all those above it.
fn chain(accounts: &[Account], from: AccountId) -> impl Iterator<Item = &Account> {
    std::iter::successors(Some(&accounts[from.0]), |account| account.parent.map(|parent| &accounts[parent.0]))
}

/// Changes the account `from` and all those above it.
fn update(accounts: &mut [Account], from: AccountId, change: impl Fn(&mut Account)) {
    let mut next = Some(from);
    while let Some(AccountId(index)) = next {
        change(&mut accounts[index]);
        next = accounts[index].parent;
    }
}

impl Account {
    /// The output cap that this account allows the request: its share, or what it needs, as far as that is left.
    fn cap_for(&self, payer: Payer, estimate: &Estimate<'_>) -> Result<u64, Stop> {
        if self.limit.nanos < u64::MAX && estimate.price.is_none() {
            let why = format!("a dollar budget needs a price for `{}`: set one under `[models]`", estimate.model);
            return Err(Stop::failed(why));
        }
        let left = self.left(payer);
        let room = left.room(estimate);
        if room < LEAST_OUTPUT.min(estimate.output_tokens) {
            let why = "the next request does not fit the budget (the run's, or a definition's)";
            return Err(Stop::new(Status::BudgetExhausted, why));
        }
        let half = left.divided_by(2);
        let buys = |amount: Amount| amount.buys(estimate.price.unwrap_or_default().output);
        let equal_share = buys(half.divided_by(self.sharers));
        let unclaimed = buys(half.minus(self.caps));
        let share = equal_share.min(unclaimed);
        Ok(share.max(estimate.needed_output_tokens).min(room))
    }

    /// What `payer` may still spend, before anything that is reserved.
    fn left(&self, payer: Payer) -> Amount {
        let unspent = self.limit.minus(self.spent);
        if payer.is_lead || !self.has_lead {
            return unspent;
        }
        let kept_for_lead = Amount { tokens: self.limit.tokens.div_ceil(10), nanos: self.limit.nanos.div_ceil(10) };
        unspent.minus(kept_for_lead)
    }
}
