//! Shows a run's events as they come: as a live tree, as plain lines, or as JSON lines.

mod frame;
mod lines;
mod tree;

use std::{collections::BTreeSet, io, pin::pin, sync::Arc, time::Duration};

use depute::{Error, Event, EventKind, Host, Launch, Run, RunReport};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

use self::tree::Tree;
use crate::{
    output::{self, tell},
    screen::{self, Footer, Size},
    stdio::Stream,
    style::Paint,
};

/// How often the tree is redrawn, and the longest that a line waits to be written with others.
const TICK: Duration = Duration::from_millis(100);
/// Lines that fill this many bytes do not wait.
const BATCH_BYTES: usize = 1 << 15;
/// While this many bytes wait for the reader of stderr, events are counted and dropped.
const BACKLOG_BYTES: usize = 8 << 20;
/// The most rows that the tree takes, however tall the terminal.
const TREE_ROWS: usize = 24;

/// The definitions whose warnings this process has given.
static WARNED: Mutex<BTreeSet<Arc<str>>> = Mutex::new(BTreeSet::new());

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// The live tree, where the terminal can show it.
    Foreground,
    /// The live tree, and the lead's text goes to stdout as it arrives.
    Streaming,
    /// Lines, which leave the terminal to others.
    Background,
    /// Lines, but only for trouble and questions: a map shows its items itself, and keeps nothing of them.
    Map,
}

/// Completes a launch, and shows its run meanwhile. Beside the report it gives the lead's last reply, as far as that
/// was printed.
pub(crate) async fn complete(host: &Host, launch: Launch, mode: Mode) -> (Result<RunReport, Error>, String) {
    // A shared run is on show already, and outlasts this job.
    if mode == Mode::Background && launch.shares_run() {
        return (launch.complete().await, String::new());
    }
    let wants_tree = matches!(mode, Mode::Foreground | Mode::Streaming) && !output::writes_events();
    let footer = if wants_tree { Footer::claim() } else { None };
    let tree = footer.map(|footer| View::Tree(first_tree(&launch), footer));
    let run = launch.run().clone();
    show(host, &run, tree, mode, launch.complete()).await
}

/// Shows a run in lines, until `waiting` ends.
pub(crate) async fn show_in_background<T>(host: &Host, run: &Run, waiting: impl Future<Output = T>) -> T {
    show(host, run, None, Mode::Background, waiting).await.0
}

/// Shows the run's events from a task of its own while `work` goes on. It also gives the text that was streamed.
async fn show<T>(host: &Host, run: &Run, tree: Option<View>, mode: Mode, work: impl Future<Output = T>) -> (T, String) {
    let mut events = run.subscribe();
    let view = tree.unwrap_or(if output::writes_events() { View::Events } else { View::Lines });
    let mut progress = Progress {
        host: host.clone(),
        run: run.clone(),
        view,
        mode,
        streamed: String::new(),
        is_streaming: false,
        batch: String::new(),
        dropped: None,
        began: Instant::now(),
    };
    let (working, mut work_ended) = oneshot::channel::<()>();
    let shown = tokio::spawn(async move {
        let mut tick = pin!(sleep(TICK));
        loop {
            tokio::select! {
                // Every event up to the end of the work is shown.
                biased;
                event = events.next() => match event {
                    Some(event) => progress.show(&event),
                    None => return progress.finish(),
                },
                _ = &mut work_ended => return progress.finish(),
                () = &mut tick, if !progress.batch.is_empty() || matches!(progress.view, View::Tree(..)) => {
                    progress.refresh();
                    tick.as_mut().reset(Instant::now() + TICK);
                }
            }
        }
    });
    let output = work.await;
    drop(working);
    (output, shown.await.unwrap_or_default())
}

/// Whether the line that a map prints at an item's end tells this too.
fn is_in_its_record(kind: &EventKind) -> bool {
    use EventKind::{Applied, Checked, Finished, Rejected, Started, Won};
    matches!(kind, Started { .. } | Checked(_) | Rejected { .. } | Won | Applied { .. } | Finished { .. })
}

/// The tree before any event. A resumed job shows its earlier agents, and a new turn of a conversation leaves them out.
fn first_tree(launch: &Launch) -> Tree {
    let run = launch.run();
    let mut agents = run.list();
    if !launch.is_turn() {
        return Tree::new(agents);
    }
    // Between two prompts the lead has stopped, so its record is there without a wait.
    agents.extend(run.lead_handle().and_then(|lead| lead.wait().now_or_never()));
    Tree::after(&agents)
}

enum View {
    Tree(Tree, Footer),
    Lines,
    Events,
}

struct Progress {
    host: Host,
    run: Run,
    view: View,
    mode: Mode,
    streamed: String,
    /// Whether the lead is in the middle of a reply that is being printed.
    is_streaming: bool,
    /// Lines that are not written yet.
    batch: String,
    /// The `lagged` event that is owed for those that were dropped.
    dropped: Option<Event>,
    began: Instant,
}

impl Progress {
    fn show(&mut self, event: &Event) {
        if let EventKind::Started { agent_id, .. } = &event.kind
            && WARNED.lock().insert(agent_id.clone())
        {
            for warning in self.host.warnings_about(agent_id) {
                self.flush();
                tell(format_args!("warning: {warning}"));
            }
        }
        if self.mode == Mode::Streaming {
            self.stream(event);
        }
        match &mut self.view {
            View::Tree(tree, _) if matches!(event.kind, EventKind::Lagged { .. }) => tree.catch_up(self.run.list()),
            View::Tree(tree, _) => tree.apply(event),
            View::Lines | View::Events if Stream::Err.backlog() > BACKLOG_BYTES => self.count_as_dropped(event),
            View::Lines | View::Events => {
                self.report_dropped();
                self.add_line(event);
            }
        }
        if self.batch.len() >= BATCH_BYTES {
            self.flush();
        }
    }

    fn add_line(&mut self, event: &Event) {
        match self.view {
            View::Events => self.batch.push_str(&output::event_line(event)),
            _ if self.mode == Mode::Map && is_in_its_record(&event.kind) => {}
            _ => lines::describe(event, &mut self.batch),
        }
    }

    fn count_as_dropped(&mut self, event: &Event) {
        let stands_for = |event: &Event| if let EventKind::Lagged { missed } = event.kind { missed } else { 1 };
        let missed = self.dropped.as_ref().map_or(0, stands_for) + stands_for(event);
        let mut lagged = event.clone();
        lagged.kind = EventKind::Lagged { missed };
        self.dropped = Some(lagged);
    }

    fn report_dropped(&mut self) {
        if let Some(lagged) = self.dropped.take() {
            self.add_line(&lagged);
        }
    }

    fn stream(&mut self, event: &Event) {
        let is_lead = event.agent == event.run.root();
        match &event.kind {
            EventKind::Text { text } => {
                self.flush();
                if !self.is_streaming {
                    self.is_streaming = true;
                    self.streamed.clear();
                }
                self.streamed.push_str(text);
                // A CRLF may be split between two pieces.
                output::stream(&text.replace('\r', ""));
            }
            EventKind::Replied { .. } | EventKind::Finished { .. } if is_lead => self.end_text(),
            EventKind::AttemptFailed { .. } if is_lead && self.is_streaming => {
                self.end_text();
                tell("that reply broke off, and does not count");
            }
            _ => {}
        }
    }

    /// Ends the line of streamed text, if there is one.
    fn end_text(&mut self) {
        if self.is_streaming && !self.streamed.ends_with('\n') {
            output::stream("\n");
        }
        self.is_streaming = false;
    }

    fn flush(&mut self) {
        screen::write(Stream::Err, &self.batch);
        self.batch.clear();
    }

    fn refresh(&mut self) {
        self.flush();
        if let View::Tree(tree, footer) = &self.view
            && !self.is_streaming
        {
            let size = tree_size();
            let paint = Paint::for_stream(&io::stderr());
            let mut rows = vec![frame::headline(tree, self.began.elapsed(), size.columns, paint)];
            rows.extend(frame::rows(tree, size, paint));
            footer.draw(&rows);
        }
    }

    /// Leaves the tree's last state on the screen, if there was more to it than a lead.
    fn finish(mut self) -> String {
        self.end_text();
        self.report_dropped();
        if let View::Tree(tree, _) = &self.view
            && tree.workers().next().is_some()
        {
            let size = tree_size();
            let paint = Paint::for_stream(&io::stderr());
            self.batch.extend(frame::rows(tree, size, paint).into_iter().map(|row| row + "\n"));
        }
        self.flush();
        self.streamed
    }
}

/// The room for the tree's rows. The last column stays free, since terminals differ on when they wrap.
fn tree_size() -> Size {
    let Size { columns, rows } = screen::size();
    Size { columns: columns.saturating_sub(1), rows: rows.saturating_sub(2).min(TREE_ROWS) }
}
