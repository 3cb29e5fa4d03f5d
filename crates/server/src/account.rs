//! One tenant's host, which reaches only that tenant's runs and files.

use std::{fs, num::NonZeroU32, path::PathBuf};

use depute::{
    Host, Paths, Session, Settings, Tenant,
    config::{ToolRule, hooks::Hooks},
    llm::group,
    orchestration::Schedule,
};

use crate::{
    config::{Config, TenantSettings},
    error::Error,
    redaction::Redactor,
};

/// A run goes on only in the workspace where it began, so this must be the same on every machine. It need not exist.
const NO_WORKSPACE: &str = "/no-workspace";

/// What the server has for one tenant: its host, and its own settings.
pub(crate) struct Account {
    name: Tenant,
    token_env: String,
    host: Host,
    max_runs: Option<NonZeroU32>,
    schedule: Option<Schedule>,
    redactor: Redactor,
}

impl Account {
    /// It shares the journal, the hooks, the `[allowance]` and the providers' limits of `operator`.
    pub(crate) fn new(name: &str, own: &TenantSettings, config: &Config, operator: &Host) -> Result<Self, Error> {
        let workspace = own.workspace.clone().unwrap_or_else(|| NO_WORKSPACE.into());
        let builder = Host::builder(settings_for(name, own, config)?, Paths { workspace, ..config.paths.clone() });
        let host = builder.process_environment().park_approvals().tenant(name).sharing(operator).build()?;
        // The operator should hear of a missing model or price now, and not from the first caller.
        Session::new(host.clone(), None).model()?;

        let schedule = own.schedule.as_ref().map(|file| Schedule::load(&config.paths.resolve(file))).transpose()?;
        if let Some(schedule) = &schedule {
            schedule.agents(|agent| host.find(agent).map(drop))?;
        }
        let redactor = Redactor::for_tenant(name, config);
        Ok(Self {
            name: name.into(),
            token_env: own.token_env.clone(),
            host,
            max_runs: own.max_runs,
            schedule,
            redactor,
        })
    }

    pub(crate) fn name(&self) -> &Tenant {
        &self.name
    }

    /// The variable that holds its bearer token.
    pub(crate) fn token_env(&self) -> &str {
        &self.token_env
    }

    pub(crate) fn host(&self) -> &Host {
        &self.host
    }

    /// How many of its runs may be live at once, if it has a limit of its own.
    pub(crate) fn max_runs(&self) -> Option<NonZeroU32> {
        self.max_runs
    }

    pub(crate) fn schedule(&self) -> Option<&Schedule> {
        self.schedule.as_ref()
    }

    /// Every failure that the tenant is told of goes through this.
    pub(crate) fn redactor(&self) -> &Redactor {
        &self.redactor
    }
}

/// The server's settings, narrowed to what one tenant may reach.
fn settings_for(name: &str, own: &TenantSettings, config: &Config) -> Result<Settings, Error> {
    let mut settings = config.settings.clone();
    settings.allowance = own.allowance;
    // The operator's host runs them for every tenant, in the server's folder.
    settings.hooks = Hooks::default();
    if own.workspace.is_some() {
        let others = config.workspaces().filter(|(other, _)| *other != name);
        settings.sandbox.hidden.extend(others.map(|(_, folder)| folder.to_owned()));
        return Ok(settings);
    }
    settings.permissions.deny.extend([group::READ, group::WRITE, group::SHELL].map(ToolRule::named));
    for connector in settings.connectors.values_mut().filter(|it| it.command.is_some() && it.cwd.is_none()) {
        connector.cwd = Some(private_folder(name, &config.paths)?);
    }
    Ok(settings)
}

/// Where the connectors of a tenant with no workspace start.
fn private_folder(name: &str, paths: &Paths) -> Result<PathBuf, Error> {
    let folder = paths.create_home()?.join("tenants").join(name);
    fs::create_dir_all(&folder).map_err(|error| Error::Setup(format!("{}: {error}", folder.display())))?;
    Ok(folder)
}
