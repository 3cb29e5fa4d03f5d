//! A thread that is kept in memory, for a turn that has no manager.

use std::{mem, sync::Arc};

use async_trait::async_trait;
use depute_config::patterns::CommandPattern;
use depute_llm::{History, Message};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    ApprovalRequest, Assignment, Decision, Delegator, Driven, Ruling, Stop, Surroundings, Thread, ThreadRecord,
    ThreadStore, TurnOutcome, TurnServices, drive,
};

/// Borrows a history, and gives it back when it is dropped, with all that had finished.
pub(crate) struct MemoryThread<'a> {
    borrowed: &'a mut History,
    services: &'a TurnServices,
    began: Instant,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    thread: Arc<Thread>,
    /// The commands that the user has approved, each with its tool.
    patterns: Vec<(String, CommandPattern)>,
    steps: usize,
    tool_calls: usize,
    files_changed: Vec<String>,
    has_unlisted_changes: bool,
}

impl<'a> MemoryThread<'a> {
    pub(crate) fn new(borrowed: &'a mut History, services: &'a TurnServices) -> Self {
        let steps = services.steps_taken;
        let thread = Thread::from_history(mem::take(borrowed), steps, services.result_schema.clone());
        let kept = Kept { thread: thread.into(), steps, ..Kept::default() };
        Self { borrowed, services, began: Instant::now(), kept: Mutex::new(kept) }
    }

    /// What the driver works with, for this thread.
    pub(crate) fn surroundings<'s>(&'s self, delegator: &'s dyn Delegator) -> Surroundings<'s> {
        Surroundings {
            store: self,
            delegator,
            hooks: &*self.services.hooks,
            tools: &*self.services.tools,
            context: &self.services.context,
            on_text: self.services.on_text.as_deref().map(|sink| sink as _),
        }
    }

    /// Runs the turn to its end.
    pub(crate) async fn run(&self, assignment: &Assignment, delegator: &dyn Delegator) -> TurnOutcome {
        // A bare history does not say which of its open calls began. This record can follow any other.
        let _ = self.record(ThreadRecord::Doubted);
        let Driven { outcome, handoff, spending, answered_by } = drive(assignment, &self.surroundings(delegator)).await;
        let mut kept = self.kept.lock();
        TurnOutcome {
            status: outcome.status,
            text: outcome.output.to_string(),
            error: outcome.error,
            handoff,
            steps: kept.steps,
            tool_calls: kept.tool_calls,
            files_changed: mem::take(&mut kept.files_changed),
            has_unlisted_changes: kept.has_unlisted_changes,
            usage: spending.total().usage,
            spending,
            answered_by,
            delegations: Vec::new(),
        }
    }

    fn now(&self) -> u64 {
        self.began.elapsed().as_millis() as u64
    }

    fn is_covered(&self, request: &ApprovalRequest) -> bool {
        let kept = self.kept.lock();
        let of_tool = kept.patterns.iter().filter(|(tool, _)| *tool == request.call.name);
        let patterns: Vec<_> = of_tool.map(|(_, pattern)| pattern.clone()).collect();
        kept.thread.has_approval_for(request, self.now()) || request.is_covered_by(&patterns)
    }
}

#[async_trait]
impl ThreadStore for MemoryThread<'_> {
    fn thread(&self) -> Arc<Thread> {
        self.kept.lock().thread.clone()
    }

    fn record(&self, record: ThreadRecord) -> Result<(), Stop> {
        let kept = &mut *self.kept.lock();
        match &record {
            ThreadRecord::Message(Message::Assistant(_)) => kept.steps += 1,
            ThreadRecord::Message(Message::Results(results)) => kept.tool_calls += results.len(),
            ThreadRecord::Changed { files, is_exact } => {
                kept.files_changed.extend(files.iter().cloned());
                kept.has_unlisted_changes |= !is_exact;
            }
            _ => {}
        }
        Arc::make_mut(&mut kept.thread).apply(record).map_err(|why| Stop::failed(format_args!("a record {why}")))
    }

    async fn ask(&self, mut request: ApprovalRequest) -> Result<(), Stop> {
        let call = request.call.id.clone();
        let tool = request.call.name.clone();
        let ruling: Ruling = if self.is_covered(&request) {
            Decision::Once.into()
        } else if let Some(approver) = &self.services.approver {
            self.record(ThreadRecord::Asked(call.clone()))?;
            request.lineage.push(self.services.context.agent().to_owned());
            approver.decide(request).await
        } else {
            Decision::Deny.into()
        };
        self.kept.lock().patterns.extend(ruling.patterns().iter().map(|pattern| (tool.clone(), pattern.clone())));
        self.record(ThreadRecord::Decided { call, ruling, at: self.now() })
    }
}

impl Drop for MemoryThread<'_> {
    fn drop(&mut self) {
        let thread = mem::take(&mut self.kept.get_mut().thread);
        *self.borrowed = Arc::unwrap_or_clone(thread).into_history();
    }
}
