//! From flags, files and the environment to a `Host`.

mod trust;

use std::{
    path::{self, Path},
    sync::Arc,
};

use depute::{
    Error, Host, HostBuilder, Overrides, Paths, Settings,
    config::{
        ConfigError, Loader, ModelSelector,
        text::{digest, read_text},
    },
    front_end::SettingsFile,
};

use self::trust::{ask_about_hooks, confirm_trust, is_attended};
pub(crate) use self::trust::{ask_about_servers, trust};
use crate::{
    approver::TerminalApprover,
    args::{ApprovalMode, Global},
    exit::Failure,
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

/// A builder with no approver, from settings that are loaded already. It asks the user nothing.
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
    let content = if path.is_file() { read_text(path).ok() } else { None };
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
    // A `--config` of today's takes the place of the run's own.
    let (None, Some(named)) = (&global.config, stored.settings_file) else { return Ok((plain, flags)) };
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
