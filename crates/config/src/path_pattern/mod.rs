//! Path patterns, in the syntax of `.gitignore`.

mod name;
#[cfg(test)]
mod tests;

use std::{
    borrow::Cow,
    fmt,
    path::{Component, Path, PathBuf},
    str::FromStr,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use self::name::NamePattern;
use crate::{InvalidValue, pattern::Match};

/// What a call does with a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileUse {
    /// It reads, lists or searches it.
    Read,
    /// It creates, changes or removes it.
    Write,
}

impl FileUse {
    /// Both uses.
    pub const ALL: [Self; 2] = [Self::Read, Self::Write];

    /// The group of tools for this use, which is also the name of its path rules.
    pub const fn group(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
        }
    }
}

/// A file or folder, with the folders that patterns start from. Patterns compare names only, so all three paths must
/// be absolute and free of links.
#[derive(Clone, Copy, Debug)]
pub struct FilePath<'a> {
    /// The file or folder. It need not exist.
    pub path: &'a Path,
    /// Whether it is a folder, which a pattern with a final `/` requires.
    pub is_folder: bool,
    /// Where relative patterns start.
    pub workspace: &'a Path,
    /// Where `~/` starts. Without it such a pattern matches nothing.
    pub user_home: Option<&'a Path>,
}

/// Some files and folders, named as a line of `.gitignore` names them. A match on a folder covers all below it.
///
/// Besides git's syntax, `./x` and `../x` start from the workspace, `~/x` from the home folder, and `//x` from the root.
/// `/x` starts from the workspace, and also from the root if it begins with the workspace's or the home folder's path.
///
/// ```
/// use depute_config::patterns::{FilePath, PathPattern};
///
/// let workspace = "/work".as_ref();
/// let key = FilePath { path: "/work/deploy/live.pem".as_ref(), is_folder: false, workspace, user_home: None };
/// assert!("deploy/".parse::<PathPattern>()?.matches(key));
/// assert!("*.pem".parse::<PathPattern>()?.names(key));
/// # Ok::<(), depute_config::InvalidValue>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct PathPattern {
    text: Arc<str>,
    start: Start,
    parts: Arc<[Part]>,
    only_folders: bool,
}

/// The folder that a pattern's first part is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Start {
    /// The workspace, or the folder so many levels above it.
    Workspace {
        levels_up: usize,
    },
    /// The pattern has one leading slash, which people write for either.
    WorkspaceOrRoot,
    Root,
    Home,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Part {
    /// Any number of folders, or none.
    AnyDepth,
    Name(NamePattern),
}

/// How much of a path a pattern matches. Ordered weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Hit {
    Nothing,
    FolderAbove,
    Itself,
}

impl PathPattern {
    /// The length of the longest pattern.
    const MAX_BYTES: usize = 4096;

    /// Whether the pattern matches the file itself or a folder above it.
    pub fn matches(&self, file: FilePath<'_>) -> bool {
        self.hit(file) != Hit::Nothing
    }

    /// Whether the pattern picks out this very file or folder, by a name with a literal character. `.env` and `*.pem`
    /// name files. `src/` and `src/**` name the folder, and only take in its files. `*` names nothing.
    pub fn names(&self, file: FilePath<'_>) -> bool {
        let Some(last) = self.last_literal_part() else { return false };
        let only_folders = self.only_folders || last + 1 < self.parts.len();
        let named = Self { parts: self.parts[..=last].into(), only_folders, ..self.clone() };
        named.hit(file) == Hit::Itself
    }

    /// Whether the pattern [`names`](Self::names) anything at all.
    pub fn can_name(&self) -> bool {
        self.last_literal_part().is_some()
    }

    fn last_literal_part(&self) -> Option<usize> {
        self.parts.iter().rposition(|part| matches!(part, Part::Name(name) if name.has_literal()))
    }

    /// Whether this matches all that `other` does (`Yes`) or none of it (`No`). It is `Maybe` wherever a comparison
    /// of their leading names cannot tell.
    pub fn covers(&self, other: &Self) -> Match {
        if self.start != other.start {
            return Match::Maybe;
        }
        // Whether each own part so far surely matches all that the other's part at that place does.
        let mut is_certain = true;
        for (index, own) in self.parts.iter().enumerate() {
            match (own, other.parts.get(index)) {
                (Part::AnyDepth, Some(_)) if is_certain && self.ends_within(index + 1, other) => return Match::Yes,
                (Part::Name(own), Some(Part::Name(NamePattern::Exact(name)))) if own.matches(name) => {}
                // Two patterns with one leading slash may each be read from another folder.
                (Part::Name(_), Some(Part::Name(NamePattern::Exact(_)))) if self.start != Start::WorkspaceOrRoot => {
                    return Match::No;
                }
                (Part::Name(own), Some(Part::Name(name))) => is_certain &= own == name || own.matches_every_name(),
                _ if self == other => return Match::Yes,
                _ => return Match::Maybe,
            }
        }
        let misses_files = self.only_folders && !other.only_folders && self.parts.len() == other.parts.len();
        if is_certain && !misses_files { Match::Yes } else { Match::Maybe }
    }

    /// What the pattern means in a file that lies in `folder`, said so that no workspace changes it. That takes two
    /// patterns where a single leading slash can be read both ways.
    pub fn starting_from(&self, folder: &Path, user_home: Option<&Path>) -> Result<Vec<Self>, InvalidValue> {
        let levels_up = match self.start {
            Start::Root | Start::Home => return Ok(vec![self.clone()]),
            Start::Workspace { levels_up } => levels_up,
            Start::WorkspaceOrRoot => 0,
        };
        let mut text = String::from("//");
        for name in names_of(above(folder, levels_up)) {
            text.push_str(&Self::escape(&name));
            text.push('/');
        }
        if !is_anchored(&self.text) {
            text.push_str("**/");
        }
        let rest: Vec<_> = self.text.split('/').skip_while(|name| matches!(*name, "" | "." | "..")).collect();
        text.push_str(&rest.join("/"));

        let mut patterns = vec![text.parse()?];
        if self.is_absolute_too(folder, user_home) {
            patterns.push(format!("/{}", self.text).parse()?);
        }
        Ok(patterns)
    }

    /// The path that the pattern spells out before its first wildcard, if any. One that matches at any depth is taken
    /// at the top of the workspace.
    pub fn literal_start(&self, workspace: &Path, user_home: Option<&Path>) -> Option<PathBuf> {
        let folder = match self.start {
            Start::Workspace { levels_up } => above(workspace, levels_up),
            Start::WorkspaceOrRoot if !self.is_absolute_too(workspace, user_home) => workspace,
            Start::WorkspaceOrRoot | Start::Root => workspace.ancestors().last()?,
            Start::Home => user_home?,
        };
        let parts = self.parts.iter().filter(|part| **part != Part::AnyDepth);
        let mut names = PathBuf::new();
        for part in parts {
            let Part::Name(NamePattern::Exact(name)) = part else { break };
            names.push(name);
        }
        (!names.as_os_str().is_empty()).then(|| folder.join(names))
    }

    /// The text that matches exactly this name in a pattern.
    pub fn escape(name: &str) -> String {
        let mut escaped = String::new();
        for (index, c) in name.char_indices() {
            let is_at_edge = index == 0 || index + c.len_utf8() == name.len();
            let is_special_at_edge = c.is_whitespace() || matches!(c, '!' | '~');
            if matches!(c, '\\' | '*' | '?' | '[') || (is_at_edge && is_special_at_edge) {
                escaped.push('\\');
            }
            escaped.push(c);
        }
        escaped
    }

    /// Whether the parts from `index` on are one name, which matches one of the later names of `other`.
    fn ends_within(&self, index: usize, other: &Self) -> bool {
        let [Part::Name(last)] = &self.parts[index..] else { return false };
        let misses_files = self.only_folders && !other.only_folders;
        let candidates = &other.parts[index - 1..other.parts.len() - usize::from(misses_files)];
        candidates.iter().any(|part| match part {
            Part::Name(NamePattern::Exact(name)) => last.matches(name),
            Part::Name(name) => last == name || last.matches_every_name(),
            Part::AnyDepth => false,
        })
    }

    fn hit(&self, file: FilePath<'_>) -> Hit {
        let from = |folder: &Path| self.hit_below(folder, file);
        let root = || file.path.ancestors().last().unwrap_or(file.path);
        match self.start {
            Start::Workspace { levels_up } => from(above(file.workspace, levels_up)),
            Start::WorkspaceOrRoot if self.is_absolute_too(file.workspace, file.user_home) => {
                from(file.workspace).max(from(root()))
            }
            Start::WorkspaceOrRoot => from(file.workspace),
            Start::Root => from(root()),
            Start::Home => file.user_home.map_or(Hit::Nothing, from),
        }
    }

    /// Follows every way of matching at once, so that the cost is the number of parts times the number of names.
    fn hit_below(&self, folder: &Path, file: FilePath<'_>) -> Hit {
        let Ok(relative) = file.path.strip_prefix(folder) else { return Hit::Nothing };
        let names: Vec<_> = names_of(relative).collect();
        // `reached[n]` says whether the parts so far can match exactly the first `n` names.
        let mut reached = vec![false; names.len() + 1];
        reached[0] = true;
        for part in self.parts.iter() {
            let Some(first) = reached.iter().position(|&is_reached| is_reached) else { return Hit::Nothing };
            match part {
                Part::AnyDepth => reached[first..].fill(true),
                Part::Name(pattern) => {
                    for (index, name) in names.iter().enumerate().rev() {
                        reached[index + 1] = reached[index] && pattern.matches(name);
                    }
                    reached[0] = false;
                }
            }
        }
        if reached[names.len()] && (file.is_folder || !self.only_folders) {
            Hit::Itself
        } else if reached[..names.len()].contains(&true) {
            Hit::FolderAbove
        } else {
            Hit::Nothing
        }
    }

    /// Whether the pattern has one leading slash and spells out the workspace or the home folder, as an absolute path would.
    fn is_absolute_too(&self, workspace: &Path, user_home: Option<&Path>) -> bool {
        let begins_with = |folder: &Path| {
            let mut parts = self.parts.iter();
            let is_next = |name| matches!(parts.next(), Some(Part::Name(NamePattern::Exact(own))) if *own == name);
            // Every pattern begins with the root, which is the home folder of some system accounts.
            folder.parent().is_some() && names_of(folder).all(is_next)
        };
        self.start == Start::WorkspaceOrRoot && (begins_with(workspace) || user_home.is_some_and(begins_with))
    }

    /// The error completes a sentence about the pattern.
    fn parse(text: &str) -> Result<Self, &'static str> {
        if text.is_empty() {
            return Err("is empty");
        }
        if text.starts_with('!') {
            return Err("starts with `!`, but a rule cannot make an exception; write `\\!` for the character itself");
        }
        let (mut start, rest) = match text.as_bytes() {
            [b'/', b'/', ..] => (Start::Root, text),
            [b'/', ..] => (Start::WorkspaceOrRoot, text),
            [b'~'] | [b'~', b'/', ..] => (Start::Home, &text[1..]),
            _ => (Start::Workspace { levels_up: 0 }, text),
        };
        let mut parts = Vec::new();
        if !is_anchored(text) {
            parts.push(Part::AnyDepth);
        }
        for name in rest.split('/') {
            match (name, &mut start) {
                ("" | ".", _) => {}
                ("..", Start::Workspace { levels_up }) if parts.is_empty() => *levels_up += 1,
                ("..", _) => return Err("has `..` after its start; write the path that it leads to"),
                _ if name.len() > 1 && name.bytes().all(|byte| byte == b'*') => parts.push(Part::AnyDepth),
                _ => parts.push(Part::Name(NamePattern::parse(name)?)),
            }
        }
        // A final `**` is what a folder holds, and not the folder.
        if parts.last() == Some(&Part::AnyDepth) {
            parts.push(Part::Name(NamePattern::parse("*")?));
        }
        parts.dedup_by(|a, b| *a == Part::AnyDepth && *b == Part::AnyDepth);
        Ok(Self { text: text.into(), start, parts: parts.into(), only_folders: text.ends_with('/') })
    }
}

/// Whether the first name must be right in the starting folder, and not at any depth below it.
fn is_anchored(text: &str) -> bool {
    let text = text.trim_end_matches('/');
    text.contains('/') || matches!(text, "" | "." | ".." | "~")
}

fn above(folder: &Path, levels: usize) -> &Path {
    folder.ancestors().take(levels + 1).last().unwrap_or(folder)
}

fn names_of(path: &Path) -> impl Iterator<Item = Cow<'_, str>> {
    path.components().filter_map(|component| match component {
        Component::Normal(name) => Some(name.to_string_lossy()),
        _ => None,
    })
}

/// Takes the blanks off both ends, but for a last one that is escaped.
fn trim(text: &str) -> &str {
    let text = text.trim_start();
    let trimmed = text.trim_end();
    let backslashes = trimmed.bytes().rev().take_while(|&byte| byte == b'\\').count();
    match text[trimmed.len()..].chars().next() {
        Some(blank) if backslashes % 2 == 1 => &text[..trimmed.len() + blank.len_utf8()],
        _ => trimmed,
    }
}

impl FromStr for PathPattern {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        if text.len() > Self::MAX_BYTES {
            return Err(InvalidValue(format!("the path pattern `{text:.40}…` is over {} bytes", Self::MAX_BYTES)));
        }
        Self::parse(trim(text)).map_err(|why| InvalidValue(format!("the path pattern `{text}` {why}")))
    }
}

impl TryFrom<String> for PathPattern {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        text.parse()
    }
}

impl From<PathPattern> for String {
    fn from(pattern: PathPattern) -> Self {
        pattern.to_string()
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PathPattern").field(&self.text).finish()
    }
}
