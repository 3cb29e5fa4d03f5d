//! What can be wrong with settings, and the nearest spelling that would be right.

use std::{io, path::PathBuf};

/// The Jaro-Winkler score, from 0 to 1, above which a word is worth suggesting.
const LEAST_SIMILARITY: f64 = 0.75;

/// Settings that could not be loaded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A key or value is wrong.
    #[error("{place}: {message}")]
    Invalid {
        /// `file:line:column`, an environment variable, or a key.
        place: String,
        /// What is wrong, with the nearest valid spelling if there is one.
        message: String,
    },
    /// One of the project's settings files has content that the user has not accepted.
    #[error("{} is not trusted as it now stands: read it, then run `depute trust`", path.display())]
    Untrusted {
        /// The file.
        path: PathBuf,
        /// What it holds, for showing to the user.
        content: String,
    },
}

impl ConfigError {
    pub(crate) fn io(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause }
    }

    pub(crate) fn invalid(place: impl Into<String>, message: impl Into<String>) -> Self {
        Self::Invalid { place: place.into(), message: message.into() }
    }
}

/// One value that could not be parsed. The text says why, and what would do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidValue(pub(crate) String);

impl InvalidValue {
    pub(crate) fn not_one_of(text: &str, words: &[&str]) -> Self {
        let hint = nearest(text, words.iter().copied()).map(|word| format!("; did you mean `{word}`?"));
        Self(format!("`{text}` is not one of {}{}", words.join(", "), hint.unwrap_or_default()))
    }
}

/// The candidate that `word` most likely misspells, if any is close.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored = candidates.into_iter().map(|candidate| (strsim::jaro_winkler(&word, candidate), candidate));
    let close = scored.filter(|(score, _)| *score > LEAST_SIMILARITY);
    close.max_by(|(one, _), (other, _)| one.total_cmp(other)).map(|(_, candidate)| candidate)
}
