//! Token and dollar budgets, held by reservation.
//!
//! 1. Accounts form a tree: the run's at the root, and one for each agent whose definition has a budget.
//! 2. A reservation is taken from an account and all those above it at once, under one lock, so that in each of
//!    them `spent + reserved <= limit`.
//! 3. A request waits only for an account in which something is reserved.
//! 4. A reservation is held only while its request is in flight, and a request in flight waits for nothing of ours.
//!
//! By 3 and 4, every wait here ends.

use std::sync::Arc;

use depute_config::{Budget, Price, TokenLimit, Usd};
use depute_llm::Usage;
use depute_turn_runner::{Estimate, Status, Stop};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Charge;

/// A cap lower than this leaves no room for a useful reply.
const LEAST_OUTPUT: u64 = 32;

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
    /// A lead draws on it, so its last tenth is out of the workers' reach.
    has_lead: bool,
    waiters: Arc<Waiters>,
}

/// Only the first in line tries again after a settlement.
#[derive(Debug, Default)]
struct Waiters {
    line: tokio::sync::Mutex<()>,
    settled: Notify,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Amount {
    tokens: u64,
    nanos: u64,
}

/// What one request holds, until it is given to [`Ledger::settle`].
#[derive(Debug)]
#[must_use]
pub(crate) struct Hold {
    account: AccountId,
    pub(crate) charge: Charge,
}

enum Refused {
    ForNow(Arc<Waiters>),
    ForGood(Stop),
}

impl Ledger {
    /// The first account to be opened is the run's.
    pub(crate) fn open(
        &self,
        parent: Option<AccountId>,
        budget: Budget,
        spent: impl Iterator<Item = Charge>,
    ) -> AccountId {
        let limit = Amount {
            tokens: budget.tokens.unwrap_or(TokenLimit::UNLIMITED).0,
            nanos: budget.usd.map_or(u64::MAX, Usd::nanos),
        };
        let spent = spent.map(Amount::from).fold(Amount::default(), Amount::plus);
        let mut accounts = self.0.lock();
        accounts.push(Account {
            parent,
            limit,
            spent,
            reserved: Amount::default(),
            has_lead: false,
            waiters: Arc::default(),
        });
        AccountId(accounts.len() - 1)
    }

    pub(crate) fn seat_lead(&self, account: AccountId) {
        self.update(account, |account| account.has_lead = true);
    }

    /// Whether a request with this much input could ever fit.
    pub(crate) fn has_room(&self, payer: Payer, input_tokens: u64, price: Option<Price>) -> bool {
        let (estimate, price) = (Estimate::new("", input_tokens, LEAST_OUTPUT), price.map(dearest).unwrap_or_default());
        chain(&self.0.lock(), payer.account).all(|account| account.left(payer).room(&estimate, price) >= LEAST_OUTPUT)
    }

    /// How much more input than the estimate's is left to pay for.
    pub(crate) fn headroom(&self, payer: Payer, estimate: &Estimate<'_>) -> u64 {
        let price = estimate.price.map(dearest).unwrap_or_default();
        let planned = Charge::priced(Usage::new(estimate.input_tokens, estimate.output_tokens), Some(&price));
        let more = |account: &Account| account.left(payer).minus(planned.into()).buys(price.input);
        chain(&self.0.lock(), payer.account).map(more).min().unwrap_or(u64::MAX)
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
            attempt = loop {
                let settled = waiters.settled.notified();
                match self.try_reserve(payer, estimate) {
                    Err(Refused::ForNow(other)) if Arc::ptr_eq(&other, &waiters) => settled.await,
                    other => break other,
                }
            };
        }
    }

    pub(crate) fn settle(&self, hold: &Hold, spent: Charge) {
        self.update(hold.account, |account| {
            account.reserved = account.reserved.minus(hold.charge.into());
            account.spent = account.spent.plus(spent.into());
            account.waiters.settled.notify_waiters();
        });
    }

    fn try_reserve(&self, payer: Payer, estimate: &Estimate<'_>) -> Result<Hold, Refused> {
        let price = estimate.price.map(dearest);
        let mut accounts = self.0.lock();
        let mut cap = estimate.output_tokens;
        for account in chain(&accounts, payer.account) {
            if account.limit.nanos < u64::MAX && price.is_none() {
                let why = format!("a dollar budget needs a price for `{}`: set one under `[models]`", estimate.model);
                return Err(Refused::ForGood(Stop::failed(why)));
            }
            let room = account.left(payer).room(estimate, price.unwrap_or_default());
            if room < LEAST_OUTPUT.min(estimate.output_tokens) {
                let why = "the next request does not fit the budget (the run's, or a definition's)";
                return Err(Refused::ForGood(Stop::new(Status::BudgetExhausted, why)));
            }
            cap = cap.min(room);
        }
        let charge = Charge::priced(Usage::new(estimate.input_tokens, cap), price.as_ref());
        let in_the_way =
            |it: &&Account| it.left(payer).minus(it.reserved).room(estimate, price.unwrap_or_default()) < cap;
        if let Some(account) = chain(&accounts, payer.account).find(in_the_way) {
            return Err(Refused::ForNow(account.waiters.clone()));
        }
        update(&mut accounts, payer.account, |account| account.reserved = account.reserved.plus(charge.into()));
        Ok(Hold { account: payer.account, charge })
    }

    fn update(&self, from: AccountId, change: impl Fn(&mut Account)) {
        update(&mut self.0.lock(), from, change);
    }
}

fn chain(accounts: &[Account], from: AccountId) -> impl Iterator<Item = &Account> {
    std::iter::successors(Some(&accounts[from.0]), |account| account.parent.map(|parent| &accounts[parent.0]))
}

fn update(accounts: &mut [Account], from: AccountId, change: impl Fn(&mut Account)) {
    let mut next = Some(from);
    while let Some(AccountId(index)) = next {
        change(&mut accounts[index]);
        next = accounts[index].parent;
    }
}

/// The price at which no way of caching the input costs more.
fn dearest(price: Price) -> Price {
    Price { input: price.input.max(price.cache_write.max(price.cache_read).unwrap_or_default()), ..price }
}

impl Account {
    fn left(&self, payer: Payer) -> Amount {
        let Amount { tokens, nanos } = self.limit;
        let tenth = Amount { tokens: tokens.div_ceil(10), nanos: nanos.div_ceil(10) };
        self.limit.minus(self.spent).minus(if self.has_lead && !payer.is_lead { tenth } else { Amount::default() })
    }
}

impl Amount {
    fn plus(self, other: Self) -> Self {
        Self { tokens: self.tokens.saturating_add(other.tokens), nanos: self.nanos.saturating_add(other.nanos) }
    }

    fn minus(self, other: Self) -> Self {
        Self { tokens: self.tokens.saturating_sub(other.tokens), nanos: self.nanos.saturating_sub(other.nanos) }
    }

    /// How many output tokens this pays for, after the input.
    fn room(self, estimate: &Estimate<'_>, price: Price) -> u64 {
        let Some(nanos) = self.nanos.checked_sub(price.input.for_tokens(estimate.input_tokens).nanos()) else {
            return 0;
        };
        Self { tokens: self.tokens.saturating_sub(estimate.input_tokens), nanos }.buys(price.output)
    }

    /// How many tokens this pays for, if a million cost `price`.
    fn buys(self, price: Usd) -> u64 {
        let affordable = (u128::from(self.nanos) * 1_000_000).checked_div(price.nanos().into());
        self.tokens.min(affordable.and_then(|tokens| tokens.try_into().ok()).unwrap_or(u64::MAX))
    }
}

impl From<Charge> for Amount {
    fn from(charge: Charge) -> Self {
        Self { tokens: charge.usage.total(), nanos: charge.cost_usd.unwrap_or_default().nanos() }
    }
}
