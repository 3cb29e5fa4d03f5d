//! What a repository's index and configuration say, kept until their files change.

use std::{
    collections::{HashMap, HashSet},
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use bstr::{BString, ByteSlice};
use parking_lot::Mutex;

use super::Git;
use crate::{paths::Version, setup::Setup};

/// A checkout, and where git keeps its own files for it.
#[derive(Clone, Debug)]
pub(crate) struct Repository {
    pub(crate) top: PathBuf,
    /// Holds `HEAD` and the index.
    pub(crate) git_folder: PathBuf,
    /// Holds the objects and the configuration. Only a linked worktree has one apart from its git folder.
    pub(crate) common_folder: PathBuf,
}

impl Repository {
    /// The repository whose top is this very folder.
    pub(crate) fn at(top: &Path) -> Option<Self> {
        let dot_git = top.join(".git");
        let git_folder = match dot_git.metadata().ok()? {
            it if it.is_file() => top.join(first_line(&dot_git)?.strip_prefix(b"gitdir: ")?.to_path().ok()?),
            _ => dot_git,
        };
        Self::with_git_folder(top, &git_folder)
    }

    pub(crate) fn with_git_folder(top: &Path, git_folder: &Path) -> Option<Self> {
        let git_folder = fs::canonicalize(git_folder).ok().filter(|folder| folder.join("HEAD").exists())?;
        let common_folder = match first_line(&git_folder.join("commondir")) {
            Some(line) => fs::canonicalize(git_folder.join(line.to_path().ok()?)).ok()?,
            None => git_folder.clone(),
        };
        Some(Self { top: top.into(), git_folder, common_folder })
    }

    pub(crate) fn git<'a>(&self, setup: &'a Setup) -> Git<'a> {
        Git::new(setup, &self.git_folder, &self.top)
    }

    /// The folders that hold its objects: its own, and those that it borrows from. Empty ones are left out.
    #[cfg(feature = "shell")]
    pub(crate) fn object_stores(&self) -> Vec<PathBuf> {
        let (mut stores, mut ahead) = (Vec::new(), vec![self.common_folder.join("objects")]);
        while let Some(folder) = ahead.pop() {
            let Some(store) = fs::canonicalize(folder).ok().filter(|store| !stores.contains(store)) else { continue };
            let alternates = fs::read(store.join("info/alternates")).unwrap_or_default();
            ahead.extend(alternates.lines().map(|line| store.join(line.to_path_lossy())));
            stores.push(store);
        }
        let has_objects =
            |store: &PathBuf| fs::read_dir(store).into_iter().flatten().flatten().any(|it| it.file_name() != "info");
        stores.into_iter().filter(has_objects).collect()
    }
}

fn first_line(file: &Path) -> Option<BString> {
    fs::read(file).ok()?.lines().next().map(BString::from)
}

/// The paths in an index, from the repository's top.
#[derive(Debug, Default)]
pub(crate) struct Tracked {
    files: HashSet<BString>,
    /// Those of them that are symlinks.
    pub(crate) links: Vec<PathBuf>,
}

impl Tracked {
    pub(crate) fn contains(&self, name: &Path) -> bool {
        self.files.contains(name.as_os_str().as_encoded_bytes().as_bstr())
    }

    fn read(git: &Git<'_>) -> io::Result<Self> {
        let mut tracked = Self::default();
        for record in git.records(&["ls-files", "--stage", "--sparse", "-z"])? {
            let Some((about, name)) = record.split_once_str("\t") else { continue };
            if about.starts_with(b"120000") {
                tracked.links.push(name.to_path_lossy().into());
            }
            tracked.files.insert(name.into());
        }
        Ok(tracked)
    }
}

/// Every setting that git would heed in a repository, in the order in which it reads them.
#[derive(Debug, Default)]
pub(crate) struct Config {
    pub(crate) entries: Vec<ConfigEntry>,
}

#[derive(Debug)]
pub(crate) struct ConfigEntry {
    /// With its section and its last part in lower case.
    pub(crate) key: String,
    pub(crate) value: String,
    /// The file that sets it.
    pub(crate) file: PathBuf,
    /// Whether that is the repository's own, and not the user's or the system's.
    #[cfg_attr(not(feature = "worktree"), expect(dead_code))]
    pub(crate) is_local: bool,
}

impl Config {
    fn read(git: &Git<'_>, top: &Path) -> io::Result<Self> {
        let records = git.records(&["config", "--list", "--show-scope", "--show-origin", "-z"])?;
        let entry = |[scope, origin, setting]: &[BString; 3]| {
            let setting = setting.to_str_lossy();
            // A key without a value is a switch that is on.
            let (key, value) = setting.split_once('\n').unwrap_or((&setting, "true"));
            let file = top.join(origin.strip_prefix(b"file:")?.to_path_lossy());
            Some(ConfigEntry {
                key: key.into(),
                value: value.into(),
                file,
                is_local: scope == "local" || scope == "worktree",
            })
        };
        Ok(Self { entries: records.as_chunks().0.iter().filter_map(entry).collect() })
    }

    /// The files that it includes, or would under some condition. They need not exist.
    pub(crate) fn includes(&self, setup: &Setup) -> impl Iterator<Item = PathBuf> {
        let is_include = |key: &str| key == "include.path" || (key.starts_with("includeif.") && key.ends_with(".path"));
        let includes = self.entries.iter().filter(move |entry| is_include(&entry.key));
        includes.filter_map(|entry| Some(entry.path_from(entry.file.parent()?, setup)))
    }
}

impl ConfigEntry {
    /// The value as a path, which starts from `folder` unless it is absolute or begins with `~/`.
    pub(crate) fn path_from(&self, folder: &Path, setup: &Setup) -> PathBuf {
        match (self.value.strip_prefix("~/"), &setup.paths.user_home) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => folder.join(&self.value),
        }
    }
}

/// Asking git takes longer than most commands, so its answers are kept for all agents.
///
/// Where git fails or is missing, a repository tracks nothing and has no settings. That hides more, and git could not
/// run anything there either.
#[derive(Debug, Default)]
pub(crate) struct FactCache {
    tracked: Cache<Tracked>,
    configs: Cache<Config>,
}

impl FactCache {
    pub(crate) fn tracked(&self, setup: &Setup, repository: &Repository) -> Arc<Tracked> {
        let index = repository.git_folder.join("index");
        self.tracked.get(&repository.top, vec![index], || Ok((Tracked::read(&repository.git(setup))?, Vec::new())))
    }

    pub(crate) fn config(&self, setup: &Setup, repository: &Repository) -> Arc<Config> {
        let own = vec![repository.common_folder.join("config"), repository.git_folder.join("config.worktree")];
        self.configs.get(&repository.top, own, || {
            let config = Config::read(&repository.git(setup), &repository.top)?;
            let files = config.entries.iter().map(|entry| entry.file.clone()).chain(config.includes(setup));
            let files: HashSet<_> = files.collect();
            Ok((config, files.into_iter().collect()))
        })
    }
}

/// By the repository's top.
#[derive(Debug, Default)]
struct Cache<T>(Mutex<HashMap<PathBuf, Cached<T>>>);

#[derive(Debug)]
struct Cached<T> {
    value: Arc<T>,
    sources: Vec<(PathBuf, Option<Version>)>,
}

impl<T: Default> Cache<T> {
    /// `read` also names the files that it turned out to rest on, besides `sources`.
    fn get(&self, top: &Path, sources: Vec<PathBuf>, read: impl FnOnce() -> io::Result<(T, Vec<PathBuf>)>) -> Arc<T> {
        let version = |file: &Path| file.metadata().ok().as_ref().map(Version::from);
        let with_version = |file: PathBuf| (file.clone(), version(&file));
        let mut all = self.0.lock();
        if let Some(known) = all.get(top).filter(|it| it.sources.iter().all(|(file, then)| version(file) == *then)) {
            return known.value.clone();
        }
        // Taken first, so that a change during the read is seen the next time.
        let mut sources: Vec<_> = sources.into_iter().map(with_version).collect();
        let Ok((value, more)) = read() else { return Arc::default() };
        sources.extend(more.into_iter().map(with_version));
        let value = Arc::new(value);
        all.insert(top.into(), Cached { value: value.clone(), sources });
        value
    }
}
