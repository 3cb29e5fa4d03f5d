//! An agent's folder, as all its tools see it.
//!
//! An agent in a worktree knows its files by the paths that they have in the user's workspace. Every path in the tools
//! is of that kind, and only the last step before a system call turns it into the place on disk.

use std::{
    borrow::Cow,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use cap_std::fs::Dir;
use depute_config::Paths;

#[cfg(feature = "worktree")]
use crate::mounted::Mounted;
use crate::{
    paths::{self, Resolved, name_from},
    setup::{Setup, top_of},
};

const MAX_PATH_BYTES: usize = 4096;

/// A file has up to three paths, which differ only in a worktree:
///
/// | path | is | from |
/// | --- | --- | --- |
/// | known | where the agent sees it: in the workspace | [`as_known`](Self::as_known) |
/// | on disk | where this process opens it: through the view, borrowed files included | [`on_disk`](Self::on_disk) |
/// | stored | where a written file really lies: in `$DEPUTE_HOME/worktrees` | [`stored_at`](Self::stored_at) |
#[derive(Debug)]
pub(crate) struct Folder {
    /// Its real path, as the agent knows it.
    pub(crate) path: PathBuf,
    /// The top of the repository that holds it, or else the folder itself.
    pub(crate) top: PathBuf,
    /// The path that the host knows it by.
    given: Arc<Path>,
    handle: Dir,
    #[cfg(feature = "worktree")]
    pub(crate) worktree: Option<Arc<Mounted>>,
}

impl Folder {
    /// It blocks if `given` lies in a worktree that is not mounted yet.
    pub(crate) fn open(setup: &Setup, given: &Arc<Path>) -> io::Result<Self> {
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", given.display()));
        let real = fs::canonicalize(given).map_err(named)?;
        #[cfg(feature = "worktree")]
        if let Some((worktree, inside)) = Mounted::around(setup, &real)? {
            let top = worktree.shown_at().to_owned();
            return Ok(Self {
                path: top.iter().chain(inside).collect(),
                handle: paths::open_folder(&worktree.view_top().join(inside))?,
                top,
                given: given.clone(),
                worktree: Some(worktree),
            });
        }
        let places = setup.places();
        let top = if real == places.workspace {
            places.top.clone()
        } else {
            top_of(&Paths { workspace: real.clone(), ..setup.paths.clone() })
        };
        Ok(Self {
            top,
            handle: paths::open_folder(&real)?,
            path: real,
            given: given.clone(),
            #[cfg(feature = "worktree")]
            worktree: None,
        })
    }

    /// The same folder as a part of the repository at `top`, which need not be the workspace's.
    #[cfg(feature = "worktree")]
    pub(crate) fn with_top(self, top: &Path) -> Self {
        Self { top: top.into(), ..self }
    }

    /// Whether the host's path for a folder lies in a worktree.
    #[cfg(any(feature = "connectors", feature = "worktree"))]
    pub(crate) fn is_worktree(setup: &Setup, given: &Path) -> bool {
        given.starts_with(setup.places().worktrees())
    }

    /// Makes `command` start in `start`, with the agent's files at the workspace's path, and otherwise unconfined.
    #[cfg(any(feature = "connectors", feature = "shell"))]
    pub(crate) fn enter_view(&self, command: &mut std::process::Command, start: &Path) -> io::Result<()> {
        #[cfg(feature = "worktree")]
        if let Some(worktree) = &self.worktree {
            return worktree.view()?.start_inside(command, start);
        }
        command.current_dir(self.path.join(start));
        Ok(())
    }

    /// The path by which a command knows this folder. A worktree that cannot be shown in the workspace's place has its own.
    #[cfg(feature = "shell")]
    pub(crate) fn as_seen_by_commands(&self) -> PathBuf {
        #[cfg(feature = "worktree")]
        if self.worktree.as_ref().is_some_and(|worktree| worktree.view().is_err()) {
            return self.stored_at(&self.path).into();
        }
        self.path.clone()
    }

    /// If it is a worktree, keeps what the user has done since the last call out of it.
    pub(crate) fn refresh(&self) -> io::Result<()> {
        #[cfg(feature = "worktree")]
        if let Some(worktree) = &self.worktree {
            worktree.refresh()?;
        }
        Ok(())
    }

    /// Where this process finds the file that the agent knows as `path`.
    pub(crate) fn on_disk<'a>(&self, path: &'a Path) -> Cow<'a, Path> {
        #[cfg(feature = "worktree")]
        if let (Some(worktree), Ok(inside)) = (&self.worktree, path.strip_prefix(&self.top)) {
            return worktree.view_top().join(inside).into();
        }
        path.into()
    }

    /// The path by which the agent knows the file that this process finds at `on_disk`.
    pub(crate) fn as_known<'a>(&self, on_disk: &'a Path) -> Cow<'a, Path> {
        #[cfg(feature = "worktree")]
        if let Some(inside) = self.worktree.as_ref().and_then(|it| on_disk.strip_prefix(it.view_top()).ok()) {
            return self.top.join(inside).into();
        }
        on_disk.into()
    }

    /// Where a file that has been written lies. Unlike `path`, that tells one worktree's file from another's.
    pub(crate) fn stored_at<'a>(&self, path: &'a Path) -> Cow<'a, Path> {
        #[cfg(feature = "worktree")]
        if let (Some(worktree), Ok(inside)) = (&self.worktree, path.strip_prefix(&self.top)) {
            return worktree.own_files().join(inside).into();
        }
        path.into()
    }

    /// Notes that the agent is about to change a file on purpose, which in a worktree makes even an ignored one its work.
    pub(crate) fn note_deliberate(&self, path: &Path) -> io::Result<()> {
        #[cfg(feature = "worktree")]
        if let (Some(worktree), Ok(inside)) = (&self.worktree, path.strip_prefix(&self.top)) {
            return worktree.note_written(inside);
        }
        let _ = path;
        Ok(())
    }

    /// Makes sure that a file which was synced through a worktree's view is on the disk.
    pub(crate) fn sync(&self, path: &Path) -> io::Result<()> {
        // Only a path in a worktree is stored elsewhere, and so comes back owned.
        match self.stored_at(path) {
            Cow::Borrowed(_) => Ok(()),
            Cow::Owned(stored) => File::open(stored)?.sync_data(),
        }
    }

    /// A path that a model gave, made absolute. No symlink is followed.
    pub(crate) fn spelled(&self, given: &str) -> PathBuf {
        let given = Path::new(given);
        self.path.join(given.strip_prefix(&self.given).unwrap_or(given))
    }

    /// Resolves a path that a model gave, which must lead into the folder.
    pub(crate) fn resolve(&self, given: &str) -> io::Result<Resolved> {
        if given.len() > MAX_PATH_BYTES {
            return Err(io::Error::other("the path is too long"));
        }
        let resolved = paths::resolve(&self.spelled(given), &|path| self.on_disk(path))?;
        if resolved.real.starts_with(&self.path) { Ok(resolved) } else { Err(outside()) }
    }

    /// Opens a real path for reading.
    pub(crate) fn open_file(&self, path: &Path) -> io::Result<File> {
        paths::open_below(&self.handle, self.inside(path)?)
    }

    /// Opens the folder that holds a real path, making it if need be, and returns the path's last part too.
    pub(crate) fn open_parent<'a>(&self, path: &'a Path) -> io::Result<(Dir, &'a Path)> {
        paths::open_parent(&self.handle, self.inside(path)?, true)
    }

    /// A path as models and records show it.
    pub(crate) fn name(&self, path: &Path) -> String {
        if path.starts_with(&self.top) { name_from(&self.path, path) } else { path.to_string_lossy().into() }
    }

    fn inside<'a>(&self, path: &'a Path) -> io::Result<&'a Path> {
        path.strip_prefix(&self.path).ok().filter(|inside| paths::is_plain(inside)).ok_or_else(outside)
    }
}

fn outside() -> io::Error {
    io::Error::other("it is outside your folder")
}
