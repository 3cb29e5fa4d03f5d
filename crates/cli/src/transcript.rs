//! Sorts a stored run's entries into each agent's story, for `log` and `report`.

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

use crate::words;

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
    pub(crate) voice: Voice,
    pub(crate) label: Cow<'a, str>,
    pub(crate) text: Cow<'a, str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Voice {
    Prompt,
    Reply,
    Call,
    Result,
    Trouble,
    Note,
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
    let records: Vec<_> = run.agents().collect();
    let root = run.report.run.root();
    let places: HashMap<_, _> = records.iter().enumerate().map(|(place, record)| (record.id, place)).collect();
    let place_of_parent = |record: &&DelegateRecord| match record.depth {
        0 => None,
        _ => places.get(&record.parent.unwrap_or(root)).copied(),
    };
    let parents: Vec<_> = records.iter().map(place_of_parent).collect();
    let outline = words::outline(&parents);
    let blank = |(place, branch)| Transcript {
        record: records[place],
        branch,
        parts: vec![],
        spans: vec![],
        current: None,
        asked: HashMap::new(),
        attempt: 1,
    };
    let mut all: Vec<Transcript<'_>> = outline.into_iter().map(blank).collect();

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

impl<'a> Transcript<'a> {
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
                self.say(at, Voice::Note, "asked for a summary", "");
            }
            Record::Prompted(prompted) => self.say(at, Voice::Prompt, "prompt", &*prompted.prompt),
            Record::Reminded { text, .. } => self.say(at, Voice::Note, "reminded", &**text),
            Record::Withdrawn => self.say(at, Voice::Note, "that prompt is taken out of the history", ""),
            Record::Cut(_) => self.say(at, Voice::Note, "those results are cut to fit the window", ""),
            Record::Elided(_) => self.say(at, Voice::Note, "old results and arguments are removed from the window", ""),
            Record::Condensed { summary, .. } => {
                self.say(at, Voice::Note, "a summary replaces older messages", &**summary)
            }
            Record::Summarised(_) => self.say(at, Voice::Note, "that summary replaces the history", ""),
            Record::Asked(asked) => {
                self.asked.insert(&asked.key, &asked.call.name);
                self.say(at, Voice::Note, format!("asks to call {}", asked.call.name), "");
            }
            Record::External(step) => {
                if let ExternalStep::Called(call) = &**step {
                    self.say(at, Voice::Call, format!("calls {}", call.name), words::arguments(call));
                }
            }
            Record::Decided { key, ruling } => self.add_decision(key, ruling, at),
            Record::Led { history, .. } | Record::Imported(history) => {
                history.iter().for_each(|message| self.add_message(message, at))
            }
            Record::Spawned(spawn) => self.say(at, Voice::Prompt, "task", &*spawn.prompt),
            Record::Message(message) => self.add_message(message, at),
            Record::Resumed { prompt, .. } => {
                // A new prompt has all the attempts again.
                if prompt.is_some() {
                    self.attempt = 1;
                }
                self.say(at, Voice::Note, "resumed", "");
            }
            Record::HandedOff { .. } => self.say(at, Voice::Note, "handed off", ""),
            Record::Refused { refusal, .. } => self.say(at, Voice::Trouble, "refused", refusal.to_string()),
            Record::FilesChanged(files) | Record::FilesKnown(files) if !files.is_empty() => {
                self.say(at, Voice::Note, "changed", files.join("\n"))
            }
            Record::Finished(outcome) => {
                // A command leaves no messages, only its output.
                let is_said = |part: &Part<'_>| part.voice == Voice::Reply && part.text.trim() == outcome.output.trim();
                if !outcome.output.is_empty() && !self.parts.iter().rev().any(is_said) {
                    self.say(at, Voice::Reply, "answer", &*outcome.output);
                }
                let is_fault = words::went_wrong(outcome.status) && !self.record.has_lost();
                let voice = if is_fault { Voice::Trouble } else { Voice::Note };
                self.say(at, voice, outcome.status.to_string(), outcome.error.as_deref().unwrap_or_default());
            }
            _ => self.add_verification(record, at),
        }
    }

    /// The records of its checks, and of what becomes of its worktree.
    fn add_verification(&mut self, record: &'a Record, at: u64) {
        match record {
            Record::Checked(checked) => {
                let (voice, verb) = if checked.passed { (Voice::Result, "passes") } else { (Voice::Trouble, "fails") };
                let place = if checked.on_merged { " on the merged result" } else { "" };
                self.say(
                    at,
                    voice,
                    format!("check {verb}{place}"),
                    format!("$ {}\n{}", checked.command, checked.output),
                );
            }
            Record::Rejected { feedback, profile } => {
                self.attempt += 1;
                let model = if profile.is_some() { ", on the stronger model" } else { "" };
                self.say(at, Voice::Prompt, format!("attempt {}{model}", self.attempt), &**feedback);
            }
            Record::Won => self.say(at, Voice::Note, "passed first, and wins", ""),
            Record::Inherited(inherited) => {
                let sources: Vec<_> = inherited.from.iter().map(|(id, _)| id.to_string()).collect();
                self.say(at, Voice::Note, "starts from the work of", sources.join("\n"));
            }
            Record::Rebased(_) => self.say(at, Voice::Note, "merged with the folder as it now stands", ""),
            Record::ApplyEnded(outcome) if **outcome == ApplyOutcome::Outdated => {
                self.say(at, Voice::Note, "the folder changed during the check", "");
            }
            Record::ApplyEnded(outcome) => {
                if let ApplyOutcome::Merged(applied) = &**outcome {
                    self.say(at, Voice::Note, "applied", applied.files.join("\n"));
                }
                if let Some(error) = outcome.error() {
                    self.say(at, Voice::Trouble, "apply failed", error);
                }
            }
            _ => {}
        }
    }

    fn add_decision(&mut self, key: &str, ruling: &Ruling, at: u64) {
        let tool = self.asked.remove(key);
        if !ruling.is_granted() {
            let label = format!("{} denied", tool.unwrap_or("call"));
            return self.say(at, Voice::Trouble, label, ruling.reason().unwrap_or_default().to_owned());
        }
        let Some(tool) = tool else { return self.say(at, Voice::Note, "call approved without a question", "") };
        let patterns: Vec<_> = ruling.patterns().iter().map(|pattern| format!("`{pattern}`")).collect();
        let reach = match ruling.decision() {
            _ if !patterns.is_empty() => format!("also {}, for the whole conversation", patterns.join(" and ")),
            Decision::ForAgent(length) => format!("also its later calls, for {}", words::duration(length)),
            _ => String::new(),
        };
        self.say(at, Voice::Note, format!("{tool} approved"), reach);
    }

    fn add_message(&mut self, message: &'a Message, at: u64) {
        match message {
            Message::User(text) => self.say(at, Voice::Prompt, "prompt", &**text),
            Message::Assistant(reply) => {
                if !reply.text.is_empty() {
                    self.say(at, Voice::Reply, "reply", &reply.text);
                }
                for call in &reply.calls {
                    self.say(at, Voice::Call, format!("calls {}", call.name), words::arguments(call));
                }
            }
            Message::Results(results) => {
                for result in results.iter() {
                    let (voice, verb) =
                        if result.is_error { (Voice::Trouble, "fails") } else { (Voice::Result, "gives") };
                    self.say(at, voice, format!("{} {verb}", result.name), &*result.content);
                }
            }
        }
    }

    fn say(&mut self, at: u64, voice: Voice, label: impl Into<Cow<'a, str>>, text: impl Into<Cow<'a, str>>) {
        self.parts.push(Part { entry: 0, at, voice, label: label.into(), text: text.into() });
    }

    /// Closes the span of the present activity, and begins that of the next, if there is one.
    fn begin_activity(&mut self, activity: Option<Activity>, at: u64) {
        if let Some((activity, from)) = self.current {
            self.spans.push(Span { activity, from, to: at });
        }
        self.current = activity.map(|activity| (activity, at));
    }
}
