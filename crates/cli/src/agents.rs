//! The `agent` commands that ask no model.

use std::{io, pin::pin, time::Duration};

use depute::{
    DelegateRecord, Error, Host,
    definitions::Severity,
    subagent::{AgentError, Applied},
    text::{self, description, details, merged, table},
};
use serde_json::json;
use tokio::time::timeout;

use crate::{
    args::{Global, InspectCommand},
    exit::{Exit, Failure},
    output::{self, print, tell},
    setup, style,
};

/// How long a cancellation may take before the user is told what it waits for.
const SILENT_WAIT: Duration = Duration::from_secs(2);

pub(crate) async fn run(global: &Global, command: InspectCommand) -> Result<Exit, Failure> {
    // To show an agent's tools starts its servers.
    let is_show = matches!(command, InspectCommand::Show { .. });
    let host = if is_show { setup::host(global)? } else { setup::idle_host(global)? };
    let exit = serve(&host, global.json, command).await;
    host.shutdown().await;
    exit
}

async fn serve(host: &Host, json: bool, command: InspectCommand) -> Result<Exit, Failure> {
    match command {
        InspectCommand::List => list(host, json)?,
        InspectCommand::Show { name } => show(json, &host.describe(&name).await?, description)?,
        InspectCommand::Check => return check(host, json),
        InspectCommand::Status { id: Some(id) } => show(json, &host.manager().status(&id).await?, details)?,
        InspectCommand::Status { id: None } => show(json, &host.recent_agents().await?, |all| table(all))?,
        InspectCommand::Cancel(it) => show(json, &cancel(host, &it.id).await?, details)?,
        InspectCommand::Diff(it) => show(json, &host.diff(&it.id).await?, |changes| changes.diff.clone())?,
        InspectCommand::Apply(it) => {
            let applied = match host.apply(&it.id).await {
                // Someone who repeats an apply that was killed has got what they asked for.
                Err(Error::Agent(done @ AgentError::AlreadyApplied(_))) => {
                    tell(done);
                    Applied::default()
                }
                other => other?,
            };
            show(json, &applied, merged)?;
            return Ok(if applied.conflicts.is_empty() { Exit::Completed } else { Exit::Failed });
        }
        InspectCommand::Discard(it) => {
            host.discard(&it.id).await?;
            // As JSON it has the shape of an apply that changed nothing.
            show(json, &Applied::default(), |_| "discarded".into())?;
        }
    }
    Ok(Exit::Completed)
}

/// The manager gives up on an owner that does not answer. That takes a while, which should not pass in silence.
async fn cancel(host: &Host, id: &str) -> Result<DelegateRecord, AgentError> {
    let mut cancelling = pin!(host.manager().cancel(id));
    if let Ok(cancelled) = timeout(SILENT_WAIT, &mut cancelling).await {
        return cancelled;
    }
    tell("the process that runs this agent has not answered, and may be suspended; the request stands if you leave");
    cancelling.await
}

fn show<T: serde::Serialize>(json: bool, value: &T, text: impl FnOnce(&T) -> String) -> io::Result<()> {
    if json {
        return output::json(value);
    }
    print(&text(value));
    Ok(())
}

fn list(host: &Host, json: bool) -> io::Result<()> {
    host.diagnostics().iter().filter(|it| it.severity == Severity::Error).for_each(tell);
    let agents = host.definitions().iter();
    if json {
        let entries = agents.map(|agent| {
            let path = agent.path.as_ref().map(|path| path.to_string_lossy());
            json!({"name": agent.name, "description": agent.description, "path": path})
        });
        return output::json(&entries.collect::<Vec<_>>());
    }
    print(&text::definitions(host.definitions(), output::columns()));
    Ok(())
}

fn check(host: &Host, json: bool) -> Result<Exit, Failure> {
    let count = |severity| host.diagnostics().iter().filter(|it| it.severity == severity).count();
    let [errors, warnings, notes] = [Severity::Error, Severity::Warning, Severity::Note].map(count);
    if json {
        output::json(&host.diagnostics())?;
    } else {
        let color = style::has_color(&io::stdout());
        let found: String = host.diagnostics().iter().map(|it| it.render(color) + "\n\n").collect();
        let agents = host.definitions().iter().len();
        output::write_out(&format!("{found}agents: {agents}, errors: {errors}, warnings: {warnings}, notes: {notes}"));
    }
    Ok(if errors == 0 { Exit::Completed } else { Exit::Failed })
}
