//! Shows each call to the hooks' [`CallScreen`] before anything else happens to it.

use std::collections::HashSet;

use depute_llm::{Message, ToolCall, ToolResult};
use futures_util::future::join_all;

use super::Surroundings;
use crate::{Action, CallScreen, CallState, Stop, ThreadRecord};

/// Which of the open calls the screen has let through. That is not recorded, so that today's hooks bind a resumed call.
#[derive(Default)]
pub(super) struct Screening {
    passed: HashSet<String>,
}

impl Screening {
    /// Screens the calls of `action`. Returns whether any was refused or rewritten, in which case `action` is out of date.
    pub(super) async fn screen_calls(
        &mut self,
        action: &Action,
        screen: &dyn CallScreen,
        around: &Surroundings<'_>,
    ) -> Result<bool, Stop> {
        if matches!(action, Action::Request { .. }) {
            // The step is closed, and some servers use the same ids again in the next.
            self.passed.clear();
        }
        let mut calls = action.calls();
        calls.retain(|call| !self.passed.contains(&call.id));
        let verdicts = join_all(calls.iter().map(|call| screen.before(call))).await;
        let mut has_changed = false;
        for (call, verdict) in calls.into_iter().zip(verdicts) {
            self.passed.insert(call.id.clone());
            match verdict {
                Err(why) => around.push(Message::Results([ToolResult::error(call, why)].into())).await?,
                Ok(Some(arguments)) if may_be_rewritten(call, around) => {
                    around.store.record(ThreadRecord::Rewritten { call: call.id.clone(), arguments })?;
                }
                Ok(_) => continue,
            }
            has_changed = true;
        }
        Ok(has_changed)
    }
}

/// After a resume, a call keeps the arguments that a person was shown, and is not rewritten a second time.
fn may_be_rewritten(call: &ToolCall, around: &Surroundings<'_>) -> bool {
    let thread = around.store.thread();
    *thread.call_state(&call.id) == CallState::Proposed && thread.rewritten(&call.id).is_none()
}
