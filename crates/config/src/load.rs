//! Finds the layers of settings and merges them.

use std::{
    env, fs, io,
    path::{self, Path},
};

use toml::{Table, Value};

use crate::{
    ConfigError, Paths, Settings,
    agents::sets_max_spawns,
    file::{explain, parse_toml_except},
    hooks::Hooks,
    mcp_file::McpFile,
    rebase::rebase,
    text::read_text,
    trust::Trust,
};

/// Merges the layers of settings. Later wins, but `deny` lists and hooks add up: defaults, `$DEPUTE_HOME/config.toml`,
/// each of the project's [`settings_files`](Paths::settings_files) once trusted, a named file, the environment.
///
/// The servers of each trusted [`McpFile`] become connectors, under the names that no layer has taken.
#[derive(Clone, Debug)]
#[must_use]
pub struct Loader<'a> {
    paths: &'a Paths,
    file: Option<&'a Path>,
    own_tables: &'a [&'a str],
    variables: Vec<(String, String)>,
}

impl<'a> Loader<'a> {
    /// A loader of the files under `paths` and of this process's `DEPUTE_*` variables.
    pub fn new(paths: &'a Paths) -> Self {
        let text = env::vars_os().filter_map(|(key, value)| Some((key.into_string().ok()?, value.into_string().ok()?)));
        Self { paths, file: None, own_tables: &[], variables: Vec::new() }.variables(text)
    }

    /// Adds a file above the usual ones. Naming one of the project's own counts as trusting it.
    pub fn file(mut self, file: Option<&'a Path>) -> Self {
        self.file = file;
        self
    }

    /// Passes over these top-level tables of the named [`file`](Self::file), which the program reads for itself.
    pub fn except(self, own_tables: &'a [&'a str]) -> Self {
        Self { own_tables, ..self }
    }

    /// Takes these variables in place of the process's. `DEPUTE_MODEL` and `DEPUTE_TABLE__KEY` count.
    pub fn variables(mut self, variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let counts = |key: &str| key == "DEPUTE_MODEL" || (key.starts_with("DEPUTE_") && key.contains("__"));
        self.variables = variables.into_iter().filter(|(key, _)| counts(key)).collect();
        self
    }

    /// Reads and merges the layers.
    pub fn load(&self) -> Result<Settings, ConfigError> {
        let mut layers = Layers::default();
        let user = self.paths.home.join("config.toml");
        if let Some(text) = read_if_present(&user)? {
            layers.add(self.file_layer(&text, &user)?, None)?;
        }
        let mut named_project_file = None;
        for file in self.paths.settings_files() {
            if self.is_named_file(&file) {
                named_project_file = Some(file);
            } else if let Some(content) = read_if_present(&file)? {
                if !self.paths.trusts(&file, &content) {
                    return Err(ConfigError::Untrusted { path: file, content });
                }
                layers.add(self.project_layer(&content, &file)?, file.parent())?;
            }
        }
        match (named_project_file, self.file) {
            (Some(file), _) => layers.add(self.project_layer(&read_text(&file)?, &file)?, file.parent())?,
            (None, Some(file)) => layers.add(self.file_layer(&read_text(file)?, file)?, None)?,
            (None, None) => {}
        }
        for (key, value) in &self.variables {
            layers.add(variable_layer(key, value)?, None)?;
        }
        let Layers { merged, hooks } = layers;
        let is_max_spawns_set = sets_max_spawns(&merged);
        let mut settings: Settings = merged.try_into().map_err(|e| ConfigError::invalid("settings", explain(&e)))?;
        settings.agents.is_max_spawns_set = is_max_spawns_set;
        settings.hooks = hooks;
        self.add_trusted_servers(&mut settings);
        Settings { named_file: self.file.and_then(|file| path::absolute(file).ok()), ..settings }.validated()
    }

    /// The nearest file's server wins, whole, so that no header of one file is sent to the address of another.
    fn add_trusted_servers(&self, settings: &mut Settings) {
        let files = McpFile::find(self.paths);
        let trusted = files.iter().rev().filter(|file| file.trust(self.paths) == Trust::Trusted);
        for (name, server) in trusted.flat_map(McpFile::servers) {
            settings.connectors.entry(name.clone()).or_insert_with(|| server.clone());
        }
    }

    /// Reads one of the project's files, whose relative paths start from its own folder.
    fn project_layer(&self, text: &str, file: &Path) -> Result<Table, ConfigError> {
        let mut layer = self.file_layer(text, file)?;
        if let Some(folder) = file.parent().filter(|folder| *folder != self.paths.workspace) {
            let invalid = |why| ConfigError::invalid(file.display().to_string(), why);
            rebase(&mut layer, folder, self.paths).map_err(invalid)?;
        }
        Ok(layer)
    }

    /// Checks a file on its own, while an error can still be traced to its line.
    fn file_layer(&self, text: &str, path: &Path) -> Result<Table, ConfigError> {
        let source = path.display().to_string();
        let own_tables = if self.is_named_file(path) { self.own_tables } else { &[] };
        parse_toml_except::<Settings>(text, &source, own_tables)?;
        parse_toml_except(text, &source, own_tables)
    }

    /// Whether `path` leads to the same file as the one given to [`file`](Self::file).
    fn is_named_file(&self, path: &Path) -> bool {
        let Some(Ok(named)) = self.file.map(fs::canonicalize) else { return false };
        fs::canonicalize(path).is_ok_and(|path| path == named)
    }
}

/// The layers that have been read so far.
#[derive(Default)]
struct Layers {
    merged: Table,
    /// Hooks are kept apart, since a merge by name would let a later file switch one off.
    hooks: Hooks,
}

impl Layers {
    /// `project_folder` is where the layer lies, if it is one of the project's files.
    fn add(&mut self, mut layer: Table, project_folder: Option<&Path>) -> Result<(), ConfigError> {
        if let Some(hooks) = layer.remove("hooks") {
            let hooks = hooks.try_into().map_err(|error| ConfigError::invalid("hooks", explain(&error)))?;
            self.hooks.add_layer(hooks, project_folder.map(Path::to_owned));
        }
        merge(&mut self.merged, layer);
        Ok(())
    }
}

fn read_if_present(path: &Path) -> Result<Option<String>, ConfigError> {
    match read_text(path) {
        Err(ConfigError::Io { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// A variable's value is TOML (`4`, `true`, `["a"]`) or else a bare string. Commas make a model a chain.
fn variable_layer(key: &str, text: &str) -> Result<Table, ConfigError> {
    let path = key.trim_start_matches("DEPUTE_").to_ascii_lowercase();
    let (outer, last) = path.rsplit_once("__").unwrap_or(("", &path));
    let bare = || if path == "model" { text.split(',').collect::<Vec<_>>().into() } else { Value::from(text) };
    let value = text.parse().unwrap_or_else(|_| bare());
    let mut layer = Table::from_iter([(last.to_owned(), value)]);
    // `AGENTS__MAX_STEPS` becomes `agents.max_steps`, from the inside out.
    for name in outer.rsplit("__").filter(|name| !name.is_empty()) {
        layer = Table::from_iter([(name.to_owned(), layer.into())]);
    }
    layer.clone().try_into::<Settings>().map_err(|error| ConfigError::invalid(key, explain(&error)))?;
    Ok(layer)
}

/// Lays `layer` over `base`. Tables are merged key by key, `deny` lists add up, and any other value is replaced.
fn merge(base: &mut Table, layer: Table) {
    // A connector's folder belongs to the command that it was set for.
    if layer.get("command").is_some_and(Value::is_str) {
        base.remove("cwd");
    }
    for (key, value) in layer {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(old)), Value::Table(new)) => merge(old, new),
            (Some(Value::Array(old)), Value::Array(new)) if key == "deny" => old.extend(new),
            (_, value) => {
                base.insert(key, value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;
    use crate::{DelegationMode, ToolRule, WORKSPACE_SETTINGS};

    fn folders() -> (tempfile::TempDir, Paths) {
        let root = tempfile::tempdir().unwrap();
        let paths = Paths { workspace: root.path().into(), home: root.path().join("home"), user_home: None };
        paths.create_home().unwrap();
        (root, paths)
    }

    fn load(paths: &Paths, file: Option<&Path>, variables: &[(&str, &str)]) -> Result<Settings, ConfigError> {
        let variables = variables.iter().map(|&(key, value)| (key.to_owned(), value.to_owned()));
        Loader::new(paths).file(file).variables(variables).load()
    }

    #[test]
    fn later_layers_win_and_deny_lists_add_up() {
        let (_root, paths) = folders();
        let user = "agents = { max_spawns = 1, max_steps = 1 }\npermissions = { deny = ['a'], allow = ['a'] }";
        fs::write(paths.home.join("config.toml"), user).unwrap();
        let file = paths.workspace.join("more.toml");
        fs::write(&file, "\u{feff}agents.max_steps = 2\r\npermissions = { deny = ['b'], allow = ['b'] }\r\n").unwrap();
        let variables =
            [("DEPUTE_AGENTS__DELEGATION_MODE", "disabled"), ("DEPUTE_MODEL", "p/m,q/n"), ("DEPUTE_HOME", "x")];

        let settings = load(&paths, Some(&file), &variables).unwrap();

        assert_eq!((settings.agents.max_spawns, settings.agents.max_steps), (1, 2));
        assert_eq!(settings.agents.effective_mode(), DelegationMode::Disabled);
        assert_eq!(settings.model, crate::ModelSelector::chain(["p/m", "q/n"]));
        assert_eq!(settings.permissions.deny, ["a", "b"].map(ToolRule::named));
        assert_eq!(settings.permissions.allow, [ToolRule::named("b")]);
    }

    #[test]
    fn workspace_settings_count_only_while_their_content_is_trusted_or_named() {
        let (_root, paths) = folders();
        let file = paths.workspace.join(WORKSPACE_SETTINGS);
        fs::write(&file, "agents.max_spawns = 1").unwrap();
        assert!(matches!(load(&paths, None, &[]), Err(ConfigError::Untrusted { .. })));
        paths.trust("agents.max_spawns = 1").unwrap();
        assert_eq!(load(&paths, None, &[]).unwrap().agents.max_spawns, 1);

        fs::write(&file, "agents.max_spawns = 2").unwrap();
        assert!(matches!(load(&paths, None, &[]), Err(ConfigError::Untrusted { .. })));
        assert_eq!(load(&paths, Some(&file), &[]).unwrap().agents.max_spawns, 2);
    }

    /// A repository with these settings at its top, and the workspace `apps/web` inside it.
    fn repository(top: &str) -> (tempfile::TempDir, PathBuf, Paths) {
        let (root, paths) = folders();
        let folder = paths.workspace.canonicalize().unwrap().join("top");
        let paths = Paths { workspace: folder.join("apps/web"), ..paths };
        fs::create_dir_all(&paths.workspace).unwrap();
        fs::write(folder.join(".git"), "gitdir: elsewhere").unwrap();
        fs::write(folder.join(WORKSPACE_SETTINGS), top).unwrap();
        (root, folder, paths)
    }

    #[test]
    fn each_file_from_the_top_down_needs_its_own_trust_and_the_nearest_wins() {
        let upper = "agents = { max_spawns = 1, max_steps = 1 }\npermissions.deny = ['a']\nconnectors.c.command = 'a'";
        let lower = "agents.max_steps = 2\npermissions.deny = ['b']\nconnectors.c.command = 'b'";
        let (_root, top, paths) = repository(upper);
        fs::write(paths.workspace.join(WORKSPACE_SETTINGS), lower).unwrap();
        for folder in [&top, &paths.workspace] {
            let Err(ConfigError::Untrusted { path, content }) = load(&paths, None, &[]) else { panic!("it loaded") };
            assert_eq!(path, folder.join(WORKSPACE_SETTINGS));
            paths.trust(&content).unwrap();
        }

        let settings = load(&paths, None, &[]).unwrap();

        assert_eq!((settings.agents.max_spawns, settings.agents.max_steps), (1, 2));
        assert_eq!(settings.permissions.deny, ["a", "b"].map(ToolRule::named));
        assert_eq!(settings.connectors["c"].cwd, None);
        assert!(load(&Paths { workspace: top, ..paths }, None, &[]).is_ok());
    }

    #[test]
    fn a_projects_hook_replaces_none_of_the_users_and_runs_before_them_from_its_own_folder() {
        let hook = |command: &str| format!("[hooks.guard]\r\non = 'Before-Call'\r\ncommand = '{command}'\r\n");
        let (_root, top, paths) = repository(&hook("true"));
        paths.trust(&hook("true")).unwrap();
        fs::write(paths.home.join("config.toml"), hook("exit 2")).unwrap();

        let settings = load(&paths, None, &[]).unwrap();

        let hooks: Vec<_> = settings.hooks.iter().map(|hook| (hook.command.as_str(), hook.folder.clone())).collect();
        assert_eq!(hooks, [("true", Some(top)), ("exit 2", None)]);
    }

    #[test]
    fn trusted_servers_take_the_names_that_are_free_and_the_nearest_file_wins() {
        let (_root, top, paths) = repository("connectors.a.command = '${BIN}/own'");
        paths.trust("connectors.a.command = '${BIN}/own'").unwrap();
        let upper = r#"{"mcpServers": {"a": {"command": "x"}, "b": {"command": "x"}, "c.d": {"command": "./c"}}}"#;
        fs::write(top.join(".mcp.json"), upper).unwrap();
        let lower = r#"{"mcpServers": {"b": {"type": "http", "url": "u", "headers": {"K": "v"}, "timeout": 9000,
            "oauth": {"clientId": "id", "callbackPort": 8080, "scopes": "r w"}}}}"#;
        fs::write(paths.workspace.join(".mcp.json"), lower).unwrap();
        assert_eq!(load(&paths, None, &[]).unwrap().connectors.len(), 1);

        McpFile::find(&paths).iter().for_each(|file| file.set_trust(&paths, Trust::Trusted).unwrap());

        let top = top.display();
        let expected = format!(
            "[connectors]\na = {{ command = '${{BIN}}/own', cwd = '{top}/' }}\nc_d = {{ command = './c', cwd = '{top}', start_timeout = '30s' }}
            [connectors.b]\nurl = 'u'\nheaders.K = 'v'\ntimeout = '9s'\nstart_timeout = '30s'
            oauth = {{ client_id = 'id', callback_port = 8080, scopes = ['r', 'w'] }}"
        );
        assert_eq!(load(&paths, None, &[]).unwrap().connectors, expected.parse::<Settings>().unwrap().connectors);
    }

    #[test]
    fn trust_that_version_0_1_stored_at_the_top_counts_below_it() {
        let (_root, top, paths) = repository("agents.max_spawns = 1");
        let digest = |text: &str| crate::text::digest(text);
        fs::create_dir(paths.home.join("trusted")).unwrap();
        fs::write(paths.home.join("trusted").join(digest(top.to_str().unwrap())), digest("agents.max_spawns = 1"))
            .unwrap();
        assert_eq!(load(&paths, None, &[]).unwrap().agents.max_spawns, 1);
    }

    #[test]
    fn relative_paths_in_an_upper_file_start_from_its_folder() {
        let settings = |start: &str, rule: &str, copy: &str, cwd: &str| {
            format!(
                "agents.dirs = ['{start}team', '/abs']\nsandbox = {{ readable = ['{start}r'], writable = ['{start}w'] }}
                providers.s.script = '{start}script.toml'\npermissions.deny = ['shell', 'read({rule}.env)']
                worktree.copy = ['{copy}.env']\nexternal.e = {{ command = '{start}bin/e', writable = ['{start}state'] }}
                connectors.a = {{ command = '{start}bin/a'{cwd} }}\nconnectors.b = {{ command = 'node'{cwd} }}"
            )
        };
        let (_root, top, paths) = repository(&settings("", "", "apps/web/", ""));
        let named = top.join(WORKSPACE_SETTINGS);
        let top = top.display();
        let expected = settings(&format!("{top}/"), &format!("/{top}/**/"), "/", &format!(", cwd = '{top}'"));

        let loaded = load(&paths, Some(&named), &[]).unwrap();

        assert_eq!(loaded, Settings { named_file: Some(named), ..expected.parse().unwrap() });
    }

    #[test]
    fn an_error_gives_its_place_and_the_nearest_spelling() {
        let check = |text: &str, parts: &[&str]| {
            let error = text.parse::<Settings>().unwrap_err().to_string();
            assert!(parts.iter().all(|part| error.contains(part)), "{error}");
        };
        check("[agents]\nmax_concurent = 2", &["settings:2:1", "did you mean `max_concurrent`?"]);
        check("[agents]\nmax_concurrent = 0", &["settings:2:18", "max_concurrent"]);
        check("[agents]\ntimeout = 'soon'", &["timeout", "30m"]);
        check("[budget]\ntokens = 'unlimted'", &["did you mean `unlimited`?"]);
        check("[budget]\nusd = -1", &["usd"]);
        check("aliases = { a = 'b', b = ['a'] }", &["aliases.a", "never to a model"]);
        check("[connectors.docs]", &["connectors.docs", "command"]);

        let error = load(&folders().1, None, &[("DEPUTE_AGENTS__MAX_STEP", "1")]).unwrap_err().to_string();
        assert!(error.starts_with("DEPUTE_AGENTS__MAX_STEP") && error.contains("`max_steps`?"), "{error}");
    }
}
