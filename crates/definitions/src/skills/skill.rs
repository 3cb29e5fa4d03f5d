//! One `SKILL.md`.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

use depute_config::text::read_text;

use crate::{
    diagnostic::Finding,
    draft::is_usable_name,
    load::{MAX_FILE_BYTES, with_plain_line_ends},
    syntax::{markdown, same_word},
};

/// Instructions for one kind of task, in a folder with whatever else they need.
///
/// As the specification's guide for clients advises, a name that breaks its rules does not keep a skill from loading.
/// `allowed-tools` is not read: a file grants nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skill {
    name: String,
    description: String,
    instructions: String,
    is_listed: bool,
    found_at: PathBuf,
    file: PathBuf,
}

impl Skill {
    /// Reads the file that was `found_at`, and whose real path is `file`.
    pub(super) fn load(found_at: &Path, file: PathBuf) -> Result<Self, Finding> {
        let left_out = |why: &str, fix: &str| Finding::new(None, format!("this skill is left out: {why}"), fix);
        // The folder of the real file is what agents may read, so it must be a skill's by its own name.
        if !file.file_name().is_some_and(|name| name.eq_ignore_ascii_case("SKILL.md")) {
            return Err(left_out("it is a link to a file of another name", "link the skill's whole folder"));
        }
        if file.metadata().map_err(unreadable)?.len() > MAX_FILE_BYTES as u64 {
            return Err(left_out("it is larger than 1 MiB", "move the details into other files of its folder"));
        }
        let text = read_text(&file).map_err(unreadable)?;
        let text = with_plain_line_ends(&text);
        let no_description = || left_out("it has no description", "begin it with a header that has `description`");
        let parts = markdown::split(&text)?.ok_or_else(no_description)?;
        let (fields, _) = parts.fields(|key| same_word(key, "name"))?;
        let value = |key: &str| {
            let field = fields.iter().find(|field| same_word(&field.key, key) && !field.node.is_blank())?;
            Some(&field.node)
        };

        let description = value("description").ok_or_else(no_description)?.text()?;
        let name = value("name").map(|node| node.text()).transpose()?.unwrap_or(folder_name(found_at));
        if !is_usable_name(name) {
            return Err(left_out("its name cannot be used", "use lower-case letters, digits and hyphens"));
        }
        Ok(Self {
            name: name.to_owned(),
            description: description.split_whitespace().collect::<Vec<_>>().join(" "),
            instructions: parts.body.trim().to_owned(),
            is_listed: !value("disable-model-invocation").map_or(Ok(false), |node| node.flag())?,
            found_at: found_at.to_owned(),
            file,
        })
    }

    /// Its name, or else its folder's.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether `name` is its own or its folder's, in any letter case.
    pub fn answers_to(&self, name: &str) -> bool {
        [self.name(), folder_name(&self.found_at)].iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    /// What it does and when to use it, as one line.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// Its file's text below the header.
    pub fn instructions(&self) -> &str {
        &self.instructions
    }

    /// False if its header has `disable-model-invocation`. Only an agent whose definition names it then gets it.
    pub fn is_listed(&self) -> bool {
        self.is_listed
    }

    /// The path by which its file was found, which may lead through links.
    pub fn found_at(&self) -> &Path {
        &self.found_at
    }

    /// The real path of its file.
    pub fn file(&self) -> &Path {
        &self.file
    }

    /// The real path of its folder.
    pub fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }
}

fn folder_name(file: &Path) -> &str {
    file.parent().and_then(Path::file_name).and_then(|name| name.to_str()).unwrap_or_default()
}

pub(super) fn unreadable(cause: impl Display) -> Finding {
    Finding::new(None, format!("this skill cannot be read: {cause}"), "make it a readable file in UTF-8")
}
