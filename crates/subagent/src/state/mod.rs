//! A run's state, and the one function that changes it. A live run and a run read from a journal both go through
//! [`RunState::apply`], so they cannot disagree.

mod agent;
mod attachments;
mod clock;
mod effects;
mod external;
mod files;
mod hooked;
pub(crate) mod id_hash;
mod lead;
pub(crate) mod lifecycle;
mod progress;
mod questions;
pub(crate) mod races;

use std::{collections::BTreeMap, mem, path::PathBuf, sync::Arc, time::Duration};

use depute_config::patterns::CommandPattern;
use depute_control_plane::saved::SavedAgent;
use depute_llm::Message;
use depute_turn_runner::{
    AgentId, Charge, DelegateRecord, Outcome, Refusal, Ruling, Spending, Status,
    thread::{IllegalRecord, ThreadRecord},
};
use indexmap::IndexMap;

use self::id_hash::ById;
pub(crate) use self::{
    agent::{AgentState, KeyOutcome},
    clock::Clock,
    external::{External, LastPrompt},
    files::{Files, OwnWorktree, Stage},
    progress::Progress,
    questions::Questions,
};
use self::{attachments::Attachments, clock::ChildChange};
use crate::{
    Activity, Entry, JournalError, Question, Record, RunId, Worktree,
    record::{Asked, Role, RunHeader, Start},
};

/// What a run's records add up to. The rest of the crate changes it only through [`apply`](Self::apply). Its maps are
/// ordered, so that two equal states are also shown alike.
#[derive(Clone, Debug)]
pub(crate) struct RunState {
    pub(crate) id: RunId,
    /// With the terms of the latest prompt.
    pub(crate) header: RunHeader,
    /// The root first, and every parent before its children.
    pub(crate) agents: IndexMap<AgentId, AgentState, ById>,
    pub(crate) profiles: Vec<Arc<SavedAgent>>,
    /// The profiles of the first lead, and of each that was handed the conversation.
    pub(crate) leads: Vec<usize>,
    pub(crate) refusals: Vec<Refusal>,
    /// The places in `refusals` of those whose tasks were tried again.
    outdated_refusals: std::collections::BTreeSet<usize>,
    /// How the host has said that the run ended.
    pub(crate) conclusion: Option<Outcome>,
    /// How many starts, new turns and handoffs have counted against `max_spawns`, over all prompts.
    pub(crate) spawns: usize,
    pub(crate) prompt: PresentPrompt,
    /// The commands that the user has approved for the whole conversation, by tool.
    pub(crate) approved_commands: BTreeMap<String, Vec<CommandPattern>>,
    pub(crate) attachments: Attachments,
    /// The host stands in for the lead.
    pub(crate) host_leads: bool,
    pub(crate) guards_answers: bool,
    /// The last owner wrote format 1.
    pub(crate) is_format_1: bool,
    /// How many entries there are.
    pub(crate) seq: u64,
    /// The worktrees that have ended since the run was last closed. Their owner may have died before it could say
    /// that their receipts are no longer needed.
    pub(crate) ended_worktrees: BTreeMap<AgentId, Worktree>,
    /// The requests in flight, by the place of their `Reserved` records, with what each costs if it is never settled.
    pub(crate) reservations: BTreeMap<u64, (AgentId, Spending)>,
    /// The worktrees that only hold copies of work, because it has moved on from them or was still moving in. Since the
    /// run was last closed, their owner may have died before it could remove them.
    pub(crate) spare_worktrees: BTreeMap<PathBuf, Worktree>,
    races: races::Races,
    /// A workflow's steps that have begun, each with its value if it has ended.
    pub(crate) steps: BTreeMap<String, Option<Arc<str>>>,
    /// What the agents spent that this owner has [released](lifecycle::release).
    pub(crate) released: Spending,
    /// The time of the last entry.
    pub(crate) last_at: u64,
}

/// What a prompt opens anew. A run with no lead has only the one that its opening stands for.
#[derive(Clone, Debug, Default)]
pub(crate) struct PresentPrompt {
    /// How many prompts the lead has had.
    pub(crate) number: usize,
    pub(crate) spawns_before: usize,
    pub(crate) refusals_before: usize,
    /// How long earlier owners worked on it.
    pub(crate) elapsed: Duration,
    /// When the present owner began to work on it.
    taken_at: u64,
}

impl RunState {
    /// The state before the first record.
    pub(crate) fn new(id: RunId) -> Self {
        let mut root = AgentState::new(DelegateRecord::queued(id.root(), "lead".into()), Start::default());
        root.record.depth = 0;
        root.record.status = Status::Completed;
        Self {
            id,
            header: RunHeader::default(),
            agents: IndexMap::from_iter([(id.root(), root)]),
            profiles: Vec::new(),
            leads: Vec::new(),
            refusals: Vec::new(),
            outdated_refusals: Default::default(),
            conclusion: None,
            spawns: 0,
            prompt: PresentPrompt::default(),
            approved_commands: BTreeMap::new(),
            attachments: Attachments::default(),
            host_leads: false,
            guards_answers: false,
            is_format_1: false,
            seq: 0,
            ended_worktrees: BTreeMap::new(),
            reservations: BTreeMap::new(),
            spare_worktrees: BTreeMap::new(),
            races: BTreeMap::new(),
            steps: BTreeMap::new(),
            released: Spending::ZERO,
            last_at: 0,
        }
    }

    pub(crate) fn replay(id: RunId, entries: &[Entry]) -> Result<Self, JournalError> {
        let mut state = Self::new(id);
        for entry in entries {
            if let Err(why) = state.apply(entry) {
                return Err(JournalError::Damaged(format!("in run {id}, entry {} {why}", state.seq)));
            }
        }
        Ok(state)
    }

    /// The state as someone sees it who does not take the run over.
    pub(crate) fn as_read(id: RunId, entries: &[Entry], is_owned: bool) -> Result<Self, JournalError> {
        let mut state = Self::replay(id, entries)?;
        if !is_owned {
            // What the next owner would record first.
            state.reopen(state.last_at);
        }
        Ok(state)
    }

    /// Takes in the run's next entry, or says why that cannot follow those before it.
    pub(crate) fn apply(&mut self, entry: &Entry) -> Result<(), IllegalRecord> {
        let &Entry { at, agent: id, ref record } = entry;
        if (self.seq == 0) != matches!(record, Record::Opened(_)) {
            return Err(IllegalRecord("is on the wrong side of the run's opening"));
        }
        // With this known to exist, the code below can index the agents by id.
        let known = if let Record::Spawned(spawn) = record { spawn.parent } else { id };
        self.agent_mut(known)?;
        match record {
            Record::Opened(header) => self.open(header, at),
            Record::Reopened => self.reopen(at),
            Record::Upgraded => self.upgrade()?,
            Record::Closed { .. } => effects::close(self),
            Record::HostLeads => self.host_leads = true,
            Record::AnswersGuarded => self.guards_answers = true,
            Record::Concluded(outcome) => self.conclusion = Some(Outcome::clone(outcome)),
            Record::Profile(profile) => self.profiles.push(profile.clone()),
            Record::Attached(attachment) => self.attachments.insert((**attachment).clone()),
            Record::Imported(messages) => self.import(id, messages)?,
            Record::Prompted(prompted) => lead::prompt(self, id, prompted, at)?,
            Record::Led { profile, history, result_schema } => {
                lead::prompt_in_format_1(self, id, *profile, history, result_schema.as_ref(), at)?
            }
            Record::HandedOff { profile, key } => lead::hand_off(self, id, *profile, key.as_deref())?,
            Record::Spawned(spawn) => lifecycle::spawn(self, id, spawn, at)?,
            Record::Resumed { start, prompt } => lifecycle::resume(self, id, start, prompt.as_ref(), at)?,
            Record::Refused { key, refusal } => lifecycle::refuse(self, id, key.as_deref(), refusal),
            Record::Vetoed(refusal) => hooked::veto(self, id, refusal)?,
            Record::Reworded { message, text } => hooked::reword(self, id, *message, text)?,
            Record::Rewritten { call, arguments } => hooked::rewrite(self, id, call, arguments)?,
            Record::Activity(activity) => self.note_activity(id, *activity, at)?,
            Record::Message(message) => self.add_message(id, message)?,
            Record::Sent { key, text } => {
                self.agents[&id].mailbox.push(text.clone());
                self.note_served(self.parent_of(id), key.as_deref(), KeyOutcome::Sent(id));
            }
            Record::Delivered { children, messages } => self.deliver(id, children, *messages)?,
            Record::Reserved(charge) => self.reserve(id, **charge),
            Record::Settled { reservation, charge } => self.settle(id, *reservation, **charge)?,
            Record::Asked(asked) => self.ask(id, asked, at)?,
            Record::Decided { key, ruling } => self.decide(id, key, ruling, at)?,
            Record::Acting(call) => effects::begin_acting(self, id, call.as_deref())?,
            Record::Checking(_) => effects::begin_check(self, id)?,
            Record::Rejected { feedback, profile } => self.reject(id, feedback, *profile)?,
            Record::Won => races::win(self, id)?,
            Record::StepBegan(key) => self.note_step(key, None),
            Record::Stepped { key, json } => self.note_step(key, Some(json.clone())),
            Record::WorktreeFilling(worktree) => effects::spare_worktree(self, worktree),
            Record::WorktreeMade(worktree) => {
                effects::keep_worktree(self, worktree);
                self.agents[&id].apply(record)?;
            }
            Record::Rebased(worktree) => effects::rebase(self, id, worktree)?,
            Record::ApplyBegan => effects::begin_apply(self, id),
            Record::ApplyEnded(outcome) => effects::end_apply(self, id, outcome),
            Record::WorktreeEnded => effects::end_worktree(self, id, false),
            Record::Finished(outcome) => lifecycle::finish(self, id, outcome, at)?,
            _ => self.agents[&id].apply(record)?,
        }
        hooked::hide_unscreened_text(self, id);
        self.seq += 1;
        self.last_at = at;
        Ok(())
    }

    pub(crate) fn root(&self) -> &AgentState {
        &self.agents[0]
    }

    /// The agent above `id`. The root is its own parent.
    pub(crate) fn parent_of(&self, id: AgentId) -> AgentId {
        self.agents.get(&id).and_then(|agent| agent.record.parent).unwrap_or(self.id.root())
    }

    /// `id` and the agents above it, up to the root.
    pub(crate) fn lineage(&self, id: AgentId) -> impl Iterator<Item = &AgentState> {
        let above =
            |agent: &&AgentState| (agent.record.depth > 0).then(|| &self.agents[&self.parent_of(agent.record.id)]);
        std::iter::successors(self.agents.get(&id), above)
    }

    /// The names of the agents from the root down to `id`.
    pub(crate) fn names_down_to(&self, id: AgentId) -> Vec<String> {
        let mut names: Vec<_> = self.lineage(id).map(|agent| agent.record.agent_id.to_string()).collect();
        names.reverse();
        names
    }

    /// `id` and all its descendants, each parent before its children.
    pub(crate) fn subtree(&self, id: AgentId) -> Vec<&AgentState> {
        let mut found = Vec::from_iter(self.agents.get(&id));
        let mut next = 0;
        while let Some(&agent) = found.get(next) {
            found.extend(agent.children.iter().map(|child| &self.agents[child]));
            next += 1;
        }
        found
    }

    /// The agents that have taken part in the present prompt, in the order of their admission.
    pub(crate) fn agents_of_prompt(&self) -> impl Iterator<Item = &AgentState> {
        self.agents.values().filter(|agent| agent.prompt == self.prompt.number)
    }

    /// What counts against a budget of `id`: all that a sub-agent and its descendants were ever charged, and for the
    /// root, the present prompt.
    pub(crate) fn spent(&self, id: AgentId) -> Vec<Charge> {
        if id == self.id.root() {
            return self.agents_of_prompt().map(|agent| agent.spent_in_prompt.bound()).collect();
        }
        self.subtree(id).into_iter().map(|agent| agent.record.spending.bound()).collect()
    }

    /// The questions of one agent that nobody has decided.
    pub(crate) fn questions_of<'a>(&'a self, agent: &'a AgentState) -> impl Iterator<Item = Question> {
        agent.questions.open().map(|kept| Question {
            id: kept.id(agent.record.id),
            run: self.id,
            agent: agent.record.id,
            lineage: self.names_down_to(agent.record.id),
            call: kept.asked.call.clone(),
            preview: kept.asked.preview.clone(),
            asked_at: kept.asked_at,
        })
    }

    pub(crate) fn questions(&self) -> Vec<Question> {
        self.agents.values().flat_map(|agent| self.questions_of(agent)).collect()
    }

    pub(crate) fn lead_profiles(&self) -> Vec<Arc<SavedAgent>> {
        self.leads.iter().map(|&profile| self.profiles[profile].clone()).collect()
    }

    /// Whether nothing was ever asked of the run.
    pub(crate) fn is_blank(&self) -> bool {
        self.root().role.is_none()
            && self.agents.len() == 1
            && self.refusals.is_empty()
            && self.header.program.is_none()
    }

    /// Whether resuming the run would do anything that it set out to do.
    pub(crate) fn is_unfinished(&self) -> bool {
        let is_concluded = self.conclusion.as_ref().is_some_and(|outcome| !outcome.status.is_resumable());
        self.root().record.status.is_resumable()
            || (self.header.terms.parks && self.root().questions.any_open())
            || self.agents.values().any(|agent| agent.start.by_host && agent.can_continue())
            || (self.header.program.is_some() && !is_concluded)
    }

    /// How the run ended, going by what it set out to do: the host's program or loop, the lead, or the last command.
    pub(crate) fn outcome(&self) -> Outcome {
        let root = self.root();
        let with_status = |status| Outcome { status, ..root.outcome() };
        if let Some(conclusion) = &self.conclusion {
            conclusion.clone()
        } else if root.role.is_some() {
            root.outcome()
        } else if self.header.program.is_some() {
            // A program that had ended would have concluded the run.
            with_status(Status::Interrupted)
        } else if self.header.terms.parks && root.questions.any_open() {
            with_status(Status::AwaitingApproval)
        } else if self.host_leads {
            let mut children = root.children.iter().map(|child| &self.agents[child]);
            let unfinished = children.find(|child| child.can_continue());
            with_status(unfinished.map_or(Status::Completed, |child| child.record.status))
        } else if let Some(&last) = root.children.last() {
            races::representative(self, last).outcome()
        } else if let Some(refusal) = self.refusals.last() {
            refusal.into()
        } else {
            root.outcome()
        }
    }

    /// The agents whose worktrees have not ended, each parent before its children.
    pub(crate) fn worktree_owners(&self) -> Vec<AgentId> {
        let owners = self.agents.values().filter(|agent| agent.files.worktree().is_some());
        owners.map(|agent| agent.record.id).collect()
    }

    fn root_mut(&mut self) -> &mut AgentState {
        &mut self.agents[0]
    }

    fn agent_mut(&mut self, id: AgentId) -> Result<&mut AgentState, IllegalRecord> {
        self.agents.get_mut(&id).ok_or(IllegalRecord("is about an unknown agent"))
    }

    fn open(&mut self, header: &RunHeader, at: u64) {
        self.header = header.clone();
        self.is_format_1 = header.format.is_none();
        self.prompt.taken_at = at;
    }

    fn reopen(&mut self, at: u64) {
        for (id, charge) in mem::take(&mut self.reservations).into_values() {
            self.agents[&id].charge(charge);
        }
        let records = self.agents.values().map(|agent| &agent.record);
        let live: Vec<_> = records.filter(|record| record.status.is_live()).map(|record| record.id).collect();
        for id in live {
            // Nobody knows how long the last owner lived after its last record.
            self.set_activity(id, None, self.last_at);
            self.agents[&id].interrupt();
        }
        self.prompt.elapsed += Duration::from_millis(self.last_at.saturating_sub(self.prompt.taken_at));
        self.prompt.taken_at = at;
    }

    /// Format 1 did not record the start of every call, so any open one may have begun.
    fn upgrade(&mut self) -> Result<(), IllegalRecord> {
        self.is_format_1 = false;
        self.agents.values_mut().try_for_each(|agent| agent.extend_thread(ThreadRecord::Doubted))
    }

    fn import(&mut self, id: AgentId, messages: &[Message]) -> Result<(), IllegalRecord> {
        let filled = messages.iter().map(|message| self.attachments.fill_message(message)).collect::<Result<_, _>>()?;
        self.agents[&id].extend_thread(ThreadRecord::Imported(filled))
    }

    fn note_activity(&mut self, id: AgentId, activity: Activity, at: u64) -> Result<(), IllegalRecord> {
        let agent = &mut self.agents[&id];
        agent.check_live()?;
        agent.record.status = Status::Running;
        self.set_activity(id, Some(activity), at);
        Ok(())
    }

    /// The record that settles a reservation names it by the place of this one in the journal.
    fn reserve(&mut self, id: AgentId, charge: Spending) {
        self.reservations.insert(self.seq, (id, charge));
    }

    fn note_step(&mut self, key: &str, value: Option<Arc<str>>) {
        self.steps.insert(key.to_owned(), value);
    }

    fn settle(&mut self, id: AgentId, reservation: u64, charge: Spending) -> Result<(), IllegalRecord> {
        self.reservations.remove(&reservation).ok_or(IllegalRecord("settles no reservation"))?;
        self.agents[&id].charge(charge);
        Ok(())
    }

    /// Sends an answer back. With a `profile`, the next attempt is on another model.
    fn reject(&mut self, id: AgentId, feedback: &Arc<str>, profile: Option<usize>) -> Result<(), IllegalRecord> {
        if let Some(profile) = profile {
            self.assign(id, Role::Profile(profile))?;
        }
        self.agents[&id].send_back(feedback)
    }

    /// Sets the clocks of `id` and its ancestors. A change travels up only as far as it stalls or frees an ancestor, so
    /// it costs the same at any depth.
    fn set_activity(&mut self, mut id: AgentId, activity: Option<Activity>, at: u64) {
        let mut change = self.agents[&id].clock.set_activity(activity, at);
        while id != self.id.root() && change != ChildChange::default() {
            id = self.parent_of(id);
            change = self.agents[&id].clock.count_child(change, at);
        }
    }

    fn add_message(&mut self, id: AgentId, message: &Message) -> Result<(), IllegalRecord> {
        let agent = &mut self.agents[&id];
        agent.add_message(self.attachments.fill_message(message)?)?;
        match agent.delivering.take() {
            Some((children, messages)) => self.deliver(id, &children, messages),
            None => Ok(()),
        }
    }

    fn deliver(&mut self, id: AgentId, children: &[AgentId], messages: usize) -> Result<(), IllegalRecord> {
        let mailbox = &mut self.agents[&id].mailbox;
        mailbox.drain(..mailbox.len().min(messages));
        for &child in children {
            self.agent_mut(child)?.is_owed = false;
        }
        Ok(())
    }

    /// The calls of an external agent, and of a host's own loop, are in no thread.
    fn ask(&mut self, id: AgentId, asked: &Asked, at: u64) -> Result<(), IllegalRecord> {
        let agent = &mut self.agents[&id];
        if agent.thread.history().is_open(&asked.key) {
            agent.extend_thread(ThreadRecord::Asked(asked.key.clone()))?;
        }
        agent.questions.ask(asked, at);
        Ok(())
    }

    fn decide(&mut self, id: AgentId, key: &str, ruling: &Ruling, at: u64) -> Result<(), IllegalRecord> {
        let agent = &mut self.agents[&id];
        if agent.thread.history().is_open(key) || agent.questions.get(key).is_none() {
            agent.extend_thread(ThreadRecord::Decided { call: key.to_owned(), ruling: ruling.clone(), at })?;
        }
        let decided = agent.questions.decide(key, ruling)?;
        if let Some(call) = decided
            && !ruling.patterns().is_empty()
        {
            self.approved_commands.entry(call.name.clone()).or_default().extend_from_slice(ruling.patterns());
        }
        Ok(())
    }

    /// Keeps what a call of `caller` came to, if it has a key by which it can be made again.
    /// Gives an agent its role. A lead that hands off keeps the stricter of the two budgets.
    fn assign(&mut self, id: AgentId, role: Role) -> Result<(), IllegalRecord> {
        let profile = match role {
            Role::Profile(index) => Some(&**self.profiles.get(index).ok_or(IllegalRecord("names an unknown profile"))?),
            Role::External(_) | Role::Command | Role::Check => None,
        };
        self.agents[&id].assign(role, profile);
        Ok(())
    }
}
