//! `skill`, and the parts of a system prompt that list and preload skills.

use std::{fmt::Write, io, path::Path, sync::Arc};

use depute_config::text::nearest;
use depute_definitions::Skill;
use depute_llm::{ToolCall, ToolContext, ToolExecutor, ToolOutput, ToolPolicy, ToolSpec, async_trait, group};
use ignore::WalkBuilder;
use serde::Deserialize;
use serde_json::json;

use super::access_to;
use crate::{
    BuiltinTools, MAX_OUTPUT_BYTES,
    access::{FileAccess, Kind},
    files::read,
    paths::name_from,
    setup::Setup,
};

const HEADING: &str = "# Skills\nWhere one of these fits your task, load it with `skill` before you begin.";
/// The caps on a description that are tried in turn, until the list fits. The first is the specification's.
const DESCRIPTION_CAPS: [usize; 4] = [1024, 400, 120, 0];
const MAX_FILES_NAMED: usize = 50;

/// A host's skills. As a [`ToolExecutor`] it runs `skill`, which reads their folders and nothing else.
///
/// A skill whose file is denied to an agent does not exist for that agent.
#[derive(Debug)]
pub struct Skills {
    setup: Arc<Setup>,
    all: Vec<Skill>,
}

#[derive(Deserialize)]
struct Arguments {
    name: String,
    path: Option<String>,
    offset: Option<usize>,
    skip: Option<u64>,
}

impl Skills {
    /// Serves `skills` under the settings of `tools`, whose commands may from now on read their folders. It does no I/O.
    pub fn new(tools: &BuiltinTools, skills: Vec<Skill>) -> Self {
        *tools.setup().skill_folders.lock() = skills.iter().map(|skill| folder_to_show(skill).to_owned()).collect();
        Self { setup: tools.setup().clone(), all: skills }
    }

    /// The tool, with a policy that allows every call.
    pub fn spec() -> ToolSpec {
        let properties = json!({
            "name": {"type": "string"},
            "path": {"type": "string", "description": "Another file, from the skill's folder"},
            "offset": {"type": "integer", "description": "That file's first line, from 1"},
            "skip": {"type": "integer", "description": "Bytes to leave out of that line"},
        });
        let parameters = json!({"type": "object", "properties": properties, "required": ["name"]});
        let description = "Loads a skill's instructions, or with `path` reads another of its files.";
        ToolSpec::new(group::SKILL, description, &parameters).read_only().in_group(group::SKILL)
    }

    /// The part of a system prompt that lists the skills, in about `max_bytes`, if an agent under `policy` has any.
    /// Those that are `preloaded` are left out.
    pub fn list(&self, policy: &ToolPolicy, preloaded: &[String], max_bytes: usize) -> Option<String> {
        let mut skills = self.visible(policy);
        skills.retain(|skill| skill.is_listed() && !preloaded.iter().any(|name| skill.answers_to(name)));
        if skills.is_empty() {
            return None;
        }
        let line = |skill: &Skill, cap: usize| match cap {
            0 => format!("\n- {}", skill.name()),
            _ => format!("\n- {}: {:.cap$}", skill.name(), skill.description()),
        };
        let mut list = String::new();
        for cap in DESCRIPTION_CAPS {
            list = skills.iter().map(|skill| line(skill, cap)).collect();
            if list.len() <= max_bytes {
                return Some(format!("{HEADING}{list}"));
            }
        }
        let start = &list[..list.floor_char_boundary(max_bytes)];
        Some(format!("{HEADING}{}\n[There are more.]", start.rsplit_once('\n').unwrap_or_default().0))
    }

    /// The instructions of the skill that answers to `name`, as a part of the system prompt of an agent under `policy`.
    pub fn preload(&self, name: &str, policy: &ToolPolicy) -> Option<String> {
        let skill = find(&self.visible(policy), name)?;
        Some(loaded(skill, &access_to(&self.setup, skill.folder(), policy).ok()?))
    }

    fn visible(&self, policy: &ToolPolicy) -> Vec<&Skill> {
        let Ok(access) = access_to(&self.setup, &self.setup.paths.workspace, policy) else { return Vec::new() };
        let is_visible =
            |skill: &&Skill| [skill.found_at(), skill.file()].iter().all(|path| access.read(path, Kind::File).is_ok());
        self.all.iter().filter(is_visible).collect()
    }

    async fn run(&self, call: &ToolCall, context: &ToolContext) -> Result<ToolOutput, String> {
        let Arguments { name, path, offset, skip } = call.parse()?;
        let policy = context.policy(group::SKILL);
        let path = path.filter(|path| !path.is_empty());
        let mut skills = self.visible(&policy);
        // The files of an unlisted skill stay in reach of the agent that has it preloaded.
        let is_other_file = path.as_deref().is_some_and(|path| !path.to_lowercase().contains("skill.md"));
        skills.retain(|skill| skill.is_listed() || is_other_file);
        let skill = find(&skills, &name).ok_or_else(|| {
            let hint = nearest(&name, skills.iter().map(|skill| skill.name()));
            let hint = hint.map(|name| format!(" Did you mean `{name}`?")).unwrap_or_default();
            format!("There is no skill `{name:.100}`.{hint}")
        })?;
        let cannot_open = |error: io::Error| format!("Cannot open the skill: {error}");
        // The call has whatever approval its verdict asked for, but that opens no secret.
        let access = access_to(&self.setup, skill.folder(), &policy.asking_only_to_open()).map_err(cannot_open)?;
        let Some(path) = path else { return Ok(ToolOutput::ok(loaded(skill, &access))) };
        let reading = ToolCall::new(group::SKILL, json!({"path": path, "offset": offset, "skip": skip}));
        // What is read here does not count as seen in the agent's own folder, where a worktree may have another version.
        read::run(access, reading.parse()?, &ToolContext::new(context.agent(), skill.folder())).await
    }
}

#[async_trait]
impl ToolExecutor for Skills {
    async fn execute(&self, call: &ToolCall, context: &ToolContext) -> ToolOutput {
        self.run(call, context).await.unwrap_or_else(ToolOutput::error)
    }
}

/// Each folder costs every command a mount, so the skills that lie side by side in a product's folder share one.
fn folder_to_show(skill: &Skill) -> &Path {
    let is_linked = skill.found_at() != skill.file();
    skill.folder().parent().filter(|parent| parent.ends_with("skills") && !is_linked).unwrap_or(skill.folder())
}

fn find<'a>(skills: &[&'a Skill], name: &str) -> Option<&'a Skill> {
    let exact = skills.iter().find(|skill| skill.name() == name);
    exact.or_else(|| skills.iter().find(|skill| skill.answers_to(name))).copied()
}

/// A skill's instructions, with its folder and the names of the other files there.
fn loaded(skill: &Skill, access: &FileAccess) -> String {
    let folder = skill.folder();
    let instructions = skill.instructions();
    let shown = &instructions[..instructions.floor_char_boundary(MAX_OUTPUT_BYTES)];
    let mut text = format!("<skill name=\"{}\" folder=\"{}\">\n{shown}\n", skill.name(), folder.display());
    if shown.len() < instructions.len() {
        let _ = writeln!(text, "[Cut here. The rest is in `{}`.]", name_from(folder, skill.file()));
    }
    let mut walk = WalkBuilder::new(folder);
    walk.parents(false).git_global(false).require_git(false).sort_by_file_name(Ord::cmp);
    let files = walk.build().flatten().filter(|entry| entry.path().is_file() && entry.path() != skill.file());
    let readable = files.filter(|file| access.read(file.path(), Kind::File).is_ok());
    let mut names: Vec<_> = readable.take(MAX_FILES_NAMED + 1).map(|file| name_from(folder, file.path())).collect();
    if let Some(one_too_many) = names.get_mut(MAX_FILES_NAMED) {
        *one_too_many = "and more".into();
    }
    if !names.is_empty() {
        let _ = writeln!(text, "\n[Its paths start from its folder, which also holds: {}]", names.join(", "));
    }
    text + "</skill>"
}
