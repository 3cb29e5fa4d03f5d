//! The work that the faults fall on, and what the model has seen of it.
//!
//! A lead appends a line to its file, delegates to two workers that each append two lines to theirs, and answers with
//! what they said. Some leads first write a file, which needs approval. The model never does a call again, so a line
//! that appears twice is a side effect that the cluster has repeated.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::model_server::{Function, Message, Model, OUTPUT_TOKENS, Request};

/// A prompt is `TENANT-NUMBER`, and ends in this if its lead asks for approval.
pub(super) const ASKS: &str = "-asks";
const PARTS: [&str; 2] = ["left", "right"];
const IN_DOUBT: &str = "This call was interrupted";

#[derive(Default)]
pub(super) struct Script {
    pub(super) latency: Duration,
    /// For each prompt, who has sent the requests of its run, and when.
    pub(super) requests: HashMap<String, Vec<(usize, Instant)>>,
    /// The prompts whose leads have been given their answers.
    pub(super) answered: HashSet<String>,
    pub(super) repeats: usize,
    /// What each tenant's requests have cost, answered or not.
    pub(super) tokens: HashMap<String, usize>,
    seen: HashSet<(String, usize)>,
    /// For each agent's task, what it has been told of its calls.
    told: BTreeMap<String, Vec<(Function, String)>>,
}

/// The calls of each step. A worker's task is its lead's, a dot, and its part.
fn plan(task: &str) -> Vec<Vec<Function>> {
    // The pause lets faults fall between an effect and its record, which is where a careless resume would repeat it.
    let command = |line| format!("echo {line} >> {task}.log; sleep 0.5");
    let append = |line| vec![Function::new("shell", &json!({"command": command(line)}))];
    if task.contains('.') {
        return vec![append("first"), append("second")];
    }
    let delegate =
        |part| Function::new("__delegate_to", &json!({"target_agent_id": "general", "task": format!("{task}.{part}")}));
    let write = Function::new("write_file", &json!({"path": format!("{task}.txt"), "content": task}));
    let asking = task.ends_with(ASKS).then(|| vec![write]);
    asking.into_iter().chain([append("first"), PARTS.map(delegate).into()]).collect()
}

/// The answer of the lead, if each of its workers' has reached it.
pub(super) fn right_answer(prompt: &str) -> String {
    PARTS.map(|part| format!("<{prompt}.{part}>")).concat()
}

impl Model for Script {
    fn answer(&mut self, request: Request) -> Option<Message> {
        let (task, results) = (request.task(), request.results());
        let (prompt, tenant) = (task.split('.').next()?, task.split('-').next()?);
        self.requests.entry(prompt.to_owned()).or_default().push((request.client, Instant::now()));
        *self.tokens.entry(tenant.to_owned()).or_default() += request.input_tokens + OUTPUT_TOKENS;
        let steps_taken = request.messages.iter().filter(|message| message.role == "assistant").count();
        if self.seen.insert((task.to_owned(), steps_taken)) {
            let calls = plan(task).into_iter().flatten();
            self.told.insert(task.to_owned(), calls.zip(results.iter().map(|&result| result.to_owned())).collect());
        } else {
            self.repeats += 1;
        }
        Some(match plan(task).into_iter().nth(steps_taken) {
            Some(calls) => Message::calling(&request.call_prefix(), calls),
            None if task.contains('.') => Message::answer(format!("<{task}>")),
            None => {
                self.answered.insert(task.to_owned());
                let marks = PARTS.iter().map(|part| format!("<{task}.{part}>"));
                Message::answer(marks.filter(|mark| results.iter().any(|it| it.contains(mark))).collect::<String>())
            }
        })
    }

    fn latency(&self) -> Duration {
        self.latency
    }
}

impl Script {
    /// The prompts whose latest request came from this client, later than `since`, and was not their last.
    pub(super) fn runs_on(&self, client: usize, since: Instant) -> Vec<String> {
        let is_there = |requests: &[_]| matches!(requests.last(), Some(&(by, at)) if by == client && at >= since);
        let there = self.requests.iter().filter(|(_, requests)| is_there(requests)).map(|(prompt, _)| prompt);
        there.filter(|prompt| !self.answered.contains(*prompt)).cloned().collect()
    }

    /// When another client than this first sent a request of the run, after `since`.
    pub(super) fn moved_at(&self, prompt: &str, from: usize, since: Instant) -> Option<Instant> {
        self.requests.get(prompt)?.iter().find(|(by, at)| *by != from && *at >= since).map(|(_, at)| *at)
    }

    /// Checks that no line is there twice, and that each is there of which its agent was not told to be in doubt. It gives
    /// the number of lines, and that of the calls in doubt. Each tenant's workspace is in `folder`.
    pub(super) fn check_effects(&self, folder: &Path) -> Result<(usize, usize)> {
        let (mut appended, mut in_doubt) = (0, 0);
        for (task, told) in &self.told {
            let workspace = folder.join(task.split('-').next().unwrap_or_default());
            let read = |ending| fs::read_to_string(workspace.join(format!("{task}.{ending}"))).unwrap_or_default();
            let log = read("log");
            let lines: HashSet<_> = log.lines().collect();
            ensure!(lines.len() == log.lines().count(), "a side effect of {task} was repeated: {log:?}");
            appended += lines.len();
            for (call, result) in told {
                let has_happened = match &*call.name {
                    "shell" => lines.iter().any(|line| call.arguments.contains(line)),
                    "write_file" => read("txt") == *task,
                    _ => continue,
                };
                in_doubt += usize::from(result.contains(IN_DOUBT));
                ensure!(
                    has_happened || result.contains(IN_DOUBT),
                    "{call:?} of {task} had no effect, and gave: {result}"
                );
            }
        }
        Ok((appended, in_doubt))
    }
}
