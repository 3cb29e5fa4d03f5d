//! Other products' path patterns in our terms. Whatever cannot be said exactly is rounded towards less access.

pub(crate) mod ignore_list;
pub(crate) mod wildcard;

use depute_config::patterns::PathPattern;

/// A pattern from one of Claude Code's denials or asks, as a line of an ignore list. There `./` anchors nothing, and
/// one folder before `/**` may lie at any depth.
pub(crate) fn claude_denial(written: &str) -> String {
    let (negation, pattern) = match written.strip_prefix('!') {
        Some(pattern) => ("!", pattern),
        None => ("", written),
    };
    let pattern = match pattern.strip_prefix("./") {
        Some(rest) if !rest.is_empty() && !rest.starts_with(['!', '~', '/']) => rest,
        _ => pattern,
    };
    let is_one_folder = |folder: &str| !folder.contains('/') && !["", ".", "..", "~", "**"].contains(&folder);
    let depth = if pattern.strip_suffix("/**").is_some_and(is_one_folder) { "**/" } else { "" };
    format!("{negation}{depth}{pattern}")
}

/// The pattern for exactly this path, with no character taken as a wildcard.
fn literal(path: &str) -> Option<PathPattern> {
    let (start, rest) = match path.strip_prefix("~/") {
        Some(rest) => ("~/", rest),
        None => ("", path),
    };
    let names: Vec<_> = rest.split('/').map(PathPattern::escape).collect();
    format!("{start}{}", names.join("/")).parse().ok()
}
