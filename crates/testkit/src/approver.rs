//! An approver that always gives the same answer.

use std::{sync::Arc, time::Duration};

use depute::{ApprovalRequest, Approver, Decision, async_trait};
use parking_lot::Mutex;

/// Gives one decision after a delay, and keeps what it was asked.
#[derive(Debug)]
pub struct Answers {
    decision: Decision,
    delay: Duration,
    asked: Mutex<Vec<ApprovalRequest>>,
}

impl Answers {
    /// An approver that gives `decision` to every request, after this many seconds on tokio's clock.
    pub fn after(seconds: u64, decision: Decision) -> Arc<Self> {
        Arc::new(Self { decision, delay: Duration::from_secs(seconds), asked: Mutex::default() })
    }

    /// The requests so far.
    pub fn asked(&self) -> Vec<ApprovalRequest> {
        self.asked.lock().clone()
    }
}

#[async_trait]
impl Approver for Answers {
    async fn approve(&self, request: ApprovalRequest) -> Decision {
        self.asked.lock().push(request);
        tokio::time::sleep(self.delay).await;
        self.decision
    }
}
