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

use crate::{ItemEnd, ItemEvent, Plan, plan::Frontier, recipe::Items, results, tally::Tally};

/// How many items are under way for each slot. Those that queue keep the slots busy while others wait for approval.
const ITEMS_PER_SLOT: usize = 4;
/// After so many items in a row have met a limit, the gate is asked about no more of that task's. One alone may only
/// have been too large.
const OBSTACLES_IN_A_ROW: usize = 8;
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
        let mut walk = Walk {
            execution: &self,
            flow,
            frontier: Frontier::new(&self.plan),
            tally: Tally::new(&self.plan),
            changes: vec![Vec::new(); self.plan.tasks().len()],
            feeds: VecDeque::new(),
            obstacles: vec![None; self.plan.tasks().len()],
            running: FuturesUnordered::new(),
        };
        loop {
            walk.start_what_can_start().await;
            // One wait for them all, so that the run parks only when no ending could let another task start.
            let Some(ending) = flow.run().wait_or_park(walk.running.next()).await else { break };
            walk.end(ending).await;
        }
        walk.tally.outcome(flow.halt())
    }
}

impl fmt::Debug for Execution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Execution").field(&self.plan.name()).finish()
    }
}

/// One owner's way through the plan. Tasks go by their positions in it.
struct Walk<'a> {
    execution: &'a Execution,
    flow: &'a Workflow,
    frontier: Frontier<'a>,
    tally: Tally<'a>,
    /// For each task, the agents whose worktrees may hold what it and the tasks before it changed.
    changes: Vec<Vec<AgentId>>,
    /// The tasks that still have items to start.
    feeds: VecDeque<Feed>,
    /// For each task, the limit that its latest items met, and how many did.
    obstacles: Vec<Option<(Refusal, usize)>>,
    running: FuturesUnordered<BoxFuture<'static, Ending>>,
}

/// What all the items of one task start with.
struct Inputs {
    task: usize,
    results: String,
    changes: Vec<AgentId>,
}

/// The items of one task that have not been started, each with its place.
struct Feed {
    inputs: Inputs,
    items: Enumerate<vec::IntoIter<Value>>,
}

/// How one item ended, or a task that has no items.
struct Ending {
    task: usize,
    /// Its place among the task's items.
    place: usize,
    /// Whether no earlier owner had an agent for it.
    is_new: bool,
    end: ItemEnd,
}

impl Walk<'_> {
    async fn start_what_can_start(&mut self) {
        while !self.frontier.ready.is_empty() && self.flow.halt().is_none() {
            for task in std::mem::take(&mut self.frontier.ready) {
                self.begin(task).await;
            }
        }
        let most = self.flow.max_concurrent().saturating_mul(ITEMS_PER_SLOT);
        // The tasks take turns, so that a long list holds up no other.
        while self.running.len() < most && self.flow.halt().is_none() {
            let Some(mut feed) = self.feeds.pop_front() else { return };
            if let Some((place, item)) = feed.items.next() {
                self.start(&feed.inputs, place, Some(item));
                self.feeds.push_back(feed);
            }
        }
    }

    async fn begin(&mut self, task: usize) {
        let inputs = self.inputs(task);
        let items = self.items(task).await;
        if items.is_err() && self.flow.halt().is_some() {
            return;
        }
        self.changes[task].clone_from(&inputs.changes);
        let count = if let Ok(Some(items)) = &items { items.len() } else { 1 };
        self.tally.begin(task, count);
        match items {
            Ok(None) => self.start(&inputs, 0, None),
            Ok(Some(items)) => {
                self.tell(ItemEvent::Listed(items.len())).await;
                if items.is_empty() {
                    self.frontier.complete(task);
                }
                self.feeds.push_back(Feed { inputs, items: items.into_iter().enumerate() });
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

        let own = &plan.tasks()[task];
        // A command has no prompt to put results in, and a result that gives the items is not told a second time.
        let read = plan.needs[task].iter().filter(|&&need| own.run.is_none() && Some(need) != plan.feeder(task));
        let with_id = |&need: &usize| self.tally.records(need).map(move |record| (&*plan.tasks()[need].id, record));
        let needed: Vec<_> = read.flat_map(with_id).collect();
        let room = || own.agents().map(|agent| self.flow.run().room_for_results(agent)).min().unwrap_or(0);
        let results = if needed.is_empty() { String::new() } else { results::given(&needed, room()) };
        Inputs { task, results, changes }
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
                let items_of = |feeder: usize| results::items_in(&plan.tasks()[feeder].id, self.tally.records(feeder));
                plan.feeder(task).map(items_of).transpose()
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
        let ending = move |end| Ending { task, place, is_new, end };
        let obstacle = self.obstacles[task].as_ref().filter(|(_, count)| is_new && *count >= OBSTACLES_IN_A_ROW);
        let end = match (obstacle, plan.request(task, item.as_ref())) {
            (Some((refusal, _)), _) => ItemEnd::Refused(item, refusal.clone()),
            (None, Err(error)) => ItemEnd::Failed(item, error),
            (None, Ok(request)) => {
                let request = request.given(&*inputs.results).starting_from(inputs.changes.iter().copied());
                match self.flow.start(&key, request) {
                    Ok(agent) => {
                        let worked = async move { ending(ItemEnd::Worked(agent.wait().await.into())) };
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
        self.note_obstacle(task, end.obstacle());
        self.running.push(std::future::ready(ending(end)).boxed());
    }

    /// The workflow's key of an item. Journals have a task without items under its id alone. The separator is a control
    /// character, so that no id looks like an item.
    fn key(&self, task: usize, place: usize) -> String {
        let task = &self.execution.plan.tasks()[task];
        if task.each.is_some() { format!("{}\u{1f}{place}", task.id) } else { task.id.clone() }
    }

    /// Counts an item that met a limit, or starts the count anew after one that did not. A full count stays.
    fn note_obstacle(&mut self, task: usize, obstacle: Option<Refusal>) {
        let count = self.obstacles[task].as_ref().map_or(0, |(_, count)| *count);
        if count < OBSTACLES_IN_A_ROW {
            self.obstacles[task] = obstacle.map(|refusal| (refusal, count + 1));
        }
    }

    async fn end(&mut self, Ending { task, place, is_new, end }: Ending) {
        self.tally.count(task, place, &end);
        if let ItemEnd::Worked(record) = &end {
            if is_new {
                self.note_obstacle(task, end.obstacle());
            }
            if record.status == Status::Completed {
                self.completed(task, place, is_new, record);
            }
        }
        self.tell(ItemEvent::Ended(end)).await;
        // Items that are read back never wait, and signals must still be heard.
        tokio::task::coop::consume_budget().await;
    }

    fn completed(&mut self, task: usize, place: usize, is_new: bool, record: &DelegateRecord) {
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
    fn tell(&self, event: ItemEvent) -> impl Future<Output = ()> + Send + use<'_> {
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
