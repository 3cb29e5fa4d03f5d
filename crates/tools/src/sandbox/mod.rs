//! Starts a shell command confined to an agent's folder.
//!
//! The command gets namespaces of its own, in which the file system is as a [`Plan`] says. bubblewrap sets them up
//! where it is installed, and util-linux where it is not. A system call filter closes what namespaces leave open.

mod caches;
mod filter;
mod launcher;
mod plan;
mod scratch;
mod tripwire;

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, Once, OnceLock},
};

use depute_config::{Paths, SandboxSettings, Settings};
use tokio::process::Command;

pub(crate) use self::scratch::Scratch;
use self::{filter::Filtered, launcher::Launcher, plan::Plan, tripwire::Tripwire};
use crate::{Environment, ProcessTree, confine::real_path, protected::Protection};

/// The `[sandbox]` settings, and what has been found out about this system.
#[derive(Debug)]
pub(crate) struct Sandbox {
    pub(crate) settings: SandboxSettings,
    pub(crate) paths: Paths,
    pub(crate) protection: Protection,
    pub(crate) environment: Environment,
    launcher: OnceLock<Launcher>,
    swept: Once,
}

/// A started command. The fields drop in order: the processes end before what they leave is looked at.
#[derive(Debug)]
pub(crate) struct Running {
    pub(crate) tree: ProcessTree,
    confinement: Option<(Filtered, Tripwire, Arc<Scratch>)>,
}

impl Running {
    /// Kills whatever is left, and returns notes on the protected paths that the command made.
    pub(crate) fn finish(self) -> Vec<String> {
        drop(self.tree);
        self.confinement.map(|(_, mut tripwire, _)| tripwire.set_aside()).unwrap_or_default()
    }
}

impl Sandbox {
    pub(crate) fn new(settings: &Settings, paths: &Paths, secret_variables: Vec<String>) -> Self {
        Self {
            settings: settings.sandbox.clone(),
            paths: paths.clone(),
            protection: Protection::new(settings, paths),
            environment: Environment::new(secret_variables).allowing(settings.sandbox.env.clone()),
            launcher: OnceLock::new(),
            swept: Once::new(),
        }
    }

    /// Starts `script` in `folder`, with both outputs on its standard output. It blocks briefly.
    pub(crate) fn start(&self, script: &str, folder: &Path, scratch: Arc<Scratch>) -> io::Result<Running> {
        let root = fs::canonicalize(folder)?;
        // The standard error that is left carries only the complaints of the sandbox and of bash's parser.
        let script = format!("exec 2>&1; {script}");
        let (bash, arguments) = (self.program("bash")?, ["--norc", "-c", &script]);
        let finished = |mut command: Command| {
            command.args(arguments).current_dir(&root);
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
            command
        };
        if !self.settings.enabled {
            let tree = ProcessTree::spawn(finished(self.environment.command(bash)))?;
            return Ok(Running { tree, confinement: None });
        }
        let plan = Plan::new(self, &root, &scratch.path(self)?)?;
        let mut command = self.launcher(&plan)?.command(self, &plan)?;
        command.arg(bash).envs(caches::redirected(self, &plan));
        let tripwire = Tripwire::new(&self.protection, &root);
        let (tree, filtered) = filter::spawn(finished(command), self.settings.unix_sockets)?;
        Ok(Running { tree, confinement: Some((filtered, tripwire, scratch)) })
    }

    /// What to add to the `output` of a failed command if the filter may be the cause, which its error does not name.
    pub(crate) fn hint(&self, output: &str) -> Option<&'static str> {
        let was_refused = ["EPERM", "peration not permitted"].iter().any(|words| output.contains(words));
        (was_refused && self.settings.enabled && !self.settings.unix_sockets)
            .then_some("If it needs a Unix socket, the user can set `unix_sockets = true` under `[sandbox]`.")
    }

    /// Finds a program that runs unconfined, passing over the folders of `PATH` in which an agent could plant one.
    pub(crate) fn program(&self, name: &str) -> io::Result<PathBuf> {
        which::which_in(name, Some(self.trusted_path()?), "/")
            .map_err(|_| io::Error::new(io::ErrorKind::NotFound, format!("`{name}` is not installed")))
    }

    pub(crate) fn trusted_path(&self) -> io::Result<std::ffi::OsString> {
        let mut open = self.writable();
        open.extend([real_path(&self.paths.workspace)?, self.protection.home.real().into()]);
        // The system's own programs stay usable even if the workspace is `/`.
        let is_system = |folder: &Path| ["/usr/bin", "/bin"].iter().any(|system| folder == Path::new(system));
        let is_closed = |folder: &PathBuf| is_system(folder) || !open.iter().any(|open| folder.starts_with(open));
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = env::split_paths(&path).filter(|folder| folder.is_absolute());
        let folders = folders.filter_map(|folder| fs::canonicalize(folder).ok()).filter(is_closed);
        env::join_paths(folders).map_err(io::Error::other)
    }

    /// The real paths of those `sandbox.writable` that exist.
    fn writable(&self) -> Vec<PathBuf> {
        self.settings.writable.iter().filter_map(|path| fs::canonicalize(self.paths.resolve(path)).ok()).collect()
    }

    /// The first launcher that can run a command here.
    fn launcher(&self, plan: &Plan) -> io::Result<Launcher> {
        if let Some(&launcher) = self.launcher.get() {
            return Ok(launcher);
        }
        let mut reasons = Vec::new();
        for launcher in Launcher::ALL {
            match launcher.probe(self, plan) {
                Ok(()) => return Ok(*self.launcher.get_or_init(|| launcher)),
                Err(error) => reasons.push(error.to_string()),
            }
        }
        Err(io::Error::other(format!(
            "no sandbox works on this system ({}). It takes Linux with user namespaces, and bubblewrap or util-linux. \
             To run commands unconfined, the user can set `enabled = false` under `[sandbox]`.",
            reasons.join("; ")
        )))
    }
}
