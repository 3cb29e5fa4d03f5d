//! Merges a worktree's changes into a folder that may have changes of its own.
//!
//! Both sides become commits on the worktree's start, and git merges them in memory. Only then are files written,
//! and only if none of them has changed in the meantime.

use std::{collections::BTreeSet, fs, io, path::Path};

use bstr::BString;
use depute_subagent::{Applied, Worktree};

use super::{
    git::{Git, failure},
    layout::records,
    snapshot::is_file,
    store::{Store, base, name_from},
};
use crate::files::write::lock_all;

pub(super) fn apply(store: &Store, worktree: &Worktree, folder: &Path) -> io::Result<Applied> {
    let (folder, layout) = (fs::canonicalize(folder)?, store.layout(&worktree.path)?);
    let (start, theirs) = store.start_and_present(worktree)?;
    let target = store.repository_of(&folder)?.with_objects(layout.objects());
    let changed: BTreeSet<_> = theirs.differences(&start, &theirs.tree)?.into_iter().map(|it| it.name).collect();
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
        // The worktree's repository holds the labels; the target's attributes say how to merge.
        let sides = [("worktree/current", &*ours.tree), (&label, &theirs.tree)];
        let (merged, mut conflicts) = merge(&theirs.git.with_top(&target.top), &start, sides)?;
        let is_unresolved = |name| {
            ours.git
                .line(&["cat-file", "blob", &format!("{}:{name}", ours.tree)])
                .is_ok_and(|it| it.contains(&format!(">>>>>>> {label}")))
        };
        if conflicts.iter().any(is_unresolved) {
            return Ok(Applied { files: Vec::new(), conflicts: names(conflicts) });
        }
        let is_protected = protection(&target, &folder);
        let (refused, files): (Vec<_>, Vec<_>) =
            ours.differences(&ours.tree, &merged)?.into_iter().partition(|it| is_protected(&target.file(&it.name)));
        let undo: Vec<_> = refused.iter().map(|it| it.undo.clone()).collect();
        let merged = ours.amended(&merged, &undo)?;
        // A descendant's ignored files are work too, and stay so in the worktree that takes them.
        if let Ok(layout) = store.layout(&folder) {
            files.iter().try_for_each(|it| layout.note_written(&target.file(&it.name)))?;
        }
        ours.git.run(&["read-tree", "-m", "-u", &ours.tree, &merged], &[])?;
        conflicts.extend(refused.into_iter().map(|it| it.name));
        Ok(Applied { files: names(files.into_iter().map(|it| it.name).collect()), conflicts: names(conflicts) })
    })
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
