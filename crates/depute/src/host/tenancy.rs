//! Whose runs a host reaches, where it keeps them, and what it has in common with a host whose slots it shares.

use depute_subagent::{Storage, SubAgentManager, Tenant, accounts::Quota};

use crate::{Error, Host, JobOptions, adapters, parts::Parts};

/// How a host stands to another whose slots it shares.
pub(super) enum Sharing {
    TenantOf(Host),
    Beside(Host),
}

/// `host` with one caller's options on top. If they name a tenant, the view reaches only that tenant's runs.
pub(super) fn view_with(host: &Host, options: JobOptions) -> Result<Host, Error> {
    options.check_fit(host.manager.tenant())?;
    let mut view = host.changed(|parts| options.apply_to(parts));
    let has_new_tenant = view.parts.identity.tenant.as_ref() != view.manager.tenant();
    if has_new_tenant {
        view.manager = view.manager.for_tenant(view.manager.defaults().clone());
    }
    check_accounts(&view.parts, &view.manager)?;
    Ok(view)
}

/// The manager of a host that stands alone.
pub(super) fn own_manager(parts: &mut Parts, storage: Option<Storage>) -> Result<SubAgentManager, Error> {
    add_own_allowance(parts);
    let storage = storage.or_else(|| adapters::storage(&parts.settings, &parts.paths));
    checked(parts, SubAgentManager::new(parts.options(parts.tools.clone()), storage))
}

/// The manager of a tenant of `operator`. Each of its own stricter settings holds, or this fails.
pub(super) fn shared_manager(
    parts: &mut Parts,
    storage: Option<Storage>,
    operator: &Host,
) -> Result<SubAgentManager, Error> {
    if let Some(tenant) = operator.manager.tenant() {
        return Err(Error::AlreadyForTenant(tenant.clone()));
    }
    parts.identity.tenant.get_or_insert_with(|| Tenant::of_workspace(&parts.paths.workspace));
    add_own_allowance(parts);
    parts.quotas.extend(operator.parts.quotas.iter().cloned());
    // The operator's hooks come last, so that they see what the tenant's own hooks have changed.
    parts.hooks.extend(operator.manager.defaults().hooks.iter().cloned());
    parts.providers.share_limits_with(&operator.parts.providers);

    let manager = operator.manager.for_tenant(parts.options(parts.tools.clone()));
    if has_own_journal(parts, storage.as_ref()) && parts.quotas.iter().any(|quota| quota.tenant.is_none()) {
        return Err(Error::CannotShare(APART_FROM_ALLOWANCE));
    }
    with_journal(parts, manager, storage, operator)
}

/// The manager of a host that has the same owner as `other`.
pub(super) fn manager_beside(
    parts: &mut Parts,
    storage: Option<Storage>,
    other: &Host,
) -> Result<SubAgentManager, Error> {
    parts.identity.tenant = other.manager.tenant().cloned();
    add_own_allowance(parts);
    parts.providers.share_limits_with(&other.parts.providers);
    let manager = other.manager.narrowed(parts.options(parts.tools.clone()));
    with_journal(parts, manager, storage, other)
}

fn has_own_journal(parts: &Parts, storage: Option<&Storage>) -> bool {
    storage.is_some() || !parts.settings.journal.enabled
}

/// Gives `manager` this host's own journal if it has one. Otherwise it keeps the journal of `other`.
fn with_journal(
    parts: &Parts,
    manager: SubAgentManager,
    storage: Option<Storage>,
    other: &Host,
) -> Result<SubAgentManager, Error> {
    if has_own_journal(parts, storage.as_ref()) {
        return checked(parts, manager.with_storage(storage));
    }
    let is_kept_longer = manager.storage().is_some() && parts.settings.journal.keep < other.settings().journal.keep;
    if is_kept_longer {
        return Err(Error::CannotShare(SHORTER_KEEP));
    }
    checked(parts, manager)
}

const SHORTER_KEEP: &str =
    "its `journal.keep` is shorter than that of the shared journal: set the same, or give it a `storage` of its own";
const APART_FROM_ALLOWANCE: &str =
    "its runs would not be in the shared journal, so the other host's `[allowance]` could not count them";

fn add_own_allowance(parts: &mut Parts) {
    let tenant = parts.identity.tenant.clone();
    parts.quotas.extend(parts.settings.allowance.map(|allowance| Quota { tenant, allowance }));
}

fn checked(parts: &Parts, manager: SubAgentManager) -> Result<SubAgentManager, Error> {
    check_accounts(parts, &manager)?;
    Ok(manager)
}

/// Fails if there is an allowance, and nowhere to count against it.
fn check_accounts(parts: &Parts, manager: &SubAgentManager) -> Result<(), Error> {
    let keeps_accounts = manager.storage().is_some_and(|storage| storage.journal.accounts().is_some());
    if parts.quotas.is_empty() || keeps_accounts { Ok(()) } else { Err(Error::NoAccounts) }
}
