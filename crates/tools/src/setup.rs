//! What the tools of one host share: its settings and folders, and what has been found out about the machine.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, OnceLock},
};

use depute_config::{Paths, Settings, patterns::FilePath};
use parking_lot::Mutex;

use crate::{environment::Environment, hook_scripts::HookScripts, paths::real_or_given};

/// The context of every tool. It has nothing to do with `worktree.setup`, the user's script.
#[derive(Debug)]
pub(crate) struct Setup {
    pub(crate) settings: Settings,
    pub(crate) paths: Paths,
    pub(crate) environment: Environment,
    /// Where the skills lie that were found last. Commands may read these, to run their scripts.
    pub(crate) skill_folders: Mutex<BTreeSet<PathBuf>>,
    pub(crate) hook_scripts: Arc<Mutex<HookScripts>>,
    #[cfg(unix)]
    pub(crate) link_search: crate::linked_secrets::LinkSearch,
    places: OnceLock<Places>,
    trusted_path: OnceLock<OsString>,
}

/// The host's folders with no symlink in them, which is how paths are compared.
#[derive(Debug)]
pub(crate) struct Places {
    pub(crate) workspace: PathBuf,
    /// The top of the workspace's repository, or else the workspace.
    pub(crate) top: PathBuf,
    /// `$DEPUTE_HOME`.
    pub(crate) home: PathBuf,
    pub(crate) user_home: Option<PathBuf>,
    /// `sandbox.writable`.
    pub(crate) writable: Vec<PathBuf>,
}

impl Setup {
    /// Copies the settings, without I/O. The folders are resolved when they are first needed.
    pub(crate) fn new(settings: &Settings, paths: &Paths, secret_variables: Vec<String>) -> Self {
        Self {
            settings: settings.clone(),
            paths: paths.clone(),
            environment: Environment::new(secret_variables).allowing(settings.sandbox.env.clone()),
            skill_folders: Mutex::default(),
            hook_scripts: HookScripts::of_workspace(&paths.workspace),
            #[cfg(unix)]
            link_search: Default::default(),
            places: OnceLock::new(),
            trusted_path: OnceLock::new(),
        }
    }

    pub(crate) fn places(&self) -> &Places {
        self.places.get_or_init(|| {
            let paths = &self.paths;
            let writable = self.settings.sandbox.writable.iter();
            Places {
                workspace: real_or_given(&paths.workspace),
                top: real_or_given(&top_of(paths)),
                home: real_or_given(&paths.home),
                user_home: paths.user_home.as_deref().map(real_or_given),
                writable: writable.map(|path| real_or_given(&paths.resolve(path))).collect(),
            }
        })
    }

    /// Where the workspace's `.git` may not lead.
    #[cfg(feature = "shell")]
    pub(crate) fn hidden_folders(&self) -> depute_definitions::HiddenFolders {
        depute_definitions::HiddenFolders::new(&self.paths, &self.settings.sandbox.hidden)
    }

    /// A command for one of Depute's own helper programs, which no agent can have planted.
    pub(crate) fn trusted_command(&self, name: &str) -> io::Result<Command> {
        let mut command = Command::new(self.program(name)?);
        command.env_clear().envs(self.environment.variables()).env("PATH", self.trusted_path());
        Ok(command)
    }

    /// Finds a program in the [trusted](Self::trusted_path) part of `PATH`.
    pub(crate) fn program(&self, name: &str) -> io::Result<PathBuf> {
        which::which_in(name, Some(self.trusted_path()), "/")
            .map_err(|_| io::Error::new(io::ErrorKind::NotFound, format!("`{name}` is not installed")))
    }

    /// `PATH`, less the folders that agents can write.
    pub(crate) fn trusted_path(&self) -> &OsString {
        self.trusted_path.get_or_init(|| {
            let Places { workspace, home, writable, .. } = self.places();
            let is_open = |folder: &Path| writable.iter().chain([workspace, home]).any(|open| folder.starts_with(open));
            // The system's own programs stay usable even if the workspace is `/`.
            let is_system = |folder: &Path| ["/usr/bin", "/bin"].iter().any(|system| folder == Path::new(system));

            let path = env::var_os("PATH").unwrap_or_default();
            let absolute = env::split_paths(&path).filter(|folder| folder.is_absolute());
            let real = absolute.filter_map(|folder| fs::canonicalize(folder).ok());
            env::join_paths(real.filter(|folder| is_system(folder) || !is_open(folder))).unwrap_or_default()
        })
    }
}

/// The top of the workspace's repository, or else the workspace.
pub(crate) fn top_of(paths: &Paths) -> PathBuf {
    paths.project_folders().into_iter().next().unwrap_or_else(|| paths.workspace.clone())
}

impl Places {
    #[cfg(any(feature = "connectors", feature = "worktree"))]
    pub(crate) fn worktrees(&self) -> PathBuf {
        self.home.join("worktrees")
    }

    /// Whether `path` is in Depute's own folder, for an agent whose repository is at `top`.
    pub(crate) fn is_deputes(&self, path: &Path, top: &Path) -> bool {
        // A user may keep a workspace inside that folder.
        let is_in_workspace = top != self.home && top.starts_with(&self.home) && path.starts_with(top);
        path.starts_with(&self.home) && !is_in_workspace
    }

    /// Whether agents may be able to put files at this real path: it lies in the repository or in `sandbox.writable`.
    #[cfg(feature = "shell")]
    pub(crate) fn is_open_to_agents(&self, path: &Path) -> bool {
        self.writable.iter().chain([&self.top]).any(|open| path.starts_with(open))
    }

    /// A real path in the form that path rules are matched against.
    pub(crate) fn for_rules<'a>(&'a self, path: &'a Path, is_folder: bool) -> FilePath<'a> {
        FilePath { path, is_folder, workspace: &self.workspace, user_home: self.user_home.as_deref() }
    }
}
