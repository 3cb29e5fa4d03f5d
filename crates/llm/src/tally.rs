//! What a provider learns of an attempt's cost while it is under way.

use depute_config::Usd;
use parking_lot::Mutex;

use crate::Usage;

/// Notes on one attempt, which outlive it if it fails or is cancelled. Where the final usage never comes, its cost is
/// estimated from these.
///
/// A provider that notes nothing still works: its attempts are estimated from their input alone.
#[derive(Debug, Default)]
pub struct Tally(Mutex<Tallied>);

/// All that a [`Tally`] was told.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tallied {
    /// The bytes of text, reasoning and arguments that have arrived.
    pub output_bytes: u64,
    /// The latest count that came before the final one.
    pub early_usage: Option<Usage>,
    /// How many searches the provider has made.
    pub searches: u32,
    /// What the provider itself says that the attempt cost, all fees included.
    pub cost: Option<Usd>,
    /// Whether the vendor itself ended the attempt with an error, so that it generates no more than it has sent.
    pub was_ended_by_vendor: bool,
    /// Whether the reply is whole and the model hid none of its reasoning, so that the bytes are all that it wrote.
    pub has_all_output: bool,
    /// The rate at which the provider says that it served the attempt.
    pub rate: Option<Rate>,
}

/// What tokens cost in a tier of service, in percent of the list price.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    /// What it probably costs, which an estimate goes by.
    pub likely_percent: u64,
    /// The most that it can cost, which a budget goes by.
    pub highest_percent: u64,
}

impl Rate {
    /// The list price itself. Only at this rate is a cost exact.
    pub const LISTED: Self = Self { likely_percent: 100, highest_percent: 100 };
}

impl Tally {
    /// Notes how many bytes of text, reasoning and arguments have arrived in all, without their framing.
    pub fn note_output(&self, bytes: u64) {
        self.0.lock().output_bytes = bytes;
    }

    /// Notes a count that is not the final one, such as the input that a stream's first event gives.
    pub fn note_early_usage(&self, usage: Usage) {
        self.0.lock().early_usage = Some(usage);
    }

    /// Notes how many searches the provider has made in all. Each has a fee, and the input that is then reported is
    /// taken for a sum over rounds, not for the size of the context.
    pub fn note_searches(&self, count: u32) {
        self.0.lock().searches = count;
    }

    /// Notes the cost that a router reports. It takes the place of tokens times price.
    pub fn note_cost(&self, cost: Usd) {
        self.0.lock().cost = Some(cost);
    }

    /// Notes that the vendor ended the stream with an error of its own, as opposed to a connection that broke.
    pub fn note_ended_by_vendor(&self) {
        self.0.lock().was_ended_by_vendor = true;
    }

    /// Notes that all that the model wrote has arrived. Its bytes then bound an output that is never counted.
    pub fn note_all_output(&self) {
        self.0.lock().has_all_output = true;
    }

    /// Notes the rate of the tier in which the attempt is served.
    pub fn note_rate(&self, rate: Rate) {
        self.0.lock().rate = Some(rate);
    }

    /// What has been noted so far.
    pub fn read(&self) -> Tallied {
        *self.0.lock()
    }
}
