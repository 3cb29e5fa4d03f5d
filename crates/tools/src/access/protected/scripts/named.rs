//! The files that the words of a command name, whether or not it runs them.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use super::plain_name;

/// A word with one of these endings counts before its file exists.
const SCRIPT_ENDINGS: [&str; 10] = ["cjs", "js", "mjs", "mts", "php", "pl", "py", "rb", "sh", "ts"];

/// They run what `package.json` says.
const PACKAGE_MANAGERS: [&str; 3] = ["npm", "pnpm", "yarn"];

/// The files that `words` name, for a command that starts in `folder`. Some do not exist yet.
pub(super) fn files<'w>(words: impl IntoIterator<Item = &'w str>, folder: &Path) -> BTreeSet<PathBuf> {
    // Any folder that is named may be where later names are looked for, as after `cd` or `--directory`.
    let mut starts = vec![folder.to_owned()];
    let mut files = BTreeSet::new();
    let mut previous = "";
    for word in words {
        // Of `--require=./first.js`, only the value can name a file.
        let word = match word.strip_prefix('-').and_then(|option| option.split_once('=')) {
            Some((_, value)) => value,
            None => word,
        };
        let (folders, others): (Vec<_>, Vec<_>) = places_of(word, &starts).into_iter().partition(|path| path.is_dir());
        files.extend(others.into_iter().filter(|path| path.is_file() || word.contains('/') || is_script_name(path)));
        files.extend(folders.iter().flat_map(|folder| entry_points(previous).iter().map(|name| folder.join(name))));
        if PACKAGE_MANAGERS.contains(&plain_name(previous)) {
            files.extend(starts.iter().map(|start| start.join("package.json")));
        }
        if let Some(folder) = folders.into_iter().next_back()
            && !starts.contains(&folder)
        {
            starts.push(folder);
        }
        previous = word;
    }
    files
}

/// The words of a line, as far as they can be told without parsing it.
pub(super) fn rough_words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| c.is_whitespace() || "!\"';&|()".contains(c)).filter(|word| !word.is_empty())
}

fn places_of(word: &str, starts: &[PathBuf]) -> Vec<PathBuf> {
    match word.split_once('/') {
        // A leading variable stands for the first folder, also one that quotes have parted from the rest.
        Some((variable, rest)) if variable.starts_with('$') => vec![starts[0].join(rest)],
        Some(("", rest)) => vec![starts[0].join(rest), word.into()],
        _ => starts.iter().map(|start| start.join(word)).collect(),
    }
}

fn is_script_name(path: &Path) -> bool {
    path.extension().is_some_and(|ending| SCRIPT_ENDINGS.iter().any(|known| ending == *known))
}

/// The files that `program` runs when it is given a folder.
fn entry_points(program: &str) -> &'static [&'static str] {
    match plain_name(program) {
        "node" => &["index.js", "package.json"],
        "python" => &["__main__.py"],
        _ => &[],
    }
}
