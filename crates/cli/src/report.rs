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
    format::{self, compact, plural},
    output, question, setup,
    transcript::{self, Part, PartKind, Span, Transcript},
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
    write(&run, &path).map_err(|error| Failure::new(Exit::Failed, format_args!("{name}: {error}")))?;
    if global.json {
        output::json(&serde_json::json!({"path": name}))?;
    } else {
        output::print(&name);
    }
    Ok(Exit::Completed)
}

fn write(run: &StoredRun, path: &Path) -> io::Result<()> {
    let agents = transcript::transcripts(run);
    let ends = agents.iter().filter_map(|agent| agent.spans.last()).map(|span| span.to);
    // Bars are divided by it, so it cannot be zero.
    let length = ends.max().unwrap_or(0).max(1);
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
        let lines: Vec<_> = format::arguments(&open.call).split('\n').map(question::visible).collect();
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
        self.run.report.delegations.iter().filter(|it| format::has_failed(it)).count()
    }

    fn failed_applies(&self) -> Vec<String> {
        self.run.report.failed_applies().filter_map(format::failed_apply).collect()
    }

    fn questions(&self) -> Vec<OpenQuestion> {
        self.run.questions.iter().map(OpenQuestion::of).collect()
    }

    fn title(&self) -> String {
        output::one_line(&self.run.header.title, 200)
    }
}

/// A part's class in the style sheet.
fn class_of(part: &Part<'_>) -> &'static str {
    match part.kind {
        PartKind::Prompt => "prompt",
        PartKind::Reply => "reply",
        PartKind::Call => "call",
        PartKind::Result => "result",
        PartKind::Trouble => "trouble",
        PartKind::Note => "note",
    }
}

/// As much of a part's text as the page holds.
fn shown<'a>(part: &'a Part<'_>) -> &'a str {
    let most = if part.kind.is_tool_traffic() { PART_BYTES } else { usize::MAX };
    &part.text[..part.text.floor_char_boundary(most)]
}

/// It takes a reference, like the functions below, because that is what the template passes.
fn time(ms: &u64) -> String {
    format::duration(Duration::from_millis(*ms))
}

fn dollars(spending: &Spending) -> String {
    format::short_cost(spending).unwrap_or_else(|| "unknown".into())
}

fn tone_of(agent: &DelegateRecord) -> &'static str {
    if agent.has_lost() { "dim" } else { tone(&agent.status) }
}

fn tone(status: &Status) -> &'static str {
    match status {
        Status::Completed => "good",
        status if format::went_wrong(*status) => "bad",
        _ => "live",
    }
}

fn model(record: &DelegateRecord) -> String {
    record.model().to_string()
}
