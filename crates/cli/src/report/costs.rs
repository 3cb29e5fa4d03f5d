//! A run's spending, by definition and by model.

use std::{cmp::Reverse, collections::HashMap};

use depute::{
    llm::Message,
    subagent::{Entry, Record, Spending, StoredRun},
};

/// The journal names a request's model only in its reply.
const UNANSWERED: &str = "(requests with no reply)";
const SUMMARIES: &str = "(summaries of a full window)";

pub(super) struct Table {
    pub(super) subject: &'static str,
    /// What [`Row::count`] counts.
    pub(super) counted: &'static str,
    /// The dearest first.
    pub(super) rows: Vec<Row>,
}

pub(super) struct Row {
    pub(super) name: String,
    pub(super) count: usize,
    pub(super) charge: Spending,
    /// Its part of the whole, in hundredths: of the cost, or of the tokens where not all have a price.
    pub(super) share: f64,
}

pub(super) fn by_agent(run: &StoredRun) -> Table {
    let charges = run.agents().map(|it| (it.agent_id.to_string(), it.spending));
    Table { subject: "agent", counted: "Started", rows: rows(charges) }
}

/// A request leaves a reservation, a settlement and then a reply. Only the reply names the model, so each settled
/// charge is kept until its agent's next reply claims it.
pub(super) fn by_model(run: &StoredRun) -> Table {
    let mut charges = Vec::new();
    // The reservations that are not settled, by their entry's place.
    let mut open = HashMap::new();
    // Each agent's last settlement, until a reply claims it.
    let mut settled = HashMap::new();
    let mut unanswered = Vec::new();
    for (place, Entry { agent, record, .. }) in (0u64..).zip(&run.entries) {
        match record {
            Record::Reserved(charge) => {
                open.insert(place, **charge);
            }
            Record::Settled { reservation, charge } => {
                open.remove(reservation);
                if let Some(unclaimed) = settled.insert(agent, **charge) {
                    unanswered.push(unclaimed);
                }
            }
            Record::Message(Message::Assistant(reply)) => {
                let model = reply.author.as_ref().map_or_else(|| "(unknown)".into(), ToString::to_string);
                charges.extend(settled.remove(agent).map(|charge| (model, charge)));
            }
            Record::Condensed { .. } => charges.extend(settled.remove(agent).map(|charge| (SUMMARIES.into(), charge))),
            // What was in flight when an owner died is estimated.
            Record::Reopened => unanswered.extend(open.drain().map(|(_, charge)| charge)),
            _ => {}
        }
    }
    unanswered.extend(settled.into_values());
    // In a live run, these requests are still in flight.
    if !run.is_owned {
        unanswered.extend(open.into_values());
    }
    charges.extend(unanswered.into_iter().filter(|it| *it != Spending::ZERO).map(|it| (UNANSWERED.into(), it)));
    Table { subject: "model", counted: "Requests", rows: rows(charges) }
}

fn rows(charges: impl IntoIterator<Item = (String, Spending)>) -> Vec<Row> {
    let mut sums: HashMap<String, (usize, Spending)> = HashMap::new();
    let mut total = Spending::ZERO;
    for (name, charge) in charges {
        let (count, sum) = sums.entry(name).or_insert((0, Spending::ZERO));
        *count += 1;
        *sum += charge;
        total += charge;
    }
    let is_priced = total.total().cost_usd.is_some_and(|cost| cost.nanos() > 0);
    let weight = |spending: Spending| {
        let total = spending.total();
        total.cost_usd.filter(|_| is_priced).map_or(total.usage.total(), |cost| cost.nanos())
    };
    let share = |charge| 100.0 * weight(charge) as f64 / weight(total).max(1) as f64;
    let mut rows: Vec<_> =
        sums.into_iter().map(|(name, (count, charge))| Row { name, count, charge, share: share(charge) }).collect();
    rows.sort_by_cached_key(|row| (Reverse(weight(row.charge)), row.name.clone()));
    rows
}
