//! Finds and reads the settings files of other products.

use std::{fs, io, path::Path};

use depute_config::{Access, ConfigError, Paths, ToolRule, ToolRules, patterns::FileUse, text::read_text};

use super::{Restriction, Scope};
use crate::{
    ClaudeHooks, Diagnostic, Format, Severity,
    claude_hooks::read::HookSite,
    diagnostic::{Finding, Place},
    draft::Draft,
    formats,
    load::{MAX_FILE_BYTES, with_plain_line_ends},
    narrow::contains,
    paths::ignore_list,
    syntax::{Field, json},
    targets::TargetRule,
};

/// Each file, and the product whose agents it binds.
const FILES: &[(&str, Format)] = &[
    (".claude/settings.json", Format::ClaudeCode),
    (".claude/settings.local.json", Format::ClaudeCode),
    ("opencode.json", Format::OpenCode),
    ("opencode.jsonc", Format::OpenCode),
    (".opencode/opencode.json", Format::OpenCode),
    (".opencode/opencode.jsonc", Format::OpenCode),
    (".geminiignore", Format::GeminiCli),
];

/// What the settings files hold.
#[derive(Default)]
pub(crate) struct Found {
    pub(crate) restrictions: Vec<Restriction>,
    pub(crate) hooks: Vec<ClaudeHooks>,
    pub(crate) diagnostics: Vec<Diagnostic>,
}

/// Reads the files of each of the project's folders. If the host `runs_hooks`, what trusted ones guard is not withheld.
pub(crate) fn load(paths: &Paths, runs_hooks: bool) -> Found {
    let mut found = Found::default();
    for folder in &paths.settings_folders() {
        for &(name, format) in FILES {
            let path = folder.join(name);
            let mut file = SettingsFile {
                path: &path,
                folder,
                paths,
                runs_hooks,
                hooks: None,
                restrictions: Vec::new(),
                remarks: Vec::new(),
            };
            file.load(format, &mut found.diagnostics);
            found.restrictions.append(&mut file.restrictions);
            found.hooks.extend(file.hooks);
        }
    }
    found
}

/// One of the [`FILES`] while it is being read.
struct SettingsFile<'a> {
    path: &'a Path,
    /// Where its relative patterns start.
    folder: &'a Path,
    paths: &'a Paths,
    runs_hooks: bool,
    hooks: Option<ClaudeHooks>,
    restrictions: Vec<Restriction>,
    remarks: Vec<(Severity, Finding)>,
}

impl SettingsFile<'_> {
    fn load(&mut self, format: Format, diagnostics: &mut Vec<Diagnostic>) {
        let (text, outcome) = match read(self.path) {
            Ok(None) => return,
            Ok(Some(text)) => {
                let outcome = self.interpret(format, &text);
                (text, outcome)
            }
            Err(finding) => (String::new(), Err(finding)),
        };
        // These files also hold keys, often on one long line, so a diagnostic gives the place but no excerpt.
        let lines = vec![""; text.lines().count()];
        let about = |severity, finding: Finding| finding.about(severity, self.path.to_owned(), None, &lines);
        match outcome {
            Ok(()) => {
                self.remarks.sort_by_key(|(_, finding)| finding.at);
                diagnostics.extend(self.remarks.drain(..).map(|(severity, finding)| about(severity, finding)));
            }
            Err(finding) => {
                let failure = about(Severity::Error, finding.so("what it denies is unknown and no agent can run"));
                diagnostics.push(failure.clone());
                self.restrictions = vec![Restriction::unreadable(failure)];
            }
        }
    }

    fn interpret(&mut self, format: Format, text: &str) -> Result<(), Finding> {
        let fields = if format == Format::GeminiCli { Vec::new() } else { json::parse(text)? };
        let mut permissions = unrestricted(&fields);
        match format {
            Format::ClaudeCode => formats::claude::read_settings(&mut permissions)?,
            Format::OpenCode => formats::opencode::read_settings(&mut permissions)?,
            _ => ignore_list::limit(FileUse::Read, Access::Deny, ignored_lines(text), &mut permissions),
        }
        // A denial of reading binds every agent. All else binds only the agents of the file's own product.
        let mut reads = unrestricted(&[]);
        for rules in permissions.agent.limits.iter().chain([&permissions.agent.tools]) {
            reads.limit(&denied_reads(rules));
        }
        self.add(Scope::Everyone, reads)?;
        self.add(Scope::Product(format), permissions)?;

        if format == Format::ClaudeCode {
            // A hook denies nothing by itself, so one that guards reading binds no other product's agents.
            let mut guarded = unrestricted(&fields);
            guarded.hook_site =
                self.runs_hooks.then_some((self.path, HookSite { paths: self.paths, folder: self.folder }));
            formats::hooks::read(&mut guarded);
            self.hooks = guarded.hooks.take();
            return self.add(Scope::Product(format), guarded);
        }
        for table in fields.iter().filter(|field| ["agent", "agents"].contains(&field.key.as_str())) {
            for Field { key, node, .. } in table.node.fields()? {
                let mut own = unrestricted(node.fields()?);
                formats::opencode::read_settings(&mut own)?;
                self.add(Scope::Agent(format, key.clone()), own)?;
            }
        }
        Ok(())
    }

    /// Keeps what `draft` has lost as a restriction.
    fn add(&mut self, scope: Scope, mut draft: Draft<'_>) -> Result<(), Finding> {
        if self.folder != self.paths.workspace {
            draft.agent.start_paths_from(self.folder, self.paths)?;
        }
        self.remarks.append(&mut draft.remarks);
        let mut limits = draft.agent.limits;
        limits.push(draft.agent.tools);
        limits.retain(|rules| *rules != ToolRules::everything());
        let mut delegation = draft.delegation;
        // A list that begins by allowing everyone takes nothing away.
        delegation.retain(|rules| !rules.first().is_some_and(TargetRule::allows_everyone));
        if !limits.is_empty() || !delegation.is_empty() {
            let path = self.path.to_owned();
            self.restrictions.push(Restriction { path, scope, limits, delegation, failure: None });
        }
        Ok(())
    }
}

/// An agent that may do everything. Settings are read as if they stood in its header, to see what it loses.
fn unrestricted(fields: &[Field]) -> Draft<'_> {
    let mut draft = Draft::new(String::new(), fields, "");
    draft.agent.tools = ToolRules::everything();
    draft
}

/// The rules that allow everything but the reading that `rules` deny.
fn denied_reads(rules: &ToolRules) -> ToolRules {
    let read_file = ToolRule::named("read_file");
    let speaks_of_reading = |rule: &ToolRule| rule.is_bare() && contains(rule, &read_file);
    let of_tool = rules.iter().find(|(rule, _)| speaks_of_reading(rule));
    let is_denied_otherwise = of_tool.is_none_or(|(_, access)| access == Access::Deny);

    let by_path = rules.path_rules(FileUse::Read, speaks_of_reading).into_iter();
    let mut denials: Vec<_> =
        by_path.map(|(rule, access)| (rule, if access == Access::Ask { Access::Allow } else { access })).collect();
    if is_denied_otherwise {
        denials.push((ToolRule::named("read"), Access::Deny));
    }
    while denials.pop_if(|(_, access)| *access == Access::Allow).is_some() {}
    ToolRules::from_iter(denials).then(Access::Allow, [ToolRule::any()])
}

/// The patterns of an ignore file, in which `//` and `~/` are nothing special.
fn ignored_lines(text: &str) -> Vec<(Place, String)> {
    let lines = text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty() && !line.starts_with('#'));
    let pattern = |line: &str| if line.starts_with('~') { format!("\\{line}") } else { line.replace("//", "/") };
    lines.map(|(index, line)| (Place::line(index + 1), pattern(line.trim_start()))).collect()
}

/// The file's text, with plain line ends, or `None` if there is no such file.
fn read(path: &Path) -> Result<Option<String>, Finding> {
    let unreadable = |cause: io::Error| {
        Finding::new(None, format!("the file cannot be read: {cause}"), "make it readable UTF-8 text, or remove it")
    };
    match fs::symlink_metadata(path) {
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        other => other.map_err(unreadable)?,
    };
    // Opening a FIFO would wait for a writer.
    let target = fs::metadata(path).map_err(unreadable)?;
    if !target.is_file() || target.len() > MAX_FILE_BYTES as u64 {
        return Err(Finding::new(None, "this is not a regular file of at most 1 MiB", "replace or remove it"));
    }
    match read_text(path) {
        // UTF-16 without a byte order mark passes for UTF-8, and its patterns would match nothing.
        Ok(text) if text.contains('\0') => Err(unreadable(io::Error::other("it holds a NUL character"))),
        Ok(text) => Ok(Some(with_plain_line_ends(&text).into_owned())),
        Err(ConfigError::Io { cause, .. }) => Err(unreadable(cause)),
        Err(other) => Err(unreadable(io::Error::other(other))),
    }
}
