//! What can be known of a task before anything runs.

use depute_config::ConfigError;
use depute_subagent::SpawnRequest;
use serde_json::Value;

use crate::{ListFiles, Plan, Task, task_templates::Items};

/// One task of a plan, with its values filled in and its items listed as far as they can be.
#[derive(Debug)]
pub struct Outline<'a> {
    plan: &'a Plan,
    index: usize,
    request: SpawnRequest,
    items: Option<Vec<Value>>,
}

impl<'a> Outline<'a> {
    /// The outlines of all the tasks of `plan`. It fails on a missing value, an item that lacks a field, and a glob that
    /// is invalid, or that matches nothing although no task comes before it. It blocks while it lists files.
    pub fn all(plan: &'a Plan, list_files: &ListFiles) -> Result<Vec<Self>, ConfigError> {
        let outline = |index| Self::new(plan, index, list_files).map_err(|why| plan.source.error(index, why));
        (0..plan.tasks().len()).map(outline).collect()
    }

    fn new(plan: &'a Plan, index: usize, list_files: &ListFiles) -> Result<Self, String> {
        let request = plan.request(index, None)?;
        let items = match plan.items(index)? {
            Items::Single | Items::FromResult => None,
            Items::Listed(items) => Some(items),
            Items::Glob(glob) => match list_files(&glob).map_err(|error| error.to_string())? {
                // The tasks before it may make or remove files.
                _ if !plan.needs[index].is_empty() => None,
                files if files.is_empty() => return Err(format!("no file matches `{glob}`")),
                files => Some(files.into_iter().map(Value::from).collect()),
            },
        };
        // The requests are made only to find an item that lacks a field.
        for item in items.iter().flatten() {
            let _ = plan.request(index, Some(item))?;
        }
        Ok(Self { plan, index, request, items })
    }

    /// The task as it is written.
    pub fn task(&self) -> &'a Task {
        &self.plan.tasks()[self.index]
    }

    /// `FILE:LINE`.
    pub fn place(&self) -> String {
        self.plan.source.place(self.index)
    }

    /// The ids of the tasks that it waits for.
    pub fn needs(&self) -> impl Iterator<Item = &'a str> {
        self.plan.needs[self.index].iter().map(|&need| &*self.plan.tasks()[need].id)
    }

    /// Its request, in which `{{item}}` stays as it is.
    pub fn request(&self) -> &SpawnRequest {
        &self.request
    }

    /// Its items, if it has `each` and they depend on no other task.
    pub fn items(&self) -> Option<&[Value]> {
        self.items.as_deref()
    }

    /// Whether its command or its check differs from item to item.
    pub fn has_item_in_command(&self) -> bool {
        self.plan.templates[self.index].has_item_in_command(self.task())
    }

    /// The request for each of its [items](Self::items).
    pub fn requests(&self) -> impl Iterator<Item = SpawnRequest> {
        self.items.iter().flatten().filter_map(|item| self.plan.request(self.index, Some(item)).ok())
    }
}
