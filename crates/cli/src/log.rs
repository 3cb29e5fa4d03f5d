//! `depute log`: a run's transcripts, as text.

use std::{fmt::Write, io, time::Duration};

use depute::subagent::StoredRun;

use crate::{
    args::Global,
    exit::{Exit, Failure},
    output::{self, harmless, one_line},
    setup,
    transcript::{self, Part, Transcript, Voice},
    words::{self, BAD, BOLD, BUSY, DIM, GOOD, Paint, WARY, plural},
};

/// How much of a call or a tool's result is shown, unless all is asked for.
const BRIEF_LINES: usize = 12;
const BRIEF_BYTES: usize = 2000;

pub(crate) async fn run(global: &Global, id: Option<&str>, is_full: bool) -> Result<Exit, Failure> {
    let run = setup::host(global)?.stored_run(id).await?;
    if global.json {
        output::json(&run.entries)?;
        return Ok(Exit::Completed);
    }
    let paint = Paint(output::has_color(&io::stdout()));
    output::write_out(&heading(&run, paint));
    for transcript in transcript::transcripts(&run) {
        output::write_out(&story(&transcript, is_full, paint));
    }
    Ok(Exit::Completed)
}

fn heading(run: &StoredRun, paint: Paint) -> String {
    let report = &run.report;
    let title = paint.with(BOLD, &format!("run {}: {}", report.run, one_line(&run.header.title, 200)));
    let (spent, workers) = (words::spending(report.usage, report.cost_usd), report.delegations.len());
    let facts = format!("{}, {}, {}, {spent}", transcript::date(run), report.status, plural(workers, "sub-agent"));
    let troubles = report.error.iter().cloned().chain(report.refusals.iter().map(ToString::to_string));
    let troubles = troubles.chain(report.failed_applies().filter_map(words::failed_apply));
    let troubles: String = troubles.map(|trouble| paint.with(BAD, &one_line(&trouble, 400)) + "\n").collect();
    format!("{title}\n{facts}\n{troubles}")
}

fn story(Transcript { record, branch, parts, .. }: &Transcript<'_>, is_full: bool, paint: Paint) -> String {
    let name = paint.with(BOLD, &format!("{branch}{} {}", one_line(&record.agent_id, 80), record.id));
    let model = one_line(&record.model().to_string(), 80);
    let (steps, spent) = (plural(record.steps, "step"), words::spending(record.usage, record.cost_usd));
    let unapplied = if record.worktree.is_some() { ", not applied" } else { "" };
    let mut text = format!("\n{name}: {}, {model}, {steps}, {spent}{unapplied}\n", record.status);
    for Part { at, voice, label, text: said } in parts {
        let style = match voice {
            Voice::Prompt => WARY,
            Voice::Reply => GOOD,
            Voice::Call => BUSY,
            Voice::Trouble => BAD,
            Voice::Result | Voice::Note => DIM,
        };
        let at = paint.with(DIM, &format!("{:>7}", words::duration(Duration::from_millis(*at))));
        let _ = writeln!(text, "{at}  {}", paint.with(style, &one_line(label, 100)));
        let said = said.trim_end();
        let shown = if is_full || !matches!(voice, Voice::Call | Voice::Result) { said } else { beginning(said) };
        for line in harmless(shown).lines() {
            let _ = writeln!(text, "{:11}{line}", "");
        }
        if shown.len() < said.len() {
            let rest = format!("… {} (--full shows all)", plural(said.len() - shown.len(), "more byte"));
            let _ = writeln!(text, "{:11}{}", "", paint.with(DIM, &rest));
        }
    }
    text
}

fn beginning(text: &str) -> &str {
    let lines: usize = text.split_inclusive('\n').take(BRIEF_LINES).map(str::len).sum();
    &text[..text.floor_char_boundary(lines.min(BRIEF_BYTES))]
}
