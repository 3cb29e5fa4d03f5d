//! Notices an agent that makes the same failing call again and again.

use std::hash::{DefaultHasher, Hash, Hasher};

use depute_llm::{ToolCall, ToolResult};

/// After this many equal failures the agent is told, and after twice as many it is stopped.
const PATIENCE: u32 = 3;
/// How many different failing calls are watched, so that taking turns among a few is noticed too.
const WATCHED: usize = 8;

/// The calls that have failed since the agent last got anywhere.
#[derive(Clone, Debug, Default)]
pub(crate) struct Repeats {
    failures: Vec<Failure>,
    /// The calls that worked in the last step that had any. To repeat those too is no progress.
    last_success: u64,
}

#[derive(Clone, Debug)]
struct Failure {
    fingerprint: u64,
    tool: String,
    count: u32,
    was_told: bool,
}

/// What to do about a call that keeps failing.
pub(crate) enum Remedy {
    Tell(String),
    Stop(String),
}

impl Repeats {
    /// Takes a step that has closed. The results are in the order of the calls.
    pub(super) fn note_step(&mut self, calls: &[ToolCall], results: &[ToolResult]) {
        let step = || calls.iter().zip(results);
        if !self.failures.is_empty() && results.iter().any(|result| !result.is_error) {
            let success = fingerprint(step().filter(|(_, result)| !result.is_error));
            if success != self.last_success {
                self.last_success = success;
                self.failures.clear();
            }
        }
        // A model cannot learn within a step, so copies in one step count once.
        let mut counted = Vec::new();
        for (call, result) in step().filter(|(_, result)| result.is_error).take(WATCHED) {
            let fingerprint = fingerprint([(call, result)].into_iter());
            if counted.contains(&fingerprint) {
                continue;
            }
            counted.push(fingerprint);
            match self.failures.iter_mut().find(|known| known.fingerprint == fingerprint) {
                Some(known) => known.count += 1,
                None => self.failures.push(Failure { fingerprint, tool: call.name.clone(), count: 1, was_told: false }),
            }
        }
        self.failures.drain(..self.failures.len().saturating_sub(WATCHED));
    }

    pub(super) fn note_told(&mut self) {
        for failure in self.failures.iter_mut().filter(|failure| failure.count >= PATIENCE) {
            failure.was_told = true;
        }
    }

    pub(crate) fn remedy(&self) -> Option<Remedy> {
        for Failure { tool, count, was_told, .. } in &self.failures {
            if !was_told && *count >= PATIENCE {
                return Some(Remedy::Tell(format!(
                    "The same call of `{tool}` has now failed {count} times in the same way. Do something else, or answer \
                     with what you have and what blocks you. If you keep repeating it, you will be stopped."
                )));
            }
            if *was_told && *count >= 2 * PATIENCE {
                return Some(Remedy::Stop(format!("it made the same failing call of `{tool}` {count} times")));
            }
        }
        None
    }
}

fn fingerprint<'a>(step: impl Iterator<Item = (&'a ToolCall, &'a ToolResult)>) -> u64 {
    let mut hasher = DefaultHasher::new();
    for (call, result) in step {
        (&call.name, &call.arguments).hash(&mut hasher);
        let words = result.content.split(|c: char| !c.is_alphanumeric() && c != '.' && c != ':');
        for word in words.filter(|word| !(result.is_error && is_noise(word))) {
            word.hash(&mut hasher);
        }
    }
    hasher.finish()
}

/// Times, addresses and process ids differ between equal failures. A short whole number may be a count that shows progress.
fn is_noise(word: &str) -> bool {
    let word = word.trim_end_matches(['.', ':']);
    let is_count = word.len() <= 3 && word.bytes().all(|byte| byte.is_ascii_digit());
    !is_count && word.bytes().any(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remedy_after(outputs: [&str; 3]) -> Option<Remedy> {
        let (mut repeats, call) = (Repeats::default(), ToolCall::new("shell", "{}"));
        for output in outputs {
            repeats.note_step(std::slice::from_ref(&call), &[ToolResult::error(&call, output)]);
        }
        repeats.remedy()
    }

    #[test]
    fn a_count_that_changes_is_progress_and_a_time_is_not() {
        assert!(remedy_after(["11 remaining", "10 remaining", "9 remaining."]).is_none());
        assert!(remedy_after(["1 failed in 0.83s", "1 failed in 0.9s", "1 failed in 12ms"]).is_some());
    }
}
