//! Runs git with one git folder, one top folder, and no hook or file monitor.

use std::{
    ffi::{OsStr, OsString},
    io::{self, Write},
    path::{Path, PathBuf},
    process::{Output, Stdio},
    thread,
};

use bstr::{BString, ByteSlice};

use crate::setup::Setup;

/// Git, bound to one git folder and one top folder.
#[derive(Clone, Debug)]
pub(crate) struct Git<'a> {
    setup: &'a Setup,
    git_folder: PathBuf,
    top: PathBuf,
    settings: Vec<(OsString, &'static str)>,
    variables: Vec<(&'static str, OsString)>,
}

impl<'a> Git<'a> {
    /// The git folder is named outright, so git never looks for one.
    pub(crate) fn new(setup: &'a Setup, git_folder: &Path, top: &Path) -> Self {
        // A partial clone would otherwise fetch what it lacks, with whatever program its configuration names.
        let variables = vec![("GIT_NO_LAZY_FETCH", "1".into()), ("GIT_OPTIONAL_LOCKS", "0".into())];
        let git = Self { setup, git_folder: git_folder.into(), top: top.into(), settings: Vec::new(), variables };
        git.with_setting("core.fsmonitor", "false").with_setting("core.hooksPath", "/dev/null")
    }

    pub(crate) fn with_setting(mut self, key: impl Into<OsString>, value: &'static str) -> Self {
        self.settings.push((key.into(), value));
        self
    }

    #[cfg(feature = "worktree")]
    pub(crate) fn with_variable(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    /// Runs a command with these bytes as its input, whatever status it ends with.
    pub(crate) fn attempt(&self, arguments: &[impl AsRef<OsStr>], input: &[u8]) -> io::Result<Output> {
        let mut command = self.setup.trusted_command("git")?;
        command.current_dir(&self.top).arg("--git-dir").arg(&self.git_folder).arg("--work-tree").arg(&self.top);
        command.args(arguments).envs(self.variables.iter().cloned());
        command.env("GIT_CONFIG_COUNT", self.settings.len().to_string());
        for (index, (key, value)) in self.settings.iter().enumerate() {
            command.env(format!("GIT_CONFIG_KEY_{index}"), key).env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        // Out of the terminal's group, so that Ctrl-C reaches Depute alone, which then stops in good order.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);

        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let pipe = child.stdin.take().filter(|_| !input.is_empty());
        thread::scope(|scope| {
            if let Some(mut pipe) = pipe {
                // If git stops reading, its status says why.
                scope.spawn(move || pipe.write_all(input));
            }
            child.wait_with_output()
        })
    }

    /// What a command prints, if it succeeds.
    pub(crate) fn run(&self, arguments: &[impl AsRef<OsStr>], input: &[u8]) -> io::Result<Vec<u8>> {
        match self.attempt(arguments, input)? {
            output if output.status.success() => Ok(output.stdout),
            output => Err(failure(&arguments[0], &output)),
        }
    }

    /// What a command prints under `-z`.
    pub(crate) fn records(&self, arguments: &[impl AsRef<OsStr>]) -> io::Result<Vec<BString>> {
        Ok(records(&self.run(arguments, b"")?))
    }

    /// The one line that a command prints, such as an object's id.
    #[cfg(feature = "worktree")]
    pub(crate) fn line(&self, arguments: &[&str]) -> io::Result<String> {
        Ok(self.run(arguments, b"")?.trim_ascii_end().to_str_lossy().into())
    }
}

/// Splits a list whose items end with a zero byte.
pub(crate) fn records(list: &[u8]) -> Vec<BString> {
    list.split_str("\0").filter(|record| !record.is_empty()).map(BString::from).collect()
}

/// A path that git has printed.
#[cfg(feature = "worktree")]
pub(crate) fn path_of(name: impl AsRef<[u8]>) -> PathBuf {
    name.as_ref().to_path_lossy().into()
}

pub(crate) fn failure(command: impl AsRef<OsStr>, output: &Output) -> io::Error {
    let said = output.stderr.trim_ascii().to_str_lossy();
    let cause = if said.is_empty() { output.status.to_string().into() } else { said };
    io::Error::other(format!("`git {}` failed: {cause:.2000}", command.as_ref().display()))
}
