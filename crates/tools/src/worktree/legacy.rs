//! Upgrades a worktree that the first release has left, the first time that it is used.
//!
//! That was a linked worktree of the user's repository. `ID.repository` named the repository's common folder, the ref
//! `refs/depute/ID` held the commit that it started from, and `ID.notes` had `originals` and `written` as now, and
//! `objects` and `delivered` after a conflict. Until the origin is written, which is last, the upgrade can be repeated.

use std::{
    collections::BTreeSet,
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use bstr::ByteSlice;

use super::{borrow::Lender, delivered::Delivered, git_folder::make_git_folder, trees::Trees};
use crate::{
    claim::{Claim, Purpose, remove_tree},
    folder::Folder,
    git::{Config, Git, Repository, path_of, records},
    paths::{Version, nanoseconds, unless_missing},
    setup::Setup,
    store::{
        copy::{files_below, sync},
        layout::Layout,
        start::{self, Origin, Start, StartFile},
    },
};

/// What commands wrote in these was not counted as work, nor in a folder with a `CACHEDIR.TAG`.
const CACHES: [&str; 10] =
    [".cache", ".git", ".gradle", ".next", ".tox", ".venv", "__pycache__", "node_modules", "target", "venv"];

/// Opens an agent's folder, which may lie in an old worktree.
pub(crate) fn open_folder(setup: &Setup, given: &Arc<Path>) -> io::Result<Folder> {
    if let Some((layout, _)) = Layout::around(setup, given) {
        upgrade(setup, &layout, None)?;
    }
    Folder::open(setup, given)
}

/// Does nothing unless the worktree is an old one. `base` is the commit that its record names.
pub(super) fn upgrade(setup: &Setup, layout: &Layout, base: Option<&str>) -> io::Result<()> {
    let Some(common) = common_folder(layout)? else { return Ok(()) };
    if layout.origin_file().exists() {
        return Ok(());
    }
    let scratch = Claim::on_worktree(setup, Purpose::Upgrading, &layout.id)?;
    let old = Repository::with_git_folder(&layout.top, &common.join("worktrees").join(&layout.id));
    let old = old.ok_or_else(|| io::Error::other(format!("{} or its repository is gone", layout.top.display())))?;
    let base = match base {
        Some(base) => base.to_owned(),
        None => old.git(setup).line(&["rev-parse", &pin(layout)])?,
    };

    let trees = reader(setup, &scratch, layout, &old, &base)?;
    let start = restore_start(&trees, layout, &old, &base)?;
    note_ignored_work(layout, &start)?;
    convert_delivered(&trees, layout)?;

    let git_folder = scratch.path().join("lent");
    let mut stores = Vec::new();
    make_git_folder(setup, &old, &git_folder, layout, &mut stores)?;
    let dot_git = layout.top.join(".git");
    fs::remove_file(&dot_git).or_else(|_| remove_tree(&dot_git))?;
    fs::rename(git_folder, dot_git)?;

    let source = source_of(setup, &common)?;
    // Any build of the user's may be newer than the agent's files.
    let made_at = nanoseconds(SystemTime::UNIX_EPOCH);
    let origin = Lender { setup, layout, source: &source }.lend(&start, stores, made_at)?;
    let origin = Origin { has_line_ends_of_a_checkout: true, ..origin };
    start::save(&layout.start_file(), &start)?;
    sync(&layout.saved(), &start.keys().map(Path::new).collect::<Vec<_>>())?;
    start::save(&layout.origin_file(), &origin)?;
    release(setup, layout)
}

/// Takes an old worktree's traces out of the user's repository.
pub(super) fn release(setup: &Setup, layout: &Layout) -> io::Result<()> {
    let Some(common) = common_folder(layout)? else { return Ok(()) };
    remove_tree(&common.join("worktrees").join(&layout.id))?;
    if let Some(repository) = Repository::with_git_folder(&setup.places().worktrees(), &common) {
        let git = without_named_hooks(repository.git(setup), &Config::of(setup, &repository));
        git.run(&["update-ref", "-d", &pin(layout)], b"")?;
    }
    fs::remove_file(layout.top.with_extension("repository"))
}

fn without_named_hooks<'a>(git: Git<'a>, config: &Config) -> Git<'a> {
    let hooks =
        config.entries.iter().filter(|it| it.key.starts_with("hook.")).filter_map(|it| it.key.strip_suffix(".event"));
    hooks.fold(git, |git, hook| git.with_setting(format!("{hook}.enabled"), "false"))
}

fn common_folder(layout: &Layout) -> io::Result<Option<PathBuf>> {
    Ok(unless_missing(fs::read(layout.top.with_extension("repository")))?.map(path_of))
}

/// The ref that kept the worktree's starting commit from being pruned.
fn pin(layout: &Layout) -> String {
    format!("refs/depute/{}", layout.id)
}

/// The checkout that it was made from, which was not recorded: the workspace's, if that is of this repository.
fn source_of(setup: &Setup, common: &Path) -> io::Result<Folder> {
    let places = setup.places();
    let is_workspaces = Repository::at(&places.top).is_some_and(|it| it.common_folder == common);
    let top = if is_workspaces { &places.top } else { common.parent().unwrap_or(common) };
    Ok(Folder::open(setup, &top.into())?.with_top(top))
}

/// A git folder that reads the old objects, and writes files with the line ends that the old checkout gave them.
fn reader<'a>(
    setup: &'a Setup,
    scratch: &Claim,
    layout: &Layout,
    old: &Repository,
    base: &str,
) -> io::Result<Trees<'a>> {
    let trees = Trees::new(setup, scratch.path())?;
    let stores = [old.common_folder.join("objects"), layout.notes().join("objects")];
    let alternates = bstr::join("\n", stores.iter().map(|store| store.as_os_str().as_bytes()));
    fs::write(trees.git_folder().join("objects/info/alternates"), alternates)?;
    let attributes = fs::read(old.common_folder.join("info/attributes")).unwrap_or_default();
    fs::write(trees.git_folder().join("info/attributes"), attributes)?;

    let is_sha256 = base.len() == 64;
    let format = if is_sha256 { "repositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n" } else { "" };
    let config = Config::of(setup, old);
    let line_ends = config.entries.iter().filter(|it| it.key == "core.autocrlf" || it.key == "core.eol");
    let line_ends: String = line_ends.map(|it| format!("{} = {}\n", &it.key["core.".len()..], it.value)).collect();
    fs::write(trees.git_folder().join("config"), format!("[core]\n{line_ends}{format}"))?;
    Ok(trees)
}

/// Saves every file of the starting commit. No stamp is known, so each is compared with its saved content.
fn restore_start(trees: &Trees<'_>, layout: &Layout, old: &Repository, base: &str) -> io::Result<Start> {
    let saved = layout.saved();
    remove_tree(&saved)?;
    fs::create_dir_all(&saved)?;
    let git = trees.git(&saved).with_variable("GIT_INDEX_FILE", trees.git_folder().join("index"));
    git.run(&["read-tree", base], b"")?;
    git.run(&["checkout-index", "--all"], b"")?;

    let mut start = Start::new();
    for name in files_below(&saved, Path::new(""), |_| true)? {
        let file = saved.join(&name);
        // The old checkout ran no filter but Git LFS.
        if let Some(content) = lfs_object(&file, old).filter(|content| content.is_file()) {
            io::copy(&mut fs::File::open(content)?, &mut fs::File::create(&file)?)?;
        }
        start.insert(name.into(), StartFile::new(&file.symlink_metadata()?, None));
    }
    Ok(start)
}

/// Where LFS keeps the content, if `file` is one of its pointers.
fn lfs_object(file: &Path, repository: &Repository) -> Option<PathBuf> {
    const MAX_POINTER_BYTES: u64 = 1024;
    file.symlink_metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_POINTER_BYTES)?;
    let pointer = fs::read_to_string(file).ok().filter(|text| text.starts_with("version https://git-lfs"))?;
    let id = pointer.lines().find_map(|line| line.strip_prefix("oid sha256:"))?;
    let id = Some(id).filter(|id| id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
    Some(repository.common_folder.join("lfs/objects").join(&id[..2]).join(&id[2..4]).join(id))
}

/// Outside caches, an ignored file that a command had written counted as work too, and its record says so.
fn note_ignored_work(layout: &Layout, start: &Start) -> io::Result<()> {
    let is_cache =
        |name: &Path| CACHES.iter().any(|it| name.ends_with(it)) || layout.top.join(name).join("CACHEDIR.TAG").exists();
    for name in files_below(&layout.top, Path::new(""), |folder| !is_cache(folder))? {
        let is_as_it_was = Version::of(&layout.top.join(&name)) == Version::of(&layout.before_writing().join(&name));
        if !start.contains_key(name.as_os_str()) && !is_as_it_was && !name.ends_with(".git") {
            layout.add_written(&name)?;
        }
    }
    Ok(())
}

/// The old list had the target and then index entries, `MODE ID\tNAME`, with a zero byte between them.
fn convert_delivered(trees: &Trees<'_>, layout: &Layout) -> io::Result<()> {
    let list = records(&unless_missing(fs::read(layout.notes().join("delivered")))?.unwrap_or_default());
    let Some((target, entries)) = list.split_first() else { return Ok(()) };
    let files = layout.delivered().join("files");
    remove_tree(&files)?;
    fs::create_dir_all(&files)?;

    // In order, so that a later entry for a name replaces an earlier one.
    let git = trees.git(&files).with_variable("GIT_INDEX_FILE", trees.git_folder().join("delivered"));
    git.run(&["update-index", "-z", "--index-info"], &[bstr::join("\0", entries), vec![0]].concat())?;
    git.run(&["checkout-index", "--all"], b"")?;
    let names: BTreeSet<_> = entries.iter().filter_map(|entry| Some(path_of(entry.split_once_str("\t")?.1))).collect();
    Delivered::write_names(&layout.delivered(), &target.to_str_lossy(), names.iter())
}
