//! Finds skills, which are folders with a `SKILL.md`, as the Agent Skills specification has them.

mod skill;

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use depute_config::Paths;
use walkdir::WalkDir;

pub use self::skill::Skill;
use crate::{AgentDefinition, Definitions, Diagnostic, Severity, diagnostic::Finding};

/// The folders of skills in a folder of the project, first choice first.
const IN_PROJECT: [&str; 7] = [
    ".depute/skills",
    ".agents/skills",
    ".claude/skills",
    ".codex/skills",
    ".opencode/skills",
    ".gemini/skills",
    ".github/skills",
];

/// The folders of skills in the user's home folder.
const IN_USER_HOME: [&str; 6] = [
    ".agents/skills",
    ".claude/skills",
    ".codex/skills",
    ".config/opencode/skills",
    ".gemini/skills",
    ".copilot/skills",
];

const FILE_NAMES: [&str; 3] = ["SKILL.md", "skill.md", "Skill.md"];
/// People sort skills into folders by topic.
const MAX_DEPTH: usize = 4;
const MAX_ENTRIES: usize = 10_000;

/// Loads the skills of the project's folders from the workspace up, then those of `$DEPUTE_HOME/skills` and of the
/// user's home. The first with a name keeps it, and they are returned in the order of their names.
///
/// The diagnostics also tell of each skill that one of `agents` names and that is not there. None is an error.
pub fn discover_skills(paths: &Paths, agents: &Definitions) -> (Vec<Skill>, Vec<Diagnostic>) {
    let mut search = Search::default();
    let project = paths.shown_folders();
    for folder in project.iter().rev() {
        // Where the workspace is the home folder, its skills are the user's own, and may be links to anywhere.
        let top = project.first().filter(|_| Some(folder) != paths.user_home.as_ref());
        for name in IN_PROJECT {
            search.add_all(&folder.join(name), top.map(PathBuf::as_path));
        }
    }
    search.add_all(&paths.home.join("skills"), None);
    if let Some(home) = &paths.user_home {
        for name in IN_USER_HOME {
            search.add_all(&home.join(name), None);
        }
    }
    for agent in agents.iter() {
        search.check_named_by(agent);
    }
    (search.skills.into_values().collect(), search.diagnostics)
}

fn skill_file_in(folder: &Path) -> Option<PathBuf> {
    FILE_NAMES.iter().map(|name| folder.join(name)).find(|file| file.is_file())
}

#[derive(Default)]
struct Search {
    skills: BTreeMap<String, Skill>,
    /// The real path of each file so far. Installers link one skill into every product's folder.
    seen: HashSet<PathBuf>,
    diagnostics: Vec<Diagnostic>,
}

impl Search {
    /// Adds the skills below `root`. Those of a project must really lie within its `top`.
    fn add_all(&mut self, root: &Path, top: Option<&Path>) {
        if !root.is_dir() {
            return;
        }
        let mut walk =
            WalkDir::new(root).follow_links(true).min_depth(1).max_depth(MAX_DEPTH).sort_by_file_name().into_iter();
        for _ in 0..MAX_ENTRIES {
            let Some(entry) = walk.next() else { return };
            let Some(folder) = entry.ok().filter(|entry| entry.file_type().is_dir()) else { continue };
            let name = folder.file_name().to_string_lossy();
            if name.starts_with('.') || name == "node_modules" {
                walk.skip_current_dir();
            } else if let Some(file) = skill_file_in(folder.path()) {
                walk.skip_current_dir();
                if let Err(finding) = self.add(&file, top) {
                    self.diagnostics.push(finding.about(Severity::Warning, file, None, &[]));
                }
            }
        }
        let message = format!("the folder has over {MAX_ENTRIES} entries; the rest were not read");
        let finding = Finding::new(None, message, "keep only skills in it");
        self.diagnostics.push(finding.about(Severity::Warning, root.into(), None, &[]));
    }

    fn add(&mut self, file: &Path, top: Option<&Path>) -> Result<(), Finding> {
        let real = fs::canonicalize(file).map_err(skill::unreadable)?;
        // A link could otherwise open any folder of the machine to the agents of a repository that was just cloned.
        if top.is_some_and(|top| !fs::canonicalize(top).is_ok_and(|top| real.starts_with(top))) {
            let fix = "copy the skill here, or link it from a folder of skills in your home folder";
            return Err(Finding::new(None, "this skill is left out: it is a link that leaves the project", fix));
        }
        if !self.seen.insert(real.clone()) {
            return Ok(());
        }
        let skill = Skill::load(file, real)?;
        if let Some(holder) = self.skills.get(skill.name()) {
            let message = format!("the skill `{}` is shadowed by {}", skill.name(), holder.found_at().display());
            let finding = Finding::new(None, message, "rename or remove one of the two");
            self.diagnostics.push(finding.about(Severity::Note, file.into(), None, &[]));
        } else {
            self.skills.insert(skill.name().to_owned(), skill);
        }
        Ok(())
    }

    fn check_named_by(&mut self, agent: &AgentDefinition) {
        for name in agent.skills.iter().filter(|name| !self.skills.values().any(|skill| skill.answers_to(name))) {
            let fix = match depute_config::text::nearest(name, self.skills.keys().map(String::as_str)) {
                Some(nearest) => format!("did you mean `{nearest}`?"),
                None => format!("add `.agents/skills/{name}/SKILL.md`, or remove the name"),
            };
            let finding = Finding::new(None, format!("there is no skill `{name}`, so it is not preloaded"), fix);
            let path = agent.path.clone().unwrap_or_else(|| agent.name.clone().into());
            self.diagnostics.push(finding.about(Severity::Warning, path, Some(&agent.name), &[]));
        }
    }
}
