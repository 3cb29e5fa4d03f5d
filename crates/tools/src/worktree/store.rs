//! Makes, inspects and removes worktrees. Everything here blocks.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::Arc,
};

use bstr::{BString, ByteVec};
use depute_subagent::{AgentId, Changes, Worktree};
use ignore::gitignore::GitignoreBuilder;
use parking_lot::Mutex;
use serde_json::json;

use super::{
    git::Git,
    ignored,
    layout::{Layout, git_name},
    snapshot::{Snapshot, is_hidden},
};
use crate::{confine::relative_name, sandbox::Sandbox};

#[derive(Debug)]
pub(super) struct Store {
    sandbox: Arc<Sandbox>,
    copy: Vec<String>,
    /// Taken before the lock file, so that those who wait hold no descriptor.
    turn: Mutex<()>,
}

impl Store {
    pub(super) fn new(sandbox: Arc<Sandbox>, copy: Vec<String>) -> Self {
        Self { sandbox, copy, turn: Mutex::new(()) }
    }

    pub(super) fn create(&self, agent: AgentId, source: &Path) -> io::Result<Worktree> {
        self.sandbox.paths.create_home().map_err(io::Error::other)?;
        fs::create_dir_all(self.folder())?;
        // Should the home lie in a repository, this keeps worktrees out of its status.
        if !self.folder().join(".gitignore").exists() {
            fs::write(self.folder().join(".gitignore"), "*\n")?;
        }
        let layout = Layout { top: self.folder().join(agent.to_string()) };
        self.remove(&layout)?;
        self.check_out(&layout, &fs::canonicalize(source)?).inspect_err(|_| drop(self.remove(&layout)))
    }

    fn check_out(&self, layout: &Layout, source: &Path) -> io::Result<Worktree> {
        let parent = self.repository_of(source)?;
        let inside = source.strip_prefix(&parent.top).map_err(io::Error::other)?;
        if source != parent.top
            && parent.attempt(&["check-ignore", "--stdin", "-z"], &[git_name(&parent.top, source)])?.status.success()
        {
            return Err(io::Error::other(format!("the repository at {} ignores this folder", parent.top.display())));
        }
        let top = layout.top.to_str().ok_or_else(|| io::Error::other("the path of $DEPUTE_HOME is not UTF-8"))?;
        let base = self.exclusively(|| {
            let base = pin(&self.snapshot(&parent)?, layout)?;
            parent.run(&["worktree", "add", "--detach", "--no-checkout", top, &base], &[]).map(|_| base)
        })?;
        let git = self.repository_of(&layout.top)?;
        git.run(&["read-tree", "--reset", "-u", &base], &[])?;
        let path: PathBuf = layout.top.iter().chain(inside).collect();
        fs::create_dir_all(&path)?;
        fs::create_dir_all(layout.objects().join("info"))?;
        let shared = common_folder(layout)?.join("objects");
        fs::write(layout.objects().join("info/alternates"), Vec::from_path_lossy(&shared))?;
        let inherited = self.layout(source).map_or(Ok(Vec::new()), |above| ignored::work(&parent, &above))?;
        for name in inherited.iter().chain(&self.to_copy(&parent, source)?) {
            ignored::copy(name, &parent.top, &layout.top)?;
        }
        ignored::keep_originals(&git, layout)?;
        Ok(Worktree { path, state: json!({"base": base}) })
    }

    /// Makes the worktree's present state its start.
    pub(super) fn restart(&self, worktree: Worktree) -> io::Result<Worktree> {
        let (git, layout) = (self.repository_of(&worktree.path)?, self.layout(&worktree.path)?);
        let base = pin(&self.snapshot(&git)?, &layout)?;
        git.run(&["update-ref", "--no-deref", "HEAD", &base], &[])?;
        git.run(&["read-tree", "--reset", &base], &[])?;
        unless_missing(fs::remove_dir_all(layout.originals()))?;
        ignored::keep_originals(&git, &layout)?;
        Ok(Worktree { state: json!({"base": base}), ..worktree })
    }

    pub(super) fn changes(&self, worktree: &Worktree) -> io::Result<Changes> {
        let (start, snapshot) = self.start_and_present(worktree)?;
        let (git, differences) = (&snapshot.git, snapshot.differences(&start, &snapshot.tree)?);
        let files: Vec<_> = differences.iter().map(|it| name_from(&worktree.path, &git.file(&it.name))).collect();
        if files.is_empty() {
            return Ok(Changes::default());
        }
        let relative = format!("--relative={}/", git_name(&git.top, &worktree.path));
        let mut arguments =
            vec!["diff-tree", "--patch", "--find-renames", "--no-color", "--no-ext-diff", "--no-textconv"];
        if worktree.path != git.top && !files.iter().any(|file| file.starts_with("../")) {
            arguments.push(&relative);
        }
        arguments.extend([&*start, &snapshot.tree]);
        Ok(Changes { files, diff: git.run(&arguments, &[])?.into_string_lossy() })
    }

    /// Removes whatever there is of a worktree.
    pub(super) fn remove(&self, layout: &Layout) -> io::Result<()> {
        if let Some(common) = unless_missing(common_folder(layout))? {
            self.exclusively(|| {
                // From here on a half-removed worktree is an error, not a change that deletes files.
                unless_missing(fs::remove_dir_all(common.join("worktrees").join(layout.id())))?;
                if common.exists() {
                    Git::open(&self.sandbox, &common, &self.folder())?
                        .run(&["update-ref", "-d", &pin_name(layout)], &[])?;
                }
                Ok(())
            })?;
        }
        unless_missing(fs::remove_dir_all(&layout.top))?;
        unless_missing(fs::remove_dir_all(layout.notes()))?;
        unless_missing(fs::remove_file(layout.repository_file())).map(drop)
    }

    pub(super) fn layout(&self, path: &Path) -> io::Result<Layout> {
        Layout::around(&self.sandbox.protection.home, path)
            .ok_or_else(|| io::Error::other(format!("{} is not in {}", path.display(), self.folder().display())))
    }

    /// Git for a real folder, which is the user's or lies in a worktree.
    pub(super) fn repository_of(&self, folder: &Path) -> io::Result<Git<'_>> {
        let Ok(layout) = self.layout(folder) else { return Git::discover(&self.sandbox, folder) };
        let dir = unless_missing(common_folder(&layout))?.map(|common| common.join("worktrees").join(layout.id()));
        let dir = dir.filter(|dir| dir.is_dir() && folder.is_dir());
        let dir = dir.ok_or_else(|| io::Error::other(format!("{} or its repository is gone", folder.display())))?;
        Git::open(&self.sandbox, &dir, &layout.top)
    }

    /// The tree that a worktree started from, and its present state. Both have the ignored files that are its work.
    pub(super) fn start_and_present(&self, worktree: &Worktree) -> io::Result<(String, Snapshot<'_>)> {
        let layout = self.layout(&worktree.path)?;
        let present = self.snapshot(&self.repository_of(&worktree.path)?.with_objects(layout.objects()))?;
        let work = ignored::work(&present.git, &layout)?;
        let present = present.including(&work)?;
        Ok((present.completed(base(worktree)?, &layout.originals())?, present))
    }

    pub(super) fn snapshot<'a>(&self, git: &Git<'a>) -> io::Result<Snapshot<'a>> {
        Snapshot::take(git, &self.folder())
    }

    /// Runs `work` while no thread or process adds, removes or applies a worktree.
    pub(super) fn exclusively<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let _turn = self.turn.lock();
        let file = File::create(self.folder().join(".lock"))?;
        file.lock()?;
        work()
    }

    fn folder(&self) -> PathBuf {
        Layout::parent(&self.sandbox.protection.home)
    }

    /// The ignored files that `worktree.copy` names.
    fn to_copy(&self, parent: &Git, source: &Path) -> io::Result<Vec<BString>> {
        if self.copy.is_empty() {
            return Ok(Vec::new());
        }
        let mut wanted = GitignoreBuilder::new(source);
        for glob in &self.copy {
            let line = glob.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(glob);
            wanted.add_line(None, line).map_err(|error| io::Error::other(format!("`worktree.copy`: {error}")))?;
        }
        let wanted = wanted.build().map_err(io::Error::other)?;
        let mut names = parent.records(&["ls-files", "--others", "--ignored", "--exclude-standard", "-z"])?;
        names.retain(|name| {
            let file = parent.file(name);
            file.starts_with(source)
                && wanted.matched_path_or_any_parents(&file, false).is_ignore()
                && !is_hidden(parent, name)
        });
        Ok(names)
    }
}

/// The commit that a worktree started from.
pub(super) fn base(worktree: &Worktree) -> io::Result<&str> {
    let base = worktree.state["base"].as_str().filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()));
    base.ok_or_else(|| io::Error::other("its record names no starting commit"))
}

/// `path` as seen from `folder`, which need not hold it.
pub(super) fn name_from(folder: &Path, path: &Path) -> String {
    let (steps, common) = folder.ancestors().enumerate().find(|(_, it)| path.starts_with(it)).unwrap_or((0, folder));
    "../".repeat(steps) + &relative_name(common, path)
}

/// Commits a snapshot on top of `HEAD`, if it differs, and keeps the commit from being collected.
fn pin(snapshot: &Snapshot, layout: &Layout) -> io::Result<String> {
    let git = &snapshot.git;
    fs::write(layout.repository_file(), Vec::from_path_lossy(&git.path("--git-common-dir")?))?;
    // A new repository has no commit yet.
    let heads = git.line(&["rev-parse", "HEAD", "HEAD^{tree}", "--"]).unwrap_or_default();
    let base = match heads.lines().collect::<Vec<_>>()[..] {
        [head, tree, ..] if tree == snapshot.tree => head.into(),
        ref head => git.commit(&snapshot.tree, head.first().copied())?,
    };
    git.run(&["update-ref", &pin_name(layout), &base], &[]).map(|_| base)
}

fn pin_name(layout: &Layout) -> String {
    format!("refs/depute/{}", layout.id())
}

fn common_folder(layout: &Layout) -> io::Result<PathBuf> {
    let folder = fs::read(layout.repository_file())?.into_path_buf_lossy();
    if folder.is_absolute() { Ok(folder) } else { Err(ErrorKind::NotFound.into()) }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
