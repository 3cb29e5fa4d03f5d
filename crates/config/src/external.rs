//! The settings of an external agent, and the presets that fill them in for the well-known ones.

use std::{collections::BTreeMap, path::PathBuf};

use serde::Deserialize;

use crate::connector::{UnsetVariable, expand};

/// An `[external.NAME]` table: a program that speaks ACP, to which tasks can be delegated.
///
/// For `claude`, `codex`, `gemini` and `opencode` the table may be empty: see [`with_preset`](Self::with_preset). The
/// values of `env` and the paths may name variables, as a [connector's settings](crate::ConnectorSettings) do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ExternalSettings {
    /// The program.
    pub command: String,
    /// Its arguments.
    pub args: Vec<String>,
    /// Variables to set for it.
    pub env: BTreeMap<String, String>,
    /// When to use it. With this it is a target like any definition; without, only `/subagent spawn` starts it.
    pub description: Option<String>,
    /// The folders in which it keeps its login and its sessions. It can write them even where it may only read.
    pub writable: Vec<PathBuf>,
    /// More folders and files that it needs to read, such as its settings or its own code.
    pub readable: Vec<PathBuf>,
    /// The ACP mode that it is put in when it may only read. Unset, Depute goes by the modes' names.
    pub read_mode: Option<String>,
    /// The same for when it may write.
    pub write_mode: Option<String>,
    /// What a preset knows of the program beyond these settings. No file can set it.
    #[serde(skip)]
    pub quirks: AgentQuirks,
}

/// How a well-known agent keeps its state and speaks ACP. The default is that of a program that Depute does not know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AgentQuirks {
    /// Globs for all that it may change in its first `writable` folder: its login and its sessions. With none, and in
    /// its other folders, it may change whatever does not look like settings or code.
    pub keeps: &'static [&'static str],
    /// The subfolders of its first `writable` folder in which it leaves what it would later run. It gets empty ones.
    pub scratch: &'static [&'static str],
    /// The `_meta` of its sessions, as JSON.
    pub session_meta: Option<&'static str>,
    /// The tokens that it reports for a turn are only those of that turn's last request.
    pub counts_last_request: bool,
}

/// What is known of one product.
struct Preset {
    name: &'static str,
    /// The npm package that has its program.
    package: &'static str,
    command: &'static [&'static str],
    description: &'static str,
    env: &'static [(&'static str, &'static str)],
    writable: &'static [&'static str],
    readable: &'static [&'static str],
    /// Its only mode without a sandbox of its own, which could not start inside Depute's.
    unconfined_mode: Option<&'static str>,
    quirks: AgentQuirks,
}

const PRESETS: [Preset; 4] = [
    Preset {
        name: "claude",
        package: "@agentclientprotocol/claude-agent-acp",
        command: &["claude-agent-acp"],
        description: "Claude Code, Anthropic's coding agent. It can take any task on this folder.",
        env: &[("CLAUDE_CONFIG_DIR", "${CLAUDE_CONFIG_DIR:-}")],
        writable: &["${CLAUDE_CONFIG_DIR:-~/.claude}"],
        readable: &[],
        unconfined_mode: None,
        quirks: AgentQuirks {
            keeps: &[".credentials.json*", "*.lock", "{projects,tasks,todos}{,/**}"],
            scratch: &["backups", "plans", "session-env", "sessions", "shell-snapshots"],
            // These outrank what the user's own settings allow, which would otherwise pass Depute's rules unseen.
            session_meta: Some(
                r#"{"claudeCode":{"options":{"settings":{"permissions":{"ask":["Bash","Edit","Write","WebFetch"]}}}}}"#,
            ),
            counts_last_request: false,
        },
    },
    Preset {
        name: "codex",
        package: "@agentclientprotocol/codex-acp",
        command: &["codex-acp"],
        description: "Codex, OpenAI's coding agent. It can take any task on this folder.",
        env: &[("CODEX_HOME", "${CODEX_HOME:-}")],
        writable: &["${CODEX_HOME:-~/.codex}"],
        readable: &[],
        unconfined_mode: Some("agent-full-access"),
        quirks: AgentQuirks {
            keeps: &["auth.json*", "installation_id", "*.sqlite{,-*}", "{sessions,thread-writer-locks}{,/**}"],
            scratch: &[".tmp", "log", "shell_snapshots", "tmp"],
            session_meta: None,
            counts_last_request: false,
        },
    },
    Preset {
        name: "gemini",
        package: "@google/gemini-cli",
        command: &["gemini", "--acp"],
        description: "Gemini CLI, Google's coding agent. It can take any task on this folder.",
        env: &[("GEMINI_CLI_HOME", "${GEMINI_CLI_HOME:-}")],
        writable: &["${GEMINI_CLI_HOME:-~}/.gemini"],
        readable: &[],
        unconfined_mode: None,
        quirks: AgentQuirks {
            keeps: &[
                "{google_accounts,oauth_creds,projects}.json*",
                "installation_id",
                "{history,tmp}{,/*,/*/.project_root}",
                "tmp/*/{chats,logs,tool-outputs}{,/**}",
            ],
            scratch: &[],
            session_meta: None,
            counts_last_request: false,
        },
    },
    Preset {
        name: "opencode",
        package: "opencode-ai",
        command: &["opencode", "acp"],
        description: "opencode, an open-source coding agent. It can take any task on this folder.",
        // It has no mode in which it asks, and Depute's rules on commands bind only the calls that it asks about.
        env: &[("OPENCODE_PERMISSION", r#"{"edit":"ask","bash":"ask","webfetch":"ask"}"#)],
        writable: &["${XDG_DATA_HOME:-~/.local/share}/opencode"],
        // Not the whole folders, in which it must be able to make files. Those then end with it.
        readable: &[
            "~/.local/state/opencode/model.json",
            "${XDG_CONFIG_HOME:-~/.config}/opencode/AGENTS.md",
            "${XDG_CONFIG_HOME:-~/.config}/opencode/agents",
            "${XDG_CONFIG_HOME:-~/.config}/opencode/commands",
            "${XDG_CONFIG_HOME:-~/.config}/opencode/config.json",
            "${XDG_CONFIG_HOME:-~/.config}/opencode/opencode.json",
            "${XDG_CONFIG_HOME:-~/.config}/opencode/opencode.jsonc",
            "${XDG_CONFIG_HOME:-~/.config}/opencode/skills",
        ],
        unconfined_mode: None,
        quirks: AgentQuirks {
            keeps: &["auth.json*", "opencode.db{,-*}", "{storage,tool-output}{,/**}"],
            scratch: &["log", "repos", "snapshot"],
            session_meta: None,
            counts_last_request: true,
        },
    },
];

impl ExternalSettings {
    /// These settings, with the preset of this name filling what they leave unset. A table with a `command` of its own
    /// takes no arguments and no description from it. `is_sandboxed` is `sandbox.enabled`.
    #[must_use]
    pub fn with_preset(mut self, name: &str, is_sandboxed: bool) -> Self {
        let Some(preset) = PRESETS.iter().find(|preset| preset.name.eq_ignore_ascii_case(name)) else { return self };
        if let [program, arguments @ ..] = preset.command
            && self.command.is_empty()
        {
            self.command = (*program).into();
            self.args.splice(..0, arguments.iter().map(|&argument| argument.into()));
            self.description.get_or_insert_with(|| preset.description.into());
        }
        self.quirks = preset.quirks;
        for &(variable, value) in preset.env {
            self.env.entry(variable.into()).or_insert_with(|| value.into());
        }
        for (own, usual) in [(&mut self.writable, preset.writable), (&mut self.readable, preset.readable)] {
            own.splice(..0, usual.iter().map(PathBuf::from));
        }
        if let Some(mode) = preset.unconfined_mode.filter(|_| is_sandboxed) {
            self.read_mode.get_or_insert_with(|| mode.into());
            self.write_mode.get_or_insert_with(|| mode.into());
        }
        self
    }

    /// The same with each `${NAME}` replaced by what `value_of` gives. A variable of `env` that comes to nothing is left
    /// unset, and the paths go by `env` first.
    pub fn expanded(mut self, mut value_of: impl FnMut(&str) -> Option<String>) -> Result<Self, UnsetVariable> {
        for (name, written) in std::mem::take(&mut self.env) {
            let value = expand(&written, &mut value_of)?;
            if !value.is_empty() || written.is_empty() {
                self.env.insert(name, value);
            }
        }
        let mut value_of = |name: &str| self.env.get(name).cloned().or_else(|| value_of(name));
        for path in self.writable.iter_mut().chain(&mut self.readable) {
            if let Some(text) = path.to_str() {
                *path = expand(text, &mut value_of)?.into();
            }
        }
        Ok(self)
    }

    /// Whether an empty table of this name would be enough.
    pub fn is_preset(name: &str) -> bool {
        PRESETS.iter().any(|preset| preset.name.eq_ignore_ascii_case(name))
    }

    /// The npm package to install, if its program is that of a preset.
    pub fn package(&self) -> Option<&'static str> {
        PRESETS.iter().find(|preset| preset.command.first() == Some(&&*self.command)).map(|preset| preset.package)
    }

    /// What is wrong with the table of this name, which only the merged layers can show.
    pub(crate) fn fault(&self, name: &str) -> Option<String> {
        if self.clone().with_preset(name, true).command.is_empty() {
            let presets = PRESETS.map(|preset| preset.name).join(", ");
            return Some(format!("set `command`, which only these can do without: {presets}"));
        }
        self.description.as_ref().filter(|text| text.trim().is_empty()).map(|_| "`description` is empty".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;

    fn filled(name: &str, table: &str, is_sandboxed: bool) -> ExternalSettings {
        let mut settings: Settings = format!("[external.{name}]\n{table}").parse().unwrap();
        settings.external.remove(name).unwrap().with_preset(name, is_sandboxed)
    }

    #[test]
    fn a_preset_needs_only_its_name_and_any_other_a_command() {
        let gemini = filled("Gemini", "args = ['--model', 'm']", true);
        assert_eq!((&*gemini.command, gemini.args.join(" ")), ("gemini", "--acp --model m".into()));
        assert!(gemini.description.is_some());

        let error = "[external.other]".parse::<Settings>().unwrap_err().to_string();
        assert!(error.contains("set `command`") && error.contains("claude, codex, gemini, opencode"), "{error}");
    }

    #[test]
    fn a_table_with_its_own_command_keeps_the_state_folder_and_is_no_target() {
        let claude = filled("claude", "command = 'npx'", true);
        assert_eq!((claude.description, claude.writable), (None, vec!["${CLAUDE_CONFIG_DIR:-~/.claude}".into()]));
    }

    #[test]
    fn codex_keeps_its_own_sandbox_where_deputes_is_off() {
        assert_eq!(filled("codex", "", true).read_mode.as_deref(), Some("agent-full-access"));
        assert_eq!(filled("codex", "", false).read_mode, None);
    }

    #[test]
    fn a_state_folder_follows_the_variable_that_moves_it() {
        let moved = filled("codex", "env.CODEX_HOME = '/own'", true).expanded(|_| None).unwrap();
        assert_eq!(moved.writable, [PathBuf::from("/own")]);

        let usual = filled("codex", "", true).expanded(|_| None).unwrap();
        assert_eq!((usual.writable, usual.env.len()), (vec!["~/.codex".into()], 0));
    }

    #[test]
    fn variables_count_in_values_and_paths() {
        let opencode = filled("opencode", "env.KEY = '${KEY}'", true);
        assert_eq!(opencode.clone().expanded(|_| None), Err(UnsetVariable("KEY".into())));

        let expanded = opencode.expanded(|name| Some(format!("/{name}"))).unwrap();
        assert_eq!((&*expanded.env["KEY"], &*expanded.writable[0]), ("/KEY", "/XDG_DATA_HOME/opencode".as_ref()));
    }
}
