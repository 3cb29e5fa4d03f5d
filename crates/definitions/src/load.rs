//! One file's text to at most one definition, and its diagnostics.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
};

use depute_config::Paths;

use crate::{
    Diagnostic, Format, Severity,
    claude_hooks::read::HookSite,
    diagnostic::{Finding, Place},
    draft::{Draft, is_usable_name},
    formats,
    syntax::{
        Field,
        markdown::{self, Parts},
        same_word, toml,
    },
    targets::Unlinked,
};

pub(crate) const MAX_FILE_BYTES: usize = 1 << 20;

/// `text` with `\n` in place of `\r\n` and of a lone `\r`.
pub(crate) fn with_plain_line_ends(text: &str) -> Cow<'_, str> {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text.into() }
}

/// What came of one file.
#[derive(Debug)]
pub(crate) struct Loaded {
    pub(crate) path: PathBuf,
    /// Its path within its folder, less the extension.
    pub(crate) path_name: String,
    /// The name that it claims, whether or not it loaded. Notes claim none.
    pub(crate) name: Option<String>,
    pub(crate) agent: Option<Unlinked>,
    pub(crate) diagnostics: Vec<Diagnostic>,
}

impl Loaded {
    /// An error about something that is no agent's file.
    pub(crate) fn nameless(path: &Path, finding: Finding) -> Self {
        let diagnostics = vec![finding.about(Severity::Error, path.to_owned(), None, &[])];
        Self { path: path.to_owned(), path_name: String::new(), name: None, agent: None, diagnostics }
    }

    /// Makes its agent's relative path rules start from `folder`. If they cannot, the file does not load.
    pub(crate) fn start_paths_from(&mut self, folder: &Path, paths: &Paths) {
        if let Some(agent) = &mut self.agent
            && let Err(finding) = agent.definition.start_paths_from(folder, paths)
        {
            self.agent = None;
            self.diagnostics = vec![finding.about(Severity::Error, self.path.clone(), self.name.as_deref(), &[])];
        }
    }

    pub(crate) fn has_usable_path_name(&self) -> bool {
        is_usable_name(&self.path_name)
    }
}

/// A file's text, taken apart.
struct Parsed<'a> {
    format: Format,
    fields: Vec<Field>,
    parts: Parts<'a>,
    /// What there is to say about the header's syntax.
    remark: Option<Finding>,
}

/// A file that may define an agent.
pub(crate) struct Source<'a> {
    path: &'a Path,
    path_name: String,
    /// Unset, it is Markdown whose header must tell.
    format: Option<Format>,
    pub(crate) is_link: bool,
    /// Where its hooks would run, if the host runs any.
    pub(crate) hook_site: Option<HookSite<'a>>,
}

impl<'a> Source<'a> {
    pub(crate) fn new(path: &'a Path, relative: &Path, format: Option<Format>) -> Self {
        let relative = relative.with_extension("").to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
        let path_name = relative.strip_suffix(".agent").unwrap_or(&relative).to_owned();
        Self { path, path_name, format, is_link: false, hook_site: None }
    }

    pub(crate) fn load(self, text: &str) -> Loaded {
        if text.len() > MAX_FILE_BYTES {
            return self.refuse(text, Finding::new(None, "the file is larger than 1 MiB", "shorten its instructions"));
        }
        let text = &with_plain_line_ends(text.trim_start_matches('\u{feff}'));
        if text.trim().is_empty() {
            let finding = Finding::new(None, "the file is empty", "write the agent, or remove the file");
            let name = self.name(self.format.unwrap_or(Format::Native), None);
            return self.loaded(text, Some(name), None, vec![(Severity::Warning, finding)]);
        }
        match self.read(text) {
            Ok(Some(loaded)) => loaded,
            Ok(None) => self.loaded(text, None, None, Vec::new()),
            Err(finding) => self.refuse(text, finding),
        }
    }

    /// An error, under the name that the file would have had as far as `text` shows it.
    pub(crate) fn refuse(&self, text: &str, finding: Finding) -> Loaded {
        let written = text.lines().find_map(|line| {
            let (key, value) = line.split_once([':', '='])?;
            let value = value.split(" #").next()?.trim().trim_matches(['"', '\'']);
            (same_word(key, "name") && !key.starts_with([' ', '\t'])).then_some(value)
        });
        let name = self.name(self.format.unwrap_or(Format::Native), written.filter(|name| is_usable_name(name)));
        self.loaded(text, Some(name), None, vec![(Severity::Error, finding)])
    }

    /// The agent's name, which each product takes from its own choice of the header and the path.
    fn name(&self, format: Format, written: Option<&str>) -> String {
        let stem = self.path_name.rsplit('/').next().unwrap_or_default();
        match format {
            Format::Native => written.unwrap_or(&self.path_name),
            Format::OpenCode => &self.path_name,
            Format::Copilot => stem,
            Format::ClaudeCode | Format::Codex | Format::GeminiCli => written.unwrap_or(stem),
        }
        .to_owned()
    }

    /// Reads a text that is not empty. `None` means that it is only notes.
    fn read(&self, text: &str) -> Result<Option<Loaded>, Finding> {
        let Parsed { format, fields, parts, remark } = self.parse(text)?;
        if fields.is_empty()
            && let Some(finding) = parts.unopened_header()
        {
            return Err(finding);
        }
        if !self.is_agent(format, &fields) {
            return Ok(None);
        }
        let written = fields.iter().find(|field| same_word(&field.key, "name") && !field.node.is_blank());
        let name = self.name(format, written.map(|field| field.node.text()).transpose()?);
        if !is_usable_name(&name) {
            let at: Option<Place> = written.map(|field| field.node.at);
            return Err(Finding::new(at, "the name cannot be used", "give it one printable line of up to 200 bytes"));
        }
        let mut draft = Draft::new(name.clone(), &fields, parts.body);
        draft.agent.path = Some(self.path.to_owned());
        draft.hook_site = self.hook_site.filter(|_| format == Format::ClaudeCode).map(|site| (self.path, site));
        if let Some(finding) = remark {
            draft.remarks.push((Severity::Note, finding));
        }
        formats::read(format, &parts, &mut draft)?;
        if self.format.is_none() {
            formats::distrust_guess(format, &mut draft);
        }
        let (agent, remarks) = draft.finish();
        Ok(Some(self.loaded(text, Some(name), agent, remarks)))
    }

    /// Parts the header from the instructions, and settles the format.
    fn parse<'t>(&self, text: &'t str) -> Result<Parsed<'t>, Finding> {
        if self.format == Some(Format::Codex) {
            // All of its file is header: the instructions are the value of a key.
            let parts = Parts { header: text, header_line: 1, body: "", body_line: 1 };
            return Ok(Parsed { format: Format::Codex, fields: toml::parse(text)?, parts, remark: None });
        }
        let headed = markdown::split(text)?;
        let (fields, remark) = match &headed {
            Some(parts) => parts.fields(|key| formats::matters(self.format, key))?,
            None => (Vec::new(), None),
        };
        let parts = headed.unwrap_or(Parts { header: "", header_line: 1, body: text, body_line: 1 });
        let format = self.format.unwrap_or_else(|| formats::guess(&fields));
        Ok(Parsed { format, fields, parts, remark })
    }

    /// Whether the file means to define an agent, and is not just notes that lie among them.
    fn is_agent(&self, format: Format, fields: &[Field]) -> bool {
        // Copilot needs no header. A link is not taken on its name alone: it could put any file before a model.
        let by_name = || self.path.file_stem().is_some_and(|stem| stem.as_encoded_bytes().ends_with(b".agent"));
        fields.iter().any(|field| formats::matters(Some(format), &field.key))
            || (format == Format::Copilot && !self.is_link && by_name())
    }

    fn loaded(
        &self,
        text: &str,
        name: Option<String>,
        agent: Option<Unlinked>,
        mut remarks: Vec<(Severity, Finding)>,
    ) -> Loaded {
        remarks.sort_by_key(|(_, finding)| finding.at);
        let last_line = remarks.last().and_then(|(_, finding)| finding.at).map_or(0, |at| at.line);
        let lines: Vec<_> = text.lines().take(last_line).collect();
        let about =
            |(severity, finding): (_, Finding)| finding.about(severity, self.path.into(), name.as_deref(), &lines);
        let diagnostics = remarks.into_iter().map(about).collect();
        Loaded { path: self.path.to_owned(), path_name: self.path_name.clone(), name, agent, diagnostics }
    }
}
