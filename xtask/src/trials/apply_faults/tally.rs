//! Counts what the attempts left, so that one run shows every kind of flaw and not only the first.

use std::collections::BTreeMap;

use super::{change::State, flaw::Flaw};

#[derive(Default)]
pub(super) struct Tally {
    states: Vec<Option<State>>,
    /// For each kind of flaw, how often it was seen, and its first occasion.
    flaws: BTreeMap<&'static str, (usize, String)>,
}

impl Tally {
    pub(super) fn attempts(&self) -> usize {
        self.states.len()
    }

    /// Adds an attempt, which left the folder in `state`, or in neither of the two.
    pub(super) fn add(&mut self, occasion: &str, state: Option<State>, flaws: Vec<Flaw>) {
        self.states.push(state);
        for Flaw { kind, detail } in flaws {
            let (count, _) = self.flaws.entry(kind).or_insert_with(|| (0, format!("{occasion}: {}", detail.trim())));
            *count += 1;
        }
    }

    /// Prints the counts, and returns whether there was no flaw.
    pub(super) fn report(&self, title: &str) -> bool {
        let count = |wanted| self.states.iter().filter(|state| **state == wanted).count();
        println!(
            "{title}: {} attempts left the folder as it was, {} merged, {} neither",
            count(Some(State::AsItWas)),
            count(Some(State::Merged)),
            count(None)
        );
        for (kind, (count, first)) in &self.flaws {
            println!("  FAILED {count} times: {kind}\n    first {first}");
        }
        self.flaws.is_empty()
    }
}
