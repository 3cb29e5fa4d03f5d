//! `depute login` and `depute logout`: the user's OAuth login to a connector.

use depute::{Paths, tools::ConnectorLogin};

use crate::{
    args::Global,
    exit::{Exit, Failure},
    output::tell,
    setup,
};

pub(crate) async fn log_in(global: &Global, connector: &str, scopes: &[String]) -> Result<Exit, Failure> {
    let show = |page: &str| tell(format_args!("To log in to `{connector}`, open this in your browser:\n{page}"));
    setup::ask_about_servers(&Paths::from_env()?)?;
    let login = login_of(global, connector)?;
    login.log_in(scopes, show).await.map_err(|error| Failure::new(Exit::Failed, error))?;
    tell(format_args!("you are logged in to `{connector}`"));
    Ok(Exit::Completed)
}

pub(crate) async fn log_out(global: &Global, connector: &str) -> Result<Exit, Failure> {
    let login = login_of(global, connector)?;
    let had_one = login.log_out().await.map_err(|error| Failure::new(Exit::Failed, error))?;
    tell(format_args!("you {} `{connector}`", if had_one { "are logged out of" } else { "were not logged in to" }));
    Ok(Exit::Completed)
}

fn login_of(global: &Global, connector: &str) -> Result<ConnectorLogin, Failure> {
    let paths = Paths::from_env()?;
    ConnectorLogin::new(connector, &setup::settings(global, &paths)?, &paths).map_err(Failure::usage)
}
