//! The environment variables that other programs are given.

use std::{env, ffi::OsString};

/// What programs need to find their tools, caches and locale. None of these holds a credential.
const USUAL: &str = "PATH HOME USER LOGNAME SHELL LANG LANGUAGE TZ TMPDIR NO_COLOR \
    XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME SSL_CERT_DIR SSL_CERT_FILE NODE_EXTRA_CA_CERTS \
    CARGO_HOME RUSTUP_HOME RUSTUP_TOOLCHAIN GOPATH GOROOT JAVA_HOME NVM_DIR VOLTA_HOME PYENV_ROOT VIRTUAL_ENV \
    CONDA_PREFIX GIT_CEILING_DIRECTORIES GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM GIT_CONFIG_NOSYSTEM \
    APPDATA COMSPEC LOCALAPPDATA PATHEXT PROGRAMFILES SYSTEMDRIVE SYSTEMROOT TEMP TMP USERNAME USERPROFILE";

/// An allow-list of this process's environment variables.
#[derive(Clone, Debug)]
pub struct Environment {
    more: Vec<String>,
    secret: Vec<String>,
}

impl Environment {
    /// The variables that programs usually need, such as `PATH` and `HOME`, less the `secret_variables`.
    pub fn new(secret_variables: Vec<String>) -> Self {
        Self { more: Vec::new(), secret: secret_variables }
    }

    /// Lets more variables through, unless they are secret.
    #[must_use]
    pub fn allowing(mut self, names: impl IntoIterator<Item = String>) -> Self {
        self.more.extend(names);
        self
    }

    /// A command that inherits only the allowed variables.
    #[cfg(feature = "process")]
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(program);
        command.env_clear().envs(self.variables());
        command
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        env::vars_os().filter(|(name, _)| name.to_str().is_some_and(|name| self.allows(name)))
    }

    /// A copy without the variables that [`allowing`](Self::allowing) added, since those may hold a token.
    #[cfg(feature = "shell")]
    pub(crate) fn only_usual(&self) -> Self {
        Self::new(self.secret.clone())
    }

    fn allows(&self, name: &str) -> bool {
        let is = |other: &str| name.eq_ignore_ascii_case(other);
        let listed = name.starts_with("LC_") || USUAL.split(' ').any(is) || self.more.iter().any(|it| is(it));
        listed && !self.secret.iter().any(|it| is(it))
    }
}
