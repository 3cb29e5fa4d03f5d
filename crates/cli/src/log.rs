//! `depute log`: the transcripts of a run or of one agent, as text.

use std::{fmt::Write, io, time::Duration};

use depute::{
    AgentId, DelegateRecord, Error, Host,
    subagent::{AgentError, Entry, StoredRun},
    text,
};
use tokio::time::{Instant, sleep};

use crate::{
    args::{Global, LogArgs},
    exit::{Exit, Failure},
    format::{self, plural},
    output::{self, harmless, one_line},
    question, setup,
    stdio::{self, Stream},
    style::{BAD, BOLD, BUSY, DIM, GOOD, Paint, WARNING},
    transcript::{self, Part, PartKind, Transcript},
};

/// How much of a call or a tool's result is shown, unless all is asked for.
const BRIEF_LINES: usize = 12;
const BRIEF_BYTES: usize = 2000;

/// How often `--follow` reads the journal, at most.
const POLL: Duration = Duration::from_millis(200);

pub(crate) async fn run(global: &Global, arguments: &LogArgs) -> Result<Exit, Failure> {
    let host = setup::idle_host(global)?;
    let (run, only) = find(&host, arguments.id.as_deref()).await?;
    let log = Log { only, is_json: global.json, is_full: arguments.full, paint: Paint::for_stream(&io::stdout()) };
    if arguments.follow {
        log.follow(&host, run).await?;
    } else {
        log.print(&run)?;
    }
    Ok(Exit::Completed)
}

/// The run that `id` names; or else the run of the agent that it names, and that agent.
async fn find(host: &Host, id: Option<&str>) -> Result<(StoredRun, Option<AgentId>), Error> {
    match (host.stored_run(id).await, id) {
        (Err(Error::Agent(AgentError::NotFound(_))), Some(id)) => {
            let (run, agent) = host.manager().stored_agent(id).await?;
            Ok((run, Some(agent.id)))
        }
        (run, _) => Ok((run?, None)),
    }
}

struct Log {
    /// The one agent to show, if not all.
    only: Option<AgentId>,
    is_json: bool,
    is_full: bool,
    paint: Paint,
}

impl Log {
    fn print(&self, run: &StoredRun) -> io::Result<()> {
        if self.is_json {
            return output::json(&self.entries(run, 0).collect::<Vec<_>>());
        }
        output::write_out(&heading(run, self.paint));
        for Transcript { record, branch, parts, .. } in self.transcripts(run) {
            let branch = if self.only.is_some() { "" } else { &branch };
            let mut text = format!("\n{}: {}\n", self.name(branch, record), status_line(record));
            text.extend(parts.iter().map(|part| part_lines(part, self.is_full, self.paint)));
            output::write_out(&text);
        }
        Ok(())
    }

    /// Prints what has happened and what happens next, until nothing more can.
    async fn follow(&self, host: &Host, mut run: StoredRun) -> Result<(), Failure> {
        if !self.is_json {
            output::write_out(&title(&run, self.paint));
        }
        let mut printed = 0;
        let mut speaker = None;
        let mut pause = POLL;
        loop {
            if self.is_json {
                self.entries(&run, printed).try_for_each(output::json)?;
            } else {
                output::write_out(&self.new_parts(&run, printed, &mut speaker));
            }
            printed = run.entries.len();
            Stream::Out.flush().await;
            if !self.may_go_on(&run) || stdio::stdout_error().is_some() {
                break;
            }
            sleep(pause).await;
            let began = Instant::now();
            run = host.manager().inspect(run.report.run).await?;
            // A long run takes long to read, and watching it should not take a whole processor.
            pause = POLL.max(began.elapsed() * 10);
        }
        if !self.is_json {
            output::write_out(&format!("\n{}", heading(&run, self.paint)));
        }
        Ok(())
    }

    /// The parts from the entry `first` on, in the order of time, each under its agent's name. `speaker` is the agent
    /// whose name was printed last.
    fn new_parts(&self, run: &StoredRun, first: usize, speaker: &mut Option<AgentId>) -> String {
        let transcripts = self.transcripts(run);
        let mut parts = Vec::new();
        for transcript in &transcripts {
            parts.extend(transcript.parts.iter().filter(|part| part.entry >= first).map(|it| (transcript.record, it)));
        }
        parts.sort_by_key(|(_, part)| part.entry);
        let mut text = String::new();
        for (record, part) in parts {
            if speaker.replace(record.id) != Some(record.id) {
                let _ = writeln!(text, "\n{}", self.name("", record));
            }
            text += &part_lines(part, self.is_full, self.paint);
        }
        text
    }

    fn may_go_on(&self, run: &StoredRun) -> bool {
        let is_under_way = |agent: &DelegateRecord| agent.status.is_live() || agent.status.is_resumable();
        run.is_owned && self.only.is_none_or(|only| run.agents().any(|agent| agent.id == only && is_under_way(agent)))
    }

    fn entries<'a>(&self, run: &'a StoredRun, first: usize) -> impl Iterator<Item = &'a Entry> {
        run.entries.iter().skip(first).filter(|entry| self.shows(entry.agent))
    }

    fn transcripts<'a>(&self, run: &'a StoredRun) -> Vec<Transcript<'a>> {
        let mut transcripts = transcript::transcripts(run);
        transcripts.retain(|transcript| self.shows(transcript.record.id));
        transcripts
    }

    fn shows(&self, agent: AgentId) -> bool {
        self.only.is_none_or(|only| only == agent)
    }

    fn name(&self, branch: &str, agent: &DelegateRecord) -> String {
        self.paint.with(BOLD, &format!("{branch}{} {}", one_line(&agent.agent_id, 80), agent.id))
    }
}

fn title(run: &StoredRun, paint: Paint) -> String {
    paint.with(BOLD, &format!("run {}: {}", run.report.run, one_line(&run.header.title, 200)))
}

/// The title, the run's figures, and a line for each thing that went wrong or waits for an answer.
fn heading(run: &StoredRun, paint: Paint) -> String {
    let report = &run.report;
    let workers = plural(report.delegations.len(), "sub-agent");
    let spent = text::spending(&report.spending);
    let mut text = format!("{}\n{}, {}, {workers}, {spent}\n", title(run, paint), transcript::date(run), report.status);

    let mut troubles = Vec::from_iter(report.error.clone());
    troubles.extend(report.refusals.iter().map(ToString::to_string));
    troubles.extend(report.failed_applies().filter_map(format::failed_apply));
    for trouble in troubles {
        let _ = writeln!(text, "{}", paint.with(BAD, &one_line(&trouble, 400)));
    }
    for open in &run.questions {
        let _ = writeln!(text, "{}", paint.with(WARNING, &format!("open question {}", question::summary(open))));
    }
    text
}

/// An agent's status, the verdict on its work, and what that work took.
fn status_line(record: &DelegateRecord) -> String {
    let mut text = record.status.to_string();
    let verdict = format::verdict(record);
    if !verdict.is_empty() {
        text += &format!(" ({verdict})");
    }
    // A command has no model, and spends nothing.
    if !record.resolved_model.is_empty() {
        let model = one_line(&record.model().to_string(), 80);
        text += &format!(", {model}, {}, {}", plural(record.steps, "step"), text::spending(&record.spending));
    }
    if record.worktree.is_some() {
        text += ", not applied";
    }
    text
}

fn part_lines(Part { at, kind, label, text: said, .. }: &Part<'_>, is_full: bool, paint: Paint) -> String {
    let style = match kind {
        PartKind::Prompt => WARNING,
        PartKind::Reply => GOOD,
        PartKind::Call => BUSY,
        PartKind::Trouble => BAD,
        PartKind::Result | PartKind::Note => DIM,
    };
    let at = paint.with(DIM, &format!("{:>7}", format::duration(Duration::from_millis(*at))));
    let mut text = format!("{at}  {}\n", paint.with(style, &one_line(label, 100)));
    let said = said.trim_end();
    let shown = if is_full || !kind.is_tool_traffic() { said } else { beginning(said) };
    for line in harmless(shown).lines() {
        let _ = writeln!(text, "{:11}{line}", "");
    }
    if shown.len() < said.len() {
        let rest = format!("… {} (--full shows all)", plural(said.len() - shown.len(), "more byte"));
        let _ = writeln!(text, "{:11}{}", "", paint.with(DIM, &rest));
    }
    text
}

fn beginning(text: &str) -> &str {
    let lines: usize = text.split_inclusive('\n').take(BRIEF_LINES).map(str::len).sum();
    &text[..text.floor_char_boundary(lines.min(BRIEF_BYTES))]
}
