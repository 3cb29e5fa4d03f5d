//! Sorts a stored run's entries into each agent's transcript, for `log` and `report`.

use std::{borrow::Cow, collections::HashMap};

use depute::{
    AgentId, Decision, DelegateRecord, Ruling,
    llm::Message,
    subagent::{
        Activity, Entry, Record, StoredRun,
        record::{ApplyOutcome, ExternalStep},
    },
    turn::thread::Purpose,
};

use crate::{format, output::one_line};

const TASK_CHARS: usize = 120;

/// What one agent said and did. Times are milliseconds since the run began.
pub(crate) struct Transcript<'a> {
    pub(crate) record: &'a DelegateRecord,
    /// The lines that join it to its parent in an outline.
    pub(crate) branch: String,
    pub(crate) parts: Vec<Part<'a>>,
    pub(crate) spans: Vec<Span>,
    /// What it has been doing, and since when.
    current: Option<(Activity, u64)>,
    /// The tool of each question that it has open, by the question's key.
    asked: HashMap<&'a str, &'a str>,
    /// The number of its present attempt at passing its check.
    attempt: u32,
}

/// One thing that was said or happened: a prompt, a reply, a call, a result or a note.
pub(crate) struct Part<'a> {
    /// The place in the run of the entry that it comes from.
    pub(crate) entry: usize,
    pub(crate) at: u64,
    pub(crate) kind: PartKind,
    pub(crate) label: Cow<'a, str>,
    pub(crate) text: Cow<'a, str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PartKind {
    Prompt,
    Reply,
    Call,
    Result,
    Trouble,
    Note,
}

impl PartKind {
    /// Whether it is a tool's call or result, which views cut short.
    pub(crate) fn is_tool_traffic(self) -> bool {
        matches!(self, Self::Call | Self::Result)
    }
}

/// A stretch of time in which an agent did one thing.
pub(crate) struct Span {
    pub(crate) activity: Activity,
    pub(crate) from: u64,
    pub(crate) to: u64,
}

/// When the run began, in milliseconds since the Unix epoch.
fn began(run: &StoredRun) -> u64 {
    run.entries.first().map_or(0, |first| first.at)
}

/// When the run began, in UTC, to the second.
pub(crate) fn date(run: &StoredRun) -> String {
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_millis(began(run));
    humantime::format_rfc3339_seconds(time).to_string().replace('T', " ").replace('Z', " UTC")
}

/// Every agent's transcript, depth first.
pub(crate) fn transcripts(run: &StoredRun) -> Vec<Transcript<'_>> {
    let mut all = empty_transcripts(run);
    let places: HashMap<AgentId, _> = all.iter().enumerate().map(|(place, it)| (it.record.id, place)).collect();
    let mut latest = 0;
    for (entry, Entry { at, agent, record }) in run.entries.iter().enumerate() {
        if matches!(record, Record::Reopened) {
            // Nothing happened between the last owner's last entry and this one.
            all.iter_mut().for_each(|transcript| transcript.begin_activity(None, latest));
        }
        // The clock may have been set back.
        latest = at.saturating_sub(began(run)).max(latest);
        if let Some(&place) = places.get(agent) {
            let transcript = &mut all[place];
            let earlier = transcript.parts.len();
            transcript.add(record, latest);
            transcript.parts[earlier..].iter_mut().for_each(|part| part.entry = entry);
        }
    }
    all.iter_mut().for_each(|transcript| transcript.begin_activity(None, latest));
    all
}

/// A transcript with no parts for each agent, in the order of an outline.
fn empty_transcripts(run: &StoredRun) -> Vec<Transcript<'_>> {
    let records: Vec<_> = run.agents().collect();
    let root = run.report.run.root();
    let places: HashMap<_, _> = records.iter().enumerate().map(|(place, record)| (record.id, place)).collect();
    let place_of_parent = |record: &&DelegateRecord| match record.depth {
        0 => None,
        _ => places.get(&record.parent.unwrap_or(root)).copied(),
    };
    let parents: Vec<_> = records.iter().map(place_of_parent).collect();
    format::outline(&parents).into_iter().map(|(place, branch)| Transcript::new(records[place], branch)).collect()
}

impl<'a> Transcript<'a> {
    fn new(record: &'a DelegateRecord, branch: String) -> Self {
        Self { record, branch, parts: Vec::new(), spans: Vec::new(), current: None, asked: HashMap::new(), attempt: 1 }
    }

    /// The start of a sub-agent's task. It is empty for a lead, whose history may begin with earlier turns.
    pub(crate) fn task(&self) -> String {
        if self.record.depth == 0 {
            return String::new();
        }
        let first = self.parts.iter().find(|part| part.kind == PartKind::Prompt);
        first.map(|part| one_line(&part.text, TASK_CHARS)).unwrap_or_default()
    }

    /// Adds the parts that a record gives. Their `entry` is left for the caller to fill in.
    fn add(&mut self, record: &'a Record, at: u64) {
        match record {
            Record::Led { .. } | Record::Prompted(_) | Record::Spawned(_) | Record::Resumed { .. } => {
                self.begin_activity(Some(Activity::Queued), at);
            }
            Record::Activity(activity) => self.begin_activity(Some(*activity), at),
            Record::Finished(_) => self.begin_activity(None, at),
            _ => {}
        }
        match record {
            Record::Prompted(prompted) if prompted.purpose == Purpose::Summary => {
                self.add_part(at, PartKind::Note, "asked for a summary", "");
            }
            Record::Prompted(prompted) => self.add_part(at, PartKind::Prompt, "prompt", &*prompted.prompt),
            Record::Reminded { text, .. } => self.add_part(at, PartKind::Note, "reminded", &**text),
            Record::Withdrawn => self.add_part(at, PartKind::Note, "that prompt is taken out of the history", ""),
            Record::Cut(_) => self.add_part(at, PartKind::Note, "those results are cut to fit the window", ""),
            Record::Elided(_) => {
                self.add_part(at, PartKind::Note, "old results and arguments are removed from the window", "")
            }
            Record::Condensed { summary, .. } => {
                self.add_part(at, PartKind::Note, "a summary replaces older messages", &**summary)
            }
            Record::Summarised(_) => self.add_part(at, PartKind::Note, "that summary replaces the history", ""),
            Record::Asked(asked) => {
                self.asked.insert(&asked.key, &asked.call.name);
                self.add_part(at, PartKind::Note, format!("asks to call {}", asked.call.name), "");
            }
            Record::External(step) => {
                if let ExternalStep::Called(call) = &**step {
                    self.add_part(at, PartKind::Call, format!("calls {}", call.name), format::arguments(call));
                }
            }
            Record::Decided { key, ruling } => self.add_decision(key, ruling, at),
            Record::Led { history, .. } | Record::Imported(history) => {
                history.iter().for_each(|message| self.add_message(message, at))
            }
            Record::Spawned(spawn) => self.add_part(at, PartKind::Prompt, "task", &*spawn.prompt),
            Record::Message(message) => self.add_message(message, at),
            Record::Resumed { prompt, .. } => {
                // A new prompt has all the attempts again.
                if prompt.is_some() {
                    self.attempt = 1;
                }
                self.add_part(at, PartKind::Note, "resumed", "");
            }
            Record::HandedOff { .. } => self.add_part(at, PartKind::Note, "handed off", ""),
            Record::Refused { refusal, .. } => self.add_part(at, PartKind::Trouble, "refused", refusal.to_string()),
            Record::FilesChanged(files) | Record::FilesKnown(files) if !files.is_empty() => {
                self.add_part(at, PartKind::Note, "changed", files.join("\n"))
            }
            Record::Finished(outcome) => {
                // A command leaves no messages, only its output.
                let is_said =
                    |part: &Part<'_>| part.kind == PartKind::Reply && part.text.trim() == outcome.output.trim();
                if !outcome.output.is_empty() && !self.parts.iter().rev().any(is_said) {
                    self.add_part(at, PartKind::Reply, "answer", &*outcome.output);
                }
                let is_fault = format::went_wrong(outcome.status) && !self.record.has_lost();
                let kind = if is_fault { PartKind::Trouble } else { PartKind::Note };
                self.add_part(at, kind, outcome.status.to_string(), outcome.error.as_deref().unwrap_or_default());
            }
            _ => self.add_verification(record, at),
        }
    }

    /// The records of its checks, and of what becomes of its worktree.
    fn add_verification(&mut self, record: &'a Record, at: u64) {
        match record {
            Record::Checked(checked) => {
                let (kind, verb) =
                    if checked.passed { (PartKind::Result, "passes") } else { (PartKind::Trouble, "fails") };
                let place = if checked.on_merged { " on the merged result" } else { "" };
                self.add_part(
                    at,
                    kind,
                    format!("check {verb}{place}"),
                    format!("$ {}\n{}", checked.command, checked.output),
                );
            }
            Record::Rejected { feedback, profile } => {
                self.attempt += 1;
                let model = if profile.is_some() { ", on the stronger model" } else { "" };
                self.add_part(at, PartKind::Prompt, format!("attempt {}{model}", self.attempt), &**feedback);
            }
            Record::Won => self.add_part(at, PartKind::Note, "passed first, and wins", ""),
            Record::Inherited(inherited) => {
                let sources: Vec<_> = inherited.from.iter().map(|(id, _)| id.to_string()).collect();
                self.add_part(at, PartKind::Note, "starts from the work of", sources.join("\n"));
            }
            Record::Rebased(_) => self.add_part(at, PartKind::Note, "merged with the folder as it now stands", ""),
            Record::ApplyEnded(outcome) if **outcome == ApplyOutcome::Outdated => {
                self.add_part(at, PartKind::Note, "the folder changed during the check", "");
            }
            Record::ApplyEnded(outcome) => {
                if let ApplyOutcome::Merged(applied) = &**outcome {
                    self.add_part(at, PartKind::Note, "applied", applied.files.join("\n"));
                }
                if let Some(error) = outcome.error() {
                    self.add_part(at, PartKind::Trouble, "apply failed", error);
                }
            }
            _ => {}
        }
    }

    fn add_decision(&mut self, key: &str, ruling: &Ruling, at: u64) {
        let tool = self.asked.remove(key);
        if !ruling.is_granted() {
            let label = format!("{} denied", tool.unwrap_or("call"));
            return self.add_part(at, PartKind::Trouble, label, ruling.reason().unwrap_or_default().to_owned());
        }
        let Some(tool) = tool else { return self.add_part(at, PartKind::Note, "call approved without a question", "") };
        let patterns: Vec<_> = ruling.patterns().iter().map(|pattern| format!("`{pattern}`")).collect();
        let reach = match ruling.decision() {
            _ if !patterns.is_empty() => format!("also {}, for the whole conversation", patterns.join(" and ")),
            Decision::ForAgent(length) => format!("also its later calls, for {}", format::duration(length)),
            _ => String::new(),
        };
        self.add_part(at, PartKind::Note, format!("{tool} approved"), reach);
    }

    fn add_message(&mut self, message: &'a Message, at: u64) {
        match message {
            Message::User(text) => self.add_part(at, PartKind::Prompt, "prompt", &**text),
            Message::Assistant(reply) => {
                if !reply.text.is_empty() {
                    self.add_part(at, PartKind::Reply, "reply", &reply.text);
                }
                for call in &reply.calls {
                    self.add_part(at, PartKind::Call, format!("calls {}", call.name), format::arguments(call));
                }
            }
            Message::Results(results) => {
                for result in results.iter() {
                    let (kind, verb) =
                        if result.is_error { (PartKind::Trouble, "fails") } else { (PartKind::Result, "gives") };
                    self.add_part(at, kind, format!("{} {verb}", result.name), &*result.content);
                }
            }
        }
    }

    fn add_part(&mut self, at: u64, kind: PartKind, label: impl Into<Cow<'a, str>>, text: impl Into<Cow<'a, str>>) {
        self.parts.push(Part { entry: 0, at, kind, label: label.into(), text: text.into() });
    }

    /// Closes the span of the present activity, and begins that of the next, if there is one.
    fn begin_activity(&mut self, activity: Option<Activity>, at: u64) {
        if let Some((activity, from)) = self.current {
            self.spans.push(Span { activity, from, to: at });
        }
        self.current = activity.map(|activity| (activity, at));
    }
}
