//! Which folders hold definitions, and which file gets a name that several claim.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use depute_config::Paths;

use crate::{
    Definitions, Diagnostic, Format, Severity,
    claude_hooks::read::HookSite,
    diagnostic::Finding,
    folder::Folder,
    load::{Loaded, Source},
    restrictions,
    targets::Directory,
};

/// Each product's folders in a folder of the project, first choice first.
const IN_WORKSPACE: &[(&str, Format)] = &[
    (".depute/agents", Format::Native),
    (".claude/agents", Format::ClaudeCode),
    (".codex/agents", Format::Codex),
    (".opencode/agent", Format::OpenCode),
    (".opencode/agents", Format::OpenCode),
    (".gemini/agents", Format::GeminiCli),
    (".github/agents", Format::Copilot),
];

/// Each product's folders in the user's home folder.
const IN_USER_HOME: &[(&str, Format)] = &[
    (".claude/agents", Format::ClaudeCode),
    (".codex/agents", Format::Codex),
    (".config/opencode/agent", Format::OpenCode),
    (".config/opencode/agents", Format::OpenCode),
    (".gemini/agents", Format::GeminiCli),
    (".copilot/agents", Format::Copilot),
];

/// The definitions that loaded, and everything there is to say about the files.
#[derive(Clone, Debug, Default)]
pub struct Discovery {
    /// The agents.
    pub definitions: Definitions,
    /// In the order of the folders, then of the files, then of their lines.
    pub diagnostics: Vec<Diagnostic>,
}

/// Loads the agents of the project's folders from the workspace up, then `$DEPUTE_HOME/agents` and the folders in the
/// user's home. Each of `dirs` (the `agents.dirs` setting) comes after the project folder that holds it, or else after
/// them all. It also loads what [`discover_restrictions`] does. It only reads, and one bad file never hides another.
///
/// The first file to claim a name keeps it even if it does not load, since a namesake may have wider permissions.
pub fn discover(paths: &Paths, dirs: &[PathBuf]) -> Discovery {
    load_all(paths, dirs, false)
}

/// Loads what [`discover`] does, for a host that runs Claude Code's command hooks. Agents keep the tools that trusted
/// hooks guard, so the host must run every trusted one of [`Definitions::claude_hooks`].
pub fn discover_with_hooks(paths: &Paths, dirs: &[PathBuf]) -> Discovery {
    load_all(paths, dirs, true)
}

fn load_all(paths: &Paths, dirs: &[PathBuf], runs_hooks: bool) -> Discovery {
    let mut seen = HashSet::new();
    let mut claims = Claims::default();
    for (project_folder, folder) in folders(paths, dirs).into_iter().filter(|(_, folder)| folder.is_expected()) {
        // The workspace may be the home folder, and one product's folder a link to another's.
        let is_repeat = fs::canonicalize(&folder.path).is_ok_and(|real| !seen.insert(real));
        if is_repeat {
            continue;
        }
        let site = HookSite { paths, folder: project_folder.as_ref().unwrap_or(&paths.workspace) };
        let mut files = folder.load(runs_hooks.then_some(site));
        if let Some(above) = project_folder.filter(|folder| *folder != paths.workspace) {
            for file in &mut files {
                file.start_paths_from(&above, paths);
            }
        }
        claims.add(files);
    }
    Discovery::of(claims.files).with_settings(paths, runs_hooks)
}

/// Loads no agent, but only the [`Restriction`](crate::Restriction)s in the project's settings for Claude Code, opencode
/// and Gemini CLI. They bind the definitions that are inserted later.
pub fn discover_restrictions(paths: &Paths) -> Discovery {
    Discovery::default().with_settings(paths, false)
}

/// Reads one text as a file of `format`. Nothing is read from `path`: it labels the diagnostics, and names an agent
/// that has no other name. The result holds one definition or none.
///
/// Globs in its delegation rules can match no other agent, though a bare `*` stays [`All`](crate::Targets::All).
pub fn parse(path: &Path, text: &str, format: Format) -> Discovery {
    let file_name = path.file_name().map_or(path, Path::new);
    let mut file = Source::new(path, file_name, Some(format)).load(text);
    if file.name.is_none() {
        let finding = Finding::new(None, "the text defines no agent", "give it a header with a description");
        file = Loaded::nameless(path, finding);
    }
    Discovery::of(vec![file])
}

/// The folders of agents, first choice first, each with the project folder from which its path rules start.
fn folders(paths: &Paths, dirs: &[PathBuf]) -> Vec<(Option<PathBuf>, Folder)> {
    let roots = paths.settings_folders();
    let mut folders = Vec::new();
    for folder in project_folders(paths, &roots, dirs) {
        let nearest_root = roots.iter().rev().find(|root| folder.path.starts_with(root));
        folders.push((nearest_root.cloned(), folder));
    }
    // The user's own agents are for every project, so their paths start from the workspace.
    folders.extend(user_folders(paths).into_iter().map(|folder| (None, folder)));
    folders
}

/// The products' folders in each of `roots`, from the workspace up, with the folders of `agents.dirs` among them.
fn project_folders(paths: &Paths, roots: &[PathBuf], dirs: &[PathBuf]) -> Vec<Folder> {
    let mut unplaced: Vec<_> = dirs.iter().map(|dir| named_folder(paths.resolve(dir))).collect();
    let mut folders = Vec::new();
    for root in roots.iter().rev() {
        folders.extend(product_folders(root, IN_WORKSPACE));
        // The setting's own order holds, so all that stands before a folder of this root comes with it.
        if let Some(last) = unplaced.iter().rposition(|folder| folder.path.starts_with(root)) {
            folders.extend(unplaced.drain(..=last));
        }
    }
    folders.extend(unplaced);
    folders
}

fn user_folders(paths: &Paths) -> Vec<Folder> {
    let mut folders = vec![Folder::of_product(paths.home.join("agents"), Format::Native)];
    if let Some(home) = &paths.user_home {
        folders.extend(product_folders(home, IN_USER_HOME));
    }
    folders
}

fn product_folders(root: &Path, table: &[(&str, Format)]) -> impl Iterator<Item = Folder> {
    table.iter().map(|&(path, format)| Folder::of_product(root.join(path), format))
}

/// A folder of `agents.dirs`. If it is named as a product's folder is, its files have that product's format.
fn named_folder(path: PathBuf) -> Folder {
    let known = IN_WORKSPACE.iter().chain(IN_USER_HOME).find(|(tail, _)| path.ends_with(tail));
    Folder::named(path, known.map(|&(_, format)| format))
}

impl Discovery {
    /// Adds what the project's settings for other products hold.
    fn with_settings(mut self, paths: &Paths, runs_hooks: bool) -> Self {
        let found = restrictions::load(paths, runs_hooks);
        self.definitions.restrictions = found.restrictions;
        self.definitions.claude_hooks.splice(..0, found.hooks);
        self.diagnostics.extend(found.diagnostics);
        self
    }

    /// Collects files with distinct names, now that their delegation rules can be matched against those names.
    pub(crate) fn of(files: Vec<Loaded>) -> Self {
        let directory = Directory::of(files.iter().filter_map(|file| file.agent.as_ref()));
        let mut discovery = Self::default();
        for file in files {
            discovery.diagnostics.extend(file.diagnostics);
            match (file.agent, file.name) {
                (Some(mut agent), _) => {
                    let hooks = agent.hooks.take().map(|hooks| hooks.of_agent(&agent.definition.name));
                    discovery.definitions.insert(directory.link(agent));
                    discovery.definitions.claude_hooks.extend(hooks);
                }
                (None, Some(name)) => discovery.definitions.withhold(&name),
                (None, None) => {}
            }
        }
        discovery
    }
}

/// The files so far, and which of them holds each name.
#[derive(Default)]
struct Claims {
    files: Vec<Loaded>,
    /// For each name, the index of its file.
    holders: HashMap<String, usize>,
}

impl Claims {
    /// Takes one folder's files.
    fn add(&mut self, files: Vec<Loaded>) {
        let first = self.files.len();
        self.files.extend(files);
        // Among namesakes, the file that is called after the name has the best claim, and next a broken one.
        let mut order: Vec<_> = (first..self.files.len()).collect();
        order.sort_by_cached_key(|&index| {
            let file = &self.files[index];
            (file.name.as_ref() != Some(&file.path_name), file.agent.is_some())
        });
        // All claim before any yields, since one that yields may take the name of its path only if that is still free.
        let mut beaten = Vec::new();
        for index in order {
            if let Some(holder) = self.claim(index) {
                beaten.push((index, holder));
            }
        }
        for (index, holder) in beaten {
            self.yield_to(holder, index, holder >= first);
        }
    }

    /// Gives a file its name, or returns the file that already has it.
    fn claim(&mut self, index: usize) -> Option<usize> {
        let name = self.files[index].name.clone()?;
        let holder = *self.holders.entry(name).or_insert(index);
        (holder != index).then_some(holder)
    }

    /// A namesake in the same folder is another agent, and goes by its path. One in a later folder is shadowed.
    fn yield_to(&mut self, holder: usize, index: usize, same_folder: bool) {
        let state = if self.files[holder].agent.is_some() { "" } else { ", which did not load" };
        let holder = format!("{}{state}", self.files[holder].path.display());
        let file = &mut self.files[index];
        let Some(mut agent) = file.agent.take() else { return };
        let name = agent.definition.name.clone();
        let message = if same_folder && file.has_usable_path_name() && !self.holders.contains_key(&file.path_name) {
            self.holders.insert(file.path_name.clone(), index);
            agent.definition.name.clone_from(&file.path_name);
            file.agent = Some(agent);
            file.name = Some(file.path_name.clone());
            for diagnostic in &mut file.diagnostics {
                diagnostic.agent.clone_from(&file.name);
            }
            format!("the name `{name}` belongs to {holder}, so this agent is `{}`", file.path_name)
        } else {
            file.diagnostics.clear();
            format!("`{name}` is shadowed by {holder}")
        };
        let finding = Finding::new(None, message, "rename or remove one of the two");
        file.diagnostics.push(finding.about(Severity::Warning, file.path.clone(), file.name.as_deref(), &[]));
    }
}
