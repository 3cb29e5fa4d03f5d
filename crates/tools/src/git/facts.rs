//! What a repository's index and configuration say, kept until their files change.

use std::{
    collections::{BTreeMap, HashSet},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use bstr::{BString, ByteSlice};
use parking_lot::Mutex;

use super::{command::Git, repository::Repository};
use crate::{paths::Version, setup::Setup};

/// How many repositories are remembered. A host that lives long meets a new one with each worktree.
const MAX_CACHED: usize = 512;

/// The paths in an index, from the repository's top.
#[derive(Debug, Default)]
pub(crate) struct Tracked {
    files: HashSet<BString>,
    /// The tracked files that are symlinks.
    pub(crate) links: Vec<PathBuf>,
    pub(crate) submodules: Vec<PathBuf>,
}

impl Tracked {
    pub(crate) fn of(setup: &Setup, repository: &Repository) -> Arc<Self> {
        static KNOWN: Cache<Tracked> = Cache::new();
        let index = repository.git_folder.join("index");
        KNOWN.get(&repository.top, vec![index], || Ok((Self::read(&repository.git(setup))?, Vec::new())))
    }

    pub(crate) fn contains(&self, name: &Path) -> bool {
        self.files.contains(name.as_os_str().as_encoded_bytes().as_bstr())
    }

    #[cfg(feature = "worktree")]
    pub(crate) fn names(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().filter_map(|name| name.to_path().ok())
    }

    fn read(git: &Git<'_>) -> io::Result<Self> {
        let mut tracked = Self::default();
        for record in git.records(&["ls-files", "--stage", "--sparse", "-z"])? {
            let Some((about, name)) = record.split_once_str("\t") else { continue };
            // A record begins with git's mode, which tells symlinks and submodules from files.
            if about.starts_with(b"120000") {
                tracked.links.push(name.to_path_lossy().into());
            } else if about.starts_with(b"160000") {
                tracked.submodules.push(name.to_path_lossy().into());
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
    pub(crate) fn of(setup: &Setup, repository: &Repository) -> Arc<Self> {
        static KNOWN: Cache<Config> = Cache::new();
        let own = vec![repository.common_folder.join("config"), repository.git_folder.join("config.worktree")];
        KNOWN.get(&repository.top, own, || {
            let config = Self::read(&repository.git(setup), &repository.top)?;
            let mut files: HashSet<_> = config.entries.iter().map(|entry| entry.file.clone()).collect();
            files.extend(config.includes(setup));
            Ok((config, files.into_iter().collect()))
        })
    }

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

/// Asking git takes longer than most commands, so its answers are kept for all agents, by the repository's top.
///
/// Where git fails or is missing, a repository tracks nothing and has no settings. That hides more, and git could not
/// run anything there either.
#[derive(Debug)]
struct Cache<T>(Mutex<BTreeMap<PathBuf, Cached<T>>>);

#[derive(Debug)]
struct Cached<T> {
    value: Arc<T>,
    sources: Vec<(PathBuf, Option<Version>)>,
}

impl<T: Default> Cache<T> {
    const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// `read` also names the files that it turned out to rest on, besides `sources`.
    fn get(&self, top: &Path, sources: Vec<PathBuf>, read: impl FnOnce() -> io::Result<(T, Vec<PathBuf>)>) -> Arc<T> {
        let version = |file: &Path| file.metadata().ok().as_ref().map(Version::from);
        let with_version = |file: PathBuf| {
            let now = version(&file);
            (file, now)
        };
        let mut all = self.0.lock();
        if let Some(known) = all.get(top)
            && known.sources.iter().all(|(file, then)| version(file) == *then)
        {
            return known.value.clone();
        }
        // Taken first, so that a change during the read is seen the next time.
        let mut sources: Vec<_> = sources.into_iter().map(with_version).collect();
        let Ok((value, more)) = read() else { return Arc::default() };
        sources.extend(more.into_iter().map(with_version));
        let value = Arc::new(value);
        if all.len() >= MAX_CACHED {
            all.clear();
        }
        all.insert(top.into(), Cached { value: value.clone(), sources });
        value
    }
}
