//! What an attempt could cost before it leaves, and what it did cost, from whatever its provider said.

use depute_config::{Price, Usd};
use depute_llm::{Rate, Tallied, Usage};

use crate::{Charge, Spending};

/// What ordinary text averages. A bound assumes the worst case, one.
pub(crate) const BYTES_PER_TOKEN: u64 = 4;
/// A count this many times below the likely one is not believed. Real text never packs 32 bytes into each token.
const UNBELIEVABLE: u64 = 8;
/// For a search whose fee is not known: what Anthropic and OpenAI ask, and the most that Google has asked.
const USUAL_SEARCH_FEE: Usd = Usd::from_nanos(10_000_000);
const HIGHEST_SEARCH_FEE: Usd = Usd::from_nanos(35_000_000);
/// What the pages of one search are taken to add at most. No vendor lets a request limit that.
const TOKENS_PER_SEARCH: u64 = 20_000;

/// The most that one attempt could use.
#[derive(Clone, Copy, Debug)]
pub struct Estimate<'a> {
    /// The provider that is asked, if it has a name. Spending is counted under `provider/model`.
    pub provider: &'a str,
    /// The model that is asked.
    pub model: &'a str,
    /// Its price, which a dollar budget needs.
    pub price: Option<Price>,
    /// An upper bound on the input.
    pub input_tokens: u64,
    /// What the input probably is. It is the estimate if the provider never says.
    pub likely_input_tokens: u64,
    /// The output cap that the turn would like to send.
    pub output_tokens: u64,
    /// The cap that it needs. A budget lowers the cap to a fair share, but below this only if no more is left.
    pub needed_output_tokens: u64,
    /// How many searches the provider may make, each for a fee.
    pub searches: u32,
}

impl<'a> Estimate<'a> {
    /// The margin for what a server adds around the bytes that it is sent.
    pub const FRAMING_TOKENS: u64 = 256;

    /// An estimate with no price and no search, which needs its whole cap.
    pub fn new(model: &'a str, input_tokens: u64, output_tokens: u64) -> Self {
        Self {
            provider: "",
            model,
            price: None,
            input_tokens,
            likely_input_tokens: input_tokens,
            output_tokens,
            needed_output_tokens: output_tokens,
            searches: 0,
        }
    }

    /// The most that the attempt can cost, if it is sent with this output cap.
    pub fn bound(&self, cap: u64) -> Charge {
        let usage = Usage::new(self.input_tokens, cap);
        Charge::priced(usage, self.dearest_price().as_ref()).plus_fee(self.fees(self.searches, HIGHEST_SEARCH_FEE))
    }

    /// The price at which no way of caching the input costs more.
    pub fn dearest_price(&self) -> Option<Price> {
        self.price.map(|price| {
            let cached = price.cache_write.max(price.cache_read).unwrap_or_default();
            Price { input: price.input.max(cached), ..price }
        })
    }

    /// What the attempt cost if it left with this cap, and nothing more was ever heard of it.
    pub fn unheard(&self, cap: u64) -> Spending {
        let likely = Charge::priced(Usage::new(self.likely_input_tokens, 0), self.price.as_ref());
        Spending::new(Charge::ZERO, likely, self.bound(cap))
    }

    /// The estimate for a request that may search so often. Each round reads the input again, with all the pages so far.
    pub(crate) fn with_searches(&self, searches: u32) -> Self {
        let pages = |rounds: u64| TOKENS_PER_SEARCH * rounds * (rounds + 1) / 2;
        let old_rounds = u64::from(self.searches);
        let rounds = u64::from(searches);
        let one_reading = self.input_tokens.saturating_sub(pages(old_rounds)) / (old_rounds + 1);
        let input_tokens = one_reading.saturating_mul(rounds + 1).saturating_add(pages(rounds));
        Self { searches, input_tokens, ..*self }
    }

    /// Whether this count of the input is large enough to be true.
    pub(crate) fn believes_input(&self, tokens: u64) -> bool {
        tokens > 0 && tokens >= self.likely_input_tokens / UNBELIEVABLE
    }

    /// What the attempt cost, from its final `usage` if that came, and from what was noted on the way. A count of 0
    /// is one that was left out.
    pub(crate) fn spending(&self, cap: u64, usage: Option<Usage>, tallied: Tallied) -> Spending {
        let mut spending = self.input_spending(usage, tallied);
        spending += self.output_spending(cap, usage, tallied);
        if let Some(rate) = tallied.rate.filter(|&rate| rate != Rate::LISTED) {
            spending = at_rate(spending, rate);
        }
        spending += self.search_spending(usage.is_some(), tallied);
        let Some(cost) = tallied.cost else { return spending };
        // A router's own figure covers everything, whatever tokens it left out.
        let at = |figure: Charge, cost| Charge { cost_usd: Some(cost), ..figure };
        Spending::new(at(spending.reported(), cost), at(spending.estimate(), Usd::ZERO), at(spending.bound(), cost))
    }

    /// The cost of the input: exact if its count is believed, and otherwise bounded by what was reserved.
    fn input_spending(&self, usage: Option<Usage>, tallied: Tallied) -> Spending {
        let input_of = |usage: Usage| Usage { output_tokens: 0, ..usage };
        let counts = [usage, tallied.early_usage].into_iter().flatten();
        let counted = counts.map(input_of).find(|usage| usage.input_tokens > 0);
        let at_most = |tokens| Charge::priced(Usage::new(tokens, 0), self.dearest_price().as_ref());
        // An attempt that the vendor ended has read the pages of the searches that it showed, and no others.
        let searches = if tallied.was_ended_by_vendor { tallied.searches.min(self.searches) } else { self.searches };
        let most_tokens = self.with_searches(searches).input_tokens;
        let Some(counted) = counted else {
            let likely = Charge::priced(Usage::new(self.likely_input_tokens, 0), self.price.as_ref());
            return Spending::new(Charge::ZERO, likely, at_most(most_tokens));
        };
        let reported = Charge::priced(counted, self.price.as_ref());
        // Each round of a search reads more, after the first count.
        let may_have_grown = usage.is_none() && searches > 0;
        if self.believes_input(counted.input_tokens) && !may_have_grown {
            return Spending::exact(reported);
        }
        Spending::new(reported, Charge::ZERO, at_most(most_tokens.max(counted.input_tokens)))
    }

    /// The cost of the output: exact if its count is believed, and otherwise judged by the bytes that arrived.
    fn output_spending(&self, cap: u64, usage: Option<Usage>, tallied: Tallied) -> Spending {
        let charge = |tokens| Charge::priced(Usage::new(0, tokens), self.price.as_ref());
        let likely = tallied.output_bytes.div_ceil(BYTES_PER_TOKEN).min(cap);
        let at_most = if tallied.was_ended_by_vendor {
            tallied.output_bytes.min(cap)
        } else if tallied.has_all_output {
            tallied.output_bytes.saturating_add(Self::FRAMING_TOKENS).min(cap)
        } else {
            // The model may have gone on after the connection broke, or have reasoned unseen.
            cap
        };
        match usage {
            // With the input counted and nothing written, no output is a count too.
            Some(usage) if usage.output_tokens == 0 && usage.input_tokens > 0 && likely == 0 => Spending::ZERO,
            Some(Usage { output_tokens: counted @ 1.., .. }) if counted >= likely / UNBELIEVABLE => {
                Spending::exact(charge(counted))
            }
            Some(Usage { output_tokens: counted @ 1.., .. }) => {
                Spending::new(charge(counted), Charge::ZERO, charge(at_most.max(counted)))
            }
            _ => Spending::new(Charge::ZERO, charge(likely.max(1)), charge(at_most.max(1))),
        }
    }

    /// The fees for searches. Unless the attempt was seen to end, it may have made all that it was allowed.
    fn search_spending(&self, is_final: bool, tallied: Tallied) -> Spending {
        let is_all = is_final || tallied.was_ended_by_vendor;
        let at_most = if is_all { tallied.searches } else { tallied.searches.max(self.searches) };
        let bound = Charge::ZERO.plus_fee(self.fees(at_most, HIGHEST_SEARCH_FEE));
        let fees = Charge::ZERO.plus_fee(self.fees(tallied.searches, USUAL_SEARCH_FEE));
        match self.price {
            // The tokens have no price either, so the cost is not known at all.
            None => Spending::ZERO,
            Some(Price { search: Some(_), .. }) => Spending::new(fees, Charge::ZERO, bound),
            Some(_) => Spending::new(Charge::ZERO, fees, bound),
        }
    }

    fn fees(&self, searches: u32, fallback: Usd) -> Usd {
        let fee = self.price.and_then(|price| price.search).unwrap_or(fallback);
        Usd::from_nanos(fee.nanos().saturating_mul(searches.into()))
    }
}

/// Prices the tokens of `listed` in a tier whose price is known only roughly, so that all their cost is an estimate.
fn at_rate(listed: Spending, rate: Rate) -> Spending {
    let cost = |charge: Charge, percent| charge.cost_usd.map(|cost| cost.percent(percent));
    let reported = Charge { cost_usd: cost(listed.reported(), 0), ..listed.reported() };
    let estimate = Charge { cost_usd: cost(listed.total(), rate.likely_percent), ..listed.estimate() };
    let bound = Charge { cost_usd: cost(listed.bound(), rate.highest_percent), ..listed.bound() };
    if listed.total().cost_usd.is_some() { Spending::new(reported, estimate, bound) } else { listed }
}

#[cfg(test)]
mod tests {
    use depute_llm::Tally;

    use super::*;

    const CAP: u64 = 128_000;

    /// 4,000 bytes of input, at a dollar for a million tokens in and ten for a million out.
    fn estimate() -> Estimate<'static> {
        let dollars = |amount: u64| Usd::from_nanos(amount * 1_000_000_000);
        let price = Price { input: dollars(1), output: dollars(10), ..Price::default() };
        Estimate { price: Some(price), likely_input_tokens: 1000, ..Estimate::new("m", 4000, CAP) }
    }

    /// The reported, estimated and bounded tokens, each as input and output.
    fn figures(usage: Option<Usage>, note: impl Fn(&Tally)) -> [(u64, u64); 3] {
        let tally = Tally::default();
        note(&tally);
        let spending = estimate().spending(CAP, usage, tally.read());
        [spending.reported(), spending.estimate(), spending.bound()]
            .map(|it| (it.usage.input_tokens, it.usage.output_tokens))
    }

    #[test]
    fn a_whole_report_is_exact() {
        assert_eq!(figures(Some(Usage::new(900, 20)), |it| it.note_output(80)), [(900, 20), (0, 0), (900, 20)]);
        assert_eq!(figures(Some(Usage::new(900, 0)), |_| {}), [(900, 0), (0, 0), (900, 0)]);
    }

    #[test]
    fn a_count_that_is_left_out_is_estimated_and_bounded() {
        assert_eq!(figures(Some(Usage::new(0, 20)), |it| it.note_output(80)), [(0, 20), (1000, 0), (4000, 20)]);
        assert_eq!(figures(Some(Usage::new(900, 0)), |it| it.note_output(80)), [(900, 0), (0, 20), (900, CAP)]);
        assert_eq!(figures(None, |it| it.note_output(80)), [(0, 0), (1000, 20), (4000, CAP)]);
    }

    #[test]
    fn a_count_that_cannot_be_true_is_shown_but_frees_nothing() {
        assert_eq!(figures(Some(Usage::new(3, 1)), |it| it.note_output(8000)), [(3, 1), (0, 0), (4000, CAP)]);
    }

    #[test]
    fn an_attempt_that_the_vendor_ended_is_bounded_by_its_input_and_what_it_streamed() {
        let overloaded = |tally: &Tally| {
            tally.note_early_usage(Usage::new(900, 1));
            tally.note_output(80);
            tally.note_ended_by_vendor();
        };
        assert_eq!(figures(None, overloaded), [(900, 0), (0, 20), (900, 80)]);
    }

    #[test]
    fn an_attempt_that_the_vendor_ended_holds_only_the_searches_that_it_made() {
        let bound_after = |searches| {
            let tally = Tally::default();
            tally.note_searches(searches);
            tally.note_ended_by_vendor();
            estimate().with_searches(5).spending(CAP, None, tally.read()).bound().usage.input_tokens
        };
        assert_eq!([0, 1, 9].map(bound_after), [4000, 28_000, 324_000]);
    }

    #[test]
    fn a_whole_reply_that_hides_nothing_is_bounded_by_its_bytes() {
        let whole = |tally: &Tally| {
            tally.note_output(80);
            tally.note_all_output();
        };
        assert_eq!(figures(Some(Usage::default()), whole), [(0, 0), (1000, 20), (4000, 336)]);
    }

    #[test]
    fn a_routers_cost_takes_the_place_of_the_price() {
        let (tally, cost) = (Tally::default(), Usd::from_nanos(250));
        tally.note_cost(cost);
        for estimate in [estimate(), Estimate { price: None, ..estimate() }] {
            let spending = estimate.spending(CAP, Some(Usage::new(900, 20)), tally.read());
            assert_eq!(spending, Spending::exact(Charge { usage: Usage::new(900, 20), cost_usd: Some(cost) }));
        }
    }

    #[test]
    fn each_search_adds_its_fee_which_is_estimated_where_the_price_has_none() {
        let tally = Tally::default();
        tally.note_searches(2);
        let spend = |search| {
            let price = estimate().price.map(|price| Price { search, ..price });
            Estimate { price, searches: 5, ..estimate() }.spending(CAP, Some(Usage::new(1000, 100)), tally.read())
        };
        let (known, unknown) = (spend(Some(Usd::from_nanos(5_000_000))), spend(None));
        assert_eq!((known.total().cost_usd, known.is_exact()), (Some(Usd::from_nanos(12_000_000)), true));
        assert_eq!((unknown.total().cost_usd, unknown.is_estimated()), (Some(Usd::from_nanos(22_000_000)), true));
    }
}
