//! Questions about what has been spent, over many runs.

use std::collections::BTreeMap;

use depute_config::{Day, Period};
use depute_turn_runner::Spending;
use serde::{Deserialize, Serialize};

use crate::{Tenant, accounts::Line, quota::Span};

/// Which spending to add up, and how to split the sum. The default is one sum of everything.
///
/// ```
/// use depute_config::{Day, Period};
/// use depute_subagent::usage::{Split, UsageQuery};
///
/// let this_month = Period::Month.start(Day::today());
/// let query = UsageQuery::default().since(this_month).label("plan", "pro").by(Split::Tenant).by(Split::Model);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct UsageQuery {
    tenant: Option<Tenant>,
    labels: BTreeMap<String, String>,
    model: Option<String>,
    since: Option<Day>,
    until: Option<Day>,
    splits: Vec<Split>,
}

/// What a sum of spending can be split by.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Split {
    /// The runs' tenant.
    Tenant,
    /// The value of the runs' label of this name.
    Label(String),
    /// The model.
    Model,
    /// The day or the month.
    Period(Period),
}

/// One sum of spending. A field that the query does not split by is unset, as is one that its runs do not have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UsageRow {
    /// What the spending has in common.
    #[serde(flatten)]
    pub group: UsageGroup,
    /// The sum. A request that is in flight, or was lost in a crash, is estimated and bounded.
    #[serde(flatten)]
    pub spending: Spending,
}

/// What the spending of one [`UsageRow`] has in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct UsageGroup {
    /// The first day of its period.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub period: Option<Day>,
    /// Its tenant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<Tenant>,
    /// Its labels.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Its `provider/model`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
}

impl UsageQuery {
    /// Counts only this tenant's runs.
    pub fn tenant(self, tenant: impl Into<Tenant>) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    /// Counts only the runs that have this label, besides any others that were asked for.
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(name.into(), value.into());
        self
    }

    /// Counts only the requests to this `provider/model`, in any letter case.
    pub fn model(self, model: impl Into<String>) -> Self {
        Self { model: Some(model.into()), ..self }
    }

    /// Counts only from this day on.
    pub fn since(self, first: Day) -> Self {
        Self { since: Some(first), ..self }
    }

    /// Counts only what came before this day.
    pub fn until(self, end: Day) -> Self {
        Self { until: Some(end), ..self }
    }

    /// Gives a sum for each value of this, within any other split.
    pub fn by(mut self, split: Split) -> Self {
        self.splits.push(split);
        self
    }

    /// The lines that it needs, of those that a manager with this tenant may read.
    pub(crate) fn span(&self, reach: Option<&Tenant>) -> Span {
        Span { tenant: reach.or(self.tenant.as_ref()).cloned(), since: self.since.unwrap_or(Day::from_number(0)) }
    }

    /// The sums, in the order of their groups. Where nothing was spent, there is no row.
    pub(crate) fn sum(&self, lines: Vec<Line>) -> Vec<UsageRow> {
        let mut sums = BTreeMap::new();
        for line in lines.into_iter().filter(|line| self.counts(line)) {
            *sums.entry(self.group_of(&line)).or_insert(Spending::ZERO) += line.balance.spending();
        }
        sums.retain(|_, spending| *spending != Spending::ZERO);
        sums.into_iter().map(|(group, spending)| UsageRow { group, spending }).collect()
    }

    fn counts(&self, line: &Line) -> bool {
        self.tenant.as_ref().is_none_or(|tenant| line.tenant.as_ref() == Some(tenant))
            && self.labels.iter().all(|(name, value)| line.labels.get(name) == Some(value))
            && self.model.as_ref().is_none_or(|model| line.model.eq_ignore_ascii_case(model))
            && self.until.is_none_or(|end| line.day < end)
    }

    fn group_of(&self, line: &Line) -> UsageGroup {
        let mut group = UsageGroup::default();
        for split in &self.splits {
            match split {
                Split::Tenant => group.tenant.clone_from(&line.tenant),
                Split::Label(name) => {
                    if let Some(value) = line.labels.get(name) {
                        group.labels.insert(name.clone(), value.clone());
                    }
                }
                Split::Model => group.model = Some(line.model.clone()),
                Split::Period(period) => group.period = group.period.max(Some(period.start(line.day))),
            }
        }
        group
    }
}
