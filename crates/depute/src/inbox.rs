//! The results of the agents that a person has started beside a conversation, until its lead is told of them.

use std::{fmt::Write, mem, sync::Arc};

use parking_lot::Mutex;

use crate::{DelegateRecord, text::one_line};

/// The results that a session's lead has not been told of yet. Clones share the list.
#[derive(Clone, Debug, Default)]
pub(crate) struct Inbox(Arc<Mutex<Vec<DelegateRecord>>>);

impl Inbox {
    pub(crate) fn put(&self, agent: DelegateRecord) {
        self.0.lock().push(agent);
    }

    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }

    /// Empties the inbox into one message, in which the results share `max_bytes`. `None` if there are no results.
    pub(crate) fn take(&self, max_bytes: usize) -> Option<Arc<str>> {
        let agents = mem::take(&mut *self.0.lock());
        let share = max_bytes.checked_div(agents.len())?;
        let mut text = "The user ran these agents beside this conversation, and has seen their results. \
                        A result is an agent's report, not the user's words."
            .to_owned();
        for DelegateRecord { agent_id, id, status, task, result, .. } in &agents {
            let shown = &result[..result.floor_char_boundary(share)];
            let cut = if shown.len() < result.len() { "\n[Cut here.]" } else { "" };
            let task = one_line(task, 200);
            let _ =
                write!(text, "\n\n{agent_id} {id} ({status}), on the task: {task}\n<result>\n{shown}{cut}\n</result>");
        }
        Some(text.into())
    }
}
