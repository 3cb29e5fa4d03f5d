//! Lists in the manner of `.gitignore`, where a later `!pattern` makes an exception to the earlier lines.
//!
//! In git an exception frees only the name that it matches, while our patterns cover all below a folder. So each denial
//! that has exceptions gets a list of rules of its own, holding only those that can free nothing more than git would.

use std::path::Path;

use depute_config::{
    Access, ToolRule, ToolRules,
    patterns::{FilePath, FileUse, PathPattern},
};

use super::literal;
use crate::{diagnostic::Place, draft::Draft, narrow};

/// A denial with this many exceptions takes no more, since each is matched for every file.
const MAX_EXCEPTIONS: usize = 64;

/// A line that denies, with the exceptions that later lines make to it.
struct Denial {
    pattern: PathPattern,
    text: String,
    exceptions: Vec<PathPattern>,
    /// Whether an exception could match a folder that must stay denied.
    guards_folders: bool,
}

/// Limits one use of the paths that `lines` match to `access`.
pub(crate) fn limit(file_use: FileUse, access: Access, lines: Vec<(Place, String)>, draft: &mut Draft<'_>) {
    let mut denials: Vec<Denial> = Vec::new();
    for (at, text) in lines {
        if let Some(exception) = text.strip_prefix('!') {
            if !add_exception(&mut denials, exception) && !denials.is_empty() {
                let fix = "deny the files by narrower patterns, if any that this should free stay denied";
                draft.note(at, format!("the exception `{text}` frees nothing here"), fix);
            }
        } else if let Some(pattern) = text.parse().ok().or_else(|| literal(&text)) {
            denials.push(Denial { text: pattern.to_string(), pattern, exceptions: Vec::new(), guards_folders: false });
        } else {
            let group = file_use.group();
            draft.warn(
                at,
                format!("`{text}` cannot be matched, so it holds for all of `{group}`"),
                "simplify the path",
            );
            draft.limit(&narrow::except(access, [ToolRule::named(group)]));
        }
    }
    let rule = |pattern| ToolRule::for_paths(file_use, pattern);
    let (plain, with_exceptions): (Vec<_>, Vec<_>) = denials.into_iter().partition(|line| line.exceptions.is_empty());
    if !plain.is_empty() {
        draft.limit(&narrow::except(access, plain.into_iter().map(|line| rule(line.pattern))));
    }
    for line in with_exceptions {
        let folders = format!("{}/", line.text.trim_end_matches('/')).parse().unwrap_or_else(|_| line.pattern.clone());
        let rules = ToolRules::default()
            .then(access, line.guards_folders.then(|| rule(folders)))
            .then(Access::Allow, line.exceptions.into_iter().map(rule))
            .then(access, [rule(line.pattern)]);
        draft.limit(&rules.then(Access::Allow, [ToolRule::any()]));
    }
}

/// Gives an exception to each of the `denials` for which it is safe, and says whether there was one.
fn add_exception(denials: &mut [Denial], text: &str) -> bool {
    let Ok(exception) = text.parse::<PathPattern>() else { return false };
    // Parsing has dropped the blanks at its end.
    let text = &exception.to_string();
    let mut is_used = false;
    for denial in denials.iter_mut().filter(|denial| denial.exceptions.len() < MAX_EXCEPTIONS) {
        let are_comparable = is_relative(&denial.text) && is_relative(text);
        if !are_comparable || !covers_name(last_name(&denial.text), last_name(text)) {
            continue;
        }
        // Two patterns of the same fixed depth speak of the same name, be it a file's or a folder's.
        let is_exact = fixed_depth(text).is_some_and(|depth| fixed_depth(&denial.text) == Some(depth));
        if is_exact || (!text.ends_with('/') && spares_folders_above(&exception, &denial.text)) {
            denial.guards_folders |= !is_exact;
            denial.exceptions.push(exception.clone());
            is_used = true;
        }
    }
    is_used
}

/// Whether `exception` matches none of the folders that lead to the last name of `denial`.
fn spares_folders_above(exception: &PathPattern, denial: &str) -> bool {
    match denial.trim_end_matches('/').rsplit_once('/') {
        None | Some(("" | "**", _)) => true,
        Some((folders, _)) => !folders.contains(['*', '?', '[', '\\']) && !matches_folder(exception, folders),
    }
}

/// Whether the name pattern `outer` matches every name that `inner` does. A `*` is taken for a character of `inner`,
/// which only another `*` can match.
fn covers_name(outer: &str, inner: &str) -> bool {
    let is_comparable = !outer.contains(['?', '[', '\\']) || !inner.contains(['*', '?', '[', '\\']);
    let has_set = inner.contains(['[', '\\']) && !outer.trim_matches('*').is_empty();
    let matches = || format!("./{outer}").parse().is_ok_and(|outer| matches_folder(&outer, inner));
    outer == inner || (is_comparable && !has_set && matches())
}

fn matches_folder(pattern: &PathPattern, relative: &str) -> bool {
    let workspace = Path::new("/");
    pattern.matches(FilePath { path: &workspace.join(relative), is_folder: true, workspace, user_home: None })
}

fn is_relative(pattern: &str) -> bool {
    !["//", "~/", "../"].iter().any(|start| pattern.starts_with(start))
}

fn last_name(pattern: &str) -> &str {
    pattern.trim_end_matches('/').rsplit('/').next().unwrap_or(pattern)
}

/// How many names deep the pattern matches, unless it can match at several depths.
fn fixed_depth(pattern: &str) -> Option<usize> {
    let is_anchored = pattern.trim_end_matches('/').contains('/');
    let names = pattern.split('/').filter(|name| !matches!(*name, "" | "."));
    (is_anchored && !pattern.contains("**")).then(|| names.count())
}
