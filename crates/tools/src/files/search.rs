//! `glob` and `grep`.

use std::{
    io,
    path::{Component, Path, PathBuf},
};

use bstr::ByteSlice;
use depute_llm::{ToolSpec, group};
use globset::{GlobBuilder, GlobMatcher};
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, sinks};
use ignore::DirEntry;
use serde::Deserialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{
    cannot,
    walk::{Page, list, walker},
};
use crate::confine::{Home, Place, open_real};

pub(crate) const GLOB: &str = "glob";
pub(crate) const GREP: &str = "grep";

const PATHS_ON_A_PAGE: usize = 1000;
const MATCHES_ON_A_PAGE: usize = 200;
const SHOWN_OF_A_LINE: usize = 300;
const LONGEST_LINE: usize = 64 << 20;
const LONGEST_GLOB: usize = 4096;

pub(crate) fn specs() -> [ToolSpec; 2] {
    let (text, integer) = (json!({"type": "string"}), json!({"type": "integer"}));
    let spec = |name, description, properties| {
        let parameters = json!({"type": "object", "properties": properties, "required": ["pattern"]});
        ToolSpec::new(name, description, &parameters).read_only().in_group(group::READ)
    };
    [
        spec(
            GLOB,
            "Lists the files that match a glob, such as `**/*.rs`.",
            json!({"pattern": text, "offset": integer}),
        ),
        spec(
            GREP,
            "Finds lines by regular expression, in `path` and in files that match `glob` if given.",
            json!({"pattern": text, "path": text, "glob": text, "offset": integer}),
        ),
    ]
}

#[derive(Debug, Deserialize)]
pub(crate) struct Arguments {
    pattern: String,
    path: Option<String>,
    glob: Option<String>,
    offset: Option<usize>,
}

impl Arguments {
    fn start(&self, home: &Home, folder: &Path) -> Result<Place, String> {
        let path = self.path.as_deref().unwrap_or(".");
        let find = || Place::find(home, folder, path).and_then(|start| start.path.metadata().map(|_| start));
        find().map_err(cannot("search", path))
    }

    fn page(&self, lines: usize) -> Page {
        Page { offset: self.offset.unwrap_or(0), lines }
    }
}

pub(crate) fn glob(home: &Home, folder: &Path, call: &Arguments, cancel: &CancellationToken) -> Result<String, String> {
    let start = call.start(home, folder)?;
    let given = Path::new(&call.pattern);
    let pattern = [folder, &start.path, Path::new(".")].iter().find_map(|base| given.strip_prefix(base).ok());
    let pattern = pattern.unwrap_or(given);
    if !pattern.components().all(|part| matches!(part, Component::Normal(_))) {
        return Err(cannot("search", &call.pattern)("it is outside your folder"));
    }
    let text = pattern.to_string_lossy();
    let matcher = compile_glob(&text)?;
    // Only the folders on the way to the pattern's literal start, and those below it, can hold a match.
    let is_literal = |part: &&std::ffi::OsStr| !part.to_string_lossy().contains(['*', '?', '[', '{', '\\']);
    let stem = start.path.join(pattern.iter().take_while(is_literal).collect::<PathBuf>());
    let mut walk = walker(home, &start, move |path| path.starts_with(&stem) || stem.starts_with(path));
    walk.max_depth((!text.contains("**")).then(|| pattern.iter().count()));
    let visit = |entry: &DirEntry, name: &str| {
        let matches = entry.path().strip_prefix(&start.path).is_ok_and(|path| matcher.is_match(path));
        Vec::from_iter(matches.then(|| name.to_owned()))
    };
    Ok(list(&walk, &start.root, call.page(PATHS_ON_A_PAGE), cancel, || visit))
}

pub(crate) fn grep(home: &Home, folder: &Path, call: &Arguments, cancel: &CancellationToken) -> Result<String, String> {
    let start = call.start(home, folder)?;
    let mut builder = RegexMatcherBuilder::new();
    let matcher = builder.multi_line(true).crlf(true).line_terminator(Some(b'\n')).build(&call.pattern);
    let matcher = matcher.map_err(|error| format!("Invalid regular expression: {:.2000}", error.to_string()))?;
    let only = call.glob.as_deref().filter(|glob| !glob.is_empty());
    let only = only.map(|glob| compile_glob(&format!("**/{}", glob.trim_start_matches("./")))).transpose()?;
    let page = call.page(MATCHES_ON_A_PAGE);
    let visitor = || {
        let mut builder = SearcherBuilder::new();
        let searcher = builder.binary_detection(BinaryDetection::quit(0)).heap_limit(Some(LONGEST_LINE)).build();
        let (mut search, only) = (Search { matcher: matcher.clone(), searcher, most: page.needed(), cancel }, &only);
        move |entry: &DirEntry, name: &str| {
            let wanted = entry.file_type().is_some_and(|kind| kind.is_file())
                && only.as_ref().is_none_or(|glob| glob.is_match(name));
            if wanted { search.file(entry.path(), name) } else { Vec::new() }
        }
    };
    Ok(list(&walker(home, &start, |_| true), &start.root, page, cancel, visitor))
}

fn compile_glob(pattern: &str) -> Result<GlobMatcher, String> {
    // globset panics on a pattern that is too large or too deep for its regular expressions.
    if pattern.len() > LONGEST_GLOB || pattern.matches('{').count() > 32 {
        return Err("Invalid glob: it is too long".into());
    }
    let glob = GlobBuilder::new(pattern).literal_separator(true).empty_alternates(true).build();
    Ok(glob.map_err(|error| format!("Invalid glob: {error}"))?.compile_matcher())
}

/// One thread's share of a `grep`.
struct Search<'a> {
    matcher: RegexMatcher,
    searcher: Searcher,
    most: usize,
    cancel: &'a CancellationToken,
}

impl Search<'_> {
    fn file(&mut self, path: &Path, name: &str) -> Vec<String> {
        let mut lines = Vec::new();
        let sink = sinks::Bytes(|number, line| {
            lines.push(format!("{name}:{number}:{}", excerpt(&self.matcher, line)));
            Ok(lines.len() < self.most)
        });
        let reader = open_real(path).map(|file| Cancellable(file, self.cancel));
        if let Err(error) = reader.and_then(|reader| self.searcher.search_reader(&self.matcher, reader, sink)) {
            lines.push(format!("[{}]", cannot("search", name)(error)));
        }
        lines
    }
}

/// A line, or the part of a long one around its first match.
fn excerpt(matcher: &RegexMatcher, line: &[u8]) -> String {
    let line = line.trim_ascii_end();
    if line.len() <= SHOWN_OF_A_LINE {
        return line.to_str_lossy().into_owned();
    }
    let start = matcher.find(line).ok().flatten().map_or(0, |found| found.start().saturating_sub(SHOWN_OF_A_LINE / 3));
    let end = line.len().min(start + SHOWN_OF_A_LINE);
    let cut = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", cut(start > 0), line[start..end].to_str_lossy().trim_matches('\u{fffd}'), cut(end < line.len()))
}

/// Ends early once cancelled, so that one huge file cannot keep a search alive.
struct Cancellable<'a, R>(R, &'a CancellationToken);

impl<R: io::Read> io::Read for Cancellable<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.is_cancelled() { Ok(0) } else { self.0.read(buffer) }
    }
}
