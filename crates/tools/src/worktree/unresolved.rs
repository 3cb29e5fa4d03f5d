//! Finds what an earlier merge into a worktree has left for its agent to resolve, and the agent has not.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, BufReader},
    path::{Path, PathBuf},
};

use bstr::io::BufReadExt;

use super::work::Work;
use crate::{claim::is_id, store::copy::Source};

/// The label of the first side in a conflict's markers.
pub(super) const OUR_LABEL: &str = "worktree/current";
/// With a worktree's id after it, the label of the second side.
pub(super) const THEIR_LABEL: &str = "worktree/agent-";
/// With a worktree's id after it, the folder that holds its side of the conflicts that cannot have markers.
const SET_ASIDE: &str = "depute-conflict-";

pub(super) fn folder_name(worktree_id: &str) -> String {
    format!("{SET_ASIDE}{worktree_id}")
}

/// The changed files that have gained markers, or lie in a folder of files that were set aside.
pub(super) fn among(work: &Work) -> io::Result<BTreeSet<PathBuf>> {
    let before = work.before();
    let after = work.after();
    let mut present = Source::new(&after)?;
    let mut unresolved = BTreeSet::new();
    for name in &work.changed {
        if present.stamp(name)?.is_none() {
            continue;
        }
        let markers = count_markers(&after, name)?;
        // A manual or a test may have shown such lines from the start.
        if is_set_aside(name) || (markers > 0 && markers > count_markers(&before, name)?) {
            unresolved.insert(name.clone());
        }
    }
    Ok(unresolved)
}

fn is_set_aside(name: &Path) -> bool {
    let mut ids = name.iter().filter_map(|part| part.to_str()?.strip_prefix(SET_ASIDE));
    ids.any(is_id)
}

fn count_markers(top: &Path, name: &Path) -> io::Result<usize> {
    let file = top.join(name);
    if Source::new(top)?.stamp(name)?.is_none() || file.is_symlink() {
        return Ok(0);
    }
    let mut count = 0;
    BufReader::new(File::open(file)?).for_byte_line(|line| {
        if is_marker(line, b'<', OUR_LABEL) || is_marker(line, b'>', THEIR_LABEL) {
            count += 1;
        }
        Ok(true)
    })?;
    Ok(count)
}

/// Git's attributes can give a marker another length. One sign alone begins a quotation.
fn is_marker(line: &[u8], sign: u8, label: &str) -> bool {
    let length = line.iter().take_while(|&&byte| byte == sign).count();
    length > 1 && line[length..].strip_prefix(b" ").is_some_and(|rest| rest.starts_with(label.as_bytes()))
}
