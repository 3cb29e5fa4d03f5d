//! The `agent` commands that ask no model.

use std::{fmt::Write, io};

use depute::{
    AgentDescription, DelegateRecord, Host,
    definitions::Severity,
    subagent::{Applied, RunQuery},
};
use serde_json::json;

use crate::{
    args::{Global, InspectCommand},
    exit::{Exit, Failure},
    output::{self, one_line, print, tell},
    setup,
};

/// How many of a folder's unfinished runs are looked at for a live owner.
const LIVE_RUNS: usize = 16;

pub(crate) async fn run(global: &Global, command: InspectCommand) -> Result<Exit, Failure> {
    let host = setup::host(global)?;
    let exit = serve(&host, global.json, command).await;
    host.shutdown().await;
    exit
}

pub(crate) async fn serve(host: &Host, json: bool, command: InspectCommand) -> Result<Exit, Failure> {
    match command {
        InspectCommand::List => list(host, json)?,
        InspectCommand::Show { name } => show(json, &host.describe(&name).await?, description)?,
        InspectCommand::Check => return check(host, json),
        InspectCommand::Status { id: Some(id) } => show(json, &host.manager().status(&id).await?, details)?,
        InspectCommand::Status { id: None } => show(json, &recent_agents(host).await?, |all| table(all))?,
        InspectCommand::Cancel(it) => show(json, &host.manager().cancel(&it.id).await?, details)?,
        InspectCommand::Diff(it) => show(json, &host.diff(&it.id).await?, |changes| changes.diff.clone())?,
        InspectCommand::Apply(it) => {
            let applied = host.apply(&it.id).await?;
            show(json, &applied, merged)?;
            return Ok(if applied.conflicts.is_empty() { Exit::Completed } else { Exit::Otherwise });
        }
        InspectCommand::Discard(it) => {
            show(json, &host.discard(&it.id).await.map(|()| Applied::default())?, |_| "discarded".into())?
        }
    }
    Ok(Exit::Completed)
}

fn show<T: serde::Serialize>(json: bool, value: &T, text: impl FnOnce(&T) -> String) -> io::Result<()> {
    if json { output::json(value) } else { print(&text(value)) }
}

fn list(host: &Host, json: bool) -> io::Result<()> {
    host.diagnostics().iter().filter(|it| it.severity == Severity::Error).for_each(tell);
    let agents = host.definitions().iter();
    if json {
        let entries = agents.map(|it| json!({"name": it.name, "description": it.description, "path": it.path.as_ref().map(|path| path.to_string_lossy())}));
        return output::json(&entries.collect::<Vec<_>>());
    }
    let width = agents.clone().map(|it| it.name.chars().count()).max().unwrap_or(0).min(32);
    let room = output::columns().saturating_sub(width + 2).max(20);
    print(&agents.map(|it| format!("{:width$}  {}\n", it.name, one_line(&it.description, room))).collect::<String>())
}

fn check(host: &Host, json: bool) -> Result<Exit, Failure> {
    let count = |severity| host.diagnostics().iter().filter(|it| it.severity == severity).count();
    let [errors, warnings, notes] = [Severity::Error, Severity::Warning, Severity::Note].map(count);
    if json {
        output::json(&host.diagnostics())?;
    } else {
        let color = output::has_color(&io::stdout());
        let found: String = host.diagnostics().iter().map(|it| it.render(color) + "\n\n").collect();
        let agents = host.definitions().iter().len();
        output::write_out(&format!("{found}agents: {agents}, errors: {errors}, warnings: {warnings}, notes: {notes}"))?;
    }
    Ok(if errors == 0 { Exit::Completed } else { Exit::Otherwise })
}

/// The sub-agents of this folder's latest run, and of its other live ones.
async fn recent_agents(host: &Host) -> Result<Vec<DelegateRecord>, Failure> {
    let (manager, workspace) = (host.manager(), &host.paths().workspace);
    let latest = manager.find_runs(RunQuery::Workspace(workspace), 1).await?;
    let others = manager.find_runs(RunQuery::Unfinished(workspace), LIVE_RUNS).await?;
    let mut agents = Vec::new();
    for &run in latest.iter().chain(others.iter().filter(|run| !latest.contains(run))) {
        if latest.contains(&run) || manager.is_owned(run).await? {
            agents.extend(manager.inspect(run).await?.report.delegations);
        }
    }
    Ok(agents)
}

fn description(agent: &AgentDescription) -> String {
    let model = agent.provider.iter().zip(&agent.model).map(|(provider, model)| format!("{provider}/{model}"));
    let or_none = |text: String| if text.is_empty() { "none".into() } else { text };
    fields([
        ("name", agent.name.clone()),
        ("description", one_line(&agent.description, 400)),
        ("file", agent.path.as_ref().map_or("built in".into(), |path| path.display().to_string())),
        ("model", or_none(model.chain(agent.fallbacks.iter().cloned()).collect::<Vec<_>>().join(", then "))),
        ("tools", or_none(agent.tools.join(", "))),
        ("mode", agent.permission_mode.to_string()),
        ("delegates to", one_line(&agent.can_delegate_to.join(", "), 400)),
        ("notes", agent.notes.join("\n")),
    ])
}

fn details(agent: &DelegateRecord) -> String {
    fields([
        ("id", agent.id.to_string()),
        ("agent", agent.agent_id.to_string()),
        ("status", agent.status.to_string()),
        ("error", agent.error.clone().unwrap_or_default()),
        ("model", format!("{}/{}", agent.resolved_provider, agent.resolved_model)),
        ("work", format!("{} steps, {} tool calls, {} tokens", agent.steps, agent.tool_calls, agent.usage.total())),
        ("cost", agent.cost_usd.map(|cost| cost.to_string()).unwrap_or_default()),
        ("changed", agent.files_changed.iter().cloned().collect::<Vec<_>>().join("\n")),
        ("worktree", agent.worktree.as_ref().map(|path| path.display().to_string()).unwrap_or_default()),
        ("result", agent.result.to_string()),
    ])
}

fn table(agents: &[DelegateRecord]) -> String {
    if agents.is_empty() {
        return "no sub-agent in this folder's latest run".into();
    }
    agents.iter().fold(
        format!("{:16}  {:17} {:>5} {:>9}  AGENT\n", "ID", "STATUS", "STEPS", "TOKENS"),
        |mut text, it| {
            let (status, tokens) = (it.status.to_string(), it.usage.total());
            let unapplied = if it.worktree.is_some() && !it.status.is_live() { " (not applied)" } else { "" };
            let _ = writeln!(text, "{}  {status:17} {:5} {tokens:9}  {}{unapplied}", it.id, it.steps, it.agent_id);
            text
        },
    )
}

fn merged(applied: &Applied) -> String {
    let clean = applied.files.iter().filter(|file| !applied.conflicts.contains(file));
    let mut lines: Vec<_> = clean.map(|file| format!("applied   {file}")).collect();
    lines.extend(applied.conflicts.iter().map(|file| format!("conflict  {file}")));
    if !applied.conflicts.is_empty() {
        lines.push(
            "Both sides of each conflict are kept. Resolve them, then `depute agent discard` the worktree.".into(),
        );
    }
    lines.join("\n")
}

/// Aligned `name  value` lines, less the empty ones.
fn fields(fields: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let given = fields.into_iter().filter(|(_, value)| !value.is_empty());
    given.map(|(name, value)| format!("{name:14}{}\n", value.replace('\n', &format!("\n{:14}", "")))).collect()
}
