//! A conversation of many turns, and the slash commands between them.

use std::sync::Arc;

use depute_config::{ModelSelector, PermissionMode};
use depute_control_plane::{ResolvedAgent, Resolver, saved::SavedAgent};
use depute_llm::{Content, History, ModelRef};
use depute_subagent::{Lead, Spending, StoredRun, front_end::RestingLead};
use depute_turn_runner::ResultSchema;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use crate::{
    AgentDefinition, Error, Host, Job, Launch, Overrides, Run, RunId, SpawnOrigin, SpawnRequest,
    front_end::SlashCommand,
    inbox::Inbox,
    launch::Kickoff,
    preparer::{Prepared, check_can_lead},
    text,
};

/// Among how many of a folder's latest runs the conversation that was used last is looked for first.
const RECENT_RUNS: usize = 16;
/// The most that the results of a person's agents take of the lead's history, which cannot shorten them later.
const NEWS_BYTES: usize = 16 << 10;
/// The width of a reply's tables.
const COLUMNS: usize = 100;

/// A person's conversation with a lead. All of it is one run, in which each prompt has a budget and a spawn count of
/// its own. Between prompts it holds no lock and no file. Clones share the conversation.
#[derive(Clone, Debug)]
pub struct Session {
    host: Host,
    /// Held by the launch of the turn under way.
    turn: Arc<tokio::sync::Mutex<()>>,
    conversation: Arc<Mutex<Conversation>>,
    inbox: Inbox,
    /// Set if its turns do not wait for background agents.
    background: Option<Arc<Background>>,
}

/// The run of the latest turn, whose lead may be resting. Nothing else would end it once the session is gone.
#[derive(Debug, Default)]
struct Background(Mutex<Option<(Run, RestingLead)>>);

impl Drop for Background {
    fn drop(&mut self) {
        if let Some((run, lead)) = self.0.get_mut()
            && lead.is_resting()
        {
            run.interrupt();
        }
    }
}

#[derive(Clone, Debug)]
struct Conversation {
    /// The first lead, of which `None` is the built-in one.
    lead: Option<String>,
    /// The model that the user has chosen for the lead.
    model: Option<ModelSelector>,
    /// The mode that the user has chosen, which is no looser than that of the settings.
    mode: Option<PermissionMode>,
    past: Past,
    /// Whether its next new run gets the caller's id of the host's options. Only the first can.
    takes_id: bool,
}

/// Where the turns so far are.
#[derive(Clone, Debug)]
enum Past {
    /// No run has been opened. This history, which is empty unless the host brought it, will begin one.
    Unrecorded(History),
    /// In the journal, where another session left them.
    Stored { run: RunId, leads: Vec<Arc<SavedAgent>>, charged: Spending },
    /// In the run of the last turn. Its launch may have been dropped before the lead had `imported`.
    Held { run: Run, imported: History },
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
        Self::import(host, agent, History::default())
    }

    /// A conversation that begins with a history from the host's own store. The first prompt records it.
    pub fn import(host: Host, agent: Option<String>, history: History) -> Self {
        let past = Past::Unrecorded(history);
        Self::with(host, Conversation { lead: agent, model: None, mode: None, past, takes_id: true })
    }

    /// Goes on with a recorded conversation, by any unique prefix of its run's id, or else with the one of this
    /// workspace that was used last. It keeps its lead. This only reads: the first prompt takes the run over.
    pub async fn open(host: Host, id: Option<&str>) -> Result<Self, Error> {
        let stored = match id {
            Some(_) => host.stored_run(id).await?,
            None => host.manager().inspect(latest_conversation(&host).await?).await?,
        };
        let run = stored.report.run;
        if !is_conversation(&stored) {
            return Err(Error::NotAConversation(run));
        }
        host.records().check_own(&stored)?;
        let lead = stored.leads.first().map(|first| &first.definition).filter(|first| !is_built_in(first));
        let lead = lead.map(|definition| definition.name.clone());
        let past = Past::Stored { run, leads: stored.leads, charged: stored.report.spending };
        Ok(Self::with(host, Conversation { lead, model: None, mode: None, past, takes_id: false }))
    }

    fn with(host: Host, conversation: Conversation) -> Self {
        Self {
            host,
            turn: Arc::default(),
            conversation: Arc::new(Mutex::new(conversation)),
            inbox: Inbox::default(),
            background: None,
        }
    }

    /// Lets a turn end as soon as the lead has answered, while the agents that it started in the background work on.
    /// Await [`background_news`](Self::background_news) after each turn, and then complete
    /// [`answer_news`](Self::answer_news), or the run stays open.
    ///
    /// Until those agents have all stopped, the turns share the first one's budget, spawn count, model and definitions,
    /// and each report covers them all. A host that parks approvals still waits.
    #[must_use]
    pub fn without_waiting(self) -> Self {
        Self { background: Some(Arc::default()), ..self }
    }

    /// Waits until one of the lead's background agents has stopped. It returns false at once if there is none, and as
    /// soon as another turn begins. Dropping the future changes nothing.
    pub async fn background_news(&self) -> bool {
        let Some((_, lead)) = self.latest_turn() else { return false };
        lead.news().await
    }

    /// The run in which the lead's background agents work, between two turns.
    pub fn background_run(&self) -> Option<Run> {
        self.latest_turn().filter(|(_, lead)| lead.is_resting()).map(|(run, _)| run)
    }

    /// A turn in which the lead answers the results of its background agents, unless there are none or a turn is under
    /// way. A prompt brings it those results too.
    pub fn answer_news(&self) -> Option<Launch> {
        let turn = self.turn.clone().try_lock_owned().ok()?;
        let (run, lead) = self.latest_turn().filter(|(_, lead)| lead.has_news())?;
        Some(self.wake(run, lead, None, turn))
    }

    fn latest_turn(&self) -> Option<(Run, RestingLead)> {
        self.background.as_ref()?.0.lock().clone()
    }

    fn wake(&self, run: Run, lead: RestingLead, prompt: Option<Arc<str>>, turn: OwnedMutexGuard<()>) -> Launch {
        let kickoff = Kickoff::Wake { prompt, inbox: self.inbox.clone(), max_news_bytes: self.room_for_news() };
        let mut launch = Launch::new(run, Vec::new(), Some(kickoff));
        launch.turn = Some(turn);
        launch.resting = Some(lead);
        launch
    }

    fn room_for_news(&self) -> usize {
        self.host.settings().agents.max_result_bytes.min(NEWS_BYTES)
    }

    /// The host that the session was made with.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// The id of its run, by which it can be [opened](Self::open) again. There is none before the first prompt.
    pub fn id(&self) -> Option<RunId> {
        match &self.conversation.lock().past {
            Past::Unrecorded(_) => None,
            Past::Stored { run, .. } => Some(*run),
            Past::Held { run, .. } => Some(run.id()),
        }
    }

    /// Prepares the next turn under the agent files as they are now, or fails with [`Error::Busy`] while the last
    /// one's launch exists. If a command has resumed one of the conversation's agents, it waits for that.
    ///
    /// The prompt joins the conversation when [`Launch::complete`] is first polled. From then on nothing that the turn
    /// does is forgotten, also if it is cancelled or its future is dropped. What an unfinished turn had not begun is
    /// not done: resume the run first if it should be. Dropping this future adds nothing.
    pub async fn prompt(&self, prompt: impl Into<Content>) -> Result<Launch, Error> {
        let prompt = prompt.into();
        if let Some((run, lead)) = self.latest_turn().filter(|(_, lead)| lead.is_resting())
            && prompt.attachments().is_empty()
        {
            let turn = self.turn.clone().try_lock_owned().map_err(|_| Error::Busy)?;
            return Ok(self.wake(run, lead, Some(prompt.text().clone()), turn));
        }
        self.begin_turn(|lead| Lead::new(lead, prompt, lead.result_schema().and_then(Result::ok))).await
    }

    /// As [`prompt`](Self::prompt), for an answer that must fit `schema`. The schema holds for this prompt only.
    pub async fn prompt_with_schema(&self, prompt: impl Into<Content>, schema: ResultSchema) -> Result<Launch, Error> {
        let prompt = prompt.into();
        self.begin_turn(|lead| Lead::new(lead, prompt, Some(schema))).await
    }

    /// Prepares a turn in which the lead summarises the conversation. If it completes, the summary is its output and
    /// takes the place of the history; else the history stays as it is. Dropping the future changes nothing.
    pub async fn compact(&self) -> Result<Launch, Error> {
        if matches!(&self.conversation.lock().past, Past::Unrecorded(history) if history.messages().is_empty()) {
            return Err(Error::NothingToSummarise);
        }
        self.begin_turn(Lead::summarising).await
    }

    /// Starts a new conversation with the first lead, unless a turn is under way. The old one stays in the journal.
    pub fn clear(&self) -> Result<(), Error> {
        let _no_turn = self.next_turn()?;
        self.inbox.clear();
        self.conversation.lock().past = Past::Unrecorded(History::default());
        Ok(())
    }

    /// What the conversation has been charged, over all its prompts.
    pub fn cost(&self) -> Spending {
        match &self.conversation.lock().past {
            Past::Unrecorded(_) => Spending::ZERO,
            Past::Stored { charged, .. } => *charged,
            Past::Held { run, .. } => run.spending(),
        }
    }

    /// The model that the next prompt would go to first.
    pub fn model(&self) -> Result<ModelRef, Error> {
        let conversation = self.conversation.lock().clone();
        conversation.model_on(&self.host)
    }

    /// Sets the lead's model for this session's later prompts, and so that of the agents that inherit it. It returns
    /// the first choice, and changes nothing if there is no such model.
    pub fn set_model(&self, model: ModelSelector) -> Result<ModelRef, Error> {
        let changed = Conversation { model: Some(model), ..self.conversation.lock().clone() };
        let first = changed.model_on(&self.host)?;
        self.conversation.lock().model = changed.model;
        Ok(first)
    }

    /// Sets the permission mode of this session's later prompts and commands. One that is looser than that of the
    /// settings counts as that of the settings.
    pub fn set_permission_mode(&self, mode: PermissionMode) {
        self.conversation.lock().mode = Some(mode.min(self.host.settings().permissions.mode));
    }

    /// The right to the next turn, if the last is over with all its agents.
    fn next_turn(&self) -> Result<OwnedMutexGuard<()>, Error> {
        let turn = self.turn.clone().try_lock_owned().map_err(|_| Error::Busy)?;
        if self.background_run().is_some() { Err(Error::BackgroundAgents) } else { Ok(turn) }
    }

    async fn begin_turn(&self, ask: impl FnOnce(&ResolvedAgent) -> Lead) -> Result<Launch, Error> {
        let turn = self.next_turn()?;
        let conversation = self.conversation.lock().clone();
        if let Past::Held { run, .. } = &conversation.past {
            // If its launch was dropped, it has been interrupted and not yet closed.
            run.finish().await;
        }
        let host = conversation.current_host(&self.host);
        host.parts().check_ready()?;
        let (first, handoffs) = conversation.definitions(&host)?;
        let (Prepared { mut options, notices }, _) = host.preparer().lead(&first).await?;
        let agent = conversation.resolve(&host, &options.resolver, &first, &handoffs)?;

        let imported = conversation.past.unrecorded();
        let lead = ask(&agent).after(imported.clone())?;
        let manager = host.manager();
        let run = match &conversation.past {
            Past::Unrecorded(_) => {
                options.title = lead.prompt().to_owned();
                if !conversation.takes_id {
                    options.identity.caller_id = None;
                }
                let run = manager.start_run(options).await?;
                self.conversation.lock().takes_id = false;
                run
            }
            Past::Stored { run, .. } => manager.continue_conversation(*run, None, options).await?,
            Past::Held { run, .. } => manager.continue_conversation(run.id(), Some(run), options).await?,
        };
        self.conversation.lock().past = Past::Held { run: run.clone(), imported };
        let kickoff =
            Kickoff::Turn { lead: lead.into(), inbox: self.inbox.clone(), max_news_bytes: self.room_for_news() };
        let mut launch = Launch::new(run.clone(), notices, Some(kickoff));
        launch.turn = Some(turn);
        if let Some(background) = &self.background {
            launch.resting = run.let_lead_rest();
            *background.0.lock() = launch.resting.clone().map(|lead| (run, lead));
        }
        Ok(launch)
    }

    /// Does a person's command, also during a turn. An agent that it starts is explicit, and no part of the conversation.
    /// The lead is told its result before the next prompt.
    ///
    /// Dropping the future starts nothing, but takes back no cancellation or merge.
    pub async fn command(&self, command: SlashCommand) -> Result<Reply, Error> {
        let conversation = self.conversation.lock().clone();
        // What a command starts is a run of its own, which cannot have the conversation's id.
        let host = &conversation.current_host(&self.host).changed(|parts| parts.identity.caller_id = None);
        let manager = host.manager();
        let origin = SpawnOrigin::Explicit;
        let launch = async |job: Job| {
            let host = match (&job, conversation.mode) {
                // Only an override of today's keeps the agent from getting that of its own run back.
                (Job::ResumeAgent { .. }, Some(mode)) => {
                    host.changed(|parts| parts.overrides.permission_mode = Some(mode))
                }
                _ => host.clone(),
            };
            let mut launch = host.prepare(job).await?;
            launch.inbox = Some(self.inbox.clone());
            Ok(Reply::Launch(launch))
        };
        Ok(Reply::Text(match command {
            SlashCommand::Spawn { name, task } => return launch(SpawnRequest::new(name, task).explicit().into()).await,
            SlashCommand::SpawnExternal { name, task } => {
                return launch(external_request(host, name, task).explicit().into()).await;
            }
            SlashCommand::Resume { id, prompt } => return launch(Job::ResumeAgent { id, prompt, origin }).await,
            SlashCommand::Send { id, text } => {
                let open_runs = manager.runs();
                let is_live = manager.status(&id).await?.status.is_live();
                match open_runs.into_iter().find(|run| is_live && run.status(&id).is_ok()) {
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
            SlashCommand::Discard { id } => {
                host.discard(&id).await?;
                "discarded".into()
            }
            SlashCommand::Clear => {
                self.clear()?;
                "The next prompt starts a new conversation.".into()
            }
            SlashCommand::Compact => return self.compact().await.map(Reply::Launch),
            SlashCommand::Cost => text::charge(&self.cost()),
            SlashCommand::Model { name: None } => self.model()?.to_string(),
            SlashCommand::Model { name: Some(name) } => self.set_model(name.as_str().into())?.to_string(),
            SlashCommand::Help => {
                SlashCommand::HELP.iter().map(|it| format!("{:27}{}\n", it.usage(), it.about)).collect()
            }
        }))
    }
}

impl Conversation {
    /// `host`, with the agent files as they are now and the model and mode that the user chose.
    fn current_host(&self, host: &Host) -> Host {
        host.changed(|parts| {
            parts.discover();
            parts.lay_over(&Overrides {
                model: self.model.clone(),
                permission_mode: self.mode,
                ..Overrides::default()
            });
        })
    }

    /// Today's definitions of the first lead, and of each agent that was handed the conversation.
    fn definitions(&self, host: &Host) -> Result<(Arc<AgentDefinition>, Vec<Arc<AgentDefinition>>), Error> {
        let first = host.parts().find_lead(self.lead.as_deref())?;
        let leads = match &self.past {
            Past::Unrecorded(_) => Vec::new(),
            Past::Stored { leads, .. } => leads.clone(),
            Past::Held { run, .. } => run.leads(),
        };
        let handoffs = leads.iter().skip(1).map(|lead| host.find(&lead.definition.name).cloned());
        Ok((first, handoffs.collect::<Result<_, _>>()?))
    }

    /// The present lead. Each is resolved under the one before, so that a handoff never widens what a lead may do.
    fn resolve(
        &self,
        host: &Host,
        resolver: &Resolver,
        first: &Arc<AgentDefinition>,
        handoffs: &[Arc<AgentDefinition>],
    ) -> Result<ResolvedAgent, Error> {
        // A definition without a model of its own inherits the default, which is the one that the user chose.
        let with_choice = |definition: &Arc<AgentDefinition>| {
            let mut definition = definition.clone();
            if self.model.is_some() {
                Arc::make_mut(&mut definition).model = None;
            }
            definition
        };
        let mut lead = resolver.resolve(&with_choice(first), None)?;
        for next in handoffs {
            lead = resolver.resolve(&with_choice(next), Some(&lead))?;
        }
        check_can_lead(&lead)?;
        host.preparer().survey().check_prices(&lead)?;
        Ok(lead)
    }

    fn model_on(&self, host: &Host) -> Result<ModelRef, Error> {
        let host = self.current_host(host);
        let (first, handoffs) = self.definitions(&host)?;
        let lead = self.resolve(&host, &host.preparer().plain_options().resolver, &first, &handoffs)?;
        Ok(lead.models.first().model.clone())
    }
}

impl Past {
    /// The history that no run holds yet.
    fn unrecorded(&self) -> History {
        match self {
            Self::Unrecorded(history) => history.clone(),
            Self::Held { run, imported } if run.lead_handle().is_none() => imported.clone(),
            Self::Stored { .. } | Self::Held { .. } => History::default(),
        }
    }
}

/// What `/subagent spawn` starts. The name means an external agent's definition, else a bare worker, else any definition.
fn external_request(host: &Host, name: String, task: String) -> SpawnRequest {
    let has_worker = host.parts().workers.contains_key(&name);
    let means_definition = host.find(&name).is_ok_and(|found| found.external.is_some() || !has_worker);
    if means_definition { SpawnRequest::new(name, task) } else { SpawnRequest::external(name, task) }
}

fn is_conversation(run: &StoredRun) -> bool {
    run.lead.is_some() && run.header.program.is_none()
}

/// Whether this is the built-in lead. The name alone cannot tell, since a user's own definition may have it too.
fn is_built_in(definition: &AgentDefinition) -> bool {
    let built_in = AgentDefinition::built_in_lead();
    definition.path.is_none() && definition.name == built_in.name && definition.description == built_in.description
}

/// The conversation that was used last. Runs are found by when they began, so more and more are read until one is a
/// conversation.
async fn latest_conversation(host: &Host) -> Result<RunId, Error> {
    let last_used = |run: StoredRun| is_conversation(&run).then(|| (run.summary().updated_at, run.report.run));
    let records = host.records();
    let mut limit = RECENT_RUNS;
    loop {
        let runs = records.read_each(records.all(), limit, last_used).await?;
        // Of equals, `max_by_key` takes the last, which must be the one that began last.
        match runs.iter().rev().flatten().max_by_key(|(at, _)| *at) {
            Some((_, run)) => return Ok(*run),
            None if runs.len() < limit => return Err(Error::NoConversation),
            None => limit *= 8,
        }
    }
}
