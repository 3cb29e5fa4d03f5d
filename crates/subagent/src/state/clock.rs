//! How long an agent has worked, going by the times of its run's records. Timeouts read no other clock.

use std::time::Duration;

use crate::Activity;

/// Stands still while the agent is *stalled*: it queues or waits for an approval, or it waits for children that are
/// all stalled. Times are those of entries, in milliseconds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Clock {
    /// `None` unless the agent is live.
    activity: Option<Activity>,
    live_children: i32,
    stalled_children: i32,
    /// `None` while it stands still.
    running_since: Option<u64>,
    worked: u64,
    worked_before_turn: u64,
}

/// What a change of one clock adds to the counts of its parent's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ChildChange {
    live: i32,
    stalled: i32,
}

impl Clock {
    pub(crate) fn activity(&self) -> Option<Activity> {
        self.activity
    }

    pub(crate) fn is_running(&self) -> bool {
        self.running_since.is_some()
    }

    /// All that the agent has worked by `now`.
    pub(crate) fn worked(&self, now: u64) -> Duration {
        Duration::from_millis(self.worked + self.running_since.map_or(0, |since| now.saturating_sub(since)))
    }

    /// How long the agent has worked since its last prompt.
    pub(crate) fn worked_this_turn(&self, now: u64) -> Duration {
        self.worked(now).saturating_sub(Duration::from_millis(self.worked_before_turn))
    }

    /// Starts the count of a new turn. The agent must not be live, so that its clock stands still.
    pub(super) fn begin_turn(&mut self) {
        self.worked_before_turn = self.worked;
    }

    /// Forgets all the time so far, since a lead has its time anew for every prompt. It must not be live.
    pub(super) fn reset(&mut self) {
        self.worked = 0;
        self.worked_before_turn = 0;
    }

    pub(super) fn set_activity(&mut self, activity: Option<Activity>, at: u64) -> ChildChange {
        self.change(at, |clock| clock.activity = activity)
    }

    pub(super) fn count_child(&mut self, change: ChildChange, at: u64) -> ChildChange {
        self.change(at, |clock| {
            clock.live_children += change.live;
            clock.stalled_children += change.stalled;
        })
    }

    /// Books the time up to `at`, makes the change, and lets the clock run on unless the agent is now stalled.
    fn change(&mut self, at: u64, change: impl FnOnce(&mut Self)) -> ChildChange {
        let was_live = self.activity.is_some();
        let was_stalled = self.is_stalled();
        change(self);
        self.worked += self.running_since.take().map_or(0, |since| at.saturating_sub(since));
        if self.activity.is_some() && !self.is_stalled() {
            self.running_since = Some(at);
        }
        ChildChange {
            live: i32::from(self.activity.is_some()) - i32::from(was_live),
            stalled: i32::from(self.is_stalled()) - i32::from(was_stalled),
        }
    }

    fn is_stalled(&self) -> bool {
        match self.activity {
            None | Some(Activity::Working) => false,
            Some(Activity::AwaitingChildren) => self.live_children > 0 && self.stalled_children == self.live_children,
            Some(Activity::Queued | Activity::Throttled | Activity::AwaitingApproval) => true,
        }
    }
}
