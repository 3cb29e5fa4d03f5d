//! What a map tells of its items as they end.

use depute_turn_runner::{DelegateRecord, Refusal, RefusalReason, Status};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

/// One piece of a map's progress.
#[derive(Debug)]
#[non_exhaustive]
pub enum ItemEvent {
    /// There are this many items.
    Listed(usize),
    /// One has ended, now or under an earlier owner of the run.
    Ended(ItemEnd),
}

/// How one item ended. Its JSON has `item`, `status` and `result`, among the other fields of a record if it has one.
#[derive(Debug)]
#[non_exhaustive]
pub enum ItemEnd {
    /// An agent had it. Of several candidates, this is the winner.
    Worked(Box<DelegateRecord>),
    /// The gate refused it, or had refused so many before it that it was not asked.
    Refused(Option<Value>, Refusal),
    /// No request could be made of it, for this reason.
    Failed(Option<Value>, String),
}

impl ItemEnd {
    /// The agent's status, or `Refused` or `Failed` for an item that got none.
    pub fn status(&self) -> Status {
        match self {
            Self::Worked(record) => record.status,
            Self::Refused(..) => Status::Refused,
            Self::Failed(..) => Status::Failed,
        }
    }

    pub(crate) fn item(&self) -> Option<&Value> {
        match self {
            Self::Worked(record) => record.item.as_deref(),
            Self::Refused(item, _) | Self::Failed(item, _) => item.as_ref(),
        }
    }

    /// The refusal that the next item would probably meet too. An agent whose first request did not fit the budget
    /// was as good as refused.
    pub(crate) fn limit_met(&self) -> Option<Refusal> {
        match self {
            Self::Refused(_, refusal) if refusal.reason != RefusalReason::NotPermitted => Some(refusal.clone()),
            Self::Worked(record) if record.status == Status::BudgetExhausted && record.steps == 0 => {
                Some(Refusal::new(&record.agent_id, RefusalReason::BudgetExhausted))
            }
            _ => None,
        }
    }
}

impl Serialize for ItemEnd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let line = |error: &str| json!({"item": self.item(), "status": self.status(), "result": "", "error": error});
        match self {
            Self::Worked(record) => record.serialize(serializer),
            Self::Refused(_, refusal) => line(&refusal.to_string()).serialize(serializer),
            Self::Failed(_, error) => line(error).serialize(serializer),
        }
    }
}
