//! What has become of each task of a plan, and the run's outcome that follows.

use std::collections::{BTreeMap, HashSet};

use depute_subagent::Outcome;
use depute_turn_runner::{DelegateRecord, RefusalReason, Status};

use crate::{ItemEnd, Plan, template::text_of};

/// How many of the tasks and items that did not complete an error names.
const NAMED_FAULTS: usize = 20;
/// Each item of a map has a line of its own besides.
const NAMED_IN_MAP: usize = 3;

pub(crate) struct Tally<'a> {
    plan: &'a Plan,
    tasks: Vec<TaskTally>,
    /// The first of the faults in the plan's order, by task and item.
    named_faults: BTreeMap<(usize, usize), String>,
    /// How many tasks and items have ended without completing.
    fault_count: usize,
    /// The statuses with which the faults ended.
    statuses: HashSet<Status>,
    /// Whether anything has completed.
    has_progress: bool,
    /// Whether the gate has refused anything for want of spawns or of budget.
    has_met_limit: bool,
}

#[derive(Clone, Default)]
struct TaskTally {
    /// How many items it has, once it has begun. Without `each`, that is one.
    total: Option<usize>,
    ended: usize,
    completed: usize,
    /// The records of the items that completed, by their place among the items.
    records: BTreeMap<usize, DelegateRecord>,
}

impl TaskTally {
    fn is_complete(&self) -> bool {
        self.total == Some(self.completed)
    }
}

impl<'a> Tally<'a> {
    pub(crate) fn new(plan: &'a Plan) -> Self {
        Self {
            plan,
            tasks: vec![TaskTally::default(); plan.tasks().len()],
            named_faults: BTreeMap::new(),
            fault_count: 0,
            statuses: HashSet::new(),
            has_progress: false,
            has_met_limit: false,
        }
    }

    pub(crate) fn begin(&mut self, task: usize, items: usize) {
        self.tasks[task].total = Some(items);
    }

    pub(crate) fn count(&mut self, task: usize, place: usize, end: &ItemEnd) {
        self.tasks[task].ended += 1;
        let how = match end {
            ItemEnd::Worked(record) if record.status == Status::Completed => {
                self.tasks[task].completed += 1;
                self.has_progress = true;
                return;
            }
            ItemEnd::Worked(record) => format!("{:.8} {}", record.id, record.status),
            ItemEnd::Refused(_, refusal) => {
                self.has_met_limit |=
                    matches!(refusal.reason, RefusalReason::SpawnLimit | RefusalReason::BudgetExhausted);
                "refused".into()
            }
            ItemEnd::Failed(_, error) => error.clone(),
        };
        let id = &self.plan.tasks()[task].id;
        let name = match end.item().map(text_of) {
            Some(item) if self.plan.is_map() => format!("`{item:.60}`"),
            Some(item) => format!("`{id}` for `{item:.60}`"),
            None => format!("`{id}`"),
        };
        self.fault_count += 1;
        self.statuses.insert(end.status());
        self.named_faults.insert((task, place), format!("{name} ({how})"));
        let most_named = if self.plan.is_map() { NAMED_IN_MAP } else { NAMED_FAULTS };
        if self.named_faults.len() > most_named {
            self.named_faults.pop_last();
        }
    }

    /// Keeps a completed record, for the tasks that need it and for the output.
    pub(crate) fn keep(&mut self, task: usize, place: usize, record: DelegateRecord) {
        self.tasks[task].records.insert(place, record);
    }

    pub(crate) fn is_complete(&self, task: usize) -> bool {
        self.tasks[task].is_complete()
    }

    pub(crate) fn records(&self, task: usize) -> impl Iterator<Item = &DelegateRecord> {
        self.tasks[task].records.values()
    }

    /// The outcome of the whole plan. `halt` is how the run was stopped, if it was.
    pub(crate) fn outcome(mut self, halt: Option<Status>) -> Outcome {
        let unstarted: usize = self.tasks.iter().map(|task| task.total.unwrap_or(1) - task.ended).sum();
        if unstarted > 0
            && let Some(halt) = halt
        {
            self.statuses.insert(halt);
        }
        let status = self.status();
        Outcome { status, output: self.output().into(), error: self.error(status, unstarted) }
    }

    /// The status that all faults share. Of several, one that a resume can continue comes before a failure.
    fn status(&self) -> Status {
        let statuses: Vec<_> = self.statuses.iter().copied().collect();
        match statuses[..] {
            [] => Status::Completed,
            // A plan that ran into a limit on its way was not refused as a whole.
            [Status::Refused] if self.has_met_limit && self.has_progress => Status::Failed,
            [Status::Refused] if self.plan.is_map() && (self.has_met_limit || self.has_progress) => Status::Failed,
            [shared] => shared,
            ref several if several.contains(&Status::Interrupted) => Status::Interrupted,
            ref several if several.contains(&Status::AwaitingApproval) => Status::AwaitingApproval,
            _ => Status::Failed,
        }
    }

    /// Says what did not complete. The report lists every delegation and refusal, but skipped tasks are named only here.
    fn error(&self, status: Status, unstarted: usize) -> Option<String> {
        let mut faults: Vec<_> = self.named_faults.values().cloned().collect();
        if self.fault_count > self.named_faults.len() {
            faults.push(format!("and {} more", self.fault_count - self.named_faults.len()));
        }
        let kind = if self.plan.is_map() { "items" } else { "tasks" };
        let faults = (self.fault_count > 0).then(|| format!("{kind} that did not complete: {}", faults.join(", ")));

        let skipped = self.plan.tasks().iter().zip(&self.tasks).filter(|(_, tally)| tally.total.is_none());
        let skipped: Vec<_> = skipped.map(|(task, _)| format!("`{}`", task.id)).collect();
        let rest = match unstarted {
            0 => None,
            count if status.is_resumable() || count > skipped.len() => Some(format!("not started: {count}")),
            _ => Some(format!("skipped: {}", skipped.join(", "))),
        };
        match (faults, rest) {
            (Some(faults), Some(rest)) => Some(format!("{faults}; {rest}")),
            (faults, rest) => faults.or(rest),
        }
    }

    /// The results that no completed task has built on. They get headings, unless the plan has one final result.
    fn output(&self) -> String {
        let has_result = |&task: &usize| self.is_complete(task) || !self.tasks[task].records.is_empty();
        let is_built_on = |task: usize| self.plan.dependants[task].iter().any(has_result);
        let last = (0..self.tasks.len()).filter(|&task| !is_built_on(task));
        let last: Vec<_> = last.flat_map(|task| self.records(task).map(move |record| (task, record))).collect();
        if let [(_, only)] = last[..]
            && only.item.is_none()
            && self.tasks.iter().all(TaskTally::is_complete)
        {
            return only.result.to_string();
        }
        let section = |&(task, record): &(usize, &DelegateRecord)| {
            let item = record.item.as_deref().map(|item| format!(": {:.200}", text_of(item).replace('\n', " ")));
            format!("## {}{}\n\n{}", self.plan.tasks()[task].id, item.unwrap_or_default(), record.result)
        };
        last.iter().map(section).collect::<Vec<_>>().join("\n\n")
    }
}
