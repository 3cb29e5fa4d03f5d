//! A worktree in use: its files and the borrowed ones, at the workspace's path.
//!
//! All who use one worktree in this process share one mount, since the kernel does not keep two overlays on the same
//! folder in step.

mod mask;
mod staleness;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use depute_config::patterns::PathPattern;
use depute_os::{Layers, View};
use parking_lot::Mutex;

use self::{mask::Mask, staleness::BuildWatch};
use crate::{
    claim::{Claim, Purpose},
    setup::Setup,
    store::{
        copy::Source,
        layout::Layout,
        start::{self, Origin, Start},
    },
};

/// A project with one of these can be installed in a way that names its folder, here or anywhere on the machine.
const INSTALLED_BY_PATH: [&str; 3] = ["pyproject.toml", "setup.cfg", "setup.py"];
/// A borrowed folder with one of these has the workspace's path written into its files.
const BUILT_FOR_ONE_PATH: [&str; 4] = ["CMakeCache.txt", "build.ninja", "conda-meta", "pyvenv.cfg"];

#[derive(Debug)]
pub(crate) struct Mounted {
    layout: Layout,
    origin: Origin,
    /// Without a view, the file tools still work, on the worktree's own folder.
    view: Result<Arc<View>, String>,
    view_top: PathBuf,
    mask: Mutex<Mask>,
    builds: Mutex<BuildWatch>,
    written: Mutex<BTreeSet<PathBuf>>,
    /// The overlay's work folder. It is declared after the view, so that it is dropped after it.
    _work_folder: Option<Claim>,
}

impl Mounted {
    /// The worktree that holds a real path, and the path from its top.
    pub(crate) fn around<'a>(setup: &Setup, path: &'a Path) -> io::Result<Option<(Arc<Self>, &'a Path)>> {
        static IN_USE: Mutex<BTreeMap<PathBuf, Weak<Mounted>>> = Mutex::new(BTreeMap::new());
        let Some((layout, inside)) = Layout::around(setup, path) else { return Ok(None) };
        let origin: Origin = start::load(&layout.origin_file())?;

        let mut in_use = IN_USE.lock();
        in_use.retain(|_, mounted| mounted.strong_count() > 0);
        // An agent can get a new worktree at the path of its last one.
        let known = in_use.get(&layout.top).and_then(Weak::upgrade).filter(|it| it.origin.made_at == origin.made_at);
        let mounted = match known {
            Some(mounted) => mounted,
            None => Arc::new(Self::new(setup, layout, origin)?),
        };
        in_use.insert(mounted.layout.top.clone(), Arc::downgrade(&mounted));
        mounted.refresh()?;
        Ok(Some((mounted, inside)))
    }

    pub(crate) fn new(setup: &Setup, layout: Layout, origin: Origin) -> io::Result<Self> {
        let mut layers = Layers { at: origin.shown_at().into(), upper: layout.top.clone(), ..Layers::default() };
        layers.kept = kept_folders(setup, &layout, &origin)?;
        let mut mask = Mask::default();
        let mut work_folder = None;
        if origin.is_overlaid {
            mask = Mask::new(layout.mask(), &origin)?;
            layers.lower = [vec![layout.mask()], origin.sources()].concat();
            let claim = Claim::new(setup, Purpose::Scratch)?;
            layers.work = claim.path().into();
            work_folder = Some(claim);
        }
        let view = match View::new(&layers) {
            Err(cause) if origin.is_overlaid => {
                return Err(io::Error::other(format!(
                    "the worktree cannot borrow the workspace's ignored files: {cause}"
                )));
            }
            view => view.map(Arc::new).map_err(|cause| cause.to_string()),
        };
        Ok(Self {
            view_top: view.as_ref().map_or_else(|_| layout.top.clone(), |view| view.top()),
            written: layout.written()?.into(),
            builds: BuildWatch::new(&origin).into(),
            mask: mask.into(),
            _work_folder: work_folder,
            layout,
            origin,
            view,
        })
    }

    /// The top as the agent knows it.
    pub(crate) fn shown_at(&self) -> &Path {
        self.origin.shown_at()
    }

    /// The top as this process reaches it, borrowed files and all.
    pub(crate) fn view_top(&self) -> &Path {
        &self.view_top
    }

    /// The top of the folder that holds all but the borrowed files.
    pub(crate) fn own_files(&self) -> &Path {
        &self.layout.top
    }

    /// Whether the worktree itself has the file `name`, and does not merely borrow it.
    pub(crate) fn has_own(&self, name: &Path) -> bool {
        self.layout.top.join(name).symlink_metadata().is_ok()
    }

    pub(crate) fn view(&self) -> io::Result<Arc<View>> {
        let unseen = |cause| io::Error::other(format!("the worktree cannot be shown at the workspace's path: {cause}"));
        self.view.clone().map_err(unseen)
    }

    pub(crate) fn lent_objects(&self) -> PathBuf {
        self.layout.lent()
    }

    pub(crate) fn origin(&self) -> &Origin {
        &self.origin
    }

    /// The layers under its own files, which a worktree that is made from it needs too.
    pub(crate) fn lower_layers(&self) -> Vec<PathBuf> {
        if self.origin.is_overlaid { [vec![self.layout.mask()], self.origin.sources()].concat() } else { Vec::new() }
    }

    /// Hides the files that have been added to the source since the last call.
    pub(crate) fn refresh(&self) -> io::Result<()> {
        let has_changed = self.mask.lock().refresh()?;
        if has_changed { self.view()?.forget_lower_files() } else { Ok(()) }
    }

    /// Shows the next command what has been installed in the borrowed folders, and keeps what has been built there from
    /// passing for the agent's.
    pub(crate) fn prepare_for_command(&self) -> io::Result<()> {
        if self.origin.is_overlaid {
            self.view()?.forget_lower_files()?;
        }
        self.builds.lock().check(&self.layout, &self.origin, &self.view_top)
    }

    /// Whether the file at `path` is a borrowed one that someone else has built since the command began.
    pub(crate) fn is_foreign_build(&self, path: &Path) -> bool {
        let name = path.strip_prefix(self.shown_at());
        name.is_ok_and(|name| self.builds.lock().is_foreign_build(name, &self.layout, &self.view_top))
    }

    /// Notes that the agent is about to write this file on purpose.
    pub(crate) fn note_written(&self, name: &Path) -> io::Result<()> {
        let mut written = self.written.lock();
        if !written.contains(name) {
            Source::new(&self.view_top)?.copy_over(name, &self.layout.before_writing())?;
            self.layout.add_written(name)?;
            written.insert(name.into());
        }
        Ok(())
    }

    /// Whether `worktree.copy` names this very file.
    pub(crate) fn copies_by_name(&self, setup: &Setup, path: &Path) -> bool {
        let mut patterns = setup.settings.worktree.copy.iter().filter_map(|glob| glob.parse::<PathPattern>().ok());
        path.starts_with(self.shown_at()) && patterns.any(|it| it.names(setup.places().for_rules(path, false)))
    }

    /// Without a view, commands can only run at the worktree's own path. This fails if they might then run the user's
    /// code in place of the agent's.
    pub(crate) fn check_runs_at_own_path(&self, setup: &Setup) -> io::Result<()> {
        let start: Start = start::load(&self.layout.start_file())?;
        let project =
            start.keys().map(PathBuf::from).find(|name| INSTALLED_BY_PATH.iter().any(|it| name.ends_with(it)));
        // A folder that ignores itself is borrowed entry by entry.
        let folders = self.origin.borrowed().flat_map(|name| name.ancestors().take(2));
        let markers = folders.flat_map(|folder| BUILT_FOR_ONE_PATH.map(|name| folder.join(name)));
        let file = project.into_iter().chain(markers).find(|name| self.has_own(name));

        let leads_to_source = |value: &_| std::env::split_paths(value).any(|path| path.starts_with(self.shown_at()));
        let variable = setup.environment.variables().find(|(name, value)| name != "HOME" && leads_to_source(value));
        let variable = variable.map(|(name, _)| name);
        let Some(sign) = file.map(PathBuf::into_os_string).or(variable) else { return Ok(()) };
        let why = format!("At another path, `{}` could make it run the user's files", sign.display());
        self.view().map(drop).map_err(|cause| io::Error::other(format!("{cause}. {why}")))
    }
}

/// What the view would cover and commands still need, each with the folder that is to show it.
fn kept_folders(setup: &Setup, layout: &Layout, origin: &Origin) -> io::Result<Vec<(PathBuf, PathBuf)>> {
    let mut kept = Vec::new();
    let home = &setup.places().home;
    if let Ok(inside) = home.strip_prefix(origin.shown_at()) {
        fs::create_dir_all(layout.top.join(inside))?;
        kept.push((home.clone(), home.clone()));
    }
    for (index, store) in origin.object_stores.iter().map(Path::new).enumerate().filter(|(_, store)| store.is_dir()) {
        // Git complains of a place for objects that does not exist, even if it finds them in another.
        if let Ok(inside) = store.strip_prefix(origin.shown_at()) {
            fs::create_dir_all(layout.top.join(inside))?;
        }
        kept.push((store.into(), layout.lent().join(index.to_string())));
    }
    Ok(kept)
}
