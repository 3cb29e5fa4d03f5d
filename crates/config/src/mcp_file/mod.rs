//! A project's `.mcp.json`, in which Claude Code and other hosts find its MCP servers.

mod summary;

use std::{
    collections::BTreeMap,
    num::NonZeroU16,
    path::{Path, PathBuf},
    time::Duration,
};

use jsonc_parser::{ParseOptions, parse_to_serde_value};
use serde::Deserialize;
use serde_json::{Map, Value};

use self::summary::summary;
use crate::{ConfigError, ConnectorSettings, Paths, connector::OAuthSettings, text::read_text, trust::Trust};

/// What Claude Code gives a server to start. There, an entry's `timeout` is only for calls.
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// One `.mcp.json`, as it stood when it was read. [`Loader`](crate::Loader) adds the servers of those that are trusted.
#[derive(Clone, Debug)]
pub struct McpFile {
    path: PathBuf,
    folder: PathBuf,
    /// Its servers as JSON, to which trust is bound. White space and line ends make no difference to that.
    content: String,
    servers: BTreeMap<String, ConnectorSettings>,
    faults: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    r#type: Option<String>,
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    cwd: Option<PathBuf>,
    disabled: bool,
    url: Option<String>,
    headers: BTreeMap<String, String>,
    headers_helper: Option<String>,
    oauth: OAuthEntry,
    /// In milliseconds.
    timeout: Option<u64>,
}

impl Entry {
    /// Whether it is the entry by which other hosts get `depute mcp`.
    fn starts_depute(&self) -> bool {
        let program = self.command.as_deref().map(Path::new).and_then(Path::file_stem);
        program.is_some_and(|name| name == "depute") && self.args.iter().any(|argument| argument == "mcp")
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OAuthEntry {
    client_id: Option<String>,
    callback_port: Option<NonZeroU16>,
    /// Separated by spaces.
    scopes: String,
}

impl McpFile {
    /// The project's files, the outermost first. One that is broken has [`faults`](Self::faults), and stops nothing.
    pub fn find(paths: &Paths) -> Vec<Self> {
        let folders = paths.settings_folders().into_iter();
        folders.filter(|folder| folder.join(".mcp.json").is_file()).map(Self::read).collect()
    }

    fn read(folder: PathBuf) -> Self {
        let path = folder.join(".mcp.json");
        let mut file = Self { path, folder, content: String::new(), servers: BTreeMap::new(), faults: Vec::new() };
        match entries_in(&file.path) {
            Ok(entries) => {
                for (name, entry) in &entries {
                    file.add(name, entry);
                }
                file.content = Value::Object(entries).to_string();
            }
            Err(why) => file.faults.push(format!("its servers are left out: {why}")),
        }
        file
    }

    fn add(&mut self, name: &str, entry: &Value) {
        // Agent files spell a server's tools with this form of its name.
        let key = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let is_free = !key.is_empty() && !self.servers.contains_key(&key);
        let connector = if is_free { connector(entry, &self.folder) } else { Err("its name is empty or taken") };
        match connector {
            Ok(connector) => {
                self.servers.insert(key, connector);
            }
            Err(why) => self.faults.push(format!("the server `{}` is left out: {why}", name.escape_debug())),
        }
    }

    /// Where it lies.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The servers that Depute can use, by name, whether or not they are trusted.
    pub fn servers(&self) -> &BTreeMap<String, ConnectorSettings> {
        &self.servers
    }

    /// Why any of its servers are left out.
    pub fn faults(&self) -> &[String] {
        &self.faults
    }

    /// A line for each server, for a person to judge. It has no value of a header or a variable, no password or query of an
    /// address, and no argument or part of a path that looks like a key.
    pub fn listing(&self) -> String {
        self.servers.iter().map(|(name, server)| format!("  {name} {}\n", summary(server))).collect()
    }

    /// What the user has said about its servers as they now stand.
    pub fn trust(&self, paths: &Paths) -> Trust {
        paths.listing_trust(&self.path, &self.folder, &self.content)
    }

    /// Records the user's word on the servers that were read, so that a file changed since then stays untrusted.
    pub fn set_trust(&self, paths: &Paths, trust: Trust) -> Result<(), ConfigError> {
        paths.set_listing_trust(&self.path, &self.folder, &self.content, trust)
    }
}

fn entries_in(path: &Path) -> Result<Map<String, Value>, String> {
    let text = read_text(path).map_err(|error| error.to_string())?;
    let json: Value =
        parse_to_serde_value(&text, &ParseOptions::default()).map_err(|error| format!("it is not JSON: {error}"))?;
    json["mcpServers"].as_object().cloned().ok_or_else(|| "it has no object `mcpServers`".into())
}

/// `entry` without the liberties that people and other hosts take: `null` for a key that is not set, a number or a
/// boolean where a program gets text, and `${env:NAME}` for `${NAME}`.
fn in_usual_form(entry: &Value) -> Value {
    fn convert(value: &Value, wants_text: bool) -> Value {
        match value {
            Value::Object(fields) => {
                let set = fields.iter().filter(|(_, value)| !value.is_null());
                let holds_text = |key: &str| wants_text || ["args", "env", "headers"].contains(&key);
                set.map(|(key, value)| (key.clone(), convert(value, holds_text(key)))).collect()
            }
            Value::Array(items) => items.iter().map(|item| convert(item, wants_text)).collect(),
            Value::String(text) => text.replace("${env:", "${").into(),
            Value::Number(_) | Value::Bool(_) if wants_text => value.to_string().into(),
            _ => value.clone(),
        }
    }
    convert(entry, false)
}

/// The connector that an entry describes, or why Depute cannot use it.
fn connector(entry: &Value, folder: &Path) -> Result<ConnectorSettings, &'static str> {
    // serde's own message would quote the value, which may be a key.
    let entry = Entry::deserialize(in_usual_form(entry)).map_err(|_| {
        "one of `type`, `command`, `args`, `env`, `cwd`, `disabled`, `url`, `headers`, `oauth` and `timeout` has the \
         wrong type of value"
    })?;
    if entry.disabled {
        return Err("it is marked `disabled`");
    }
    if !matches!(entry.r#type.as_deref(), None | Some("stdio" | "http" | "streamable-http")) {
        return Err("Depute speaks only stdio and streamable HTTP");
    }
    if entry.headers_helper.is_some() {
        return Err("Depute runs no `headersHelper`");
    }
    if entry.starts_depute() {
        return Err("it is Depute's own, and its agents would be outside this run's limits");
    }
    let OAuthEntry { client_id, callback_port, scopes } = entry.oauth;
    let scopes = scopes.split_whitespace().map(str::to_owned).collect();
    let connector = ConnectorSettings {
        cwd: entry.command.is_some().then(|| entry.cwd.map_or_else(|| folder.to_owned(), |cwd| folder.join(cwd))),
        command: entry.command,
        args: entry.args,
        env: entry.env,
        url: entry.url,
        headers: entry.headers,
        token_env: None,
        oauth: OAuthSettings { client_id, client_secret_env: None, callback_port, scopes },
        // Less than a second was meant as seconds, by someone who wrote for another host.
        timeout: entry.timeout.filter(|&millis| millis >= 1000).map(Duration::from_millis),
        start_timeout: Some(START_TIMEOUT),
    };
    match connector.fault() {
        Some(fault) => Err(fault),
        None => Ok(connector),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn read(text: &str) -> McpFile {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(".mcp.json"), text).unwrap();
        McpFile::read(folder.path().into())
    }

    #[test]
    fn comments_nulls_numbers_and_other_hosts_variables_are_understood() {
        let loose = read(
            r#"// Ours.
            {"mcpServers": {"a": {"command": "c", "url": null, "oauth": null, "args": ["--port", 80], /* why */
                "env": {"PORT": 80, "DEBUG": true, "UNSET": null, "KEY": "${env:KEY}"},}}}"#,
        );
        let strict = read(
            r#"{"mcpServers": {"a": {"command": "c", "args": ["--port", "80"],
                "env": {"PORT": "80", "DEBUG": "true", "KEY": "${KEY}"}}}}"#,
        );
        let anywhere = |file: &McpFile| ConnectorSettings { cwd: None, ..file.servers["a"].clone() };
        assert_eq!(anywhere(&loose), anywhere(&strict));
    }

    #[test]
    fn a_long_timeout_is_for_calls_and_not_for_the_start() {
        let file = read(r#"{"mcpServers": {"a": {"command": "c", "timeout": 600000}}}"#);
        let ConnectorSettings { timeout, start_timeout, .. } = file.servers["a"];
        assert_eq!((timeout, start_timeout), (Some(Duration::from_secs(600)), Some(Duration::from_secs(30))));
    }

    #[test]
    fn the_entry_that_gives_depute_to_other_hosts_is_left_out() {
        let file = read(r#"{"mcpServers": {"a": {"command": "/bin/depute", "args": ["mcp", "--model", "m"]}}}"#);
        assert!(file.servers.is_empty() && file.faults[0].contains("Depute's own"), "{file:?}");
    }

    #[test]
    fn a_file_that_is_empty_broken_or_nested_without_end_has_a_fault() {
        for text in ["", "{ broken", &"[".repeat(100_000)] {
            assert_eq!(read(text).faults.len(), 1);
        }
    }
}
