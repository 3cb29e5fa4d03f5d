//! From flags, files and the environment to a `Host`.

use std::{
    io::{self, IsTerminal},
    path::{self, Path},
    sync::Arc,
};

use depute::{
    Error, Host, HostBuilder, Overrides, Paths, Settings, SettingsFile,
    config::{ConfigError, Loader, McpFile, ModelSelector, Trust, WORKSPACE_SETTINGS, digest, read_text},
    definitions::{ClaudeHooks, Format, Restriction, discover_with_hooks},
};

use crate::{
    approver::TerminalApprover,
    args::{ApprovalMode, Global},
    exit::{Exit, Failure},
    output::tell,
};

/// A host that puts its asks to the person at the terminal, if there is one.
pub(crate) fn host(global: &Global) -> Result<Host, Failure> {
    let builder = builder(global, Paths::from_env()?)?;
    Ok(with_terminal(builder).build()?)
}

/// A host for a command that starts no agent, server or hook, and so has no reason to ask about those.
pub(crate) fn idle_host(global: &Global) -> Result<Host, Failure> {
    let paths = Paths::from_env()?;
    let builder = builder_with(settings(global, &paths)?, global, paths);
    Ok(with_terminal(builder).build()?)
}

fn with_terminal(builder: HostBuilder) -> HostBuilder {
    if is_attended() { builder.approver(Arc::new(TerminalApprover)) } else { builder }
}

/// A builder with no approver.
pub(crate) fn builder(global: &Global, paths: Paths) -> Result<HostBuilder, Failure> {
    ask_about_servers(&paths)?;
    let settings = settings(global, &paths)?;
    if is_attended() {
        ask_about_hooks(&settings, &paths)?;
    }
    Ok(builder_with(settings, global, paths))
}

/// Loads the settings. On a terminal, each `depute.toml` that waits for trust is asked about in turn.
pub(crate) fn settings(global: &Global, paths: &Paths) -> Result<Settings, Failure> {
    let loader = Loader::new(paths).file(global.config.as_deref());
    loop {
        match loader.load() {
            Err(ConfigError::Untrusted { path, content }) if confirm_trust(&path, &content)? => {
                paths.trust(&content)?
            }
            other => return Ok(other?),
        }
    }
}

/// The same, from settings that are loaded already.
pub(crate) fn builder_with(settings: Settings, global: &Global, paths: Paths) -> HostBuilder {
    let builder = depute_acp::with_external_agents(
        Host::builder(settings, paths).process_environment().overrides(overrides(global)),
    );
    match global.approvals {
        ApprovalMode::Ask => builder,
        ApprovalMode::Park => builder.park_approvals(),
    }
}

fn overrides(flags: &Global) -> Overrides {
    let mut overrides = Overrides::default();
    overrides.model = ModelSelector::chain(&flags.model);
    overrides.delegation_mode = flags.delegation_mode;
    overrides.isolation = flags.isolation;
    overrides.allow.clone_from(&flags.allow);
    overrides.permission_mode = flags.permission_mode;
    overrides.max_usd = flags.max_usd;
    overrides.strict = flags.strict;
    overrides.settings_file = flags.config.as_deref().map(settings_file);
    overrides
}

/// The file as it now stands. Its digest is empty if it cannot be read again, as a pipe cannot.
fn settings_file(path: &Path) -> SettingsFile {
    let content = path.is_file().then(|| read_text(path).ok()).flatten();
    let path = path::absolute(path).unwrap_or_else(|_| path.to_owned());
    // The path is stored as JSON, which takes only Unicode.
    SettingsFile { path: path.to_string_lossy().into_owned().into(), digest: content.map(digest).unwrap_or_default() }
}

/// A host and flags for resuming a run. They have the run's own `--strict` and `--config`, which the library only stores.
pub(crate) async fn host_to_resume(
    global: &Global,
    run: Option<&str>,
    retries: bool,
) -> Result<(Host, Global), Failure> {
    let plain = host(global)?;
    let run = if retries { plain.stored_run(run).await? } else { plain.run_to_resume(run).await? };
    let stored = Overrides::of(&run).map_err(Error::from)?;
    let flags = Global { strict: global.strict || stored.strict, ..global.clone() };
    let Some(named) = stored.settings_file.filter(|_| global.config.is_none()) else { return Ok((plain, flags)) };
    // Settings can run programs, and naming the file vouched only for what it held then.
    if named.digest.is_empty() || settings_file(&named.path) != named {
        return Err(Failure::usage(format_args!(
            "run {} began with `--config {}`, which has changed or gone: name the file to use with `--config`",
            run.report.run,
            named.path.display()
        )));
    }
    let flags = Global { config: Some(named.path), ..flags };
    Ok((host(&flags)?, flags))
}

/// Whether a person is there to be asked.
pub(crate) fn is_attended() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

fn confirm_trust(path: &Path, content: &str) -> io::Result<bool> {
    if !is_attended() {
        return Ok(false);
    }
    tell(format_args!("{content}\n{} can run programs and choose where your keys go. Trust it? [y/N]", path.display()));
    says_yes()
}

/// Asks once about the hooks of Claude Code's files that some agent would be under. The command goes on either way.
fn ask_about_hooks(settings: &Settings, paths: &Paths) -> Result<(), Failure> {
    let definitions = discover_with_hooks(paths, &settings.agents.dirs).definitions;
    let binds_anyone = definitions.iter().any(|agent| agent.format == Some(Format::ClaudeCode));
    let is_new = |file: &&ClaudeHooks| binds_anyone && file.trust() == Trust::Unknown;
    let files: Vec<_> = definitions.claude_hooks().iter().filter(is_new).collect();
    if files.is_empty() {
        return Ok(());
    }
    let listings: String = files.iter().map(|file| format!("{}:\n{}", file.path().display(), file.listing())).collect();
    tell(format_args!(
        "{listings}Run these hooks of Claude Code's, in the sandbox? If not, what they guard is withheld. [y/N]"
    ));
    let trust = if says_yes()? { Trust::Trusted } else { Trust::Declined };
    Ok(files.iter().try_for_each(|file| file.set_trust(paths, trust))?)
}

/// On a terminal, asks once about the servers of each `.mcp.json`. The command goes on either way.
pub(crate) fn ask_about_servers(paths: &Paths) -> Result<(), Failure> {
    if !is_attended() {
        return Ok(());
    }
    let is_new = |file: &&McpFile| !file.servers().is_empty() && file.trust(paths) == Trust::Unknown;
    for file in McpFile::find(paths).iter().filter(is_new) {
        ask_about(file, paths)?;
    }
    Ok(())
}

fn ask_about(file: &McpFile, paths: &Paths) -> Result<(), Failure> {
    let (path, listing) = (file.path().display(), file.listing());
    tell(format_args!("{path}:\n{listing}Use these MCP servers? They run with all your rights. [y/N]"));
    Ok(file.set_trust(paths, if says_yes()? { Trust::Trusted } else { Trust::Declined })?)
}

/// Returns whether there were any.
fn trust_servers(paths: &Paths) -> Result<bool, Failure> {
    let mut found_any = false;
    for file in McpFile::find(paths) {
        let path = file.path().display();
        file.faults().iter().for_each(|fault| tell(format_args!("warning: {path}: {fault}")));
        if file.servers().is_empty() {
            continue;
        }
        found_any = true;
        // The user may have come for another file's sake, so only a yes takes back a no.
        if file.trust(paths) != Trust::Declined {
            file.set_trust(paths, Trust::Trusted)?;
            tell(format_args!("the servers of {path} are trusted as they now stand:\n{}", file.listing().trim_end()));
        } else if is_attended() {
            ask_about(&file, paths)?;
        } else {
            tell(format_args!("the servers of {path} stay declined; on a terminal, `depute trust` asks again"));
        }
    }
    Ok(found_any)
}

fn says_yes() -> io::Result<bool> {
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

pub(crate) fn trust() -> Result<Exit, Failure> {
    let paths = Paths::from_env()?;
    let mut files = paths.settings_files();
    files.retain(|file| file.exists());
    for file in &files {
        paths.trust(&read_text(file)?)?;
        tell(format_args!("{} is trusted as it now stands", file.display()));
    }
    // Settings that do not load are the next command's error. They only name more folders of agents here.
    let dirs = Loader::new(&paths).load().map(|settings| settings.agents.dirs).unwrap_or_default();
    let definitions = discover_with_hooks(&paths, &dirs).definitions;
    definitions.restrictions().iter().filter_map(Restriction::failure).for_each(tell);
    for file in definitions.claude_hooks() {
        file.set_trust(&paths, Trust::Trusted)?;
        tell(format_args!(
            "the hooks of {} are trusted as they now stand:\n{}",
            file.path().display(),
            file.listing().trim_end()
        ));
    }
    let has_servers = trust_servers(&paths)?;
    if files.is_empty() && !has_servers && definitions.claude_hooks().is_empty() {
        let place = paths.workspace.display();
        return Err(Failure::usage(format_args!(
            "there is no {WORKSPACE_SETTINGS} in {place}, or above it in its repository, no server in a .mcp.json, \
             and no hook of Claude Code's"
        )));
    }
    Ok(Exit::Completed)
}

pub(crate) fn read_prompt(argument: String) -> Result<String, Failure> {
    let unreadable = |error| Failure::usage(format_args!("standard input: {error}"));
    let text = if argument == "-" { io::read_to_string(io::stdin()).map_err(unreadable)? } else { argument };
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() { Err(Failure::usage("the prompt is empty")) } else { Ok(text.to_owned()) }
}
