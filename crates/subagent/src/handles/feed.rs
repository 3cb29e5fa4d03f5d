//! A run's events from a position on: those in its journal, and then those that follow.

use std::{
    collections::VecDeque,
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use crate::{
    AgentError, Event, EventKind, Events, JournalError, Position, RunId, handles::archive::Archive, live::LiveRun,
    state::RunState,
};

/// How often the journal is read again while another process has the run.
const POLL: Duration = Duration::from_millis(100);

/// A stream of one run's events that misses and repeats none with a [`Position`], however slowly it is read.
///
/// It gives such an event only once the journal has it, so the position also holds after a crash. The others, such as
/// `text`, come only while it keeps up with a run of this process.
pub struct Feed {
    archive: Archive,
    /// The run, as far as the journal has been read.
    state: RunState,
    /// The position of the last event that was queued.
    last: Option<Position>,
    queued: VecDeque<Event>,
    /// The subscription, while the feed keeps up with a run of this process.
    live: Option<(Weak<LiveRun>, Events)>,
    /// Whether the next read of the journal waits first, so that polling does not spin.
    should_pause: bool,
    /// Whether the run had no owner when the journal was last read.
    is_over: bool,
}

impl Feed {
    pub(crate) fn new(archive: Archive, run: RunId, after: Option<Position>) -> Self {
        let state = RunState::new(run);
        Self { archive, state, last: after, queued: VecDeque::new(), live: None, should_pause: false, is_over: false }
    }

    /// The next event, or `None` once all have been given and nobody has the run: it is finished, parked or
    /// interrupted. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<Event>, AgentError> {
        loop {
            if let Some(event) = self.queued.front() {
                let run = self.live.as_ref().and_then(|(run, _)| run.upgrade());
                if let Some((run, position)) = run.zip(event.position) {
                    run.flush(position.entry).await?;
                }
                return Ok(self.queued.pop_front());
            }
            match &mut self.live {
                Some((_, events)) => match events.next().await {
                    // The journal has whatever was missed, and whatever a later owner adds.
                    None | Some(Event { kind: EventKind::Lagged { .. }, .. }) => self.live = None,
                    Some(event) => self.queue(event),
                },
                None if self.is_over => return Ok(None),
                None => self.catch_up().await?,
            }
        }
    }

    /// The journal and the subscription overlap, so an event whose position has been passed is dropped.
    fn queue(&mut self, event: Event) {
        if event.position.is_none() || event.position > self.last {
            self.last = self.last.max(event.position);
            self.queued.push_back(event);
        }
    }

    async fn catch_up(&mut self) -> Result<(), AgentError> {
        let id = self.state.id;
        if self.should_pause {
            tokio::time::sleep(POLL).await;
        }
        let mut live = None;
        if let Some(run) = self.archive.live(id) {
            // Each entry is then in the journal or in the subscription.
            live = Some((Arc::downgrade(&run), run.subscribe()));
            run.flush_all().await?;
        }
        // Ownership is read first: an owner that lets go in between has written everything by then.
        let is_owned = self.archive.is_owned(id).await?;
        let entries = self.archive.storage()?.journal.load_from(id, self.state.seq).await?;
        for entry in &entries {
            let seq = self.state.seq;
            self.state.apply(entry).map_err(|why| JournalError::Damaged(format!("in run {id}, entry {seq} {why}")))?;
            let events: Vec<_> = Event::all_of(entry, &self.state).collect();
            for event in events {
                self.queue(event);
            }
        }
        self.should_pause = live.is_none() || entries.is_empty();
        self.is_over = !is_owned;
        self.live = live;
        Ok(())
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").field("run", &self.state.id).field("last", &self.last).finish_non_exhaustive()
    }
}
