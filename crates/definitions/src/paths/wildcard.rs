//! opencode's path patterns, which match a whole path, and in which `*` also matches `/`.

use depute_config::{Access, patterns::PathPattern};

/// One of their patterns may take this many of ours, since each `*` inside a name doubles the count.
const MAX_PATTERNS: usize = 32;

/// Our patterns for a rule of this `access`, or `None` if it cannot be said.
pub(crate) fn patterns(written: &str, access: Access) -> Option<Vec<PathPattern>> {
    let written = written.replace('\\', "/");
    let in_home = ["~", "$HOME"].iter().find_map(|home| written.strip_prefix(home));
    let (start, rest) = match in_home {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => ("~/", rest),
        _ if written.starts_with('/') => ("//", written.as_str()),
        _ => ("./", written.as_str()),
    };
    let names: Vec<_> = rest.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    let mut texts = vec![start.to_owned()];
    for (index, name) in names.iter().enumerate() {
        let is_last = index + 1 == names.len();
        // In opencode `**/x` needs a folder before `x`. Whoever denies it means `x` at the top as well.
        let may_be_no_folder = access != Access::Allow && (*name == "**" || (*name == "*" && index == 0));
        let readings = if may_be_no_folder && !is_last { vec!["**".to_owned()] } else { readings(name, is_last)? };
        let slash = if is_last { "" } else { "/" };
        texts = texts.iter().flat_map(|text| readings.iter().map(move |name| format!("{text}{name}{slash}"))).collect();
        if texts.len() > MAX_PATTERNS {
            return None;
        }
    }
    texts.iter().map(|text| shortest(text).parse().ok()).collect()
}

/// What one name of their pattern can stand for. Each `*` either stays inside a name or spans folders.
fn readings(name: &str, is_last: bool) -> Option<Vec<String>> {
    let mut readings = vec![String::new()];
    let mut rest = name;
    while let Some(c) = rest.chars().next() {
        let is_first = rest.len() == name.len();
        rest = if c == '*' { rest.trim_start_matches('*') } else { &rest[c.len_utf8()..] };
        let additions = match c {
            // A match on a folder covers all below it.
            '*' if is_last && rest.is_empty() => vec!["*".to_owned()],
            '*' if is_first => vec!["**/*".to_owned()],
            '*' => vec!["*".to_owned(), "*/**/*".to_owned()],
            '[' => vec![r"\[".to_owned()],
            _ => vec![c.to_string()],
        };
        readings = readings.iter().flat_map(|start| additions.iter().map(move |end| format!("{start}{end}"))).collect();
        if readings.len() > MAX_PATTERNS {
            return None;
        }
    }
    Some(readings)
}

/// The pattern without the start that the syntax implies.
fn shortest(text: &str) -> &str {
    let is_plain = |rest: &str| !rest.starts_with(['!', '~', ' ']);
    let any_depth = text.strip_prefix("./**/").filter(|rest| !rest.contains('/'));
    let anchored = text.strip_prefix("./").filter(|rest| rest.contains('/'));
    any_depth.or(anchored).filter(|rest| is_plain(rest)).unwrap_or(text)
}
