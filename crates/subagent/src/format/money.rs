//! The stored forms of what a request could cost, and of what it did.

use depute_config::Usd;
use depute_llm::Usage;
use depute_turn_runner::{Charge, Spending};
use serde::{Deserialize, Serialize};

use super::Stored;

/// `usage` and `cost_usd` are what counts against a budget, which is all that format 1 has.
#[derive(Serialize, Deserialize)]
pub(crate) struct SpendingForm {
    usage: UsageForm,
    cost_usd: Option<Usd>,
    /// Left out where it is the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reported: Option<ChargeForm>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    estimate: Option<ChargeForm>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    incomplete: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct UsageForm {
    input_tokens: u64,
    output_tokens: u64,
    cache_read_tokens: u64,
    cache_write_tokens: u64,
}

/// Input, output, read from a cache, written to one; and the cost.
#[derive(Serialize, Deserialize)]
struct ChargeForm([u64; 4], Option<Usd>);

impl From<Charge> for ChargeForm {
    fn from(Charge { usage, cost_usd }: Charge) -> Self {
        Self([usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens], cost_usd)
    }
}

impl From<ChargeForm> for Charge {
    fn from(ChargeForm(counts, cost_usd): ChargeForm) -> Self {
        let [input_tokens, output_tokens, cache_read_tokens, cache_write_tokens] = counts;
        Self { usage: Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens }, cost_usd }
    }
}

impl SpendingForm {
    fn bound(&self) -> Charge {
        let UsageForm { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens } = self.usage;
        ChargeForm([input_tokens, output_tokens, cache_read_tokens, cache_write_tokens], self.cost_usd).into()
    }
}

impl Stored for Spending {
    type Form<'a> = SpendingForm;

    fn to_form(&self) -> SpendingForm {
        let Charge { usage, cost_usd } = self.bound();
        let Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens } = usage;
        SpendingForm {
            usage: UsageForm { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens },
            cost_usd,
            reported: (self.reported() != self.bound()).then(|| self.reported().into()),
            estimate: self.is_estimated().then(|| self.estimate().into()),
            incomplete: self.is_incomplete(),
        }
    }

    fn from_form(form: SpendingForm) -> Result<Self, &'static str> {
        let bound = form.bound();
        let reported = form.reported.map_or(bound, Charge::from);
        let known = Self::new(reported, form.estimate.map_or(Charge::ZERO, Charge::from), bound);
        Ok(if form.incomplete { known.and_unreported() } else { known })
    }
}

/// A reservation, of which nothing is reported. Format 1 has no estimate, so its bound serves as that too.
pub(crate) mod unheard {
    use depute_turn_runner::{Charge, Spending};
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{SpendingForm, Stored};

    pub(crate) fn serialize<S: Serializer>(spending: &Spending, serializer: S) -> Result<S::Ok, S::Error> {
        let estimate = (spending.estimate() != spending.bound()).then(|| spending.estimate().into());
        SpendingForm { reported: None, estimate, ..spending.to_form() }.serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Box<Spending>, D::Error> {
        let form = SpendingForm::deserialize(deserializer)?;
        let bound = form.bound();
        Ok(Spending::new(Charge::ZERO, form.estimate.map_or(bound, Charge::from), bound).into())
    }
}
