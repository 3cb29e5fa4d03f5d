//! Gives a worktree a git folder of its own, in which git tells the agent what it would tell the user.
//!
//! It has the user's `HEAD`, refs and index, and reads the user's objects where they are. It has none of their hooks
//! or tokens, and nothing is ever written to their repository.

use std::{
    fmt::Write,
    fs::{self, File},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use bstr::ByteSlice;

use crate::{
    access::redact,
    git::{Config, Repository},
    paths::unless_missing,
    setup::Setup,
    store::{copy::copy_file, layout::Layout},
};

/// The settings that decide what git says about files and history, by the start of their keys.
const KEPT_SETTINGS: &str = "branch. core.attributesfile core.autocrlf core.eol core.excludesfile core.filemode \
    core.ignorecase core.precomposeunicode core.repositoryformatversion core.sparsecheckout core.symlinks diff. \
    extensions.objectformat extensions.partialclone filter. index.sparse remote. status. submodule. user.";

/// The copies have other inodes than the user's files, but the same times and sizes. With these settings git goes by
/// those alone, so the user's index holds for the copies, and no file is read to learn that it is unchanged.
const OWN_SETTINGS: &str =
    "[core]\n\tbare = false\n\tcheckStat = minimal\n\ttrustctime = false\n\tuntrackedCache = false\n";

/// The small files that say what is ignored, what is checked out and what is under way.
const OWN_FILES: [&str; 6] = ["HEAD", "index", "info/sparse-checkout", "CHERRY_PICK_HEAD", "MERGE_HEAD", "ORIG_HEAD"];
const COMMON_FILES: [&str; 3] = ["info/attributes", "info/exclude", "shallow"];

/// Makes the git folder `to` after `repository`. `stores` collects the object stores of all the worktree's repositories.
pub(super) fn make_git_folder(
    setup: &Setup,
    repository: &Repository,
    to: &Path,
    layout: &Layout,
    stores: &mut Vec<PathBuf>,
) -> io::Result<()> {
    fs::create_dir_all(to.join("refs"))?;
    fs::create_dir_all(to.join("objects/info"))?;
    let mut alternates = Vec::new();
    for store in repository.object_stores() {
        // The first path holds outside the view. Inside it the worktree covers that, and the second shows the same.
        let in_view = layout.lent().join(stores.len().to_string());
        fs::create_dir_all(&in_view)?;
        alternates.extend([store.as_os_str().as_bytes(), b"\n", in_view.as_os_str().as_bytes(), b"\n"].concat());
        stores.push(store);
    }
    fs::write(to.join("objects/info/alternates"), alternates)?;
    fs::write(to.join("config"), config_text(&Config::of(setup, repository)))?;
    copy_files(repository, to)?;
    copy_refs(setup, repository, to)
}

fn copy_files(repository: &Repository, to: &Path) -> io::Result<()> {
    let own = OWN_FILES.iter().map(|name| (&repository.git_folder, name));
    for (folder, name) in own.chain(COMMON_FILES.iter().map(|name| (&repository.common_folder, name))) {
        if let Some(file) = unless_missing(File::open(folder.join(name)))? {
            copy_file(file, &to.join(name))?;
        }
    }
    for entry in fs::read_dir(&repository.git_folder)? {
        let name = entry?.file_name();
        if name.as_bytes().starts_with(b"sharedindex.") {
            copy_file(File::open(repository.git_folder.join(&name))?, &to.join(&name))?;
        }
    }
    // Git now compares times in whole seconds, and looks closer at a file only if it is as new as the index.
    if let Some(index) = unless_missing(File::open(to.join("index")))? {
        let age = index.metadata()?.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        index.set_modified(UNIX_EPOCH + Duration::from_secs(age.as_secs()))?;
    }
    Ok(())
}

/// Git is asked, since refs can be stored in several ways.
fn copy_refs(setup: &Setup, repository: &Repository, to: &Path) -> io::Result<()> {
    let git = repository.git(setup);
    let refs = git.run(&["for-each-ref", "--format=%(objectname) %(refname)"], b"")?;
    // A stash can hold untracked secrets.
    let is_lent = |line: &&[u8]| !line.contains_str(" refs/depute/") && !line.ends_with(b" refs/stash\n");
    let lines = refs.lines_with_terminator().filter(is_lent);
    fs::write(to.join("packed-refs"), bstr::concat(lines))?;

    // With reftable, this file is only there to keep older versions of git away.
    if fs::read(to.join("HEAD"))?.starts_with(b"ref: refs/heads/.invalid") {
        let head = match git.line(&["symbolic-ref", "--quiet", "HEAD"]) {
            Ok(branch) => format!("ref: {branch}"),
            Err(_) => git.line(&["rev-parse", "HEAD"])?,
        };
        fs::write(to.join("HEAD"), head + "\n")?;
    }
    Ok(())
}

fn config_text(config: &Config) -> Vec<u8> {
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"));
    let is_kept = |key: &str| KEPT_SETTINGS.split(' ').any(|start| key.starts_with(start));
    let mut text = String::new();
    for entry in config.entries.iter().filter(|entry| entry.is_local && is_kept(&entry.key)) {
        let Some((section, name)) = entry.key.rsplit_once('.') else { continue };
        let header = match section.split_once('.') {
            Some((section, subsection)) => format!("{section} {}", quoted(subsection)),
            None => section.into(),
        };
        let _ = writeln!(text, "[{header}]\n\t{name} = {}", quoted(&entry.value));
    }
    redact((text + OWN_SETTINGS).as_bytes())
}
