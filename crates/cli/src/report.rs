//! `depute report`: a run as one HTML file that needs nothing else.

mod costs;

use std::{
    fs::{self, File, OpenOptions},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use askama::Template;
use depute::{
    DelegateRecord, Question, Status,
    subagent::{Activity, Spending, StoredRun},
};

use self::costs::Table;
use crate::{
    args::Global,
    exit::{Exit, Failure},
    output, question, setup,
    transcript::{self, Span, Transcript, Voice},
    words::{self, compact, plural},
};

/// How much of one call or one tool's result the page holds.
const PART_BYTES: usize = 16 * 1024;
/// Each activity's class in the style sheet, and its name.
const ACTIVITIES: [(Activity, &str, &str); 5] = [
    (Activity::Queued, "queued", "queued"),
    (Activity::Working, "working", "working"),
    (Activity::Throttled, "throttled", "held back by its provider or budget"),
    (Activity::AwaitingChildren, "waiting", "waiting for children"),
    (Activity::AwaitingApproval, "asking", "waiting for approval"),
];

pub(crate) async fn run(global: &Global, id: Option<&str>, path: Option<PathBuf>) -> Result<Exit, Failure> {
    let run = setup::idle_host(global)?.stored_run(id).await?;
    let path = path.unwrap_or_else(|| {
        let path = PathBuf::from(format!("depute-{}.html", run.report.run));
        // Agents can write in this folder, so a link of that name is replaced, not followed.
        let _ = fs::remove_file(&path);
        path
    });
    let name = path.to_string_lossy();
    write(&run, &path).map_err(|error| Failure::new(Exit::Otherwise, format_args!("{name}: {error}")))?;
    if global.json {
        output::json(&serde_json::json!({"path": name}))?;
    } else {
        output::print(&name);
    }
    Ok(Exit::Completed)
}

fn write(run: &StoredRun, path: &Path) -> io::Result<()> {
    let agents = transcript::transcripts(run);
    let length = agents.iter().filter_map(|agent| agent.spans.last()).map(|span| span.to).max().unwrap_or(0).max(1);
    let page =
        Page { run, date: transcript::date(run), costs: [costs::by_agent(run), costs::by_model(run)], agents, length };
    let mut file = BufWriter::new(create_private(path)?);
    page.write_into(&mut file)?;
    file.flush()
}

/// Transcripts quote the user's files, so a report is as private as the journal.
fn create_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.write(true).create(true).truncate(true).open(path)?;
    #[cfg(unix)]
    if file.metadata()?.is_file() {
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    }
    Ok(file)
}

/// The template escapes every value that it prints.
#[derive(Template)]
#[template(path = "report.html", whitespace = "minimize")]
struct Page<'a> {
    run: &'a StoredRun,
    date: String,
    agents: Vec<Transcript<'a>>,
    costs: [Table; 2],
    /// The milliseconds that the timeline covers.
    length: u64,
}

/// A span's place on the timeline, in hundredths of its width.
struct Bar {
    class: &'static str,
    title: String,
    left: f64,
    width: f64,
}

/// A call that waits for approval, with any hidden character in it spelled out.
struct OpenQuestion {
    id: String,
    title: String,
    arguments: String,
}

impl OpenQuestion {
    fn of(open: &Question) -> Self {
        let lines: Vec<_> = words::arguments(&open.call).split('\n').map(question::visible).collect();
        Self {
            id: open.id.to_string(),
            title: question::title(&question::request_of(open)),
            arguments: lines.join("\n"),
        }
    }
}

impl Page<'_> {
    fn bars(&self, spans: &[Span]) -> Vec<Bar> {
        let percent = |ms: u64| ms as f64 * 100.0 / self.length as f64;
        let bar = |&Span { activity, from, to }: &Span| {
            let (_, class, name) = ACTIVITIES.into_iter().find(|(known, ..)| *known == activity)?;
            // Work too short to see still gets a mark.
            let width = percent(to - from).max(if activity == Activity::Working { 0.3 } else { 0.0 });
            let title = format!("{name}, {}", time(&(to - from)));
            (width > 0.0).then(|| Bar { class, title, left: percent(from).min(100.0 - width), width })
        };
        spans.iter().filter_map(bar).collect()
    }

    fn ticks(&self) -> [String; 3] {
        [0, self.length / 2, self.length].map(|at| time(&at))
    }

    fn unfinished(&self) -> usize {
        self.run.report.delegations.iter().filter(|it| words::has_failed(it)).count()
    }

    fn failed_applies(&self) -> Vec<String> {
        self.run.report.failed_applies().filter_map(words::failed_apply).collect()
    }

    fn questions(&self) -> Vec<OpenQuestion> {
        self.run.questions.iter().map(OpenQuestion::of).collect()
    }

    fn title(&self) -> String {
        output::one_line(&self.run.header.title, 200)
    }
}

impl Transcript<'_> {
    fn task(&self) -> String {
        let mut prompts = self.parts.iter().filter(|part| part.voice == Voice::Prompt);
        // A lead's history may begin with earlier turns.
        let first = if self.record.depth == 0 { None } else { prompts.next() };
        first.map(|part| output::one_line(&part.text, 120)).unwrap_or_default()
    }
}

impl transcript::Part<'_> {
    fn class(&self) -> &'static str {
        match self.voice {
            Voice::Prompt => "prompt",
            Voice::Reply => "reply",
            Voice::Call => "call",
            Voice::Result => "result",
            Voice::Trouble => "trouble",
            Voice::Note => "note",
        }
    }

    fn shown(&self) -> &str {
        let most = if matches!(self.voice, Voice::Call | Voice::Result) { PART_BYTES } else { usize::MAX };
        &self.text[..self.text.floor_char_boundary(most)]
    }
}

fn time(ms: &u64) -> String {
    words::duration(Duration::from_millis(*ms))
}

fn dollars(spending: &Spending) -> String {
    words::short_cost(spending).unwrap_or_else(|| "unknown".into())
}

fn tone_of(agent: &DelegateRecord) -> &'static str {
    if agent.has_lost() { "dim" } else { tone(&agent.status) }
}

fn tone(status: &Status) -> &'static str {
    match status {
        Status::Completed => "good",
        status if words::went_wrong(*status) => "bad",
        _ => "live",
    }
}

fn model(record: &DelegateRecord) -> String {
    record.model().to_string()
}
