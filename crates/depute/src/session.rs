//! A conversation of many turns, and the slash commands between them.

use std::sync::Arc;

use depute_subagent::{AgentError, Lead, RunQuery};
use tokio::sync::Mutex;

use crate::{DelegateRecord, Error, Host, Job, Launch, Prompt, SlashCommand, SpawnOrigin, SpawnRequest, text};

/// How many of a folder's unfinished runs are looked at for a live owner.
const LIVE_RUNS: usize = 16;
/// The width of a reply's tables.
const COLUMNS: usize = 100;

/// A person's conversation with a lead. Each prompt is one run, with its own budget. Clones share the conversation.
#[derive(Clone, Debug)]
pub struct Session {
    host: Host,
    agent: Option<String>,
    conversation: Arc<Mutex<Option<Lead>>>,
}

/// What a slash command gives.
#[derive(Debug)]
#[must_use]
pub enum Reply {
    /// It is done, and this is what to show.
    Text(String),
    /// It is ready to start an agent. Complete it, in the foreground or the background; the report tells of a refusal.
    Launch(Launch),
}

impl Session {
    /// A conversation that `agent` leads, or else the built-in lead, until a handoff.
    pub fn new(host: Host, agent: Option<String>) -> Self {
        Self { host, agent, conversation: Arc::default() }
    }

    /// Its host.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// Prepares the next turn, or fails with [`Error::Busy`] while the last one's launch exists.
    ///
    /// The turn joins the conversation when [`Launch::complete`] returns, however it ended: to stop it and keep it,
    /// call [`Run::cancel_all`](crate::Run::cancel_all). Dropping the launch leaves the conversation as it was.
    pub async fn prompt(&self, text: &str) -> Result<Launch, Error> {
        let conversation = self.conversation.clone().try_lock_owned().map_err(|_| Error::Busy)?;
        let job = match conversation.clone() {
            Some(lead) => Job::Turn(lead.continued(text).into()),
            None => Prompt { agent: self.agent.clone(), ..text.into() }.into(),
        };
        let mut launch = self.host.prepare(job).await?;
        launch.conversation = Some(conversation);
        Ok(launch)
    }

    /// Does a person's command, also during a turn. What it starts is explicit, and no part of the conversation.
    ///
    /// Dropping the future starts nothing, but takes back no cancellation or merge.
    pub async fn command(&self, command: SlashCommand) -> Result<Reply, Error> {
        let (host, manager, origin) = (&self.host, self.host.manager(), SpawnOrigin::Explicit);
        let launch = async |job: Job| host.prepare(job).await.map(Reply::Launch);
        Ok(Reply::Text(match command {
            SlashCommand::Spawn { name, task } => return launch(SpawnRequest::new(name, task).explicit().into()).await,
            SlashCommand::SpawnExternal { name, task } => {
                let is_defined = !host.parts.workers.contains_key(&name) && host.find(&name).is_ok();
                let request = if is_defined { SpawnRequest::new } else { SpawnRequest::external };
                return launch(request(name, task).explicit().into()).await;
            }
            SlashCommand::Resume { id, prompt } => return launch(Job::ResumeAgent { id, prompt, origin }).await,
            SlashCommand::Send { id, text } => {
                let mut runs = manager.runs().into_iter();
                let agent = manager.status(&id).await?;
                match runs.find(|run| agent.status.is_live() && run.status(&id).is_ok()) {
                    Some(run) => format!("sent to {}", run.send(&id, &text, origin).await?.id()),
                    None => return launch(Job::ResumeAgent { id, prompt: Some(text), origin }).await,
                }
            }
            SlashCommand::List => text::definitions(host.definitions(), COLUMNS),
            SlashCommand::Show { name } => text::description(&host.describe(&name).await?),
            SlashCommand::Status { id: Some(id) } => text::details(&manager.status(&id).await?),
            SlashCommand::Status { id: None } => text::table(&host.recent_agents().await?),
            SlashCommand::Cancel { id } => text::details(&manager.cancel(&id).await?),
            SlashCommand::Diff { id } => host.diff(&id).await?.diff,
            SlashCommand::Apply { id } => match host.apply(&id).await? {
                applied if applied.conflicts.is_empty() => text::merged(&applied),
                applied => return Err(Error::Conflicts(applied)),
            },
            SlashCommand::Discard { id } => host.discard(&id).await.map(|()| "discarded".into())?,
            SlashCommand::Help => {
                SlashCommand::HELP.iter().map(|it| format!("{:27}{}\n", it.usage(), it.about)).collect()
            }
        }))
    }
}

impl Host {
    /// The sub-agents of this folder's latest run and of its other live ones, and then those of any earlier run whose
    /// changes wait in a worktree. Without a journal, only those of the live runs.
    pub async fn recent_agents(&self) -> Result<Vec<DelegateRecord>, Error> {
        let (manager, workspace) = (self.manager(), &self.paths().workspace);
        let latest = match manager.find_runs(RunQuery::Workspace(workspace), 1).await {
            Err(AgentError::NoJournal) => return Ok(manager.list()),
            latest => latest?,
        };
        let others = manager.find_runs(RunQuery::Unfinished(workspace), LIVE_RUNS).await?;
        let mut agents = Vec::new();
        let mut shown = Vec::new();
        for &run in latest.iter().chain(others.iter().filter(|run| !latest.contains(run))) {
            if latest.contains(&run) || manager.is_owned(run).await? {
                agents.extend(manager.inspect(run).await?.report.delegations);
                shown.push(run);
            }
        }
        agents.extend(manager.unapplied(workspace, &shown).await?);
        Ok(agents)
    }
}
