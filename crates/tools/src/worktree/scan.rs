//! Asks git which files a checkout has. The files of submodules and nested repositories count like any others.

use std::{
    collections::{BTreeMap, HashSet},
    ffi::OsString,
    io,
    path::{Path, PathBuf},
};

use bstr::{BString, ByteSlice};

use crate::{
    git::{Config, Git, Repository, failure, path_of, records},
    setup::Setup,
};

/// The entries whose content git stores in another form than the file's, apart from line ends and LFS's pointers.
const CONVERTED: [&str; 6] = [
    "ls-files",
    "-z",
    "--sparse",
    "--",
    ":(exclude,attr:!filter !ident !working-tree-encoding)",
    ":(exclude,attr:filter=lfs)",
];

/// What is tracked or not ignored, by the path from the top.
#[derive(Debug, Default)]
pub(super) struct Scan {
    /// Each with the git object that has its present content, if there is one. A file may since have gone.
    pub(super) files: BTreeMap<OsString, Option<String>>,
    /// The outermost first.
    pub(super) repositories: Vec<(PathBuf, Repository)>,
}

impl Scan {
    pub(super) fn of(setup: &Setup, top: &Path) -> io::Result<Self> {
        let mut scan = Self::default();
        let mut ahead = vec![(PathBuf::new(), repository_at(top)?)];
        let hidden = setup.hidden_folders();
        while let Some((inside, repository)) = ahead.pop() {
            // A worktree would be lent that folder's history.
            if repository.git_folders().iter().any(|folder| hidden.hold(folder)) {
                let top = repository.top.display();
                return Err(io::Error::other(format!("the `.git` of {top} leads into a hidden folder")));
            }
            for name in scan.add_files(setup, &inside, &repository)? {
                let name = inside.join(name);
                let folder = top.join(&name);
                // A symlink in a submodule's place is a file like any other.
                if !folder.is_symlink()
                    && let Some(nested) = Repository::at(&folder)
                {
                    ahead.push((name, nested));
                }
            }
            scan.repositories.push((inside, repository));
        }
        Ok(scan)
    }

    /// Returns the folders that may be repositories of their own.
    fn add_files(&mut self, setup: &Setup, inside: &Path, repository: &Repository) -> io::Result<Vec<PathBuf>> {
        let git = without_filters(setup, repository);
        let changed = git.records(&["diff-files", "--name-only", "--ignore-submodules=all", "-z"])?;
        let unlike_their_blobs: HashSet<_> = changed.into_iter().chain(git.records(&CONVERTED)?).collect();

        let mut nested = Vec::new();
        for record in git.records(&["ls-files", "--stage", "--sparse", "-v", "-z"])? {
            let Some((about, name)) = record.split_once_str("\t") else { continue };
            // A record begins with a tag, the mode, the blob's id and the stage. The mode 160000 is a submodule's.
            let blob = match about.split_str(" ").collect::<Vec<_>>()[..] {
                [_, b"160000", ..] => {
                    nested.push(path_of(name));
                    None
                }
                // Any other tag is that of a conflict, or of a file that git was told not to look at.
                [b"H", _, id, b"0"] if !unlike_their_blobs.contains(name.as_bstr()) => Some(id.to_str_lossy().into()),
                _ => None,
            };
            self.files.insert(inside.join(path_of(name)).into(), blob);
        }
        let (files, folders) = untracked(&git)?;
        self.files.extend(files.into_iter().map(|name| (inside.join(name).into(), None)));
        nested.extend(folders);
        Ok(nested)
    }
}

/// The files below `top` that git does not ignore, whether it tracks them or not.
pub(super) fn unignored(setup: &Setup, top: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let mut ahead = vec![PathBuf::new()];
    while let Some(inside) = ahead.pop() {
        let repository = repository_at(&top.join(&inside))?;
        // To an index that does not exist, every file is new.
        let git = repository.git(setup).with_variable("GIT_INDEX_FILE", repository.git_folder.join("no-index"));
        let (files, folders) = untracked(&git)?;
        found.extend(files.into_iter().map(|name| inside.join(name)));
        ahead.extend(folders.into_iter().map(|name| inside.join(name)));
    }
    Ok(found)
}

/// Those of `names`, which are from the repository's top, that its rules ignore.
pub(super) fn ignored(setup: &Setup, repository: &Repository, names: &[&Path]) -> io::Result<Vec<PathBuf>> {
    // Without the dot, git would take a name that begins with a colon for a pattern.
    let input = bstr::concat(names.iter().flat_map(|name| [b"./", name.as_os_str().as_encoded_bytes(), b"\0"]));
    let output = repository.git(setup).attempt(&["check-ignore", "--no-index", "--stdin", "-z"], &input)?;
    match output.status.code() {
        Some(0 | 1) => {
            Ok(records(&output.stdout).iter().filter_map(|it| it.strip_prefix(b"./")).map(path_of).collect())
        }
        _ => Err(failure("check-ignore", &output)),
    }
}

/// The files that the index lacks and git does not ignore, and the repositories among them, which git does not enter.
fn untracked(git: &Git<'_>) -> io::Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let names = git.records(&["ls-files", "--others", "--exclude-standard", "-z"])?;
    let (folders, files): (Vec<BString>, Vec<BString>) = names.into_iter().partition(|name| name.ends_with(b"/"));
    let folders = folders.iter().map(|name| path_of(&name[..name.len() - 1]));
    Ok((files.iter().map(path_of).collect(), folders.collect()))
}

pub(super) fn repository_at(top: &Path) -> io::Result<Repository> {
    Repository::at(top)
        .ok_or_else(|| io::Error::other(format!("it needs a git repository, and {} is none", top.display())))
}

/// Git runs a file's filter when its time cannot tell whether it has changed, and a filter can be a script in the folder.
fn without_filters<'a>(setup: &'a Setup, repository: &Repository) -> Git<'a> {
    let mut git = repository.git(setup);
    for entry in Config::of(setup, repository).entries.iter().filter(|it| it.key.starts_with("filter.")) {
        git = git.with_setting(&entry.key, if entry.key.ends_with(".required") { "false" } else { "" });
    }
    git
}
