//! Shell patterns, matched against the words of one simple command.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::InvalidValue;

/// One word of a parsed command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Word {
    /// The shell will pass exactly this text.
    Literal(String),
    /// The shell will expand this into any number of words that cannot be known beforehand.
    Dynamic,
}

/// Whether a pattern covers a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    /// Whatever the words expand to, it does not.
    No,
    /// It depends on what the words expand to.
    Maybe,
    /// Whatever the words expand to, it does.
    Yes,
}

/// Literal words, and perhaps a final `*` that stands for any number of further words: `cargo test *`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct CommandPattern {
    words: Vec<String>,
    open_ended: bool,
}

impl CommandPattern {
    /// Compares the pattern with the words of one simple command.
    pub fn matches(&self, command: &[Word]) -> Match {
        let mut command = command.iter();
        for expected in &self.words {
            match command.next() {
                Some(Word::Literal(word)) if word == expected => {}
                Some(Word::Dynamic) => return Match::Maybe,
                _ => return Match::No,
            }
        }
        match command.as_slice() {
            rest if self.open_ended || rest.is_empty() => Match::Yes,
            rest if rest.iter().all(|word| *word == Word::Dynamic) => Match::Maybe,
            _ => Match::No,
        }
    }

    /// Whether every command that `other` matches, this matches too.
    pub fn contains(&self, other: &Self) -> bool {
        if self.open_ended { other.words.starts_with(&self.words) } else { self == other }
    }

    pub(crate) fn matches_everything(&self) -> bool {
        self.words.is_empty()
    }
}

impl FromStr for CommandPattern {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let invalid = |why| InvalidValue(format!("the shell pattern `{text}` {why}"));
        let mut words = shlex::split(text).ok_or_else(|| invalid("has an unclosed quote"))?;
        let open_ended = words.pop_if(|word| word == "*").is_some();
        if words.is_empty() && !open_ended {
            return Err(invalid("is empty"));
        }
        if words.iter().any(|word| word.contains('*')) {
            return Err(invalid("may have `*` only as its last word, as in `cargo test *`"));
        }
        if words.iter().any(|word| ["|", "||", "&", "&&", ";", ">", ">>", "<"].contains(&word.as_str())) {
            return Err(invalid("must be one simple command; give each part of a pipeline or list its own pattern"));
        }
        Ok(Self { words, open_ended })
    }
}

impl TryFrom<String> for CommandPattern {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        text.parse()
    }
}

impl From<CommandPattern> for String {
    fn from(pattern: CommandPattern) -> Self {
        pattern.to_string()
    }
}

impl fmt::Display for CommandPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoter = shlex::Quoter::new().allow_nul(true);
        let words = self.words.iter().map(|word| quoter.quote(word).unwrap_or_default());
        let mut words: Vec<_> = words.collect();
        if self.open_ended {
            words.push("*".into());
        }
        f.write_str(&words.join(" "))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn check(pattern: &str, command: &str, expected: Match) {
        let word = |word: &str| if word == "$" { Word::Dynamic } else { Word::Literal(word.into()) };
        let words: Vec<_> = command.split(' ').map(word).collect();
        assert_eq!(pattern.parse::<CommandPattern>().unwrap().matches(&words), expected, "{pattern} on {command}");
    }

    #[test]
    fn words_match_whole_and_a_final_star_takes_any_number() {
        check("cargo test *", "cargo test", Match::Yes);
        check("cargo test *", "cargo test -p $", Match::Yes);
        check("cargo test *", "cargo testing", Match::No);
        check("cargo test", "cargo test -p", Match::No);
        check("cargo test", "cargo", Match::No);
    }

    #[test]
    fn an_expansion_inside_the_fixed_words_may_match() {
        check("git push *", "git $", Match::Maybe);
        check("git push", "git push $", Match::Maybe);
        check("git push *", "ls $", Match::No);
    }

    #[test]
    fn what_cannot_be_matched_word_by_word_is_refused() {
        for text in ["", "git * main", "git*", "echo 'a", "ls | wc"] {
            assert!(text.parse::<CommandPattern>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_pattern_reads_back_as_it_prints(text in r#"[a-c *'"\\$#=-]{0,12}"#) {
            if let Ok(pattern) = text.parse::<CommandPattern>() {
                prop_assert_eq!(pattern.to_string().parse(), Ok(pattern));
            }
        }
    }
}
