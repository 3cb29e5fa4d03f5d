//! `glob` and `grep`.

use std::{io, path::PathBuf};

use bstr::ByteSlice;
use depute_llm::{ToolSpec, group};
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use serde::Deserialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{
    cannot, lookalike,
    pattern::{Filter, Pattern},
    permit,
    walk::{NO_MATCHES, Page, WalkEntry, list},
};
use crate::access::FileAccess;

pub(crate) const GLOB: &str = "glob";
pub(crate) const GREP: &str = "grep";

const PATHS_ON_A_PAGE: usize = 1000;
const MATCHES_ON_A_PAGE: usize = 200;
const MAX_CONTEXT: usize = 100;
const SHOWN_OF_A_LINE: usize = 300;
const LONGEST_LINE: usize = 64 << 20;

pub(crate) fn specs() -> [ToolSpec; 2] {
    let text = json!({"type": "string"});
    let integer = json!({"type": "integer"});
    let described = |kind, description| json!({"type": kind, "description": description});
    let spec = |name, description, properties| {
        let parameters = json!({"type": "object", "properties": properties, "required": ["pattern"]});
        ToolSpec::new(name, description, &parameters).read_only().in_group(group::READ)
    };
    [
        spec(
            GLOB,
            "Lists the files and folders that match a glob, such as `*` or `src/**/*.rs`, unless git ignores them.",
            json!({"pattern": text, "path": described("string", "The folder to start from"), "offset": integer}),
        ),
        spec(
            GREP,
            "Finds lines by regular expression, as ripgrep does. Begin it with `(?i)` to ignore case.",
            json!({
                "pattern": text,
                "path": described("string", "The file or folder to search"),
                "glob": described("string", "Only such files, as in `*.py`"),
                "context": described("integer", "Lines to show before and after each match"),
                "offset": integer,
            }),
        ),
    ]
}

#[derive(Debug, Deserialize)]
pub(crate) struct Arguments {
    pattern: String,
    path: Option<String>,
    glob: Option<String>,
    context: Option<usize>,
    offset: Option<usize>,
}

/// The real path of the file or folder at which a search begins.
fn start(access: &FileAccess, path: Option<&str>) -> Result<PathBuf, String> {
    let path = path.unwrap_or(".");
    let find = || {
        let (start, _) = permit::resolve_to_read(access, path)?;
        access.folder.on_disk(&start).metadata().map(|_| start.clone())
    };
    find().map_err(|error| lookalike::explain(access, "search", path, &error))
}

impl Arguments {
    fn page(&self, lines: usize) -> Page {
        Page { offset: self.offset.unwrap_or(0), lines, first_offset: 0 }
    }
}

pub(crate) fn glob(access: &FileAccess, call: &Arguments, cancel: &CancellationToken) -> Result<String, String> {
    let pattern = Pattern::anchored(access, &start(access, call.path.as_deref())?, &call.pattern)?;
    let only_folders = pattern.takes_only_folders(&call.pattern);
    let is_wanted = |is_folder| if is_folder { only_folders || !pattern.takes_whole_folders() } else { !only_folders };
    Ok(list_matches(access, &pattern, is_wanted, call.page(PATHS_ON_A_PAGE), cancel))
}

/// What `read_file` shows of a folder.
pub(super) fn list_folder(
    access: &FileAccess,
    path: &str,
    offset: Option<usize>,
    limit: Option<usize>,
    cancel: &CancellationToken,
) -> Result<String, String> {
    let pattern = Pattern::anchored(access, &start(access, Some(path))?, "*")?;
    // That tool counts from 1.
    let offset = offset.unwrap_or(0).saturating_sub(1);
    let page = Page { offset, lines: limit.unwrap_or(usize::MAX).min(PATHS_ON_A_PAGE), first_offset: 1 };
    let listing = list_matches(access, &pattern, |_| true, page, cancel);
    Ok(if listing == NO_MATCHES { "[The folder has nothing to list.]".into() } else { listing })
}

/// `is_wanted` is told whether a match is a folder.
fn list_matches(
    access: &FileAccess,
    pattern: &Pattern,
    is_wanted: impl Fn(bool) -> bool + Sync,
    page: Page,
    cancel: &CancellationToken,
) -> String {
    let visit = |WalkEntry { path, name, kind }: WalkEntry<'_>| {
        let may_list = if kind.is_dir() { permit::may_list_folder } else { permit::may_list };
        let is_listed = is_wanted(kind.is_dir()) && pattern.matches(path) && may_list(access, path);
        if is_listed { vec![name.to_owned()] } else { Vec::new() }
    };
    list(&pattern.walker(access), &access.folder, page, cancel, || visit)
}

pub(crate) fn grep(access: &FileAccess, call: &Arguments, cancel: &CancellationToken) -> Result<String, String> {
    let start = start(access, call.path.as_deref())?;
    let context = call.context.unwrap_or(0);
    if context > MAX_CONTEXT {
        return Err(format!("`context` can be at most {MAX_CONTEXT} lines; `read_file` shows more."));
    }
    let mut builder = RegexMatcherBuilder::new();
    let matcher = builder.multi_line(true).crlf(true).line_terminator(Some(b'\n')).build(&call.pattern);
    let matcher = matcher.map_err(|error| format!("Invalid regular expression: {:.2000}", error.to_string()))?;
    let filter = &Filter::new(access, &start, call.glob.as_deref().unwrap_or_default())?;
    let page = call.page(MATCHES_ON_A_PAGE);
    let visitor = || {
        let mut builder = SearcherBuilder::new();
        builder.before_context(context).after_context(context);
        let searcher = builder.binary_detection(BinaryDetection::quit(0)).heap_limit(Some(LONGEST_LINE)).build();
        let mut search = Search { access, matcher: matcher.clone(), searcher, most: page.needed(), cancel };
        move |file: WalkEntry<'_>| {
            if file.kind.is_file() && filter.admits(file.path) { search.file(file) } else { Vec::new() }
        }
    };
    Ok(list(&filter.walker(access, &start), &access.folder, page, cancel, visitor))
}

/// One thread's share of a `grep`.
struct Search<'a> {
    access: &'a FileAccess,
    matcher: RegexMatcher,
    searcher: Searcher,
    most: usize,
    cancel: &'a CancellationToken,
}

impl Search<'_> {
    fn file(&mut self, WalkEntry { path, name, .. }: WalkEntry<'_>) -> Vec<String> {
        let opened = permit::open_real(self.access, path);
        if opened.as_ref().is_err_and(permit::is_refusal) {
            return Vec::new();
        }
        let mut found = Found { name, matcher: &self.matcher, most: self.most, lines: Vec::new() };
        let reader = opened.map(|file| Cancellable(file.content, self.cancel));
        if let Err(error) = reader.and_then(|reader| self.searcher.search_reader(&self.matcher, reader, &mut found)) {
            found.lines.push(format!("[{}]", cannot("search", name)(error)));
        }
        found.lines
    }
}

/// The lines of one file, as ripgrep prints them: `name:7:a match` and `name-8-its context`.
struct Found<'a> {
    name: &'a str,
    matcher: &'a RegexMatcher,
    most: usize,
    lines: Vec<String>,
}

impl Found<'_> {
    /// Returns whether there is room for more.
    fn add(&mut self, mark: char, number: Option<u64>, line: &[u8]) -> bool {
        let number = number.unwrap_or_default();
        self.lines.push(format!("{}{mark}{number}{mark}{}", self.name, excerpt(self.matcher, line)));
        self.lines.len() < self.most
    }
}

impl Sink for Found<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch<'_>) -> io::Result<bool> {
        Ok(self.add(':', line.line_number(), line.bytes()))
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        Ok(self.add('-', line.line_number(), line.bytes()))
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
