//! A plan as a workflow. It keeps nothing of its own against a crash: each task and item has a key, and the same walk
//! through the plan finds again whatever an earlier owner did.

use std::{
    collections::{HashSet, VecDeque},
    fmt, io,
    iter::Enumerate,
    sync::Arc,
    vec,
};

use depute_subagent::{Outcome, Workflow, WorkflowError};
use depute_turn_runner::{AgentId, DelegateRecord, Refusal, Status};
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use serde_json::Value;
use tokio::sync::mpsc;

use crate::{ItemEnd, ItemEvent, Plan, frontier::Frontier, results, tally::Tally, task_templates::Items};

/// How many items are under way for each slot. Those that queue keep the slots busy while others wait for approval.
const ITEMS_PER_SLOT: usize = 4;
/// After so many items in a row have met a limit, the gate is asked about no more of that task's. One alone may only
/// have been too large.
const LIMITS_IN_A_ROW: usize = 8;
/// How far the reader of a map's items may fall behind before no more are started.
const UNREAD_ITEMS: usize = 256;

/// Gives the paths of the files that match a glob. It may block.
pub type ListFiles = Arc<dyn Fn(&str) -> io::Result<Vec<String>> + Send + Sync>;

/// A plan that is about to run, from its start or from where an earlier owner left it.
pub struct Execution {
    plan: Plan,
    list_files: ListFiles,
    reader: Option<mpsc::Sender<ItemEvent>>,
}

impl Execution {
    /// The run's [program](depute_subagent::RunOptions::program) must be the [plan's](Plan::program).
    pub fn new(plan: Plan, list_files: ListFiles) -> Self {
        Self { plan, list_files, reader: None }
    }

    /// If the plan is a [map](Plan::map), gives each item as it ends. The completed ones are then
    /// [released](Workflow::release), and are in neither the run's output nor its report. A reader who falls behind holds
    /// the map up.
    pub fn take_items(&mut self) -> Option<mpsc::Receiver<ItemEvent>> {
        if !self.plan.is_map() {
            return None;
        }
        let (sender, receiver) = mpsc::channel(UNREAD_ITEMS);
        self.reader = Some(sender);
        Some(receiver)
    }

    /// Asks for each task as soon as all that it needs has completed, until nothing is left to start.
    ///
    /// Dropping the future leaves the started tasks running.
    pub async fn drive(self, flow: &Workflow) -> Outcome {
        let mut scheduler = Scheduler {
            execution: &self,
            flow,
            frontier: Frontier::new(&self.plan.needs, &self.plan.dependants),
            tally: Tally::new(&self.plan),
            changes: vec![Vec::new(); self.plan.tasks().len()],
            pending: VecDeque::new(),
            streaks: vec![LimitStreak::default(); self.plan.tasks().len()],
            running: FuturesUnordered::new(),
        };
        loop {
            scheduler.start_what_can_start().await;
            // One wait for them all, so that the run parks only when no ending could let another task start.
            let Some(ended) = flow.run().wait_or_park(scheduler.running.next()).await else { break };
            scheduler.end(ended).await;
        }
        scheduler.tally.outcome(flow.halt())
    }
}

impl fmt::Debug for Execution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Execution").field(&self.plan.name()).finish()
    }
}

/// Starts a plan's tasks and items as they become ready, for one owner of the run. Tasks go by their positions in the plan.
struct Scheduler<'a> {
    execution: &'a Execution,
    flow: &'a Workflow,
    frontier: Frontier<'a>,
    tally: Tally<'a>,
    /// For each task, the agents whose worktrees may hold what it and the tasks before it changed.
    changes: Vec<Vec<AgentId>>,
    /// The tasks that still have items to start.
    pending: VecDeque<PendingItems>,
    streaks: Vec<LimitStreak>,
    running: FuturesUnordered<BoxFuture<'static, Ended>>,
}

/// The limit that a task's latest items have met, and how many in a row did.
#[derive(Clone, Default)]
struct LimitStreak {
    refusal: Option<Refusal>,
    length: usize,
}

impl LimitStreak {
    /// Counts an item that met a limit, or starts the count anew after one that did not. A full count stays.
    fn note(&mut self, refusal: Option<Refusal>) {
        if self.length < LIMITS_IN_A_ROW {
            self.length = if refusal.is_some() { self.length + 1 } else { 0 };
            self.refusal = refusal;
        }
    }

    /// What the task's remaining items are refused with, once the count is full.
    fn standing_refusal(&self) -> Option<&Refusal> {
        self.refusal.as_ref().filter(|_| self.length >= LIMITS_IN_A_ROW)
    }
}

/// What all the items of one task start with.
struct Inputs {
    task: usize,
    /// The results of the tasks that it needs, as its prompt has them.
    results: String,
    /// The agents whose unapplied work it starts from.
    changes: Vec<AgentId>,
}

/// The items of one task that have not been started, each with its place.
struct PendingItems {
    inputs: Inputs,
    items: Enumerate<vec::IntoIter<Value>>,
}

/// How one item ended, or a task that has no items.
struct Ended {
    task: usize,
    /// Its place among the task's items.
    place: usize,
    /// Whether no earlier owner had an agent for it.
    is_new: bool,
    end: ItemEnd,
}

impl Scheduler<'_> {
    async fn start_what_can_start(&mut self) {
        // To begin a task with no items completes it, which can make more tasks ready.
        while self.flow.halt().is_none()
            && let Some(ready) = self.frontier.take_ready()
        {
            for task in ready {
                self.begin(task).await;
            }
        }
        let most = self.flow.max_concurrent().saturating_mul(ITEMS_PER_SLOT);
        // The tasks take turns, so that a long list holds up no other.
        while self.running.len() < most && self.flow.halt().is_none() {
            let Some(mut pending) = self.pending.pop_front() else { return };
            if let Some((place, item)) = pending.items.next() {
                self.start(&pending.inputs, place, Some(item));
                self.pending.push_back(pending);
            }
        }
    }

    async fn begin(&mut self, task: usize) {
        let inputs = self.inputs(task);
        let items = self.items(task).await;
        // A listing that the run's stop has cut short is no failure of the task.
        if items.is_err() && self.flow.halt().is_some() {
            return;
        }
        self.changes[task].clone_from(&inputs.changes);
        let count = if let Ok(Some(items)) = &items { items.len() } else { 1 };
        self.tally.begin(task, count);
        match items {
            Ok(None) => self.start(&inputs, 0, None),
            Ok(Some(items)) => {
                self.emit(ItemEvent::Listed(items.len())).await;
                if items.is_empty() {
                    self.frontier.complete(task);
                }
                self.pending.push_back(PendingItems { inputs, items: items.into_iter().enumerate() });
            }
            Err(error) => self.tally.count(task, 0, &ItemEnd::Failed(None, error)),
        }
    }

    fn inputs(&self, task: usize) -> Inputs {
        let plan = &self.execution.plan;
        let mut changes: Vec<_> =
            plan.needs[task].iter().flat_map(|&need| self.changes[need].iter().copied()).collect();
        let mut seen = HashSet::new();
        changes.retain(|&agent| seen.insert(agent));

        Inputs { task, results: self.needed_results(task), changes }
    }

    fn needed_results(&self, task: usize) -> String {
        let plan = &self.execution.plan;
        let own = &plan.tasks()[task];
        // A command has no prompt to put results in.
        if own.run.is_some() {
            return String::new();
        }
        let mut needed = Vec::new();
        // The result that gives the items is not told a second time.
        for &need in plan.needs[task].iter().filter(|&&need| Some(need) != plan.item_source(task)) {
            let id = plan.tasks()[need].id.as_str();
            needed.extend(self.tally.records(need).map(|record| (id, record)));
        }
        if needed.is_empty() {
            return String::new();
        }
        // All candidates get the same text, so it must fit the smallest window.
        let room = own.agents().map(|agent| self.flow.run().room_for_results(agent)).min().unwrap_or(0);
        results::for_prompt(&needed, room)
    }

    /// The items of a task, or `None` if it has no `each`.
    fn items(&self, task: usize) -> BoxFuture<'static, Result<Option<Vec<Value>>, String>> {
        let plan = &self.execution.plan;
        let known = match plan.items(task) {
            Ok(Items::Glob(glob)) => {
                let id = plan.tasks()[task].id.clone();
                return remembered_files(self.flow.clone(), self.execution.list_files.clone(), id, glob).boxed();
            }
            Ok(Items::Single) => Ok(None),
            Ok(Items::Listed(items)) => Ok(Some(items)),
            Ok(Items::FromResult) => {
                let items_of = |source: usize| results::items_in(&plan.tasks()[source].id, self.tally.records(source));
                plan.item_source(task).map(items_of).transpose()
            }
            Err(error) => Err(error),
        };
        std::future::ready(known).boxed()
    }

    fn start(&mut self, inputs: &Inputs, place: usize, item: Option<Value>) {
        let plan = &self.execution.plan;
        let task = inputs.task;
        let key = self.key(task, place);
        let is_new = !self.flow.has_started(&key);
        let ended = move |end| Ended { task, place, is_new, end };
        // An item that already has an agent is taken up again, whatever the others have met.
        let standing_refusal = self.streaks[task].standing_refusal().filter(|_| is_new);
        let end = match (standing_refusal, plan.request(task, item.as_ref())) {
            (Some(refusal), _) => ItemEnd::Refused(item, refusal.clone()),
            (None, Err(error)) => ItemEnd::Failed(item, error),
            (None, Ok(request)) => {
                let request = request.given(&*inputs.results).starting_from(inputs.changes.iter().copied());
                match self.flow.start(&key, request) {
                    Ok(agent) => {
                        let worked = async move { ended(ItemEnd::Worked(agent.wait().await.into())) };
                        self.running.push(worked.boxed());
                        return;
                    }
                    Err(WorkflowError::Halted(_)) => return,
                    Err(WorkflowError::Refused(refusal)) => ItemEnd::Refused(item, refusal),
                    Err(error) => ItemEnd::Failed(item, error.to_string()),
                }
            }
        };
        // A refusal counts at once, or every item that is started with this one would be refused as well.
        self.streaks[task].note(end.limit_met());
        self.running.push(std::future::ready(ended(end)).boxed());
    }

    /// The workflow's key of an item. Journals have a task without items under its id alone. The separator is a control
    /// character, so that no id looks like an item.
    fn key(&self, task: usize, place: usize) -> String {
        let task = &self.execution.plan.tasks()[task];
        if task.each.is_some() { format!("{}\u{1f}{place}", task.id) } else { task.id.clone() }
    }

    async fn end(&mut self, Ended { task, place, is_new, end }: Ended) {
        self.tally.count(task, place, &end);
        if let ItemEnd::Worked(record) = &end {
            if is_new {
                self.streaks[task].note(end.limit_met());
            }
            if record.status == Status::Completed {
                self.note_completed(task, place, is_new, record);
            }
        }
        self.emit(ItemEvent::Ended(end)).await;
        // Items that are read back never wait, and signals must still be heard.
        tokio::task::coop::consume_budget().await;
    }

    fn note_completed(&mut self, task: usize, place: usize, is_new: bool, record: &DelegateRecord) {
        if self.execution.reader.is_none() {
            self.tally.keep(task, place, record.clone());
            // Work that has been discarded since counts too, so that no task goes on without it unnoticed.
            let has_unapplied_work =
                record.worktree.is_some() || (!record.is_applied && !record.files_changed.is_empty());
            if has_unapplied_work {
                self.changes[task].push(record.id);
            }
        } else if is_new {
            // To release an agent moves all that came after it, which for those of an earlier owner is nearly all.
            self.flow.release(&self.key(task, place));
        }
        if self.tally.is_complete(task) {
            self.frontier.complete(task);
        }
    }

    /// Gives an event to the reader of a map's items. One who takes nothing does not keep the run from stopping.
    fn emit(&self, event: ItemEvent) -> impl Future<Output = ()> + Send + use<'_> {
        let reader = self.execution.reader.as_ref();
        let flow = self.flow;
        async move {
            let Some(reader) = reader else { return };
            tokio::select! {
                biased;
                _ = reader.send(event) => {}
                () = flow.halted() => {}
            }
        }
    }
}

/// The files that matched when the task first began. A failure to list them is not remembered.
async fn remembered_files(
    flow: Workflow,
    list: ListFiles,
    key: String,
    glob: String,
) -> Result<Option<Vec<Value>>, String> {
    let listed = tokio::task::spawn_blocking(move || list(&glob)).await.map_err(|error| error.to_string())?;
    let listed = listed.map_err(|error| error.to_string())?;
    let files = flow.remember(&key, async move || listed).await.map_err(|error| error.to_string())?;
    Ok(Some(files.into_iter().map(Value::from).collect()))
}
