//! What a run may use at once and in all: slots for its agents, and tokens and dollars for their requests.
//!
//! A request needs room in both ledgers. That of [`ledger`] holds the budgets of one run, in memory. That of [`allowances`]
//! holds the limits that span runs, whose sums are in the journal.

pub(crate) mod allowances;
pub(crate) mod ledger;
pub(crate) mod slots;
