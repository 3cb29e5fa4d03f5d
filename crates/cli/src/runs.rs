//! `depute runs`: this folder's runs, one a line.

use depute::RunSummary;

use crate::{
    args::Global,
    exit::{Exit, Failure},
    format::{self, plural},
    output::{self, one_line, tell},
    setup,
};

/// The least room that a title gets, however narrow the terminal.
const TITLE_CHARS: usize = 24;

pub(crate) async fn run(global: &Global, limit: usize) -> Result<Exit, Failure> {
    // One more than is shown tells whether there are others.
    let mut runs = setup::idle_host(global)?.runs(limit.saturating_add(1)).await?;
    let has_more = runs.len() > limit;
    runs.truncate(limit);
    if global.json {
        output::json(&runs)?;
    } else if runs.is_empty() && !has_more {
        tell("no run is recorded for this folder");
    } else {
        output::print(&table(&runs, output::columns()));
    }
    if has_more {
        tell("there are earlier runs, which a higher `--limit` shows");
    }
    Ok(Exit::Completed)
}

fn table(runs: &[RunSummary], columns: usize) -> String {
    let mut text = figures("RUN", "AGE", "STATUS", "COST") + "TITLE\n";
    for run in runs {
        let cost = format::short_cost(&run.spending).unwrap_or_else(|| "unknown".into());
        let figures = figures(&run.run.to_string(), &format::age(run.updated_at), &run.status.to_string(), &cost);
        let remarks = remarks(run);
        let room = columns.saturating_sub(figures.len() + remarks.len()).max(TITLE_CHARS);
        text += &format!("{figures}{}{remarks}\n", one_line(&run.title, room));
    }
    text
}

fn figures(run: &str, age: &str, status: &str, cost: &str) -> String {
    format!("{run:16}  {age:>4}  {status:17}  {cost:>8}  ")
}

fn remarks(run: &RunSummary) -> String {
    let mut remarks = Vec::new();
    if run.prompts > 1 {
        remarks.push(plural(run.prompts, "prompt"));
    }
    if !run.unapplied.is_empty() {
        remarks.push(plural(run.unapplied.len(), "unapplied worktree"));
    }
    if !run.questions.is_empty() {
        remarks.push(plural(run.questions.len(), "open question"));
    }
    if remarks.is_empty() { String::new() } else { format!(" ({})", remarks.join(", ")) }
}
