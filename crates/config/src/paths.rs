//! The folders that Depute works in.

use std::{
    env, fs,
    path::{self, Path, PathBuf},
};

use etcetera::BaseStrategy;

use crate::ConfigError;

/// The name of a workspace's own settings file.
pub const WORKSPACE_SETTINGS: &str = "depute.toml";

/// The folders that Depute works in. All are absolute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Paths {
    /// The folder that agents work in.
    pub workspace: PathBuf,
    /// `$DEPUTE_HOME`: the user's settings and definitions, the journal and the worktrees. It may not exist yet.
    pub home: PathBuf,
    /// The user's home folder, where other products keep their agent files.
    pub user_home: Option<PathBuf>,
}

impl Paths {
    /// The current folder, and `$DEPUTE_HOME` or else `depute` in the platform's data folder.
    pub fn from_env() -> Result<Self, ConfigError> {
        let workspace = env::current_dir().map_err(ConfigError::io("."))?;
        let home = match env::var_os("DEPUTE_HOME").filter(|home| !home.is_empty()) {
            Some(home) => path::absolute(&home).map_err(ConfigError::io(home))?,
            None => etcetera::choose_base_strategy()
                .map_err(|_| ConfigError::invalid("DEPUTE_HOME", "there is no home folder, so set this variable"))?
                .data_dir()
                .join("depute"),
        };
        Ok(Self { workspace, home, user_home: env::home_dir() })
    }

    /// Where a path in the settings leads: from the user's home folder after a `~`, and else from the workspace.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), &self.user_home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.workspace.join(path),
        }
    }

    /// Makes [`home`](Self::home), readable by this user alone, unless it exists.
    pub fn create_home(&self) -> Result<&Path, ConfigError> {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&self.home).map_err(ConfigError::io(&self.home))?;
        Ok(&self.home)
    }
}
