//! Puts tool calls together from their fragments, however a server numbers and labels them.

use std::collections::BTreeMap;

use depute_llm::ToolCall;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::wire::json::Text;

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct Fragment<'a> {
    index: Option<i64>,
    id: Text<'a>,
    function: Option<Function<'a>>,
    extra_content: Option<Box<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Function<'a> {
    name: Text<'a>,
    arguments: Text<'a>,
}

impl Fragment<'_> {
    pub(super) fn arguments(&self) -> &str {
        self.function.as_ref().map_or("", |function| &function.arguments)
    }
}

/// The calls of one reply.
#[derive(Default)]
pub(super) struct Calls {
    pub(super) calls: Vec<ToolCall>,
    /// Each call's `extra_content`.
    pub(super) extras: Vec<Option<Value>>,
    /// The latest call under each index. Some servers give every call the same index, or none.
    latest: BTreeMap<Option<i64>, usize>,
    /// A name has come since the last piece of arguments.
    named: bool,
}

impl Calls {
    /// Adds a fragment of a stream to the call that it continues, or starts a call with it.
    pub(super) fn push(&mut self, fragment: Fragment<'_>) {
        let Fragment { index, id, function, extra_content } = fragment;
        let Function { name, arguments } = function.unwrap_or_default();
        self.named |= !name.is_empty();
        let latest = match self.latest.get(&index) {
            Some(&at) => Some(at),
            // A fragment without an index goes on with the last call.
            None if index.is_none() => self.calls.len().checked_sub(1),
            None => None,
        };
        let at = match latest {
            Some(at) if !self.starts_another(&self.calls[at], &id, &name, &arguments) => at,
            None if id.is_empty() && name.is_empty() && arguments.is_empty() => return,
            _ => {
                // A server that repeats ids may have named this call in an earlier fragment.
                let name = latest.map(|at| self.calls[at].name.clone()).filter(|_| name.is_empty());
                self.calls.push(ToolCall { name: name.unwrap_or_default(), ..ToolCall::default() });
                self.extras.push(None);
                self.calls.len() - 1
            }
        };
        self.latest.insert(index, at);
        self.named &= arguments.is_empty();
        let call = &mut self.calls[at];
        for (field, value) in [(&mut call.id, &id), (&mut call.name, &name)] {
            if field.is_empty() {
                field.push_str(value);
            }
        }
        call.arguments.push_str(&arguments);
        if let Some(extra) = extra_content {
            self.extras[at] = Some(*extra);
        }
    }

    /// Adds a call that came in one piece.
    pub(super) fn push_whole(&mut self, call: Fragment<'_>) {
        self.push(Fragment { index: i64::try_from(self.calls.len()).ok(), ..call });
    }

    /// Some servers repeat the id and name in every fragment, and some give every call the same id. So a call ends
    /// at another name or id, or where a second object follows its finished arguments.
    fn starts_another(&self, call: &ToolCall, id: &str, name: &str, arguments: &str) -> bool {
        let differs = |old: &str, new: &str| !old.is_empty() && !new.is_empty() && old != new;
        let is_finished =
            |json: &str| json.trim_end().ends_with('}') && serde_json::from_str::<IgnoredAny>(json).is_ok();
        differs(&call.name, name)
            || (!name.is_empty() && differs(&call.id, id))
            || (self.named && arguments.trim_start().starts_with('{') && is_finished(&call.arguments))
    }
}
