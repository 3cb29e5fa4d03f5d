//! Runs git on a folder that agents have written, without running anything of theirs.
//!
//! The repository is named outright, never found from a worktree's own `.git`. Hooks, file monitors, filters and
//! merge drivers are off, since the user's configuration may point them at scripts in the folder. Only plumbing that
//! does not enter nested repositories is used.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    thread,
};

use bstr::{BString, ByteSlice};

use super::layout::records;
use crate::sandbox::Sandbox;

const SETTINGS: [(&str, &str); 14] = [
    ("checkout.workers", "0"),
    ("core.bigFileThreshold", "16m"),
    ("core.fsmonitor", "false"),
    ("core.hooksPath", "/dev/null"),
    ("core.ignoreStat", "false"),
    ("core.quotePath", "false"),
    ("core.safecrlf", "false"),
    ("core.sparseCheckout", "false"),
    ("core.splitIndex", "false"),
    ("core.untrackedCache", "false"),
    ("diff.orderFile", "/dev/null"),
    ("merge.directoryRenames", "false"),
    ("safe.bareRepository", "explicit"),
    ("submodule.recurse", "false"),
];

/// Git, bound to one repository, one top folder and one index.
#[derive(Clone, Debug)]
pub(super) struct Git<'a> {
    pub(super) sandbox: &'a Sandbox,
    program: PathBuf,
    settings: Vec<(String, &'static str)>,
    /// The filters that the user's git runs, and this one does not.
    filters_off: Vec<BString>,
    /// `None` only while the repository is being looked for.
    dir: Option<PathBuf>,
    pub(super) top: PathBuf,
    index: Option<PathBuf>,
    /// Where new objects go, if not to the repository.
    objects: Option<PathBuf>,
}

impl<'a> Git<'a> {
    /// The repository that holds the user's `folder`.
    pub(super) fn discover(sandbox: &'a Sandbox, folder: &Path) -> io::Result<Self> {
        let git = Self::unbound(sandbox, folder)?;
        let found =
            |what| git.path(what).map_err(|it| io::Error::other(format!("a worktree needs a git repository: {it}")));
        Self::open(sandbox, &found("--git-dir")?, &found("--show-toplevel")?)
    }

    pub(super) fn open(sandbox: &'a Sandbox, dir: &Path, top: &Path) -> io::Result<Self> {
        let mut git = Self { dir: Some(dir.into()), ..Self::unbound(sandbox, top)? };
        for entry in git.records(&["config", "--list", "-z"])? {
            let entry = entry.to_str_lossy();
            let (key, value) = entry.split_once('\n').unwrap_or((&entry, ""));
            let off = match (key.split('.').next(), key.rsplit('.').next()) {
                (Some("filter"), Some("clean" | "smudge" | "process")) if !is_lfs(value) => {
                    let name = key.split_once('.').and_then(|(_, rest)| rest.rsplit_once('.'));
                    git.filters_off.extend(name.map(|(name, _)| name.into()));
                    ""
                }
                (Some("filter"), Some("required")) if key != "filter.lfs.required" => "false",
                (Some("merge"), Some("driver")) => "false",
                _ => continue,
            };
            git.settings.push((key.into(), off));
        }
        Ok(git)
    }

    fn unbound(sandbox: &'a Sandbox, top: &Path) -> io::Result<Self> {
        let settings = SETTINGS.map(|(key, value)| (key.into(), value)).into();
        let program = sandbox.program("git")?;
        Ok(Self {
            sandbox,
            program,
            settings,
            filters_off: Vec::new(),
            dir: None,
            top: top.into(),
            index: None,
            objects: None,
        })
    }

    pub(super) fn with_index(&self, index: PathBuf) -> Self {
        Self { index: Some(index), ..self.clone() }
    }

    pub(super) fn with_objects(&self, objects: PathBuf) -> Self {
        Self { objects: Some(objects), ..self.clone() }
    }

    pub(super) fn with_top(&self, top: &Path) -> Self {
        Self { top: top.into(), ..self.clone() }
    }

    /// For commands that hash files. Git compresses a big file before it learns that it has the object already, which
    /// takes ten times as long as hashing it, so here no file is big.
    pub(super) fn hashing(&self) -> Self {
        let mut git = self.clone();
        git.settings.push(("core.bigFileThreshold".into(), "1024g"));
        git
    }

    /// Runs a command with these records on its input, whatever status it ends with.
    pub(super) fn attempt(&self, arguments: &[&str], input: &[BString]) -> io::Result<Output> {
        let mut child = self.command()?.args(arguments).spawn()?;
        let pipe = child.stdin.take().filter(|_| !input.is_empty());
        thread::scope(|scope| {
            if let Some(mut pipe) = pipe {
                // If git stops reading, its status says why.
                scope.spawn(move || pipe.write_all(&[bstr::join("\0", input), vec![0]].concat()));
            }
            child.wait_with_output()
        })
    }

    pub(super) fn run(&self, arguments: &[&str], input: &[BString]) -> io::Result<Vec<u8>> {
        match self.attempt(arguments, input)? {
            output if output.status.success() => Ok(output.stdout),
            output => Err(failure(arguments[0], &output)),
        }
    }

    /// The one line that a command prints, such as an object's id.
    pub(super) fn line(&self, arguments: &[&str]) -> io::Result<String> {
        Ok(self.run(arguments, &[])?.trim_end().to_str_lossy().into())
    }

    /// What a command prints under `-z`.
    pub(super) fn records(&self, arguments: &[&str]) -> io::Result<Vec<BString>> {
        Ok(records(&self.run(arguments, &[])?))
    }

    /// Asks `rev-parse` for a path.
    pub(super) fn path(&self, what: &str) -> io::Result<PathBuf> {
        let line = self.run(&["rev-parse", "--path-format=absolute", what], &[])?;
        Ok(line.strip_suffix(b"\n").unwrap_or(&line).to_path_lossy().into())
    }

    pub(super) fn commit(&self, tree: &str, parent: Option<&str>) -> io::Result<String> {
        let mut arguments = vec!["commit-tree", "--no-gpg-sign", "-m", "Snapshot for a Depute worktree", tree];
        arguments.extend(parent.into_iter().flat_map(|parent| ["-p", parent]));
        self.line(&arguments)
    }

    /// The entries that the user's git stores through a filter that is off here, so that the index misstates them.
    pub(super) fn filtered(&self) -> io::Result<Vec<BString>> {
        if self.filters_off.is_empty() {
            return Ok(Vec::new());
        }
        let answers = self.run(&["check-attr", "--stdin", "-z", "filter"], &self.records(&["ls-files", "-z"])?)?;
        let fields: Vec<_> = answers.split_str("\0").map(BString::from).collect();
        let filtered = fields.as_chunks().0.iter().filter(|[_, _, filter]| self.filters_off.contains(filter));
        Ok(filtered.map(|[name, ..]| name.clone()).collect())
    }

    /// What the repository nested at `top` tracks. Only its index is read, never its configuration.
    pub(super) fn tracked_in(&self, top: &Path) -> io::Result<Vec<BString>> {
        let dir = self.line(&["rev-parse", "--resolve-git-dir", &top.join(".git").to_string_lossy()])?;
        let index = Path::new(&dir).join("index");
        if index.is_file() { self.with_index(index).records(&["ls-files", "--sparse", "-z"]) } else { Ok(Vec::new()) }
    }

    /// The file on disk that git calls `name`.
    pub(super) fn file(&self, name: &[u8]) -> PathBuf {
        self.top.join(name.to_path_lossy())
    }

    fn command(&self) -> io::Result<Command> {
        let mut command = self.sandbox.environment.command(&self.program).into_std();
        command.current_dir(&self.top).env("PATH", self.sandbox.trusted_path()?);
        if let Some(dir) = &self.dir {
            command.arg("--git-dir").arg(dir).arg("--work-tree").arg(&self.top);
        }
        command.envs(self.index.iter().map(|index| ("GIT_INDEX_FILE", index)));
        command.envs(self.objects.iter().map(|objects| ("GIT_OBJECT_DIRECTORY", objects)));
        command.env("GIT_CONFIG_COUNT", self.settings.len().to_string());
        for (n, (key, value)) in self.settings.iter().enumerate() {
            command.env(format!("GIT_CONFIG_KEY_{n}"), key).env(format!("GIT_CONFIG_VALUE_{n}"), value);
        }
        for role in ["AUTHOR", "COMMITTER"] {
            command.env(format!("GIT_{role}_NAME"), "Depute").env(format!("GIT_{role}_EMAIL"), "depute@localhost");
        }
        // Out of the terminal's group, so that Ctrl-C cannot leave a merge half written.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command)
    }
}

/// Git LFS takes no command from the folder, and without it a worktree would hold only pointers.
fn is_lfs(filter: &str) -> bool {
    let is_usual = |word| ["clean", "smudge", "filter-process", "--skip", "--", "%f"].contains(&word);
    filter.strip_prefix("git-lfs ").is_some_and(|arguments| arguments.split(' ').all(is_usual))
}

pub(super) fn failure(command: &str, output: &Output) -> io::Error {
    io::Error::other(format!("`git {command}` failed: {:.2000}", output.stderr.trim_ascii().to_str_lossy()))
}
