//! `depute map`: a JSON line as each item ends, and a bar meanwhile.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use depute::{
    Job, Run, Status,
    orchestration::{Each, ItemEvent, Plan, Task},
    text,
};
use tokio::{
    sync::mpsc::Receiver,
    time::{Instant, MissedTickBehavior, interval},
};
use unicode_truncate::UnicodeTruncateStr;

use crate::{
    args::MapArgs,
    exit::Failure,
    format, output,
    screen::{self, Footer},
    stdio::{self, Stream},
};

const TICK: Duration = Duration::from_millis(100);
const BAR_COLUMNS: usize = 24;
/// While this much waits for the reader of stdout, no further item is taken, and so the map waits too.
const BACKLOG_BYTES: usize = 1 << 20;
const MAX_INPUT_BYTES: u64 = 64 << 20;

pub(crate) fn job(MapArgs { agent, task, glob, verification }: MapArgs) -> Result<Job, Failure> {
    let (verification, result_schema) = verification.resolve();
    let each = match glob {
        Some(glob) => Each::Glob { glob },
        None => Each::Lines { lines: read_lines()? },
    };
    let task = Task { id: "map".into(), agent, task, each: Some(each), result_schema, ..Task::default() };
    Ok(Plan::map(task.verified_by(verification))?.into())
}

fn read_lines() -> Result<String, Failure> {
    if io::stdin().is_terminal() {
        return Err(Failure::usage("`map` has no items: pipe them in, one a line, or pass `--glob PATTERN`"));
    }
    let invalid = |why: &dyn std::fmt::Display| Failure::usage(format_args!("standard input: {why}"));
    let text = io::read_to_string(io::Read::take(io::stdin(), MAX_INPUT_BYTES + 1)).map_err(|error| invalid(&error))?;
    match text {
        text if text.len() as u64 > MAX_INPUT_BYTES => Err(invalid(&"it is larger than 64 MiB")),
        text if text.contains('\0') => Err(invalid(&"it has NUL characters, and `map` takes one item a line")),
        // The command that was to list them may have failed, and a pipeline hides its status.
        text if text.trim_start_matches('\u{feff}').trim().is_empty() => Err(invalid(&"it has no items")),
        text => Ok(text),
    }
}

#[derive(Default)]
struct Counts {
    total: usize,
    completed: usize,
    others: usize,
}

/// Prints each item until the map has no more, and then says how many completed.
pub(crate) async fn show(run: Run, mut items: Receiver<ItemEvent>) -> String {
    let footer = if output::writes_events() { None } else { Footer::claim() };
    let mut counts = Counts::default();
    let began = Instant::now();
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        let has_room = Stream::Out.backlog() < BACKLOG_BYTES || items.is_closed();
        tokio::select! {
            event = items.recv(), if has_room => match event {
                Some(event) => counts.record(&event),
                None => break,
            },
            () = Stream::Out.flush(), if !has_room => {}
            _ = ticks.tick() => {
                // Nobody would see the results that are still to be paid for.
                if stdio::stdout_error().is_some() && !items.is_closed() {
                    run.interrupt();
                }
                if let Some(footer) = &footer {
                    footer.draw(&[counts.bar(&run, began.elapsed())]);
                }
            }
        }
    }
    format!("{} of {} completed", counts.completed, format::plural(counts.total, "item"))
}

impl Counts {
    /// Counts the event, and prints the line of an item that has ended.
    fn record(&mut self, event: &ItemEvent) {
        match event {
            ItemEvent::Listed(total) => self.total = *total,
            ItemEvent::Ended(end) => {
                if end.status() == Status::Completed {
                    self.completed += 1;
                } else {
                    self.others += 1;
                }
                screen::write(Stream::Out, &output::event_line(end));
            }
            _ => {}
        }
    }

    fn bar(&self, run: &Run, elapsed: Duration) -> String {
        let ended = self.completed + self.others;
        let filled = (ended * BAR_COLUMNS).checked_div(self.total).unwrap_or(0).min(BAR_COLUMNS);
        let parts = [
            Some(format!("{}{} {ended}/{}", "█".repeat(filled), "░".repeat(BAR_COLUMNS - filled), self.total)),
            (self.others > 0).then(|| format!("{} not completed", self.others)),
            Some(format::duration(elapsed)),
            text::cost(&run.spending()),
        ];
        let line = parts.into_iter().flatten().collect::<Vec<_>>().join(" · ");
        line.unicode_truncate(screen::size().columns.saturating_sub(1)).0.to_owned()
    }
}
