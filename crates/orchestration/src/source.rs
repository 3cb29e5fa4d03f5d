//! Where the entries of a plan or a schedule were written, and the checks that both kinds share.

use std::{
    collections::{HashMap, HashSet},
    fmt::Display,
};

use depute_config::{ConfigError, parse_toml};
use serde::de::DeserializeOwned;
use toml::Spanned;

/// A file's name, and the line of each entry.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub(crate) name: String,
    lines: Vec<usize>,
}

/// What a task and a job have in common.
pub(crate) struct Entry<'a> {
    pub(crate) id: &'a str,
    pub(crate) agent: &'a str,
    pub(crate) task: &'a str,
}

impl Source {
    /// For entries that come from no file.
    pub(crate) fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), lines: Vec::new() }
    }

    /// Parses a file, from which `entries` takes the list.
    pub(crate) fn parse<F: DeserializeOwned, T>(
        text: &str,
        name: &str,
        entries: impl FnOnce(F) -> Vec<Spanned<T>>,
    ) -> Result<(Self, Vec<T>), ConfigError> {
        let text = text.replace("\r\n", "\n");
        let entries = entries(parse_toml(&text, name)?);
        let breaks: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
        let lines = entries.iter().map(|entry| breaks.partition_point(|&at| at < entry.span().start) + 1).collect();
        Ok((Self { name: name.to_owned(), lines }, entries.into_iter().map(Spanned::into_inner).collect()))
    }

    /// A fault of the entry at `index`.
    pub(crate) fn error(&self, index: usize, message: impl Display) -> ConfigError {
        ConfigError::Invalid { place: self.place(index), message: message.to_string() }
    }

    /// `FILE:LINE` of the entry at `index`.
    pub(crate) fn place(&self, index: usize) -> String {
        let line = self.lines.get(index).map(|line| format!(":{line}")).unwrap_or_default();
        format!("{}{line}", self.name)
    }

    /// The position of each id, in lower case, if there are entries and each has a task and an id of its own.
    pub(crate) fn index<'a>(
        &self,
        kind: &str,
        entries: impl Iterator<Item = Entry<'a>>,
    ) -> Result<HashMap<String, usize>, ConfigError> {
        let mut positions = HashMap::new();
        for (index, Entry { id, agent, task }) in entries.enumerate() {
            let fields = [("id", id), ("agent", agent), ("task", task)];
            if let Some((key, _)) = fields.iter().find(|(_, value)| value.trim().is_empty()) {
                return Err(self.error(index, format_args!("`{key}` is empty")));
            }
            if let Some(first) = positions.insert(id.to_lowercase(), index) {
                let line = self.lines.get(first).map(|line| format!(" on line {line}")).unwrap_or_default();
                return Err(self.error(index, format_args!("`{id}` is already the id of a {kind}{line}")));
            }
        }
        if positions.is_empty() {
            return Err(self.error(0, format_args!("there is no `[[{kind}]]`")));
        }
        Ok(positions)
    }

    /// What `find` gives for each agent that is named, with the index of its entry. It is asked once for each.
    pub(crate) fn agents<'a, T, E: Display>(
        &self,
        named: impl Iterator<Item = (usize, &'a str)>,
        find: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>, ConfigError> {
        let mut seen = HashSet::new();
        let firsts = named.filter(|(_, agent)| seen.insert(*agent));
        firsts.map(|(index, agent)| find(agent).map_err(|error| self.error(index, error))).collect()
    }
}
