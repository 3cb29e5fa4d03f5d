//! The parts of the hidden home folder that builds need: compilers, interpreters, their packages, and git's settings.
//!
//! The credentials that lie among them stay hidden like any other secret.

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
};

use crate::{
    git::{Config, Repository},
    paths::{real_path, with_real_parent},
    setup::Setup,
};

const IN_HOME: &str = ".asdf .bun .cabal .cargo .conda/envs .conda/pkgs .deno .dotnet .elan .fnm .gem .ghcup \
    .gitattributes .gitconfig .gitignore .goenv .gradle/caches .gradle/jdks .gradle/wrapper .ivy2/cache .jenv .julia \
    .juliaup .local/bin .local/lib .local/pipx .m2/repository .m2/wrapper .mix .nix-profile .node-version .nodenv .npm \
    .npm-global .npmrc .nuget/packages .nvm .nvmrc .opam .pixi .pnpm-store .pub-cache .pyenv .python-version .rbenv \
    .ruby-version .rustup .rvm .rye .sdkman .stack .tool-versions .venv .venvs .virtualenvs .volta .yarn anaconda3 \
    go/bin go/pkg mambaforge micromamba miniconda3 miniforge3 sdk";

/// Each of the XDG folders: its variable, its usual place, and the toolchains in it.
const IN_XDG_FOLDERS: [(&str, &str, &str); 3] = [
    (
        "XDG_CACHE_HOME",
        ".cache",
        "Cypress bazelisk coursier deno huggingface/hub ms-playwright node node-gyp pip pnpm pre-commit prisma puppeteer \
         pypoetry/virtualenvs torch uv yarn zig",
    ),
    ("XDG_CONFIG_HOME", ".config", "git go/env mise nvm pip uv"),
    ("XDG_DATA_HOME", ".local/share", "fnm gem hatch mamba mise pdm pipx pnpm pypoetry/venv uv virtualenvs"),
];

/// The variables that say where a toolchain is.
const VARIABLES: &str = "CARGO_HOME CONDA_PREFIX GIT_CONFIG_GLOBAL GOROOT JAVA_HOME NODE_EXTRA_CA_CERTS NVM_DIR PYENV_ROOT \
    RUSTUP_HOME SSL_CERT_DIR SSL_CERT_FILE VIRTUAL_ENV VOLTA_HOME";

/// What a program in `PREFIX/bin` looks for in `PREFIX`. The prefix may be a project of the user's, so it is not shown
/// whole.
const BESIDE_PROGRAMS: [&str; 7] = ["conda-meta", "include", "lib", "lib64", "libexec", "pyvenv.cfg", "share"];

/// Those that exist in the user's home folder.
#[derive(Debug, Default)]
pub(super) struct Toolchains(Vec<PathBuf>);

impl Toolchains {
    pub(super) fn find(setup: &Setup) -> Self {
        let Some(home) = &setup.places().user_home else { return Self::default() };
        let variable = |name: &str| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());

        let mut found: Vec<_> = IN_HOME.split(' ').map(|name| home.join(name)).collect();
        for (name, usual, inside) in IN_XDG_FOLDERS {
            let folder = variable(name).unwrap_or_else(|| home.join(usual));
            found.extend(inside.split(' ').map(|name| folder.join(name)));
        }
        found.extend(VARIABLES.split(' ').filter_map(variable));
        found.extend(variable("GOPATH").into_iter().flat_map(|path| [path.join("bin"), path.join("pkg")]));
        found.extend(program_folders(setup, home).iter().flat_map(|folder| with_its_prefix(folder, home)));
        found.extend(named_by_git(setup));

        // A symlink, as dotfile managers make, appears under its own name as what it leads to.
        let existing = found.into_iter().filter(|path| path.exists());
        let spellings = existing.flat_map(|path| [from_real_home(home, setup, &path), with_real_parent(&path)]);
        let inside: BTreeSet<_> = spellings.flatten().filter(|path| path.starts_with(home) && path != home).collect();
        Self(inside.into_iter().collect())
    }

    pub(super) fn paths(&self) -> &[PathBuf] {
        &self.0
    }
}

/// A path below the home folder, spelled from that folder's real path.
fn from_real_home(home: &Path, setup: &Setup, path: &Path) -> Option<PathBuf> {
    let given = setup.paths.user_home.as_deref()?;
    let inside = path.strip_prefix(given).or_else(|_| path.strip_prefix(home)).ok()?;
    Some(home.join(inside)).filter(|path| crate::paths::is_plain(path))
}

/// The folders of `PATH`, and those that symlinks in them lead to, as with programs that pipx has installed.
fn program_folders(setup: &Setup, home: &Path) -> BTreeSet<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let listed: Vec<_> = env::split_paths(&path).filter(|folder| folder.is_absolute()).collect();
    let places = setup.places();
    let mut folders = BTreeSet::new();
    for folder in listed {
        let Ok(real) = fs::canonicalize(&folder) else { continue };
        // An agent could leave a link to anything in a folder that it can write.
        if places.is_open_to_agents(&folder) || places.is_open_to_agents(&real) {
            continue;
        }
        if real.starts_with(home) {
            folders.extend(link_targets_in(&real));
        }
        folders.extend([folder, real]);
    }
    folders
}

/// What the symlinks in `folder` lead to. A program in a `bin` stands for that whole folder.
fn link_targets_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let targets = entries.filter(|path| path.is_symlink()).filter_map(|link| fs::canonicalize(link).ok());
    targets.map(|target| if target.parent().is_some_and(is_bin) { target.with_file_name("") } else { target })
}

fn is_bin(folder: &Path) -> bool {
    folder.ends_with("bin")
}

/// A folder of programs, and what those programs look for beside it.
fn with_its_prefix(folder: &Path, home: &Path) -> Vec<PathBuf> {
    // `~/share` and `~/.local/share` are the user's data.
    let prefix = folder.parent().filter(|prefix| is_bin(folder) && *prefix != home && !prefix.ends_with(".local"));
    let beside = prefix.into_iter().flat_map(|prefix| BESIDE_PROGRAMS.map(|name| prefix.join(name)));
    beside.chain([folder.components().collect()]).collect()
}

/// The files that the user's git settings refer to, without which git would see another repository than they do.
fn named_by_git(setup: &Setup) -> Vec<PathBuf> {
    let Some(repository) = Repository::at(&setup.places().top) else { return Vec::new() };
    let config = Config::of(setup, &repository);
    let lists = config.entries.iter().filter(|it| ["core.excludesfile", "core.attributesfile"].contains(&&*it.key));
    let files = lists.map(|entry| entry.path_from(&repository.top, setup)).chain(config.includes(setup));
    let hidden = setup.hidden_folders();
    files.filter(|file| file.is_file() && !hidden.hold(file)).collect()
}

/// Whether git reads its settings from this real path, wherever the user keeps them. It stops if it cannot.
pub(super) fn is_git_setting(setup: &Setup, path: &Path) -> bool {
    let places =
        [("GIT_CONFIG_GLOBAL", ""), ("GIT_CONFIG_SYSTEM", ""), ("HOME", ".gitconfig"), ("XDG_CONFIG_HOME", "git")];
    let usual =
        places.into_iter().filter_map(|(variable, inside)| Some(Path::new(&env::var_os(variable)?).join(inside)));
    let named = usual.chain(named_by_git(setup)).filter(|place| place.is_absolute());
    named.filter_map(|place| real_path(&place).ok()).any(|place| path.starts_with(place))
}
