//! What a client asks a new session to work with, in Depute's terms.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use agent_client_protocol::{Error, v1::schema::McpServer};
use depute::{Settings, config::ConnectorSettings};

use super::invalid;

/// What a client gives a new session.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Workspace {
    /// The folder to work in. It exists, and its path is canonical.
    pub folder: PathBuf,
    /// The client's MCP servers, under names that permission rules can spell.
    pub connectors: BTreeMap<String, ConnectorSettings>,
}

impl Workspace {
    /// Checks the folder and converts the servers. It also returns a warning for each server that is left out.
    pub(super) fn of(cwd: &Path, servers: &[McpServer]) -> Result<(Self, Vec<String>), Error> {
        let folder = cwd.canonicalize().ok().filter(|folder| cwd.is_absolute() && folder.is_dir());
        let folder = folder.ok_or_else(|| invalid(format!("`{}` is no absolute path of a folder", cwd.display())))?;
        let mut connectors = BTreeMap::new();
        let mut warnings = Vec::new();
        for (name, settings) in servers.iter().map(connector) {
            let key = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
            let mut leave_out = |why| warnings.push(format!("the editor's MCP server `{name}` is left out: {why}"));
            match settings {
                Ok(_) if connectors.contains_key(&key) => leave_out("another has the same name"),
                Ok(settings) => {
                    connectors.insert(key, settings);
                }
                Err(why) => leave_out(why),
            }
        }
        Ok((Self { folder, connectors }, warnings))
    }
}

fn connector(server: &McpServer) -> (&str, Result<ConnectorSettings, &'static str>) {
    const TRANSPORTS: &str = "Depute speaks only stdio and streamable HTTP";
    let mut settings = ConnectorSettings::default();
    let name = match server {
        McpServer::Stdio(server) => {
            settings.command = Some(server.command.to_string_lossy().into_owned());
            settings.args.clone_from(&server.args);
            settings.env.extend(server.env.iter().map(|it| (it.name.clone(), it.value.clone())));
            &server.name
        }
        McpServer::Http(server) => {
            settings.url = Some(server.url.clone());
            settings.headers.extend(server.headers.iter().map(|it| (it.name.clone(), it.value.clone())));
            &server.name
        }
        McpServer::Sse(server) => return (&server.name, Err(TRANSPORTS)),
        _ => return ("?", Err(TRANSPORTS)),
    };
    (name, Ok(settings.escaped()))
}

/// Compares a later session's settings with those that the shared manager took from the first.
///
/// Where they are stricter the manager would not keep them, which is an error. Where they are looser, it warns.
pub(super) fn check_shared(own: &Settings, first: &Settings) -> Result<Option<String>, String> {
    let ours = &own.agents;
    let theirs = &first.agents;
    let mode = ours.effective_mode();
    // `Less` is stricter, and `Greater` looser.
    let concurrency = ours.max_concurrent.cmp(&theirs.max_concurrent);
    let journal = own.journal.enabled.cmp(&first.journal.enabled);

    // A run keeps its own stricter value of every other limit, but slots and the journal are the manager's.
    let stricter = [("agents.max_concurrent", concurrency.is_lt()), ("journal.enabled", journal.is_lt())];
    if let Some(error) = difference(&stricter, "stricter") {
        return Err(error);
    }
    let looser = [
        ("agents.delegation_mode", mode.stricter(theirs.effective_mode()) != mode),
        ("agents.max_spawn_depth", ours.max_spawn_depth > theirs.max_spawn_depth),
        ("agents.max_spawns", ours.max_spawns > theirs.max_spawns),
        ("agents.max_steps", ours.max_steps > theirs.max_steps),
        ("agents.timeout", ours.timeout > theirs.timeout),
        ("agents.max_result_bytes", ours.max_result_bytes > theirs.max_result_bytes),
        ("agents.isolation", ours.isolation < theirs.isolation),
        ("agents.max_concurrent", concurrency.is_gt()),
        ("journal.enabled", journal.is_gt()),
    ];
    Ok(difference(&looser, "looser"))
}

/// A sentence that names the settings which differ in this way, if any does.
fn difference(settings: &[(&str, bool)], how: &str) -> Option<String> {
    let keys: Vec<_> = settings.iter().filter(|(_, differs)| *differs).map(|(key, _)| *key).collect();
    if keys.is_empty() {
        return None;
    }
    let keys = keys.join("`, `");
    Some(format!("all sessions share the first one's `{keys}`, and this folder's is {how}: restart the agent here"))
}
