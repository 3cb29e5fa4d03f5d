//! Progress as plain lines, for a file, a pipe or a terminal that cannot redraw.

use std::fmt::Write;

use depute::{Event, EventKind};

use crate::{
    format,
    output::{harmless, one_line},
    question,
};

/// Adds the line that `event` deserves, if any.
pub(super) fn describe(event: &Event, lines: &mut String) {
    let id = event.agent;
    let _ = match &event.kind {
        EventKind::Started { agent_id, depth: 1.., task, .. } if task.is_empty() => {
            writeln!(lines, "{} {id:.8} goes on", harmless(agent_id))
        }
        EventKind::Started { agent_id, depth: 1.., task, .. } => {
            let first_paragraph = task.split("\n\n").next().unwrap_or_default();
            writeln!(lines, "{} {id:.8}: {}", harmless(agent_id), one_line(first_paragraph, 80))
        }
        EventKind::Finished { record } if record.depth > 0 => {
            writeln!(lines, "{} {id:.8} {}", harmless(&record.agent_id), record.status)
        }
        EventKind::AttemptFailed { model, error } => {
            writeln!(lines, "{id:.8}: an attempt on {} failed: {}", one_line(model, 80), one_line(error, 300))
        }
        EventKind::Checked(check) => {
            let place = if check.on_merged { " on the merged result" } else { "" };
            let verdict = if check.passed {
                format!("passed{place}")
            } else {
                format!("failed{place}: {}", one_line(format::failure_line_of(check), 200))
            };
            writeln!(lines, "{id:.8}: the check `{}` {verdict}", one_line(&check.command, 80))
        }
        EventKind::Rejected { attempt, model, .. } => {
            writeln!(lines, "{id:.8}: attempt {attempt}, on {}", one_line(model, 80))
        }
        EventKind::Won => writeln!(lines, "{id:.8}: passed first, and wins"),
        EventKind::Applied { files } => writeln!(lines, "{id:.8}: applied to {}", format::plural(files.len(), "file")),
        EventKind::Waiting { reason } => writeln!(lines, "{id:.8}: {}", one_line(reason, 300)),
        EventKind::Shortened { how } => writeln!(lines, "{id:.8}: its context window was nearly full, so {how}"),
        EventKind::Asked { question } => writeln!(lines, "question {}", question::summary(question)),
        EventKind::Decided { id, is_granted } => {
            writeln!(lines, "question {id:.8} {}", if *is_granted { "approved" } else { "denied" })
        }
        EventKind::Lagged { missed } => writeln!(lines, "({missed} events came too fast to be shown)"),
        _ => Ok(()),
    };
}
