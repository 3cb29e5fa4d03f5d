//! Merges a worktree's changes into a folder that may have changes of its own.
//!
//! Both sides become commits on the worktree's start, and git merges them in memory. Only then are files written,
//! and only if none of them has changed in the meantime.

use std::{collections::BTreeSet, fs, io, path::Path};

use bstr::{BString, ByteSlice};
use depute_subagent::{Applied, Worktree};

use super::{
    git::{Git, failure},
    layout::{read_records, records},
    snapshot::{Difference, Snapshot, is_file},
    store::{Store, base, name_from},
};
use crate::files::write::lock_all;

pub(super) fn apply(store: &Store, worktree: &Worktree, folder: &Path) -> io::Result<Applied> {
    let (folder, layout) = (fs::canonicalize(folder)?, store.layout(&worktree.path)?);
    let (start, theirs) = store.start_and_present(worktree)?;
    let target = store.repository_of(&folder)?.with_objects(layout.objects());
    let changes = theirs.differences(&start, &theirs.tree)?;
    let changed = names_in(&changes);
    // An ignored file that only `setup` made is new to the target, not deleted from it.
    let originals = theirs.differences(base(worktree)?, &start)?.into_iter();
    let unknown = originals.filter(|it| changed.contains(&it.name) && !is_file(&target.file(&it.name)));
    let start = theirs.amended(&start, &unknown.map(|it| it.undo).collect::<Vec<_>>())?;
    let label = format!("worktree/agent-{}", layout.id());
    let names = |names: BTreeSet<BString>| names.iter().map(|name| name_from(&folder, &target.file(name))).collect();
    store.exclusively(|| {
        let _no_file_tool_writes = lock_all();
        // Git would overwrite an ignored file without a word, so those in the way become part of this side.
        let ours = store.snapshot(&target)?.including(&changed)?;
        let mut delivered = Delivered::read(&layout.delivered_file(), &target.top)?;
        // The worktree's repository holds the labels; the target's attributes say how to merge.
        let sides = [("worktree/current", &*ours.tree), (&label, &theirs.tree)];
        let (merged, mut conflicts) = merge(&theirs.git.with_top(&target.top), &delivered.onto(&start, &ours)?, sides)?;
        let unresolved = if delivered.entries.is_empty() { Vec::new() } else { marked(&ours, &label)? };
        if !unresolved.is_empty() {
            conflicts.extend(unresolved);
            return Ok(Applied { files: Vec::new(), conflicts: names(conflicts) });
        }
        let is_protected = protection(&target, &folder);
        let (refused, files): (Vec<_>, Vec<_>) =
            ours.differences(&ours.tree, &merged)?.into_iter().partition(|it| is_protected(&target.file(&it.name)));
        let files = names_in(&files);
        conflicts.extend(names_in(&refused));
        let merged = ours.amended(&merged, &refused.into_iter().map(|it| it.undo).collect::<Vec<_>>())?;
        // A descendant's ignored files are work too, and stay so in the worktree that takes them.
        if let Ok(layout) = store.layout(&folder) {
            files.iter().try_for_each(|name| layout.note_written(&target.file(name)))?;
        }
        ours.git.run(&["read-tree", "-m", "-u", &ours.tree, &merged], &[])?;
        // A conflict that left the file as it was has carried nothing over.
        let carried = changes.into_iter().filter(|it| files.contains(&it.name) || !conflicts.contains(&it.name));
        delivered.entries.extend(carried.map(|it| it.redo));
        delivered.write(&layout.delivered_file())?;
        Ok(Applied { files: names(files), conflicts: names(conflicts) })
    })
}

/// The worktree's entries that earlier applies have put into a folder, cleanly or between markers. What the folder's
/// owner has made of them since is the last word, so they are where the next merge starts.
struct Delivered {
    folder: BString,
    entries: Vec<BString>,
}

impl Delivered {
    fn read(file: &Path, top: &Path) -> io::Result<Self> {
        // A worktree that was made anew at the same path is another folder.
        let folder = format!("{} {:?}", top.display(), top.metadata()?.created().ok()).into();
        let entries = read_records(file)?.strip_prefix(std::slice::from_ref(&folder)).unwrap_or_default().into();
        Ok(Self { folder, entries })
    }

    fn write(&self, file: &Path) -> io::Result<()> {
        fs::write(file, bstr::join("\0", [&self.folder].into_iter().chain(&self.entries)))
    }

    /// `start` with the entries, but for the files that were put back as they started, which want the change again.
    fn onto(&self, start: &str, ours: &Snapshot) -> io::Result<String> {
        let moved_on = names_in(&ours.differences(start, &ours.tree)?);
        let stands = |entry: &&BString| entry.split_once_str("\t").is_some_and(|it| moved_on.contains(it.1.as_bstr()));
        ours.amended(start, &self.entries.iter().filter(stands).cloned().collect::<Vec<_>>())
    }
}

fn names_in(differences: &[Difference]) -> BTreeSet<BString> {
    differences.iter().map(|it| it.name.clone()).collect()
}

/// The files that still hold the markers of a conflict with `label`.
fn marked(snapshot: &Snapshot, label: &str) -> io::Result<Vec<BString>> {
    let marker = format!("^>+ {label}");
    let output = snapshot.git.attempt(&["grep", "--cached", "--no-color", "-lzE", &marker], &[])?;
    match output.status.code() {
        Some(0 | 1) => Ok(records(&output.stdout)),
        _ => Err(failure("grep", &output)),
    }
}

/// Merges two labelled trees, and returns the result, with markers, and the paths in conflict.
fn merge(git: &Git, start: &str, sides: [(&str, &str); 2]) -> io::Result<(String, BTreeSet<BString>)> {
    let base = git.commit(&format!("{start}^{{tree}}"), None)?;
    for (label, tree) in sides {
        git.run(&["update-ref", &format!("refs/{label}"), &git.commit(tree, Some(&base))?], &[])?;
    }
    let arguments = ["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", sides[0].0, sides[1].0];
    let output = git.attempt(&arguments, &[])?;
    // The user's git could not follow these refs, since it lacks their objects.
    for (label, _) in sides {
        git.run(&["update-ref", "-d", &format!("refs/{label}")], &[])?;
    }
    match (output.status.code(), &records(&output.stdout)[..]) {
        (Some(0), [tree]) => Ok((tree.to_string(), BTreeSet::new())),
        (Some(1), [tree, conflicts @ ..]) if !conflicts.is_empty() => {
            Ok((tree.to_string(), conflicts.iter().cloned().collect()))
        }
        _ => Err(failure("merge-tree", &output)),
    }
}

/// Tells the paths that are protected, and those above one, where a symlink would redirect it.
fn protection<'a>(target: &Git<'a>, folder: &'a Path) -> impl Fn(&Path) -> bool + 'a {
    let protection = &target.sandbox.protection;
    let (protected, named) = (protection.survey(folder), protection.named(folder));
    move |path| protected.covers(path) || named.iter().chain(&protected.targets).any(|it| it.starts_with(path))
}
