//! Keeps a login in `$DEPUTE_HOME/logins`, which is closed to agents and to other users.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use depute_config::{Paths, text::digest};
use depute_llm::async_trait;
use rmcp::transport::auth::{AuthError, CredentialRefreshGuard, CredentialStore, StoredCredentials};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::blocking::blocking;

#[derive(Serialize, Deserialize)]
pub(super) struct Login {
    pub(super) credentials: StoredCredentials,
    /// The secret that registration gave. A secret from the settings stays in its variable.
    pub(super) client_secret: Option<String>,
    /// The server's `WWW-Authenticate`, which may be all that says where its metadata is.
    pub(super) challenge: Option<String>,
}

/// The file of one login. It is named after the server's address, so that no other server gets its tokens by taking the
/// connector's name.
#[derive(Clone)]
pub(super) struct LoginFile {
    folder: PathBuf,
    path: PathBuf,
}

impl LoginFile {
    pub(super) fn of(server: &Url, paths: &Paths) -> Self {
        let folder = paths.home.join("logins");
        Self { path: folder.join(digest(server.as_str())).with_extension("json"), folder }
    }

    /// A damaged file is no login, so the server's refusal leads the user to a new one.
    pub(super) fn read(&self) -> Result<Option<Login>, AuthError> {
        match fs::read(&self.path) {
            Ok(bytes) => Ok(serde_json::from_slice(&bytes).ok()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.failure(&error)),
        }
    }

    /// Replaces the file in one step. The caller holds the [`lock`](Self::lock).
    pub(super) fn write(&self, login: &Login) -> Result<(), AuthError> {
        let write = || {
            let draft = self.path.with_extension("new");
            let mut file = self.create_private(&draft)?;
            file.write_all(&serde_json::to_vec(login)?)?;
            file.sync_all()?;
            fs::rename(draft, &self.path)
        };
        write().map_err(|error| self.failure(&error))
    }

    /// Removes the login, and returns whether there was one.
    pub(super) fn remove(&self) -> Result<bool, AuthError> {
        match fs::remove_file(&self.path) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(self.failure(&error)),
        }
    }

    /// A refresh token may work only once, so processes take turns.
    pub(super) async fn lock(&self) -> Result<File, AuthError> {
        let lock = self.create_private(&self.path.with_extension("lock")).map_err(|error| self.failure(&error))?;
        blocking(move |_| lock.lock().map(|()| lock)).await.map_err(|error| self.failure(&error))
    }

    fn create_private(&self, path: &Path) -> io::Result<File> {
        let mut folder = DirBuilder::new();
        let mut file = File::options();
        #[cfg(unix)]
        {
            use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
            folder.mode(0o700);
            file.mode(0o600);
        }
        folder.recursive(true).create(&self.folder)?;
        file.write(true).create(true).truncate(true).open(path)
    }

    fn failure(&self, error: &io::Error) -> AuthError {
        AuthError::CredentialStoreError(format!("{}: {error}", self.path.display()))
    }
}

#[async_trait]
impl CredentialStore for LoginFile {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.read()?.map(|login| login.credentials))
    }

    /// A renewal does not bring back a login that the user has removed.
    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        match self.read()? {
            Some(login) => self.write(&Login { credentials, ..login }),
            None => Ok(()),
        }
    }

    async fn clear(&self) -> Result<(), AuthError> {
        self.remove().map(drop)
    }

    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        Ok(Some(CredentialRefreshGuard::new(self.lock().await?)))
    }
}
