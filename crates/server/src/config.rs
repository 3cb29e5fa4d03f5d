//! The server's file: Depute's usual settings, with `[server]` and `[tenants]` beside them.

use std::{
    collections::BTreeMap,
    fs,
    num::{NonZeroU32, NonZeroUsize},
    path::{Path, PathBuf},
};

use a2a_server::jsonrpc::MAX_REQUEST_BODY_BYTES;
use axum::http::Uri;
use depute::{
    Paths, Settings,
    config::{Allowance, Loader, parse_toml, text::read_text},
};
use serde::Deserialize;

use crate::error::Error;

const MAX_NAME_BYTES: usize = 64;
/// The variables from which a node of a cluster reads its own credentials.
pub(crate) const POSTGRES_PASSWORD: &str = "PGPASSWORD";
pub(crate) const TEMPORAL_KEY: &str = "TEMPORAL_API_KEY";

#[derive(Debug)]
pub(crate) struct Config {
    /// What holds for every tenant. Its relative paths have been made absolute.
    pub(crate) settings: Settings,
    /// Its `workspace` is the folder of the server's file.
    pub(crate) paths: Paths,
    pub(crate) server: ServerSettings,
    pub(crate) tenants: BTreeMap<String, TenantSettings>,
}

/// The `[server]` table.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ServerSettings {
    /// Where callers reach the server, for its agent card.
    pub(crate) public_url: Option<String>,
    /// The variable that holds the token for `/metrics`.
    pub(crate) metrics_token_env: Option<String>,
    /// How many runs this process drives at once.
    pub(crate) max_runs: NonZeroU32,
    pub(crate) max_request_bytes: NonZeroUsize,
    /// This and the next two are for each tenant.
    pub(crate) requests_per_minute: NonZeroU32,
    pub(crate) max_open_requests: NonZeroU32,
    pub(crate) max_unfinished_tasks: NonZeroU32,
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            public_url: None,
            metrics_token_env: None,
            max_runs: const { NonZeroU32::new(64).unwrap() },
            max_request_bytes: const { NonZeroUsize::new(MAX_REQUEST_BODY_BYTES).unwrap() },
            requests_per_minute: const { NonZeroU32::new(6000).unwrap() },
            max_open_requests: const { NonZeroU32::new(256).unwrap() },
            max_unfinished_tasks: const { NonZeroU32::new(10_000).unwrap() },
        }
    }
}

/// A `[tenants.NAME]` table.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TenantSettings {
    /// The variable that holds its bearer token.
    pub(crate) token_env: String,
    pub(crate) allowance: Option<Allowance>,
    /// Once loaded, it is absolute and free of links.
    pub(crate) workspace: Option<PathBuf>,
    /// How many of its runs may be live at once.
    pub(crate) max_runs: Option<NonZeroU32>,
    /// A file of jobs, as `depute schedule run` takes it.
    pub(crate) schedule: Option<PathBuf>,
}

#[derive(Deserialize)]
struct OwnTables {
    #[serde(default)]
    server: ServerSettings,
    #[serde(default)]
    tenants: BTreeMap<String, TenantSettings>,
}

impl Config {
    /// Reads and checks `file`, which lies above `$DEPUTE_HOME/config.toml` and below the environment.
    pub(crate) fn load(file: &Path) -> Result<Self, Error> {
        let OwnTables { server, tenants } = parse_toml(&read_text(file)?, &file.display().to_string())?;
        let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
        let paths = Paths { workspace: canonical_folder(folder).map_err(Error::Setup)?, ..Paths::from_env()? };
        let mut settings = Loader::new(&paths).file(Some(file)).except(&["server", "tenants"]).load()?;
        make_paths_absolute(&mut settings, &paths);

        let mut config = Self { settings, paths, server, tenants };
        let in_file = |why| Error::Setup(format!("{}: {why}", file.display()));
        config.resolve_workspaces().map_err(in_file)?;
        config.check().map_err(in_file)?;
        Ok(config)
    }

    /// Each tenant that has a workspace, and that folder.
    pub(crate) fn workspaces(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.tenants.iter().filter_map(|(name, tenant)| Some((name.as_str(), tenant.workspace.as_deref()?)))
    }

    fn resolve_workspaces(&mut self) -> Result<(), String> {
        for (name, tenant) in &mut self.tenants {
            let found = tenant.workspace.as_ref().map(|written| canonical_folder(&self.paths.resolve(written)));
            tenant.workspace = found.transpose().map_err(|why| format!("tenants.{name}.workspace: {why}"))?;
        }
        Ok(())
    }

    fn check(&self) -> Result<(), String> {
        if self.tenants.is_empty() {
            return Err("nobody could call this server: add `[tenants.NAME]` with `token_env = \"VARIABLE\"`".into());
        }
        if !self.settings.journal.enabled {
            return Err("the server keeps its runs in the journal, so `journal.enabled` cannot be false".into());
        }
        if self.server.max_request_bytes.get() > MAX_REQUEST_BODY_BYTES {
            return Err(format!("`server.max_request_bytes` can be at most {MAX_REQUEST_BODY_BYTES}"));
        }
        let is_url = |text: &str| text.parse().is_ok_and(|url: Uri| matches!(url.scheme_str(), Some("http" | "https")));
        if self.server.public_url.as_deref().is_some_and(|text| !is_url(text)) {
            return Err("`server.public_url` is not an address such as \"https://agents.example.com\"".into());
        }
        for (name, tenant) in &self.tenants {
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_plain) {
                return Err(format!("{name:?} cannot name a tenant: a name is 1 to 64 letters, digits, `_` and `-`"));
            }
            if tenant.allowance.is_some_and(|allowance| allowance.tokens.is_none() && allowance.usd.is_none()) {
                return Err(format!("tenants.{name}.allowance: set `tokens`, `usd` or both"));
            }
        }
        self.check_commands()?;
        self.workspaces().try_for_each(|(name, workspace)| self.check_isolated(name, workspace))
    }

    /// A tenant approves its own commands, so what they can reach, it can.
    fn check_commands(&self) -> Result<(), String> {
        let Settings { sandbox, permissions, .. } = &self.settings;
        let is_shell_denied = permissions.deny.iter().any(|rule| rule.is_bare() && rule.covers("shell"));
        if !sandbox.enabled && !is_shell_denied && self.workspaces().next().is_some() {
            return Err("with `sandbox.enabled = false`, a tenant's commands could read every token and every run: \
                        switch the sandbox on, or add \"shell\" to `permissions.deny`"
                .into());
        }
        let tokens = self.tenants.values().map(|tenant| &tenant.token_env).chain(&self.server.metrics_token_env);
        let mut secrets = tokens.map(String::as_str).chain([POSTGRES_PASSWORD, TEMPORAL_KEY]);
        match secrets.find(|secret| sandbox.env.iter().any(|shown| shown == secret)) {
            Some(variable) => Err(format!("`sandbox.env` would show the secret in {variable} to every tenant")),
            None => Ok(()),
        }
    }

    /// Checks that the tenant's workspace reaches neither the server's file nor another tenant's workspace.
    fn check_isolated(&self, name: &str, workspace: &Path) -> Result<(), String> {
        if self.paths.workspace.starts_with(workspace) {
            return Err(format!("tenants.{name}.workspace holds this file: give the tenant a folder of its own"));
        }
        // Commands read all of a repository and its history, and agents get its instructions.
        let folders = Paths { workspace: workspace.into(), ..self.paths.clone() }.settings_folders();
        let top = folders.first().map_or(workspace, PathBuf::as_path);
        match self.workspaces().find(|(other, folder)| *other != name && folder.starts_with(top)) {
            Some((other, _)) if top == workspace => {
                Err(format!("the workspace of `{name}` holds that of `{other}`: give each a folder of its own"))
            }
            Some((other, _)) => Err(format!(
                "the workspaces of `{name}` and `{other}` are both in the repository {}: move them out of it, or make \
                 each a repository of its own",
                top.display()
            )),
            None => Ok(()),
        }
    }
}

fn canonical_folder(path: &Path) -> Result<PathBuf, String> {
    let real = fs::canonicalize(path).map_err(|error| format!("{}: {error}", path.display()))?;
    if real.is_dir() { Ok(real) } else { Err(format!("{} is not a folder", path.display())) }
}

/// Each tenant's host would otherwise look for a relative path in its own workspace.
fn make_paths_absolute(settings: &mut Settings, paths: &Paths) {
    let usual_agents = paths.workspace.join(".depute/agents");
    settings.agents.dirs.extend(usual_agents.is_dir().then_some(usual_agents));

    let sandbox = &mut settings.sandbox;
    let lists = [&mut settings.agents.dirs, &mut sandbox.readable, &mut sandbox.writable, &mut sandbox.hidden];
    let scripts = settings.providers.values_mut().filter_map(|provider| provider.script.as_mut());
    for path in lists.into_iter().flatten().chain(scripts) {
        *path = paths.resolve(path);
    }
    for connector in settings.connectors.values_mut() {
        // A bare name is looked for on `PATH`, and a variable may hold an absolute path.
        if let Some(command) = connector.command.as_mut().filter(|it| it.contains('/') && !it.starts_with("${")) {
            *command = paths.resolve(command.as_ref()).to_string_lossy().into_owned();
        }
        if let Some(cwd) = connector.cwd.as_mut().filter(|cwd| !cwd.to_string_lossy().starts_with("${")) {
            *cwd = paths.resolve(cwd);
        }
    }
}
